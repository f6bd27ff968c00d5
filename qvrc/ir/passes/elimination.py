"""Draws from a Gaussian whose precision is nested blocks less a low-rank part, as a graph.

The strands u of a nest have effects e = loadings u, precision I + loadings' (H - R R') loadings and
linear term loadings' pull. H is block-diagonal by level, apart from each level's ancestors, so it
is eliminated level by level; R, the reach of the coefficients, has only a few columns.

The small matrices are lists whose entries are vectors over the levels, which XLA runs much faster
than slices of one array.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node

Matrix = list[list[Node]]


@dataclass(frozen=True)
class Link:
    """One grouping of a nest, finest first."""

    loadings: Matrix  # effects by strands
    # A row for each effect: H for its own effects and for each later link's, the pull, and then
    # R as one entry (its columns by levels) if it has any columns.
    table: Matrix
    ancestors: tuple[np.ndarray, ...]  # each level's level in each later link
    noise: list[Node]  # standard normal, for each strand


def dot(left: Iterable[Node], right: Iterable[Node]) -> Node:
    return graph.add_all(a * b for a, b in zip(left, right, strict=True))


def _transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def _inner(a: Matrix, b: Matrix) -> Matrix:
    """a' b"""
    return [[dot(left, right) for right in _transposed(b)] for left in _transposed(a)]


def draw_nest(links: list[Link], gain: Node) -> tuple[Matrix, list[Node]]:
    """Each link's strands, and the terms of the log Jacobian. `gain` multiplies the pull."""
    tables = [link.table for link in links]
    factors, tails = [], []
    for position, link in enumerate(links):
        factors.append(_eliminate(link, tables[position]))
        rest = [row[len(link.noise) :] for row in factors[-1]]
        for later, parent in enumerate(link.ancestors, position + 1):
            effects, count = len(tables[later]), links[later].noise[0].size
            taken = _inner([row[:effects] for row in rest], rest)
            tables[later] = [
                [entry - _by_parent(part, parent, count) for entry, part in zip(*rows, strict=True)]
                for rows in zip(tables[later], taken, strict=True)
            ]
            rest = [row[effects:] for row in rest]
        tails += rest
    noise = [z for link in links for z in link.noise]
    whitened, jacobian = _low_rank(tails, noise, gain)
    jacobian += [graph.log(row[j]) for factor in factors for j, row in enumerate(factor)]
    return _substitute_back(links, factors, whitened), jacobian


def _by_parent(values: Node, parent: np.ndarray, count: int) -> Node:
    values = graph.broadcast(values, (*values.shape[:-1], len(parent)))
    return graph.transpose(graph.segment_sum(graph.transpose(values), parent, count))


def _eliminate(link: Link, table: Matrix) -> Matrix:
    """The upper Cholesky factor with its diagonal inverted, and then the solved other columns."""
    loaded, effects = _inner(link.loadings, table), len(table)
    precision = _inner(_transposed(loaded)[:effects], link.loadings)
    rows: Matrix = []
    for j, (own, rest) in enumerate(zip(precision, loaded, strict=True)):
        row = [entry + float(k == j) for k, entry in enumerate(own)] + rest[effects:]
        row = [
            entry - dot((r[j] for r in rows), (r[k] for r in rows)) for k, entry in enumerate(row)
        ]
        inverse_root = graph.apply("rsqrt", row[j])
        rows.append(
            [inverse_root if k == j else entry * inverse_root for k, entry in enumerate(row)]
        )
    return rows


def _low_rank(tails: Matrix, noise: list[Node], gain: Node) -> tuple[list[Node], list[Node]]:
    """Draws with precision I - V V' and linear term w, from each strand's w and V.

    With C C' = I - V' V, a square root of the covariance is I + V C'^-1 (C + I)^-1 V'.
    """
    pulls = [graph.broadcast(t[0] * gain, z.shape) for t, z in zip(tails, noise, strict=True)]
    draws = [pull + z for pull, z in zip(pulls, noise, strict=True)]
    if len(tails[0]) == 1:
        return draws, []
    rank = max(tail[1].shape[0] for tail in tails if tail[1].ndim == 2)
    reach = [graph.broadcast(t[1], (rank, z.size)) for t, z in zip(tails, noise, strict=True)]

    def projected(vectors: Sequence[Node]) -> Node:
        return graph.add_all(v @ x for v, x in zip(reach, vectors, strict=True))

    identity = np.eye(rank)
    root = _small("cholesky", identity - projected([graph.transpose(v) for v in reach]))
    inverse = _small("invert_lower", root)
    spread = _small("invert_lower", root + identity) @ projected(noise)
    shift = (inverse @ projected(pulls) + spread) @ inverse
    draws = [draw + shift @ v for draw, v in zip(draws, reach, strict=True)]
    return draws, [-graph.log(graph.fold("sum", root * identity))]


def _small(op: str, matrix: Node) -> Node:
    if matrix.size == 1:
        return graph.sqrt(matrix) if op == "cholesky" else 1.0 / matrix
    return graph.make(op, [matrix], matrix.shape)


def _substitute_back(links: list[Link], factors: list[Matrix], whitened: list[Node]) -> Matrix:
    strands: Matrix = []  # of the later links
    for position in reversed(range(len(links))):
        ancestry = zip(links[position + 1 :], strands, links[position].ancestors, strict=True)
        known = [
            graph.take(graph.broadcast(dot(row, drawn), drawn[0].shape), parent)
            for later, drawn, parent in ancestry
            for row in later.loadings
        ]
        for j, row in reversed(list(enumerate(factors[position]))):
            known.insert(0, (whitened.pop() - dot(row[j + 1 :][: len(known)], known)) * row[j])
        strands.insert(0, known[: len(factors[position])])
    return strands
