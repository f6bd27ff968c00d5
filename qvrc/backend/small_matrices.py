"""Factorisations of tiny matrices, rows by columns by levels, as plain loops.

JAX's own call LAPACK, which a cached program cannot do until SciPy has been imported.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from qvrc.ir.by_level import identity


def _product(a: Any, b: Any) -> Any:
    return jnp.sum(a[:, :, None] * b, 1)


def _eliminate(matrix: Any, weight: Callable[[Any], Any]) -> Any:
    """The row operations that clear the lower triangle, each row weighted by its pivot."""
    size = len(matrix)

    def step(rest: Any, j: Any) -> tuple[Any, Any]:
        row, pivot = rest[j], rest[j, j]
        return rest - (rest[:, j] / pivot)[:, None] * row, row[size:] * weight(pivot)

    start = jnp.concatenate([matrix, jnp.broadcast_to(identity(size), matrix.shape)], 1)
    return jax.lax.scan(step, start, jnp.arange(size))[1]


@jax.custom_jvp
def inverse_cholesky(matrix: Any) -> Any:
    return _eliminate(matrix, jax.lax.rsqrt)


@inverse_cholesky.defjvp
def _root_change(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    root = inverse_cholesky(*primals)
    lower_half = jnp.tri(len(root))[:, :, None] - 0.5 * identity(len(root))
    inner = _product(_product(root, tangents[0]), root.swapaxes(0, 1))
    return root, -_product(lower_half * inner, root)


@jax.custom_jvp
def invert_lower(matrix: Any) -> Any:
    return _eliminate(matrix, jnp.reciprocal)


@invert_lower.defjvp
def _inverse_change(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    inverse = invert_lower(*primals)
    return inverse, -_product(_product(inverse, tangents[0]), inverse)
