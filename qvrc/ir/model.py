"""A checked program: its sites, scores and named values, as nodes of one graph."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from qvrc.errors import Span
from qvrc.ir import graph
from qvrc.ir.graph import Node, Shape
from qvrc.qvr.signatures import DISTRIBUTIONS, Signature, Support


@dataclass(frozen=True)
class Site:
    """A `sample` or an `observe`. `value` is a variable for the one and data for the other."""

    name: str
    value: Node
    axes: tuple[str, ...]
    distribution: str
    arguments: Mapping[str, Node]
    span: Span | None = None

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def signature(self) -> Signature:
        return DISTRIBUTIONS[self.distribution]

    @property
    def log_density(self) -> Node:
        """One term for each element; a correlation factor is one element."""
        shape = self.shape[:-2] if self.signature.support is Support.CHOLESKY else self.shape
        return density(self.distribution, self.value, self.arguments, shape)


def density(distribution: str, value: Node, arguments: Mapping[str, Node], shape: Shape) -> Node:
    inputs = [value, *arguments.values()]
    return graph.make("density", inputs, shape, (distribution, *arguments))


def density_parts(node: Node) -> tuple[str, Node, dict[str, Node]]:
    """The distribution, value and arguments of a `density` node."""
    distribution, *keywords = node.detail
    return distribution, node.inputs[0], dict(zip(keywords, node.inputs[1:], strict=True))


@dataclass(frozen=True)
class Model:
    latents: Mapping[str, Site]
    observations: Mapping[str, Site]
    scores: Mapping[str, Node]
    values: Mapping[str, Node]  # of every name; the steps' names are in the program's order
    likelihood: frozenset[str] = frozenset()  # the scores that belong to the law of the data
    named_axes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    free: Mapping[str, Node] = field(default_factory=dict)  # the inputs that were left variable
    # The same program and data, with some more inputs left variable.
    freeing: Callable[[Collection[str]], Model] | None = None

    def axes(self, name: str) -> tuple[str, ...]:
        """The object of each axis of a value, or `name_dim_0` and so on where none is known."""
        return self.named_axes[name]

    @property
    def rows(self) -> int | None:
        """The length of the longest observation."""
        return max((s.shape[0] for s in self.observations.values() if s.shape), default=None)

    def prior(self) -> Model:
        """Without the likelihood."""
        scores = {name: node for name, node in self.scores.items() if name not in self.likelihood}
        return replace(self, observations={}, scores=scores, likelihood=frozenset())

    def row_terms(self) -> list[Node]:
        """The log likelihood, as arrays of terms. A score that is no sum over rows is a scalar."""
        terms = [site.log_density for site in self.observations.values()]
        for name, score in self.scores.items():
            if name in self.likelihood:
                terms += split_score(score, self.rows)
        return terms


def split_score(score: Node, rows: int | None) -> list[Node]:
    """Arrays whose entries add up to a score: vectors over the rows wherever it has them."""
    terms = []
    pending = [(graph.lift(1.0), score)]
    while pending:
        weight, node = pending.pop()
        match node.op, node.inputs:
            case "sum", [vector] if rows is None or vector.shape == (rows,):
                terms.append(weight * vector)
            case "add", [left, right]:
                pending += [(weight, left), (weight, right)]
            case "sub", [left, right]:
                pending += [(weight, left), (-weight, right)]
            case "neg", [inner]:
                pending.append((-weight, inner))
            case "mul", [factor, inner] if factor.is_constant:
                pending.append((weight * factor, inner))
            case "mul", [inner, factor] if factor.is_constant:
                pending.append((weight * factor, inner))
            case _ if node.uniform != 0:
                terms.append(weight * node)
    return terms
