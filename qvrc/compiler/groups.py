"""Group effects: standard normal latents, given a structure, correlated, scaled and gathered."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from qvrc.compiler import markers
from qvrc.compiler.context import Context, Predictor, Share, Slot
from qvrc.compiler.design import Column
from qvrc.compiler.draft import GROUP_SD, POSITIVE, Latent, identifier
from qvrc.compiler.predictors import nonzero
from qvrc.compiler.scaling import power_of_ten, rounded
from qvrc.compiler.terms import Group, Terms
from qvrc.compiler.validation import MEANS_AND_SCALES, has_known_variance, target_group
from qvrc.data.language import Constant, Node, Symbol
from qvrc.data.recipe import Effect, GroupTerm
from qvrc.errors import QvrcError, SourceError, notes
from qvrc.qvr.tree import Expr, Name, call, distribution

MAX_EFFECTS = 64  # of one group term
CORRELATION = Latent(role="correlation")
_STANDARD = distribution("Normal", loc=0.0, scale=1.0)


@dataclass(frozen=True)
class _Member:
    """One column of a group term, in one formula. `unit` is that of its SD."""

    predictor: Predictor
    group: Group
    column: Column
    unit: float

    @property
    def words(self) -> tuple[str, ...]:
        return self.predictor.word, *(self.column.words or ("Intercept",))


def add_groups(context: Context) -> None:
    """Terms with one label, and markers that match across formulas, share a covariance matrix."""
    blocks: dict[object, list[_Member]] = {}
    for name, predictor in context.predictors.items():
        seen: Counter[object] = Counter()
        for group in predictor.formula.terms.groups:
            key: tuple[object, ...] = (group.marker, frozenset(group.factor))
            if group.label:
                key += (group.label,)
            else:
                shared = group.marker and group.correlated and name in MEANS_AND_SCALES
                key += (group.effects, None if shared else name)
                seen[key] += 1
                key += (seen[key],)
            blocks.setdefault(key, []).extend(_members(context, predictor, group))
    for members in filter(None, blocks.values()):
        _Block(context, members).add()


def _members(context: Context, predictor: Predictor, group: Group) -> Iterator[_Member]:
    columns = context.coder.design(group.effects, MAX_EFFECTS, vectors=False).columns
    for column, size in nonzero(context, columns):
        numeric = any(not context.frame.is_factor(part.variable) for part in column.parts)
        spread = size.sd if group.effects.intercept and not size.aliased else size.rms
        unit = predictor.unit / (power_of_ten(spread) if numeric else 1.0)
        yield _Member(predictor, group, column, rounded(unit))


def marker_field(
    context: Context, marker: str, arguments: Mapping[str, Node], over: str, node: Node
) -> markers.Field:
    """A marker's field over an object. Its own steps are added when it is first asked for."""
    draft, given = context.draft, {name: _argument(value) for name, value in arguments.items()}
    field = context.structures.field(marker, given, over, draft.groupings[over], node.span)
    if not any(field is other for other in context.fields):
        context.fields.append(field)
        draft.objects += field.objects
        for parameter in field.parameters.values():
            draft.taken.discard(parameter.name)
            latent = draft.sample(parameter.name, parameter.prior, POSITIVE)
            draft.report(latent, context.spec.formulas[0].parameter, parameter.term)
        for step in field.steps:
            draft.add(step)
    return field


def _argument(node: Node) -> markers.Symbol | str | float:
    match node:
        case Symbol(name):
            return markers.Symbol(name)
        case Constant(str(value) | float(value)):
            return value
    hint = "write a name, a positive number, or the name of a file in quotes"
    raise SourceError("a marker's argument cannot be computed", span=node.span, hint=hint)


class _Block:
    """Effects over one grouping that may be correlated with each other."""

    def __init__(self, context: Context, members: list[_Member]) -> None:
        self.context, self.draft, self.members = context, context.draft, members
        self.group = group = members[0].group
        self.over = context.grouping(group.factor)
        self.grouping = self.draft.groupings[self.over]
        self.stem = identifier(group.marker or "", *group.variables)
        self.label = self.grouping.label
        self.correlated = group.correlated and len(members) > 1
        self.centred = context.options.reparameterize == "centered" and not group.marker
        self.field: markers.Field | None = None
        self.latents: list[str] = []
        self.effects: list[Effect] = []

    def add(self) -> None:
        self._check()
        terms = dict.fromkeys(map(self._written, self.members))
        self.draft.heading(f"Group effects {', '.join(terms)}")
        if self.group.marker:
            self._find_field(self.group.marker)
        self._relabel_repeats()
        scales = list(map(self._scale, self.members))
        if self.centred:
            self._add_centred(scales)
        else:
            by_slot = zip(*map(self._standard, self.members), strict=True)
            for place, standards in enumerate(by_slot):
                self._add_noncentred(place, scales, list(standards))
        latents, effects = tuple(self.latents), tuple(self.effects)
        index, marker = self.grouping.index, self.group.marker
        self.draft.groups.append(GroupTerm(self.label, self.over, index, latents, effects, marker))

    def _written(self, member: _Member) -> str:
        group, formula = member.group, member.predictor.formula
        effects = ["1" if group.effects.intercept else "0"]
        effects += [":".join(map(str, term)) for term in group.effects.fixed]
        bar = "|" if group.correlated else "||"
        term = f"{group.marker or ''}({' + '.join(effects)} {bar} {self.grouping.label})"
        return term if formula.parameter == "mu" else f"{term} in {formula.parameter}"

    def _check(self) -> None:
        context, span = self.context, self.group.node.span
        if len(self.grouping.keys) < 2:
            message = f"{self.label} has only one level, '{self.grouping.labels[0]}'"
            raise SourceError(message, span=span, hint="a group term needs two levels or more")
        if context.options.reparameterize == "centered" and context.family.per_category:
            message = "the group effects of a categorical model cannot be centered"
            raise QvrcError(message, hint="use --reparameterize noncentered")
        if context.options.reparameterize == "centered" and self.group.marker:
            notes.info("%s() stays noncentered, which keeps its cost linear", self.group.marker)
        for member in self.members:
            if self._doubles_residual(member):
                hint = "remove this term and read sigma as its SD, or "
                hint += (
                    "keep it and fix sigma = 0 in bf()"
                    if has_known_variance(context.spec)
                    else "with known variances, meta_V(v), keep it and fix sigma = 0 in bf()"
                )
                message = f"{self.label} has one row for each level, so its variance and that of "
                message += "sigma are one variance counted twice"
                raise SourceError(message, span=member.group.node.span, hint=hint)

    def _doubles_residual(self, member: _Member) -> bool:
        context, formula = self.context, member.predictor.formula
        if not (context.family.normal_residual and formula.outcome) or self.group.marker:
            return False
        scale = formula.parameter.replace("mu", "sigma")
        fixed = any(f.parameter == scale and f.fixed is not None for f in context.spec.formulas)
        if member.column.parts or fixed or not context.has_residual:
            return False
        if len(self.grouping.keys) < context.frame.counted.sum():
            return False
        codes, _ = context.frame.cells(self.grouping.variables)
        return bool(np.bincount(context.frame.of_counted(codes)).max() == 1)

    def _relabel_repeats(self) -> None:
        """An effect that an earlier term also has is reported under `g.1`, as lme4 does."""
        own = [(m.predictor.slots[0].label, m.column.label) for m in self.members]
        if len(set(own)) < len(own):
            message = f"the terms labelled '{self.group.label}' have an effect twice"
            raise SourceError(message, span=self.members[-1].group.node.span, hint="remove one")
        stem, count = self.label, 0
        while repeated := [
            effect.term
            for earlier in self.draft.groups
            for effect in earlier.effects
            if earlier.label == self.label and (effect.parameter, effect.term) in own
        ]:
            count += 1
            self.label = f"{stem}.{count}"
            if not self.group.marker:
                message = "%s varies by %s in two terms; (0 + x | g) would have no intercept"
                notes.warning(message, repeated[0], stem)

    def _find_field(self, marker: str) -> None:
        groups = [member.group for member in self.members]
        for group in sorted(groups, key=lambda group: not group.arguments):
            arguments = group.arguments or next((g.arguments for g in groups if g.arguments), {})
            field = marker_field(self.context, marker, arguments, self.over, group.node)
            if self.field is not None and field is not self.field:
                message = "the markers do not match: they are correlated, and differ in structure"
                raise SourceError(message, span=group.node.span, hint="give them the same one")
            self.field, self.label = field, field.label

    def _scale(self, member: _Member) -> Name:
        """The SD of an effect: a latent, or by level if it has a formula."""
        context, draft, predictor = self.context, self.draft, member.predictor
        model = next(
            (
                other
                for other in context.predictors.values()
                if other.formula.target
                and target_group(context.spec, other.formula) is member.group
            ),
            None,
        )
        if model:
            total = draft.total(model.word, model.slots[0].addends)
            by_level = draft.each("j", self.over, lambda j: call("exp", total))
            scale = model.slots[0].name = draft.let(model.word, by_level)
        else:
            prior = distribution("HalfNormal", scale=member.unit)
            note = "per unit of its column" if member.unit != predictor.unit else None
            name = identifier("sigma", self.stem, *member.words)
            scale = draft.sample(name, prior, GROUP_SD, predictor.axis, note=note)
            for slot in predictor.slots:
                term = f"sd({member.column.label} | {self.label})"
                draft.report(scale, slot.label, term, *slot.index)
        if predictor.formula.outcome:
            parameter, simple = predictor.formula.parameter, member.group.effects == Terms()
            marker = self.group.marker
            context.shares.append(Share(parameter, self.label, marker, scale, simple, model))
        return scale

    def _standard(self, member: _Member) -> list[Name]:
        """For each slot, values with unit scale: independent, or with the marker's covariance."""
        draft, field = self.draft, self.field
        meaning = f"standardised effects of {member.column.label} | {self.label}"
        meaning += f" on {member.predictor.formula.parameter}"
        name = identifier("z", self.stem, *member.words)
        over = field.latent_object if field else self.over
        latent, by_slot = self.context.sample_by_slot(
            member.predictor, name, over, _STANDARD, meaning=meaning
        )
        self.latents.append(latent.name)
        for at, slot in enumerate(member.predictor.slots) if field else ():
            assert field is not None
            name = draft.fresh("field", self.stem, *member.words, slot.word)
            by_slot[at] = [draft.add(step) for step in field.apply(by_slot[at].name, name)][-1]
        return by_slot

    def _cholesky(self, place: int) -> Name:
        """The factor of the correlation matrix, whose correlations are reported."""
        draft, members = self.draft, self.members
        slots = [member.predictor.slots[place] for member in members]
        across = len({slot.label for slot in slots}) > 1
        labels = [
            f"{slot.label}:{member.column.label}" if across else member.column.label
            for member, slot in zip(members, slots, strict=True)
        ]
        if not place:
            self.terms = draft.declare(f"{self.stem}_term", labels)
        word = "" if across else identifier(members[0].predictor.word, slots[0].word)
        prior = distribution("LKJCholesky", concentration=2.0)
        meaning = f"Cholesky factor of the correlations of {', '.join(labels)} | {self.label}"
        factor = draft.sample(f"L_{self.stem}_{word}", prior, CORRELATION, [self.terms], meaning)
        for a, b in combinations(range(len(members)), 2):
            value = call("sum", factor.at(a) * factor.at(b)) if a else factor.at(b, 0)
            words = (*members[a].words, *members[b].words, slots[0].word)
            correlation = draft.let(identifier("cor", self.stem, *words), value)
            draft.report(
                correlation, slots[a].label, f"cor({labels[a]}, {labels[b]} | {self.label})"
            )
        return factor

    def _mixed(self, factor: Name, row: int, standards: list[Expr], name: str) -> Expr:
        return self.draft.total(name, [factor.at(row, k) * z for k, z in enumerate(standards)])

    def _effect_name(self, member: _Member, slot: Slot) -> str:
        kind = "beta" if member.column.parts else "alpha"
        return identifier(kind, self.stem, member.predictor.word, *member.column.words, slot.word)

    def _gather(self, member: _Member, slot: Slot, effect: Name) -> None:
        self.effects.append(Effect(effect.name, slot.label, member.column.label))
        slot.add(self.context.times(effect.at(Name(self.grouping.index)), member.column))

    def _add_noncentred(self, place: int, scales: list[Name], standards: list[Expr]) -> None:
        factor = self._cholesky(place) if self.correlated else None
        for at, (member, scale) in enumerate(zip(self.members, scales, strict=True)):
            slot = member.predictor.slots[place]
            name, standard = self._effect_name(member, slot), standards[at]
            if factor and at:
                standard = self._mixed(factor, at, standards[: at + 1], name)
            self._gather(member, slot, self.draft.let(name, slot.pick(scale) * standard))

    def _add_centred(self, scales: list[Name]) -> None:
        """Each correlated effect is drawn given those before it."""
        draft = self.draft
        standards: list[Expr] = []
        factor = self._cholesky(0) if self.correlated else None
        for at, (member, scale) in enumerate(zip(self.members, scales, strict=True)):
            slot = member.predictor.slots[0]
            name = self._effect_name(member, slot)
            given: dict[str, Expr] = {"scale": scale}
            if factor and at:
                loc = draft.let(f"{name}_loc", scale * self._mixed(factor, at, standards, name))
                # quivers cannot pair a vector with a scalar here, so the SD is repeated.
                sd = draft.repeated(self.over, scale * factor.at(at, at))
                given = {"loc": loc, "scale": draft.let(f"{name}_sd", sd)}
            prior = distribution("Normal", **({"loc": 0.0} | given))
            meaning = f"effects of {member.column.label} | {self.label} on {slot.label}"
            effect = draft.sample(name, prior, objects=[self.over], meaning=meaning)
            self.latents.append(effect.name)
            self._gather(member, slot, effect)
            if factor and at + 1 < len(self.members):
                deviation = effect - given["loc"] if at else effect
                standard = identifier("z", self.stem, *member.words)
                standards.append(draft.let(standard, deviation / given["scale"]))
