"""Forward draws of latents and observations."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from qvrc.backend.distributions import build
from qvrc.backend.evaluate import Arrays, at_draws, on_host
from qvrc.errors import SourceError
from qvrc.ir import graph
from qvrc.ir.graph import Shape
from qvrc.ir.model import Model, Site, split_score


@partial(jax.jit, static_argnums=(0, 1))
def _sample(name: str, shape: Shape, keys: Any, arguments: dict[str, Any]) -> Any:
    def one(key: Any, values: dict[str, Any]) -> Any:
        law = build(name, values, shape)
        return law.expand(shape[: len(shape) - law.event_dim]).sample(key)

    return jax.vmap(one)(keys, arguments)


def _arguments(site: Site, draws: Arrays, count: int) -> dict[str, np.ndarray]:
    values = at_draws(list(site.arguments.values()), draws, count)
    return dict(zip(site.arguments, values, strict=True))


def _draw(site: Site, draws: Arrays, count: int, rng: np.random.Generator) -> np.ndarray:
    arguments = _arguments(site, draws, count)
    if site.distribution in _QUICK:
        aligned = _aligned(site, arguments)
        return _QUICK[site.distribution](rng, (count, *site.shape), **aligned).astype(float)
    with on_host():
        keys = jax.random.split(jax.random.key(int(rng.integers(2**31))), count)
        return np.array(_sample(site.distribution, site.shape, keys, arguments), float)


def simulate_latents(model: Model, count: int, seed: int, given: Arrays) -> dict[str, np.ndarray]:
    rng, draws = np.random.default_rng(seed), dict(given)
    for name, site in model.latents.items():
        if name in given and given[name].shape[1:] == site.shape:
            continue
        draws[name] = _draw(site, draws, count, rng)
        if name in given:
            draws[name][tuple(map(slice, given[name].shape))] = given[name]
    return draws


@lru_cache(maxsize=4)
def _with_free_responses(freeing: Callable[..., Model], names: tuple[str, ...]) -> Model:
    return freeing(names)


def simulate_observed(model: Model, draws: Arrays, seed: int) -> dict[str, np.ndarray]:
    """In the program's order, so that one response can depend on another's new value."""
    assert model.freeing is not None
    if len(model.observations) > 1 or len(model.row_terms()) > 1:
        model = _with_free_responses(model.freeing, tuple(model.observations))
    rng, known = np.random.default_rng(seed), dict(draws)
    count = len(next(iter(draws.values()), [None]))
    scores = [model.scores[name] for name in model.scores if name in model.likelihood]
    for name, site in model.observations.items():
        terms = [term for score in scores for term in split_score(score, model.rows)]
        terms = [t for t in terms if name in t.variables or len(model.observations) == 1]
        if terms:
            known[name] = _zero_altered(site, graph.add_all(terms), known, count, rng)
        else:
            known[name] = _draw(site, known, count, rng)
    return {name: known[name] for name in model.observations}


def _scipy(name: str, *arguments: Any) -> Any:
    from scipy import stats

    return getattr(stats, name)(*arguments)


# SciPy draws counts much faster than JAX does on a CPU, and has their quantiles.
_COUNTS: dict[str, Callable[..., Any]] = {
    "Poisson": lambda rate: _scipy("poisson", np.minimum(rate, 1e15)),
    "Binomial": lambda total_count, probs: _scipy("binom", total_count.astype(int), probs),
    "NegativeBinomial": lambda total_count, probs: _scipy(
        "nbinom", total_count, np.maximum(1 - probs, 1e-12)
    ),
}


def _hurdle_poisson(rng: np.random.Generator, shape: Shape, zero_prob: Any, rate: Any) -> Any:
    """Given one event in unit time, the first is a truncated exponential and the rest Poisson."""
    first = -np.log1p(rng.random(shape) * np.expm1(-rate))
    return (rng.random(shape) >= zero_prob) * (1 + rng.poisson(np.clip(rate - first, 0, 1e15)))


def _inflated_beta(
    rng: np.random.Generator, shape: Shape, mu: Any, phi: Any, zoi: Any, coi: Any
) -> Any:
    between = _beta(rng, shape, mu * phi, (1 - mu) * phi)
    return np.where(rng.random(shape) < zoi, rng.random(shape) < coi, between)


def _beta(rng: np.random.Generator, shape: Shape, concentration1: Any, concentration0: Any) -> Any:
    return rng.beta(np.maximum(concentration1, 1e-300), np.maximum(concentration0, 1e-300), shape)


def _count(name: str) -> Callable[..., Any]:
    return lambda rng, shape, **given: _COUNTS[name](**given).rvs(shape, random_state=rng)


# JAX draws these by rejection, which on a CPU is a hundred times slower than NumPy.
_QUICK: dict[str, Callable[..., Any]] = {name: _count(name) for name in _COUNTS} | {
    "Gamma": lambda rng, shape, concentration, rate: rng.gamma(concentration, 1 / rate, shape),
    "Beta": _beta,
    "StudentT": lambda rng, shape, df, loc, scale: loc + scale * rng.standard_t(df, shape),
    "BetaBinomial": lambda rng, shape, total_count, **beta: rng.binomial(
        total_count.astype(int), _beta(rng, shape, **beta)
    ),
    "ZeroInflatedPoisson": lambda rng, shape, zero_prob, rate: (
        (rng.random(shape) >= zero_prob) * rng.poisson(np.minimum(rate, 1e15), shape)
    ),
    "HurdlePoisson": _hurdle_poisson,
    "ZeroOneInflatedBeta": _inflated_beta,
}


def _aligned(site: Site, arguments: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    rank = len(site.shape) + 1
    return {
        key: np.expand_dims(value, tuple(range(1, 1 + rank - value.ndim)))
        for key, value in arguments.items()
    }


def _zero_altered(
    site: Site, score: graph.Node, draws: Arrays, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A count whose score multiplies the probability of every positive value by one factor.

    Zero inflation, hurdles and truncation at zero all have this form.
    """
    shape = (count, *site.shape)
    hint = "qvrc can simulate a score only where it changes the probability of a count's zero"
    refusal = SourceError(f"cannot simulate '{site.name}'", span=site.span, hint=hint)
    if site.distribution not in _COUNTS or score.shape != site.shape:
        raise refusal
    at_one, *at_more = (
        at_draws([score], {**draws, site.name: np.full(shape, y)}, count)[0] for y in (1, 2, 7)
    )
    arguments = _aligned(site, _arguments(site, draws, count))
    arguments = {key: np.broadcast_to(value, shape) for key, value in arguments.items()}
    law = _COUNTS[site.distribution]
    above_zero = law(**arguments).sf(0)
    positive = np.exp(at_one) * above_zero
    if not all(np.allclose(at_one, other) for other in at_more) or (positive > 1.001).any():
        raise refusal
    result = law(**arguments).rvs(shape, random_state=rng).astype(float)
    wanted = rng.random(shape) < positive
    again = wanted & (result == 0)
    tail = np.maximum(above_zero[again] * rng.random(int(again.sum())), 1e-15)
    result[again] = np.maximum(law(**{k: v[again] for k, v in arguments.items()}).isf(tail), 1)
    return result * wanted
