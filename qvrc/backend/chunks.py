"""Long sums over the rows, a few thousand rows at a time, so that the work stays in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qvrc.backend.interpreter import compute
from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.rows import row_graph

MANY_ROWS = 30_000
_CHUNK = 4096


@dataclass(frozen=True, eq=False)
class Chunked:
    """The detail of a `chunked` node, whose inputs are values for `shared` and then for `data`."""

    body: Node  # a term for each row of one chunk
    shared: tuple[Node, ...]
    data: tuple[Node, ...]  # variables; their values have a first axis of chunks
    rows: int

    def __call__(self, *values: Any) -> Any:
        """The gradient is found in the same sweep, so that nothing is kept by row."""
        given = dict(zip(self.shared, values, strict=False))
        moving = [node for node in self.shared if node.variables]
        chunks = jnp.arange(0, self.rows, self.body.size), values[len(self.shared) :]

        def one(at: Sequence[Any], first: Any, data: Sequence[Any]) -> Any:
            known = given | dict(zip((*moving, *self.data), (*at, *data), strict=True))
            is_row = jnp.arange(self.body.size) < self.rows - first
            return jnp.dot(compute([self.body], known)[0], is_row)

        def sweep(at: Sequence[Any]) -> Any:
            def add(slopes: Any, chunk: Any) -> tuple[Any, Any]:
                value, own = jax.value_and_grad(one)(at, *chunk)
                return jax.tree.map(jnp.add, slopes, own), value

            slopes, values = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, at), chunks)
            # A running total would lose digits in float32.
            return len(values) * values[0] + jnp.sum(values - values[0]), slopes

        total = jax.custom_vjp(lambda at: sweep(at)[0])
        total.defvjp(sweep, lambda slopes, change: ([change * slope for slope in slopes],))
        return total([given[node] * 1.0 for node in moving])


def in_chunks(total: Node, rows: int) -> Node:
    """The same value, if there are many rows, with each sum of independent rows chunked."""
    sums = [n for n in graph.ordered([total]) if n.op == "sum" and n.inputs[0].shape == (rows,)]
    chunked = {node: _chunked(node.inputs[0], rows) for node in sums if rows >= MANY_ROWS}
    return graph.substitute([total], {old: new for old, new in chunked.items() if new})[0]


def _chunked(terms: Node, rows: int) -> Node | None:
    by_row = row_graph([terms], rows)
    if by_row is None:
        return None
    shared = by_row.shared()
    # Every chunk adds to the whole gradient, so it must have enough rows to pay for that.
    count = rows // max(_CHUNK, sum(node.size for node in shared) // 2)
    if count < 2:
        return None
    size = -(-rows // count)
    index = np.minimum(np.arange(-(-rows // size) * size), rows - 1).reshape(-1, size)
    data: dict[Node, Node] = {}

    def select(array: np.ndarray, axis: int) -> Node:
        chunks = np.ascontiguousarray(np.moveaxis(array.take(index, axis), axis, 0))
        stand_in = graph.variable(f"chunk {len(data)}", chunks.shape[1:])
        data[stand_in] = graph.lift(chunks)
        return stand_in

    body = by_row.resized(size, select)[terms]
    detail = Chunked(body, tuple(shared), tuple(data), rows)
    return graph.make("chunked", [*shared, *data.values()], (), detail)
