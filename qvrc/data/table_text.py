"""Delimited text as people save it: find the separator and the header, and check every row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import polars as pl

from qvrc.data.table_cells import MISSING, decimal_marks, meant_as_numbers, read_numbers
from qvrc.data.table_columns import Column, Kind, logical_values
from qvrc.errors import QvrcError, listing, notes

_SEPARATORS = "\t;,|"  # a tie goes to the earlier one
_SAMPLE = 200  # records that decide the layout
_CHUNK = 100_000  # records split at once
_JOINT = "\0"  # between the cells of a record, once its quoting is undone
_PADDING = " \t\n\u00a0\u200b\u202f\u3000\ufeff\x1a"
_TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Delimited:
    """The rows of a text table, not yet split into cells. `lines` are their line numbers."""

    header: list[str]
    records: pl.Series
    lines: np.ndarray
    separator: str

    @property
    def n_rows(self) -> int:
        return len(self.records)

    def read(self, positions: Sequence[int]) -> list[Column]:
        pick = [pl.col("cells").list.get(p, null_on_oob=True).alias(str(p)) for p in positions]
        frame = pl.concat(
            self.records.slice(start, _CHUNK).str.split(_JOINT).to_frame("cells").select(pick)
            for start in range(0, self.n_rows, _CHUNK)
        )
        return [self._typed(self.header[p], frame[str(p)]) for p in positions]

    @cached_property
    def _marks(self) -> str:
        """The file's decimal marks: those its first rows show, else the separator's usual one."""
        cells = pl.Series(_JOINT.join(self.records.head(_SAMPLE)).split(_JOINT))
        shown = decimal_marks(cells.str.strip_chars(_PADDING))
        return "." if self.separator == "," else shown or ("," if self.separator == ";" else ".")

    def _typed(self, name: str, raw: pl.Series) -> Column:
        cells = raw.str.strip_chars(_PADDING)
        cells = cells.set(cells.is_in(MISSING).fill_null(False), None)
        pointed, values = read_numbers(cells, self._marks)
        if values.null_count() > cells.null_count():
            truth = logical_values(cells)
            if truth is not None:
                # A lone F or T is as likely a sex or a treatment as a truth value.
                lone = cells.drop_nulls().unique().to_list() in (["F"], ["T"])
                return Column(name, Kind.TEXT if lone else Kind.LOGICAL, cells, truth)
            if 2 * values.count() <= cells.count() and not meant_as_numbers(cells, written=True):
                return Column(name, Kind.TEXT, cells)
        return Column(
            name, Kind.NUMBER, pointed.set(values.is_nan().fill_null(False), None), values
        )


def read_delimited(text: str, origin: str) -> Delimited:
    if _JOINT in text:
        raise QvrcError(
            f"{origin} is not UTF-8 text: it holds NUL characters",
            hint="give its encoding, as in --encoding utf-16-le, or save it as CSV",
        )
    csv.field_size_limit(2**31 - 1)
    separator = _separator(text)
    records = _records(text, separator)
    breaks = records.str.count_matches("\n", literal=True).to_numpy().astype(np.int64)
    if breaks.any():
        _check_quotes(text, separator, origin)
    lines = np.arange(1, len(records) + 1) + np.cumsum(breaks) - breaks
    filled = records.str.contains(f"[^{_PADDING}\\x00]")
    records, lines = records.filter(filled), lines[filled.to_numpy()]
    if records.is_empty():
        raise QvrcError(f"{origin} is empty", hint="a table needs a header line and rows")
    sample = [_cells(record) for record in records.head(_SAMPLE)]
    start = _header_position(sample, lines)
    if start:
        notes.info(f"{origin}: the header is on line {lines[start]}; skipped what is above it")
    header, records, lines = sample[start], records[start + 1 :], lines[start + 1 :]
    if records.is_empty():
        raise QvrcError(f"{origin} has a header but no rows")
    if _has_bare_row_names(header, records):
        notes.info(f"{origin}: each row has one more cell than the header, read as its row name")
        header = ["", *header]
    _check_rows(header, records, lines, origin)
    return Delimited(header, records, lines, separator)


def _lines(text: str) -> Iterator[str]:
    """The text's lines, a block at a time: one StringIO of it all takes four bytes a character."""

    def blocks() -> Iterator[io.StringIO]:
        start = 0
        while start < len(text):
            end = text.find("\n", start + 2**20) + 1 or len(text)
            yield io.StringIO(text[start:end], newline=None)
            start = end

    return chain.from_iterable(blocks())


def _reader(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)


def _records(text: str, separator: str) -> pl.Series:
    joined = map(_JOINT.join, _reader(text, separator))
    chunks = iter(lambda: list(islice(joined, _CHUNK)), [])
    return pl.concat([pl.Series(dtype=pl.String), *map(pl.Series, chunks)])


def _cells(record: str) -> list[str]:
    return [cell.strip(_PADDING) for cell in record.split(_JOINT)]


def _separator(text: str) -> str:
    """The separator that gives the most records one width; spaces only if nothing else does."""

    def steadiness(separator: str) -> float:
        rows = [row for row in islice(_reader(text[: 2**22], separator), _SAMPLE) if any(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        steady = max(widths.values(), default=0)
        return steady if 2 * widths.total() >= len(rows) else 0

    best = max(_SEPARATORS, key=steadiness)
    if steadiness(best):
        return best
    first = next((row for row in _reader(text[: 2**22], " ") if row), [])
    return " " if len(first) > 1 and steadiness(" ") else ","


def _check_quotes(text: str, separator: str, origin: str) -> None:
    """A cell that spans lines must be properly quoted, or a stray quote has swallowed rows."""
    tight = re.sub(f'" +(?=[{separator}\r\n])', '"', text)
    reader = csv.reader(_lines(tight), delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for _ in reader:
            line = reader.line_num + 1
    except csv.Error:
        raise QvrcError(
            f"line {line} of {origin} opens a quote that does not close at the end of a cell",
            hint='close it, and write a quote inside a quoted cell as ""',
        ) from None


def _header_position(sample: list[list[str]], lines: np.ndarray) -> int:
    """The first record that is about as full as the rows. Titles and comments are sparser."""
    counts = [sum(map(bool, cells)) for cells in sample]
    usual = max(reversed(counts), key=Counter(counts).__getitem__)
    for position, (cells, count) in enumerate(zip(sample[:-1], counts, strict=False)):
        below = sample[position + 1]
        if cells[0].startswith("#") and (count < usual or below[0].startswith("#")):
            continue
        if count < usual and lines[position + 1] > lines[position] + 1:
            continue
        if (
            count > max(usual / 2, 1)
            or count >= usual
            or (cells[-1] and len(cells) == len(below) > 1)
        ):
            return position
    return 0


def _has_bare_row_names(header: list[str], records: pl.Series) -> bool:
    """R's write.table puts a distinct name before each row, and nothing above the names."""
    if len(_cells(records[0])) != len(header) + 1:
        return False
    widths = records.str.count_matches(_JOINT, literal=True) + 1
    if (widths != len(header) + 1).any() or records.str.ends_with(_JOINT).all():
        return False
    names = records.str.extract(r"^([^\x00]*)")
    return names.n_unique() == len(records) and not names.str.contains(r"^-?\d*[.,]\d+$").any()


def _check_rows(header: list[str], records: pl.Series, lines: np.ndarray, origin: str) -> None:
    named = max(position for position, name in enumerate(header) if name) + 1
    widths = records.str.count_matches(_JOINT, literal=True).to_numpy().astype(np.int64) + 1
    ragged = widths < named
    if (widths > named).any():
        # A separator may end every row, but one row that is longer than the rest has shifted.
        spare = records.str.strip_chars_end(_JOINT + _PADDING)
        ragged |= spare.str.count_matches(_JOINT, literal=True).to_numpy() >= len(header)
        ragged |= widths > max(len(header), np.bincount(widths).argmax())
    if ragged.any():
        first, *others = np.flatnonzero(ragged)
        also = f" (so do lines {listing(lines[others], 4)})" if others else ""
        raise QvrcError(
            f"line {lines[first]} of {origin} has {widths[first]} cells where the header has "
            f"{len(header)}: the row is ragged{also}",
            hint="give each row one cell a column, quote cells that hold the separator, "
            "and remove notes below the table",
        )
    pattern = f"[{_PADDING}]*"
    suspects = records.str.contains(header[named - 1], literal=True).arg_true()
    bare = records.gather(suspects).str.replace_all(f"{pattern}(^|\\x00|$){pattern}", "$1")
    for row in suspects.filter(bare == _JOINT.join(header)).head(1) if named > 1 else ():
        raise QvrcError(f"line {lines[row]} of {origin} repeats the header", hint="remove it")
    label = next(cell for cell in _cells(records[-1]) if cell)
    if _TOTAL.fullmatch(label) and records.str.contains(label, literal=True).sum() == 1:
        raise QvrcError(
            f"line {lines[-1]} of {origin} starts with '{label}', like a summary of the rows above",
            hint="remove it; if it is an observation, move it up",
        )
