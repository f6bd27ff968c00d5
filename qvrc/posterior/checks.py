"""Posterior predictive checks: statistics of the data beside those of replicated data."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from qvrc.data.recipe import Response
from qvrc.errors import QvrcError, did_you_mean, listing, notes
from qvrc.posterior.render import Columns, beside
from qvrc.posterior.replay import Arrays, Scene, afresh, responses, simulated
from qvrc.posterior.summary import describe
from qvrc.qvr.signatures import Support

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

REPLICATES = 1000
SURPRISING = 0.025  # in either tail
_MOST_REPEATED_ROWS = 1_000_000


class _Groups:
    """Reduces (draw, row) to (draw, group), for rows that are sorted by group."""

    def __init__(self, codes: np.ndarray) -> None:
        _, self.starts, self.sizes = np.unique(codes, return_index=True, return_counts=True)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=1, dtype=float) / self.sizes

    def centred(self, values: np.ndarray) -> np.ndarray:
        return values - np.repeat(self.mean(values), self.sizes, axis=1)

    def sd(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(self.mean(self.centred(values) ** 2) * self.sizes / (self.sizes - 1))

    def correlation(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = self.centred(a), self.centred(b)
        return self.mean(a * b) / np.sqrt(self.mean(a**2) * self.mean(b**2))


Statistic = Callable[[_Groups, np.ndarray], np.ndarray]


def _share(value: int) -> Statistic:
    return lambda groups, values: groups.mean(values == value)


_STATISTICS: dict[str, Statistic] = {
    "mean": _Groups.mean,
    "sd": _Groups.sd,
    "min": lambda groups, values: np.minimum.reduceat(values, groups.starts, axis=1),
    "max": lambda groups, values: np.maximum.reduceat(values, groups.starts, axis=1),
    "share of zeros": _share(0),
    "share of ones": _share(1),
}
_CONTINUOUS = ("mean", "sd", "min", "max")
_COUNTED = ("mean", "sd", "max", "share of zeros")
_SUITED = {
    Support.COUNT: _COUNTED,
    Support.TRIALS: _COUNTED,
    Support.BINARY: ("share of ones",),
    Support.PROBABILITY: ("mean", "sd", "share of zeros", "share of ones"),
}


def check(
    fit: Fit, by: Sequence[str] = (), level: float = 0.95, seed: int = 0, draws: int = REPLICATES
) -> Columns:
    """`p_value` is the share of replicates with a greater statistic, ties counting half."""
    rows = cases(fit)
    codes, keys = _grouping(fit, by, rows)
    order = np.argsort(codes, kind="stable")
    groups, described = _Groups(codes[order]), responses(fit)

    def statistics(arrays: Arrays) -> dict[tuple[str, str], np.ndarray]:
        with np.errstate(all="ignore"):
            return _statistics(described, groups, {k: v[:, order] for k, v in arrays.items()})

    observed = statistics({r.name: fit.data.inputs[r.name][None, rows] for r in described})
    parts = [
        np.stack(list(statistics(part).values()), axis=-1)
        for part in replicates(fit, rows, draws, seed)
    ]
    replicated = np.concatenate(parts).reshape(-1, len(groups.sizes) * len(observed)).T
    seen = np.stack(list(observed.values()), axis=-1).reshape(-1, 1)
    kept = np.flatnonzero(np.isfinite(seen[:, 0]))  # one row has no SD
    replicated, seen = replicated[kept], seen[kept]
    group, which = np.divmod(kept, len(observed))
    names = np.array(list(observed), object)[which]
    tied = np.isclose(replicated, seen, rtol=1e-12, atol=0)
    return beside(
        {name: labels[group] for name, labels in keys.items()},
        {"response": names[:, 0], "statistic": names[:, 1], "observed": seen[:, 0]}
        | describe(replicated, level)
        | {"p_value": np.where(tied, 0.5, replicated > seen).mean(axis=1)},
    )


def surprises(columns: Columns) -> np.ndarray:
    return np.abs(columns["p_value"] - 0.5) > 0.5 - SURPRISING


def conclusion(columns: Columns) -> str:
    odd, total = surprises(columns), len(columns["p_value"])
    if not odd.any():
        return "The model reproduces each of these statistics."
    named = listing(dict.fromkeys(columns["statistic"][odd]))
    return (
        f"{odd.sum()} of {total} statistics lie{'s' * int(odd.sum() == 1)} outside the central "
        f"{1 - 2 * SURPRISING:.0%} of the replicates ({named}); chance puts 1 in 20 there."
    )


def cases(fit: Fit) -> np.ndarray:
    """The rows that count. A whole-number weight stands for that many cases."""
    rows = np.flatnonzero(fit.counted)
    weights = fit.data.inputs.get(fit.recipe.weights or "")
    if weights is None:
        return rows
    if (weights == np.round(weights)).all() and weights.sum() <= _MOST_REPEATED_ROWS:
        return np.repeat(rows, weights[rows].astype(int))
    notes.warning("the weights are not counts of at most a million cases, so each row counts once")
    return rows


def replicates(fit: Fit, rows: np.ndarray, draws: int, seed: int) -> Iterator[Arrays]:
    """New responses for these rows, as (draw, row), some draws at a time."""
    scene = afresh(Scene.of(fit, draws), fit.recipe, seed)
    if not np.array_equal(rows, np.arange(scene.n_rows)):
        scene = scene.on_rows(rows)
    return scene.by_draws(simulated, seed)


def _statistics(
    described: Sequence[Response], groups: _Groups, arrays: Arrays
) -> dict[tuple[str, str], np.ndarray]:
    found = {}
    for response in described:
        suited = {f"share of {label}": _share(k) for k, label in enumerate(response.labels)}
        if response.kind == "binary":
            suited = dict(list(suited.items())[1:])
        names = _SUITED.get(Support[response.support], _CONTINUOUS)
        for name, statistic in (suited or {name: _STATISTICS[name] for name in names}).items():
            found[response.variable, name] = statistic(groups, arrays[response.name])
    if len(described) == 2:
        both = ", ".join(response.variable for response in described)
        found[both, "correlation"] = groups.correlation(*(arrays[r.name] for r in described))
    return found


def _grouping(fit: Fit, by: Sequence[str], rows: np.ndarray) -> tuple[np.ndarray, Arrays]:
    """Each row's group, and each group's label in each column."""
    if not by:
        return np.zeros(len(rows), int), {}
    table = fit.data.table()
    levels = [table.column(model_column(fit, name)).levels() for name in by]
    stacked = np.column_stack([codes[rows] for codes, _ in levels])
    distinct, groups = np.unique(stacked, axis=0, return_inverse=True)
    return groups, {
        name: np.array([*labels, None], object)[codes]
        for name, (_, labels), codes in zip(by, levels, distinct.T, strict=True)
    }


def model_column(fit: Fit, name: str) -> str:
    """A fit keeps only the columns that its model uses."""
    if name not in fit.data.columns:
        hint = did_you_mean(name, fit.data.columns) or f"it uses {listing(fit.data.columns)}"
        raise QvrcError(f"the model in {fit.origin} uses no column '{name}'", hint=hint)
    return name
