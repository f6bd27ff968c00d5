"""The Python interface, which the command line also calls. Each function imports what it needs."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from qvrc import files
from qvrc.errors import QvrcError, notes
from qvrc.options import FitOptions, ModelOptions, OptionError, check_choice
from qvrc.sources import Source, read_formula, read_model

if TYPE_CHECKING:
    import numpy as np

    from qvrc.compiler.listing import PriorRow
    from qvrc.data.binding import Bound
    from qvrc.data.table import Table
    from qvrc.posterior.fit import Fit
    from qvrc.qvr.tree import Module

    ModelLike = files.PathLike | Module | Source

_MODEL_OPTIONS = tuple(field.name for field in fields(ModelOptions))
_FIT_OPTIONS = tuple(field.name for field in fields(FitOptions))
# The command line's names for the options that Python spells as NumPyro does.
_ALIASES = {
    "prior": "priors",
    "chains": "num_chains",
    "warmup": "num_warmup",
    "draws": "num_samples",
    "steps": "num_steps",
}


def formula_to_qvr(
    spec: str | Source,
    data: Any,
    *,
    part: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> str:
    """Compile a formula or `bf(...)` to the text of a QVR program.

    `data` is a path or a data frame. `options` are the fields of `ModelOptions`.
    """
    from qvrc.data.table import read_table

    given = _given(options, _MODEL_OPTIONS)
    return _emit(read_formula(spec), read_table(data, encoding), given, part)


def fit(
    spec: ModelLike,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    predictor: Any = None,
    predictor_data: Any = None,
    save: str | Iterable[str] = (),
    encoding: str | None = None,
    explain: bool = False,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Fit:
    """Fit a formula, or a QVR program given as text, a path or a tree.

    `options` are the fields of `ModelOptions` and `FitOptions`. `inputs` supplies host data that
    the table does not hold. `predictor`, run on `predictor_data`, is added to the linear predictor.
    `progress(chain, iterations)` may be called from several threads.
    """
    from qvrc.ir.elaborate import elaborate
    from qvrc.posterior.fit import SAVABLE, Fit, kept_names

    if options.pop("no_optimize", False):
        options["optimize"] = False
    given = _given(options, _MODEL_OPTIONS + _FIT_OPTIONS)
    fit_options = FitOptions(**{name: given.pop(name) for name in _FIT_OPTIONS if name in given})
    groups = tuple(save.split(",") if isinstance(save, str) else save)
    for group in groups:
        check_choice("group to save", group, SAVABLE)

    if (predictor is None) != (predictor_data is None):
        raise OptionError("predictor and predictor_data go together")
    source, name = read_model(spec), None
    if predictor is not None and source.is_program:
        name = given.pop("predictor_name", None)
    elif predictor is not None:
        given.setdefault("predictor_name", "neural_eta")

    program = _load(source, data, encoding, given)
    supplied, joined = _supplied(inputs), None
    if predictor is not None:
        from qvrc.predictors import Predictor

        joined = Predictor.of(predictor, predictor_data, program.module, name, fit_options)
        supplied = joined.added_to(supplied)
    bound = program.bind(supplied)
    model = elaborate(program.module, bound.inputs, bound.sizes)
    keep = kept_names(program.module, model)

    from qvrc.backend.fit import sample

    params = None
    if joined and joined.network.weights:
        draws, bound, params = joined.train(model, bound, fit_options, keep, progress)
        model = elaborate(program.module, bound.inputs, bound.sizes)
    else:
        draws = sample(model, fit_options, keep, progress)
    if explain:
        for line in draws.explanation:
            notes.warning("%s", line, extra={"label": "explain"})
    result = Fit.from_draws(
        program.text,
        program.module,
        bound,
        model,
        draws,
        fit_options,
        groups,
        supplied=supplied,
        matrices=program.matrices,
    )
    result.predictor_params = params
    return result


def check(program: ModelLike) -> Module:
    """Parse a program and check its names, shapes and signatures, without data."""
    from qvrc.ir.elaborate import elaborate

    module = _parse(read_model(program))
    elaborate(module)
    return module


def host_data(
    spec: ModelLike,
    data: Any,
    *,
    inputs: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    **options: Any,
) -> dict[str, np.ndarray]:
    """The array that each unbound or observed name of a program takes from a table."""
    program = _load(spec, data, encoding, _given(options, _MODEL_OPTIONS))
    return dict(program.bind(_supplied(inputs)).inputs)


def priors(
    spec: ModelLike, data: Any = None, *, encoding: str | None = None, **options: Any
) -> list[PriorRow]:
    """Every latent's name, meaning and prior. A program needs no data."""
    from qvrc.compiler.listing import list_priors

    return list_priors(_load(spec, data, encoding, _given(options, _MODEL_OPTIONS)).module)


def log_density(
    program: ModelLike, data: Mapping[str, Any], latents: Mapping[str, Any]
) -> dict[str, float]:
    """The log density of each sample, observe and score step, with no Jacobian."""
    from qvrc.data.arrays import to_numbers
    from qvrc.ir.elaborate import elaborate

    inputs = {name: to_numbers(name, value) for name, value in data.items()}
    values = {name: to_numbers(name, value) for name, value in latents.items()}
    model = elaborate(_parse(read_model(program)), inputs)

    from qvrc.backend import evaluate

    return evaluate.log_density(model, values)


def read_values(path: files.PathLike) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data and the latents of a JSON file, for `log_density`."""
    hint = 'write {"data": {name: array}, "latents": {name: value}}'
    try:
        values = json.loads(files.read_text(path))
    except (ValueError, RecursionError) as error:
        raise QvrcError(f"{files.origin(path)} is not JSON: {error}", hint=hint) from None
    match values:
        case {"data": dict(data), "latents": dict(latents)}:
            return data, latents
    raise QvrcError(f"{files.origin(path)} lacks its data or its latents", hint=hint)


@dataclass(frozen=True)
class _Program:
    """A parsed program, with what it is to be bound to."""

    text: str
    module: Module
    table: Table | None
    matrices: Mapping[str | None, Any]

    def bind(self, supplied: Mapping[str, np.ndarray]) -> Bound:
        from qvrc.data.binding import bind

        if self.table is None:
            raise OptionError("no data was given")
        return bind(self.module, self.table, matrices=self.matrices, inputs=supplied)


def _load(spec: ModelLike, data: Any, encoding: str | None, given: dict[str, Any]) -> _Program:
    """A formula goes through its text too, so that fitting it is emitting it and fitting that."""
    from qvrc.data.table import read_table

    source = read_model(spec)
    matrices = given.get("matrix", {})
    if source.is_program:
        if changing := [name for name in given if name != "matrix"]:
            flag = "--prior" if changing[0] == "priors" else "--" + changing[0].replace("_", "-")
            message = f"{flag} would change the model, which {source.origin} has fixed"
            raise OptionError(message, hint="emit the program again with it, or edit the program")
        module = _parse(source)
        table = None if data is None else read_table(data, encoding)
        return _Program(source.text, module, table, matrices)
    if data is None:
        raise OptionError("a formula needs data", hint="name a table with --data")
    table = read_table(data, encoding)
    text = _emit(source, table, given)
    return _Program(text, _parse(Source(text, "<emitted program>", True)), table, matrices)


def _emit(formula: Source, table: Table, given: dict[str, Any], part: str | None = None) -> str:
    from qvrc.compiler.compile import compile_spec
    from qvrc.qvr.printer import module_to_source

    module = compile_spec(formula.text, table, ModelOptions(**given), formula.origin)
    return module_to_source(module, part)


def _parse(source: Source) -> Module:
    from qvrc.qvr.parser import loads

    if not source.is_program:
        hint = "compile it with 'qvrc emit' first"
        raise QvrcError("this needs a QVR program, not a formula", hint=hint)
    return loads(source.text, source.origin)


def _given(options: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """The options that were set, under their fields' names and in their fields' forms."""
    given = {}
    for keyword, value in options.items():
        name = _ALIASES.get(keyword, keyword)
        check_choice("option", name, known)
        if value is None or (isinstance(value, Mapping) and not value):
            continue
        if name in given:
            raise OptionError(f"{name} is given twice, under two names")
        if name in ("contrasts", "matrix") and not isinstance(value, Mapping):
            value = {None: value}
        given[name] = value
    return given


def _supplied(inputs: Mapping[str, Any] | None) -> dict[str, np.ndarray]:
    from qvrc.data.arrays import read_numbers, to_numbers

    return {
        name: (read_numbers if isinstance(value, str | os.PathLike) else to_numbers)(name, value)
        for name, value in (inputs or {}).items()
    }
