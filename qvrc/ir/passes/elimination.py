"""Draws from a Gaussian whose precision is nested blocks less a low-rank part, as a graph.

The strands u of a nest have effects e = loadings u, precision I + loadings' (H - R R') loadings and
linear term loadings' pull. H is block-diagonal by level, apart from each level's ancestors, so it
is eliminated level by level; R, the reach of the coefficients, has only a few columns. The level is
the last axis of every array.
"""

from dataclasses import dataclass

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node, concatenate, cut, fold, pick, reshape


@dataclass(frozen=True)
class Link:
    """One grouping of a nest, finest first."""

    loadings: Node  # effects by strands by levels (or 1)
    # Effects by columns by levels. The columns are H for its own effects, H for each later link's
    # effects, R, and the pull.
    table: Node
    ancestors: tuple[np.ndarray, ...]  # each level's level in each later link
    noise: Node  # strands by levels, standard normal

    @property
    def effects(self) -> int:
        return self.loadings.shape[0]


def contract(a: Node, b: Node) -> Node:
    """The matrix product a' b at each level."""
    return fold("sum", reshape(a, *a.shape[:2], 1, -1) * reshape(b, b.shape[0], 1, *b.shape[1:]), 0)


def draw_nest(links: list[Link], gain: Node) -> tuple[list[Node], list[Node]]:
    """Each link's strands, and the terms of the log Jacobian. `gain` multiplies the pull."""
    factors, solved, tables = [], [], [link.table for link in links]
    for position, link in enumerate(links):
        factor, rest = _eliminate(link, tables[position])
        factors.append(factor)
        solved.append(rest)
        for later, parent in enumerate(link.ancestors, position + 1):
            taken = contract(cut(rest, 0, links[later].effects, 1), rest)
            sums = graph.segment_sum(
                graph.transpose(taken, 2, 0, 1), parent, tables[later].shape[2]
            )
            tables[later] = tables[later] - graph.transpose(sums, 1, 2, 0)
            rest = cut(rest, links[later].effects, rest.shape[1], 1)
    rank = links[-1].table.shape[1] - links[-1].effects - 1
    tails = [cut(rest, rest.shape[1] - rank - 1, rest.shape[1], 1) for rest in solved]
    whitened, jacobian = _low_rank(tails, [link.noise for link in links], gain)
    jacobian += [-graph.log(pick(row, 0)) for factor in factors for row in factor]
    return _substitute_back(links, factors, solved, whitened), jacobian


def _eliminate(link: Link, table: Node) -> tuple[list[Node], Node]:
    """The rows of the upper Cholesky factor from the diagonal on, and the solved other columns."""
    strands = link.loadings.shape[1]
    loaded = contract(link.loadings, table)
    own = graph.transpose(cut(loaded, 0, link.effects, 1), 1, 0, 2)
    precision = contract(own, link.loadings) + np.eye(strands)[:, :, None]
    rest = cut(loaded, link.effects, loaded.shape[1], 1)
    factor, solved = [], []
    for left in range(strands, 0, -1):
        first = pick(precision, 0)
        inverse_root = graph.apply("rsqrt", pick(first, 0))
        factor.append(first * inverse_root)
        solved.append(pick(rest, 0) * inverse_root)
        if left > 1:
            below = cut(factor[-1], 1, left)
            multiplier = reshape(below, left - 1, 1, -1)
            precision = cut(cut(precision, 1, left), 1, left, 1) - multiplier * below
            rest = cut(rest, 1, left) - multiplier * solved[-1]
    return factor, graph.stack(solved)


def _low_rank(tails: list[Node], noise: list[Node], gain: Node) -> tuple[list[Node], list[Node]]:
    """Draws with precision I - V V' and linear term w, from each link's [V, w].

    With C C' = I - V' V, a square root of the covariance is I + V C'^-1 (C + I)^-1 V'.
    """
    rank = tails[0].shape[1] - 1
    pulls = [pick(tail, rank, 1) * gain for tail in tails]
    if not rank:
        return [pull + z for pull, z in zip(pulls, noise, strict=True)], []
    reach = [reshape(graph.transpose(cut(tail, 0, rank, 1), 1, 0, 2), rank, -1) for tail in tails]

    def projected(vectors: list[Node]) -> Node:
        return graph.add_all(v @ reshape(x, -1) for v, x in zip(reach, vectors, strict=True))

    identity = np.eye(rank)
    root = _small("cholesky", identity - graph.add_all(v @ graph.transpose(v) for v in reach))
    inverse = _small("invert_lower", root)
    spread = _small("invert_lower", root + identity) @ projected(noise)
    shift = (inverse @ projected(pulls) + spread) @ inverse
    draws = [
        w + z + reshape(shift @ v, *z.shape) for w, z, v in zip(pulls, noise, reach, strict=True)
    ]
    return draws, [-graph.log(fold("sum", root * identity))]


def _small(op: str, matrix: Node) -> Node:
    if matrix.size == 1:
        return graph.sqrt(matrix) if op == "cholesky" else 1.0 / matrix
    return graph.make(op, [matrix], matrix.shape)


def _substitute_back(
    links: list[Link], factors: list[list[Node]], solved: list[Node], whitened: list[Node]
) -> list[Node]:
    strands: dict[int, Node] = {}
    for position in reversed(range(len(links))):
        right, first = whitened[position], 0
        for later, parent in enumerate(links[position].ancestors, position + 1):
            effects = fold("sum", links[later].loadings * strands[later], 1)
            gathered = graph.transpose(graph.take(graph.transpose(effects), parent))
            columns = cut(solved[position], first, first + links[later].effects, 1)
            right, first = right - fold("sum", columns * gathered, 1), first + links[later].effects
        known: list[Node] = []
        for j, row in reversed(list(enumerate(factors[position]))):
            value = pick(right, j) - graph.add_all(pick(row, k) * u for k, u in enumerate(known, 1))
            known.insert(0, value / pick(row, 0))
        strands[position] = concatenate([reshape(u, 1, -1) for u in known])
    return [strands[position] for position in range(len(links))]
