"""The numbers behind the whitening: a Gaussian approximation of the likelihood, summed by level.

They are variables of the graph, so that new values need no new compilation.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qvrc.ir import by_level, graph
from qvrc.ir.design import Block, Design
from qvrc.ir.graph import Node
from qvrc.ir.linear_map import LinearMap
from qvrc.ir.operations import segment_sum
from qvrc.ir.passes.following import fit_series
from qvrc.ir.passes.overlap import Overlap, overlaps_of
from qvrc.ir.passes.rotation import Rotation, informed_rotation, rotated_directions
from qvrc.ir.target import Curvature

_SHARED = 0.25  # a combination of coefficients is tied to a nest that explains this much of it
_MOST_TIED = 24
_NUDGE = 0.1

Settings = dict[str, np.ndarray]
Values = Mapping[Node, np.ndarray]


def nests_of(design: Design) -> list[list[Block]]:
    """Chains of blocks, each block nested in the next. The coarsest chain comes first."""
    nests: list[list[Block]] = []
    for block in sorted(design.blocks, key=lambda block: -block.count):
        for nest in nests:
            plain = not (block.structure or nest[-1].structure)
            if plain and nest[-1].by_level(block.levels) is not None:
                nest.append(block)
                break
        else:
            nests.append([block])
    return sorted(nests, key=lambda nest: (not nest[0].structure, nest[-1].count))


@dataclass
class _Sums:
    """A block's sums over the rows of each level. The first axis is the effect."""

    information: list[np.ndarray]  # with its own effects, then with each ancestor's
    cross: np.ndarray  # with the rotated coefficients
    slope: np.ndarray
    effects: np.ndarray  # where the approximation was made
    known: int | None = None  # under a structure, later directions have rough information


class Laplace:
    """Gives the settings for a curvature, which is in units of `precision`.

    Crossed nests that do not overlap are treated as independent once the coefficients are
    integrated out, each with the others at their present means. With one nest and Gaussian rows
    nothing is approximate.
    """

    def __init__(
        self,
        design: Design,
        precision: Node,
        exact: bool,
        margin: float = 0.0,  # kept between the reach and a singular matrix
        positive: Sequence[Node] = (),
    ) -> None:
        self.design, self.precision, self.exact, self.margin = design, precision, exact, margin
        self.nests, self.positive = nests_of(design), set(positive)
        self.ranks: dict[int, int] = {}  # fixed by the first call, since they decide the shapes
        self.overlaps = overlaps_of(self.nests)
        self._scales = [precision, *(v for b in design.blocks for v in b.structure_variables)]
        effects = [block.effects for block in design.blocks]
        inner = [_inner_effects(block) for block in design.blocks if block.structure]
        variances = [overlap.variance for overlap in self.overlaps]
        self.watched = (*self._scales, design.beta, *effects, *inner, *variances)

    def finer(self, nest: list[Block]) -> list[Overlap]:
        return [overlap for overlap in self.overlaps if overlap.coarse is nest[0]]

    def followed(self, block: Block) -> list[Node]:
        """The latents of a structure that its whitening follows."""
        return [v for v in block.structure_variables if v in self.positive and not v.shape]

    def reaches(self, block: Block) -> bool:
        """Whether its nest is tied to any coefficients."""
        position = next(k for k, nest in enumerate(self.nests) if block in nest)
        return bool(self.design.width if self.exact else self.ranks[position])

    def number(self, block: Block) -> int:
        return self.design.blocks.index(block)

    def first_guess(self) -> Curvature:
        """Unit information and no pull. The latents of a structure are taken as 1."""
        count, rows = len(self.design.predictors), self.design.rows
        watched = [np.full(node.shape, float(node in self._scales)) for node in self.watched]
        information = np.broadcast_to(np.eye(count)[:, :, None], (count, count, rows))
        return Curvature(np.zeros((count, rows)), information, watched)

    def __call__(self, curvature: Curvature, damping: float = 1.0) -> Settings:
        at = dict(zip(self.watched, curvature.watched, strict=True))
        weights, slope = _positive(curvature.information) * damping, curvature.slope
        basis = self._coefficients(weights, slope)
        values, vectors, gradient = basis
        pull = gradient + values * (at[self.design.beta] @ vectors)
        settings = {"values": values, "vectors": vectors}
        for position, nest in enumerate(self.nests):
            sums = self._nest_sums(nest, weights, slope, vectors, at)
            for block, own in zip(nest, sums, strict=True):
                pull = pull + np.einsum("cpg,cg->p", own.cross, own.effects)
                settings[f"cross {self.number(block)}"] = own.cross.transpose(1, 0, 2)
                settings[f"mean {self.number(block)}"] = own.effects
            own_basis = basis
            if self.finer(nest):
                rows = self._without_finer(nest, weights, slope, at)
                own_basis = self._coefficients(*rows)
                sums = self._nest_sums(nest, *rows, own_basis[1], at)
                settings |= self._overlap_settings(nest, weights, slope, at)
            settings |= self._nest_settings(position, sums, own_basis, at)
        return settings | {"pull": pull}

    def _without_finer(
        self, nest: list[Block], weights: np.ndarray, slope: np.ndarray, at: Values
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' information and slope, once overlapping nests have taken their share."""
        for overlap in self.finer(nest):
            variance = at[self.precision] * at[overlap.variance]
            weights, slope = overlap.absorb(weights, slope, at[overlap.fine.effects][0], variance)
        return weights, slope

    def _overlap_settings(
        self, nest: list[Block], weights: np.ndarray, slope: np.ndarray, at: Values
    ) -> Settings:
        """The power of each finer variance that a nest's information follows."""
        block, column = nest[0], nest[0].columns[0]

        def log_information(at: Values) -> np.ndarray:
            left = self._without_finer(nest, weights, slope, at)[0]
            by_row = left[column.predictor, column.predictor] * column.weight**2
            return np.asarray(np.log(block.sums(by_row) + 1e-300).mean())

        settings, present = {}, log_information(at)
        for overlap in self.finer(nest):
            name, variance = self.overlaps.index(overlap), at[overlap.variance]
            moved = log_information({**at, overlap.variance: variance * np.exp(_NUDGE)})
            settings[f"overlap elasticity {name}"] = (moved - present) / _NUDGE
            centre = at[self.precision] * variance.mean()
            settings[f"overlap centre {name}"] = np.log(centre + 1e-30)
        return settings

    def _nest_settings(
        self, position: int, sums: list[_Sums], basis: tuple[np.ndarray, ...], at: Values
    ) -> Settings:
        (values, vectors, gradient), first = basis, self.nests[position][0]
        variance = 1 / (values + 1 / at[self.precision])
        if not self.exact:  # the slope that is left when the coefficients have followed
            step = variance * (gradient - at[self.design.beta] @ vectors / at[self.precision])
            for own in sums:
                own.slope = own.slope - np.einsum("cpg,p->cg", own.cross, step)
        if not first.structure:
            return self._tables(position, sums, np.sqrt(variance))
        own, number = sums[0], self.number(first)
        operator, shares = LinearMap(*first.structure, at), _shares(own.information[0])
        count = rotated_directions(first.count, first.width, self.exact)
        rotation = informed_rotation(operator, first.spread(shares[None])[:, 0], count, self.exact)
        named = {"reflectors": rotation.reflectors, "triangle": rotation.triangle}
        settings = {}
        if variables := self.followed(first):
            reach = own.cross * np.sqrt(variance)[:, None]
            named |= fit_series(
                first, rotation, own.information[0], reach, own.slope, variables, at
            )
        else:
            _rotate(first, own, operator, rotation, at)
            settings = self._tables(position, sums, np.sqrt(variance))
        return settings | {f"{name} {number}": value for name, value in named.items()}

    def _nest_sums(
        self,
        nest: list[Block],
        weights: np.ndarray,
        slope: np.ndarray,
        vectors: np.ndarray,
        at: Values,
    ) -> list[_Sums]:
        return [self._sums(nest[i:], weights, slope, vectors, at) for i in range(len(nest))]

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
        at: Values,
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

    def _tables(self, position: int, sums: list[_Sums], deviation: np.ndarray) -> Settings:
        """Of a nest's links. An exact reach is left unscaled, to follow the scale of the rows."""
        nest = self.nests[position]
        pulls = [own.slope.copy() for own in sums]
        if self.exact:
            reaches = [own.cross for own in sums]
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
        settings = {}
        for block, own, reach, pull in zip(nest, sums, reaches, pulls, strict=True):
            tables = [*own.information, pull[:, None], *[reach] * bool(reach.size)]
            for k, table in enumerate(tables):
                settings[f"table {self.number(block)} {k}"] = table.transpose(1, 0, 2)
        return settings

    def _reaches(self, position: int, sums: list[_Sums], deviation: np.ndarray) -> list[np.ndarray]:
        """The cross sums for those combinations of coefficients that the nest can imitate."""
        scaled = [own.cross * deviation[:, None] for own in sums]
        overlaps = [_overlap(own.information[0], r) for own, r in zip(sums, scaled, strict=True)]
        shares, directions = np.linalg.eigh(sum(overlaps))
        tied = min(int((shares > _SHARED).sum()), _MOST_TIED)
        first = len(shares) - self.ranks.setdefault(position, tied)
        reaches = [directions[:, first:].T @ reach * (1 - self.margin) for reach in scaled]
        if sums[0].known is not None:
            _limit(reaches[0], sums[0].information[0], sums[0].known, 1 - self.margin)
        return reaches


def _shares(information: np.ndarray) -> np.ndarray:
    """Each level's share of the information, on average over its effects."""
    by_effect = np.einsum("ccg->cg", information)
    return np.asarray((by_effect / (by_effect.sum(1, keepdims=True) + 1e-300)).mean(0))


def _rotate(block: Block, sums: _Sums, operator: LinearMap, rotation: Rotation, at: Values) -> None:
    """Move the sums from the levels to the directions of the structure's latent.

    Every level's information is taken as a multiple of one matrix.
    """
    own, overall, cross = sums.information[0], sums.information[0].sum(2), sums.cross
    if len(overall) > 1:  # the effects that imitate a coefficient must stay the same under that
        cross = np.einsum("cd,gdp,g->cpg", overall, _solved(own, cross), _shares(own))

    def pulled(array: np.ndarray) -> np.ndarray:
        rows = operator.adjoint(block.spread(array.reshape(-1, block.count))).T
        return rotation.inward(rows).reshape(*array.shape[:-1], block.width)

    count = len(rotation.eigenvalues)
    diagonal = np.r_[rotation.eigenvalues, rotation.diagonal(operator)[count:] + 1e-300]
    sums.information = [overall[:, :, None] * diagonal]
    sums.cross, sums.slope, sums.known = pulled(cross), pulled(sums.slope), count
    sums.effects = rotation.inward(at[_inner_effects(block)][:, 0])


def _limit(reach: np.ndarray, information: np.ndarray, known: int, most: float) -> None:
    """Shrink a reach until the precision is positive, first where the information is rough."""
    sure, rough = (
        np.diag(_overlap(information[..., part], reach[..., part]))
        for part in (slice(known), slice(known, None))
    )
    reach[..., known:] *= np.sqrt(np.clip((most - sure) / (rough + 1e-300), 0, 1))[:, None]
    shares, directions = np.linalg.eigh(_overlap(information, reach))
    reach[:] = (directions / np.sqrt(np.maximum(shares / most, 1.0))).T @ reach


def _inner_effects(block: Block) -> Node:
    """What a structure turns into the block's effects."""
    sites = by_level.matrix([[graph.reshape(strand.site, -1)] for strand in block.strands])
    return by_level.product(block.loadings, sites)


def _solved(information: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """H^-1 R, with the level first."""
    by_level = information.transpose(2, 0, 1)
    ridge = 1e-12 * np.einsum("gcc->gc", by_level)[:, :, None] + 1e-100
    return np.linalg.solve(by_level + ridge * np.eye(len(information)), reach.transpose(2, 0, 1))


def _overlap(information: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The sum over levels of R' H^-1 R."""
    return np.asarray(np.tensordot(reach, _solved(information, reach), ([2, 0], [0, 1])))


def _positive(information: np.ndarray) -> np.ndarray:
    """Where a row's matrix is not positive semi-definite, only its positive diagonal."""
    diagonal = np.maximum(information, 0.0) * np.eye(len(information))[:, :, None]
    if len(information) == 1:
        return diagonal
    values = np.linalg.eigvalsh(information.transpose(2, 0, 1))
    return np.where(values[:, 0] >= -1e-12 * values[:, -1], information, diagonal)
