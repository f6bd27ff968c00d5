"""Summaries that are functions of the latents. No density depends on them."""

import numpy as np

from qvrc.compiler.context import Context, Predictor, Share
from qvrc.compiler.draft import identifier
from qvrc.compiler.families import IDENTITY, Parameter
from qvrc.compiler.scaling import rounded
from qvrc.data.recipe import Quantity
from qvrc.qvr.tree import Expr, Name, call, lift

# What a term's share of the variance is called, by its marker.
_SHARES = {None: "repeatability", "phylo": "phylogenetic_signal", "animal": "heritability"}
_MOST_STRATA = 12


def add_summaries(context: Context) -> None:
    for parameter in context.family.parameters:
        value = context.values.get(parameter.name)
        if parameter.is_precision and isinstance(value, Name) and "sigma" not in context.values:
            sigma = context.values["sigma"] = context.draft.let("sigma", call("rsqrt", value))
            if value.name in context.draft.latents:
                context.draft.report(sigma, "sigma")
    if context.family.normal_residual and context.link is IDENTITY:
        for mean in context.family.parameters[: context.family.responses]:
            _add_variance_shares(context, mean)


def _add_variance_shares(context: Context, mean: Parameter) -> None:
    """They are defined where each variance is one number, or one for each level of some factors."""
    shares = [share for share in context.shares if share.parameter == mean.name]
    is_meta = context.variance.independent is not None
    if not all(share.simple for share in shares) or not (shares or is_meta):
        return
    scale = mean.name.replace("mu", "sigma")
    sources = list(shares)
    if scale in context.values:
        sd, model = context.values[scale], context.predictors.get(scale)
        sources.append(Share(mean.name, scale, "residual", sd, True, model))
    strata = _strata(context, [source.model for source in sources if source.model])
    typical = _typical_variance(context) if sources and strata else None
    for stratum, row in strata if sources else ():
        variances = [(source, call("square", _sd_at(context, source, row))) for source in sources]
        _add_shares(context, mean, variances, typical, stratum)


def _strata(context: Context, models: list[Predictor]) -> list[tuple[str, int]]:
    """Each combination of the levels that the SDs depend on, and a row that has it."""
    if not models:
        return [("", 0)]
    frame, terms = context.frame, [model.formula.terms for model in models]
    variables = list(dict.fromkeys(str(node) for t in terms for node in t.predictors()))
    plain = not any(t.groups or t.offsets for t in terms)
    plain &= not any(model.design.vectors for model in models)
    if not (plain and variables):
        return []
    if not all(frame.is_factor(v) or np.isin(frame.numbers(v), (0, 1)).all() for v in variables):
        return []
    codes, keys = frame.cells(variables)
    if len(keys) > _MOST_STRATA:
        return []
    labels = (", ".join(map(" = ".join, zip(variables, key, strict=True))) for key in keys)
    return [(label, int(np.argmax(codes == at))) for at, label in enumerate(labels)]


def _sd_at(context: Context, source: Share, row: int) -> Expr:
    if source.model is None:
        return source.sd
    addends = []
    for coefficient, column in source.model.slots[0].coefficients:
        value = float(context.frame.product(column.parts, slice(row, row + 1))[0])
        if value:
            addends.append(coefficient if value == 1 else coefficient * rounded(value))
    return call("exp", context.draft.total("log_sd", addends))


def _add_shares(
    context: Context,
    mean: Parameter,
    variances: list[tuple[Share, Expr]],
    typical: Expr | None,
    stratum: str,
) -> None:
    draft, is_meta = context.draft, context.variance.independent is not None
    response = "" if mean.name == "mu" else mean.name

    def report(kind: str, label: str, value: Expr) -> None:
        name = draft.let(identifier(kind, response, label, stratum), value)
        draft.report(name, kind, ", ".join(filter(None, (response, label, stratum))))

    name = identifier("heterogeneity" if is_meta else "total_variance", response, stratum)
    total = draft.let(name, draft.total(name, [variance for _, variance in variances]))
    parts = variances if len(variances) > 1 else []
    for source, variance in parts:
        if source.marker in _SHARES and not (is_meta and source.marker is None):
            report(_SHARES[source.marker], source.label, variance / total)
    if typical is not None:
        report("I2", "total", total / (total + typical))
        for source, variance in parts:
            report("I2", source.label, variance / (total + typical))
    if is_meta:
        _add_prediction(context, total, stratum)


def _typical_variance(context: Context) -> Expr | None:
    """Higgins and Thompson's summary of the sampling variances."""
    draft, known = context.draft, context.variance
    if context.frame.counted.sum() < 2:
        return None
    if known.per_level is not None and known.per_level.all():
        w = 1 / known.per_level
        value = lift(rounded((len(w) - 1) * w.sum() / (w.sum() ** 2 - np.square(w).sum())))
    elif known.whole is not None:
        weights = draft.let("inverse_variance", (context.mask or lift(1.0)) / known.whole)
        count, total = call("sum", call("sign", weights)), call("sum", weights)
        squares = call("sum", call("square", weights))
        value = (count - 1.0) * total / (call("square", total) - squares)
    else:
        return None
    return draft.let("typical_variance", value)


def _add_prediction(context: Context, heterogeneity: Expr, stratum: str) -> None:
    """The true effect in a new study. With moderators it depends on them: see `qvrc predict`."""
    draft, mean = context.draft, context.predictors["mu"]
    terms, intercept = mean.formula.terms, mean.slots[0].intercept
    if terms.fixed or terms.offsets or intercept is None or context.options.predictor_name:
        return
    centre = draft.let(identifier("new_effect", stratum), intercept, "its mean, in a new study")
    spread = draft.let(f"{centre.name}_sd", call("sqrt", heterogeneity))
    draft.quantities.append(
        Quantity(centre.name, "prediction_interval", stratum, spread=spread.name)
    )
