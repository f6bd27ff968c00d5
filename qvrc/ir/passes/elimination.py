"""Draws from a Gaussian whose precision is nested blocks and a low-rank part, as a graph.

The strands u of a nest have effects e = loadings u, precision I + loadings' (H - R' R) loadings and
linear term loadings' pull. H is block-diagonal by level, apart from each level's ancestors, so it
is eliminated level by level; R, the reach of the coefficients, has only a few rows.

Every array is a matrix by level, and a vector is a matrix of one row.
"""

from dataclasses import dataclass, replace

import numpy as np

from qvrc.ir import by_level, graph
from qvrc.ir.by_level import identity, product, transposed
from qvrc.ir.graph import Node, reshape


@dataclass(frozen=True)
class Link:
    """One grouping of a nest, finest first."""

    loadings: Node  # effects by strands
    # Each has a column for each effect: H with its own effects and with each later link's, the
    # pull, and then R if that has any rows.
    tables: list[Node]
    ancestors: tuple[np.ndarray, ...]  # each level's level in each later link
    noise: Node  # standard normal
    sign: float = -1.0  # of R' R


def draw_nest(links: list[Link], gain: Node) -> tuple[list[Node], list[Node]]:
    """Each link's strands, and the terms of the log Jacobian. `gain` multiplies the pull."""
    tables = [link.tables for link in links]
    roots, between, tails, jacobian = [], [], [], []
    for position, link in enumerate(links):
        own, *rest = tables[position]
        across = transposed(link.loadings)
        precision = product(across, transposed(product(across, own))) + identity(across.shape[0])
        root, log_diagonal = by_level.inverse_cholesky(precision)
        solver = product(link.loadings, transposed(root))
        solved = [product(table, solver) for table in rest]
        for step, parent in enumerate(link.ancestors):
            later = position + 1 + step
            tables[later] = _reduced(tables[later], solved[step:], parent)
        roots.append(root)
        jacobian.append(log_diagonal)
        between.append(solved[: len(link.ancestors)])
        tails.append(solved[len(link.ancestors) :])
    whitened, terms = _low_rank(tails, [link.noise for link in links], gain, links[0].sign)
    return _substitute_back(links, roots, between, whitened), jacobian + terms


def shifted(links: list[Link], shift: Node) -> list[Link]:
    """The links when `shift` has been added to the predictor, as the last one's effects are."""
    reaches = [table for link in links for table in link.tables[len(link.ancestors) + 2 :]]
    result = []
    for position, link in enumerate(links):
        tables, last = list(link.tables), len(link.ancestors)
        own = by_level.of_parents(shift, link.ancestors[-1]) if last else shift
        tables[last + 1] = tables[last + 1] - product(own, tables[last])
        if reaches:
            tied = reshape(reaches[-1], -1, shift.size) @ reshape(shift, -1)
            tables[-2] = tables[-2] + product(reshape(tied, 1, -1, 1), reaches[position])
        result.append(replace(link, tables=tables))
    return result


def _reduced(tables: list[Node], solved: list[Node], parent: np.ndarray) -> list[Node]:
    """An ancestor's tables, less what a finer link accounts for."""
    return [
        table - by_level.added_by_parent(product(part, transposed(solved[0])), parent, count)
        for table, part in zip(tables, solved, strict=True)
        for count in table.shape[2:]
    ]


def _low_rank(
    tails: list[list[Node]], noise: list[Node], gain: Node, sign: float
) -> tuple[list[Node], list[Node]]:
    """Draws with precision I + sign V' V and linear term w, from each link's w and V.

    With W (I + sign V V') W' = I, a root of the covariance is I - sign V' W' (I + W)^-1 W V.
    """
    pulls = [tail[0] * gain for tail in tails]
    draws = [pull + z for pull, z in zip(pulls, noise, strict=True)]
    if len(tails[0]) == 1:
        return draws, []
    rank = tails[0][1].shape[0]
    reach = [reshape(tail[1], rank, -1) for tail in tails]

    def projected(vectors: list[Node]) -> Node:
        return graph.add_all(v @ reshape(x, -1) for v, x in zip(reach, vectors, strict=True))

    overlap = reshape(graph.add_all(v @ graph.transpose(v) for v in reach), rank, rank, 1)
    root, log_diagonal = by_level.inverse_cholesky(graph.lift(identity(rank)) + sign * overlap)
    damper = reshape(by_level.invert_lower(root + identity(rank)), rank, rank)
    root = reshape(root, rank, rank)
    shift = -sign * (root @ projected(pulls) + damper @ (root @ projected(noise))) @ root
    moves = [reshape(shift @ v, *z.shape) for v, z in zip(reach, noise, strict=True)]
    return [draw + move for draw, move in zip(draws, moves, strict=True)], [log_diagonal]


def _substitute_back(
    links: list[Link], roots: list[Node], between: list[list[Node]], whitened: list[Node]
) -> list[Node]:
    strands: list[Node] = []
    effects: list[Node] = []  # of the later links
    for link, root, tables, draw in reversed([*zip(links, roots, between, whitened, strict=True)]):
        for effect, parent, table in zip(effects, link.ancestors, tables, strict=True):
            draw = draw - product(by_level.of_parents(effect, parent), table)
        strands.insert(0, product(draw, root))
        effects.insert(0, transposed(product(link.loadings, transposed(strands[0]))))
    return strands
