"""The kinds of `qvrc plot`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from qvrc.errors import QvrcError, notes
from qvrc.options import check_choice
from qvrc.posterior import figures, grid
from qvrc.posterior.predict import Request, predict

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from qvrc.posterior.fit import Fit

_MOST_EFFECTS = 8


@dataclass(frozen=True)
class Choices:
    """`request` has the level and the seed, and describes the grid of an effects plot."""

    only: Sequence[str] = ()
    by: Sequence[str] = ()
    request: Request = Request()


def _effects(fit: Fit, choices: Choices) -> Figure:
    """Of the grid that was asked for, or else of each predictor in turn."""
    request = choices.request
    requests = [request]
    if not request.grid and not request.contrast:
        names = [name for name in grid.predictors(fit) if name not in request.at]
        if not names and not request.at:
            raise QvrcError("the model has no predictor whose effect could be drawn")
        if len(names) > _MOST_EFFECTS:
            notes.info("these are the first %d predictors; --grid names others", _MOST_EFFECTS)
        requests = [replace(request, grid=[name]) for name in names[:_MOST_EFFECTS]] or requests
    tables = [(one.grid_columns, predict(fit, one)) for one in requests]
    return figures.effects(tables, request.level)


KINDS: dict[str, Callable[[Fit, Choices], Figure]] = {
    "forest": lambda fit, c: figures.forest(fit, c.only, c.request.level),
    "trace": lambda fit, c: figures.trace(fit, c.only),
    "ppc": lambda fit, c: figures.predictive(fit, c.by, c.request.level, c.request.seed),
    "effects": _effects,
}


def draw(fit: Fit, kind: str, choices: Choices) -> Figure:
    check_choice("kind of plot", kind, KINDS)
    with figures.styled():
        return KINDS[kind](fit, choices)


def picture(fit: Fit, kind: str, choices: Choices, form: str) -> bytes:
    """The content of a png, svg or pdf file."""
    figure = draw(fit, kind, choices)
    with figures.styled():
        return figures.content(figure, form)
