"""The canonical text of a syntax tree. Parsing that text gives the tree back."""

import math
from collections.abc import Iterable, Iterator

from qvrc.errors import QvrcError, SourceError
from qvrc.qvr import tree

PARTS = ("declarations", "body")
_INDENT = "    "

# How tightly each form binds. An open form (a factor, a lambda) swallows all that follows it.
_OPEN, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(6)
_OPERATORS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT}


def module_to_source(module: tree.Module, part: str | None = None) -> str:
    """A module as text: the whole, or only its "declarations" or its "body"."""
    if part not in (None, *PARTS):
        raise QvrcError(f"unknown part '{part}'", hint=f"choose {' or '.join(PARTS)}")
    program = module.program
    declarations = [_lines(module.objects)]
    body = [
        _lines([program]) + _lines([*program.steps, program.result], _INDENT),
        _lines([module.export]),
        _tidy(_comment_lines(module.closing, "")),
    ]
    blocks = {None: declarations + body, "declarations": declarations, "body": body}[part]
    return "\n".join("\n".join(block).rstrip() + "\n" for block in blocks if block)


def print_distribution(distribution: tree.Distribution) -> str:
    arguments = (
        f"{argument.keyword}={print_expr(argument.value)}"
        if argument.keyword
        else print_expr(argument.value)
        for argument in distribution.arguments
    )
    return f"{distribution.family}({', '.join(arguments)})"


def print_expr(expr: tree.Expr) -> str:
    """An expression with only the brackets that its shape needs."""
    match expr:
        case tree.Number(value):
            if not math.isfinite(value):
                raise SourceError(f"QVR cannot hold the number {value}", span=expr.span)
            return repr(int(value) if isinstance(value, int) else float(value))
        case tree.Name(name):
            return name
        case tree.Negate(operand):
            return "-" + _operand(operand, _ATOM)
        case tree.Binary():
            return _chain(expr)
        case tree.Index(array, indices):
            return f"{array.name}[{_commas(indices)}]"
        case tree.Call(function, arguments):
            return f"{function}({_commas(arguments)})"
        case tree.ListOf(items):
            return f"[{_commas(items)}]"
        case tree.Lambda(parameter, body):
            return f"{parameter} -> {print_expr(body)}"
        case tree.Factor(binders, body):
            return f"{_factor(binders)} {print_expr(body)}"
        case tree.Cases(binder, cases):
            listed = ", ".join(f"{index} -> {print_expr(value)}" for index, value in cases)
            return f"{_factor([binder])} {{{listed}}}"
    raise TypeError(f"not a QVR expression: {expr!r}")


def _binding(expr: tree.Expr) -> int:
    match expr:
        case tree.Binary(operator):
            return _OPERATORS.get(operator, _COMPARISON)
        case tree.Lambda() | tree.Factor() | tree.Cases():
            return _OPEN
        case tree.Negate():
            return _UNARY
        case tree.Number(value) if math.copysign(1, value) < 0:
            return _UNARY
    return _ATOM


def _operand(expr: tree.Expr, least: int) -> str:
    return print_expr(expr) if _binding(expr) >= least else f"({print_expr(expr)})"


def _chain(expr: tree.Binary) -> str:
    """`a + (b + c)` keeps its brackets: floating-point addition is not associative."""
    first, links = expr.chain()
    pieces, opened = [print_expr(first)], 0
    for link in links:
        if _binding(link.left) < _binding(link):
            pieces.append(")")
            opened += 1
        pieces.append(f" {link.operator} {_operand(link.right, _binding(link) + 1)}")
    return "(" * opened + "".join(pieces)


def _commas(exprs: Iterable[tree.Expr]) -> str:
    return ", ".join(map(print_expr, exprs))


def _factor(binders: Iterable[tree.Binder]) -> str:
    return f"factor {', '.join(f'{binder.name} : {binder.object}' for binder in binders)} in"


def _draw(step: tree.Sample | tree.Observe) -> str:
    axes = f" : {' * '.join(step.objects)}" if step.objects else ""
    return f"{step.name}{axes} <- {print_distribution(step.distribution)}"


def _code(line: tree.Commented) -> str:
    match line:
        case tree.Object(name, size):
            return f"object {name} : FinSet {size}"
        case tree.Program(name, domain, codomain):
            return f"program {name} : {domain} -> {codomain}"
        case tree.Sample(over=over):
            return f"sample {_draw(line)}" + (f" [over={over}]" if over else "")
        case tree.Observe():
            return f"observe {_draw(line)}"
        case tree.Let(name, value):
            return f"let {name} = {print_expr(value)}"
        case tree.Score(name, value):
            return f"score {name} = {print_expr(value)}"
        case tree.Return(names):
            return f"return {names[0].name}" if len(names) == 1 else f"return ({_commas(names)})"
        case tree.Export(name):
            return f"export {name}"
    raise TypeError(f"not a line of QVR: {line!r}")


def _lines(block: Iterable[tree.Commented], indent: str = "") -> list[str]:
    lines: list[str] = []
    for line in block:
        lines += _comment_lines(line.comments, indent)
        trailing = f"  {_comment(line.trailing)}" if line.trailing else ""
        lines.append(indent + _code(line) + trailing)
    return _tidy(lines)


def _comment_lines(comments: Iterable[str], indent: str) -> Iterator[str]:
    return (indent + _comment(comment) if comment else "" for comment in comments)


def _comment(text: str) -> str:
    """A line break in a line comment would turn the rest into code, so it becomes a space."""
    return text if text.startswith("#{") else text.replace("\r", " ").replace("\n", " ").rstrip()


def _tidy(lines: Iterable[str]) -> list[str]:
    """No blank line first, and never two together."""
    kept: list[str] = []
    for line in lines:
        if line or (kept and kept[-1]):
            kept.append(line)
    return kept
