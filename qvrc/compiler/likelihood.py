"""The family's parameters, the observe step, and the score that corrects, weights or masks it."""

import numpy as np

from qvrc.compiler import densities, pilot
from qvrc.compiler.context import Context, Predictor
from qvrc.compiler.draft import ROWS, Latent, identifier
from qvrc.compiler.families import IDENTITY, Parameter
from qvrc.compiler.predictors import offsets, response_unit
from qvrc.compiler.priors import as_distribution
from qvrc.compiler.scaling import in_units, power_of_ten
from qvrc.errors import QvrcError
from qvrc.qvr.names import free_names
from qvrc.qvr.tree import Distribution, Expr, Name, Observe, Score, call, lift


def add_constant_parameters(context: Context) -> None:
    """A parameter without predictors is one latent with its family's prior, or a given number."""
    draft, family = context.draft, context.family
    draft.heading("Parameters without predictors")
    for parameter in family.parameters[family.responses :]:
        formula = context.formula_of(parameter)
        if parameter.name == "sigma" and not context.has_residual:
            continue
        if formula and formula.fixed is not None:
            inverted = parameter.is_precision and formula.parameter == "sigma"
            value = 1 / (formula.fixed * formula.fixed or 1e-300) if inverted else formula.fixed
            context.values[parameter.name] = draft.let(parameter.name, value, "fixed")
        elif not formula or formula.is_constant:
            latent = context.values[parameter.name] = _sample(context, parameter)
            draft.report(latent, formula.parameter if formula else parameter.name)


def _sample(context: Context, parameter: Parameter) -> Name:
    assert parameter.prior is not None
    prior = as_distribution(parameter.prior, f"the prior of {parameter.name}")
    unit, why = response_unit(context, parameter), "to suit the response"
    if parameter.estimate:
        size = parameter.estimate(_pilot(context))
        unit, why = power_of_ten(size), "from a quick moment estimate"
    note = f"in units of {unit:g}, {why}" if unit != 1 else None
    latent = Latent(parameter.link.bounds)
    return context.draft.sample(parameter.name, in_units(prior, unit), latent, note=note)


def _pilot(context: Context) -> pilot.Pilot:
    frame, mean = context.frame, context.predictors["mu"]
    columns = mean.design.columns
    most = min(pilot.MOST_ROWS, pilot.MOST_CELLS // max(len(columns), 1))
    rows = slice(None, None, -(-frame.n_rows // most))
    y = np.zeros(frame.n_rows)
    y[frame.counted] = context.responses[0].values
    design = np.zeros((len(y[rows]), len(columns)))
    for at, column in enumerate(columns):
        design[:, at] = frame.product(column.parts, rows)
    factors = [group.variables for group in mean.formula.terms.groups]
    factors += [vector.factors for vector in mean.design.vectors]
    groups = [frame.cells(variables)[0][rows] for variables in dict.fromkeys(factors)]
    offset = offsets(context, mean.formula)[rows]
    return pilot.Pilot(y[rows], design, offset, groups).where(frame.counted[rows])


def add_predictor_sums(context: Context) -> None:
    predictors = {name: p for name, p in context.predictors.items() if not p.formula.target}
    for name in [name for name, p in predictors.items() if _needs_anchor(context, p)]:
        _add_sum(context, name, marked := predictors.pop(name))
        predictors["mu"].slots[0].add(0.0 * lift(marked.slots[0].name or 0.0))
        context.draft.heading("The term times 0 tells quivers' checker that its data are arrays.")
    for name, predictor in predictors.items():
        _add_sum(context, name, predictor)


def _needs_anchor(context: Context, predictor: Predictor) -> bool:
    """quivers takes data that reaches only a score for a scalar, which a marker cannot index."""
    marked = any(group.marker for group in predictor.formula.terms.groups)
    return marked and bool(context.family.correction) and not predictor.formula.outcome


def _add_sum(context: Context, name: str, predictor: Predictor) -> None:
    draft, link = context.draft, predictor.link
    for slot in predictor.slots:
        direct = link is IDENTITY and not predictor.axis
        wanted = name if direct else identifier(predictor.word, "eta", slot.word)
        slot.name = draft.let(wanted, draft.total(wanted, slot.addends))
    if predictor.axis:
        return
    eta = predictor.slots[0].name
    assert eta is not None
    value = eta if link is IDENTITY else draft.let(name, link.inverse(eta))
    draft.identities |= link.identities(value, eta)
    parameter = context.family.formula_names[name]
    if parameter.is_precision and name == "sigma":
        context.values[name] = value
        value = draft.let(parameter.name, 1.0 / call("square", value))
    context.values[parameter.name] = value


def add_likelihood(context: Context) -> dict[str, Expr]:
    """Returns the keywords that the family's functions take."""
    draft, family = context.draft, context.family
    own = {parameter.name for parameter in family.parameters} | {"trials"}
    given = {name: value for name, value in context.values.items() if name in own}
    if family.prepare:
        given |= family.prepare(context)
        context.values["mu"] = given["mu"]
    if (variance := context.variance.independent) is not None:
        residual = [call("square", given["sigma"])] if "sigma" in given else []
        given["sigma"] = draft.let("total_sd", call("sqrt", sum(residual, variance)))
    names = [Name(observed.record.name) for observed in context.responses]
    first = {"y1": names[0]} if family.responses == 2 else {}
    laws = family.likelihood(**first, **given)
    terms = []
    for y, law in zip(names, laws if family.responses == 2 else [laws], strict=True):
        law = as_distribution(law, f"the likelihood of {family.name}")
        if context.weighted or family.correction:
            law = densities.as_numbers(law)
        law = draft.with_named_arguments(draft.stable_arguments(law), y.name)
        draft.add(Observe(y.name, (ROWS,), law))
        terms.append((y, law))
    _add_score(context, terms, given)
    return given


def _number(context: Context, y: Name) -> Expr:
    return call("real", y) if context.family.response.discrete else y


def _add_score(
    context: Context, terms: list[tuple[Name, Distribution]], given: dict[str, Expr]
) -> None:
    draft, family, y = context.draft, context.family, terms[0][0]
    corrections = []
    if family.correction:
        draft.heading(f"The score turns that law into the {family.name}.")
        correction = draft.stable(family.correction(_number(context, y), **given))
        if y not in free_names(correction) and not context.predictors["mu"].slots[0].varies:
            correction += 0.0 * _number(context, y)  # once for each row
        corrections = [draft.let(f"{y.name}_correction", correction)]
        draft.add(Score(draft.fresh(y.name, "law"), call("sum", corrections[0])))
    if not context.weighted:
        return
    counts = [name for name in (context.weights, context.mask) if name]
    count = counts[0] * counts[1] if counts[1:] else counts[0]
    times = " * ".join(name.name for name in counts)
    draft.heading(f"Each row has been counted once. The score makes that {times} times.")
    parts = [draft.let(f"{y.name}_log_density", _log_density(context, y, law)) for y, law in terms]
    total = draft.total(y.name, [*parts, *corrections])
    draft.add(Score(draft.fresh(y.name, "weighting"), call("sum", (count - 1.0) * total)))


def _log_density(context: Context, y: Name, law: Distribution) -> Expr:
    arguments = {str(argument.keyword): lift(argument.value) for argument in law.arguments}
    if law.family in densities.ELEMENTWISE:
        density = densities.ELEMENTWISE[law.family](_number(context, y), **arguments)
        return context.draft.stable(density)
    if law.family in densities.BY_ROW and context.family.prepare:
        return context.draft.each(
            "i", ROWS, lambda i: densities.BY_ROW[law.family](i, y, **arguments)
        )
    message = f"rows that follow a {law.family} law cannot be weighted or masked"
    raise QvrcError(message, hint="leave out weights(), and use --missing drop")
