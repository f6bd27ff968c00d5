"""The syntax tree of QVR. Python's operators on expressions build further expressions."""

from dataclasses import dataclass, field

from qvrc.errors import Span


@dataclass(frozen=True)
class Located:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Expr(Located):
    def __add__(self, other: Expr | float) -> Expr:
        return Binary("+", self, lift(other))

    def __radd__(self, other: float) -> Expr:
        return Binary("+", lift(other), self)

    def __sub__(self, other: Expr | float) -> Expr:
        return Binary("-", self, lift(other))

    def __rsub__(self, other: float) -> Expr:
        return Binary("-", lift(other), self)

    def __mul__(self, other: Expr | float) -> Expr:
        return Binary("*", self, lift(other))

    def __rmul__(self, other: float) -> Expr:
        return Binary("*", lift(other), self)

    def __truediv__(self, other: Expr | float) -> Expr:
        return Binary("/", self, lift(other))

    def __rtruediv__(self, other: float) -> Expr:
        return Binary("/", lift(other), self)

    def __neg__(self) -> Expr:
        return Negate(self)


@dataclass(frozen=True)
class Number(Expr):
    """A literal: an `int` is QVR's Int (`2`), a `float` its Real (`2.0`)."""

    value: int | float


@dataclass(frozen=True)
class Name(Expr):
    name: str

    def at(self, *indices: Expr | int) -> Expr:
        return Index(self, tuple(map(lift, indices)))


@dataclass(frozen=True)
class Negate(Expr):
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    """Arithmetic (`+ - * /`) or a comparison (`== != < <= > >=`)."""

    operator: str
    left: Expr
    right: Expr

    def chain(self) -> tuple[Expr, list[Binary]]:
        """The leftmost operand, and the operations applied to it in turn, ending with this one.

        A sum is as deep as it is long, so walk it with this and not by recursion.
        """
        links: list[Binary] = []
        first: Expr = self
        while isinstance(first, Binary):
            links.append(first)
            first = first.left
        return first, links[::-1]

    def _flat(self) -> tuple[object, ...]:
        first, links = self.chain()
        return first, *((link.operator, link.right) for link in links)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Binary) and self._flat() == other._flat()

    def __hash__(self) -> int:
        return hash(self._flat())


@dataclass(frozen=True)
class Index(Expr):
    array: Name
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class ListOf(Expr):
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Lambda(Expr):
    parameter: str
    body: Expr


@dataclass(frozen=True)
class Binder(Located):
    name: str
    object: str


@dataclass(frozen=True)
class Factor(Expr):
    """An array with one leading axis per binder."""

    binders: tuple[Binder, ...]
    body: Expr


@dataclass(frozen=True)
class Cases(Expr):
    """`factor i : Object in {0 -> a, 1 -> b}`."""

    binder: Binder
    cases: tuple[tuple[int, Expr], ...]


@dataclass(frozen=True)
class Argument(Located):
    """A distribution's argument; a positional one has no keyword."""

    keyword: str | None
    value: Expr


@dataclass(frozen=True)
class Distribution(Located):
    family: str
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Commented(Located):
    """A line with the `#` lines above it and the comment at its end.

    A comment is its text from the `#` on; an empty string among `comments` is a blank line.
    """

    comments: tuple[str, ...] = field(default=(), kw_only=True)
    trailing: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Sample(Commented):
    """A latent. Its axes are `objects` (several are one flat product axis), then `over`."""

    name: str
    objects: tuple[str, ...]
    distribution: Distribution
    over: str | None = None


@dataclass(frozen=True)
class Observe(Commented):
    name: str
    objects: tuple[str, ...]
    distribution: Distribution


@dataclass(frozen=True)
class Let(Commented):
    name: str
    value: Expr


@dataclass(frozen=True)
class Score(Commented):
    name: str
    value: Expr


Step = Sample | Observe | Let | Score


@dataclass(frozen=True)
class Return(Commented):
    names: tuple[Name, ...]


@dataclass(frozen=True)
class Object(Commented):
    name: str
    size: int


@dataclass(frozen=True)
class Program(Commented):
    name: str
    domain: str
    codomain: str
    steps: tuple[Step, ...]
    result: Return


@dataclass(frozen=True)
class Export(Commented):
    name: str


@dataclass(frozen=True)
class Module:
    """A whole file. `closing` holds the comment lines after the export, the recipe among them."""

    objects: tuple[Object, ...]
    program: Program
    export: Export
    closing: tuple[str, ...] = ()


def lift(value: Expr | float) -> Expr:
    """A number as a literal. Literals are never negative, as in parsed text."""
    if isinstance(value, Expr):
        return value
    number = value if isinstance(value, int) else float(value)
    return Negate(Number(-number)) if number < 0 else Number(abs(number))


def call(function: str, *arguments: Expr | float) -> Expr:
    return Call(function, tuple(map(lift, arguments)))


def distribution(family: str, **arguments: Expr | float) -> Distribution:
    return Distribution(family, tuple(Argument(k, lift(v)) for k, v in arguments.items()))


def parts(expr: Expr) -> tuple[Expr, ...]:
    """The expressions directly inside one, in order; for a sum or product, all its operands."""
    match expr:
        case Binary():
            first, links = expr.chain()
            return first, *(link.right for link in links)
        case Negate(inner) | Lambda(_, inner) | Factor(_, inner):
            return (inner,)
        case Index(array, indices):
            return array, *indices
        case Call(_, items) | ListOf(items):
            return items
        case Cases(_, cases):
            return tuple(value for _, value in cases)
    return ()
