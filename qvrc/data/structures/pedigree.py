"""The additive relationship of a pedigree, without its matrix.

A breeding value is the mean of the parents' plus a Mendelian deviation, whose variance is 1, less
(1 + F) / 4 for each known parent with inbreeding coefficient F.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from qvrc.data.structures.base import FieldDraws, Matrices, Relation, locate
from qvrc.errors import QvrcError, listing

MAX_GENERATIONS = 500
_BLOCK = 2**21  # entries of the relationship matrix held at once


class Pedigree(Relation):
    """`dams` and `sires` are positions among `ids`, or -1 if unknown."""

    kind = "pedigree"

    def __init__(self, ids: list[str], dams: list[int], sires: list[int]) -> None:
        self.ids = ids
        self.parents = np.array([dams, sires], dtype=np.int64).reshape(2, len(ids))
        self.generations = self._generations()

    def stored(self) -> dict[str, Any]:
        dams, sires = self.parents.tolist()
        return {"ids": self.ids, "dams": dams, "sires": sires}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], matrices: Matrices) -> Self:
        return cls(**stored)

    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        """Tier 0 is the levels, and each further tier the parents of the one before.

        A further tier starts with the unknown parent, whose value is zero.
        """
        tiers = self._tiers(locate(levels, self.ids, self.kind))
        members = np.unique(np.concatenate(tiers))
        sd = np.append(np.sqrt(self.mendelian_variances), 0.0)
        parents = np.pad(self.parents, ((0, 0), (0, 1)), constant_values=-1)
        tiers[1:] = [np.append(-1, tier) for tier in tiers[1:]]
        arrays = {}
        for depth, tier in enumerate(tiers):
            arrays[f"member_{depth}"] = np.searchsorted(members, tier)
            arrays[f"mendelian_sd_{depth}"] = sd[tier]
            if depth + 1 < len(tiers):
                dams, sires = np.searchsorted(tiers[depth + 1], parents[:, tier])
                arrays |= {f"dam_{depth}": dams, f"sire_{depth}": sires}
        return arrays

    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        """Known individuals and their ancestors keep their deviations, and the others draw one."""
        known = np.unique(np.concatenate(self._tiers(locate(levels, self.ids, self.kind))))
        wanted = locate(new, self.ids, self.kind)
        needed = np.unique(np.concatenate(self._tiers(wanted)))
        values = rng.standard_normal((len(needed) + 1, len(draws.latent)))
        _, here, there = np.intersect1d(needed, known, return_indices=True)
        values[here] = draws.latent.T[there]
        values *= np.append(np.sqrt(self.mendelian_variances[needed]), 0.0)[:, None]
        parents = self._among(needed)
        for generation in range(1, self.generations[needed].max() + 1):
            born = np.flatnonzero(self.generations[needed] == generation)
            values[born] += 0.5 * (values[parents[0, born]] + values[parents[1, born]])
        return values[np.searchsorted(needed, wanted)].T

    @cached_property
    def mendelian_variances(self) -> np.ndarray:
        """Only a parent's inbreeding matters, so the others' is never worked out."""
        breeders = np.unique(self.parents[self.parents >= 0])
        breeders = breeders[np.argsort(self.generations[breeders], kind="stable")]
        inbreeding = np.zeros(len(self.ids))
        inbreeding[breeders] = _inbreeding(self._among(breeders), self.generations[breeders])
        return _mendelian(self.parents, inbreeding)

    def _among(self, members: np.ndarray) -> np.ndarray:
        """The members' parents, as positions among the members."""
        position = np.full(len(self.ids) + 1, -1)
        position[members] = np.arange(len(members))
        return position[self.parents[:, members]]

    def _tiers(self, members: np.ndarray) -> list[np.ndarray]:
        tiers = []
        while len(members):
            tiers.append(members)
            members = np.setdiff1d(self.parents[:, members], [-1])
        return tiers

    def _generations(self) -> np.ndarray:
        """The longest line of ancestors above each individual."""
        generations = np.full(len(self.ids), -1)
        waiting = np.arange(len(self.ids))
        for generation in range(MAX_GENERATIONS + 1):
            parents = self.parents[:, waiting]
            ready = ((parents < 0) | (generations[parents] >= 0)).all(axis=0)
            generations[waiting[ready]] = generation
            waiting = waiting[~ready]
            if not len(waiting):
                return generations
            if not ready.any():
                raise self._cycle(int(waiting[0]), generations)
        raise QvrcError(
            f"the pedigree is over the limit of {MAX_GENERATIONS} generations",
            hint="treat the earliest generations as founders, or give the matrix A",
        )

    def _cycle(self, member: int, generations: np.ndarray) -> QvrcError:
        line: dict[int, int] = {}
        while member not in line:
            line[member] = len(line)
            member = next(int(p) for p in self.parents[:, member] if p >= 0 and generations[p] < 0)
        loop = [repr(self.ids[m]) for m in [*list(line)[line[member] :], member]]
        return QvrcError(
            f"the pedigree has a cycle: {loop[0]} is its own ancestor, through {listing(loop)}",
            hint="correct the dam or sire of one of these",
        )


def _mendelian(parents: np.ndarray, inbreeding: np.ndarray) -> np.ndarray:
    passed_on = np.where(parents >= 0, 1 + inbreeding[parents], 0.0)
    return np.maximum(1 - passed_on.sum(axis=0) / 4, 0.0)


def _inbreeding(parents: np.ndarray, generations: np.ndarray) -> np.ndarray:
    """Half the relationship of each one's parents, for individuals in order of generation.

    With P holding 1/2 at each parent, A = (I - P)^-1 D (I - P)^-T, so two sparse triangular
    solves give a sire's column of A (Colleau's indirect method).
    """
    from scipy.sparse import csr_array, eye_array
    from scipy.sparse.linalg import spsolve_triangular

    count = len(generations)
    inbreeding = np.zeros(count)
    side, child = np.nonzero(parents >= 0)
    halves = csr_array((np.full(len(child), 0.5), (child, parents[side, child])), (count, count))
    for generation in range(1, generations.max(initial=0) + 1):
        start, end = np.searchsorted(generations, [generation, generation + 1])
        born = start + np.flatnonzero((parents[:, start:end] >= 0).all(axis=0))
        descent = eye_array(start, format="csr") - halves[:start, :start]
        variances = _mendelian(parents[:, :start], inbreeding)[:, None]
        sires, column = np.unique(parents[1, born], return_inverse=True)
        width = max(1, _BLOCK // int(start))
        for first in range(0, len(sires), width):
            chosen = np.equal.outer(np.arange(start), sires[first : first + width]).astype(float)
            shares = spsolve_triangular(descent.T, chosen, lower=False, unit_diagonal=True)
            related = spsolve_triangular(descent, variances * shares, unit_diagonal=True)
            here = (column >= first) & (column < first + width)
            inbreeding[born[here]] = related[parents[0, born[here]], column[here] - first] / 2
    return inbreeding
