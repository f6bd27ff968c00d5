"""A node that is linear in one variable, as a matrix that is never formed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qvrc.ir import graph
from qvrc.ir.affine import MOVES, moved
from qvrc.ir.graph import Node


def coefficients(root: Node, variable: Node) -> list[Node]:
    """The arrays under a linear node that depend on other variables only."""

    def is_free(node: Node) -> bool:
        return variable.detail not in node.variables

    return [node for node in graph.ordered([root], is_free) if is_free(node) and node.variables]


class LinearMap:
    """Acts on the columns of a matrix. `known` holds the values of the other variables."""

    def __init__(self, root: Node, variable: Node, known: Mapping[Node, np.ndarray]) -> None:
        def is_linear(node: Node) -> bool:
            return variable.detail in node.variables

        self.root, self.variable = root, variable
        self.edges = [
            (node, part, _edge(node, position, known))
            for node in graph.ordered([root], lambda node: not is_linear(node))
            if is_linear(node)
            for position, part in enumerate(node.inputs)
            if is_linear(part)
        ]

    def forward(self, columns: np.ndarray) -> np.ndarray:
        values: dict[Node, Any] = {self.variable: columns}
        for node, part, matrix in self.edges:
            values[node] = values.get(node, 0.0) + matrix @ values[part]
        return np.asarray(values[self.root])

    def adjoint(self, columns: np.ndarray) -> np.ndarray:
        values: dict[Node, Any] = {self.root: columns}
        for node, part, matrix in reversed(self.edges):
            values[part] = values.get(part, 0.0) + matrix.T @ values[node]
        return np.asarray(values[self.variable])


@dataclass(frozen=True)
class _RunningSum:
    node: Node
    step: int = 1

    @property
    def T(self) -> _RunningSum:
        return _RunningSum(self.node, -self.step)

    def __matmul__(self, columns: np.ndarray) -> np.ndarray:
        order = (slice(None),) * self.node.detail + (slice(None, None, self.step),)
        sums = columns.reshape(*self.node.shape, -1)[order].cumsum(self.node.detail)
        return sums[order].reshape(columns.shape)


def _edge(node: Node, position: int, known: Mapping[Node, np.ndarray]) -> Any:
    """The derivative of a node in one of its inputs."""
    part = node.inputs[position]
    if node.op == "cumsum":
        return _RunningSum(node)
    weight: Any = -1.0 if node.op == "neg" or (node.op, position) == ("sub", 1) else 1.0
    if node.op in ("mul", "truediv", "matmul"):
        other = np.asarray(graph.interpret([node.inputs[1 - position]], known)[0], float)
        if node.op == "matmul":
            return np.atleast_2d(other)
        weight = other if node.op == "mul" else 1.0 / other
    rows, columns = (np.arange(n.size).reshape(n.shape) for n in (node, part))
    if node.op in MOVES:
        columns = moved(node, columns)
    elif node.op == "concatenate":
        start = sum(earlier.shape[node.detail] for earlier in node.inputs[:position])
        rows = rows.take(start + np.arange(part.shape[node.detail]), node.detail)
    elif node.op in ("sum", "mean"):
        rows = np.expand_dims(rows, node.detail)
        weight = node.size / part.size if node.op == "mean" else 1.0

    from scipy.sparse import csr_array

    entries, rows, columns = (a.ravel() for a in np.broadcast_arrays(weight, rows, columns))
    return csr_array((entries, (rows, columns)), (node.size, part.size))
