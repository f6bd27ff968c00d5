"""From a checked model to draws."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from qvrc.backend.chains import Chains, Progress
from qvrc.backend.density import Density
from qvrc.backend.devices import Placement, placement
from qvrc.backend.svi import Training, approximate
from qvrc.backend.warmup import find_start, warm_up
from qvrc.draws import Draws
from qvrc.errors import QvrcError
from qvrc.ir.model import Model
from qvrc.ir.passes import optimise
from qvrc.ir.target import Target
from qvrc.ir.unconstrain import unconstrain
from qvrc.options import FitOptions

MOST_VALUES = 2_000_000_000  # 16 GB of draws
_STAT_TYPES = {"diverging": bool, "tree_depth": np.int32, "n_steps": np.int32}


def sample(
    model: Model,
    options: FitOptions,
    keep: Iterable[str] = (),
    progress: Progress | None = None,
    training: Training | None = None,
) -> Draws:
    """Draws of every latent, and of the lets named in `keep`. Only SVI takes a `training`."""
    model = model.prior() if options.prior_only else model
    target = Target.of(model, keep)
    _check_size(target, options)
    with placement(options) as place:
        explanation = ["no pass was run"]
        if training:
            target = replace(target, settings={training.node: training.output})
        elif options.optimize:
            target, explanation = optimise(target, precise=place.precision == "float64")
        chains = start_chains(model, target, options, place, progress)
        facts: dict[str, Any] = {}
        stats: dict[str, np.ndarray] = {}
        if options.method == "svi":
            positions, facts = approximate(chains, training, progress)
        else:
            positions, stats = _run_chains(chains)
        values = chains.restore(positions)
    attributes = {
        "device": place.name,
        "placement": place.layout,
        "precision": place.precision,
        "jax_version": jax.__version__,
    }
    return Draws(values, stats, attributes | facts, tuple(explanation))


def _check_size(target: Target, options: FitOptions) -> None:
    if not target.latents:
        raise QvrcError("the program has nothing to fit", hint="add a sample step")
    each = sum(node.size for node in target.outputs.values())
    if (count := each * options.num_chains * options.num_samples) > MOST_VALUES:
        message = f"the draws would hold {count:,} numbers, and the limit is {MOST_VALUES:,}"
        raise QvrcError(message, hint="ask for fewer draws or chains")


def start_chains(
    model: Model, target: Target, options: FitOptions, place: Placement, progress: Progress | None
) -> Chains:
    density = Density(unconstrain(target), place.chunks_rows)
    chains = Chains(density, options, place, progress)
    if not find_start(chains):
        from qvrc.backend.evaluate import explain_infinite

        origin = np.zeros((options.num_chains, 1, chains.density.layout.size))
        raise explain_infinite(model, {n: v[0] for n, v in chains.restore(origin).items()})
    return chains


def _run_chains(chains: Chains) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    warm_up(chains)
    chains.place.check_resolution(chains.state.potential)
    draws = chains.advance(chains.options.num_samples, chains.options.max_tree_depth)
    stats: dict[str, np.ndarray] = {
        name: stat.astype(_STAT_TYPES.get(name, float)) for name, stat in draws.stats.items()
    }
    for positions in draws.positions:  # a chain at a time, to save memory
        positions[:] = chains.metric.outward(positions)
    return draws.positions, stats
