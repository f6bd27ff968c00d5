"""Pedigrees and coordinates from tables with one labelled member in each row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from qvrc.data.structures.pedigree import Pedigree
from qvrc.data.structures.sites import Sites
from qvrc.data.table import Column, Kind, Table, read_table
from qvrc.data.table_columns import written_label
from qvrc.errors import QvrcError, listing, notes

_DAM, _SIRE = ("dam", "mother"), ("sire", "father")
_PROJECTED = (("x", "y"), ("easting", "northing"), ("east", "north"))
_DEGREES = (("longitude", "latitude"), ("long", "lat"), ("lon", "lat"), ("lng", "lat"))


def read_pedigree(source: Any, group: str, encoding: str | None = None) -> Pedigree:
    """The columns id, dam and sire. The id may also bear the name of the data's `group`."""
    table = read_table(source, encoding, origin="the pedigree")
    own, *parents = (_needed(table, names) for names in (("id", group, "animal"), _DAM, _SIRE))
    ids = filled_labels(own)
    rows: dict[str, int] = {}
    for row, label in enumerate(ids):
        if rows.setdefault(label, row) != row:
            place = table.place([rows[label], row])
            raise QvrcError(f"the id {label!r} is repeated, in {place}", hint="keep one row")
    if len(ids) < 2:
        raise QvrcError(f"{table.origin} has one individual, and a pedigree needs two or more")
    ordered = sorted(ids)
    position = {label: place for place, label in enumerate(ordered)}
    links = [_parents(column, position) for column in parents]
    dams, sires = ([link[rows[label]] for label in ordered] for link in links)
    return Pedigree(ordered, dams, sires)


def _parents(column: Column, position: dict[str, int]) -> list[int]:
    labels = _labels(column)
    if "0" in position and "0" in labels:
        raise QvrcError(
            f"the {column.name} in {column.place([labels.index('0')])} is 0, "
            "which stands for an unknown parent but is also an id",
            hint="give that individual another id",
        )
    strangers = [row for row, n in enumerate(labels) if n not in position and n not in ("", "0")]
    if strangers:
        names = listing(dict.fromkeys(repr(labels[row]) for row in strangers))
        raise QvrcError(
            f"the {column.name} {names} in {column.place(strangers[:1])} has no row of its own",
            hint="add a row for each parent; write an unknown parent as NA, 0 or an empty cell",
        )
    return [position.get(label, -1) if label != "0" else -1 for label in labels]


def read_sites(source: Any, group: str, distance: float | None, encoding: str | None) -> Sites:
    """A label and two coordinates. A site may recur, as in a table of observations."""
    table = read_table(source, encoding, origin="the coordinates")
    own, axes = _site_columns(table, group)
    points = np.stack([filled_numbers(table.column(name)) for name in axes], axis=1) + 0.0
    rows: dict[str, int] = {}
    for row, label in enumerate(filled_labels(own)):
        if (points[rows.setdefault(label, row)] != points[row]).any():
            place = table.place([rows[label], row])
            raise QvrcError(f"the site {label!r} is in two places, in {place}", hint="keep one")
    if tuple(name.casefold() for name in axes) in _DEGREES:
        notes.warning(
            f"distances are Euclidean in the units of {table.origin}, and a degree of longitude is "
            "shorter than one of latitude; away from the equator, project the coordinates first"
        )
    labels = sorted(rows)
    x, y = points[[rows[label] for label in labels]].T.tolist()
    return Sites(labels, x, y, distance)


def _site_columns(table: Table, group: str) -> tuple[Column, list[str]]:
    pairs = ([_named(table, [name]) for name in pair] for pair in _PROJECTED + _DEGREES)
    axes = next(([x, y] for x, y in pairs if x and y), [])
    others = [name for name in table.names if name not in axes]
    label = _named(table, [group, "site", "id"])
    if label is None and others and (axes or len(others) != 2):
        first = table.column(others[0])
        whole = first.kind is not Kind.NUMBER or not any("." in n for n in _labels(first))
        label = others[0] if whole else None
    own = table.column(label) if label else table.row_names()
    axes = axes or [name for name in others if name != label]
    if own is None or len(axes) != 2:
        raise QvrcError(
            f"cannot tell the sites and their two coordinates among the columns of {table.origin}: "
            f"{listing(table.names)}",
            hint=f"name them {group}, x and y",
        )
    return own, axes


def filled_labels(column: Column) -> list[str]:
    _check_filled(column)
    return _labels(column)


def filled_numbers(column: Column) -> np.ndarray:
    _check_filled(column)
    return column.numbers()


def _check_filled(column: Column) -> None:
    if column.missing.any():
        place = column.place(np.flatnonzero(column.missing))
        raise QvrcError(f"column '{column.name}' has no value in {place}", hint="fill it in")


def _labels(column: Column) -> list[str]:
    """Each row's label, spelled alike in a column of numbers and of text; empty if missing."""
    return ["" if cell is None else written_label(str(cell)) for cell in column.cells]


def _named(table: Table, names: Iterable[str]) -> str | None:
    """The first of these that heads a column, in whatever case."""
    folded = {name.casefold(): name for name in reversed(table.names)}
    found = (name if name in table.names else folded.get(name.casefold()) for name in names)
    return next(filter(None, found), None)


def _needed(table: Table, names: tuple[str, ...]) -> Column:
    name = _named(table, names)
    if name is None:
        raise QvrcError(
            f"{table.origin} has no column '{names[0]}'",
            hint=f"a pedigree has id, dam and sire, and this has {listing(table.names)}",
        )
    return table.column(name)
