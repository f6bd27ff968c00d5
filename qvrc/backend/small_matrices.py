"""Factorisations of tiny matrices as plain loops.

JAX's own call LAPACK, which a cached program cannot do until SciPy has been imported.
"""

from typing import Any

import jax
import jax.numpy as jnp


@jax.custom_jvp
def cholesky(matrix: Any) -> Any:
    def step(rest: Any, j: Any) -> tuple[Any, Any]:
        column = jnp.where(jnp.arange(len(rest)) >= j, rest[j] / jnp.sqrt(rest[j, j]), 0.0)
        return rest - jnp.outer(column, column), column

    return jax.lax.scan(step, matrix, jnp.arange(len(matrix)))[1].T


@cholesky.defjvp
def _cholesky_change(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    root = cholesky(*primals)
    inverse, size = invert_lower(root), len(root)
    lower_half = jnp.tri(size) - 0.5 * jnp.eye(size)
    return root, root @ (lower_half * (inverse @ tangents[0] @ inverse.T))


@jax.custom_jvp
def invert_lower(matrix: Any) -> Any:
    def step(rest: Any, j: Any) -> tuple[Any, Any]:
        row = rest[j] / matrix[j, j]
        return rest - jnp.outer(matrix[:, j], row), row

    return jax.lax.scan(step, jnp.eye(len(matrix)), jnp.arange(len(matrix)))[1]


@invert_lower.defjvp
def _inverse_change(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    inverse = invert_lower(*primals)
    return inverse, -inverse @ tangents[0] @ inverse
