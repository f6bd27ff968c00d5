"""A formula or `bf(...)` as a typed record, in any of the spellings of R and Julia."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from qvrc.compiler.markers import MARKERS
from qvrc.compiler.outcome import Outcome, parse_outcome
from qvrc.compiler.terms import KNOWN_VARIANCE, Terms, expand, is_bar
from qvrc.data.language import (
    Application,
    Brackets,
    Chain,
    Constant,
    Keyword,
    Node,
    Prefix,
    Symbol,
    is_call,
    unbracketed,
    walk,
)
from qvrc.data.language_parser import parse_expression
from qvrc.data.recipe import read_recipe
from qvrc.data.transforms.evaluate import match_arguments, unknown_function
from qvrc.errors import QvrcError, SourceError, Span
from qvrc.qvr.tree import Module

MEANS = ("mu", "mu1", "mu2")
BIVARIATE = ("mu1", "mu2", "sigma1", "sigma2", "rho12")
KEYWORD_FORM = "bf(mu1 = y1 ~ x, mu2 = y2 ~ x, sigma1 = ~ x, sigma2 = ~ x, rho12 = ~ x)"
# The formulas for a group's SD: the mean that the group term is in, and the term's marker.
_SCALES = {
    f"sd{kind}{number}": (f"mu{number}", marker)
    for kind, marker in (("", None), ("_phylo", "phylo"))
    for number in ("", "1", "2")
}


@dataclass(frozen=True)
class Target:
    """The group term whose SD a formula models."""

    parameter: str
    group: str
    marker: str | None

    def __str__(self) -> str:
        level = ", phylogenetic" if self.marker else ""
        return f"sd{self.parameter.removeprefix('mu')}({self.group}{level})"


@dataclass(frozen=True)
class Formula:
    """The predictors of one parameter, or its `fixed` value. `span` is where it is named."""

    parameter: str
    right: Node = field(compare=False)
    terms: Terms
    span: Span | None = field(compare=False)
    outcome: Outcome | None = None
    target: Target | None = None
    fixed: float | None = None

    @property
    def is_constant(self) -> bool:
        return self.fixed is None and self.outcome is None and self.terms.is_constant

    def __str__(self) -> str:
        right = _without_files(self.right)
        if self.fixed is not None:
            return f"{self.parameter} = {right}"
        keyword = f"{self.parameter} = " if self.parameter in BIVARIATE else ""
        if self.outcome:
            return f"{keyword}{self.outcome.left} ~ {right}"
        return f"{keyword or self.parameter + ' '}~ {right}"


@dataclass(frozen=True)
class Spec:
    """The formulas of the means come first. Its text is canonical, and names no file."""

    formulas: tuple[Formula, ...]

    @property
    def outcomes(self) -> list[Outcome]:
        return [formula.outcome for formula in self.formulas if formula.outcome]

    def __str__(self) -> str:
        listed = ", ".join(map(str, self.formulas))
        return listed if len(self.formulas) == 1 else f"bf({listed})"


def read_spec(module: Module) -> Spec:
    """The formula that a program was emitted from."""
    recipe = read_recipe(module)
    if recipe is None or not recipe.formula:
        raise QvrcError("this program was not emitted from a formula")
    return parse_spec(recipe.formula, "recipe")


def parse_spec(text: str, origin: str = "formula", columns: Sequence[str] | None = None) -> Spec:
    """`columns` are those of the table, for which `.` stands."""
    node = unbracketed(parse_expression(text, origin))
    arguments = (node,)
    if isinstance(node, Application) and node.function in ("bf", "drm_formula", "brmsformula"):
        arguments = node.arguments  # type: ignore[assignment]
    formulas: dict[str, Formula] = {}
    for argument in arguments:
        formula = _formula(argument, has_mean=any(name in formulas for name in MEANS))
        if formulas.setdefault(formula.parameter, formula) is not formula:
            hint = "put all its terms in one formula"
            raise SourceError(f"'{formula.parameter}' is given twice", span=formula.span, hint=hint)
    _check_means(formulas, node)
    ordered = [formulas.pop(name) for name in MEANS if name in formulas] + [*formulas.values()]
    responses = [formula.outcome.left for formula in ordered if formula.outcome]
    taken = {n.name for left in responses for n in walk(left) if isinstance(n, Symbol)}
    spec = Spec(tuple(_expanded(formula, columns, taken) for formula in ordered))
    _check_predictors(spec)
    return spec


def _formula(argument: Node, has_mean: bool) -> Formula:
    """An argument of bf(), with its terms yet to be expanded."""
    if isinstance(argument, Keyword):
        return _named_formula(argument)
    left, right = _sides(argument)
    if left is None:
        hint = "write its name before the '~'" if has_mean else "write response ~ predictors"
        raise SourceError("this formula has no left side", span=argument.span, hint=hint)
    if isinstance(left, Application) and left.function in _SCALES:
        target = _target(left)
        return Formula(str(target), right, Terms(), left.span, target=target)
    if not has_mean:
        return Formula("mu", right, Terms(), left.span, parse_outcome(left))
    if isinstance(left, Application):
        raise unknown_function(left, _SCALES)
    if not isinstance(left, Symbol):
        hint = "give each parameter a formula of its own, as in sigma ~ x"
        raise SourceError("expected the name of a parameter", span=left.span, hint=hint)
    if left.name == "mu":
        hint = "the first formula is that of mu; put these terms there"
        raise SourceError("'mu' takes no separate formula", span=left.span, hint=hint)
    if left.name in BIVARIATE:
        message = f"'{left.name}' belongs to the keyword form of a bivariate model"
        raise SourceError(message, span=left.span, hint=f"write {KEYWORD_FORM}")
    return Formula(left.name, right, Terms(), left.span)


def _named_formula(argument: Keyword) -> Formula:
    name = "mu" if argument.name == "formula" else argument.name
    span = argument.span and replace(argument.span, end=argument.span.start + len(argument.name))
    if name in ("family", "nl", "center", "autocor", "data"):
        hint = "choose the family with --family" if name == "family" else None
        raise SourceError(f"the argument '{name}' of bf() is not supported", span=span, hint=hint)
    match argument.inner:
        case Constant(float(size)) | Prefix(Constant(float(size)), "-") if name not in MEANS:
            value = size if isinstance(argument.inner, Constant) else -size
            return Formula(name, argument.inner, Terms(), span, fixed=value)
    left, right = _sides(argument.inner)
    if name in MEANS:
        if left is None:
            hint = f"write {name} = y ~ x"
            raise SourceError(f"'{name}' needs a response", span=argument.span, hint=hint)
        return Formula(name, right, Terms(), span, parse_outcome(left))
    if left is not None and is_call(left, *_SCALES):
        raise SourceError("a formula for an SD takes no keyword", span=span, hint="remove it")
    if left is not None and left != Symbol(name):
        message = f"the formula of '{name}' has '{left}' on its left side"
        hint = f"write {name} = ~ ..., or {name} = {name} ~ ..."
        raise SourceError(message, span=left.span, hint=hint)
    return Formula(name, right, Terms(), span)


def _sides(node: Node) -> tuple[Node | None, Node]:
    match unbracketed(node):
        case Application("formula", (inner,)):
            return _sides(inner)
        case Prefix(right, "~"):
            return None, right
        case Chain((left, right), ("~",)):
            return left, right
        case Chain(operands, ("~", *_)):
            hint = "put several formulas in bf(...), with commas between them"
            raise SourceError("a formula has one '~'", span=operands[2].span, hint=hint)
    raise SourceError("expected a formula", span=node.span, hint="write response ~ predictors")


def _target(left: Application) -> Target:
    parameter, marker = _SCALES[left.function]
    given = match_arguments(left, ("group",) if marker else ("group", "level"), 1)
    if level := given.get("level"):
        if level not in (Symbol("phylogenetic"), Constant("phylogenetic")):
            hint = "write sd(g) or sd(g, phylogenetic)"
            raise SourceError("unknown level of an SD", span=level.span, hint=hint)
        marker = "phylo"
    return Target(parameter, str(given["group"]), marker)


def _check_means(formulas: dict[str, Formula], node: Node) -> None:
    paired = [formulas[name] for name in BIVARIATE if name in formulas]
    if paired and ("mu" in formulas or not {"mu1", "mu2"} <= formulas.keys()):
        message = f"'{paired[0].parameter}' belongs to a bivariate model, which names mu1 and mu2"
        raise SourceError(message, span=paired[0].span, hint=f"write {KEYWORD_FORM}")
    if not paired and "mu" not in formulas:
        raise SourceError("the model has no response", span=node.span, hint="write bf(y ~ x)")
    for outcome in (formula.outcome for formula in paired):
        if outcome and outcome.left != outcome.variable:
            found = "cbind()" if is_call(outcome.left, "cbind") else "an addition"
            message = f"a bivariate Gaussian response cannot have {found}"
            raise SourceError(message, span=outcome.left.span, hint="name one numeric column")


def _expanded(formula: Formula, columns: Sequence[str] | None, responses: set[str]) -> Formula:
    if formula.fixed is not None:
        return formula
    right = formula.right if columns is None else _resolved(formula.right, columns, responses)
    return replace(formula, right=right, terms=expand(right))


def _check_predictors(spec: Spec) -> None:
    """A response cannot predict itself, though one of two may predict the other's mean."""
    for formula in spec.formulas:
        responses = [o.variable for o in ([formula.outcome] if formula.outcome else spec.outcomes)]
        for variable in _variables(formula.terms):
            if variable in responses:
                message = f"the response {variable} is also a predictor"
                raise SourceError(message, span=variable.span, hint="remove it from the right side")


def _variables(terms: Terms) -> Iterator[Node]:
    yield from terms.predictors()
    yield from (variable for group in terms.groups for variable in group.factor)


def _resolved(node: Node, columns: Sequence[str], responses: set[str]) -> Node:
    """Spell out `.`, and brms's `Intercept`."""
    if node == Symbol("Intercept") and "Intercept" not in columns:
        return Constant(1.0, span=node.span)
    if node == Symbol("."):
        others = tuple(Symbol(name, span=node.span) for name in columns if name not in responses)
        if not others:
            raise SourceError("'.' stands for the other columns; there are none", span=node.span)
        total = Chain(others, ("+",) * (len(others) - 1), span=node.span)
        return Brackets(total, span=node.span) if total.operators else others[0]
    if isinstance(node, Application) and not any(map(is_bar, node.arguments)):
        return node
    return node.mapped(lambda child: _resolved(child, columns, responses))


def _without_files(node: Node) -> Node:
    def named(argument: Node) -> Node:
        match argument:
            case Keyword(Constant(str()), name) if name != "id":
                return Keyword(Symbol(name), name)
            case Constant(str()):
                return Symbol("V")
        return argument

    node = node.mapped(_without_files)
    return node.mapped(named) if is_call(node, *MARKERS, "gr", *KNOWN_VARIANCE) else node
