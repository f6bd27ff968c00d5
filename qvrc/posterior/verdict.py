"""Whether a fit can be trusted, in plain words."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qvrc.errors import listing
from qvrc.posterior.diagnostics import LEAST_DRAWS, diagnose, suspicion
from qvrc.posterior.estimands import Estimand, element, series, unlisted

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

MOST_RHAT = 1.01
_GRAVE_RHAT = 1.05
LEAST_ESS_PER_CHAIN = 100
_LEAST_BFMI = 0.2
_SUSPECTS = 24  # of the elements that the summary leaves out, so many are diagnosed in full


@dataclass(frozen=True)
class Verdict:
    """`problems` mean that the fit did not converge; `remarks` do not."""

    problems: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def converged(self) -> bool:
        return not self.problems

    @property
    def assurance(self) -> str:
        return f"The chains converged: no divergences, R-hat at most {MOST_RHAT}, and enough ESS."


def judge(fit: Fit) -> Verdict:
    if fit.approximate:
        return _judge_approximation(fit)
    if fit.shape[1] < LEAST_DRAWS:
        return Verdict((f"Chains of under {LEAST_DRAWS} draws cannot be judged. Raise --draws.",))
    return Verdict((*_divergences(fit), *_mixing(fit)), (*_depth(fit), *_energy(fit)))


def _judge_approximation(fit: Fit) -> Verdict:
    remark = (
        "These draws come from a variational approximation, whose intervals are often too "
        "narrow. Confirm results that matter with --method nuts."
    )
    problem = "The variational fit was still changing when it stopped. Run it for more steps."
    return Verdict(() if fit.attributes.get("svi_converged", True) else (problem,), (remark,))


def _divergences(fit: Fit) -> list[str]:
    diverging = fit.stats.get("diverging", np.zeros(1, bool))
    if not diverging.any():
        return []
    strict = fit.attributes.get("target_accept", 0) >= 0.99
    remedy = "Use" if strict else "Try --target-accept 0.99; if they remain, use"
    return [
        f"{diverging.sum():,} of {diverging.size:,} draws ended in a divergence, so the estimates "
        f"may be biased. {remedy} tighter priors or a simpler model."
    ]


def _mixing(fit: Fit) -> list[str]:
    suspects = _suspects(fit)
    names = np.array([*fit.estimates["name"], *(one.name for one in suspects)], object)
    bulk, tail, rhat = (
        np.concatenate([fit.estimates[key], values])
        for key, values in diagnose(series(fit, suspects))._asdict().items()
    )
    ess = np.minimum(bulk, tail)
    chains, draws = fit.shape
    least = LEAST_ESS_PER_CHAIN * min(chains, 4)
    problems = []
    if np.isnan(rhat).any():
        problems.append(
            f"Some draws of {listing(names[np.isnan(rhat)], 4)} are not finite. "
            "Look for an overflow or a division by zero, and tighten the priors."
        )
    if (bad := rhat > MOST_RHAT).any():
        problems.append(_disagreement(rhat[bad].max(), _worst(names[bad], -rhat[bad])))
    if (bad := ess < least).any():
        longer = draws * min(10, int(np.ceil(1.25 * least / ess[bad].min())))
        problems.append(
            f"Too few effective draws: ESS is down to {ess[bad].min():.0f} (it should be at least "
            f"{least}) for {_worst(names[bad], ess[bad])}, so means and intervals are noisy. "
            f"Try --draws {longer}."
        )
    return problems


def _disagreement(rhat: float, names: str) -> str:
    found = f"R-hat is up to {rhat:.3f} (it should be at most {MOST_RHAT}) for {names}"
    if rhat < _GRAVE_RHAT:
        return f"The chains have not quite mixed: {found}. Raise --warmup and --draws."
    return (
        f"The chains disagree: {found}. Do not rely on these estimates. Raise --warmup and "
        "--draws; if that fails, look at `qvrc plot --kind trace` for a parameter that the data "
        "cannot identify."
    )


def _worst(names: np.ndarray, merit: np.ndarray) -> str:
    return ", ".join(names[np.argsort(merit)[:3]]) + (" and others" if len(names) > 3 else "")


def _suspects(fit: Fit) -> list[Estimand]:
    """The worst-looking group effects and other long latents."""
    variables = dict.fromkeys(unlisted(fit))
    for group in fit.recipe.groups:
        variables |= dict.fromkeys([*group.latents, *(effect.name for effect in group.effects)])
    scored = []
    for variable in (name for name in variables if name in fit.values):
        values = fit.values[variable]
        scores = suspicion(values.reshape(*fit.shape, -1))
        for position in np.argsort(-scores)[:_SUSPECTS]:
            index = tuple(map(int, np.unravel_index(position, values.shape[2:])))
            scored.append((-scores[position], variable, index))
    return [element(fit, variable, index) for _, variable, index in sorted(scored)[:_SUSPECTS]]


def _depth(fit: Fit) -> list[str]:
    limit = fit.attributes["max_tree_depth"]
    if fit.attributes["method"] != "nuts" or "n_steps" not in fit.stats:
        return []
    share = np.mean(fit.stats["n_steps"] >= 2**limit - 1)
    remark = (
        f"{share:.0%} of the draws reached the tree depth of {limit}, which slows exploration. "
        f"If ESS is low, try --max-tree-depth {limit + 2}."
    )
    return [remark] if share >= 0.05 else []


def _energy(fit: Fit) -> list[str]:
    if "energy" not in fit.stats:
        return []
    energy = fit.stats["energy"]
    with np.errstate(all="ignore"):
        bfmi = np.min(np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1, ddof=1))
    remark = (
        f"E-BFMI is {bfmi:.2f} (it should be over {_LEAST_BFMI}): the sampler may be missing the "
        "tails. Tighter priors on the scales often help."
    )
    return [remark] if bfmi < _LEAST_BFMI else []
