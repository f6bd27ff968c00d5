"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari et al. 2017)."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from qvrc.errors import QvrcError, listing, notes
from qvrc.posterior.diagnostics import LEAST_DRAWS, effective_size, split_chains
from qvrc.posterior.render import Columns
from qvrc.posterior.replay import LOG_LIKELIHOOD, Scene, log_likelihood, responses
from qvrc.qvr.signatures import Support

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

_LEAST_POOLED = 100


class Pointwise(NamedTuple):
    """One entry for each row that has a part in the likelihood."""

    elpd_loo: np.ndarray
    p_loo: np.ndarray
    pareto_k: np.ndarray


def psis_loo(log_likelihoods: np.ndarray) -> Pointwise:
    """From (row, chain, draw). Each row's tail is sized by its own relative efficiency, as in R."""
    rows, chains, draws = log_likelihoods.shape
    found = np.empty((3, rows))
    for row, values in enumerate(log_likelihoods):
        flat = values.ravel()
        likelihoods = np.exp(values - flat.max())
        efficiency = 1.0
        if draws >= LEAST_DRAWS:
            efficiency = effective_size(split_chains(likelihoods[None]))[0] / flat.size
        log_weights, k = _smoothed(flat, efficiency)
        elpd = _log_sum(log_weights + flat)
        found[:, row] = elpd, flat.max() + np.log(likelihoods.mean()) - elpd, k
    return Pointwise(*found)


def require_draws(fit: Fit) -> None:
    if fit.shape[0] * fit.shape[1] < _LEAST_POOLED:
        message = f"{fit.origin} has too few draws for importance sampling"
        raise QvrcError(message, hint=f"fit it with at least {_LEAST_POOLED} in all")


def pointwise(fit: Fit) -> Pointwise:
    if fit.attributes["prior_only"]:
        raise QvrcError(f"{fit.origin} was fitted with --prior-only, so no row can be left out")
    require_draws(fit)
    parts, counted = [], fit.counted
    for rows, found in Scene.of(fit).by_rows(log_likelihood):
        values = found[LOG_LIKELIHOOD].T[counted[rows]]
        if not (finite := np.isfinite(values).all(axis=1)).all():
            where = listing(fit.data.row_numbers[rows][counted[rows]][~finite])
            raise QvrcError(f"in {fit.origin}, the likelihood of row {where} is not always finite")
        parts.append(psis_loo(values.reshape(-1, *fit.shape)))
    return Pointwise(*np.concatenate(parts, axis=1))


def compare(fits: Mapping[str, Fit]) -> Columns:
    found = _all_pointwise(fits)
    ranked = ranking(found)
    high = [np.sum(found[name].pareto_k > k_limit(fits[name])) for name in ranked["model"]]
    return ranked | {"n_high_k": np.array(high)}


def ranking(found: Mapping[str, Pointwise]) -> dict[str, Any]:
    """One row for each fit, best first. `weight` is its share in the best mixture (stacking)."""
    names = sorted(found, key=lambda name: -found[name].elpd_loo.sum())
    elpd, p_loo, pareto_k = np.array([found[name] for name in names]).swapaxes(0, 1)
    return {
        "model": names,
        "elpd_loo": elpd.sum(axis=1),
        "se_elpd": _error_of_sum(elpd),
        "elpd_diff": (elpd - elpd[0]).sum(axis=1),
        "se_diff": _error_of_sum(elpd - elpd[0]),
        "p_loo": p_loo.sum(axis=1),
        "weight": stacking_weights(elpd),
        "max_k": pareto_k.max(axis=1),
    }


def compare_rows(fits: Mapping[str, Fit]) -> Columns:
    """One row for each fit and row of the table."""
    found = _all_pointwise(fits)
    rows = [fit.data.row_numbers[fit.counted] for fit in fits.values()]
    columns = dict(zip(Pointwise._fields, np.concatenate([*found.values()], axis=1), strict=True))
    models = [name for name, numbers in zip(fits, rows, strict=True) for _ in numbers]
    return {"model": models, "row": np.concatenate(rows)} | columns


def stacking_weights(elpd: np.ndarray) -> np.ndarray:
    """The weights, for (model, row), whose mixture has the greatest leave-one-out density."""
    density = softmax(elpd, axis=0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # Free weights come to sum to one under this penalty, so bounds are constraint enough.
        mixed = weights @ density + 1e-300
        return weights.sum() - np.log(mixed).mean(), 1 - (density / mixed).mean(axis=1)

    even = np.full(len(elpd), 1 / len(elpd))
    limits = {"ftol": 1e-15, "gtol": 1e-10}
    best = minimize(loss, even, jac=True, bounds=[(1e-12, 1)] * len(even), options=limits).x
    return best / best.sum()


def k_limit(fit: Fit) -> float:
    """Past this Pareto k, a row's estimate is unreliable (Vehtari et al. 2024)."""
    return min(0.7, 1 - 1 / np.log10(fit.shape[0] * fit.shape[1]))


def _all_pointwise(fits: Mapping[str, Fit]) -> dict[str, Pointwise]:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if difference := _difference(first, fit):
            raise QvrcError(
                f"{first_name} and {name} were fitted to different observations: {difference}",
                hint="fit both to the same rows, in the same order, and to the same response",
            )
    if len({_is_discrete(fit) for fit in fits.values()}) > 1:
        notes.warning(
            "some fits give probabilities and others densities, which compare only if the "
            "response is spread over many steps of one"
        )
    found = {name: pointwise(fit) for name, fit in fits.items()}
    for name, fit in fits.items():
        _warn_unreliable(name, fit, found[name].pareto_k)
    return found


def _warn_unreliable(name: str, fit: Fit, pareto_k: np.ndarray) -> None:
    if fit.approximate:
        notes.warning("%s is a variational approximation, and its elpd is approximate too", name)
    if (high := pareto_k > k_limit(fit)).any():
        notes.warning(
            "in %s, Pareto k is over %.2g for row %s. The fit leans on such rows, and its "
            "elpd is likely too high; check them, or try a family with heavier tails",
            *(name, k_limit(fit), listing(fit.data.row_numbers[fit.counted][high])),
        )


def _difference(first: Fit, second: Fit) -> str | None:
    one, other = _observations(first), _observations(second)
    if (sizes := (first.counted.sum(), second.counted.sum()))[0] != sizes[1]:
        return "{:,} and {:,} rows".format(*sizes)
    if one.keys() != other.keys():
        return "their numbers of responses differ"
    for (what, _), values in one.items():
        if (differs := ~np.isclose(values, other[what, _], rtol=1e-9, atol=0)).any():
            return f"the {what} in row {listing(first.data.row_numbers[first.counted][differs], 3)}"
    return None


def _observations(fit: Fit) -> dict[tuple[str, int], np.ndarray]:
    """What two fits must share. Categories count as the same under any coding."""
    inputs, counted = fit.data.inputs, fit.counted

    def vector(name: str | None) -> np.ndarray:
        return np.broadcast_to(inputs.get(name or "", 1.0), counted.shape)[counted]

    found = {("weight", 0): vector(fit.recipe.weights)}
    for number, response in enumerate(responses(fit)):
        values = vector(response.name)
        if response.support == Support.CATEGORY.name:
            try:
                values = np.array(response.labels, float)[values.astype(int)]
            except ValueError:
                values = np.argsort(np.argsort(response.labels))[values.astype(int)]
        found["response", number] = values
        if response.trials:
            found["number of trials", number] = vector(response.trials)
    return found


def _is_discrete(fit: Fit) -> bool:
    return Support[responses(fit)[0].support].discrete


def _smoothed(log_likelihoods: np.ndarray, efficiency: float) -> tuple[np.ndarray, float]:
    # ArviZ rounds the tail's length down where R rounds it up; this efficiency gives R's length.
    count = len(log_likelihoods)
    efficiency = 9 * count / (np.ceil(3 * np.sqrt(count / efficiency)) + 0.5) ** 2
    with suppress(ValueError), np.errstate(all="ignore"):  # raised for a flat tail
        log_weights, k = array_stats.psislw(log_likelihoods, r_eff=efficiency)
        if np.isfinite(k) and np.isfinite(log_weights).all():
            return log_weights, float(k)
    spread = np.ptp(log_likelihoods)
    return -log_likelihoods - logsumexp(-log_likelihoods), 0.0 if spread < 1 else np.inf


def _log_sum(values: np.ndarray) -> float:
    return values.max() + np.log(np.exp(values - values.max()).sum())


def _error_of_sum(values: np.ndarray) -> np.ndarray:
    return np.sqrt(values.shape[1] * values.var(axis=1, ddof=int(values.shape[1] > 1)))
