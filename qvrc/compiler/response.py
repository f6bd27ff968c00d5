"""A response as its family reads it, with its trials, weights and known variances."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from qvrc.compiler.context import Context, Observed
from qvrc.compiler.families import Family
from qvrc.compiler.groups import marker_field
from qvrc.compiler.outcome import Outcome
from qvrc.compiler.scaling import check_size
from qvrc.compiler.spec import Spec
from qvrc.data import binding_vectors as vectors
from qvrc.data.binding_frame import Frame, columns_of
from qvrc.data.language import Application, Constant, Node, Symbol, quote_name
from qvrc.data.recipe import Part, Product, Response
from qvrc.data.table import Table
from qvrc.data.transforms.evaluate import match_arguments
from qvrc.data.transforms.values import Categories
from qvrc.errors import QvrcError, SourceError, listing, notes
from qvrc.options import ModelOptions
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Name, call, distribution, lift

MAX_CATEGORIES = 100


def with_trials(outcome: Outcome, family: Family, options: ModelOptions) -> Outcome:
    """The outcome with its trials, wherever they were given. There is one unless said otherwise."""
    given = options.binomial_trials
    if family.response is not Support.TRIALS:
        if outcome.trials:
            message = f"the family {family.name} takes no trials"
            hint = "add --family binomial or beta_binomial"
            raise SourceError(message, span=outcome.left.span, hint=hint)
        return outcome
    if outcome.trials and given is not None:
        message = "the trials are given here and by --binomial-trials"
        raise SourceError(message, span=outcome.left.span, hint="keep one of them")
    if isinstance(given, str):
        return replace(outcome, trials=Symbol(given))
    if given is not None and not (hasattr(given, "__index__") and 0 < given < 2**53):
        raise QvrcError(f"--binomial-trials must be a positive integer or a column, not {given}")
    return replace(outcome, trials=outcome.trials or Constant(float(given or 1)))


def _variance_arguments(node: Application) -> dict[str, Node]:
    return match_arguments(node, ("V", "id"), 1)


def variance_variables(spec: Spec, table: Table, options: ModelOptions) -> Iterator[Node]:
    """What meta_V() reads from the table: the variances, or the IDs that label a matrix."""
    if node := spec.formulas[0].terms.variance:
        given = _variance_arguments(node)
        match given["V"]:
            case _ if "id" in given:
                yield given["id"]
            case Constant(str(name)) | Symbol(name) if name not in table.names and (
                options.matrix or isinstance(given["V"], Constant)
            ):
                message = "a matrix of sampling variances is matched to the rows by an ID column"
                hint = f"write meta_V(V = {given['V']}, id = COLUMN)"
                raise SourceError(message, span=node.span, hint=hint)
            case variable:
                yield variable


def observe(context: Context, outcome: Outcome) -> Observed:
    frame, family, variable = context.frame, context.family, str(outcome.variable)
    labels = _labels(frame, family, variable)
    name = context.draft.fresh_for_data(variable)
    record = Response(name, variable, family.response.name, labels, family.ordered)
    record, trials = structs.replace(record, least=family.least), None
    if isinstance(outcome.trials, Constant):
        most = int(_checked(context, outcome.trials, Support.COUNT)[0])
        record, context.values["trials"] = structs.replace(record, most=most), lift(float(most))
    elif outcome.trials:
        trials = _checked(context, outcome.trials, Support.COUNT)
        words = [str(outcome.trials) if isinstance(outcome.trials, Symbol) else "trials"]
        host = context.draft.host(words, _product(outcome.trials, Support.COUNT, 1))
        record, context.values["trials"] = structs.replace(record, trials=host.name), host
    values = frame.of_counted(vectors.response_vector(frame, record, trials))
    if values.any():
        check_size(frame, variable, variable, float(np.abs(values).max()))
    if len(values) > 1 and values.min() == values.max():
        notes.warning("the response %s is the same in every row", variable)
    if outcome.weights:
        if not frame.of_counted(_checked(context, outcome.weights, Support.NONNEGATIVE)).any():
            raise frame.error(str(outcome.weights), "all the weights are zero")
        product = _product(outcome.weights, Support.NONNEGATIVE, 1)
        context.weights = context.draft.host([str(outcome.weights)], product)
    return Observed(record, values, record.most if trials is None else frame.of_counted(trials))


def _product(node: Node, support: Support, default: float) -> Product:
    return Product((Part(str(node)),), support=support.name, default=float(default))


def _checked(context: Context, node: Node, support: Support) -> np.ndarray:
    return vectors.product_vector(context.frame, _product(node, support, 0))


def _labels(frame: Frame, family: Family, variable: str) -> tuple[str, ...]:
    """The labels that the response's codes stand for, if it is not just numbers."""
    is_labelled = isinstance(frame.value(variable), Categories)
    if family.response is Support.CATEGORY:
        return _categories(frame, family, variable)
    if not is_labelled:
        return ()
    labels = frame.factor(variable).labels
    shown = listing(map(repr, labels), 4)
    if family.response not in (Support.BINARY, Support.TRIALS):
        message = f"the family {family.name} needs numbers, and {variable} has labels: {shown}"
        families = "bernoulli" if len(labels) == 2 else "categorical or cumulative"
        raise frame.error(variable, message, f"add --family {families}")
    if len(labels) != 2:
        message = f"the family {family.name} needs two labels, and {variable} has {shown}"
        hint = f'write I({variable} == "{labels[-1]}"), or add --family categorical'
        raise frame.error(variable, message, hint)
    notes.info("in %s, '%s' is success and '%s' is failure", variable, labels[1], labels[0])
    return labels


def _categories(frame: Frame, family: Family, variable: str) -> tuple[str, ...]:
    if not frame.is_factor(variable):
        _check_codes(frame, family, variable)
    factor = frame.factor(variable)
    labels, shown = factor.labels, listing(map(repr, factor.labels), 4)
    if not 2 <= len(labels) <= MAX_CATEGORIES:
        message = f"{variable} needs from 2 to {MAX_CATEGORIES} categories, and has {shown}"
        raise frame.error(variable, message)
    if family.ordered and not (factor.declared or _has_natural_order(labels)):
        message = f"the labels of {variable} have no order: {shown}"
        levels = ", ".join(str(Constant(label)) for label in labels[:3]) + ", ..." * (
            len(labels) > 3
        )
        column = quote_name(columns_of([frame.nodes[variable]], frame.table)[0])
        hint = f"list them from low to high, as in ordered({column}, levels = c({levels}))"
        raise frame.error(variable, message, hint)
    if unseen := [label for label in frame.categories(variable).labels if label not in labels]:
        notes.info("no row of %s is %s, which is left out", variable, listing(map(repr, unseen)))
    return labels


def _has_natural_order(labels: tuple[str, ...]) -> bool:
    try:
        return bool(np.all(np.diff([float(label) for label in labels]) > 0))
    except ValueError:
        return labels == ("FALSE", "TRUE")


def _check_codes(frame: Frame, family: Family, variable: str) -> None:
    """Bare numbers are codes, among which a gap is more likely a mistake than a scale."""
    found = np.unique(frame.of_counted(frame.vector(variable)))
    hint = f"write {'ordered' if family.ordered else 'factor'}({variable}) to use those that occur"
    if (fractions := found[found != np.floor(found)]).size:
        message = f"the labels of {variable} must be whole numbers, unlike {fractions[0]:.15g}"
        raise frame.error(variable, message, hint)
    if not family.ordered and found[0] not in (0, 1):
        message = f"the labels of {variable} must start at 0 or 1, and start at {found[0]:.0f}"
        raise frame.error(variable, message, hint)
    if found[-1] - found[0] >= len(found):
        span = found[0] + np.arange(min(found[-1] - found[0], len(found) + 1000))
        absent = listing(f"{label:.0f}" for label in np.setdiff1d(span, found))
        raise frame.error(
            variable, f"the labels of {variable} have a gap: no row is {absent}", hint
        )


def add_known_variance(context: Context) -> None:
    node, se = context.spec.formulas[0].terms.variance, context.spec.outcomes[0].se
    given = _variance_arguments(node) if node else {}
    if node and "id" in given:
        return _add_sampling_covariance(context, node, given["V"], given["id"])
    if (variable := se or given.get("V")) is None:
        return None
    support = Support.NONNEGATIVE if context.has_residual else Support.POSITIVE
    values = context.frame.of_counted(_checked(context, variable, support))
    host = context.draft.host([str(variable)], _product(variable, support, 0))
    variances = call("square", host) if se else host
    context.variance = replace(context.variance, host=host, independent=variances)
    if values.all():
        context.variance = replace(context.variance, whole=variances)
    return None


def _add_sampling_covariance(context: Context, node: Node, matrix: Node, ids: Node) -> None:
    """Correlated sampling errors are a latent; the rest of their variance joins the residual."""
    draft, frame = context.draft, context.frame
    codes, keys = frame.cells([str(ids)])
    counted = frame.of_counted(codes)
    if (repeats := np.bincount(counted)[codes] > 1).any():
        message = f"{ids} must name each row once, and '{keys[codes[repeats.argmax()]][0]}' repeats"
        raise frame.error(str(ids), message, "give each effect size an ID of its own")
    group = context.grouping([ids])
    draft.heading(f"Correlated sampling errors, with the known covariance of each {ids}")
    field = marker_field(context, "meta_V", {"V": matrix}, group, node)
    standard = distribution("Normal", loc=0.0, scale=1.0)
    meaning = "standardised sampling errors"
    latent = draft.sample("z_sampling", standard, objects=[field.latent_object], meaning=meaning)
    for step in field.apply(latent.name, draft.fresh("sampling_error")):
        errors = draft.add(step)
    index = Name(draft.groupings[group].index)
    context.predictors["mu"].slots[0].add(errors.at(index))
    context.variance = replace(
        context.variance,
        independent=field.host["independent"].at(index),
        per_level=field.arrays["variance"],
    )
