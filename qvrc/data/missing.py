"""What to do about missing values in the columns that a model uses."""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np

from qvrc.data.table import Table
from qvrc.errors import QvrcError, did_you_mean


class MissingPolicy(StrEnum):
    RAISE = "raise"  # stop, and name the columns and rows
    DROP = "drop"  # leave out incomplete rows
    IMPUTE = "impute"  # fill predictors with their mean or mode; drop rows that lack anything else
    MASK = "mask"  # keep incomplete rows, which add nothing to the likelihood

    @classmethod
    def named(cls, name: str) -> MissingPolicy:
        choices = [policy.value for policy in cls]
        if name not in choices:
            hint = did_you_mean(str(name), choices) or f"choose from {', '.join(choices)}"
            raise QvrcError(f"unknown policy for missing values '{name}'", hint=hint)
        return cls(name)


def incomplete(table: Table, names: Iterable[str]) -> np.ndarray:
    """Whether each row lacks a value in any of these columns."""
    lacking = np.zeros(table.n_rows, bool)
    for name in names:
        lacking |= table.column(name).missing
    return lacking


def describe_missing(table: Table, names: Iterable[str]) -> str:
    """Each of these columns that has missing values, with their rows."""
    rows = {name: np.flatnonzero(table.column(name).missing) for name in names}
    return "; ".join(f"'{name}' in {table.place(at)}" for name, at in rows.items() if at.size)
