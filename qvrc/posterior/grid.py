"""Grids for marginal effects.

The named columns take each combination of their values. Other numbers are held at their means,
and other factors are averaged over, in the proportions of the fitted rows.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from qvrc.data.recipe import GroupTerm
from qvrc.data.table import Column, Kind, StoredColumn, Table
from qvrc.errors import QvrcError, did_you_mean, listing
from qvrc.posterior.checks import model_column
from qvrc.posterior.new_rows import columns_behind
from qvrc.posterior.replay import Arrays

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

STEPS = 40  # across the range of a number
MOST_POINTS = 10_000
_MOST_ROWS = 1_000_000
_FEW_VALUES = 12  # a number with no more values than this takes just those


@dataclass(frozen=True)
class Grid:
    """`table` has one row for each point and cell, the cells of a point being together."""

    values: Arrays  # that each named column takes; the last column changes fastest
    shares: np.ndarray  # of the cells that are averaged over
    table: Table
    left_out: tuple[GroupTerm, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.values.values()))


def points(values: Arrays) -> Arrays:
    """Every combination of the values, as columns."""
    positions = np.indices([len(v) for v in values.values()]).reshape(len(values), -1)
    return {name: v[at] for (name, v), at in zip(values.items(), positions, strict=True)}


def make_grid(fit: Fit, names: Sequence[str], at: Mapping[str, Sequence[object]]) -> Grid:
    """Group effects are left out, except those whose columns are all named."""
    recipe, table = fit.recipe, fit.data.table().take(fit.counted)
    names = [model_column(fit, name) for name in names]
    usable = predictors(fit)
    grouped = {t: columns_behind(fit, recipe.groupings[t.object].variables) for t in recipe.groups}
    kept = {term: columns for term, columns in grouped.items() if set(columns) <= set(names)}
    groups = {name for columns in kept.values() for name in columns}
    factors, varied = _factors(fit, table), {}
    for name in names:
        if name not in usable and name not in groups:
            hint = f"choose from {listing(usable)}" if usable else None
            raise QvrcError(f"'{name}' is not a predictor in this model", hint=hint)
        if name in at:
            varied[name] = _given_values(
                table.column(name), at[name], name in factors, name in groups
            )
        else:
            varied[name] = _values(table.column(name), name in factors)
    others = [name for name in usable if name not in names]
    averaged = {name: table.column(name) for name in others if name in factors}
    weights = fit.data.inputs.get(recipe.weights or "", np.ones(len(fit.counted)))[fit.counted]
    cells, shares = _cells(averaged, weights)

    count = prod(len(column.values) for column in varied.values())
    if count > MOST_POINTS or count * len(shares) > _MOST_ROWS:
        raise QvrcError(
            f"this grid has {count:,} points, each averaged over {len(shares):,} cells; the "
            f"limits are {MOST_POINTS:,} points and {_MOST_ROWS:,} cells in all",
            hint="choose fewer values with --at",
        )
    combined = points({name: column.values for name, column in varied.items()})
    columns = {n: replace(varied[n], values=np.repeat(v, len(shares))) for n, v in combined.items()}
    columns |= {n: replace(cell, values=np.tile(cell.values, count)) for n, cell in cells.items()}
    for name in others:
        if name not in averaged:
            known = ~table.column(name).missing
            mean = np.average(table.column(name).numbers()[known], weights=weights[known])
            columns[name] = StoredColumn(Kind.NUMBER.value, np.full(count * len(shares), mean))
    return Grid(
        {name: shown(column) for name, column in varied.items()},
        shares,
        Table.from_arrays(columns, "the grid"),
        tuple(term for term in recipe.groups if term not in kept),
    )


def shown(column: StoredColumn) -> np.ndarray:
    """A column's numbers, or else its labels."""
    if column.labels is None:
        values = column.values
        whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
        return values.astype(np.int64) if whole else values
    return np.array([*column.labels, None], object)[column.values]


def predictors(fit: Fit) -> list[str]:
    """The columns that new rows need, apart from those of group terms."""
    recipe = fit.recipe
    needed = [product for product in recipe.inputs.values() if product.default is None]
    variables = [part.variable for product in needed for part in product.parts]
    grouped = {term.object for term in recipe.groups}
    grouped |= {structure.grouping for structure in recipe.structures.values()}
    variables += [v for n, g in recipe.groupings.items() if n not in grouped for v in g.variables]
    return columns_behind(fit, variables)


def _factors(fit: Fit, table: Table) -> set[str]:
    """The columns of labels, and those of numbers that serve as labels or have but two values."""
    found = {name for name in table.names if table.column(name).kind is not Kind.NUMBER}
    distinct = {name: table.column(name).cells.drop_nulls().n_unique() for name in table.names}
    found |= {name for name, count in distinct.items() if count <= 2}
    for grouping in fit.recipe.groupings.values():
        found |= set(columns_behind(fit, grouping.variables))
    for variable, levels in fit.recipe.levels.items():
        found |= {n for n in columns_behind(fit, [variable]) if distinct.get(n, 0) <= len(levels)}
    return found


def _values(column: Column, is_factor: bool) -> StoredColumn:
    if is_factor:
        codes, labels = column.levels()
        return _labelled(column, np.unique(codes[codes >= 0]), labels)
    distinct = np.unique(column.numbers()[~column.missing])
    spread = np.linspace(distinct[0], distinct[-1], STEPS)
    return StoredColumn(Kind.NUMBER.value, distinct if len(distinct) <= _FEW_VALUES else spread)


def _given_values(
    column: Column, given: Sequence[object], is_factor: bool, is_group: bool
) -> StoredColumn:
    """A group may be new. A number that serves as a label is checked when it is bound."""
    texts = [str(v).upper() if column.kind is Kind.LOGICAL else str(v) for v in given]
    texts = list(dict.fromkeys(texts))
    if not texts:
        raise QvrcError(f"no value is given for '{column.name}'")
    if column.kind is not Kind.NUMBER and not is_group:
        labels = column.levels()[1]
        if unknown := [text for text in texts if text not in labels]:
            hint = did_you_mean(unknown[0], labels) or f"it has {listing(map(repr, labels))}"
            raise QvrcError(f"'{column.name}' has no level {unknown[0]!r}", hint=hint)
    if is_factor:
        return _labelled(column, np.arange(len(texts)), texts)
    with suppress(ValueError):
        if np.isfinite(numbers := np.array(texts, float)).all():
            return StoredColumn(Kind.NUMBER.value, numbers)
    message = f"'{column.name}' holds numbers, not {listing(map(repr, texts))}"
    raise QvrcError(message, hint=f"write, say, --at {column.name}=1,2.5")


def _labelled(column: Column, codes: np.ndarray, labels: Sequence[str]) -> StoredColumn:
    return StoredColumn(column.kind.value, codes, tuple(labels), column.ordered)


def _cells(
    columns: Mapping[str, Column], weights: np.ndarray
) -> tuple[dict[str, StoredColumn], np.ndarray]:
    """The combinations of labels that occur, and each one's weighted share of the complete rows."""
    if not columns:
        return {}, np.ones(1)
    levels = {name: column.levels() for name, column in columns.items()}
    codes = np.column_stack([codes for codes, _ in levels.values()])
    complete = (codes >= 0).all(axis=1)
    cells, cell_of_row = np.unique(codes[complete], axis=0, return_inverse=True)
    counts = np.bincount(cell_of_row, weights[complete])
    stored = {
        name: _labelled(column, found, levels[name][1])
        for (name, column), found in zip(columns.items(), cells.T, strict=True)
    }
    return stored, counts / counts.sum()
