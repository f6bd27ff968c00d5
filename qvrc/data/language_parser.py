"""Parse R expressions with formulae's parser, given R's precedence and tokens that have places."""

import importlib
import importlib.util
import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from qvrc.data.language import (
    LOGICALS,
    NAME_PATTERN,
    Application,
    Brackets,
    Chain,
    Constant,
    Keyword,
    Node,
    Prefix,
    Symbol,
)
from qvrc.errors import SourceError, Span

MAX_LENGTH = 50_000
MAX_NESTING = 32


def _load_formulae() -> Any:
    """formulae's parser module, under a private name.

    Importing the package would load pandas and SciPy, of which the parser needs nothing. It takes
    one helper from `utils`, for a method that `_Parser` replaces.
    """
    found = importlib.util.find_spec("formulae")
    if found is None:
        raise ModuleNotFoundError("qvrc needs the formulae package", name="formulae")
    package, utils = ModuleType("_qvrc_formulae"), ModuleType("_qvrc_formulae.utils")
    package.__path__ = list(found.submodule_search_locations or ())
    vars(utils)["listify"] = None
    sys.modules.update({package.__name__: package, utils.__name__: utils})
    return importlib.import_module("_qvrc_formulae.parser")


_formulae = _load_formulae()

# formulae's kinds of token, where it has them. Longer spellings come first.
_OPERATORS = {
    "%in%": "IN", "**": "STAR_STAR", "==": "EQUAL_EQUAL", "!=": "BANG_EQUAL", "<=": "LESS_EQUAL",
    ">=": "GREATER_EQUAL", "||": "PIPE", "%%": "IN", "%/%": "IN", "^": "STAR_STAR", "|": "PIPE",
    "&": "AND", "!": "BANG", "<": "LESS", ">": "GREATER", "=": "EQUAL", "~": "TILDE", "+": "PLUS",
    "-": "MINUS", "*": "STAR", "/": "SLASH", ":": "COLON", ",": "COMMA", "(": "LEFT_PAREN",
    ")": "RIGHT_PAREN",
}  # fmt: skip
_PRECEDENCE = {"MINUS": "PLUS", "SLASH": "STAR"}
_TOKEN = re.compile(
    r"(?P<SPACE>\s+|#[^\n]*)"
    r"|(?P<NUMBER>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)"
    rf"|(?P<NAME>@formula|{NAME_PATTERN}(?:::{NAME_PATTERN})?)"
    r"|(?P<QUOTED>`(?:[^`\\]|\\.)+`)"
    r"""|(?P<STRING>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
    rf"|(?P<OPERATOR>{'|'.join(map(re.escape, _OPERATORS))})",
    re.DOTALL,
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_STRAY = {
    "$": "name the column alone, without its table",
    "[": "a formula cannot take a subset; filter the table first",
    "{": "write I(...) for arithmetic",
    ";": "separate the formulas of bf(...) with commas",
    **dict.fromkeys("`'\"", "this quote is never closed"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "use straight quotes"),
    **dict.fromkeys("\u223c\u02dc", "use the ASCII tilde, ~"),
    **dict.fromkeys("\u2212\u2013", "use the ASCII minus, -"),
}


@dataclass(frozen=True)
class _Token:
    kind: str
    lexeme: str
    span: Span


def _tokens(text: str, origin: str) -> Iterator[_Token]:
    start = 0
    while start < len(text):
        found = _TOKEN.match(text, start)
        if found is None:
            hint = _STRAY.get(text[start], "put an unusual column name in `backticks`")
            span = Span(origin, text, start, start + 1)
            raise SourceError(f"unexpected character {text[start]!r}", span=span, hint=hint)
        if found.lastgroup != "SPACE":
            kind = _OPERATORS.get(found[0], str(found.lastgroup))
            lexeme = "^" if kind == "STAR_STAR" else found[0]
            yield _Token(kind, lexeme, Span(origin, text, start, found.end()))
        start = found.end()
    end = len(text.rstrip())
    yield _Token("EOF", "", Span(origin, text, end, end))


def _unquote(lexeme: str) -> str:
    def unescape(found: re.Match[str]) -> str:
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES.get(found[1], found[1])

    return re.sub(r"\\(u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|.)", unescape, lexeme[1:-1], flags=re.S)


def _across(first: Any, last: Any) -> Span:
    return replace(first.span, end=last.span.end)


def _lift(tree: Any) -> Node:
    """Turn formulae's left-deep binary operations into flat chains."""
    if isinstance(tree, Node):
        return tree

    def level(binary: Any) -> str:
        return _PRECEDENCE.get(binary.operator.kind, binary.operator.kind)

    operands, operators, top = [], [], level(tree)
    while isinstance(tree, _formulae.Binary) and level(tree) == top:
        operands.append(_lift(tree.right))
        operators.append(tree.operator.lexeme)
        tree = tree.left
    operands.append(_lift(tree))
    span = _across(operands[-1], operands[0])
    return Chain(tuple(operands[::-1]), tuple(operators[::-1]), span=span)


class _Parser(_formulae.Parser):  # type: ignore[name-defined]
    """From loosest to tightest: `=`, `~`, `|`, `&`, `!`, comparisons, `+ -`, `* /`, `%in%`, `:`,
    a sign, `^`."""

    depth = 0

    def check(self, types: str | list[str]) -> bool:
        return self.peek().kind in ([types] if isinstance(types, str) else types)

    def fail(self, expected: str, hint: str | None = None) -> SourceError:
        token = self.peek()
        found = "the end of the formula" if self.at_end() else f"'{token.lexeme}'"
        return SourceError(f"expected {expected}, found {found}", span=token.span, hint=hint)

    def consume(self, kind: str, message: str) -> _Token:
        if not self.check(kind):
            raise self.fail("')'", None if self.at_end() else "an operator or comma is missing")
        return self.advance()

    def nested(self, rule: Callable[[], Any]) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            message = f"the formula is nested more than {MAX_NESTING} deep"
            raise SourceError(message, span=self.peek().span)
        node = _lift(rule())
        self.depth -= 1
        return node

    def prefixed(self, rule: Callable[[], Any]) -> Node:
        token = self.previous()
        inner = self.nested(rule)
        return Prefix(inner, token.lexeme, span=_across(token, inner))

    def joined(self, kind: str, rule: Callable[[], Any]) -> Any:
        tree = rule()
        while self.match(kind):
            tree = _formulae.Binary(tree, self.previous(), rule())
        return tree

    def expression(self) -> Node:
        """An argument, which may have a keyword."""
        node = self.nested(self.tilde)
        if not self.check("EQUAL"):
            return node
        if not isinstance(node, Symbol):
            raise self.fail("an operator", "'=' follows an argument's name; compare with '=='")
        self.advance()
        inner = self.nested(self.tilde)
        return Keyword(inner, node.name, span=_across(node, inner))

    def tilde(self) -> Any:
        if self.match("TILDE"):
            return self.prefixed(self.random_effect)
        return self.joined("TILDE", self.random_effect)

    def comparison(self) -> Any:
        return self.joined("AND", self.negation)

    def negation(self) -> Any:
        return self.prefixed(self.negation) if self.match("BANG") else super().comparison()

    def interaction(self) -> Any:
        return self.joined("IN", super().interaction)

    def multiple_interaction(self) -> Any:
        return self.unary()

    def unary(self) -> Any:
        if self.match(["PLUS", "MINUS"]):
            return self.prefixed(self.unary)
        base = self.call()
        if not self.match("STAR_STAR"):
            return base
        exponent = self.nested(self.unary)
        return Chain((base, exponent), ("^",), span=_across(base, exponent))

    def finishcall(self, expr: Node) -> Node:
        if not isinstance(expr, Symbol) or str(expr).startswith("`") and "::" not in expr.name:
            span = self.previous().span
            raise SourceError("unexpected '('", span=span, hint="an operator is missing before it")
        arguments = super().finishcall(expr).args
        return Application(expr.name, tuple(arguments), span=_across(expr, self.previous()))

    def primary(self) -> Node:
        token = self.peek()
        if self.match("LEFT_PAREN"):
            inner = self.nested(self.tilde)
            return Brackets(inner, span=_across(token, self.consume("RIGHT_PAREN", "")))
        if not self.match(["NUMBER", "STRING", "QUOTED", "NAME"]):
            raise self.fail("a name, a number or '('")
        if token.kind == "NUMBER":
            if not math.isfinite(number := float(token.lexeme.removesuffix("L"))):
                raise SourceError("this number is too large", span=token.span)
            return Constant(number, span=token.span)
        if token.kind == "STRING":
            return Constant(_unquote(token.lexeme), span=token.span)
        if token.lexeme in LOGICALS:
            return Constant(LOGICALS[token.lexeme], span=token.span)
        if token.lexeme == "@formula":
            return Symbol("formula", span=token.span)
        name = _unquote(token.lexeme) if token.kind == "QUOTED" else token.lexeme
        return Symbol(name, span=token.span)


def parse_expression(text: str, origin: str) -> Node:
    """Parse the whole of `text`."""
    if len(text) > MAX_LENGTH:
        message = f"the formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}"
        raise SourceError(message, span=None, hint="'.' stands for all the other columns")
    parser = _Parser(list(_tokens(text, origin)))
    node = parser.expression()
    if not parser.at_end():
        hints = {"RIGHT_PAREN": "it closes nothing", "COMMA": "put several formulas in bf(...)"}
        hint = hints.get(parser.peek().kind, "an operator such as '+' is missing before it")
        raise parser.fail("the end of the formula", hint)
    return node
