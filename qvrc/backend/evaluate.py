"""Density, pointwise likelihood, simulation and named values of a model, at given latents.

`draws` maps each latent, and each free input, to an array with one leading axis of draws.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from qvrc.backend.density import Function, Layout
from qvrc.backend.interpreter import compute
from qvrc.errors import QvrcError, SourceError, did_you_mean
from qvrc.ir import graph, supports
from qvrc.ir.expressions import describe
from qvrc.ir.graph import Node
from qvrc.ir.kernels import with_kernels
from qvrc.ir.model import Model, Site, split_score

Arrays = Mapping[str, np.ndarray]


@lru_cache(maxsize=16)
def _batched(roots: tuple[Node, ...]) -> tuple[list[Node], Callable[..., Any]]:
    lowered = with_kernels(roots)
    variables = [node for node in graph.ordered(lowered) if node.op == "variable"]
    function = Function(lowered, Layout(variables))
    many, data = _program(function), [node.value for node in function.arguments]
    variables = function.layouts[0].variables
    return variables, lambda count, values: many(np.empty(count), values, data)


@lru_cache(maxsize=16)
def _program(function: Function) -> Callable[..., Any]:
    """Other rows, or another response, make an equal function, which is not compiled again."""
    inputs = function.layouts[0].variables + function.arguments

    def one(_: Any, values: list[Any], constants: list[Any]) -> list[Any]:
        return compute(function.roots, dict(zip(inputs, values + constants, strict=True)))

    return jax.jit(jax.vmap(one, (0, 0, None)))


@contextmanager
def on_host() -> Iterator[None]:
    """All but sampling runs on the CPU, in float64."""
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def at_draws(nodes: Sequence[Node], draws: Arrays, count: int | None = None) -> list[np.ndarray]:
    """The value of each node at each draw."""
    if count is None:
        count = len(next(iter(draws.values()), [None]))
    variables, function = _batched(tuple(nodes))
    values = [np.asarray(draws[v.detail], float).reshape(count, *v.shape) for v in variables]
    with on_host():
        return [np.asarray(result) for result in function(count, values)]


def evaluate(model: Model, draws: Arrays, names: Iterable[str]) -> dict[str, np.ndarray]:
    names = list(names)
    return dict(zip(names, at_draws([model.values[n] for n in names], draws), strict=True))


def log_density(model: Model, latents: Mapping[str, Any]) -> dict[str, float]:
    """The log density of each site and score, in the program's order, with no Jacobian."""
    for name in latents.keys() - model.latents.keys() - model.free.keys():
        raise QvrcError(f"'{name}' is no latent", hint=did_you_mean(name, model.latents))
    for site in model.latents.values():
        _check_value(site, latents)
    sites = {**model.latents, **model.observations}
    terms = {name: graph.total(site.log_density) for name, site in sites.items()} | {**model.scores}
    names = [name for name in model.values if name in terms]
    totals = at_draws([terms[name] for name in names], latents, count=1)
    return {name: float(total[0]) for name, total in zip(names, totals, strict=True)}


def _check_value(site: Site, latents: Mapping[str, Any]) -> None:
    if site.name not in latents:
        raise SourceError(f"no value was given for '{site.name}'", span=site.span)
    value = np.asarray(latents[site.name], float)
    if value.squeeze().shape != tuple(size for size in site.shape if size > 1):
        message = f"'{site.name}' is {describe(site.shape)}, but was given {describe(value.shape)}"
        raise SourceError(message, span=site.span)
    support = site.signature.support
    if supports.outside(value.reshape(site.shape), support, site.arguments).any():
        raise SourceError(f"the value of '{site.name}' must be {support.value}", span=site.span)


def row_likelihood(model: Model) -> Node:
    """The log likelihood of each row: every observe, and the row terms of the scores."""
    terms = model.row_terms()
    if len({term.shape for term in terms}) != 1 or terms[0].ndim != 1:
        hint = "observe over one object, and write each score of the data as sum(terms of its rows)"
        raise QvrcError("this program's likelihood is not a sum over one set of rows", hint=hint)
    return graph.add_all(terms)


def pointwise(model: Model, draws: Arrays) -> np.ndarray:
    """Draws by rows."""
    return at_draws([row_likelihood(model)], draws)[0]


def simulate(model: Model, draws: Arrays, seed: int) -> dict[str, np.ndarray]:
    """A new value of every observed name at each draw, from its law with the scores included."""
    from qvrc.backend.simulation import simulate_observed

    return simulate_observed(model, draws, seed)


def draw_prior(model: Model, count: int, seed: int, given: Arrays | None = None) -> Arrays:
    """Draws of every latent from its own distribution, given the earlier ones.

    What is `given` is kept. If it is shorter than the model's latent, the rest is drawn.
    """
    from qvrc.backend.simulation import simulate_latents

    return simulate_latents(model, count, seed, given or {})


def explain_infinite(model: Model, draw: Arrays) -> QvrcError:
    """The error for a model that no chain can start in, from one draw where it failed."""
    hint = "check the data of these rows, and that each argument stays within its range"
    for name, site in {**model.latents, **model.observations}.items():
        bad = ~np.isfinite(at_draws([site.log_density], draw, 1)[0][0])
        if bad.any():
            message = f"the density of '{name}' is not finite at the start{supports.where(bad)}"
            return SourceError(message, span=site.span, hint=hint)
    for name, score in model.scores.items():
        for term in at_draws(split_score(score, model.rows), draw, 1):
            if not np.isfinite(term).all():
                place = supports.where(~np.isfinite(term[0]))
                return QvrcError(f"the score '{name}' is not finite at the start{place}", hint=hint)
    hint = "look for sqrt, log, pow or a division at zero"
    return QvrcError("the density has no finite gradient at the start", hint=hint)
