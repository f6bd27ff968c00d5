"""A fit's program on other rows: training constants are reused, and unseen groups are drawn."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qvrc.backend import evaluate
from qvrc.data import structures
from qvrc.data.binding import Bound, bind
from qvrc.data.binding_frame import columns_of
from qvrc.data.language_parser import parse_expression
from qvrc.data.recipe import GroupTerm, Structure
from qvrc.data.table import StoredColumn, Table
from qvrc.errors import QvrcError, did_you_mean, listing, notes
from qvrc.posterior.replay import Arrays, Scene, sampling_errors

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit


def group_terms(fit: Fit, labels: Iterable[str]) -> list[GroupTerm]:
    """The terms with these labels, such as `Subject` or `phylo(sp)`."""
    known = dict.fromkeys(term.label for term in fit.recipe.groups)
    labels = list(labels)
    for label in labels:
        if label not in known:
            others = f"it has {listing(known)}" if known else "it has no group effects"
            hint = did_you_mean(label, known) or others
            raise QvrcError(f"the model has no group term '{label}'", hint=hint)
    return [term for term in fit.recipe.groups if term.label in labels]


def columns_behind(fit: Fit, variables: Iterable[str]) -> list[str]:
    """The columns that expressions such as `log(x)` read."""
    return columns_of((parse_expression(v, "recipe") for v in variables), fit.data.table())


def scene_on(
    fit: Fit,
    table: Table,
    inputs: Mapping[str, np.ndarray],
    left_out: Collection[GroupTerm],
    per_level: Collection[str],
    with_variance: bool,
    seed: int,
) -> tuple[Scene, Table]:
    """The scene, and the rows of `table` that it has.

    `per_level` names the objects whose levels each row needs, though their effects are left out.
    """
    recipe, trained = fit.recipe, Scene.of(fit)
    wanted = {term.object for term in recipe.groups if term not in left_out}
    errors = {structure.grouping for structure in sampling_errors(recipe)}
    wanted |= errors if with_variance else set()
    unneeded = ({term.object for term in left_out} | errors) - wanted - set(per_level)
    _require_groups(fit, table, wanted)
    if with_variance and recipe.variance in recipe.inputs:
        table.load(columns_behind(fit, (p.variable for p in recipe.inputs[recipe.variance].parts)))
    _note_absent_trials(fit, table)
    bound = bind(
        fit.module,
        _with_own_levels(fit, table, set(per_level) - wanted),
        matrices=fit.data.matrices,
        inputs=_supplied(fit, trained, inputs),
        new_data=True,
        recipe=recipe,
        unneeded=unneeded,
    )
    grown = {
        name: labels[len(grouping.keys) :]
        for name, grouping in recipe.groupings.items()
        if len(labels := bound.labels.get(name, ())) > len(grouping.keys)
    }
    if with_variance and (unknown := sorted(errors & grown.keys())):
        message = f"the matrix has no sampling variance for {listing(grown[unknown[0]])}"
        raise QvrcError(message, hint="leave the sampling variance out")
    arrays = bound.inputs | _known_levels(fit, bound)
    scene = replace(trained, inputs=arrays, sizes=trained.sizes | bound.sizes)
    if grown:
        scene = _with_new_levels(fit, trained, scene, grown, left_out, seed)
    return scene, bound.table


def _require_groups(fit: Fit, table: Table, objects: Collection[str]) -> None:
    for term in fit.recipe.groups:
        names = columns_behind(fit, fit.recipe.groupings[term.object].variables)
        if term.object in objects and (absent := [n for n in names if n not in table.names]):
            raise QvrcError(
                f"{table.origin} has no column '{absent[0]}'",
                hint="add it (a new label stands for a new group), or leave the effects out "
                f"with --no-groups or --without '{term.label}'",
            )


def _note_absent_trials(fit: Fit, table: Table) -> None:
    for response in fit.recipe.responses:
        parts = fit.recipe.inputs[response.trials].parts if response.trials else ()
        needed = columns_behind(fit, (part.variable for part in parts))
        if absent := [name for name in needed if name not in table.names]:
            notes.info("%s has no %s, so each row has one trial", table.origin, listing(absent))


def _with_own_levels(fit: Fit, table: Table, objects: Collection[str]) -> Table:
    """Makes each row a new level of these objects, where the table does not name its level."""
    variables = [v for name in objects for v in fit.recipe.groupings[name].variables]
    absent = [name for name in columns_behind(fit, variables) if name not in table.names]
    if not absent:
        return table
    labels = tuple(f"\N{EMPTY SET}{row}" for row in range(table.n_rows))
    fresh = dict.fromkeys(absent, StoredColumn("text", np.arange(table.n_rows), labels))
    kept = table.to_arrays(name for name in fit.data.columns if name in table.names)
    return Table.from_arrays(kept | fresh, table.origin)


def _supplied(fit: Fit, trained: Scene, given: Mapping[str, np.ndarray]) -> Arrays:
    """An input with a value for each row must be given again; any other may be."""
    found = {name: fit.data.inputs[name] for name in fit.data.supplied}
    for name in found.keys() - given.keys() - set(fit.data.observed):
        if trained.is_per_row(name):
            hint = f"supply it with --input {name}=FILE"
            raise QvrcError(f"the input '{name}' has no values for the new rows", hint=hint)
    return found | dict(given)


def _known_levels(fit: Fit, bound: Bound) -> Arrays:
    """A fitted group's effect is what it was, so its group-level predictors stay as they were."""
    return {
        name: np.concatenate([fitted, bound.inputs[name][len(fitted) :]])
        for name, fitted in fit.data.inputs.items()
        if name in fit.recipe.inputs and fit.recipe.inputs[name].per
    }


def _with_new_levels(
    fit: Fit,
    trained: Scene,
    scene: Scene,
    grown: Mapping[str, tuple[str, ...]],
    left_out: Collection[GroupTerm],
    seed: int,
) -> Scene:
    rng = np.random.default_rng([seed, 3])
    kept = [term for term in fit.recipe.groups if term not in left_out]
    fields: Arrays = {}
    for structure in fit.recipe.structures.values():
        if new := grown.get(structure.grouping):
            fields |= _fields(fit, trained, structure, new, kept, rng)
    drawn_for = {(term.object, term.label, term.marker) for term in kept}
    if not fit.recipe.groups:
        drawn_for = {(name, fit.recipe.groupings[name].label, None) for name in grown}
    for name, label, marker in sorted(drawn_for, key=str):
        if name in grown:
            source = "given the fitted ones" if marker else "from the population"
            notes.info("new levels of %s are drawn %s: %s", label, source, listing(grown[name], 3))
    steps = tuple(step for step in scene.module.program.steps if step.name not in fields)
    scene = replace(
        scene,
        module=replace(scene.module, program=replace(scene.module.program, steps=steps)),
        inputs=scene.inputs | {name: values[0] for name, values in fields.items()},
        free=tuple(fields),
    )
    given = trained.draws | fields
    drawn = evaluate.draw_prior(scene.model, trained.n_draws, int(rng.integers(2**31)), given)
    return scene.with_draws({name: np.asarray(v) for name, v in drawn.items()} | fields)


def _fields(
    fit: Fit,
    trained: Scene,
    structure: Structure,
    new: tuple[str, ...],
    kept: Collection[GroupTerm],
    rng: np.random.Generator,
) -> Arrays:
    """A marker's fields at the fitted levels and the new ones; zero if its terms are left out."""
    names, latents = structures.field_names(structure)
    levels = fit.recipe.groupings[structure.grouping].labels
    shape = (trained.n_draws, len(levels) + len(new))
    fields = {name: np.zeros(shape) for name in names}
    in_use = {latent for term in kept for latent in term.latents}
    if wanted := [name for name, latent in zip(names, latents, strict=False) if latent in in_use]:
        draws = trained.draws | evaluate.evaluate(trained.model, trained.draws, names)
        extended = structures.extend_fields(structure, levels, new, draws, fit.data.matrices, rng)
        fields |= {name: extended[name] for name in wanted}
    return fields
