"""Rows with the same data contribute the same term, so count them and compute it once."""

from dataclasses import replace

import numpy as np

from qvrc.ir import graph
from qvrc.ir.rows import row_graph
from qvrc.ir.target import Declined, Rewrite, Target

_WORTHWHILE = 0.8  # the share of distinct rows


def collapse_rows(target: Target) -> Rewrite | Declined:
    rows = target.rows
    roots = [term for term in target.terms if term.shape == (rows,)]
    if not rows or not roots:
        return Declined("there are no rows")
    by_row = row_graph(roots, rows)
    if by_row is None:
        return Declined("a row's term is not a function of its own data alone")
    data = [array.reshape(rows, -1) for array in by_row.data()]
    kept, counts = _distinct([column for array in data for column in array.T], rows)
    if len(kept) > _WORTHWHILE * rows:
        return Declined("few rows are alike")
    shorter = by_row.resized(len(kept), lambda array, axis: graph.lift(array.take(kept, axis)))
    terms = tuple(
        graph.lift(counts) * shorter[term] if term in roots else term for term in target.terms
    )
    explanation = f"{rows:,} rows are counted as {len(kept):,} distinct ones"
    return Rewrite(replace(target, terms=terms, rows=len(kept)), explanation)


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
