"""What every tree, pedigree, map and matrix offers once it is read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self
from unicodedata import normalize

import numpy as np

from qvrc.errors import QvrcError, did_you_mean, listing

Matrices = Mapping[str | None, Any]


@dataclass(frozen=True)
class FieldDraws:
    """Posterior draws of one field. Each array's first axis is the draw."""

    latent: np.ndarray
    field: np.ndarray
    parameters: Mapping[str, np.ndarray]


class Relation(ABC):
    """A covariance among labelled members, whatever order its file listed them in.

    `levels` are the labels that occur in the table, in the order of the program's object.
    """

    kind: ClassVar[str]  # its name in the recipe and in messages

    @abstractmethod
    def stored(self) -> dict[str, Any]:
        """Its form in the recipe."""

    @classmethod
    @abstractmethod
    def restored(cls, stored: Mapping[str, Any], matrices: Matrices) -> Self: ...

    @abstractmethod
    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        """The host data, by role, that turn a standard normal latent into the field."""

    @abstractmethod
    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        """The field at `new` members given each draw at `levels`: draws by `new`."""


def conditional(cholesky: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of a normal vector's last entries given its first, from the factor of them all."""
    from scipy.linalg import solve_triangular

    count = known.shape[1]
    standard = solve_triangular(cholesky[:count, :count], known.T, lower=True)
    fresh = rng.standard_normal((len(cholesky) - count, len(known)))
    return (cholesky[count:] @ np.concatenate([standard, fresh])).T


def locate(levels: Sequence[str], members: Sequence[str], kind: str) -> np.ndarray:
    """The position of each level among the members, by name."""
    positions = {normalize("NFC", member): position for position, member in enumerate(members)}
    levels = [normalize("NFC", level) for level in levels]
    absent = [level for level in levels if level not in positions]
    if not absent:
        return np.array([positions[level] for level in levels], dtype=np.int64)
    near = did_you_mean(absent[0], sorted(positions.keys() - set(levels))[:20_000])
    examples = listing(map(repr, members), 3)
    raise QvrcError(
        f"the {kind} lacks {len(absent):,} of the data's levels: {listing(map(repr, absent), 20)}",
        hint=f"for {absent[0]!r}, {near}"
        if near
        else f"add them, or drop their rows; it has {examples}",
    )
