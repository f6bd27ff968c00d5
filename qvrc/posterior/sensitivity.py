"""How much estimates lean on the prior, by power-scaling (Kallioinen et al. 2024)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from arviz_stats.base import array_stats

from qvrc.backend import evaluate
from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.posterior.estimands import Estimand, series
from qvrc.posterior.render import Columns
from qvrc.posterior.replay import Arrays, Scene, joined, sampling_latents

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

THRESHOLD = 0.05
_POWERS = (1 / 1.01, 1.01)
_TAIL = 0.05  # of the tail ESS that sizes the smoothing


def sensitivity(fit: Fit, chosen: Sequence[Estimand]) -> Columns:
    """Group effects keep their law: only the priors at the top of the hierarchy are scaled."""
    model, recipe = fit.model, fit.recipe
    effects = {name for term in recipe.groups for name in term.latents}
    effects |= set(sampling_latents(recipe))
    priors = [
        site.log_density
        for name, site in model.latents.items()
        if name not in effects and not set(site.axes) & {recipe.rows, *_grouped(fit)}
    ]
    parts = {"prior": _total(priors), "likelihood": _total(model.row_terms())}

    def totals(scene: Scene, seed: int) -> Arrays:
        return dict(zip(parts, evaluate.at_draws(list(parts.values()), scene.draws), strict=True))

    draws = series(fit, chosen)
    prior, likelihood = (
        power_scaling(draws, values.reshape(fit.shape))
        for values in joined(Scene.of(fit).by_draws(totals)).values()
    )
    leaning = np.where(likelihood > THRESHOLD, "prior and data conflict", "the prior dominates")
    return {
        "quantity": [one.label for one in chosen],
        "sensitivity_prior": prior,
        "sensitivity_likelihood": likelihood,
        "reading": np.where(prior > THRESHOLD, leaning, "").astype(object),
    }


def power_scaling(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """How fast each series of (series, chain, draw) moves as a density is raised to a power."""
    if not np.ptp(log_density):
        return np.zeros(len(draws))
    with np.errstate(all="ignore"):
        lower, upper = (
            np.exp(array_stats.power_scale_lw(log_density, power, axis=(0, 1), prob=_TAIL)[0])
            for power in _POWERS
        )
        found = [array_stats.power_scale_sense(one, lower, upper, *_POWERS) for one in draws]
    return np.array(found, float)


def _grouped(fit: Fit) -> set[str]:
    """The objects of groups; a large factor's holds ordinary coefficients."""
    return {name for name, grouping in fit.recipe.groupings.items() if not grouping.present}


def _total(terms: Sequence[Node]) -> Node:
    return graph.add_all([graph.lift(0.0), *map(graph.total, terms)])
