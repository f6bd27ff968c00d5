"""Tables whose columns come with types: Parquet files, and polars, pandas and Arrow frames."""

import io
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from qvrc.data.table_cells import meant_as_numbers
from qvrc.data.table_columns import Column, Kind
from qvrc.errors import QvrcError

_PANDAS_INDEX = "__index_level_0__"


@dataclass(frozen=True)
class Typed:
    header: list[str]
    n_rows: int
    read: Callable[[Sequence[int]], list[Column]]
    lines: None = None


def read_parquet(file: Path | bytes, origin: str) -> Typed:
    def guarded(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (pl.exceptions.PolarsError, OSError, ValueError) as error:
            raise QvrcError(f"cannot read {origin} as Parquet: {error}") from None

    frame = guarded(lambda: pl.scan_parquet(file, glob=False))
    schema = guarded(frame.collect_schema)
    header = schema.names()

    def read(positions: Sequence[int]) -> list[Column]:
        # polars forgets the order of a dictionary's levels; pyarrow keeps it.
        plain = [p for p in positions if schema[header[p]] != pl.Categorical]
        loaded = frame.select(pl.nth(plain)).collect() if plain else pl.DataFrame()
        return [
            from_polars(header[p], loaded[header[p]]) if p in plain else _factor(file, header[p])
            for p in positions
        ]

    n_rows = guarded(lambda: frame.select(pl.len()).collect().item())
    shown = ["" if name == _PANDAS_INDEX else name for name in header]
    return Typed(shown, n_rows, lambda positions: guarded(lambda: read(positions)))


def _factor(file: Path | bytes, name: str) -> Column:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(io.BytesIO(file) if isinstance(file, bytes) else file) as f:
        table = f.read([name])
    return _from_arrow(name, table.column(name), table.schema.field(name).metadata)


def read_frame(frame: Any) -> Typed:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, Mapping):
        try:
            frame = pl.DataFrame(dict(frame), strict=False)
        except pl.exceptions.PolarsError as error:
            raise QvrcError(f"the columns do not make a table: {error}") from None
    if isinstance(frame, pl.DataFrame):
        return _typed(frame.columns, len(frame), lambda name, p: from_polars(name, frame[:, p]))
    if "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame):
        # The index comes last and unnamed, like the row names of a file.
        parts = [*(series for _, series in frame.items()), frame.index.to_series()]
        header = [*map(str, frame.columns), ""]
        return _typed(header, len(frame), lambda name, p: _from_pandas(name, parts[p]))
    if not hasattr(frame, "__arrow_c_stream__"):
        raise QvrcError(
            f"a {type(frame).__name__} is not a table",
            hint="give a path, or a polars, pandas or Arrow frame",
        )
    import pyarrow

    table = pyarrow.table(frame)
    return _typed(
        table.column_names,
        len(table),
        lambda name, p: _from_arrow(name, table.column(p), table.field(p).metadata),
    )


def _typed(header: list[str], n_rows: int, column: Callable[[str, int], Column]) -> Typed:
    return Typed(header, n_rows, lambda positions: [column(header[p], p) for p in positions])


def _from_pandas(name: str, series: Any) -> Column:
    import pyarrow

    try:
        array = pyarrow.array(series, from_pandas=True)
    except pyarrow.ArrowException:  # objects of several types
        array = pyarrow.array(series.astype("string"), from_pandas=True)
    return _from_arrow(name, pyarrow.chunked_array(array if hasattr(array, "chunks") else [array]))


def _from_arrow(name: str, array: Any, metadata: Mapping[bytes, bytes] | None = None) -> Column:
    # The dictionary of a polars Categorical is in no meaningful order.
    unordered = any(key.startswith(b"_PL_CATEGORICAL") for key in metadata or ())
    if unordered or not hasattr(array.type, "index_type"):
        return from_polars(name, pl.Series(array))
    array = array.combine_chunks()
    levels = from_polars(name, pl.Series(array.dictionary))
    codes, labels = levels.levels()
    declared = pl.Series([labels[code] if code >= 0 else None for code in codes], dtype=pl.String)
    factor = declared.cast(pl.Enum(declared.drop_nulls().unique(maintain_order=True)))
    cells = factor.gather(pl.Series(array.indices))
    return Column(name, Kind.FACTOR, cells, ordered=array.type.ordered)


def from_polars(name: str, cells: pl.Series) -> Column:
    dtype = cells.dtype
    if dtype == pl.Enum:
        return Column(name, Kind.FACTOR, cells)
    if dtype == pl.Boolean:
        return Column(name, Kind.LOGICAL, cells, cells)
    if dtype.is_numeric() or dtype == pl.Null:
        numbers = cells if dtype.is_integer() else cells.cast(pl.Float64).fill_nan(None)
        return Column(name, Kind.NUMBER, numbers, numbers)
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Duration):
        raise QvrcError(
            f"column '{name}' is of type {dtype}", hint="store it as numbers or as text"
        )
    cells = cells.cast(pl.String)
    if dtype.is_temporal() or (dtype == pl.String and meant_as_numbers(cells, written=False)):
        return Column(name, Kind.NUMBER, cells, pl.Series(dtype=pl.Float64).clear(len(cells)))
    return Column(name, Kind.TEXT, cells)
