"""The population-level part of a linear predictor: coefficients, their priors, and offsets."""

import math
import re

import numpy as np
from msgspec import structs

from qvrc.compiler.context import Context, Observed, Predictor, Slot
from qvrc.compiler.design import INTERCEPT, Column, Design, Levels
from qvrc.compiler.draft import COEFFICIENT, ROWS, identifier
from qvrc.compiler.families import IDENTITY, LOG, Link, Parameter
from qvrc.compiler.scaling import Size, measure, power_of_ten, rounded
from qvrc.compiler.spec import Formula
from qvrc.data import binding_vectors as vectors
from qvrc.data.recipe import External, Part, Product
from qvrc.errors import QvrcError, listing, notes
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Distribution, Expr, Name, call, distribution

_ONES = Column(INTERCEPT)


def _scaled_response(context: Context, parameter: Parameter) -> np.ndarray:
    values = context.responses[parameter.response].values
    return context.family.scale(values) if context.family.scale else values


def response_unit(context: Context, parameter: Parameter) -> float:
    """The power of ten of the response's SD, for a parameter that is in its units."""
    if not parameter.in_response_units:
        return 1.0
    values = _scaled_response(context, parameter)
    return power_of_ten(float(values.std() if values.min() < values.max() else abs(values[0])))


def offsets(context: Context, formula: Formula) -> np.ndarray:
    frame = context.frame
    return sum((frame.vector(str(node)) for node in formula.terms.offsets), np.zeros(frame.n_rows))


def _centre(context: Context, parameter: Parameter, predictor: Predictor) -> float:
    """The rounded link of the mean response, less any offset, if that is far from zero."""
    observed: Observed = context.responses[parameter.response]
    if observed.record.support == Support.CATEGORY.name:
        return 0.0
    total, count = float(_scaled_response(context, parameter).sum()), float(len(observed.values))
    if observed.trials is not None:
        count = float(np.broadcast_to(observed.trials, observed.values.shape).sum())
    low, high = predictor.link.bounds
    if not count or not low < total / count < high:
        return 0.0
    centre = predictor.link.forward(total / count)
    if predictor.formula.terms.offsets:
        centre -= float(context.frame.of_counted(offsets(context, predictor.formula)).mean())
    units = centre / predictor.unit
    return rounded(round(units) * predictor.unit, 15) if abs(units) > 2 else 0.0


def _slots(context: Context, formula: Formula) -> tuple[list[Slot], tuple[str, ...]]:
    if not context.family.per_category:
        return [Slot(formula.parameter)], ()
    if formula.target:
        message = "the SD of a categorical model's group effects takes no predictors"
        raise QvrcError(message, hint=f"remove the formula of {formula.parameter}")
    labels = context.responses[0].record.labels[1:]
    slots = [
        Slot(f"mu[{label}]", identifier(label) or str(at + 1), (at,))
        for at, label in enumerate(labels)
    ]
    return slots, (context.draft.declare("Logit", labels),)


def add_predictor(context: Context, formula: Formula) -> None:
    """Sample a formula's coefficients, and start its sum."""
    parameter = context.family.formula_names.get(formula.parameter)
    link: Link = parameter.link if parameter else LOG
    if formula.outcome and link in context.family.link_choices:
        link = context.link
    design = context.coder.design(formula.terms, vectors=not formula.target)
    predictor = Predictor(formula, link, design, *_slots(context, formula))
    context.predictors[formula.parameter] = predictor

    unit = response_unit(context, parameter) if parameter else 1.0
    if formula.target:
        unit = context.predictors[formula.target.parameter].unit
    if formula.outcome and parameter:
        predictor.unit = unit if link is IDENTITY else 1.0
        predictor.centre = _centre(context, parameter, predictor)
    elif link is LOG:
        predictor.centre = rounded(math.log(unit), 3)
    elif link is IDENTITY:
        predictor.unit = unit
    if not design.constant and abs(predictor.centre) > 5 * predictor.unit:
        predictor.unit = power_of_ten(abs(predictor.centre))

    scale = "" if link is IDENTITY else f", on the {link.name} scale"
    if predictor.axis:
        scale = f": log odds against {context.responses[0].record.labels[0]}"
    units = f". Priors are in units of {predictor.unit:g}, to suit the response."
    if design.columns or design.vectors:
        heading = f"Coefficients of {formula.parameter}{scale}"
        context.draft.heading(heading + units * (predictor.unit != 1))
    _add_columns(context, predictor)
    for levels in design.vectors:
        _add_levels(context, predictor, levels)
    for node in formula.terms.offsets:
        if context.frame.is_factor(str(node)):
            raise context.frame.error(str(node), f"an offset needs numbers, and {node} is a factor")
        context.frame.vector(str(node))
        offset = _host(context, predictor, Column(str(node), (str(node),), (Part(str(node)),)))
        for slot in predictor.slots:
            slot.add(offset)


def nonzero(context: Context, columns: list[Column]) -> list[tuple[Column, Size]]:
    """The columns that are not all zero, with their sizes."""
    sizes = measure(context.frame, columns)
    if empty := [c.label for c, size in zip(columns, sizes, strict=True) if not size.rms]:
        notes.warning("left out, as zero in every row: %s", listing(empty))
    return [(column, size) for column, size in zip(columns, sizes, strict=True) if size.rms]


def _is_absorbed(context: Context, design: Design, column: Column) -> bool:
    """Whether a column is constant within the levels of a large factor."""
    frame = context.frame
    for levels in design.vectors if column.parts else ():
        own = {part.variable for part in column.parts} <= set(levels.factors)
        if not levels.slope.parts and not own:
            values, seen = frame.of_counted(frame.product(column.parts)), np.zeros(levels.n_cells)
            seen[levels.codes] = values
            if np.array_equal(seen[levels.codes], values):
                return True
    return False


def _identified(context: Context, design: Design) -> list[tuple[Column, Size]]:
    hidden = [_ONES] if any(isinstance(member, Levels) for member in design.constant) else []
    sized = nonzero(context, hidden + design.columns)[len(hidden) :]
    aliased = [column for column, size in sized if size.aliased]
    for column in aliased if design.constant and context.frame.n_rows > 1 else ():
        if len(column.parts) == 1 and not context.frame.is_factor(column.parts[0].variable):
            values = context.frame.of_counted(context.frame.product(column.parts))
            if values.min() == values.max():
                message = f"{column.label} is constant ({values[0]:.6g} in every row), "
                message += "so its effect cannot be told from the intercept"
                raise context.frame.error(column.parts[0].variable, message, "remove it")
    aliased += [c for c, size in sized if not size.aliased and _is_absorbed(context, design, c)]
    if aliased:
        message = "the data cannot tell these aliased columns apart, so only their priors do: %s"
        notes.warning(message, listing(column.label for column in aliased))
    return sized


def _prior(predictor: Predictor, member: Column | Levels, scale: float) -> Distribution:
    loc = predictor.centre if member in predictor.design.constant else 0.0
    return distribution("Normal", loc=loc, scale=scale)


def _add_columns(context: Context, predictor: Predictor) -> None:
    draft, coefficients = context.draft, []
    for column, size in _identified(context, predictor.design):
        words = ("beta", *column.words) if column.parts else ("intercept",)
        plain = not column.parts or re.fullmatch(r"[A-Za-z0-9_.:]{1,40}", column.label)
        remarks = [] if plain else [column.label]
        if predictor.centre and column in predictor.design.constant:
            remarks.append("centred to suit the response")
        if size.collinear:
            remarks.append("wider, as it is nearly collinear")
        prior = _prior(predictor, column, size.prior_scale(predictor.unit))
        name, note = identifier(predictor.word, *words), "; ".join(remarks)
        coefficients.append(
            (draft.sample(name, prior, COEFFICIENT, predictor.axis, note=note), column)
        )
    for slot in predictor.slots:
        for coefficient, column in coefficients:
            draft.report(coefficient, slot.label, column.label, *slot.index)
            slot.coefficients.append((picked := slot.pick(coefficient), column))
            if column.parts:
                slot.add(picked * _host(context, predictor, column))
            else:
                slot.intercept = picked
                slot.add(picked, varies=False)


def _host(context: Context, predictor: Predictor, column: Column) -> Expr:
    """A column: by row, or in the formula of an SD its entry for one level of the group."""
    if predictor.formula.target is None:
        return context.draft.host(column.words, Product(column.parts))
    group = context.target_object(predictor.formula)
    grouping, product = context.draft.groupings[group], Product(column.parts, per=group)
    index, _ = vectors.group_index(context.frame, grouping)
    vectors.per_level(context.frame, product, grouping.label, index, grouping.labels)
    return context.draft.host((*column.words, "by", group), product).at(context.draft.binder("j"))


def _add_levels(context: Context, predictor: Predictor, levels: Levels) -> None:
    """The coefficients of a large factor are one vector, gathered by row."""
    draft, design = context.draft, predictor.design
    same = (
        name
        for name, g in draft.groupings.items()
        if g.present and g.variables == levels.factors and g.keys == levels.keys
    )
    if (over := next(same, None)) is None:
        over = draft.declare_grouping((*levels.factors, "level"), levels.factors, levels.keys)
        present = draft.fresh(over, "present")
        draft.groupings[over] = structs.replace(draft.groupings[over], present=present)
    grouping = draft.groupings[over]

    slopes = list(dict.fromkeys([_ONES, *(vector.slope for vector in design.vectors)]))
    slopes = [slope for slope in slopes if slope.parts or slope is _ONES]
    size = measure(context.frame, slopes)[slopes.index(levels.slope) if levels.slope.parts else 0]
    if not size.rms:
        return
    scale = rounded(size.prior_scale(predictor.unit) * math.sqrt(len(levels.keys)), 3)
    name = identifier(predictor.word, "beta", levels.label)
    prior = _prior(predictor, levels, scale)
    whole, by_slot = context.sample_by_slot(predictor, name, over, prior, COEFFICIENT)
    for place, (slot, vector) in enumerate(zip(predictor.slots, by_slot, strict=True)):
        for at, label in enumerate(levels.labels):
            draft.report(whole, slot.label, label, at * len(by_slot) + place)
        gathered = vector.at(Name(grouping.index)) * Name(str(grouping.present))
        slot.add(context.times(gathered, levels.slope))


def add_external(context: Context, name: str) -> External:
    """Add the host input `name`, which is already reserved, to the mean's predictor."""
    draft, predictor = context.draft, context.predictors["mu"]
    if not predictor.axis:
        predictor.slots[0].add(Name(name))
        return External(name)
    draft.heading(f"The columns of the external predictor {name}")
    for slot in predictor.slots:
        marks = (float(other is slot) for other in predictor.slots)
        pick = draft.let(f"pick_{slot.word}", draft.listed(predictor.axis[0], marks))
        column = draft.each("i", ROWS, lambda i, p=pick: call("sum", Name(name).at(i) * p))  # type: ignore[misc]
        slot.add(draft.let(f"{name}_{slot.word}", column))
    return External(name, len(predictor.slots))
