"""Which arrays are affine in some latents: offset + sum of weight x scales x source[index]."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.operations import HOST

MOVES = ("take", "slice", "reshape", "broadcast", "transpose")
MOST_PREDICTORS = 32  # of one array


@dataclass(frozen=True, eq=False)
class Gathered:
    """The entries of a node at some flat positions."""

    node: Node
    index: np.ndarray

    @classmethod
    def whole(cls, node: Node) -> Gathered:
        return cls(node, squeezed(np.arange(node.size).reshape(node.shape)))

    def at(self, index: np.ndarray) -> Node:
        return graph.take(graph.reshape(self.node, -1), squeezed(index))


@dataclass(frozen=True, eq=False)
class Term:
    """Its arrays broadcast to the shape of the affine node.

    The source is the variable `site`, or a linear function of it alone, such as a sum along a tree.
    The weight is data; the scales depend on other latents.
    """

    site: Node
    source: Gathered
    weight: np.ndarray
    scales: tuple[Gathered, ...] = ()

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> Term:
        source, *scales = (Gathered(g.node, move(g.index)) for g in (self.source, *self.scales))
        return Term(self.site, source, move(self.weight), tuple(scales))


Terms = tuple[Term, ...]


class NotLinear(Exception):
    """Some sites cannot be treated as linear; the analysis may succeed without them."""

    def __init__(self, sites: frozenset[str], reason: str) -> None:
        self.sites, self.reason = sites, reason


def squeezed(array: np.ndarray) -> np.ndarray:
    """As a scalar, if all entries are equal."""
    array = np.asarray(array)
    first = array.flat[0]
    return np.asarray(first) if first == array.flat[-1] and (array == first).all() else array


def moved(node: Node, array: np.ndarray) -> np.ndarray:
    """An array that goes with the first input of a move, as it goes with its result."""
    if not array.ndim:
        return array
    full = np.broadcast_to(array, node.inputs[0].shape)
    return np.asarray(graph.run(node, [full, *(index.value for index in node.inputs[1:])], HOST))


def find_predictors(roots: Sequence[Node], sites: frozenset[str], rows: int) -> dict[Node, Terms]:
    """The affine arrays over the rows through which alone the sites reach the roots."""
    order = graph.ordered(roots)
    uses = Counter(part for node in order for part in set(node.inputs))
    forms: dict[Node, Terms] = {}
    predictors: dict[Node, Terms] = {}

    def end_at(node: Node) -> None:
        if rows not in node.shape or node.ndim > 2 or node.size > MOST_PREDICTORS * rows:
            raise NotLinear(node.variables & sites, "it is not used only in predictors of the rows")
        predictors[node] = forms[node]

    for node in order:
        affine = [part for part in node.inputs if part in forms and part not in predictors]
        if node.op == "variable" and node.detail in sites:
            forms[node] = (Term(node, Gathered.whole(node), np.array(1.0)),)
        elif affine:
            others = [p for p in node.inputs if p not in affine and p.variables & sites]
            _check_product(node, affine, others, forms, sites, rows)
            widened = node.is_elementwise and any(_is_whole(forms[p], p, rows) for p in affine)
            if not others and not (widened and node.size > rows):
                terms = _linear(node, [forms[p] if p in affine else None for p in node.inputs])
                if terms is not None:
                    forms[node] = terms
                    if uses[node] > 1 and _is_whole(terms, node, rows):
                        end_at(node)
                    continue
            for part in affine:
                end_at(part)
    for root in roots:
        if root in forms:
            end_at(root)
    return predictors


def _is_whole(terms: Terms, node: Node, rows: int) -> bool:
    """Whether an array looks like a finished predictor: one entry a row, with a coefficient."""
    return node.size == rows and any(not term.source.index.ndim for term in terms)


def _check_product(
    node: Node,
    affine: list[Node],
    others: list[Node],
    forms: dict[Node, Terms],
    sites: frozenset[str],
    rows: int,
) -> None:
    """In a product of group effects and something else, that something is their scale."""
    if node.op != "mul":
        return
    if len(affine) == 2:
        smaller = min(affine, key=lambda part: max(term.site.size for term in forms[part]))
        raise NotLinear(smaller.variables & sites, "it multiplies another latent")
    if others and all(term.source.index.ndim for term in forms[affine[0]]):
        raise NotLinear(others[0].variables & sites, "it scales other latents")


def _linear(node: Node, inputs: list[Terms | None]) -> Terms | None:
    match node.op, inputs:
        case "add" | "sub", [left, right]:
            terms = (left or ()) + _scaled(
                right or (), graph.lift(1.0 if node.op == "add" else -1.0)
            )
            return _as_source(node, terms) or terms if _entangled(terms) else terms
        case "neg", [tuple(terms)]:
            return _scaled(terms, graph.lift(-1.0))
        case "mul", [tuple(terms), None]:
            return _scaled(terms, node.inputs[1])
        case "mul", [None, tuple(terms)]:
            return _scaled(terms, node.inputs[0])
        case "truediv", [tuple(terms), None]:
            return _scaled(terms, 1.0 / node.inputs[1])
        case op, [tuple(terms), *_] if op in MOVES:
            return tuple(term.mapped(lambda array: moved(node, array)) for term in terms)
        case "concatenate", _:
            return tuple(t for i, terms in enumerate(inputs) for t in _padded(node, i, terms or ()))
        case ("cumsum" | "sum" | "mean", [tuple(terms)]) | ("matmul", [None, tuple(terms)]):
            return _as_source(node, terms)
    return None


def _scaled(terms: Terms, factor: Node) -> Terms:
    weight, scales = _factors(factor)
    unchanged = weight.ndim == 0 and weight == 1
    return tuple(
        replace(t, weight=t.weight if unchanged else t.weight * weight, scales=t.scales + scales)
        for t in terms
    )


def _factors(node: Node) -> tuple[np.ndarray, tuple[Gathered, ...]]:
    """A node as data times the smallest arrays that depend on latents."""
    if node.is_constant:
        return squeezed(node.value), ()
    if node.size > 1 and node.op == "mul":
        (left, first), (right, second) = map(_factors, node.inputs)
        return left * right, first + second
    if node.size > 1 and node.op in MOVES:
        weight, scales = _factors(node.inputs[0])
        return moved(node, weight), tuple(Gathered(s.node, moved(node, s.index)) for s in scales)
    return np.array(1.0), (Gathered.whole(node),)


def _padded(node: Node, position: int, terms: Terms) -> Terms:
    """The terms of one part of a concatenation, with no weight in the other parts."""
    sizes = [part.shape[node.detail] for part in node.inputs]
    widths = [(0, 0)] * node.ndim
    widths[node.detail] = (sum(sizes[:position]), sum(sizes[position + 1 :]))

    def pad(array: np.ndarray) -> np.ndarray:
        if array.dtype.kind == "i" and not array.ndim:
            return array
        return np.pad(np.broadcast_to(array, node.inputs[position].shape), widths)

    return tuple(replace(t, weight=t.weight * 1.0).mapped(pad) for t in terms)


def _entangled(terms: Terms) -> bool:
    """Whether one site's entries are mixed with each other, as a parent's with its offspring's."""
    first, last = terms[0], terms[-1]
    if any(term.site is not first.site for term in terms):
        return False
    if any(term.source.node is not first.site for term in terms):
        return len(terms) > 1
    a, b = first.source.index, last.source.index
    return not np.array_equal(a, b) and bool(np.isin(a, b).any())


def _as_source(node: Node, terms: Terms) -> Terms | None:
    site = terms[0].site
    if any(term.site is not site for term in terms):
        return None
    offset = graph.substitute([node], {site: graph.lift(np.zeros(site.shape))})[0]
    return (Term(site, Gathered.whole(node), np.array(1.0)),) if offset.uniform == 0 else None
