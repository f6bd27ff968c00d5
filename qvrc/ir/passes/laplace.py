"""The numbers behind the whitening: a Gaussian approximation of the likelihood, summed by level.

They are variables of the graph, so that new values need no new compilation.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qvrc.ir.design import Block, Design
from qvrc.ir.graph import Node
from qvrc.ir.linear_map import LinearMap, coefficients
from qvrc.ir.operations import segment_sum
from qvrc.ir.passes.rotation import informed_rotation, rotated_directions
from qvrc.ir.target import Curvature

_SHARED = 0.25  # a combination of coefficients is tied to a nest that explains this much of it
_MOST_TIED = 24

Settings = dict[str, np.ndarray]


def nests_of(design: Design) -> list[list[Block]]:
    """The blocks in chains from finest to coarsest, each nested in the next. Chains are crossed."""
    nests: list[list[Block]] = []
    for block in sorted(design.blocks, key=lambda block: -block.count):
        for nest in nests:
            plain = not (block.structure or nest[-1].structure)
            if plain and nest[-1].by_level(block.levels) is not None:
                nest.append(block)
                break
        else:
            nests.append([block])
    return nests


@dataclass
class _Sums:
    """A block's sums over the rows of each level. The first axis is the effect."""

    information: list[np.ndarray]  # with its own effects, then with each ancestor's
    cross: np.ndarray  # with the rotated coefficients
    slope: np.ndarray
    effects: np.ndarray  # where the approximation was made


class Laplace:
    """Gives the settings for a curvature, which is in units of `precision`.

    Crossed nests are treated as independent once the coefficients are integrated out, each with
    the others at their present means. With one nest and Gaussian rows nothing is approximate.
    """

    def __init__(self, design: Design, precision: Node, exact: bool, margin: float) -> None:
        self.design, self.precision, self.exact, self.margin = design, precision, exact, margin
        self.nests = nests_of(design)
        self.ranks: dict[int, int] = {}  # fixed by the first call, since they decide the shapes
        watched = [precision, design.beta, *(block.effects for block in design.blocks)]
        for block in design.blocks:
            if block.structure:
                watched += [block.unstructured_effects, *coefficients(*block.structure)]
        self.watched = tuple(watched)

    def number(self, block: Block) -> int:
        return self.design.blocks.index(block)

    def first_guess(self) -> Curvature:
        """Unit information and no pull. A structure's latent coefficients are taken as 1."""
        count, rows = len(self.design.predictors), self.design.rows
        ones = {self.precision}.union(
            *(coefficients(*block.structure) for block in self.design.blocks if block.structure)
        )
        watched = [np.full(node.shape, float(node in ones)) for node in self.watched]
        information = np.broadcast_to(np.eye(count)[:, :, None], (count, count, rows))
        return Curvature(np.zeros((count, rows)), information, watched)

    def __call__(self, curvature: Curvature, damping: float = 1.0) -> Settings:
        at = dict(zip(self.watched, curvature.watched, strict=True))
        weights, slope = _positive(curvature.information) * damping, curvature.slope
        values, vectors, gradient = self._coefficients(weights, slope)
        beta = at[self.design.beta] @ vectors
        settings = {"values": values, "vectors": vectors, "pull": gradient + values * beta}
        variance = 1 / (values + 1 / at[self.precision])
        for position, nest in enumerate(self.nests):
            sums = [self._sums(nest[i:], weights, slope, vectors, at) for i in range(len(nest))]
            moved = sum(np.einsum("cpg,cg->p", own.cross, own.effects) for own in sums)
            settings["pull"] = settings["pull"] + moved
            for block, own in zip(nest, sums, strict=True):
                settings[f"cross {self.number(block)}"] = own.cross.transpose(1, 0, 2)
                if not self.exact:  # the slope that is left when the coefficients have followed
                    step = variance * (gradient - beta / at[self.precision])
                    own.slope = own.slope - np.einsum("cpg,p->cg", own.cross, step)
            if nest[0].structure:
                settings |= self._rotate(nest[0], sums[0], at)
            settings |= self._tables(position, sums, np.sqrt(variance))
        return settings

    def _coefficients(
        self, weights: np.ndarray, slope: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of X' W X, and X' slope along those."""
        width, predictors = self.design.width, self.design.predictors
        information, gradient = np.zeros((width, width)), np.zeros(width)
        for k, left in enumerate(predictors):
            gradient[left.columns] += left.matrix @ slope[k]
            for m, right in enumerate(predictors):
                if weights[k, m].any():
                    block = (left.matrix * weights[k, m]) @ right.matrix.T
                    information[np.ix_(left.columns, right.columns)] += block
        values, vectors = np.linalg.eigh(information)
        # Rounding must not make the information look smaller than a block's share of it.
        floor = 0.0 if self.exact else 1e-13 * values.max(initial=0.0)
        return np.maximum(values, 0.0) + floor, vectors, gradient @ vectors

    def _sums(
        self,
        chain: list[Block],
        weights: np.ndarray,
        slope: np.ndarray,
        vectors: np.ndarray,
        at: Mapping[Node, np.ndarray],
    ) -> _Sums:
        block = chain[0]
        weighted = [weights[column.predictor] * column.weight for column in block.columns]
        information = [
            np.array(
                [[block.sums(w[c.predictor] * c.weight) for c in other.columns] for w in weighted]
            )
            for other in chain
        ]
        cross = np.zeros((len(weighted), self.design.width, block.count))
        for own, w in zip(cross, weighted, strict=True):
            for k, predictor in enumerate(self.design.predictors):
                for column, x in zip(predictor.columns, predictor.matrix, strict=True):
                    own[column] += block.sums(w[k] * x)
        slopes = np.array([block.sums(slope[c.predictor] * c.weight) for c in block.columns])
        return _Sums(information, vectors.T @ cross, slopes, at[block.effects])

    def _rotate(self, block: Block, sums: _Sums, at: Mapping[Node, np.ndarray]) -> Settings:
        """Move the sums from the levels to the directions of the structure's latent.

        Every level's information is taken as a multiple of one matrix.
        """
        assert block.structure is not None
        operator, elements = LinearMap(*block.structure, at), block.strands[0].elements
        overall = sums.information[0].sum(2)
        shares = np.einsum("ccg,c->g", sums.information[0], 1 / (np.diag(overall) + 1e-300))

        def spread(rows: np.ndarray) -> np.ndarray:
            result = np.zeros((operator.root.size, len(rows)))
            result[elements] = rows.T
            return result

        count = rotated_directions(block.count, block.width)
        rotation, diagonal = informed_rotation(operator, spread(shares[None])[:, 0], count)

        def pulled(array: np.ndarray) -> np.ndarray:
            rows = operator.adjoint(spread(array.reshape(-1, block.count))).T
            return rotation.inward(rows).reshape(*array.shape[:-1], block.width)

        sums.information = [overall[:, :, None] * diagonal / len(overall)]
        sums.cross, sums.slope = pulled(sums.cross), pulled(sums.slope)
        sums.effects = rotation.inward(at[block.unstructured_effects])
        number = self.number(block)
        return {
            f"reflectors {number}": rotation.reflectors,
            f"triangle {number}": rotation.triangle,
        }

    def _tables(self, position: int, sums: list[_Sums], deviation: np.ndarray) -> Settings:
        """The tables of a nest's links. In the exact case they lack the reach of the coefficients,
        which then follows the scale of the rows."""
        nest = self.nests[position]
        pulls = [own.slope.copy() for own in sums]
        if self.exact:
            reaches = [own.cross[:, :0] for own in sums]
        else:
            reaches = self._reaches(position, sums, deviation)
            tied = sum(
                np.einsum("crg,cg->r", r, s.effects) for r, s in zip(reaches, sums, strict=True)
            )
            for i, (block, own) in enumerate(zip(nest, sums, strict=True)):
                pulls[i] += np.einsum("cdg,dg->cg", own.information[0], own.effects)
                pulls[i] -= np.einsum("crg,r->cg", reaches[i], tied)
                for j, between in enumerate(own.information[1:], i + 1):
                    parent = nest[j].levels[block.first_rows]
                    pulls[i] += np.einsum("cdg,dg->cg", between, sums[j].effects[:, parent])
                    upward = np.einsum("cdg,cg->gd", between, own.effects)
                    pulls[j] += segment_sum(upward, parent, nest[j].count).T
        return {
            f"table {self.number(block)}": np.concatenate(
                [*own.information, reach, pull[:, None]], 1
            )
            for block, own, reach, pull in zip(nest, sums, reaches, pulls, strict=True)
        }

    def _reaches(self, position: int, sums: list[_Sums], deviation: np.ndarray) -> list[np.ndarray]:
        """The cross sums for those combinations of coefficients that the nest can imitate."""
        scaled = [own.cross * deviation[:, None] for own in sums]
        overlaps = [_overlap(own.information[0], r) for own, r in zip(sums, scaled, strict=True)]
        shares, directions = np.linalg.eigh(sum(overlaps))
        tied = min(int((shares > _SHARED).sum()), _MOST_TIED)
        first = len(shares) - self.ranks.setdefault(position, tied)
        directions = directions[:, first:] * (1 - self.margin)
        if self.nests[position][0].structure:  # its information is approximate
            directions /= np.sqrt(np.maximum(shares[first:], 1.0))
        return [directions.T @ reach for reach in scaled]


def _overlap(information: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The sum over levels of R' H^-1 R."""
    by_level = information.transpose(2, 0, 1)
    ridge = 1e-12 * np.einsum("gcc->gc", by_level)[:, :, None] + 1e-100
    solved = np.linalg.solve(by_level + ridge * np.eye(len(information)), reach.transpose(2, 0, 1))
    return np.asarray(np.tensordot(reach, solved, ([2, 0], [0, 1])))


def _positive(information: np.ndarray) -> np.ndarray:
    """Where a row's matrix is not positive semi-definite, only its positive diagonal."""
    diagonal = np.maximum(information, 0.0) * np.eye(len(information))[:, :, None]
    if len(information) == 1:
        return diagonal
    values = np.linalg.eigvalsh(information.transpose(2, 0, 1))
    return np.where(values[:, 0] >= -1e-12 * values[:, -1], information, diagonal)
