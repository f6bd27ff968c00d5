"""A table from a file, a pipe or a frame. Only the columns that are asked for are typed."""

import gzip
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from qvrc.data.table_columns import Column, Kind, Rows, StoredColumn
from qvrc.data.table_frames import Typed, read_frame, read_parquet
from qvrc.data.table_text import read_delimited
from qvrc.errors import QvrcError, did_you_mean, listing
from qvrc.files import origin as origin_of

__all__ = ["Column", "Kind", "StoredColumn", "Table", "read_table", "read_text"]

_PARQUET, _GZIP = b"PAR1", b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Source(Protocol):
    @property
    def header(self) -> list[str]: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def lines(self) -> np.ndarray | None: ...
    def read(self, positions: Sequence[int], /) -> list[Column]: ...


class Table:
    """Named columns of one length. `names` leaves out unnamed columns, such as R's row names."""

    def __init__(self, source: Source, origin: str, rows: np.ndarray | None = None) -> None:
        self.origin = origin
        self.encoding: str | None = None  # as given, for the files that go with it
        self.n_rows = source.n_rows if rows is None else len(rows)
        self._source = source
        self._rows = rows
        self._positions = {name: p for p, name in reversed(list(enumerate(source.header)))}
        self._counts = Counter(source.header)
        self.names = [name for name in self._counts if name]
        self._whole: dict[str, Column] = {}  # shared with every table taken from this one
        self._columns: dict[str, Column] = {}

    def load(self, names: Iterable[str]) -> None:
        """Read several columns in one pass."""
        wanted = [name for name in dict.fromkeys(names) if name not in self._whole]
        positions = [self._position(name) for name in wanted]
        if positions:
            self._whole.update(zip(wanted, self._source.read(positions), strict=True))

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self.load([name])
            self._columns[name] = self._own(self._whole[name])
        return self._columns[name]

    def row_names(self) -> Column | None:
        """The first unnamed column, where R and pandas put row names."""
        if "" not in self._positions:
            return None
        return self._own(replace(self._source.read([self._positions[""]])[0], name="row names"))

    def take(self, rows: Rows) -> Table:
        """The rows at these positions, or where this mask is true. Messages keep their places."""
        chosen = np.asarray(rows)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        taken = Table(self._source, self.origin, self.source_rows(chosen))
        taken._whole, taken.encoding = self._whole, self.encoding
        return taken

    def source_rows(self, rows: Rows) -> np.ndarray:
        """Where these rows were, from 0, before any were dropped."""
        return np.asarray(rows) if self._rows is None else self._rows[np.asarray(rows)]

    def place(self, rows: Rows) -> str:
        """Rows (positions or a mask) in the user's words: `rows 2, 5 (lines 3, 6) of a.csv`."""
        chosen = np.asarray(rows)
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        shown = self.source_rows(chosen[:8])
        s = "s" if len(chosen) > 1 else ""
        more = f" and {len(chosen) - len(shown):,} more" if len(chosen) > len(shown) else ""
        lines = self._source.lines
        in_file = "" if lines is None else f" (line{s} {listing(lines[shown])})"
        return f"row{s} {listing(shown + 1)}{in_file}{more} of {self.origin}"

    def to_arrays(self, names: Iterable[str]) -> dict[str, StoredColumn]:
        return {name: self.column(name).stored() for name in names}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, StoredColumn], origin: str = "the table") -> Table:
        columns = [Column.restored(name, stored) for name, stored in arrays.items()]
        n_rows = len(columns[0]) if columns else 0
        return cls(Typed(list(arrays), n_rows, lambda ps: [columns[p] for p in ps]), origin)

    def _own(self, column: Column) -> Column:
        if self._rows is None:
            return replace(column, place=self.place)
        return column.take(self._rows, self.place)

    def _position(self, name: str) -> int:
        if not name or name not in self._positions:
            raise QvrcError(
                f"{self.origin} has no column '{name}'",
                hint=did_you_mean(name, self.names) or f"its columns are {listing(self.names, 12)}",
            )
        if self._counts[name] > 1:
            raise QvrcError(
                f"{self.origin} has duplicate headers: {self._counts[name]} columns are named "
                f"'{name}'",
                hint="rename or remove all but one",
            )
        return self._positions[name]


def read_table(source: Any, encoding: str | None = None, origin: str = "the table") -> Table:
    """A table from a path, `-`, or a polars, pandas or Arrow frame, which is called `origin`."""
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        table = Table(_read_file(source, encoding), origin_of(source))
        table.encoding = encoding
    else:
        table = Table(read_frame(source), origin)
    if not table.n_rows:
        raise QvrcError(f"{table.origin} is empty: it has no rows")
    return table


def read_text(path: str | os.PathLike, encoding: str | None = None) -> str:
    """The text of a file or a pipe, which may be gzipped."""
    return _decode(_read_bytes(path), encoding, origin_of(path))


def _read_file(path: str | os.PathLike, encoding: str | None) -> Source:
    origin = origin_of(path)
    if path != "-" and os.path.isfile(path) and _read_bytes(path, len(_PARQUET)) == _PARQUET:
        return read_parquet(Path(path).absolute(), origin)
    content = _read_bytes(path)
    if content.startswith(_PARQUET) and content.endswith(_PARQUET):
        return read_parquet(content, origin)
    if content.startswith(_WORKBOOKS):
        raise QvrcError(
            f"{origin} is a workbook or a zip archive", hint="save the sheet as CSV or Parquet"
        )
    return read_delimited(_decode(content, encoding, origin), origin)


def _read_bytes(path: str | os.PathLike, size: int = -1) -> bytes:
    try:
        if path == "-":
            content = sys.stdin.buffer.read()
        else:
            with open(path, "rb") as file:
                content = file.read(size)
        return gzip.decompress(content) if size < 0 and content.startswith(_GZIP) else content
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise QvrcError(f"cannot read {origin_of(path)}: {cause}") from None


def _decode(content: bytes, encoding: str | None, origin: str) -> str:
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise QvrcError(
            f"unknown encoding '{encoding}'", hint="try utf-8, cp1252, latin-1 or utf-16"
        ) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise QvrcError(
            f"line {line} of {origin} is not {encoding or 'UTF-8'} text",
            hint="give the file's encoding, as in --encoding cp1252 or --encoding utf-16",
        ) from None
