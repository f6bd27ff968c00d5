"""Labelled symmetric matrices, in one form whatever the order of their rows and columns."""

import hashlib
import json
import os
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qvrc.data.structures.base import Matrices
from qvrc.data.structures.labelled import filled_labels, filled_numbers
from qvrc.data.table import Kind, Table, read_table
from qvrc.data.table_columns import written_label
from qvrc.errors import QvrcError, listing

MAX_LEVELS = 10_000
_ASYMMETRY = 1e-6  # as a share of the two diagonal entries' geometric mean
_LAYOUT = "save it with its labels in the header and in the first column, as write.csv() does"


@dataclass(frozen=True, eq=False)
class Matrix:
    labels: list[str]
    entries: np.ndarray
    origin: str

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha256(json.dumps(self.labels).encode())
        content.update(np.ascontiguousarray(self.entries, dtype="<f8").data)
        return f"sha256-{content.hexdigest()[:32]}"


# Fitting a formula emits a program and then binds it. A matrix that came through a pipe, or that
# the formula named, is found here the second time.
_recent: deque[Matrix] = deque(maxlen=8)


def read_matrix(source: Any, encoding: str | None = None) -> Matrix:
    """A matrix from a table, or from a pair of its labels and its entries."""
    if isinstance(source, Matrix):
        return source
    if isinstance(source, np.ndarray | list):
        hint = "levels are matched by name: give a data frame, or the pair (labels, matrix)"
        raise QvrcError("the matrix has no labels", hint=hint)
    if isinstance(source, tuple) and len(source) == 2:
        origin = "the matrix"
        rows = columns = [written_label(str(label)) for label in source[0]]
        entries = np.asarray(source[1], dtype=np.float64)
        if entries.shape != (len(rows), len(rows)) or not np.isfinite(entries).all():
            raise QvrcError(f"the matrix must hold {len(rows)} by {len(rows)} finite numbers")
    else:
        table = read_table(source, encoding, origin="the matrix")
        origin = table.origin
        rows, columns, entries = _from_table(table)
    _check_labels(rows, columns, origin)
    entries = entries[np.ix_(_order(rows), _order(columns))]
    labels = sorted(rows)
    _check_symmetry(entries, labels, origin)
    matrix = Matrix(labels, (entries + entries.T) / 2 + 0.0, origin)  # adding 0 turns -0 into 0
    if not recent_matrix(matrix.digest):
        _recent.append(matrix)
    return matrix


def recent_matrix(digest: str) -> Matrix | None:
    return next((matrix for matrix in _recent if matrix.digest == digest), None)


def find_matrix(
    stored: Mapping[str, Any], matrices: Matrices, encoding: str | None = None
) -> Matrix:
    """The matrix that a recipe knows by its digest, under whatever name it is given now."""
    digest, name = stored["digest"], stored["name"]
    own = [key for key in (digest, name) if key in matrices][:1]
    if (not own or _is_pipe(matrices[own[0]])) and (matrix := recent_matrix(digest)):
        return matrix
    keys = own or list(matrices)
    for key in keys:
        if (matrix := read_matrix(matrices[key], encoding)).digest == digest:
            return matrix
    option = f"--matrix {name}=FILE" if name else "--matrix FILE"
    raise QvrcError(
        "the matrix is not the one that the program was emitted with"
        if keys
        else "the program was emitted with a matrix, and holds only its digest",
        hint=f"give the same matrix again with {option}, or emit the program again",
    )


def _is_pipe(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not os.path.isfile(source)


def _from_table(table: Table) -> tuple[list[str], list[str], np.ndarray]:
    if table.n_rows > MAX_LEVELS:
        raise QvrcError(
            f"{table.origin} has {table.n_rows:,} rows, over the limit of {MAX_LEVELS:,} "
            "for a matrix",
            hint="keep only the levels that the data has, or give a tree or a pedigree",
        )
    names = table.names
    table.load(names[: table.n_rows + 1])
    if len(names) not in (table.n_rows, table.n_rows + 1):
        raise QvrcError(
            f"{table.origin} is not square: it has {table.n_rows:,} rows "
            f"and {len(names):,} named columns",
            hint=_LAYOUT,
        )
    worded = [name for name in names if table.column(name).kind is not Kind.NUMBER]
    if len(names) == table.n_rows and not worded:
        side = table.row_names()
    else:
        side = table.column((worded or names)[0])
        names = [name for name in names if name != side.name]
    columns = [written_label(name) for name in names]
    rows = columns if side is None else filled_labels(side)
    # Mere row numbers label nothing. The rows are then in the header's order, or are asymmetric.
    numbered = rows in ([str(n + start) for n in range(len(rows))] for start in (0, 1))
    if numbered and set(rows) != set(columns):
        rows = columns
    return rows, columns, np.stack([filled_numbers(table.column(name)) for name in names], axis=1)


def _order(labels: Sequence[str]) -> list[int]:
    return sorted(range(len(labels)), key=labels.__getitem__)


def _check_labels(rows: list[str], columns: list[str], origin: str) -> None:
    if repeated := [label for label, count in Counter(rows).items() if count > 1]:
        raise QvrcError(f"{origin} has more than one row for {listing(map(repr, repeated))}")
    if len(rows) != len(columns):
        message = f"{origin} is not square: it has {len(rows):,} rows and {len(columns):,} columns"
        raise QvrcError(message, hint=_LAYOUT)
    if unmatched := sorted(set(rows) - set(columns)):
        spare = sorted(set(columns) - set(rows))
        raise QvrcError(
            f"the labels of {origin} disagree: rows {listing(map(repr, unmatched), 3)} have no "
            f"column, and columns {listing(map(repr, spare), 3)} have no row",
            hint=_LAYOUT,
        )


def _check_symmetry(entries: np.ndarray, labels: list[str], origin: str) -> None:
    scale = np.sqrt(np.abs(np.diag(entries)))
    for row in range(len(labels)):
        apart = np.abs(entries[row] - entries[:, row]) > _ASYMMETRY * scale[row] * scale
        for column in np.flatnonzero(apart)[:1]:
            raise QvrcError(
                f"{origin} is not symmetric: row {labels[row]!r} has {entries[row, column]:.9g} "
                f"under {labels[column]!r}, and the reverse is {entries[column, row]:.9g}",
                hint="give both triangles in full",
            )
