"""The latents and logits of categorical and ordinal responses."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from qvrc.compiler.draft import POSITIVE, ROWS
from qvrc.compiler.families.links import LOGIT
from qvrc.data.recipe import Effect, GroupTerm
from qvrc.errors import QvrcError
from qvrc.qvr.tree import Distribution, Expr, Name, Number, call, distribution

if TYPE_CHECKING:
    from qvrc.compiler.context import Context

_STANDARD = distribution("Normal", loc=0.0, scale=1.0)
_LEAST_PROBABILITY = 1e-30  # keeps a log finite where two cumulative probabilities round alike


def likelihood(mu: Expr, logits: Expr | None = None, cutpoints: Expr | None = None) -> Distribution:
    if logits is not None:
        return distribution("Categorical", logits=logits)
    assert cutpoints is not None
    return distribution("OrderedLogistic", predictor=mu, cutpoints=cutpoints)


def _logits(context: Context, of_row: Callable[[Name], list[Expr]]) -> Name:
    draft = context.draft
    category = draft.declare("Category", context.responses[0].record.labels)
    return draft.let("logits", draft.each("i", ROWS, lambda i: draft.listed(category, of_row(i))))


def prepare_nominal(context: Context) -> dict[str, Expr]:
    slots = context.predictors["mu"].slots
    logits = _logits(context, lambda i: [Number(0.0), *(slot.at(i) for slot in slots)])
    return {"logits": logits, "mu": context.draft.let("mu", call("softmax", logits))}


def prepare_ordinal(context: Context) -> dict[str, Expr]:
    """P(y <= k) = F(cutpoint[k] - mu). The cutpoints are centred, so the intercept places them."""
    draft, predictor = context.draft, context.predictors["mu"]
    labels = context.responses[0].record.labels
    thresholds = [f"{low}|{high}" for low, high in pairwise(labels)]
    draft.heading("Cutpoints: running sums of positive spacings, centred on zero.")
    ladder = _Ladder(context, thresholds)
    by_group = ladder.by_group() if context.thresholds_by else None
    cutpoints = ladder.common()

    intercept = predictor.slots[0].intercept
    assert isinstance(intercept, Name)
    draft.quantities = [q for q in draft.quantities if q.name != intercept.name]
    draft.meanings[intercept.name] = "minus the mean of the thresholds"
    reported = draft.let("thresholds", cutpoints - intercept, "as ordinal and brms report them")
    for at, threshold in enumerate(thresholds):
        draft.report(reported, "threshold", threshold, at)
    if by_group:
        cutpoints = ladder.of_rows(by_group, intercept)

    draft.heading("Likelihood")
    if context.link is LOGIT and not context.weighted:
        return {"cutpoints": cutpoints}

    def log_probabilities(i: Name) -> list[Expr]:
        cuts = (cutpoints.at(*[i] * bool(by_group), k) for k in range(len(thresholds)))
        below = [context.link.inverse(cut - predictor.slots[0].at(i)) for cut in cuts]
        shares = [below[0], *(high - low for low, high in pairwise(below)), 1.0 - below[-1]]
        return [call("log", share + _LEAST_PROBABILITY) for share in shares]

    return {"logits": _logits(context, log_probabilities)}


class _Ladder:
    """The cutpoints, from the logs of the spacings between them."""

    def __init__(self, context: Context, thresholds: list[str]) -> None:
        self.context, self.draft, self.thresholds = context, context.draft, thresholds
        self.cutpoint = self.draft.declare("Cutpoint", thresholds)
        self.log_spacing: Name | None = None
        if len(thresholds) > 1:
            self.gaps = [f"{low} to {high}" for low, high in pairwise(thresholds)]
            self.spacing = self.draft.declare("Spacing", self.gaps)
            name = "cutpoint_log_spacing" + ("_mean" if context.thresholds_by else "")
            meaning = "log of the distance between neighbouring thresholds"
            self.log_spacing = self.draft.sample(
                name, _STANDARD, objects=[self.spacing], meaning=meaning
            )
        elif context.thresholds_by:
            hint = "two categories have one threshold; use a term such as (1 | g)"
            raise QvrcError("--thresholds-by needs three categories or more", hint=hint)

    def _from_zero(self, reach: Callable[[int], Expr]) -> Expr:
        return self.draft.listed(self.cutpoint, [0.0, *map(reach, range(len(self.thresholds) - 1))])

    def common(self) -> Name:
        draft = self.draft
        if self.log_spacing is None:
            return draft.let("cutpoints", draft.listed(self.cutpoint, [0.0]))
        reach = draft.let("reach", call("cumsum", call("exp", self.log_spacing)))
        ladder = draft.let("ladder", self._from_zero(reach.at))
        return draft.let("cutpoints", ladder - call("mean", ladder))

    def by_group(self) -> Name:
        """Each group's log spacings vary around the common ones."""
        draft, mean = self.draft, self.log_spacing
        assert mean is not None and self.context.thresholds_by is not None
        self.group = group = self.context.grouping([self.context.thresholds_by])
        label = draft.groupings[group].label
        half_normal = distribution("HalfNormal", scale=0.5)
        scale = draft.sample("cutpoint_log_spacing_scale", half_normal, POSITIVE, [self.spacing])
        for at, gap in enumerate(self.gaps):
            draft.report(scale, "threshold", f"sd(log spacing {gap} | {label})", at)
        meaning = f"standardised deviation of each spacing, for each level of {label}"
        self.noise = noise = draft.sample(
            "cutpoint_log_spacing_noise", _STANDARD, objects=[group, self.spacing], meaning=meaning
        )

        def spacings(j: Name) -> Expr:
            def one(k: Name) -> Expr:
                return call("exp", mean.at(k) + scale.at(k) * noise.at(j * len(self.gaps) + k))

            return draft.each("k", self.spacing, one)

        def each_group(name: str, value: Callable[[Name], Expr]) -> Name:
            return draft.let(f"{name}_by_{group}", draft.each("j", group, value))

        reach = draft.let(f"reach_by_{group}", call("cumsum", each_group("spacing", spacings)))
        ladder = each_group("ladder", lambda j: self._from_zero(lambda k: reach.at(j, k)))
        return each_group("cutpoints", lambda j: ladder.at(j) - call("mean", ladder.at(j)))

    def of_rows(self, by_group: Name, intercept: Expr) -> Name:
        draft, grouping = self.draft, self.draft.groupings[self.group]

        def effect(k: int, threshold: str) -> Effect:
            value = draft.each("j", self.group, lambda j: by_group.at(j, k) - intercept)
            name = draft.let(f"threshold_{threshold}_by_{self.group}", value).name
            return Effect(name, "threshold", threshold)

        effects = tuple(effect(k, threshold) for k, threshold in enumerate(self.thresholds))
        latents = (self.noise.name,)
        draft.groups.append(GroupTerm(grouping.label, self.group, grouping.index, latents, effects))
        return draft.let("row_cutpoints", by_group.at(Name(grouping.index)))
