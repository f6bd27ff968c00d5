"""The part of a graph that treats each row by itself, and so can be given other rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.model import density_parts
from qvrc.qvr.signatures import DISTRIBUTIONS, FUNCTIONS, Action

_ON_AN_AXIS = {"concatenate"} | {
    f for (f, _), to in FUNCTIONS.items() if to is not Action.ELEMENTWISE
}


@dataclass(frozen=True)
class RowGraph:
    """Each node whose first axis is the rows, with the positions of its inputs that are too."""

    positions: dict[Node, list[int]]

    def data(self) -> list[np.ndarray]:
        """The constants that differ by row, rows first."""
        products = [node.inputs[1].value.T for node in self.positions if _is_design_product(node)]
        return products + [node.value for node in self.positions if node.is_constant]

    def shared(self) -> list[Node]:
        """The inputs that are the same for every row."""
        found = [
            part
            for node, positions in self.positions.items()
            for position, part in enumerate(node.inputs[: 1 if _is_design_product(node) else None])
            if position not in positions
        ]
        return list(dict.fromkeys(found))

    def resized(self, count: int, select: Callable[[np.ndarray, int], Node]) -> dict[Node, Node]:
        """Each node over `count` rows. `select` takes a constant and the axis of its rows."""
        done: dict[Node, Node] = {}
        for node in graph.ordered(self.positions):
            if node not in self.positions:
                continue
            if node.is_constant:
                done[node] = select(node.value, 0)
                continue
            own, shape = self.positions[node], (count, *node.shape[1:])
            inputs = [done[part] if k in own else part for k, part in enumerate(node.inputs)]
            if _is_design_product(node):
                inputs[1] = select(inputs[1].value, 1)
            detail = shape if node.op in ("reshape", "broadcast") else node.detail
            done[node] = graph.make(node.op, inputs, shape, detail)
        return done


def row_graph(roots: Iterable[Node], rows: int) -> RowGraph | None:
    """None if a row is not a function of its own data alone."""
    positions: dict[Node, list[int]] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in positions:
            own = _row_positions(node, rows)
            if own is None:
                return None
            positions[node] = own
            pending += [node.inputs[position] for position in own]
    return RowGraph(positions)


def _is_design_product(node: Node) -> bool:
    """Coefficients times a matrix whose columns are the rows."""
    return node.op == "matmul" and node.inputs[0].ndim == 1 and node.inputs[1].is_constant


def _row_positions(node: Node, rows: int) -> list[int] | None:
    def running(extra_axes: Iterable[int]) -> list[int]:
        pairs = enumerate(zip(node.inputs, extra_axes, strict=True))
        return [k for k, (p, extra) in pairs if p.ndim == node.ndim + extra and p.shape[0] == rows]

    if node.is_constant or _is_design_product(node):
        return []
    if node.is_elementwise or node.op == "broadcast":
        return running(0 for _ in node.inputs)
    if node.op == "density":
        distribution, _, arguments = density_parts(node)
        return running([0, *(key in DISTRIBUTIONS[distribution].vectors for key in arguments)])
    if node.op == "take" and node.inputs[1].shape[:1] == (rows,):
        return [1]
    if node.op == "matmul" and node.inputs[0].ndim == 2:
        return [0]
    keeps_rows = (
        (node.op in _ON_AN_AXIS and node.detail > 0)
        or (node.op == "slice" and node.detail[0] > 0)
        or (node.op == "reshape" and node.inputs[0].shape[:1] == (rows,))
    )
    return list(range(len(node.inputs))) if keeps_rows else None
