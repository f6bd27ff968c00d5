"""Compile a formula and a table to a program and its recipe."""

from collections.abc import Iterator

from msgspec import structs

from qvrc.compiler import derived, likelihood, response
from qvrc.compiler.context import Context
from qvrc.compiler.design import Coder
from qvrc.compiler.draft import ROWS, Draft, comment
from qvrc.compiler.families import resolve_family
from qvrc.compiler.groups import add_groups
from qvrc.compiler.markers import Structures
from qvrc.compiler.outcome import Outcome
from qvrc.compiler.predictors import add_external, add_predictor
from qvrc.compiler.priors import apply_priors
from qvrc.compiler.spec import Spec, parse_spec
from qvrc.compiler.validation import validated
from qvrc.data.binding_frame import Frame, columns_of
from qvrc.data.language import Node, Symbol
from qvrc.data.missing import MissingPolicy
from qvrc.data.recipe import External, Recipe, Response, write_recipe
from qvrc.data.table import Table
from qvrc.errors import QvrcError, SourceError
from qvrc.options import ModelOptions
from qvrc.qvr import tree
from qvrc.qvr.tree import Expr, Name

# Names that a column gives way to, besides those of the family's parameters.
_RESERVED = """mu sigma eta intercept logits cutpoints thresholds total_sd cutpoint_log_spacing
    mixture_logit mixture_offset mixture_scale"""


def compile_spec(
    text: str, table: Table, options: ModelOptions, origin: str = "formula"
) -> tree.Module:
    context = _start(text, table, options, origin)
    draft, spec = context.draft, context.spec
    for formula in spec.formulas:
        if formula.fixed is None and not formula.is_constant:
            add_predictor(context, formula)
    add_groups(context)
    response.add_known_variance(context)
    name = options.predictor_name
    external = None if name is None else add_external(context, name)
    likelihood.add_constant_parameters(context)
    draft.heading("Linear predictor" if context.family.prepare else "Likelihood")
    likelihood.add_predictor_sums(context)
    arguments = likelihood.add_likelihood(context)
    if not draft.latents:
        raise SourceError("this model has nothing to estimate", span=spec.formulas[0].right.span)
    draft.heading("Summaries, on which the density does not depend")
    derived.add_summaries(context)
    recipe = _recipe(context, table, tuple(_responses(context, arguments)), external)
    return _module(context, recipe)


def _start(text: str, table: Table, options: ModelOptions, origin: str) -> Context:
    """Check the model, evaluate its variables and read its responses."""
    spec = parse_spec(text, origin, table.names)
    parameters = [formula.parameter for formula in spec.formulas]
    family, link = resolve_family(options.family, options.link, parameters)
    spec = validated(spec, family, options)
    outcomes = [response.with_trials(outcome, family, options) for outcome in spec.outcomes]
    by = None if options.thresholds_by is None else Symbol(options.thresholds_by)
    frame = _frame(spec, outcomes, by, table, options)

    draft = Draft([*_RESERVED.split(), *family.formula_names])
    name = options.predictor_name
    if name is not None and not draft.claim(name):
        hint = "choose a name such as neural_eta"
        raise QvrcError(f"--predictor-name cannot be '{name}'", hint=hint)
    coder, structures = (
        Coder(frame, options.contrasts),
        Structures(options, draft.fresh, table.encoding),
    )
    context = Context(spec, options, family, link, frame, coder, draft, structures, by)
    context.responses = [response.observe(context, outcome) for outcome in outcomes]
    if frame.policy is MissingPolicy.MASK:
        context.mask = Name(draft.fresh("complete"))
    return context


def _frame(
    spec: Spec, outcomes: list[Outcome], by: Node | None, table: Table, options: ModelOptions
) -> Frame:
    terms = [formula.terms for formula in spec.formulas]
    predictors = [node for formula in terms for node in formula.predictors()]
    others = [node for outcome in outcomes for node in outcome.variables()]
    others += [node for formula in terms for node in formula.offsets]
    others += [node for formula in terms for group in formula.groups for node in group.factor]
    others += [*response.variance_variables(spec, table, options), *filter(None, [by])]
    kept = set(columns_of(others, table))
    imputable = [name for name in columns_of(predictors, table) if name not in kept]
    variables = others[:1] + predictors + others[1:]
    return Frame(table, variables, options.missing, {}, {}, learning=True, imputable=imputable)


def _responses(context: Context, arguments: dict[str, Expr]) -> Iterator[Response]:
    """Each with the let of its expected value."""
    family = context.family
    for observed, parameter in zip(context.responses, family.parameters, strict=False):
        record = observed.record
        mean = family.mean(**arguments) if family.mean else arguments[parameter.name]
        if not isinstance(mean, Name):
            mean = context.draft.let(f"{record.name}_mean", mean)
        yield structs.replace(
            record, mean=None if record.kind in ("categorical", "ordinal") else mean.name
        )


def _parameters(context: Context) -> dict[str, str]:
    """The let or latent of each parameter, by row or as one number."""
    values = dict(context.values)
    for name, predictor in context.predictors.items():
        if predictor.formula.target and (by_level := predictor.slots[0].name):
            index = context.draft.groupings[context.target_object(predictor.formula)].index
            values[name] = context.draft.let(f"{by_level.name}_by_row", by_level.at(Name(index)))
        elif name not in values:
            values[name] = values[context.family.formula_names[name].name]
    return {k: v.name for k, v in values.items() if isinstance(v, Name) and k != "trials"}


def _name(host: Name | None) -> str | None:
    return host.name if host else None


def _recipe(
    context: Context, table: Table, responses: tuple[Response, ...], external: External | None
) -> Recipe:
    draft, frame, parameters = context.draft, context.frame, _parameters(context)
    apply_priors(draft, context.options)
    context.coder.finish()
    references = dict(context.coder.references)
    if responses[0].labels and not responses[0].ordered:
        references[responses[0].variable] = responses[0].labels[0]
    terms = [formula.terms for formula in context.spec.formulas]
    covariates = [node for formula in terms for node in (*formula.predictors(), *formula.offsets)]
    labelled = {record.variable for record in responses if record.labels}
    return Recipe(
        formula=str(context.spec),
        family=context.family.name,
        link=context.link.name,
        missing=frame.policy.value,
        responses=responses,
        inputs=draft.inputs,
        groupings=draft.groupings,
        structures=context.structures.finish(),
        external=external,
        levels={name: levels for name, levels in frame.levels.items() if name not in labelled},
        constants=frame.constants,
        weights=_name(context.weights),
        mask=_name(context.mask),
        variance=_name(context.variance.host),
        parameters=parameters,
        predictors={
            slot.label: slot.name.name
            for predictor in context.predictors.values()
            for slot in predictor.slots
            if slot.name and not predictor.formula.target
        },
        covariates=tuple(columns_of(covariates, table)),
        groups=tuple(draft.groups),
        references=references,
        components=draft.components,
        axes=draft.axes,
        quantities=tuple(draft.quantities),
        meanings=draft.meanings,
    )


def _module(context: Context, recipe: Recipe) -> tree.Module:
    draft, first = context.draft, recipe.responses[0]
    about = f"Family {recipe.family}, {recipe.link} link."
    if first.kind in ("binary", "trials") and first.labels:
        about += f" Success is {first.labels[1]}."
    if context.coder.references:
        levels = (f"{name} = {level}" for name, level in context.coder.references.items())
        about += f" Reference levels: {', '.join(levels)}."
    rows = tree.Object(
        ROWS, context.frame.n_rows, comments=comment(recipe.formula) + comment(about)
    )
    result = tree.Return(tuple(Name(record.name) for record in recipe.responses))
    program = tree.Program("model", ROWS, ROWS, tuple(draft.steps), result)
    objects = (rows, *draft.objects)
    return tree.Module(objects, program, tree.Export("model"), write_recipe(recipe))
