"""Latents as functions of unconstrained coordinates, which are of order one under the prior."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qvrc.errors import SourceError
from qvrc.ir import graph
from qvrc.ir.bend import bent
from qvrc.ir.graph import Node, apply
from qvrc.ir.model import Site
from qvrc.ir.target import Target
from qvrc.qvr.signatures import Support

# A map gives the coordinate, the latent's value, and the terms of the log Jacobian.
Mapped = tuple[Node, Node, Node]


def _coordinate(site: Site, *shape: int) -> Node:
    return graph.variable(f"{site.name} unconstrained", shape or site.shape)


def _known(site: Site, key: str, otherwise: float) -> Node:
    argument = site.arguments.get(key)
    return argument if argument is not None and argument.is_constant else graph.lift(otherwise)


def _real(site: Site) -> Mapped:
    x, step = _coordinate(site), _known(site, "scale", 1.0)
    if site.distribution == "Normal" and step.uniform != 1:
        step = step / 5.0  # a coefficient's prior is wide
    return x, _known(site, "loc", 0.0) + step * x, graph.broadcast(graph.log(step), site.shape)


def _positive(site: Site) -> Mapped:
    if "loc" in site.arguments:
        typical = _known(site, "loc", 0.0)
    else:
        ratio = _known(site, "concentration", 1.0) / _known(site, "rate", 1.0)
        ratio = 1.0 / ratio if site.distribution == "InverseGamma" else ratio
        typical = graph.log(_known(site, "scale", 1.0) if "scale" in site.arguments else ratio)
    x = _coordinate(site)
    logarithm, jacobian = bent(x, _knee(x))
    return x, apply("exp", logarithm + typical), jacobian + typical


def _knee(coordinate: Node) -> Node:
    return graph.variable(f"{coordinate.detail} knee", coordinate.shape)


def _interval(site: Site) -> Mapped:
    x, low = _coordinate(site), site.arguments.get("low", graph.lift(0.0))
    width = site.arguments.get("high", graph.lift(1.0)) - low
    jacobian = graph.log(width) + apply("logsigmoid", x) + apply("logsigmoid", -x)
    if "sigma" not in site.arguments:
        return x, low + width * apply("sigmoid", x), jacobian
    # Start near the mean, since a bound may be a huge number that stands for none.
    inset = apply("minimum", _known(site, "sigma", 1.0), width / 2.0)
    start = apply("minimum", apply("maximum", _known(site, "mu", 0.0) - low, inset), width - inset)
    odds = x * inset / apply("minimum", start, width - start) + graph.log(start / (width - start))
    slope = graph.log(width * inset / apply("minimum", start, width - start))
    jacobian = slope + apply("logsigmoid", odds) + apply("logsigmoid", -odds)
    return x, low + width * apply("sigmoid", odds), jacobian


def _correlation_factor(site: Site) -> Mapped:
    """The entries under the diagonal are the inverse tanh of partial correlations."""
    size = site.shape[0]
    below = np.tril(np.ones((size, size)), -1)
    x = _coordinate(site, max(int(below.sum()), 1))
    if size == 1:
        return x, graph.lift(np.ones((1, 1))), -0.5 * graph.square(x)
    y = graph.take(x, np.maximum(below.ravel().cumsum() - 1, 0).astype(int).reshape(size, size))
    log_sech = below * (math.log(2.0) - y - apply("softplus", -2.0 * y))
    log_left = log_sech @ below.T  # of the length that the earlier columns leave to a row
    factor = (below * apply("tanh", y) + np.eye(size)) * apply("exp", log_left)
    return x, factor, 2.0 * log_sech + below * log_left


_MAPS: dict[Support, Callable[[Site], Mapped]] = {
    Support.REAL: _real,
    Support.POSITIVE: _positive,
    Support.NONNEGATIVE: _positive,
    Support.UNIT: _interval,
    Support.INTERVAL: _interval,
    Support.CHOLESKY: _correlation_factor,
}


def unconstrain(target: Target) -> Target:
    """A target with only coordinates. A latent's bounds may depend on earlier latents."""
    values: dict[Node, Node] = {}
    coordinates, jacobians, knees = [], [], {}
    for site in target.latents.values():
        if site.signature.support not in _MAPS:
            message = f"cannot sample '{site.name}': {site.distribution} has point masses"
            hint = "sum over its values in a score, or observe it"
            raise SourceError(message, span=site.span, hint=hint)
        x, value, jacobian = _MAPS[site.signature.support](site)
        values[site.value], jacobian = graph.substitute([value, jacobian], values)
        coordinates.append(x)
        jacobians.append(jacobian)
        if _MAPS[site.signature.support] is _positive:
            knees[x] = _knee(x)
    flat = replace(target, latents={}, terms=tuple(target.all_terms)).substitute(values)
    coordinates += target.coordinates
    return replace(
        flat, terms=(*flat.terms, *jacobians), coordinates=tuple(coordinates), knees=knees
    )
