"""QVR text to a syntax tree. Names, shapes and signatures are checked later, by elaboration."""

import math
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer_NonRecursive, UnexpectedInput, v_args
from lark.exceptions import VisitError
from lark.tree import Meta

from qvrc.errors import SourceError, Span
from qvrc.qvr import tree
from qvrc.qvr.comments import Comments
from qvrc.qvr.syntax_errors import explain, unsupported

MAX_NESTING = 64  # of calls, indices, factors and operands; a sum or product may be of any length
MAX_TOKENS = 1_000_000
_MAX_DIGITS = 18  # a whole number fits 64 bits
_NOT_VALUES = {
    "not": "the operator 'not'",
    "true": "the Boolean 'true'",
    "false": "the Boolean 'false'",
    "unit": "the value 'unit'",
}


def loads(text: str, origin: str = "<string>") -> tree.Module:
    """Parse a whole file. `origin` names it in errors."""
    return _parse(text, origin, "module")


def parse_distribution(text: str, origin: str = "<string>") -> tree.Distribution:
    """Parse a distribution alone, such as `Normal(0, 1)`."""
    return _parse(text, origin, "prior")


@cache
def _lark() -> Lark:
    package = Path(__file__).parents[1]
    # The wheel carries the grammar inside the package; a checkout has it alongside.
    home = package if (package / "grammar").is_dir() else package.parent
    grammar = (home / "grammar" / "qvr.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["module", "prior"], propagate_positions=True)


def _parse(text: str, origin: str, start: str) -> Any:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")) + "\n"
    parser = _lark().parse_interactive(text, start)
    try:
        for count, token in enumerate(parser.iter_parse()):
            if count == MAX_TOKENS:
                span = Span(origin, text, token.start_pos or 0, token.end_pos or 0)
                message = f"the program is longer than the limit of {MAX_TOKENS:,} tokens"
                raise SourceError(message, span=span, hint="pass arrays as data, not as literals")
        parsed = parser.feed_eof()
    except UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        position = len(text) if at_end else error.pos_in_stream or 0
        names = parser.accepts() - {"$END"}
        expected = {name: _lark().get_terminal(name).pattern.value for name in names}
        raise explain(origin, text, position, expected) from None
    try:
        return _Builder(origin, text).transform(parsed)
    except VisitError as error:
        raise error.orig_exc from None


@v_args(meta=True, inline=True)
class _Builder(Transformer_NonRecursive):
    """One method for each rule of the grammar."""

    def __init__(self, origin: str, text: str) -> None:
        super().__init__(visit_tokens=False)
        self._origin = origin
        self._text = text

    def _span(self, place: Meta | Token) -> Span:
        return Span(self._origin, self._text, place.start_pos or 0, place.end_pos or 0)

    def module(self, _: Meta, *declarations: Any) -> tree.Module:
        comments = Comments(self._text, _lark().get_terminal("COMMENT").pattern.value)
        objects: list[tree.Object] = []
        programs: list[tree.Program] = []
        exports: list[tree.Export] = []
        for declared in declarations:
            if isinstance(declared, tree.Program):
                programs.append(_with_comments(declared, comments))
            elif isinstance(declared, tree.Export):
                exports.append(comments.attach(declared, opens_block=True))
            else:
                objects += [comments.attach(declared[0], opens_block=not objects), *declared[1:]]
        program = self._only(programs, "program", "begin one with 'program model : Resp -> Resp'")
        export = self._only(exports, "export", f"end the file with 'export {program.name}'")
        return tree.Module(tuple(objects), program, export, comments.rest())

    def _only(self, found: list[Any], kind: str, hint: str) -> Any:
        if not found:
            end = len(self._text.rstrip())
            span = Span(self._origin, self._text, end, end)
            raise SourceError(f"the file has no {kind}", span=span, hint=hint)
        if len(found) > 1:
            message = unsupported(f"files with several {kind}s")
            raise SourceError(message, span=found[1].span, hint="keep one in each file")
        return found[0]

    def object(self, meta: Meta, *parts: Token) -> list[tree.Object]:
        *names, size = parts
        if not self._whole(size):
            raise SourceError("an object's size must be at least 1", span=self._span(size))
        return [tree.Object(str(name), int(size), span=self._span(meta)) for name in names]

    def export(self, meta: Meta, name: Token) -> tree.Export:
        return tree.Export(str(name), span=self._span(meta))

    def header(self, meta: Meta, *names: Token) -> tuple[Span, list[str]]:
        return self._span(meta), list(map(str, names))

    def program(self, _: Meta, header: tuple[Span, list[str]], *lines: Any) -> tree.Program:
        span, (name, domain, codomain) = header
        for line in lines:
            if line.span.column == 1:
                raise SourceError("this step is not indented", span=line.span, hint="add 4 spaces")
        return tree.Program(name, domain, codomain, lines[:-1], lines[-1], span=span)

    def result(self, meta: Meta, *names: tree.Name) -> tree.Return:
        return tree.Return(names, span=self._span(meta))

    def sample(
        self, meta: Meta, name: Token, axes: Any, law: tree.Distribution, over: Token | None
    ) -> tree.Sample:
        return tree.Sample(str(name), axes, law, over and str(over), span=self._span(meta))

    def observe(self, meta: Meta, name: Token, axes: Any, law: tree.Distribution) -> tree.Observe:
        return tree.Observe(str(name), axes, law, span=self._span(meta))

    def let(self, meta: Meta, name: Token, value: tree.Expr) -> tree.Let:
        return tree.Let(str(name), _shallow(value), span=self._span(meta))

    def score(self, meta: Meta, name: Token, value: tree.Expr) -> tree.Score:
        return tree.Score(str(name), _shallow(value), span=self._span(meta))

    def axes(self, _: Meta, *names: Token) -> tuple[str, ...]:
        return tuple(map(str, names))

    def prior(self, _: Meta, law: tree.Distribution) -> tree.Distribution:
        return law

    def distribution(self, meta: Meta, family: Token, *given: tree.Argument) -> tree.Distribution:
        return tree.Distribution(str(family), given, span=self._span(meta))

    def argument(self, meta: Meta, keyword: Token | None, value: tree.Expr) -> tree.Argument:
        _check_argument(_shallow(value))
        return tree.Argument(keyword and str(keyword), value, span=self._span(meta))

    def binary(self, meta: Meta, left: tree.Expr, operator: Token, right: tree.Expr) -> tree.Expr:
        return tree.Binary(str(operator), left, right, span=self._span(meta))

    def negate(self, meta: Meta, _: Token, operand: tree.Expr) -> tree.Expr:
        return tree.Negate(operand, span=self._span(meta))

    def number(self, _: Meta, digits: Token) -> tree.Expr:
        value = self._whole(digits) if digits.type == "INT" else float(digits)
        if not math.isfinite(value):
            raise SourceError("this number is too large to be finite", span=self._span(digits))
        return tree.Number(value, span=self._span(digits))

    def _whole(self, digits: Token) -> int:
        if len(digits) > _MAX_DIGITS:
            message = f"a whole number has at most {_MAX_DIGITS} digits"
            raise SourceError(message, span=self._span(digits), hint="write a real number: 1e20")
        return int(digits)

    def name(self, _: Meta, name: Token) -> tree.Name:
        self._check_value_name(name)
        return tree.Name(str(name), span=self._span(name))

    def _check_value_name(self, name: Token) -> None:
        if name in _NOT_VALUES:
            message = unsupported(_NOT_VALUES[name])
            raise SourceError(message, span=self._span(name), hint="use numbers, such as 0 and 1")

    def index(self, meta: Meta, array: tree.Name, *indices: tree.Expr) -> tree.Expr:
        return tree.Index(array, indices, span=self._span(meta))

    def call(self, meta: Meta, function: Token, *arguments: tree.Expr) -> tree.Expr:
        self._check_value_name(function)
        return tree.Call(str(function), arguments, span=self._span(meta))

    def list_of(self, meta: Meta, *items: tree.Expr) -> tree.Expr:
        return tree.ListOf(items, span=self._span(meta))

    def function(self, meta: Meta, parameter: Token, body: tree.Expr) -> tree.Expr:
        return tree.Lambda(str(parameter), body, span=self._span(meta))

    def binders(self, _: Meta, *binders: tree.Binder) -> tuple[tree.Binder, ...]:
        return binders

    def binder(self, meta: Meta, name: Token, over: Token) -> tree.Binder:
        return tree.Binder(str(name), str(over), span=self._span(meta))

    def factor(self, meta: Meta, binders: tuple[tree.Binder, ...], body: tree.Expr) -> tree.Expr:
        return tree.Factor(binders, body, span=self._span(meta))

    def cases(self, meta: Meta, binders: tuple[tree.Binder, ...], *cases: Any) -> tree.Expr:
        if len(binders) > 1:
            message = "a factor that lists its cases takes one binder"
            raise SourceError(message, span=binders[1].span, hint="nest one factor in another")
        return tree.Cases(binders[0], cases, span=self._span(meta))

    def case(self, _: Meta, index: Token, value: tree.Expr) -> tuple[int, tree.Expr]:
        return self._whole(index), value


def _with_comments(program: tree.Program, comments: Comments) -> tree.Program:
    program = comments.attach(program, opens_block=True)
    steps = [comments.attach(step, opens_block=not n) for n, step in enumerate(program.steps)]
    result = comments.attach(program.result, opens_block=not steps)
    return replace(program, steps=tuple(steps), result=result)


def _shallow(expr: tree.Expr) -> tree.Expr:
    """The expression, if later stages can recurse into it."""
    level = [expr]
    for _ in range(MAX_NESTING):
        level = [part for outer in level for part in tree.parts(outer)]
        if not level:
            return expr
    message = f"this expression is nested deeper than the limit of {MAX_NESTING}"
    raise SourceError(message, span=level[0].span, hint="split it over several 'let' steps")


def _check_argument(value: tree.Expr) -> None:
    match value:
        case tree.Name() | tree.Number() | tree.Negate(tree.Number()):
            return
        case tree.ListOf(items):
            for item in items:
                _check_argument(item)
        case tree.Call(function) if function[0].isupper():
            message = unsupported("a distribution as the argument of another")
            raise SourceError(message, span=value.span, hint="sample it in a step of its own")
        case _:
            message = "a distribution's argument is a name or a number, never an expression"
            raise SourceError(message, span=value.span, hint="give it a name with 'let' first")
