"""The right side of a formula as a list of terms, by R's rules and in R's order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from qvrc.compiler.markers import MARKERS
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
from qvrc.data.transforms.evaluate import match_arguments, unknown_function
from qvrc.data.transforms.functions import TRANSFORMS
from qvrc.errors import SourceError

MAX_TERMS = 1_000
KNOWN_VARIANCE = ("meta_V", "meta_known_V")
_SPECIAL_CALLS = ("offset", *KNOWN_VARIANCE, *MARKERS)
_BARS = ("|", "||")

Term = tuple[Node, ...]  # the variables of an interaction


@dataclass(frozen=True)
class Terms:
    intercept: bool = True
    fixed: tuple[Term, ...] = ()
    offsets: tuple[Node, ...] = ()
    groups: tuple[Group, ...] = ()
    variance: Application | None = field(default=None, compare=False)  # meta_V(...)

    @property
    def is_constant(self) -> bool:
        return self == Terms() and self.variance is None

    def predictors(self) -> Iterator[Node]:
        """The variables of the fixed terms and of the group slopes."""
        for terms in (self, *(group.effects for group in self.groups)):
            yield from (variable for term in terms.fixed for variable in term)


@dataclass(frozen=True)
class Group:
    """`(effects | label | factor)`, perhaps inside a marker with further `arguments`."""

    effects: Terms
    factor: Term
    correlated: bool
    label: str | None
    marker: str | None
    arguments: dict[str, Node] = field(compare=False)
    node: Node = field(compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(map(str, self.factor))


def is_bar(node: Node) -> bool:
    return isinstance(node, Chain) and node.operators[0] in _BARS


def expand(right: Node) -> Terms:
    algebra = _Algebra()
    fixed: list[Term] = []
    offsets: list[Node] = []
    groups: list[Group] = []
    variance = None
    for term in algebra.terms(right):
        node = term[0]
        if len(term) > 1 and (special := next(filter(_is_special, term), None)):
            hint = "add it to the formula with '+'"
            raise SourceError("this cannot be in an interaction", span=special.span, hint=hint)
        if not _is_special(node):
            fixed.append(term)
        elif not isinstance(node, Application) or node.function in MARKERS:
            groups += _groups(node)
        elif node.function == "offset":
            offsets.append(_checked(match_arguments(node, ("object",), 1)["object"]))
        elif variance is not None:
            raise SourceError("known variances are given twice", span=node.span)
        else:
            variance = node
    return Terms(algebra.intercept, tuple(fixed), tuple(offsets), tuple(groups), variance)


def _is_special(node: Node) -> bool:
    return isinstance(node, Brackets) or is_call(node, *_SPECIAL_CALLS)


def _checked(variable: Node) -> Node:
    """An ordinary variable, all of whose functions are transforms."""
    for node in walk(variable):
        if is_call(node, *_SPECIAL_CALLS):
            hint = "add it to the formula with '+'"
            raise SourceError("this cannot be inside a function", span=node.span, hint=hint)
        if isinstance(node, Application) and node.function not in TRANSFORMS:
            raise unknown_function(node, [*TRANSFORMS, *_SPECIAL_CALLS])
    return variable


class _Algebra:
    """A term is a bit mask over `variables`, which are numbered as they first appear."""

    def __init__(self) -> None:
        self.intercept = True
        self.variables: dict[str, tuple[int, Node]] = {}

    def terms(self, node: Node) -> list[Term]:
        masks = sorted(self._expand(node, True), key=int.bit_count)
        return [tuple(v for bit, v in self.variables.values() if mask & bit) for mask in masks]

    def _expand(self, node: Node, adding: bool) -> list[int]:
        match node:
            case Constant(float(value)) if value in (0, 1):
                self.intercept = bool(value) == adding
                return []
            case Brackets(inner) if not is_bar(inner):
                return self._expand(inner, adding)
            case Prefix(inner, "+"):
                return self._expand(inner, adding)
            case Prefix(inner, "-"):
                self._removed(inner, adding)
                return []
            case Chain(operands, ("^",)):
                return self._power(self._operand(operands[0], adding), operands[1], node)
            case Chain() if set(node.operators) <= {"+", "-"}:
                return self._sum(node, adding)
            case Chain() if set(node.operators) <= {"*", "/", ":", "%in%"}:
                terms = self._operand(node.operands[0], adding)
                for operator, operand in node.steps():
                    terms = _combine(operator, terms, self._operand(operand, adding), node)
                return terms
            case Symbol() | Application() | Brackets():
                variable = node if _is_special(node) else _checked(node)
                entry = 1 << len(self.variables), variable
                return [self.variables.setdefault(str(node), entry)[0]]
        raise _not_a_term(node)

    def _sum(self, node: Chain, adding: bool) -> list[int]:
        terms = self._expand(node.operands[0], adding)
        for operator, operand in node.steps():
            if operator == "+":
                terms = _distinct(terms + self._expand(operand, adding), node)
            else:
                removed = self._removed(operand, adding)
                terms = [term for term in terms if term not in removed]
        return terms

    def _removed(self, node: Node, adding: bool) -> set[int]:
        if offset := next((n for n in walk(node) if is_call(n, "offset")), None):
            hint = "write + offset(-x) to subtract x"
            raise SourceError("an offset cannot be removed", span=offset.span, hint=hint)
        return set(self._expand(node, not adding))

    def _operand(self, node: Node, adding: bool) -> list[int]:
        if not (terms := self._expand(node, adding)):
            hint = "write I(...) for arithmetic"
            raise SourceError("this has no term to interact with", span=node.span, hint=hint)
        return terms

    def _power(self, base: list[int], exponent: Node, node: Node) -> list[int]:
        match unbracketed(exponent):
            case Constant(float(order)) if order >= 1 and order.is_integer():
                terms = base
                for _ in range(min(int(order), len(base)) - 1):
                    terms = _combine(":", base, terms, node)
                return terms
        message = "the order of an interaction must be a whole number, 1 or more"
        raise SourceError(message, span=exponent.span, hint="write I(x^p) for a power")


def _not_a_term(node: Node) -> SourceError:
    if is_bar(node):
        hint = "write it as (1 | g)"
        return SourceError("a group term needs brackets of its own", span=node.span, hint=hint)
    hint = f"write I({node}) to compute it"
    if isinstance(node, Constant):
        text = isinstance(node.value, str)
        hint = "a column's name goes in `backticks`" if text else "only 0 and 1 can stand alone"
    elif "~" in getattr(node, "operators", getattr(node, "operator", "")):
        hint = "a formula has one '~'; put several formulas in bf(...)"
    return SourceError("this is not a term", span=node.span, hint=hint)


def _combine(operator: str, left: list[int], right: list[int], node: Node) -> list[int]:
    if operator == "/":
        return _distinct(left + [_union(left) | term for term in right], node)
    if operator == "%in%":
        return _distinct([term | _union(right) for term in left], node)
    products = _distinct((a | b for a in left for b in right), node)
    return _distinct(left + right + products, node) if operator == "*" else products


def _union(terms: list[int]) -> int:
    union = 0
    for term in terms:
        union |= term
    return union


def _distinct(terms: Iterable[int], node: Node) -> list[int]:
    found: dict[int, None] = {}
    for term in terms:
        found[term] = None
        if len(found) > MAX_TERMS:
            message = f"this expands to more than {MAX_TERMS:,} terms, which is the limit"
            raise SourceError(message, span=node.span, hint="use interactions of a lower order")
    return list(found)


def _groups(node: Node) -> Iterator[Group]:
    """One group for each term of the grouping side: `g/h` gives `g` and `g:h`."""
    marker, arguments, bar = None, {}, unbracketed(node)
    if isinstance(node, Application):
        marker, arguments, bar = node.function, _marker_arguments(node), _marker_bar(node)
    assert isinstance(bar, Chain)
    left, *middle, right = bar.operands
    label, correlated = _label(bar, middle), bar.operators == ("|",) * len(bar.operators)
    if isinstance(right, Application) and right.function == "gr":
        if marker:
            raise SourceError("gr() cannot be inside a marker", span=right.span)
        given = match_arguments(right, ("group", "cor", "id", "cov"), 1)
        right = given["group"]
        correlated &= "cor" not in given or flag(given["cor"])
        label = _identifier(given["id"]) if "id" in given else label
        if "cov" in given:
            marker, arguments = "gr", {"cov": given["cov"]}
    if label and not correlated:
        hint = "use a single bar, or leave the label out"
        raise SourceError("a label correlates effects, and '||' does not", span=bar.span, hint=hint)
    effects, factors = expand(left), expand(right)
    for side, terms in ((left, effects), (right, factors)):
        if terms.groups or terms.offsets or terms.variance:
            raise SourceError("a group term takes only ordinary terms", span=side.span)
    if not effects.intercept and not effects.fixed:
        raise SourceError("this group term has no effects", span=left.span, hint="write (1 | g)")
    if not factors.fixed or not factors.intercept:
        raise SourceError("expected a grouping column after '|'", span=right.span)
    for factor in factors.fixed:
        yield Group(effects, factor, correlated, label, marker, arguments, node)


def _marker_bar(node: Application) -> Node:
    if node.arguments and is_bar(bar := unbracketed(node.arguments[0])):
        return bar
    group = node.arguments[0] if node.arguments and isinstance(node.arguments[0], Symbol) else "g"
    hint = f"write {node.function}(1 | {group})"
    raise SourceError(f"{node.function}() needs a group term", span=node.span, hint=hint)


def _marker_arguments(node: Application) -> dict[str, Node]:
    arguments: dict[str, Node] = {}
    for argument in node.arguments[1:]:
        if not isinstance(argument, Keyword):
            message = f"the further arguments of {node.function}() need names"
            raise SourceError(message, span=argument.span, hint='as in tree = "birds.nwk"')
        if arguments.setdefault(argument.name, argument.inner) is not argument.inner:
            raise SourceError(f"'{argument.name}' is given twice", span=argument.span)
    return arguments


def _label(bar: Chain, middle: list[Node]) -> str | None:
    if not middle:
        return None
    if len(middle) > 1:
        raise SourceError("too many bars", span=bar.span, hint="write (x | g) or (x | p | g)")
    if isinstance(middle[0], Constant) and isinstance(middle[0].value, str):
        raise SourceError("a label has no quotes", span=middle[0].span, hint="write (1 | p | g)")
    return _identifier(middle[0])


def _identifier(node: Node) -> str:
    match node:
        case Symbol(name) | Constant(str(name)):
            return name
        case Constant():
            return str(node)
    raise SourceError("expected a label", span=node.span, hint="as in (1 | p | g)")


def flag(node: Node) -> bool:
    match node:
        case Constant(bool(value)):
            return value
        case Symbol("T" | "F" | "true" | "false" as name):
            return name in ("T", "true")
    raise SourceError("expected TRUE or FALSE", span=node.span)
