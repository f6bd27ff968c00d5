"""What a model may not ask of its family, found before any data is read."""

from collections import defaultdict
from dataclasses import replace

from qvrc.compiler.families import Family, catalog
from qvrc.compiler.spec import BIVARIATE, KEYWORD_FORM, MEANS, Formula, Spec
from qvrc.compiler.terms import Group, Terms
from qvrc.errors import QvrcError, SourceError, did_you_mean
from qvrc.options import ModelOptions

# Unlabelled markers that match across these formulas are correlated, as in drmTMB.
MEANS_AND_SCALES = (*MEANS, "sigma", "sigma1", "sigma2")
_MARKED_TOGETHER = ({"mu1", "mu2"}, {"mu1", "mu2", "sigma1", "sigma2"})
_PARTS = {name for family in catalog.BUILT_IN for name in family.variants}


def validated(spec: Spec, family: Family, options: ModelOptions) -> Spec:
    """The spec without the formulas that say nothing, such as `sigma ~ 1`."""
    _check_options(family, options)
    first = spec.formulas[0]
    if len(spec.outcomes) != family.responses:
        if family.responses == 1:
            message = f"a bivariate model is Gaussian, and the family here is {family.name}"
            raise SourceError(message, span=first.span, hint="leave --family out")
        message = f"the family {family.name} has two responses"
        raise SourceError(message, span=first.span, hint=f"write {KEYWORD_FORM}")
    _check_parameters(spec, family)
    _check_variance(spec, family)
    _check_groups(spec)
    if family.responses == 2:
        _check_paired_markers(spec)
    if family.ordered and not first.terms.intercept:
        message = "an ordinal model needs its intercept, which places the thresholds"
        raise SourceError(message, span=first.right.span, hint="remove the 0 or the -1")
    kept = (f for f in spec.formulas if not f.is_constant or f.parameter in _PARTS)
    return replace(spec, formulas=tuple(kept))


def _check_options(family: Family, options: ModelOptions) -> None:
    for option in sorted({option for other in catalog.BUILT_IN for option in other.options}):
        if getattr(options, option) is not None and option not in family.options:
            takers = " or ".join(f.name for f in catalog.BUILT_IN if option in f.options)
            message = f"--{option.replace('_', '-')} means nothing to the family {family.name}"
            raise QvrcError(message, hint=f"add --family {takers}")
    if options.predictor_name is not None and family.responses == 2:
        raise QvrcError("--predictor-name needs a model with one response")


def _check_parameters(spec: Spec, family: Family) -> None:
    names = family.formula_names
    modelled: dict[str, str] = {}
    given = {formula.parameter: formula for formula in spec.formulas if not formula.target}
    if {"zi", "hu"} <= given.keys():
        message = "a model has zero inflation (zi) or a hurdle (hu), not both"
        raise SourceError(message, span=given["hu"].span, hint="remove one of them")
    for name, formula in given.items():
        if name not in names:
            if name == "sigma" and formula.is_constant:
                continue
            raise _unknown_parameter(formula, family)
        if (earlier := modelled.setdefault(names[name].name, name)) != name:
            message = f"'{name}' and '{earlier}' are one parameter, which is given twice"
            raise SourceError(message, span=formula.span, hint="remove one of them")
        low, high = names[name].link.bounds
        may_vanish = name == "sigma" and formula.fixed == 0 and has_known_variance(spec)
        if formula.fixed is not None and not (low < formula.fixed < high or may_vanish):
            message = f"'{name}' must be above {low:g}" + f" and below {high:g}" * (high <= 1)
            hint = "sigma = 0 goes with known variances, meta_V(v)" if name == "sigma" else None
            raise SourceError(message, span=formula.right.span, hint=hint)


def _unknown_parameter(formula: Formula, family: Family) -> SourceError:
    name = formula.parameter
    valid = [*family.formula_names, *(n for n in family.variants if n not in BIVARIATE)]
    hint = f"{family.name} has {', '.join(valid)}; sd(g) models a group's SD"
    if name == "tau":
        hint = "write 'sigma' for the scale"
    elif name in {known for other in catalog.BUILT_IN for known in other.formula_names}:
        message = f"the family {family.name} has no parameter '{name}'"
        return SourceError(message, span=formula.span, hint=f"it has {', '.join(valid)}")
    elif near := did_you_mean(name, valid):
        hint = f"{near} {hint}"
    elif "sigma" not in valid and family.responses == 1:
        hint += ", and other families have sigma"
    return SourceError(f"unknown parameter '{name}'", span=formula.span, hint=hint)


def has_known_variance(spec: Spec) -> bool:
    return bool(spec.formulas[0].terms.variance or spec.outcomes[0].se)


def _check_variance(spec: Spec, family: Family) -> None:
    outcome = spec.outcomes[0]
    for formula in spec.formulas:
        known = formula.terms.variance or (formula.outcome and formula.outcome.se)
        if known and not family.known_variance:
            message = f"known sampling variances need the family gaussian, not {family.name}"
            raise SourceError(message, span=known.span)
        if known and not formula.outcome:
            hint = "move it to the first formula"
            raise SourceError("meta_V() belongs to the mean", span=known.span, hint=hint)
        if formula.terms.variance and outcome.se:
            hint = "keep meta_V() or se()"
            raise SourceError("known variances are given twice", span=outcome.se.span, hint=hint)
        if formula.parameter == "sigma" and not outcome.has_sigma and formula.fixed != 0:
            hint = f"write se({outcome.se}, sigma = TRUE) to estimate it"
            raise SourceError("se() fixes sigma at 0", span=formula.span, hint=hint)


def target_group(spec: Spec, formula: Formula) -> Group:
    """The group term whose SD this formula models."""
    target = formula.target
    assert target is not None
    term = f"{target.marker or ''}(1 | {target.group})"
    mean = next((f for f in spec.formulas if f.parameter == target.parameter), None)
    if mean is None:
        hint = "write sd(g) for one response, and sd1(g) or sd2(g) for two"
        raise SourceError(f"the model has no '{target.parameter}'", span=formula.span, hint=hint)
    same = [group for group in mean.terms.groups if ":".join(group.variables) == target.group]
    matching = [group for group in same if group.marker == target.marker]
    if not matching:
        other = replace(target, marker=same[0].marker) if same else None
        hint = (
            f"write {other}" if other and other.marker in (None, "phylo") else f"add {term} there"
        )
        message = f"{target} needs the term {term} in the formula of {target.parameter}"
        raise SourceError(message, span=formula.span, hint=hint)
    if len(matching) > 1 or matching[0].label or matching[0].effects != Terms():
        message = f"{target} models a lone {term}, with no slopes and no label"
        raise SourceError(message, span=matching[-1].node.span)
    return matching[0]


def _check_groups(spec: Spec) -> None:
    labelled: dict[str, Group] = {}
    for formula in spec.formulas:
        if formula.target:
            target_group(spec, formula)
            if formula.terms.groups:
                message = "the formula of an SD takes no group terms"
                raise SourceError(message, span=formula.terms.groups[0].node.span)
        for group in formula.terms.groups:
            first = labelled.setdefault(group.label, group) if group.label else group
            same = (first.marker, set(first.factor)) == (group.marker, set(group.factor))
            if not same and not _is_nested_alike(first, group):
                message = f"the label '{group.label}' is on terms with different groups or markers"
                raise SourceError(message, span=group.node.span, hint="give each its own label")


def _is_nested_alike(first: Group, second: Group) -> bool:
    """`(1 | p | g/h)` labels both of its groups."""
    return first.marker == second.marker and set(first.factor) < set(second.factor)


def _check_paired_markers(spec: Spec) -> None:
    marked: dict[tuple[object, ...], dict[str, Group]] = defaultdict(dict)
    for formula in spec.formulas:
        for group in formula.terms.groups:
            if group.marker:
                marked[group.marker, group.factor, group.effects][formula.parameter] = group
    for groups in marked.values():
        group = list(groups.values())[-1]
        if set(groups) not in _MARKED_TOGETHER:
            message = f"the markers do not match: this one is on {', '.join(groups)}"
            hint = "put the same one on mu1 and mu2, or on mu1, mu2, sigma1 and sigma2"
            raise SourceError(message, span=group.node.span, hint=hint)
        if len({other.label is None for other in groups.values()}) > 1:
            hint = "label all of them or none"
            raise SourceError(
                "only some matching markers have a label", span=group.node.span, hint=hint
            )
