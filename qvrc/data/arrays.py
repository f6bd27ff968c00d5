"""Named arrays of numbers that come from, or go to, somewhere other than the table."""

import io
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qvrc import files
from qvrc.errors import QvrcError

_NUMBER = r"[-+]?[\d.]+([eE][-+]?\d+)?"
_NUMBERS = re.compile(rf"\s*{_NUMBER}([,\s]+{_NUMBER})*\s*")


def to_numbers(name: str, value: Any) -> np.ndarray:
    """Anything array-like, as an array of whole or real numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise QvrcError(f"the rows of '{name}' differ in length") from None
    if array.dtype.kind not in "biuf":
        raise QvrcError(f"'{name}' holds something other than numbers")
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def read_numbers(name: str, path: files.PathLike) -> np.ndarray:
    """An input from .npy, .npz, bare rows of numbers, or a table: its column `name`, or all."""
    from qvrc.data.table import Table, read_table, read_text
    from qvrc.data.table_text import read_delimited

    origin = files.origin(path)
    try:
        if Path(path).suffix in (".npy", ".npz"):
            with open(path, "rb") as file:
                stored = np.load(file, allow_pickle=False)
                return to_numbers(name, stored if isinstance(stored, np.ndarray) else stored[name])
        if Path(path).suffix == ".parquet":
            table = read_table(path)
        elif _has_header(text := read_text(path)):
            table = Table(read_delimited(text, origin), origin)
        else:
            return np.loadtxt(io.StringIO(text.replace(",", " ")), ndmin=1)
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or str(error).strip("'")
        raise QvrcError(f"cannot read '{name}' from {origin}: {cause}") from None
    columns = [table.column(c).numbers() for c in ([name] if name in table.names else table.names)]
    if not columns:
        raise QvrcError(f"{origin} has no named column", hint=f"give it the header '{name}'")
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)


def write_npz(path: files.PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    """As `numpy.savez`, which cannot store an array that is named `file`."""
    with files.replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _has_header(text: str) -> bool:
    return not _NUMBERS.fullmatch(text.partition("\n")[0])
