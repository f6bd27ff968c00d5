"""A small matrix for each level of a group, as one array: rows by columns by levels.

A last axis of length 1 means that the levels share the matrix.
"""

from collections.abc import Sequence

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node, Operand, reshape


def matrix(entries: Sequence[Sequence[Operand]]) -> Node:
    """From scalars, or vectors over the levels."""
    stacked = graph.stack(entry for row in entries for entry in row)
    return reshape(stacked, len(entries), len(entries[0]), -1)


def transposed(a: Node) -> Node:
    return graph.transpose(a, 1, 0, 2)


def product(a: Node, b: Node) -> Node:
    (rows, inner, count), (_, columns, levels) = a.shape, b.shape
    if count == 1 and inner > 1:
        return reshape(reshape(a, rows, inner) @ reshape(b, inner, -1), rows, columns, levels)
    return graph.fold("sum", reshape(a, rows, inner, 1, count) * reshape(b, 1, *b.shape), 1)


def inverse_cholesky(a: Node) -> tuple[Node, Node]:
    """The inverse of the lower factor, and the logs of its diagonal."""
    size = a.shape[0]
    if size == 1:
        return graph.apply("rsqrt", a), -0.5 * graph.log(a)
    inverse = graph.make("inverse_cholesky", [a], a.shape)
    return inverse, graph.log(graph.fold("sum", inverse * identity(size), 0))


def invert_lower(a: Node) -> Node:
    return 1.0 / a if a.shape[0] == 1 else graph.make("invert_lower", [a], a.shape)


def identity(size: int) -> np.ndarray:
    return np.eye(size)[:, :, None]


def of_parents(a: Node, parent: np.ndarray) -> Node:
    """Each level's parent's matrix."""
    rows, columns, count = a.shape
    starts = count * np.arange(rows * columns).reshape(rows, columns, 1)
    return graph.take(reshape(a, -1), starts + parent)


def added_by_parent(a: Node, parent: np.ndarray, count: int) -> Node:
    flat = graph.transpose(reshape(a, -1, len(parent)))
    return reshape(graph.transpose(graph.segment_sum(flat, parent, count)), *a.shape[:2], count)
