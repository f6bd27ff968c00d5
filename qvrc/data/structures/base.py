"""What every tree, pedigree, map and matrix offers once it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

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


def locate(levels: Sequence[str], members: Sequence[str], kind: str) -> np.ndarray:
    """The position of each level among the members, by name."""
    positions = {member: position for position, member in enumerate(members)}
    absent = [level for level in levels if level not in positions]
    if absent:
        raise absence(absent, levels, positions, kind)
    return np.array([positions[level] for level in levels], dtype=np.int64)


def absence(
    absent: Sequence[str], levels: Sequence[str], members: Collection[str], kind: str
) -> QvrcError:
    spare = sorted(set(members) - set(levels))
    near = did_you_mean(absent[0], spare[:20_000])
    return QvrcError(
        f"the {kind} lacks {len(absent):,} of the {len(levels):,} levels in the data: "
        f"{listing(map(repr, absent), 20)}",
        hint=f"for {absent[0]!r}, {near}"
        if near
        else f"add them or drop their rows; it has names such as {listing(map(repr, members), 3)}",
    )
