"""The priors that a user gives: read, checked against their latents, and put in order."""

import math
from collections.abc import Iterator
from dataclasses import replace

from qvrc.compiler.draft import Draft, Latent
from qvrc.errors import QvrcError, SourceError, did_you_mean, listing
from qvrc.options import ModelOptions
from qvrc.qvr import tree
from qvrc.qvr.names import free_names, step_expressions
from qvrc.qvr.signatures import DISTRIBUTIONS, Signature, Support
from qvrc.qvr.tree import Argument, Distribution, Expr, Name, Sample

Bounds = tuple[float, float]
_LINE: Bounds = (-math.inf, math.inf)
_BOUNDS: dict[Support, Bounds] = {
    Support.REAL: _LINE,
    **dict.fromkeys((Support.POSITIVE, Support.NONNEGATIVE), (0.0, math.inf)),
    **dict.fromkeys((Support.UNIT, Support.PROBABILITY), (0.0, 1.0)),
}
# Stan's spellings, where its arguments are the same as QVR's.
_SPELLINGS = {
    **{name: name.title() for name in ("normal", "cauchy", "gamma", "beta", "exponential")},
    **{name: name.title() for name in ("uniform", "logistic", "gumbel")},
    **dict.fromkeys(("lkj", "LKJ", "lkj_corr_cholesky"), "LKJCholesky"),
    "student_t": "StudentT",
    "lognormal": "LogNormal",
    "inv_gamma": "InverseGamma",
    "double_exponential": "Laplace",
}


def as_distribution(given: Distribution | Expr | str, origin: str) -> Distribution:
    """Text, a call or a distribution, with every argument named as QVR requires."""
    if isinstance(given, str):
        from qvrc.qvr.parser import parse_distribution

        given = parse_distribution(given, origin)
    if isinstance(given, tree.Call):
        given = Distribution(given.function, tuple(Argument(None, a) for a in given.arguments))
    if not isinstance(given, Distribution):
        raise QvrcError(f"{origin} is not a distribution", hint="write it as 'Normal(0, 1)'")
    family = _SPELLINGS.get(given.family, given.family)
    if family not in DISTRIBUTIONS:
        hint = did_you_mean(family, DISTRIBUTIONS)
        raise SourceError(f"unknown distribution '{family}'", span=given.span, hint=hint)
    return replace(given, family=family, arguments=tuple(_named(given, DISTRIBUTIONS[family])))


def _named(given: Distribution, signature: Signature) -> Iterator[Argument]:
    hint = f"write {signature.name}({', '.join(signature.parameters)})"
    found: dict[str, Argument] = {}
    for argument in sorted(given.arguments, key=lambda argument: argument.keyword is None):
        keyword = argument.keyword or next((k for k in signature.parameters if k not in found), "")
        if keyword not in signature.parameters or keyword in found:
            message = f"{signature.name} does not take this argument"
            raise SourceError(message, span=argument.span or given.span, hint=hint)
        number = _number(argument.value)
        value = argument.value if number is None else tree.lift(number)
        found[keyword] = replace(argument, keyword=keyword, value=value)
    for keyword in signature.parameters:
        if keyword in found:
            yield found[keyword]
        elif keyword not in signature.one_of:
            raise SourceError(f"{signature.name} needs '{keyword}'", span=given.span, hint=hint)


def _number(value: Expr) -> float | None:
    match value:
        case tree.Number(number):
            return float(number)
        case tree.Negate(tree.Number(number)):
            return -float(number)
    return None


def _names(prior: Distribution) -> list[str]:
    return [a.value.name for a in prior.arguments if isinstance(a.value, Name)]


def apply_priors(draft: Draft, options: ModelOptions) -> None:
    """Replace default priors. A name that only other priors use becomes a latent of its own."""
    named = {
        name: as_distribution(text, f"--prior {name}") for name, text in options.priors.items()
    }
    chosen: dict[str, Distribution] = {}
    for role in ("fixed_prior", "random_scale_prior"):
        if (text := getattr(options, role)) is not None:
            prior = as_distribution(text, "--" + role.replace("_", "-"))
            chosen |= {name: prior for name, latent in draft.latents.items() if latent.role == role}
    chosen |= named
    if not chosen:
        return
    used = {name for prior in chosen.values() for name in _names(prior)}
    added: list[tree.Step] = []
    for name in (name for name in named if name not in draft.latents):
        if name not in used or not draft.claim(name):
            hint = did_you_mean(name, draft.latents) or f"its latents are {listing(draft.latents)}"
            raise QvrcError(f"--prior names '{name}', which is no latent of this model", hint=hint)
        added.append(Sample(name, (), named[name]))
        draft.latents[name] = Latent()
        draft.report(Name(name), name)
    steps = [
        replace(step, distribution=_restricted(chosen[step.name], step.name, draft), trailing=None)
        if isinstance(step, Sample) and step.name in chosen
        else step
        for step in draft.steps + added
    ]
    samples = {step.name: step for step in steps if isinstance(step, Sample)}
    draft.steps = _in_order(steps)
    for name in chosen:
        _check_arguments(samples[name], samples)
        _check_support(samples[name], draft.latents[name], samples)


def _restricted(prior: Distribution, name: str, draft: Draft) -> Distribution:
    """On a scale, a law that is symmetric about zero means its positive half."""
    half = f"Half{prior.family}"
    if draft.latents[name].bounds != _BOUNDS[Support.POSITIVE] or half not in DISTRIBUTIONS:
        return prior
    if any(a.keyword == "loc" and _number(a.value) != 0 for a in prior.arguments):
        return prior
    arguments = tuple(argument for argument in prior.arguments if argument.keyword != "loc")
    return replace(prior, family=half, arguments=arguments)


def _range(prior: Distribution, samples: dict[str, Sample]) -> Bounds:
    """The values that a prior can give. Latents' priors must have no cycle."""
    support = DISTRIBUTIONS[prior.family].support
    if support is not Support.INTERVAL:
        return _BOUNDS.get(support, _LINE)
    ends = {a.keyword: _value_range(a.value, samples) for a in prior.arguments}
    return ends["low"][0], ends["high"][1]


def _value_range(value: Expr, samples: dict[str, Sample]) -> Bounds:
    if (number := _number(value)) is not None:
        return number, number
    known = isinstance(value, Name) and samples.get(value.name)
    return _range(known.distribution, samples) if known else _LINE


def _check_arguments(step: Sample, samples: dict[str, Sample]) -> None:
    prior = step.distribution
    for argument in prior.arguments:
        value, span = argument.value, argument.span or prior.span
        if isinstance(value, Name):
            if value.name not in samples:
                hint = did_you_mean(value.name, samples) or f"add --prior '{value.name}=...'"
                raise SourceError(f"'{value.name}' is no latent", span=span, hint=hint)
            other = samples[value.name]
            if other.objects not in ((), step.objects) or _is_matrix(other) or _is_matrix(step):
                message = f"'{value.name}' does not have the shape that '{step.name}' needs"
                raise SourceError(message, span=span)
        support = DISTRIBUTIONS[prior.family].parameters[str(argument.keyword)]
        low, high = _value_range(value, samples)
        if support is Support.POSITIVE and (low < 0 or high <= 0):
            message = f"the {argument.keyword} of {prior.family} must be positive"
            raise SourceError(message, span=span)
    if DISTRIBUTIONS[prior.family].support is Support.INTERVAL:
        ends = {a.keyword: _value_range(a.value, samples) for a in prior.arguments}
        if ends["low"][1] > ends["high"][0] or ends["low"] == ends["high"]:
            raise SourceError("low must be less than high", span=prior.span)


def _is_matrix(step: Sample) -> bool:
    return DISTRIBUTIONS[step.distribution.family].support is Support.CHOLESKY


def _check_support(step: Sample, latent: Latent, samples: dict[str, Sample]) -> None:
    prior, (least, most) = step.distribution, latent.bounds
    signature = DISTRIBUTIONS[prior.family]
    low, high = _range(prior, samples)
    if (latent.role == "correlation") != _is_matrix(step):
        problem, hint = "has another shape", "LKJCholesky(2) is for the latents named L_..., only"
    elif signature.support.discrete or signature.vectors:
        problem, hint = "is one continuous value", None
    elif low < least or high > most:
        problem = "is positive" if most == math.inf else f"lies between {least:g} and {most:g}"
        hint = "use HalfNormal, Gamma, LogNormal or TruncatedNormal(mu, sigma, 0, high)"
        if most < math.inf:
            hint = f"use {'Beta, ' * (least == 0)}Uniform or TruncatedNormal within those bounds"
    else:
        return
    message = f"{prior.family} does not suit '{step.name}', which {problem}"
    raise SourceError(message, span=prior.span, hint=hint)


def _in_order(steps: list[tree.Step]) -> list[tree.Step]:
    """Each step after those that it reads, and otherwise where it was."""
    by_name = {step.name: step for step in steps}
    placed: dict[str, tree.Step] = {}
    for step in steps:
        path, above = [step.name], step.comments
        by_name[step.name] = replace(step, comments=())
        while path and step.name not in placed:
            current = by_name[path[-1]]
            read = (use.name for expr in step_expressions(current) for use in free_names(expr))
            needed = next((name for name in read if name in by_name and name not in placed), None)
            if needed in path:
                cycle = " -> ".join([*path[path.index(needed) :], needed])
                raise QvrcError(f"the priors form a cycle: {cycle}", hint="give one a number")
            if needed:
                path.append(needed)
            else:
                placed[path.pop()], above = replace(current, comments=above), ()
    return list(placed.values())
