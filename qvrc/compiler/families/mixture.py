"""A mixture of normal laws that share their weights and are all shifted by the predictor."""

from typing import TYPE_CHECKING

from qvrc.compiler.draft import POSITIVE, ROWS
from qvrc.data.recipe import Components
from qvrc.errors import QvrcError
from qvrc.qvr.tree import Distribution, Expr, Name, call, distribution

if TYPE_CHECKING:
    from qvrc.compiler.context import Context

MAX_COMPONENTS = 20


def likelihood(weights: Expr, locations: Expr, scales: Expr, **others: Expr) -> Distribution:
    return distribution("MixtureNormal", weights=weights, loc=locations, scale=scales)


def mean(mu: Expr, weights: Expr, offsets: Expr, **others: Expr) -> Expr:
    return mu + call("sum", weights * offsets)


def _helmert(free: Name, size: int) -> list[Expr]:
    """`size` values that sum to zero, from one fewer, through an orthonormal basis."""
    values = []
    for at in range(size):
        terms = [free.at(k) / call("sqrt", (k + 1.0) * (k + 2)) for k in range(at, size - 1)]
        if at:
            terms.insert(0, -float(at) * free.at(at - 1) / call("sqrt", at * (at + 1.0)))
        values.append(sum(terms[1:], terms[0]))
    return values


def prepare(context: Context) -> dict[str, Expr]:
    draft, predictor = context.draft, context.predictors["mu"]
    size = 2 if context.options.mixture_components is None else context.options.mixture_components
    if not (isinstance(size, int) and 2 <= size <= MAX_COMPONENTS):
        raise QvrcError(f"--mixture-components must be from 2 to {MAX_COMPONENTS}, not {size}")
    numbers = [str(at + 1) for at in range(size)]
    component, contrast = draft.declare("Component", numbers), draft.declare("Free", numbers[:-1])

    def free(what: str, scale: float) -> Name:
        prior = distribution("Normal", loc=0.0, scale=scale)
        meaning = f"the components' {what}s, in a basis of values that sum to zero"
        return draft.sample(f"mixture_{what}", prior, objects=[contrast], meaning=meaning)

    draft.heading("Components. An orthonormal Helmert basis makes logits and offsets sum to zero.")
    logit, offset = free("logit", 1.0), free("offset", predictor.in_units(5.0))
    half_cauchy = distribution("HalfCauchy", scale=predictor.in_units(2.0))
    scales = draft.sample("mixture_scale", half_cauchy, POSITIVE, [component])
    logits = draft.let("mixture_logits", draft.listed(component, _helmert(logit, size)))
    weights = draft.let("mixture_weights", call("softmax", logits))
    offsets = draft.let("mixture_offsets", draft.listed(component, _helmert(offset, size)))
    reported = {"weight": weights, "offset": offsets, "sigma": scales}
    for parameter, values in reported.items():
        for at, number in enumerate(numbers):
            draft.report(values, parameter, f"component {number}", at)
    draft.components = Components(component, tuple(v.name for v in reported.values()), offsets.name)

    draft.heading("Likelihood")
    by_row = draft.each("i", ROWS, lambda i: predictor.slots[0].at(i) + offsets)
    locations = draft.let("mixture_locations", by_row)
    return {"weights": weights, "offsets": offsets, "locations": locations, "scales": scales}
