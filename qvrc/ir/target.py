"""What a sampler explores: a log density over coordinates, and the way back to the latents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.model import Model, Site


@dataclass(frozen=True)
class Curvature:
    """The likelihood near some point: its derivatives in the K predictors of each of N rows."""

    slope: np.ndarray  # K by N
    information: np.ndarray  # K by K by N: the negative second derivatives
    watched: list[np.ndarray]  # the values of Tuning.watched


class Tuner(Protocol):
    def __call__(self, curvature: Curvature, damping: float = 1.0) -> dict[Node, np.ndarray]: ...


@dataclass(frozen=True)
class Tuning:
    """How to fit a change of coordinates to the posterior. Any values leave the posterior exact."""

    predictors: Mapping[Node, Node]  # the variable that stands for each predictor in `likelihood`
    likelihood: Node
    height: tuple[
        Node, ...
    ]  # the terms of the log density that the coordinates' origin should raise
    watched: tuple[Node, ...]
    tune: Tuner
    coordinates: tuple[Node, ...]  # standard normal when the fit is good
    complete: bool  # whether it allows for every pair of them


@dataclass(frozen=True)
class Target:
    """The log density is that of the `latents` plus the sum of all the entries of `terms`."""

    latents: Mapping[str, Site]
    terms: tuple[Node, ...]
    outputs: Mapping[str, Node]
    coordinates: tuple[Node, ...] = ()  # unconstrained variables
    noise: tuple[Node, ...] = ()  # standard normal variables, which only `outputs` read
    settings: Mapping[Node, np.ndarray] = field(default_factory=dict)  # the other variables
    tuning: Tuning | None = None
    rows: int | None = None
    knees: Mapping[Node, Node] = field(default_factory=dict)  # the setting that bends a coordinate

    @classmethod
    def of(cls, model: Model, keep: Iterable[str] = ()) -> Target:
        own = [score for name, score in model.scores.items() if name not in model.likelihood]
        terms = model.row_terms()
        rows = model.rows or max((term.shape[0] for term in terms if term.shape), default=None)
        outputs = {name: model.values[name] for name in (*model.latents, *keep)}
        return cls(model.latents, (*terms, *own), outputs, rows=rows)

    @property
    def all_terms(self) -> list[Node]:
        return [*(site.log_density for site in self.latents.values()), *self.terms]

    def substitute(self, replacements: Mapping[Node, Node]) -> Target:
        def each(nodes: Iterable[Node]) -> tuple[Node, ...]:
            return tuple(graph.substitute(nodes, replacements))

        def values(nodes: Mapping[Any, Node]) -> dict[Any, Node]:
            return dict(zip(nodes, each(nodes.values()), strict=True))

        tuning = self.tuning and replace(
            self.tuning,
            predictors=values(self.tuning.predictors),
            likelihood=each([self.tuning.likelihood])[0],
            height=each(self.tuning.height),
            watched=each(self.tuning.watched),
        )
        latents = {n: replace(s, arguments=values(s.arguments)) for n, s in self.latents.items()}
        return replace(
            self,
            latents=latents,
            terms=each(self.terms),
            outputs=values(self.outputs),
            tuning=tuning,
        )


@dataclass(frozen=True)
class Rewrite:
    """A target whose outputs have the same joint law as before."""

    target: Target
    explanation: str


@dataclass(frozen=True)
class Declined:
    explanation: str
