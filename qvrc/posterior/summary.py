"""Estimates with their diagnostics, tests, and tidy draws."""

from collections.abc import Sequence
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import numpy as np

from qvrc.errors import QvrcError, Span, listing
from qvrc.posterior.diagnostics import Diagnostics, diagnose, quantiles
from qvrc.posterior.estimands import Estimand, component_order, series, single, unlisted
from qvrc.posterior.render import Columns, printable, to_frame, to_text

if TYPE_CHECKING:
    import polars as pl

    from qvrc.posterior.fit import Fit
    from qvrc.posterior.hypotheses import Hypothesis

_PAGE = 100  # characters a line


def describe(draws: np.ndarray, level: float = 0.95) -> dict[str, np.ndarray]:
    """The mean, SD and central interval of each row of (row, draw)."""
    shares = interval_shares(level)
    with np.errstate(all="ignore"):
        sd = draws.std(axis=1, ddof=int(draws.shape[1] > 1))
        described = {"mean": draws.mean(axis=1), "sd": sd}
    bounds = zip(shares, quantiles(draws, shares), strict=True)
    return described | {f"q{100 * share:.6g}": bound for share, bound in bounds}


def interval_shares(level: float) -> list[float]:
    if not 0.001 <= level < 1:
        raise QvrcError(f"an interval's level lies between 0 and 1, not {level}", hint="say, 0.9")
    return [(1 - level) / 2, (1 + level) / 2]


def estimates(fit: Fit, chosen: Sequence[Estimand], level: float = 0.95) -> Columns:
    return _labels(chosen) | _statistics(fit, series(fit, chosen), level)


def tests(fit: Fit, texts: Sequence[str], level: float = 0.95) -> Columns:
    found = _hypotheses(fit, texts)
    blank = [""] * len(texts)
    return (
        {"name": list(texts), "parameter": blank, "term": blank}
        | _statistics(fit, np.array([one.values for one in found]), level)
        | {"probability": np.array([np.nan if o.holds is None else o.holds.mean() for o in found])}
    )


def tidy_draws(fit: Fit, chosen: Sequence[Estimand], texts: Sequence[str] = ()) -> pl.DataFrame:
    """One row per chain, draw and quantity; the quantities are `texts`, if there are any."""
    if texts:
        chosen = [Estimand(text, "", (), "") for text in texts]
        values = np.array([one.values for one in _hypotheses(fit, texts)])
    else:
        values = series(fit, chosen)
    which, chain, draw = np.indices(values.shape, np.int32).reshape(3, -1)
    places = to_frame({"chain": chain, "draw": draw}).hstack(to_frame(_labels(chosen))[which])
    return places.hstack(to_frame({"value": values.ravel()}))


def heading(fit: Fit, formula: bool = True) -> list[str]:
    """What was fitted, and how."""
    recipe, attributes = fit.recipe, fit.attributes
    chains, draws = fit.shape
    if fit.approximate:
        run = f"APPROXIMATE: {chains * draws:,} draws from a variational fit (SVI)"
    else:
        method = attributes["method"].upper()
        run = f"{chains} chain{'s' * (chains > 1)} of {draws:,} draws, {method}"
    if attributes["prior_only"]:
        run += "; PRIOR ONLY: the response was not used"
    written = ": " + " ".join(recipe.formula.split()) if formula else ""
    family = f"{recipe.family} ({recipe.link} link)" if recipe.link else recipe.family
    rows = f"{fit.counted.sum():,} rows; " if fit.data.observed else ""
    return [*([family + written] if recipe.formula else []), rows + run]


def footnotes(fit: Fit) -> list[str]:
    """What a reader needs to know to interpret the estimates."""
    recipe, lines = fit.recipe, []
    if recipe.references:
        pairs = ", ".join(f"{factor} = {level}" for factor, level in recipe.references.items())
        lines.append(f"Reference levels: {pairs}")
    for response in recipe.responses:
        if response.kind == "binary" and response.labels:
            lines.append(f"Success: {response.variable} = {response.labels[-1]}")
        elif response.kind == "categorical" and response.labels:
            lines.append(f"Reference category: {response.variable} = {response.labels[0]}")
    if key := component_order(fit):
        by = next(
            (quantity.parameter for quantity in recipe.quantities if quantity.name == key), key
        )
        lines.append(f"Mixture components are numbered by {by}, lowest first, in every draw.")
    return lines


def for_reading(fit: Fit, columns: Columns) -> Columns:
    """Without the columns that say nothing, and with the program's names last."""
    shown = dict(columns)
    names = shown.pop("name")
    if any(shown["term"]) or set(shown["parameter"]) - {"", *names}:
        shown["name"] = names
    else:
        shown = {"name": names} | {k: v for k, v in shown.items() if k not in ("parameter", "term")}
    if fit.approximate:
        shown = {key: values for key, values in shown.items() if key not in Diagnostics._fields}
    return shown


def summary_text(fit: Fit, columns: Columns, everything: bool = False) -> str:
    """The page that `qvrc fit` and `qvrc summary` print."""
    closing = footnotes(fit)
    if not everything and (waiting := unlisted(fit)):
        closing.append(f"`qvrc summary --all` also lists {listing(waiting)}.")
    table = to_text(for_reading(fit, columns))
    blocks = [_lines(heading(fit)), table, _lines(closing), verdict_text(fit)]
    return "\n".join(block for block in blocks if block)


def verdict_text(fit: Fit) -> str:
    verdict = fit.verdict()
    lines = [*(f"PROBLEM: {problem}" for problem in verdict.problems), *verdict.remarks]
    if verdict.converged and not fit.approximate:
        lines.insert(0, verdict.assurance)
    return _lines([part for line in lines for part in wrap(line, _PAGE, break_on_hyphens=False)])


def _labels(chosen: Sequence[Estimand]) -> dict[str, Any]:
    return {key: [getattr(one, key) for one in chosen] for key in ("name", "parameter", "term")}


def _lines(lines: list[str]) -> str:
    return "".join(printable(line) + "\n" for line in lines)


def _statistics(fit: Fit, draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Independent draws from an approximation have no chains to diagnose."""
    found = Diagnostics(*np.full((3, len(draws)), np.nan)) if fit.approximate else diagnose(draws)
    chains, length = fit.shape
    return describe(draws.reshape(len(draws), chains * length), level) | found._asdict()


def _hypotheses(fit: Fit, texts: Sequence[str]) -> list[Hypothesis]:
    from qvrc.posterior.hypotheses import evaluate

    def lookup(name: str, span: Span) -> np.ndarray:
        return series(fit, [single(fit, name, span)])[0]

    return [evaluate(text, lookup) for text in texts]
