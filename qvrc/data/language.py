"""The part of R's language that formulas use: its syntax tree, printed as R prints it."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from qvrc.qvr.tree import Located

NAME_PATTERN = r"(?:[^\W\d]|\.(?!\d))[\w.\u0300-\u036f\u0900-\u0dff]*"
LOGICALS = {"TRUE": True, "FALSE": False}
_TIGHT = frozenset({":", "/", "^", "%%", "%/%"})


@dataclass(frozen=True)
class Node(Located):
    def children(self) -> tuple[Node, ...]:
        return ()

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        """This node with each child changed."""
        return self


@dataclass(frozen=True)
class Symbol(Node):
    name: str

    def __str__(self) -> str:
        return quote_name(self.name)


@dataclass(frozen=True)
class Constant(Node):
    value: float | str | bool

    def __str__(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).upper()
        if isinstance(self.value, str):
            return json.dumps(self.value, ensure_ascii=False)
        return _number(self.value)


@dataclass(frozen=True)
class Wrapper(Node):
    inner: Node

    def children(self) -> tuple[Node, ...]:
        return (self.inner,)

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        return replace(self, inner=change(self.inner))


@dataclass(frozen=True)
class Brackets(Wrapper):
    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(frozen=True)
class Prefix(Wrapper):
    """`-x`, `+x`, `!x` or the one-sided formula `~x`."""

    operator: str

    def __str__(self) -> str:
        return f"{self.operator}{self.inner}"


@dataclass(frozen=True)
class Keyword(Wrapper):
    """The argument `name = inner`."""

    name: str

    def __str__(self) -> str:
        return f"{quote_name(self.name)} = {self.inner}"


@dataclass(frozen=True)
class Chain(Node):
    """Operands joined, from the left, by operators of one precedence: `a + b - c`, `y ~ x`."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    def children(self) -> tuple[Node, ...]:
        return self.operands

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        return replace(self, operands=tuple(map(change, self.operands)))

    def steps(self) -> Iterator[tuple[str, Node]]:
        """Each operand after the first, with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)

    def __str__(self) -> str:
        rest = (f"{op}{node}" if op in _TIGHT else f" {op} {node}" for op, node in self.steps())
        return str(self.operands[0]) + "".join(rest)


@dataclass(frozen=True)
class Application(Node):
    """A call. `written` may carry a package, as in `splines::ns`."""

    written: str
    arguments: tuple[Node, ...]

    @property
    def function(self) -> str:
        return self.written.rpartition("::")[2]

    def children(self) -> tuple[Node, ...]:
        return self.arguments

    def mapped(self, change: Callable[[Node], Node]) -> Node:
        return replace(self, arguments=tuple(map(change, self.arguments)))

    def __str__(self) -> str:
        return f"{self.written}({', '.join(map(str, self.arguments))})"


def quote_name(name: str) -> str:
    """A column's name as a formula spells it: in backticks, unless it is a plain name."""
    if re.fullmatch(NAME_PATTERN, name) and name not in LOGICALS:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n") + "`"


def _number(value: float) -> str:
    """The shorter of fixed and scientific notation, with the fewest digits that keep the value."""
    digits = next(d for d in range(17) if float(f"{value:.{d}e}") == value)
    scientific = f"{value:.{digits}e}"
    fixed = f"{value:.{max(0, digits - int(scientific.partition('e')[2]))}f}"
    return fixed if len(fixed) <= len(scientific) else scientific


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children():
        yield from walk(child)


def unbracketed(node: Node) -> Node:
    while isinstance(node, Brackets):
        node = node.inner
    return node


def split(node: Node, *operators: str) -> tuple[Node, ...]:
    """The operands of a chain of these operators; any other node stands alone."""
    if isinstance(node, Chain) and set(node.operators) <= set(operators):
        return node.operands
    return (node,)


def is_call(node: Node, *functions: str) -> bool:
    return isinstance(node, Application) and node.function in functions
