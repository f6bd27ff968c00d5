"""The chain program: a run of NUTS or HMC transitions, built from NumPyro's parts.

The metric is a linear change of coordinates, so the transitions themselves see a unit mass.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qvrc.backend.density import Function
from qvrc.backend.metric import Metric, stretched

UNKNOWN_POTENTIAL = 1e30  # with a step of zero, a transition then only evaluates its start
_DIVERGENCE = 1000.0
DIRECTIONS_AT_ONCE = 4
STATS = ("diverging", "energy", "lp", "tree_depth", "n_steps", "step_size", "acceptance_rate")


class Chain(NamedTuple):
    position: Any
    potential: Any
    gradient: Any  # of the potential
    averaging: Any  # NumPyro's state of dual averaging; its first entry is the log step size
    seed: Any


class Run(NamedTuple):
    """What all chains share during one call."""

    first: Any  # the number of its first iteration
    count: Any
    max_depth: Any
    target_accept: Any  # 0 keeps the step size
    metric: Metric
    data: Any


class Move(NamedTuple):
    position: Any
    potential: Any
    gradient: Any
    diverging: Any
    energy: Any
    depth: Any
    steps: Any
    acceptance: Any


def _outward(metric: Metric, position: Any) -> Any:
    """Most of the directions are usually not stretched, and those are not read."""

    def by_block(number: Any, vector: Any) -> Any:
        first = number * DIRECTIONS_AT_ONCE
        block = (jax.lax.dynamic_slice_in_dim(a, first, DIRECTIONS_AT_ONCE) for a in metric[:2])
        return stretched(vector, *block)

    def stretch(vector: Any) -> Any:
        blocks = -(-jnp.sum(metric.stretch != 1) // DIRECTIONS_AT_ONCE)
        return jax.lax.fori_loop(0, blocks, by_block, vector)

    symmetric = jax.custom_vjp(stretch)
    symmetric.defvjp(lambda vector: (stretch(vector), None), lambda _, slope: (stretch(slope),))
    return metric.scaled_and_mixed(symmetric(position) if len(metric.stretch) else position, jnp)


def _nuts(step: Callable[..., Any], start: Any, size: Any, depths: Any, key: Any) -> Move:
    from numpyro.infer import hmc_util

    unit, kinetic = jnp.ones_like(start.z), hmc_util.euclidean_kinetic_energy
    tree = hmc_util.build_tree(step, kinetic, start, unit, size, key, _DIVERGENCE, depths)
    proposal = tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return Move(
        *proposal,
        tree.diverging,
        tree.z_proposal_energy,
        tree.depth,
        tree.num_proposals,
        acceptance,
    )


def _hmc(step: Callable[..., Any], start: Any, size: Any, depths: Any, key: Any) -> Move:
    """The length is uniform on (1, 3): around a quarter of a turn, and never resonant."""
    length, chance = jax.random.uniform(key, (2,))
    steps = jnp.clip(jnp.ceil((1 + 2 * length) / size), 1, 2 ** depths[0] - 1).astype(int)
    unit = jnp.ones_like(start.z)
    end = jax.lax.fori_loop(0, steps, lambda _, state: step(size, unit, state), start)
    before, after = (s.potential_energy + 0.5 * s.r @ s.r for s in (start, end))
    error = jnp.nan_to_num(after - before, nan=jnp.inf)
    acceptance = jnp.exp(-jnp.maximum(error, 0.0))
    kept, energy = jax.tree.map(
        lambda new, old: jnp.where(chance < acceptance, new, old), (end, after), (start, before)
    )
    state = kept.z, kept.potential_energy, kept.z_grad
    return Move(*state, error > _DIVERGENCE, energy, 0, steps, acceptance)


def chain_program(
    log_density: Function, method: str, max_depth: int, capacity: int
) -> Callable[[Chain, Run], tuple[Chain, Any, Any, Any]]:
    """Gives the chain after a run, and the position, gradient and `STATS` of each iteration.

    Positions and gradients are in the metric's coordinates.
    """

    def advance(chain: Chain, run: Run) -> tuple[Chain, Any, Any, Any]:
        from numpyro.infer import hmc_util

        from qvrc.backend.splitmix import SPLITMIX

        def potential(position: Any) -> Any:
            return -log_density(run.data, _outward(run.metric, position))[0]

        _, step = hmc_util.velocity_verlet(potential, hmc_util.euclidean_kinetic_energy)
        _, average = hmc_util.dual_averaging()
        transition = _nuts if method == "nuts" else _hmc  # SVI only evaluates starting points

        generator = SPLITMIX if chain.position.dtype == jnp.float64 else None  # it needs 64 bits

        def iterate(number: Any, carried: Any) -> Any:
            chain, *records = carried
            key = jax.random.fold_in(
                jax.random.wrap_key_data(chain.seed, impl=generator), run.first + number
            )
            momentum_key, key = jax.random.split(key)
            momentum = jax.random.normal(momentum_key, chain.position.shape)
            start = hmc_util.IntegratorState(chain.position, momentum, *chain[1:3])
            size = jnp.exp(chain.averaging[0])
            move = transition(step, start, size, (run.max_depth, max_depth), key)
            adapted = jnp.stack(average(run.target_accept - move.acceptance, chain.averaging))
            averaging = jnp.where(run.target_accept > 0, adapted, chain.averaging)
            stats = move.diverging, move.energy, -move.potential, move.depth, move.steps, size
            rows = move.position, move.gradient, jnp.array([*stats, move.acceptance])
            written = [
                record.at[number].set(row) for record, row in zip(records, rows, strict=True)
            ]
            return Chain(*move[:3], averaging, chain.seed), *written

        empty = jnp.zeros((capacity, len(chain.position)))
        start = chain, empty, empty, jnp.zeros((capacity, len(STATS)))
        return jax.lax.fori_loop(0, run.count, iterate, start)  # type: ignore[no-any-return]

    return advance
