"""A marker applied to one grouping: the objects and steps that turn latents into fields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import msgspec

from qvrc.data.recipe import Structure
from qvrc.data.structures import Stored
from qvrc.data.structures.base import Relation
from qvrc.qvr.tree import Binder, Distribution, Expr, Factor, Let, Name, Object, call

Fresh = Callable[[str], str]


@dataclass(frozen=True)
class FieldParameter:
    """A positive scalar latent of the structure itself, such as a spatial range."""

    name: str
    prior: Distribution
    term: str  # its label in the summary


class Field(ABC):
    """Declare `objects`, sample `parameters`, add `steps`; then `apply` once for each effect.

    All the effects of one marker on one grouping share a Field.
    """

    explanation: tuple[str, ...]  # the comment above its first use

    def __init__(
        self,
        marker: str,
        label: str,
        relation: Relation,
        group: str,
        levels: Sequence[str],
        fresh: Fresh,
    ) -> None:
        self.marker, self.label, self.relation = marker, label, relation
        self.group, self.levels, self.fresh = group, levels, fresh
        self.arrays = relation.arrays(levels)
        self.host = {role: Name(fresh(f"{group}_{role}")) for role in self.arrays}
        self.level = Name(fresh("level"))
        self.latent_object = group  # the object of each standard normal latent
        self.objects: list[Object] = []
        self.parameters: dict[str, FieldParameter] = {}
        self.steps: list[Let] = []
        self.applied: dict[str, str] = {}  # the latent behind each field
        self.prepare()

    def prepare(self) -> None:  # noqa: B027
        """Add the objects, parameters and steps that all its effects share."""

    @abstractmethod
    def lets(self, latent: Name, name: str) -> list[Let]:
        """The steps of `apply`."""

    def apply(self, latent: str, name: str) -> list[Let]:
        """Steps, linear in `latent`, whose last binds `name` to a field over the grouping.

        The field has the structure's covariance, and takes the place of a plain group's latent.
        """
        first, *others = self.lets(Name(latent), name)
        if not self.applied:
            first = replace(first, comments=tuple(f"# {line}" for line in self.explanation))
        self.applied[name] = latent
        return [first, *others]

    def structure(self) -> Structure:
        """Its entry in the recipe, once every effect has been applied."""
        stored = Stored(
            self.relation.kind,
            self.relation.stored(),
            {role: name.name for role, name in self.host.items()},
            self.applied,
            {role: parameter.name for role, parameter in self.parameters.items()},
        )
        return Structure(self.marker, self.group, msgspec.to_builtins(stored))

    def declare(self, noun: str, size: int) -> str:
        self.objects.append(Object(self.fresh(f"{self.group}_{noun}"), size))
        return self.objects[-1].name

    def per_level(self, name: str, value: Expr) -> Let:
        return Let(name, Factor((Binder(self.level.name, self.group),), value))

    def picked(self, array: Name, role: str) -> Expr:
        """The entry of `array` that the host index `role` gives for a level."""
        return array.at(call("int", self.host[role].at(self.level)))

    def product(self, role: str, vector: Expr) -> Expr:
        """A level's entry of the host matrix `role` times `vector`."""
        return call("sum", self.host[role].at(self.level) * vector)
