"""Columns of results as aligned text, CSV, JSON or Parquet."""

import io
import json
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import polars as pl

# Each column is an array of numbers, or an array or list of text.
Columns = Mapping[str, Any]

# A spreadsheet runs a cell that starts so, unless it is only a sign, a number or a cutpoint.
_FORMULA_START = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+-]([\d.]+([eE][+-]?\d+)?(\|-?[\d.]+)?)?$"


def to_frame(columns: Columns) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(
        [
            pl.Series(name, values, nan_to_null=True)
            if is_numeric(values)
            else pl.Series(name, list(values), pl.String)
            for name, values in columns.items()
        ]
    )


def beside(users: Columns, own: Columns) -> Columns:
    """The user's columns, then qvrc's. Where two share a name, the user's ends in `.data`."""
    renamed = {}
    for name, values in users.items():
        while name in own or name in renamed:
            name += ".data"
        renamed[name] = values
    return renamed | dict(own)


def from_frame(frame: pl.DataFrame) -> Columns:
    return {s.name: s.to_numpy() if s.dtype.is_numeric() else s.to_list() for s in frame}


def to_csv(frame: pl.DataFrame) -> str:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    import polars as pl

    def as_text(cells: pl.Expr) -> pl.Expr:
        runs = cells.str.contains(_FORMULA_START) & ~cells.str.contains(_HARMLESS)
        return pl.when(runs).then("'" + cells).otherwise(cells.replace("", None)).name.keep()

    header = pl.DataFrame({"name": frame.columns}).select(as_text(pl.col("name")))["name"]
    numbered = frame.rename({name: str(number) for number, name in enumerate(frame.columns)})
    names = pl.DataFrame([header.to_list()], orient="row").write_csv(include_header=False)
    return names + numbered.with_columns(as_text(pl.col(pl.String))).write_csv(include_header=False)


def to_json(frame: pl.DataFrame) -> str:
    """A list of rows, one a line. What is not finite is null."""
    rows = json.loads(frame.write_json())
    return "[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n"


def to_text(columns: Columns) -> str:
    """A table for reading: text to the left, numbers to the right."""
    from rich.cells import cell_len

    padded = []
    for name, cells in formatted(columns).items():
        cells = [printable(cell) for cell in (name, *cells)]
        widths = [cell_len(cell) for cell in cells]
        widest = max(widths)
        gaps = [" " * (widest - width) for width in widths]
        left, right = (gaps, cells) if is_numeric(columns[name]) else (cells, gaps)
        padded.append([a + b for a, b in zip(left, right, strict=True)])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*padded, strict=True))


def formatted(columns: Columns) -> dict[str, list[str]]:
    """Every cell as text. Estimates show the digits that their row's `sd` warrants."""
    cells = {}
    for name, values in columns.items():
        if not is_numeric(values):
            cells[name] = [cell or "" for cell in values]
        elif values.dtype.kind != "f":
            cells[name] = [str(value) for value in values]
        elif name in ("observed", "mean", "sd") or _is_quantile(name):
            cells[name] = list(map(_estimate, values, columns.get("sd", values), strict=True))
        else:
            pattern = next((p for start, p in _PATTERNS if name.startswith(start)), ".4g")
            cells[name] = ["" if math.isnan(value) else format(value, pattern) for value in values]
    return cells


def encode(frame: pl.DataFrame, form: str) -> bytes:
    """The content of a table, csv, json or parquet file."""
    if form == "parquet":
        frame.write_parquet(content := io.BytesIO())
        return content.getvalue()
    if form == "table":
        return to_text(from_frame(frame)).encode()
    return (to_json(frame) if form == "json" else to_csv(frame)).encode()


def printable(text: str) -> str:
    """Control characters spelled out, so that a label cannot move the cursor."""
    return text if text.isprintable() else repr(text)[1:-1]


def is_numeric(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


_PATTERNS = (
    (("ess_",), ".0f"),
    (("elpd", "se_", "p_loo"), ".1f"),
    (("rhat", "probability", "p_value", "weight"), ".3f"),
    (("pareto_k", "max_k", "sensitivity_"), ".2f"),
)


def _is_quantile(name: str) -> bool:
    return name.startswith("q") and name[1:2].isdigit()


def _estimate(value: float, spread: float) -> str:
    if math.isnan(value):
        return ""
    if not (math.isfinite(spread) and spread):
        return f"{value:.4g}"
    decimals = max(0, 1 - math.floor(math.log10(abs(spread)) - 0.3))
    return f"{value:.{decimals}f}" if decimals < 7 and abs(value) < 1e12 else f"{value:.3e}"
