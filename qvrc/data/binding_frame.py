"""The variables of a model, evaluated over the rows that its policy for missing values keeps."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qvrc.data.language import Node, is_call, quote_name, walk
from qvrc.data.missing import MissingPolicy, describe_missing, incomplete
from qvrc.data.recipe import Part
from qvrc.data.recipe_lines import damaged
from qvrc.data.table import Column, Kind, Table
from qvrc.data.transforms import values as kinds
from qvrc.data.transforms.bases import CONTRASTS
from qvrc.data.transforms.evaluate import Evaluator, symbols
from qvrc.data.transforms.functions import FACTOR_MAKERS
from qvrc.data.transforms.values import Categories, Numbers, Unsuitable, Value, WrittenNumbers
from qvrc.errors import QvrcError, SourceError, did_you_mean, listing, notes


def columns_of(nodes: Iterable[Node], table: Table) -> list[str]:
    """The columns that these variables read, in order. The table may lack some."""
    available = set(table.names)
    return list(dict.fromkeys(s.name for node in nodes for s in symbols(node, available)))


def _imputed(column: str) -> str:
    """The key of a column's stand-in among the constants."""
    return f"impute({quote_name(column)})"


class Frame:
    """`table` has the rows that stay. Of these, `counted` are complete; the others are masked.

    While `learning`, transforms and factors fill `constants` and `levels`; afterwards they reuse
    them. As in R, a transform learns from all rows, before incomplete ones are dropped.
    """

    def __init__(
        self,
        table: Table,
        variables: Sequence[Node],
        policy: str,
        constants: dict[str, Any],
        levels: dict[str, tuple[str, ...]],
        *,
        learning: bool = False,
        imputable: Collection[str] = (),
    ) -> None:
        self.policy = MissingPolicy.named(policy)
        self.constants, self.levels, self.learning = constants, levels, learning
        self.nodes = {str(node): node for node in variables}
        self._whole = table
        self._available = set(table.names)
        self._values: dict[str, Value] = {}
        self._numbers: dict[str, np.ndarray] = {}
        self._factors: dict[str, Categories] = {}
        self._evaluate = Evaluator(self._column, constants, learning)
        self.columns = self._load()
        if self.policy is MissingPolicy.IMPUTE:
            self._learn_stand_ins(imputable)
        lacking = self._incomplete_rows()
        stays = self.policy is MissingPolicy.MASK or not lacking.any()
        self.kept = slice(None) if stays else np.flatnonzero(~lacking)
        self.table = table if stays else table.take(~lacking)
        self.n_rows = self.table.n_rows
        self.counted = ~lacking[self.kept]
        self._masked = np.flatnonzero(~self.counted)

    def value(self, variable: str) -> Value:
        """Over the whole table, with missing values."""
        if variable not in self._values:
            self._values[variable] = self._evaluate(self.nodes[variable])
        return self._values[variable]

    def is_factor(self, variable: str) -> bool:
        if not self.learning:
            return variable in self.levels
        value = self.value(variable)
        return isinstance(value, Categories) or isinstance(value, Numbers) and value.logical

    def error(self, variable: str, message: str, hint: str | None = None) -> QvrcError:
        """An error that points at the variable, if the user has just written it."""
        span = self.nodes[variable].span if self.learning else None
        return SourceError(message, span=span, hint=hint)

    def numbers(self, variable: str) -> np.ndarray:
        """Finite values, (N,) or (N, K). A constant is repeated."""
        if variable not in self._numbers:
            values = self._converted(variable, lambda value: kinds.numbers(value, basis=True))
            values = np.full(self.n_rows, values) if values.ndim == 0 else values[self.kept]
            bad = ~np.isfinite(values).reshape(self.n_rows, -1).all(axis=1)
            if (bad & self.counted).any():
                message = f"{variable} is not finite in {self.table.place(bad & self.counted)}"
                hint = "look there for a log or root of a value too low, or a division by zero"
                raise self.error(variable, message, hint)
            self._numbers[variable] = self.filled(values, bad)
        return self._numbers[variable]

    def vector(self, variable: str) -> np.ndarray:
        if (values := self.numbers(variable)).shape[1:] not in ((), (1,)):
            raise self.error(variable, f"{variable} has several columns, where one is needed")
        return values.reshape(-1)

    def categories(self, variable: str) -> Categories:
        """As a factor with whatever labels it has here."""
        found: Categories = self._converted(variable, kinds.categories)
        codes = found.codes[self.kept]
        if (bad := (codes < 0) & self.counted).any():
            raise self.error(variable, f"{variable} has no value in {self.table.place(bad)}")
        return replace(found, codes=self.filled(codes, codes < 0))

    def factor(self, variable: str) -> Categories:
        """As a factor with the levels that the program knows."""
        if variable not in self._factors:
            found = self.categories(variable)
            counted = replace(found, codes=self.of_counted(found.codes)).present()
            if self.learning:
                self.levels.setdefault(variable, counted)
            known = set(self.levels[variable])
            if unknown := [label for label in counted if label not in known]:
                raise unknown_levels(variable, unknown, self.levels[variable], self.table)
            found = found.recoded(self.levels[variable])
            self._factors[variable] = replace(
                found, codes=self.filled(found.codes, found.codes < 0)
            )
        return self._factors[variable]

    def product(self, parts: Sequence[Part], rows: slice = slice(None)) -> np.ndarray:
        """A column of a design matrix."""
        if not parts:
            return np.ones(len(range(self.n_rows)[rows]))
        result = self._part(parts[0], rows)
        for part in parts[1:]:
            with np.errstate(over="ignore"):
                result = result * self._part(part, rows)
        if len(parts) > 1 and not np.isfinite(result).all():
            label = ":".join(part.variable for part in parts)
            raise self.error(parts[0].variable, f"{label} overflows", "rescale its columns")
        return result

    def cells(self, variables: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
        """The combinations of labels that occur, the first variable slowest, and each row's."""
        codes = np.zeros(self.n_rows, np.int64)
        keys: list[tuple[str, ...]] = [()]
        for variable in variables:
            factor = self.factor(variable) if variable in self.levels else self.categories(variable)
            width = len(factor.labels)
            codes = codes * width + factor.codes
            if len(keys) * width > self.n_rows:
                found, codes = np.unique(codes, return_inverse=True)
            else:
                occurs = np.bincount(codes, minlength=len(keys) * width) > 0
                found, codes = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[codes]
            keys = [(*keys[at // width], factor.labels[at % width]) for at in found.tolist()]
        return codes, keys

    def of_counted(self, values: np.ndarray) -> np.ndarray:
        return values[self.counted] if self._masked.size else values

    def filled(self, values: np.ndarray, unusable: np.ndarray) -> np.ndarray:
        """Masked rows that have no usable value borrow that of the first complete row."""
        if not (rows := self._masked[unusable[self._masked]]).size:
            return values
        values = values.copy()
        values[rows] = values[np.argmax(self.counted)]
        return values

    def _part(self, part: Part, rows: slice) -> np.ndarray:
        if self.is_factor(part.variable):
            factor = self.factor(part.variable)
            size = len(factor.labels)
            if part.contrast is None and 0 <= part.column < size:
                return (factor.codes[rows] == part.column).astype(float)
            if part.contrast in CONTRASTS and 0 <= part.column < size - 1:
                try:
                    return CONTRASTS[part.contrast].column(size, part.column)[factor.codes[rows]]
                except Unsuitable as error:
                    message = f"in {part.variable}: {error}"
                    raise self.error(part.variable, message, error.hint) from None
        else:
            values = self.numbers(part.variable).reshape(self.n_rows, -1)
            if 0 <= part.column < values.shape[1]:
                return values[rows, part.column]
        raise damaged(f"{part.variable} has no column {part.column}")

    def _converted(self, variable: str, convert: Any) -> Any:
        try:
            return convert(self.value(variable))
        except Unsuitable as error:
            raise self.error(variable, f"in {variable}: {error}", error.hint) from None

    def _load(self) -> list[str]:
        for node in self.nodes.values() if self.learning else ():
            for symbol in symbols(node, self._available):
                if symbol.name not in self._available:
                    names = self._whole.names
                    hint = did_you_mean(symbol.name, names) or f"it has {listing(names, 12)}"
                    message = f"{self._whole.origin} has no column '{symbol.name}'"
                    raise SourceError(message, span=symbol.span, hint=hint)
        columns = columns_of(self.nodes.values(), self._whole)
        self._whole.load(columns)
        return columns

    def _column(self, name: str) -> Value | None:
        if name not in self._available:
            return None
        column, stand_in = self._whole.column(name), self._stand_in(name)
        if column.kind in (Kind.TEXT, Kind.FACTOR):
            return _labels(column, stand_in)
        if column.kind is Kind.LOGICAL:
            return Numbers(_numbers(column, stand_in), logical=True)
        return WrittenNumbers(lambda: _numbers(column, stand_in), lambda: _labels(column, stand_in))

    def _stand_in(self, name: str) -> float | str | None:
        stand_in = self.constants.get(_imputed(name))
        if not isinstance(stand_in, float | int | str | None):
            raise damaged(f"{_imputed(name)} is not a number or a label")
        return stand_in

    def _learn_stand_ins(self, imputable: Collection[str]) -> None:
        """The mean of numbers; the commonest label of anything that is used as a factor."""
        calls = (n for node in self.nodes.values() for n in walk(node))
        as_factors = set(columns_of((n for n in calls if is_call(n, *FACTOR_MAKERS)), self._whole))
        for name in imputable:
            column = self._whole.column(name)
            if column.missing.all():
                continue
            if column.kind is Kind.NUMBER and name not in as_factors:
                self.constants[_imputed(name)] = float(np.nanmean(column.numbers()))
            else:
                codes, labels = column.levels()
                self.constants[_imputed(name)] = labels[np.bincount(codes[codes >= 0]).argmax()]

    def _incomplete_rows(self) -> np.ndarray:
        table = self._whole
        filled = [name for name in self.columns if self._stand_in(name) is not None]
        for name in filled:
            if count := int(table.column(name).missing.sum()):
                stand_in = self._stand_in(name)
                shown = repr(stand_in) if isinstance(stand_in, str) else f"{stand_in:.6g}"
                notes.info("filled %s in '%s' with %s", _count(count, "missing value"), name, shown)
        needed = [name for name in self.columns if name not in filled]
        lacking = incomplete(table, needed)
        if not lacking.any():
            return lacking
        where = describe_missing(table, needed)
        if lacking.all():
            raise QvrcError(f"no row is complete; values are missing: {where}")
        if self.policy is MissingPolicy.RAISE:
            hint = "emit with --missing drop, impute or mask, or complete the table"
            raise QvrcError(f"values are missing: {where}", hint=hint)
        verb = "masked" if self.policy is MissingPolicy.MASK else "dropped"
        count = int(lacking.sum())
        notes.warning(
            "%s %s of %s; missing: %s", verb, _count(count, "row"), f"{table.n_rows:,}", where
        )
        return lacking


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _numbers(column: Column, stand_in: float | str | None) -> np.ndarray:
    values = column.numbers()
    if stand_in is None or not column.missing.any():
        return values
    try:
        number = float({"FALSE": 0, "TRUE": 1}.get(str(stand_in), stand_in))
    except ValueError:
        raise QvrcError(f"column '{column.name}' holds numbers, and once held labels") from None
    return np.where(column.missing, number, values)


def _labels(column: Column, stand_in: float | str | None) -> Categories:
    codes, labels = column.levels()
    if stand_in is not None and column.missing.any():
        label = kinds.label_of(stand_in)
        labels += [] if label in labels else [label]
        codes = np.where(codes < 0, labels.index(label), codes)
    # An unordered factor in the alphabet's order is what R and pandas make unasked.
    declared = column.kind is Kind.FACTOR and (column.ordered or labels != sorted(labels))
    return Categories(codes, tuple(labels), column.ordered, declared=declared)


def unknown_levels(
    variable: str, unknown: Sequence[str], known: Sequence[str], table: Table
) -> QvrcError:
    levels = "a level" if len(unknown) == 1 else "levels"
    again = "emit the program again from this table"
    near = did_you_mean(unknown[0], known)
    return QvrcError(
        f"{variable} has {levels} in {table.origin} that the program does not know: "
        + listing(map(repr, unknown)),
        hint=f"{near} If not, {again}" if near else again,
    )
