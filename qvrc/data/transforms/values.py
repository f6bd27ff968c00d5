"""The values of expressions: numbers, categories, and the constants that configure a transform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


class Unsuitable(Exception):
    """A transform cannot take its arguments. The evaluator adds the place in the formula."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class Numbers:
    """A scalar, a vector (N,) or a basis (N, K); NaN where missing. Logical values are 0 and 1."""

    def __init__(self, values: np.ndarray, logical: bool = False) -> None:
        self.values, self.logical = values, logical


class WrittenNumbers(Numbers):
    """A bare column. As a factor it keeps its spelling, so that 007 and 7 stay apart.

    Its numbers are read on demand, since labels such as 10b may stand among them.
    """

    def __init__(self, read: Callable[[], np.ndarray], labelled: Callable[[], Categories]) -> None:
        self._read, self.labelled, self.logical = read, labelled, False

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        return self._read()


@dataclass(frozen=True)
class Categories:
    """A factor. Its codes are -1 where missing."""

    codes: np.ndarray
    labels: tuple[str, ...]
    ordered: bool = False
    contrast: str | None = None
    declared: bool = False  # someone chose the order of the labels; it is not just sorted

    def recoded(self, labels: Sequence[str]) -> Categories:
        """The same values under other labels; one that is not among them becomes missing."""
        if tuple(labels) == self.labels:
            return self
        position = {label: code for code, label in enumerate(labels)}
        lookup = np.array([position.get(label, -1) for label in self.labels] + [-1], np.int32)
        return replace(self, codes=lookup[self.codes], labels=tuple(labels))

    def present(self) -> tuple[str, ...]:
        """The labels that occur."""
        seen = np.zeros(len(self.labels) + 1, bool)
        seen[self.codes] = True
        return tuple(label for label, found in zip(self.labels, seen, strict=False) if found)


Setting = float | str | bool
Value = Numbers | Categories | str | list[Setting]


def label_of(value: Setting) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    return value if isinstance(value, str) else f"{value + 0.0:.15g}"


def numbers(value: Value, basis: bool = False) -> np.ndarray:
    if isinstance(value, Categories):
        hint = "a column of text is a factor; compare it with ==, or use it as a term of its own"
        raise Unsuitable("this needs numbers, and is given a factor", hint)
    if not isinstance(value, Numbers) or (value.values.ndim == 2 and not basis):
        raise Unsuitable("this needs one column of numbers")
    return value.values


def column_of_numbers(value: Value, basis: bool = False) -> np.ndarray:
    if (values := numbers(value, basis)).ndim == 0:
        raise Unsuitable("this needs a column, and is given one number")
    return values


def categories(value: Value) -> Categories:
    """R's `as.factor`."""
    if isinstance(value, Categories):
        return value
    if isinstance(value, WrittenNumbers):
        return value.labelled()
    values = column_of_numbers(value)
    assert isinstance(value, Numbers)
    if value.logical:
        return Categories(np.nan_to_num(values, nan=-1).astype(np.int32), ("FALSE", "TRUE"))
    distinct = np.unique(values[np.isfinite(values)])
    codes = np.where(np.isfinite(values), np.searchsorted(distinct, values), -1)
    labels = tuple(map(label_of, distinct.tolist()))
    return Categories(codes, labels).recoded(tuple(dict.fromkeys(labels)))


def is_column(value: Value) -> bool:
    if isinstance(value, Categories | WrittenNumbers):
        return True
    return isinstance(value, Numbers) and value.values.ndim > 0


def settings(value: Value) -> list[Setting]:
    """A constant, or a `c(...)` of constants, as a list."""
    if isinstance(value, Numbers) and value.values.ndim == 0:
        return [bool(value.values) if value.logical else float(value.values)]
    if isinstance(value, Numbers | Categories):
        raise Unsuitable("a column is given where a constant belongs")
    return [value] if isinstance(value, str) else value


def real_settings(value: Value, name: str) -> list[float]:
    items = [item for item in settings(value) if not isinstance(item, str) and np.isfinite(item)]
    if len(items) != len(settings(value)):
        raise Unsuitable(f"'{name}' must hold finite numbers")
    return [float(item) for item in items]


def whole_setting(value: Value, name: str, most: int) -> int:
    items = real_settings(value, name)
    if len(items) != 1 or not items[0].is_integer() or not 1 <= items[0] <= most:
        raise Unsuitable(f"'{name}' must be a whole number from 1 to {most}")
    return int(items[0])


def flag_setting(value: Value, name: str) -> bool:
    items = settings(value)
    if len(items) != 1 or items[0] not in (0, 1):
        raise Unsuitable(f"'{name}' must be TRUE or FALSE")
    return bool(items[0])


def scalar(value: float | bool) -> Numbers:
    return Numbers(np.array(float(value)), isinstance(value, bool))


TRUE, FALSE = scalar(True), scalar(False)
