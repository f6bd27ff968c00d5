"""Densities rewritten on the link scale, where they are cheap and stay finite in the tails.

Each kernel equals the backend's distribution wherever that is finite, and leaves every term that
depends only on data to be folded into a constant.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node, apply, log, square
from qvrc.ir.model import density_parts

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _lgamma(x: Node) -> Node:
    return apply("lgamma", x)


def _softplus(x: Node) -> Node:
    return apply("softplus", x)


def _log_odds(probs: Node) -> Node | None:
    """Of `sigmoid(x)`, and of `a / (a + b)`."""
    if probs.op == "sigmoid":
        return probs.inputs[0]
    if probs.op == "truediv" and probs.inputs[1].op == "add":
        top, (left, right) = probs.inputs[0], probs.inputs[1].inputs
        if top is left or top is right:
            return log(top) - log(right if top is left else left)
    return None


def _normal(y: Node, loc: Node, scale: Node) -> Node:
    precision = apply("exp", -scale.inputs[0]) if scale.op == "exp" else 1.0 / scale
    return -0.5 * square((y - loc) * precision) - log(scale) - LOG_ROOT_TWO_PI


def _lognormal(y: Node, loc: Node, scale: Node) -> Node:
    return _normal(log(y), loc, scale) - log(y)


def _bernoulli(y: Node, probs: Node) -> Node | None:
    odds = _log_odds(probs)
    return None if odds is None else -_softplus((1.0 - 2.0 * y) * odds)


def _binomial(y: Node, total_count: Node, probs: Node) -> Node | None:
    odds, n = _log_odds(probs), total_count
    if odds is None or not n.is_constant:
        return None
    return y * odds - n * _softplus(odds) + _log_choose(n, y)


def _poisson(y: Node, rate: Node) -> Node | None:
    return y * log(rate) - rate - _lgamma(y + 1.0) if rate.op == "exp" else None


def _negative_binomial(y: Node, total_count: Node, probs: Node) -> Node:
    odds, size = _log_odds(probs) or log(probs) - apply("log1p", -probs), total_count
    return y * odds - (y + size) * _softplus(odds) + _log_rising(size, y) - _lgamma(y + 1.0)


def _beta_binomial(y: Node, total_count: Node, concentration1: Node, concentration0: Node) -> Node:
    """JAX's own log beta function is off by up to 1e-6."""
    n, a, b = total_count, concentration1, concentration0
    return _log_choose(n, y) + _log_rising(a, y) + _log_rising(b, n - y) - _log_rising(a + b, n)


def _log_choose(n: Node, k: Node) -> Node:
    return _lgamma(n + 1.0) - _lgamma(k + 1.0) - _lgamma(n - k + 1.0)


def _log_rising(x: Node, n: Node) -> Node:
    """log Gamma(x + n) - log Gamma(x); by Stirling's series where the difference would cancel."""
    if n.is_constant and n.ndim == 1 and not x.shape:  # once for each distinct count
        counts, index = np.unique(n.value, return_inverse=True)
        if len(counts) < n.size:
            return graph.take(_log_rising(x, graph.lift(counts)), index)
    large = apply("maximum", x, 1e5)
    series = (large - 0.5) * apply("log1p", n / large) + n * (log(large + n) - 1.0)
    series = series - n / (12.0 * large * (large + n))
    return apply("where", apply("gt", x, 1e5), series, _lgamma(x + n) - _lgamma(x))


def _indicators(y: Node, count: int) -> Node:
    return apply("eq", graph.reshape(y, *y.shape, 1), np.arange(count))


def _categorical(y: Node, probs: Node | None = None, logits: Node | None = None) -> Node | None:
    if probs is not None and probs.op == "softmax":
        logits = probs.inputs[0]
    if logits is None:
        return None
    chosen = graph.fold("sum", _indicators(y, logits.shape[-1]) * logits)
    return chosen - graph.fold("logsumexp", logits)


def _ordered_logistic(y: Node, predictor: Node, cutpoints: Node) -> Node:
    """sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a))."""
    count = cutpoints.shape[-1]
    has_upper, has_lower = apply("lt", y, count), apply("gt", y, 0)
    upper = graph.fold("sum", _indicators(y, count) * cutpoints)
    lower = graph.fold("sum", _indicators(y - 1, count) * cutpoints)
    terms = -has_upper * _softplus(predictor - upper) - has_lower * _softplus(lower - predictor)
    if count == 1:
        return terms
    axis = cutpoints.ndim - 1
    gaps = graph.cut(cutpoints, 0, count - 1, axis) - graph.cut(cutpoints, 1, count, axis)
    return terms + graph.fold("sum", _indicators(y - 1, count - 1) * log(-apply("expm1", gaps)))


KERNELS: dict[str, Callable[..., Node | None]] = {
    "Normal": _normal,
    "LogNormal": _lognormal,
    "Bernoulli": _bernoulli,
    "Binomial": _binomial,
    "Poisson": _poisson,
    "NegativeBinomial": _negative_binomial,
    "BetaBinomial": _beta_binomial,
    "Categorical": _categorical,
    "OrderedLogistic": _ordered_logistic,
}


def with_kernels(roots: Iterable[Node]) -> list[Node]:
    """The roots, with a kernel in place of each density that has one."""
    roots = list(roots)
    replacements = {}
    for node in graph.ordered(roots):
        if node.op == "density":
            distribution, value, arguments = density_parts(node)
            kernel = KERNELS[distribution](value, **arguments) if distribution in KERNELS else None
            if kernel is not None:
                replacements[node] = graph.broadcast(kernel, node.shape)
    return graph.substitute(roots, replacements)


def summed(terms: Iterable[Node]) -> Node:
    """The sum of every entry of some arrays, with what does not vary by entry taken outside."""
    constant = 0.0
    by_shape: dict[tuple[int, ...], list[Node]] = {}
    pending = [(1.0, term) for term in terms]
    while pending:
        weight, node = pending.pop()
        if node.is_constant:
            constant += weight * float(node.value.sum())
        elif node.op in ("add", "sub", "broadcast"):
            signs = (1, -1 if node.op == "sub" else 1)
            for sign, part in zip(signs, node.inputs, strict=False):
                pending.append((sign * weight * node.size / part.size, part))
        else:
            by_shape.setdefault(node.shape, []).append(weight * node)
    parts = [graph.total(graph.add_all(alike)) for alike in by_shape.values()]
    return graph.add_all(parts) + constant
