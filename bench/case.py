"""One benchmark model, as each tool states it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """Every tool runs in the folder that holds the case's files, and reads `data.csv`."""

    name: str
    spec: str
    # Writes data.csv, and any file that `options` names, into a folder. None: export.R has it.
    simulate: Callable[[Path], None] | None = None
    options: tuple[str, ...] = ()  # of `qvrc fit`
    # A peer that cannot state the model has None.
    bambi: tuple[str, ...] | None = None  # the family, then one formula for each parameter
    stan: str | None = None  # R code around `arm(...)` or `brm(...)` of fit_stan.R
    note: str = ""  # how a peer's model differs
