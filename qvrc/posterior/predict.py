"""Predictions for the fitted rows, for new ones, or on a grid."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from qvrc.data.arrays import read_numbers, to_numbers
from qvrc.data.missing import incomplete
from qvrc.data.recipe import GroupTerm
from qvrc.data.table import Table, read_table
from qvrc.errors import QvrcError, notes
from qvrc.options import OptionError, check_choice
from qvrc.posterior import grid as grids
from qvrc.posterior import new_rows, replay
from qvrc.posterior.estimands import several
from qvrc.posterior.render import Columns, beside
from qvrc.posterior.replay import Arrays, Scene
from qvrc.posterior.summary import describe
from qvrc.posterior.targets import TYPES, Targets, choose_targets

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

MOST_DRAWN_ROWS = 50_000_000


@dataclass(frozen=True)
class Request:
    """The options of `qvrc predict`."""

    data: Any = None  # a path or a frame
    encoding: str | None = None
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    grid: Sequence[str] = ()
    at: Mapping[str, Sequence[object]] = field(default_factory=dict)
    contrast: str | None = None
    type: str | None = None  # None: mean, if the program has one
    parameters: Sequence[str] = ()
    groups: bool = True
    without: Sequence[str] = ()
    sampling_variance: bool = False
    draws: bool = False
    level: float = 0.95
    seed: int = 0

    @classmethod
    def of(cls, **options: Any) -> Request:
        """From keywords: a list may be one item, and an input may be a file."""
        for name in options:
            check_choice("option", name, [one.name for one in fields(cls)])
        for name in options.keys() & {"grid", "parameters", "without"}:
            options[name] = several(options[name])
        options["at"] = {name: several(v) for name, v in options.get("at", {}).items()}
        options["inputs"] = {
            name: (read_numbers if isinstance(v, str | PathLike) else to_numbers)(name, v)
            for name, v in options.get("inputs", {}).items()
        }
        return cls(**options)

    def __post_init__(self) -> None:
        check_choice("type", self.type or TYPES[0], TYPES)
        if self.grid_columns and (self.data is not None or self.inputs):
            raise OptionError("a grid takes the place of --data and --input")
        if self.inputs and self.data is None:
            raise OptionError("--input goes with --data")
        if self.parameters and self.type == "observation":
            raise OptionError("a parameter is not observed", hint="leave --type out")
        if self.sampling_variance and self.type != "observation":
            raise OptionError("only observations have sampling variance", hint=_OBSERVATION)

    @property
    def grid_columns(self) -> list[str]:
        return list(dict.fromkeys([*self.grid, *filter(None, [self.contrast]), *self.at]))


_OBSERVATION = "add --type observation"
# Positions among the places, and the draws there as (place, target, draw).
_Block = tuple[np.ndarray, np.ndarray]


def predict(fit: Fit, request: Request) -> Columns:
    """One row for each place and target; with `draws`, for each of their draws."""
    targets = choose_targets(fit, request.type, request.parameters, request.draws)
    _explain_variance(fit, request, targets)
    labels = [] if request.groups else [term.label for term in fit.recipe.groups]
    left_out = new_rows.group_terms(fit, [*labels, *request.without])
    if not request.groups and not fit.recipe.family:
        raise QvrcError("a program with no recipe does not say which effects belong to groups")
    find = _on_grid if request.grid_columns else _on_rows
    users, own, blocks = find(fit, request, targets, left_out)
    count = len(next(iter((users | own).values())))
    if request.draws:
        place, target, found = _tidy(fit, count, targets, blocks)
    else:
        place, target, found = _described(request, targets, blocks)
    own = {name: values[place] for name, values in own.items()}
    own |= {name: values[target] for name, values in targets.columns.items()}
    table = beside({name: values[place] for name, values in users.items()}, own | found)
    return ({"row": table["row"]} if "row" in own else {}) | dict(table)


def _on_rows(
    fit: Fit, request: Request, targets: Targets, left_out: list[GroupTerm]
) -> tuple[Arrays, Arrays, Iterator[_Block]]:
    if request.data is None:
        scene, table, numbers = Scene.of(fit), fit.data.table(), fit.data.row_numbers
    else:
        given = read_table(request.data, request.encoding)
        scene, kept = _scene_on(fit, request, given, request.inputs, targets, left_out)
        numbers = kept.source_rows(np.arange(kept.n_rows)) + 1
        table = given.take(numbers - 1)
    unknown = np.zeros(table.n_rows, bool)
    if request.data is None and fit.recipe.mask:  # masked rows hold stand-ins
        unknown = incomplete(table, _explanatory(fit))

    def blocks() -> Iterator[_Block]:
        for rows, values in _draws(fit, request, scene, targets, left_out):
            yield rows, np.where(unknown[rows, None, None], np.nan, values)

    return _shown_columns(table), {"row": numbers}, blocks()


def _on_grid(
    fit: Fit, request: Request, targets: Targets, left_out: list[GroupTerm]
) -> tuple[Arrays, Arrays, Iterator[_Block]]:
    grid = grids.make_grid(fit, request.grid_columns, request.at)
    left_out = [*left_out, *grid.left_out]
    if omitted := dict.fromkeys(term.label for term in grid.left_out):
        notes.info("the grid leaves out the effects of %s", ", ".join(omitted))
    scene, _ = _scene_on(fit, request, grid.table, _mean_inputs(fit, grid), targets, left_out)
    cells, count = len(grid.shares), grid.table.n_rows // len(grid.shares)
    if scene.n_rows != grid.table.n_rows:
        raise QvrcError("the model has no value at some points of the grid")
    # An observation comes from one cell; only expectations can be averaged.
    lots = np.random.default_rng([request.seed, 4]).choice(cells, scene.n_draws, p=grid.shares)
    draws = np.zeros((count, len(targets), scene.n_draws))
    for rows, values in _draws(fit, request, scene, targets, left_out):
        point, cell = np.divmod(rows, cells)
        weights = (cell[:, None] == lots) if targets.simulated else grid.shares[cell, None]
        reached, starts = np.unique(point, return_index=True)
        draws[reached] += np.add.reduceat(values * weights[:, None], starts)
    axes = grid.values
    if request.contrast:
        axes, draws = _contrasts(grid, request.contrast, draws)
    return grids.points(axes), {}, iter([(np.arange(len(draws)), draws)])


def _contrasts(grid: grids.Grid, name: str, draws: np.ndarray) -> tuple[Arrays, np.ndarray]:
    """Each later value of a column less each earlier one."""
    labels = [f"{v:.6g}" if isinstance(v, float) else v for v in grid.values[name]]
    count = len(draws) * (len(labels) - 1) // 2
    if not 0 < count <= grids.MOST_POINTS:
        message = f"'{name}' gives {count:,} contrasts; the limit is {grids.MOST_POINTS:,}"
        raise QvrcError(message, hint=f"choose two or more of its values with --at {name}=A,B")
    earlier, later = np.array(list(combinations(range(len(labels)), 2))).T
    axis = list(grid.values).index(name)
    laid_out = draws.reshape(*grid.shape, *draws.shape[1:])
    differences = laid_out.take(later, axis) - laid_out.take(earlier, axis)
    names = np.array([f"{labels[b]} - {labels[a]}" for a, b in zip(earlier, later, strict=True)])
    return grid.values | {name: names.astype(object)}, differences.reshape(count, *draws.shape[1:])


def _scene_on(
    fit: Fit,
    request: Request,
    table: Table,
    inputs: Mapping[str, np.ndarray],
    targets: Targets,
    left_out: list[GroupTerm],
) -> tuple[Scene, Table]:
    modelled = {product.per for product in fit.recipe.inputs.values() if product.per}
    per_level = modelled if targets.of_groups else set()
    return new_rows.scene_on(
        fit, table, inputs, left_out, per_level, request.sampling_variance, request.seed
    )


def _draws(
    fit: Fit, request: Request, scene: Scene, targets: Targets, left_out: list[GroupTerm]
) -> Iterator[_Block]:
    recipe = fit.recipe
    scene = replay.afresh(scene, recipe, request.seed)
    scene = scene.without(name for term in left_out for name in term.latents)
    if not request.sampling_variance:
        scene = scene.without(replay.sampling_latents(recipe))
        scene = scene.filled(dict.fromkeys(replay.sampling_variances(recipe), 0))
    for rows, found in scene.by_rows(targets.compute, request.seed, len(targets)):
        yield rows, np.moveaxis(found["targets"], 0, -1)


def _described(
    request: Request, targets: Targets, blocks: Iterator[_Block]
) -> tuple[np.ndarray, np.ndarray, Arrays]:
    parts = []
    for _, values in blocks:
        draws = np.ascontiguousarray(values).reshape(-1, values.shape[-1])
        positive = {"probability": (draws > 0).mean(axis=1)} if request.contrast else {}
        parts.append(describe(draws, request.level) | positive)
    found = replay.joined(parts)
    return *np.divmod(np.arange(len(found["mean"])), len(targets)), found


def _tidy(
    fit: Fit, count: int, targets: Targets, blocks: Iterator[_Block]
) -> tuple[np.ndarray, np.ndarray, Arrays]:
    shape = (count, len(targets), *fit.shape)
    if np.prod(shape) > MOST_DRAWN_ROWS:
        message = f"these draws make {np.prod(shape):,} rows; the limit is {MOST_DRAWN_ROWS:,}"
        raise QvrcError(message, hint="predict fewer rows at a time")
    place, target, chain, draw = np.indices(shape, np.int32).reshape(4, -1)
    values = np.concatenate([values.ravel() for _, values in blocks])
    return place, target, {"chain": chain, "draw": draw, "value": targets.shown(values)}


def _explain_variance(fit: Fit, request: Request, targets: Targets) -> None:
    if not replay.sampling_variances(fit.recipe):
        if request.sampling_variance:
            raise OptionError("this model has no known sampling variances")
        return
    if request.sampling_variance:
        notes.info("these are observed effects: they include sampling variance")
    elif targets.simulated:
        notes.info(
            "these are true effects: they include heterogeneity but not sampling variance "
            "(--sampling-variance adds it)"
        )
    elif not request.parameters:
        notes.info("these are mean effects, without residual heterogeneity or sampling variance")
    said = "included" if request.sampling_variance else "excluded"
    targets.columns["sampling_variance"] = np.full(len(targets), said, object)


def _explanatory(fit: Fit) -> list[str]:
    recipe = fit.recipe
    needed = [p for n, p in recipe.inputs.items() if n not in (recipe.weights, recipe.variance)]
    variables = [part.variable for product in needed for part in product.parts]
    variables += [v for grouping in recipe.groupings.values() for v in grouping.variables]
    return [name for name in new_rows.columns_behind(fit, variables) if name in fit.data.columns]


def _mean_inputs(fit: Fit, grid: grids.Grid) -> Arrays:
    supplied = {n: fit.data.inputs[n] for n in fit.data.supplied if Scene.of(fit).is_per_row(n)}
    return {
        n: np.repeat(v.mean(0, keepdims=True), grid.table.n_rows, 0) for n, v in supplied.items()
    }


def _shown_columns(table: Table) -> Arrays:
    shown = {}
    for name in table.names:
        with suppress(QvrcError):  # a column that the model does not use may be unreadable
            shown[name] = grids.shown(table.column(name).stored())
    return shown
