"""The functions that a formula may call. Each takes the call's `Memory`, then R's arguments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qvrc.data.transforms import bases
from qvrc.data.transforms.values import (
    FALSE,
    TRUE,
    Categories,
    Numbers,
    Unsuitable,
    Value,
    categories,
    column_of_numbers,
    flag_setting,
    is_column,
    label_of,
    numbers,
    real_settings,
    scalar,
    settings,
    whole_setting,
)
from qvrc.errors import did_you_mean, listing

MAX_DEGREE = 25
MAX_SPLINE_COLUMNS = 100
_ONE, _THREE = scalar(1.0), scalar(3.0)


@dataclass(frozen=True)
class Memory:
    """What one call learns from the table that a program is emitted for, kept for others."""

    constants: dict[str, Any]
    key: str
    learning: bool

    def recall(self, learn: Callable[[], Any]) -> Any:
        if self.learning and self.key not in self.constants:
            self.constants[self.key] = learn()
        return self.constants[self.key]


def _known(values: np.ndarray) -> np.ndarray:
    """The rows to learn from. A value that is not finite is reported later, with its row."""
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.any():
        raise Unsuitable("this has no finite values")
    return values if finite.all() else values[finite]


def _elementwise(function: Callable[..., np.ndarray]) -> Callable[..., Value]:
    return lambda memory, x: Numbers(np.asarray(function(numbers(x, basis=True))))


def _pairwise(function: Callable[..., np.ndarray]) -> Callable[..., Value]:
    return lambda memory, x, y: Numbers(np.asarray(function(numbers(x), numbers(y))))


def _statistic(function: Callable[[np.ndarray], Any]) -> Callable[..., Value]:
    def learn(x: Value) -> float:
        if not np.isfinite(value := float(function(_known(column_of_numbers(x))))):
            raise Unsuitable("this is not a finite number")
        return value

    return lambda memory, x, na_rm=TRUE: scalar(memory.recall(lambda: learn(x)))


def _sd(values: np.ndarray) -> float:
    return float(np.sqrt(np.sum(np.square(values - values.mean())) / np.float64(len(values) - 1)))


def _log(memory: Memory, x: Value, base: Value | None = None) -> Value:
    values = np.log(numbers(x, basis=True))
    return Numbers(np.asarray(values if base is None else values / np.log(numbers(base))))


def _as_numeric(memory: Memory, x: Value) -> Value:
    if isinstance(x, Categories) and x.declared:
        codes = x.recoded(memory.recall(lambda: list(x.labels))).codes
        return Numbers(np.where(codes < 0, np.nan, codes + 1.0))
    return Numbers(numbers(x))


def _scale(memory: Memory, x: Value, center: Value = TRUE, scale: Value = TRUE) -> Value:
    values = column_of_numbers(x, basis=True)

    def chosen(given: Value, name: str, estimate: np.ndarray, off: float) -> np.ndarray:
        if isinstance(given, Numbers) and given.logical:
            return estimate if flag_setting(given, name) else np.full_like(estimate, off)
        if len(items := real_settings(given, name)) != estimate.size:
            raise Unsuitable(f"'{name}' needs one number for each column")
        return np.reshape(items, estimate.shape)

    def learn() -> dict[str, Any]:
        known = _known(values)
        shift = chosen(center, "center", known.mean(axis=0), 0.0)
        spread = np.sqrt(np.square(known - shift).sum(axis=0) / max(len(known) - 1, 1))
        spread = chosen(scale, "scale", spread, 1.0)
        if not np.all((spread > 0) & np.isfinite(spread + shift)):
            raise Unsuitable("a constant column cannot be scaled")
        return {"center": shift.tolist(), "scale": spread.tolist()}

    learnt = memory.recall(learn)
    return Numbers((values - np.array(learnt["center"])) / np.array(learnt["scale"]))


def _poly(memory: Memory, x: Value, degree: Value = _ONE, raw: Value = FALSE) -> Value:
    values, order = column_of_numbers(x), whole_setting(degree, "degree", MAX_DEGREE)
    if flag_setting(raw, "raw"):
        return Numbers(values[:, None] ** np.arange(1, order + 1))
    learnt = memory.recall(lambda: bases.learn_polynomials(_known(values), order))
    return Numbers(bases.polynomials(values, **learnt))


def _knots(
    x: np.ndarray, df: Value | None, knots: Value | None, boundary: Value | None, least_df: int
) -> list[float]:
    """The boundary and interior knots. Each degree of freedom past `least_df` adds a quantile."""
    x = _known(x)
    ends = [x.min(), x.max()] if boundary is None else real_settings(boundary, "Boundary.knots")
    if len(ends) != 2 or not (inside := x[(x >= min(ends)) & (x <= max(ends))]).size:
        raise Unsuitable("'Boundary.knots' must be two numbers around the data")
    interior: Any = [] if knots is None else sorted(real_settings(knots, "knots"))
    if knots is None and df is not None:
        count = whole_setting(df, "df", MAX_SPLINE_COLUMNS) - least_df
        if count < 0:
            raise Unsuitable(f"'df' must be at least {least_df}")
        interior = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    placed = [float(knot) for knot in (min(ends), *interior, max(ends))]
    if placed[0] >= placed[1] or placed[-2] >= placed[-1] or len(placed) > MAX_SPLINE_COLUMNS + 2:
        hint = "lower 'df', or give 'knots' between the least and greatest values"
        raise Unsuitable("the interior knots must lie strictly inside the boundary knots", hint)
    return placed


def _bs(
    memory: Memory,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    degree: Value = _THREE,
    intercept: Value = FALSE,
    Boundary_knots: Value | None = None,
) -> Value:
    values, order = column_of_numbers(x), whole_setting(degree, "degree", MAX_DEGREE)
    whole = flag_setting(intercept, "intercept")
    placed = memory.recall(lambda: _knots(values, df, knots, Boundary_knots, order + whole))
    return Numbers(bases.b_spline(values, placed, order, whole))


def _ns(
    memory: Memory,
    x: Value,
    df: Value | None = None,
    knots: Value | None = None,
    intercept: Value = FALSE,
    Boundary_knots: Value | None = None,
) -> Value:
    values, whole = column_of_numbers(x), flag_setting(intercept, "intercept")
    placed = memory.recall(lambda: _knots(values, df, knots, Boundary_knots, 1 + whole))
    return Numbers(bases.natural_spline(values, placed, whole))


def _distinct_labels(value: Value, name: str) -> tuple[str, ...]:
    labels = tuple(map(label_of, settings(value)))
    if len(set(labels)) < len(labels):
        raise Unsuitable(f"'{name}' has a repeated entry")
    return labels


def _factor(
    memory: Memory,
    x: Value,
    levels: Value | None = None,
    labels: Value | None = None,
    ordered: Value | None = None,
) -> Value:
    factor = categories(x)
    if levels is not None:
        wanted = _distinct_labels(levels, "levels")
        if others := [label for label in factor.present() if label not in set(wanted)]:
            message = f"'levels' leaves out values that occur: {listing(map(repr, others))}"
            raise Unsuitable(message, did_you_mean(others[0], wanted))
        factor = replace(factor.recoded(wanted), declared=True)
    if labels is not None:
        factor = factor.recoded(memory.recall(lambda: list(factor.labels)))
        if len(names := _distinct_labels(labels, "labels")) != len(factor.labels):
            raise Unsuitable(f"'labels' needs {len(factor.labels)} entries, one for each level")
        factor = replace(factor, labels=names, declared=True)
    if ordered is None:
        return factor
    is_numeric = isinstance(x, Numbers)
    ranked = flag_setting(ordered, "ordered")
    return replace(factor, ordered=ranked, declared=factor.declared or (ranked and is_numeric))


def _ordered(
    memory: Memory, x: Value, levels: Value | None = None, labels: Value | None = None
) -> Value:
    return _factor(memory, x, levels, labels, TRUE)


def _relevel(memory: Memory, x: Value, ref: Value) -> Value:
    factor = categories(x)
    if not memory.learning:
        return factor
    if factor.ordered or len(chosen := settings(ref)) != 1:
        raise Unsuitable("relevel takes an unordered factor and one reference level")
    first, labels = label_of(chosen[0]), factor.labels
    if not isinstance(chosen[0], str):  # as in R, a number is a position
        place = whole_setting(ref, "ref", len(labels))
        if first in labels and labels[place - 1] != first:
            hint = f'write "{first}" for the level of that name, or "{labels[place - 1]}"'
            raise Unsuitable(f"ref = {first} could be a level or a position", hint)
        first = labels[place - 1]
    if first not in labels:
        hint = did_you_mean(first, labels) or f"the levels are {listing(labels)}"
        raise Unsuitable(f"'{first}' is not a level", hint)
    return factor.recoded((first, *(label for label in labels if label != first)))


def _with_contrast(memory: Memory, object: Value, contr: Value | None = None) -> Value:
    if contr is None:
        return categories(object)
    name = contr.removeprefix("contr.") if isinstance(contr, str) else None
    if name not in bases.CONTRAST_NAMES:
        raise Unsuitable(f"the contrast must be one of {_CONTRAST_CHOICES}")
    return replace(categories(object), contrast=name)


def _ifelse(memory: Memory, test: Value, yes: Value, no: Value) -> Value:
    condition = column_of_numbers(test)
    if isinstance(yes, Numbers) and isinstance(no, Numbers):
        values = np.where(condition != 0, numbers(yes), numbers(no))
        return Numbers(np.where(np.isnan(condition), np.nan, values), yes.logical and no.logical)

    def as_factor(value: Value) -> Categories:
        if is_column(value):
            return categories(value)
        if len(constant := settings(value)) != 1:
            raise Unsuitable("each branch must be a column or one value")
        return Categories(np.zeros(1, np.int32), (label_of(constant[0]),))

    branches = as_factor(yes), as_factor(no)
    labels = tuple(sorted({*branches[0].labels, *branches[1].labels}))
    codes = np.where(condition != 0, *(branch.recoded(labels).codes for branch in branches))
    return Categories(np.where(np.isnan(condition), -1, codes), labels)


FACTOR_MAKERS = ("factor", "as.factor", "ordered", "as.ordered", "relevel", "C")
_CONTRAST_CHOICES = ", ".join(f"contr.{name}" for name in bases.CONTRAST_NAMES)
_SAME_NAME = "exp sqrt abs sin cos tan log10 log2 log1p expm1 asin acos atan sinh cosh tanh"
_SAME_NAME += " asinh acosh atanh floor round sign"

TRANSFORMS: dict[str, Callable[..., Value]] = {
    **{name: _elementwise(getattr(np, name)) for name in _SAME_NAME.split()},
    "ceiling": _elementwise(np.ceil),
    "qlogis": _elementwise(lambda p: np.log(p) - np.log1p(-p)),
    "plogis": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "log": _log,
    "pmin": _pairwise(np.minimum),
    "pmax": _pairwise(np.maximum),
    "mean": _statistic(np.mean),
    "median": _statistic(np.median),
    "sd": _statistic(_sd),
    "min": _statistic(np.min),
    "max": _statistic(np.max),
    "I": lambda memory, x: x,
    "c": lambda memory, *items: [setting for item in items for setting in settings(item)],
    "as.numeric": _as_numeric,
    "scale": _scale,
    "center": lambda memory, x: _scale(memory, x, TRUE, FALSE),
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "factor": _factor,
    "as.factor": lambda memory, x: categories(x),
    "ordered": _ordered,
    "as.ordered": lambda memory, x: _ordered(memory, x),
    "relevel": _relevel,
    "C": _with_contrast,
    "ifelse": _ifelse,
}
