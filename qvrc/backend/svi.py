"""Stochastic variational inference, in rounds of Adam steps on the evidence lower bound (ELBO)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.example_libraries.optimizers import adam

from qvrc.backend.chains import Chains, Progress
from qvrc.backend.guides import Frame, Guide, Step, choose_guide
from qvrc.backend.predictor_sources import Network
from qvrc.errors import QvrcError
from qvrc.ir.graph import Node

MOST_STEPS = 20_000
_ROUND, _PARTICLES = 200, 4
_RATES = (0.1, 0.05, 0.02, 0.01)  # in SDs a step; a round that gains nothing moves on to the next
_NETWORK_RATE = 0.2  # of those


@dataclass
class Training:
    """A network whose output is the free input `node`. A fit updates the last two fields."""

    node: Node
    network: Network
    weights: list[Any]
    output: np.ndarray


class _Round(NamedTuple):
    step: Step
    weights: list[Any]
    seed: Any


class _Setting(NamedTuple):
    frame: Frame
    rate: Any
    count: Any
    data: list[Any]
    network_data: Any


def _round_program(chains: Chains, guide: Guide, training: Training | None) -> Callable[..., Any]:
    """Gives the mean of the last half of a round's iterates, and the ELBO at each step."""
    function = chains.density.log_density

    def elbo(step: Step, weights: list[Any], key: Any, setting: _Setting) -> Any:
        (key, network_key), data, prior = jax.random.split(key), setting.data, 0.0
        if training:
            output = training.network.forward(weights, setting.network_data, network_key)
            given = zip(function.arguments, data, strict=True)
            data = [output if node is training.node else array for node, array in given]
            prior = training.network.log_prior(weights)
        points = guide.law(step).sample(key, (_PARTICLES,))
        heights = jax.vmap(lambda x: function(data, x)[0])(setting.frame.outward(points))
        # The score of the guide has mean zero, and leaving it out removes most of the noise.
        own = guide.law(jax.lax.stop_gradient(step)).log_prob(points)
        return jnp.mean(heights - own) + prior

    def run(start: _Round, setting: _Setting) -> tuple[Any, Any]:
        optimisers = [adam(setting.rate * share, b2=0.99) for share in (1.0, _NETWORK_RATE)]

        def iterate(number: Any, carried: Any) -> Any:
            states, mean, record = carried
            now = tuple(o.params_fn(state) for o, state in zip(optimisers, states, strict=True))
            key = jax.random.fold_in(jax.random.wrap_key_data(start.seed), number)
            value, slopes = jax.value_and_grad(elbo, (0, 1))(*now, key, setting)
            sound = jnp.isfinite(value + sum(jnp.sum(s * s) for s in jax.tree.leaves(slopes)))
            slopes = jax.tree.map(lambda slope: jnp.where(sound, -slope, 0.0), slopes)
            parts = zip(optimisers, slopes, states, strict=True)
            states = [o.update_fn(number, slope, state) for o, slope, state in parts]
            share = 1.0 / jnp.maximum(number - setting.count // 2 + 1, 1)
            mean = jax.tree.map(lambda old, new: old + share * (new - old), mean, now)
            return states, mean, record.at[number].set(jnp.where(sound, value, jnp.nan))

        states = [o.init_fn(part) for o, part in zip(optimisers, start[:2], strict=True)]
        carried = states, (start.step, start.weights), jnp.zeros(_ROUND)
        return jax.lax.fori_loop(0, setting.count, iterate, carried)[1:]  # type: ignore[no-any-return]

    return run


class _Optimiser:
    def __init__(self, chains: Chains, training: Training | None) -> None:
        self.chains, self.training, self.rng = chains, training, chains.rng
        self.guide = choose_guide(chains.options.guide, chains.density.layout.size)
        scattered = chains.positions
        start = scattered[0] * (
            not chains.move_to(0 * scattered).all()
        )  # the origin, if it will do
        self.frame, self.step = self.guide.start(start, 0.1, self.rng)
        self.weights = training.weights if training else []
        self._program: Callable[..., Any] | None = None
        self._place()

    def _place(self) -> None:
        density, place = self.chains.density, self.chains.place
        data = density.log_density.data(self.chains.settings)
        if self.training:
            with place.active():
                self._data = jax.device_put((data, self.training.network.data), place.device)
        else:
            self._data = place.share(data, density.target.rows), None

    def _compiled(self, start: _Round, setting: _Setting) -> Callable[..., Any]:
        """A user's network has no fingerprint to be cached by, and runs on one device."""
        function = _round_program(self.chains, self.guide, self.training)
        if self.training:
            return jax.jit(function)

        def as_chain(tree: Any) -> Any:
            return jax.tree.map(lambda leaf: leaf[None], tree)

        key = ("svi", self.chains.density.log_density.key, self.guide.name)
        program = self.chains.place.compile(key, function, as_chain(start), setting)
        return lambda start, setting: jax.tree.map(
            lambda x: x[0], program(as_chain(start), setting)
        )

    def run(self, count: int, rate: float) -> tuple[np.ndarray, float]:
        """One round: the ELBOs of its last half, and its largest move in SDs."""
        start = _Round(self.step, self.weights, self.rng.integers(2**32, size=2, dtype=np.uint32))
        setting = _Setting(self.frame, np.float64(rate), np.int32(count), *self._data)
        with self.chains.place.active():
            self._program = self._program or self._compiled(start, setting)
            found = self._program(start, setting)
        (step, self.weights), record = jax.tree.map(lambda leaf: np.asarray(leaf, float), found)
        elbos = record[count // 2 : count]
        if np.isnan(elbos).mean() > 0.5:
            message = "the density is not finite at most draws of the variational guide"
            raise QvrcError(message, hint="tighten the priors, or use the method nuts")
        scales = np.diag(self.frame.scale) if self.guide.full_rank else self.frame.scale
        move = np.abs(step.loc) / np.sqrt(1 + (self.step.factor**2).sum(1))
        self.frame, self.step = self.guide.absorb(self.frame, step)
        return elbos[~np.isnan(elbos)] + np.log(scales).sum(), float(move.max())

    def draw(self, count: int) -> np.ndarray:
        """Chains by draws."""
        chains = self.chains.options.num_chains
        points = self.guide.draw(self.frame, self.step, chains * count, self.rng)
        return points.reshape(chains, count, -1)


def _gained(before: np.ndarray, after: np.ndarray, least: float) -> bool:
    error = np.sqrt(before.var() / len(before) + after.var() / len(after))
    return bool(after.mean() - before.mean() > least + min(2 * error, 4 * after.std()))


def approximate(
    chains: Chains, training: Training | None, progress: Progress | None
) -> tuple[np.ndarray, dict[str, Any]]:
    """Positions drawn from the fitted guide, chains by draws, and the facts of the fit.

    It has converged when, at the lowest rate, a round neither raises the ELBO nor moves any mean
    by more than noise would.
    """
    optimiser, most = _Optimiser(chains, training), chains.options.num_steps or MOST_STEPS
    size, rows = chains.density.layout.size, chains.density.target.rows or 1
    noise = 0.1 * np.sqrt(2 * np.log(4 * size))  # the largest of so many errors of 0.1 SD
    least_gain = 0.05 + (2e-4 * rows if training else 0)  # a network never quite stops improving
    done, level, elbos, converged = 0, 0, None, False
    while done < most and not converged:
        count, before = min(_ROUND, most - done), elbos
        elbos, move = optimiser.run(count, _RATES[level])
        done += count
        if before is not None and count == _ROUND and not _gained(before, elbos, least_gain):
            converged = level == len(_RATES) - 1 and move < noise
            level = min(level + (move < 5 * noise), len(_RATES) - 1)
        if progress:
            progress(0, done)
    if training:
        training.weights = optimiser.weights
        with chains.place.active():
            output = training.network.forward(training.weights, training.network.data, None)
        training.output = np.asarray(output, float)
        chains.set({**chains.settings, training.node: training.output})
    assert elbos is not None
    facts = {"guide": optimiser.guide.name, "num_steps": done, "elbo": float(elbos.mean())}
    return optimiser.draw(chains.options.num_samples), facts | {"svi_converged": bool(converged)}
