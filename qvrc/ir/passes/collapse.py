"""Rows with the same data contribute the same term, so count them and compute it once."""

from dataclasses import replace

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.model import density_parts
from qvrc.ir.target import Declined, Rewrite, Target
from qvrc.qvr.signatures import DISTRIBUTIONS, FUNCTIONS, Action

_WORTHWHILE = 0.8  # the share of distinct rows
_ON_AN_AXIS = {"concatenate"} | {
    f for (f, _), to in FUNCTIONS.items() if to is not Action.ELEMENTWISE
}


def collapse_rows(target: Target) -> Rewrite | Declined:
    rows = target.rows
    roots = [term for term in target.terms if term.shape == (rows,)]
    if not rows or not roots:
        return Declined("there are no rows")
    by_row: dict[Node, list[Node]] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in by_row:
            parts = _row_inputs(node, rows)
            if parts is None:
                return Declined("a row's term is not a function of its own data alone")
            by_row[node] = parts
            pending += parts
    data = [node.value.reshape(rows, -1) for node in by_row if node.is_constant]
    kept, counts = _distinct([column for array in data for column in array.T], rows)
    if len(kept) > _WORTHWHILE * rows:
        return Declined("few rows are alike")
    shorter: dict[Node, Node] = {}
    for node in graph.ordered(roots):
        if node in by_row:
            shorter[node] = _shortened(node, by_row[node], shorter, kept)
    terms = tuple(counts * shorter[term] if term in roots else term for term in target.terms)
    explanation = f"{rows:,} rows are counted as {len(kept):,} distinct ones"
    return Rewrite(replace(target, terms=terms, rows=len(kept)), explanation)


def _row_inputs(node: Node, rows: int) -> list[Node] | None:
    """The inputs whose first axis is the node's first; None if its rows are not independent."""
    if node.is_constant:
        return []
    if node.is_elementwise or node.op == "broadcast":
        return [part for part in node.inputs if part.ndim == node.ndim and part.shape[0] == rows]
    if node.op == "density":
        return _density_row_inputs(node, rows)
    if node.op == "take" and node.inputs[1].shape[:1] == (rows,):
        return [node.inputs[1]]
    keeps_rows = (
        (node.op in _ON_AN_AXIS and node.detail > 0)
        or (node.op == "slice" and node.detail[0] > 0)
        or (node.op == "reshape" and node.inputs[0].shape[:1] == (rows,))
    )
    if node.op == "matmul" and node.inputs[0].ndim == 2:
        return [node.inputs[0]]
    return list(node.inputs) if keeps_rows else None


def _density_row_inputs(node: Node, rows: int) -> list[Node]:
    distribution, value, arguments = density_parts(node)
    vectors = DISTRIBUTIONS[distribution].vectors
    ranks = [(value, 0), *((part, int(key in vectors)) for key, part in arguments.items())]
    return [p for p, extra in ranks if p.ndim == node.ndim + extra and p.shape[0] == rows]


def _shortened(node: Node, parts: list[Node], shorter: dict[Node, Node], kept: np.ndarray) -> Node:
    if node.is_constant:
        return graph.lift(node.value[kept])
    shape = (len(kept), *node.shape[1:])
    # Only one input of these runs over the rows, even if the same node is also the other.
    only = {"take": 1, "matmul": 0}.get(node.op)
    inputs = [
        shorter[part] if part in parts and only in (None, position) else part
        for position, part in enumerate(node.inputs)
    ]
    detail = shape if node.op in ("reshape", "broadcast") else node.detail
    return graph.make(node.op, inputs, shape, detail)


def _distinct(columns: list[np.ndarray], rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each kind, and how many there are of it."""
    kinds = np.zeros(rows, int)
    for column in columns:
        sample = column[:: max(rows // 2000, 1)]
        if len(sample) > 1000 and len(np.unique(sample)) == len(sample) and rows > 100_000:
            return np.arange(rows), np.ones(rows)  # a continuous column: not worth the sorting
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        if kinds.max() > 2**61 // len(values):
            kinds = np.unique(kinds, return_inverse=True)[1]
        kinds = kinds * len(values) + codes
    _, first, counts = np.unique(kinds, return_index=True, return_counts=True)
    return first, counts.astype(float)
