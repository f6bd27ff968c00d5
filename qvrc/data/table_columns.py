"""One column of a table: what kind of thing it holds, as numbers and as levels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property

import numpy as np
import polars as pl

from qvrc.data.table_cells import FALSE, TRUE, why_not_a_number
from qvrc.errors import QvrcError, listing, notes

Rows = Sequence[int] | np.ndarray

# Past this many distinct fractions a column is a measurement, and its spelling is not stored.
_MOST_SPELLINGS = 10_000


class Kind(Enum):
    NUMBER = "number"
    LOGICAL = "logical"
    TEXT = "text"
    FACTOR = "factor"  # text whose levels came with an order of their own


@dataclass(frozen=True)
class StoredColumn:
    """A column in plain NumPy: `values` are codes into `labels` (-1 if missing), else numbers."""

    kind: str
    values: np.ndarray
    labels: tuple[str, ...] | None = None
    ordered: bool = False


@dataclass(frozen=True, eq=False)
class Column:
    """`cells` are as written (null if missing), and `values` are the numbers that they spell.

    A column that is meant as numbers but has a date or a stray word among them is of kind NUMBER:
    it can label groups, and asking for its numbers is an error that names the cell.
    """

    name: str
    kind: Kind
    cells: pl.Series
    values: pl.Series | None = None
    ordered: bool = False
    place: Callable[[Rows], str] = lambda rows: f"row {rows[0] + 1}"

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def missing(self) -> np.ndarray:
        return self.cells.is_null().to_numpy()

    @property
    def declared_levels(self) -> list[str]:
        """A factor's levels, those that no row has included."""
        dtype = self.cells.dtype
        return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else self.levels()[1]

    def numbers(self) -> np.ndarray:
        """Finite float64 values, NaN where missing. The array may be read-only."""
        if self.values is None:
            raise QvrcError(
                f"column '{self.name}' holds labels ({listing(map(repr, self.levels()[1]), 3)}), "
                "but numbers are needed here"
            )
        numbers = self.values.cast(pl.Float64).to_numpy()
        bad = np.flatnonzero(~(np.isfinite(numbers) | self.missing))
        if len(bad):
            cell = str(self.cells[int(bad[0])])
            cause, hint = why_not_a_number(cell, self.name)
            others = f" (and {len(bad) - 1:,} more like it)" if len(bad) > 1 else ""
            raise QvrcError(
                f"column '{self.name}' has {cell[:60]!r} in {self.place(bad[:1])}{others}, {cause}",
                hint=hint,
            )
        return numbers

    def levels(self) -> tuple[np.ndarray, list[str]]:
        """Each row's code (-1 if missing) and the labels that occur.

        A factor keeps its own order; numbers are sorted by value and text by code point.
        """
        codes, labels, alike = self._levels
        while alike:
            notes.warning(alike.pop())
        return codes, list(labels)

    @cached_property
    def _levels(self) -> tuple[np.ndarray, list[str], list[str]]:
        distinct = self.cells.drop_nulls().unique().sort()
        if self.cells.dtype.is_numeric():
            codes = distinct.search_sorted(self.cells).cast(pl.Int32).to_numpy()
            return np.where(self.missing, -1, codes), list(map(_number_label, distinct)), []
        written = distinct.cast(pl.String).to_list()
        labels = ordered = written
        if self.kind is Kind.LOGICAL:
            labels = ["TRUE" if cell in TRUE else "FALSE" for cell in written]
            ordered = sorted(set(labels))
        elif self.kind is Kind.TEXT:
            labels = [unicodedata.normalize("NFC", cell) for cell in written]
            ordered = sorted(set(labels))
        elif self.kind is Kind.NUMBER:
            labels = list(map(written_label, written))
            ordered = sorted(set(labels), key=_by_value)
        position = {label: code for code, label in enumerate(ordered)}
        recode = np.array([position[label] for label in labels] + [-1], dtype=np.int32)
        text = self.cells.cast(pl.String) if self.cells.dtype == pl.Boolean else self.cells
        physical = text.cast(pl.Enum(written)).to_physical().cast(pl.Int32).fill_null(-1)
        return recode[physical.to_numpy()], ordered, self._lookalikes(ordered)

    def _lookalikes(self, labels: list[str]) -> list[str]:
        """A warning if labels that are kept apart may be one label written two ways."""
        spellings = defaultdict(list)
        for label in labels:
            folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
            unparsed, value, _ = _by_value(label) if self.kind is Kind.NUMBER else (True, 0, "")
            spellings[folded if unparsed or abs(value) > 2**53 else value].append(repr(label))
        alike = [" and ".join(same) for same in spellings.values() if len(same) > 1]
        how = "are the same number" if self.kind is Kind.NUMBER else "differ only in case or form"
        message = f"in column '{self.name}', {listing(alike, 3)} {how}, and are separate levels"
        return [message] if alike else []

    def take(self, rows: np.ndarray, place: Callable[[Rows], str]) -> Column:
        cells = self.cells.gather(rows)
        if self.values is None or self.values is self.cells:
            values = None if self.values is None else cells
        else:
            values = self.values.gather(rows)
        return replace(self, cells=cells, values=values, place=place)

    def stored(self) -> StoredColumn:
        if self.kind is Kind.NUMBER and self.values is not None and not self._spelling_matters():
            return StoredColumn(self.kind.value, self.values.to_numpy())
        codes, labels, _ = self._levels
        if self.kind is Kind.FACTOR:
            codes = self.cells.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
            labels = self.declared_levels
        return StoredColumn(self.kind.value, codes, tuple(labels), self.ordered)

    def _spelling_matters(self) -> bool:
        """Whether the numbers alone would give other labels, as 7 does for `007`."""
        assert self.values is not None
        if self.cells.dtype.is_numeric():
            return False
        if self.values.null_count() > self.cells.null_count():
            return True
        distinct = self.values.drop_nulls().unique().sort()
        if len(distinct) > _MOST_SPELLINGS and (distinct != distinct.floor()).any():
            return False
        return self._levels[1] != list(map(_number_label, distinct))

    @classmethod
    def restored(cls, name: str, stored: StoredColumn) -> Column:
        kind = Kind(stored.kind)
        if stored.labels is None:
            numbers = pl.Series(np.asarray(stored.values), nan_to_null=True)
            return cls(name, kind, numbers, numbers)
        codes = pl.Series(np.asarray(stored.values)).cast(pl.UInt32, strict=False)
        cells = pl.Series(list(stored.labels), dtype=pl.String).gather(codes)
        if kind is Kind.FACTOR:
            return cls(name, kind, cells.cast(pl.Enum(stored.labels)), None, bool(stored.ordered))
        values = {
            Kind.NUMBER: cells.cast(pl.Float64, strict=False),
            Kind.LOGICAL: cells.is_in(TRUE),
        }
        return cls(name, kind, cells, values.get(kind))


def logical_values(cells: pl.Series) -> pl.Series | None:
    """Text as truth values, if that is all it holds."""
    return cells.is_in(TRUE) if cells.drop_nulls().is_in(TRUE + FALSE).all() else None


def _number_label(value: float) -> str:
    return str(int(value)) if abs(value) < 1e20 and value == int(value) else repr(value)


def written_label(cell: str) -> str:
    """A number's label is its text, except that pandas' `7.0` and R's `1e+05` are whole numbers."""
    if re.fullmatch(r"\d(\.\d+)?e\+[01]\d", cell):
        return _number_label(float(cell))
    whole = re.fullmatch(r"(-?\d+)\.0+", cell)
    return whole[1] if whole else cell


def _by_value(label: str) -> tuple[bool, float, str]:
    try:
        value = float(label)
    except ValueError:
        return True, 0.0, label
    return (False, value, label) if value == value else (True, 0.0, label)
