"""The kinds of `qvrc plot`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from qvrc.errors import QvrcError, notes
from qvrc.options import check_choice
from qvrc.posterior import figures, grid
from qvrc.posterior.predict import Request, predict
from qvrc.posterior.render import Columns
from qvrc.posterior.replay import Scene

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
    tables = [(one.grid_columns, _moved(fit, one)) for one in requests]
    return figures.effects(tables, request.level)


def _moved(fit: Fit, request: Request) -> Columns:
    """The prediction; or, for a column that moves only sigma or the like, those parameters."""
    table = predict(fit, request)
    if request.parameters or request.type or request.contrast or _varying(table):
        return table
    modelled = [
        name for name, let in fit.recipe.parameters.items() if Scene.of(fit).is_per_row(let)
    ]
    moved = _varying(predict(fit, replace(request, parameters=modelled))) if modelled else []
    return predict(fit, replace(request, parameters=moved)) if moved else table


def _varying(table: Columns) -> list[str]:
    quantities, means = table["quantity"], table["mean"]
    each = {name: means[quantities == name] for name in quantities}
    return [name for name, found in each.items() if not np.allclose(found, found[0], 1e-9, 0)]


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
