"""The graph's operations in JAX. Every density, prediction and sampler runs through this table."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy import special

from qvrc.backend import small_matrices
from qvrc.ir import graph, operations
from qvrc.ir.graph import Node

_LONG, _MANY = 33, 500


@jax.custom_jvp
def _softplus(x: Any) -> Any:
    """log(1 + e) = 2 atanh(e / (2 + e)), by its series: XLA does not vectorise a float64 log."""
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2.0 + small)
    square, series = ratio * ratio, jnp.zeros_like(x)
    for odd in range(33, 0, -2):
        series = series * square + 2.0 / odd
    return jnp.maximum(x, 0.0) + ratio * series


@_softplus.defjvp
def _softplus_slope(primals: tuple[Any], tangents: tuple[Any]) -> tuple[Any, Any]:
    (x,), (change,) = primals, tangents
    small = jnp.exp(-jnp.abs(x))
    return _softplus(x), jnp.where(x >= 0, 1.0, small) / (1.0 + small) * change


def _density(value: Any, *rest: Any) -> Any:
    from qvrc.backend.distributions import log_prob  # NumPyro is slow to import

    *arguments, (name, *keywords) = rest
    return log_prob(name, value, dict(zip(keywords, arguments, strict=True)))


@jax.custom_jvp
def _stored(x: Any) -> Any:
    """The identity, by an operation that XLA cannot fuse.

    A fused gather would compute its source anew for every entry that it takes.
    """
    return x.at[jnp.zeros(2, int)].add(0, mode="promise_in_bounds", wrap_negative_indices=False)


_stored.defjvp(lambda primals, tangents: (_stored(*primals), *tangents))


def _take(x: Any, index: Any, _: None) -> Any:
    x = _stored(jnp.asarray(x)) if jnp.size(index) >= _MANY else jnp.asarray(x)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sum(x: Any, axis: int) -> Any:
    """XLA runs a dot product much faster than a long sum."""
    if x.ndim == 1 and len(x) >= _LONG:
        return jnp.dot(x, jnp.ones_like(x))
    return jnp.sum(x, axis)


@jax.custom_vjp
def _vector_by_matrix(vector: Any, matrix: Any) -> Any:
    """JAX's own gradient puts the matrix on the right, where XLA does not vectorise its rows."""
    return vector @ matrix


_vector_by_matrix.defvjp(
    lambda *both: (jnp.matmul(*both), both),
    lambda both, slope: (both[1] @ slope, jnp.outer(both[0], slope)),
)


def _matmul(a: Any, b: Any, _: None) -> Any:
    return _vector_by_matrix(a, b) if (a.ndim, b.ndim) == (1, 2) else jnp.matmul(a, b)


def _extreme(x: Any, axis: int, position: Any) -> Any:
    """JAX's gradient looks for the entry again, and is NaN if XLA then rounds it differently."""
    return jnp.take_along_axis(x, position(x, axis, keepdims=True), axis).squeeze(axis)


def _segment_sum(x: Any, index: Any, count: int) -> Any:
    return jax.ops.segment_sum(x, index, count, mode="promise_in_bounds")


TABLE: operations.Table = (
    operations.elementwise(jnp, special)
    | operations.structural(jnp)
    | {
        "sigmoid": lambda x: jax.nn.sigmoid(x * 1.0),
        "softplus": lambda x: _softplus(x * 1.0),
        "logsigmoid": lambda x: -_softplus(x * -1.0),
        "sum": _sum,
        "min": partial(_extreme, position=jnp.argmin),
        "max": partial(_extreme, position=jnp.argmax),
        "take": _take,
        "segment_sum": _segment_sum,
        "matmul": _matmul,
        "inverse_cholesky": lambda matrix, _: small_matrices.inverse_cholesky(matrix),
        "invert_lower": lambda matrix, _: small_matrices.invert_lower(matrix),
        "density": _density,
        "chunked": lambda *inputs: inputs[-1](*inputs[:-1]),
    }
)


def compute(roots: Sequence[Node], known: Mapping[Node, Any]) -> list[Any]:
    # JAX remembers an array's precision by its identity, and models share their scalars.
    nodes = graph.ordered(roots, stop=known.__contains__)
    scalars = {node: node.value[()] for node in nodes if node.is_constant and not node.shape}
    return graph.interpret(roots, {**scalars, **known}, TABLE)


def data_nodes(roots: Sequence[Node]) -> list[Node]:
    """The constants to pass as arguments, so that one compiled program serves other data too.

    Round scalars, which come from the program's text, are compiled in.
    """
    constants = [node for node in graph.ordered(roots) if node.is_constant]
    return [node for node in constants if node.shape or float(f"{node.value:.2g}") != node.value]
