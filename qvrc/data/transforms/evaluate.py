"""Evaluate an expression over a table's columns by walking its tree."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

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
)
from qvrc.data.recipe_lines import damaged
from qvrc.data.transforms.functions import TRANSFORMS, Memory
from qvrc.data.transforms.values import (
    Numbers,
    Unsuitable,
    Value,
    categories,
    is_column,
    label_of,
    numbers,
    real_settings,
    scalar,
    settings,
)
from qvrc.errors import SourceError, did_you_mean

_ARITHMETIC = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "%%": np.mod, "%/%": np.floor_divide,
}  # fmt: skip
_LOGIC: dict[str, Callable[..., np.ndarray]] = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
    ">=": np.greater_equal, "&": np.logical_and, "|": np.logical_or,
}  # fmt: skip
# Names with a meaning of their own when the table has no such column.
_NAMED_CONSTANTS = {"T": True, "F": False, "True": True, "False": False, "pi": math.pi}
_MAX_SEQUENCE = 10_000

_SMOOTH = "use a fixed basis such as ns(x, df = 5)"
# What brms, mgcv and drmTMB have and qvrc lacks, with the nearest thing that it has.
UNSUPPORTED: dict[str, str | None] = {
    **dict.fromkeys(("s", "t2", "te", "ti"), _SMOOTH),
    "gp": f"{_SMOOTH}, or spatial(1 | site)",
    "mi": "choose a policy with --missing",
    "mo": "use ordered(x) for polynomial contrasts",
    "mvbind": "write bf(mu1 = y1 ~ x, mu2 = y2 ~ x)",
    "thres": "use --thresholds-by",
    "rate": "add offset(log(t)) to the right side",
    "interaction": "write a:b",
    **dict.fromkeys(("cens", "trunc", "me", "cs", "mm", "mmc", "ar", "ma", "arma", "ar1", "car")),
    **dict.fromkeys(("sar", "cosy", "unstr", "fcor", "dec", "subset", "vreal", "vint", "index")),
    **dict.fromkeys(("nlf", "lf", "corpair", "phylo_interaction", "set_rescor", "Surv")),
}


def unknown_function(node: Application, known: Any = TRANSFORMS) -> SourceError:
    name = node.function
    if name in UNSUPPORTED:
        return SourceError(f"{name}() is not supported", span=node.span, hint=UNSUPPORTED[name])
    return SourceError(f"unknown function '{name}'", span=node.span, hint=did_you_mean(name, known))


def match_arguments(node: Application, names: tuple[str, ...], required: int) -> dict[str, Node]:
    """A call's arguments by name, as R matches them: keywords first, then the rest in order."""
    matched: dict[str, Node] = {}
    for argument in node.arguments:
        if isinstance(argument, Keyword):
            if argument.name not in names:
                hint = did_you_mean(argument.name, names) or f"it takes {', '.join(names)}"
                message = f"{node.function}() has no argument '{argument.name}'"
                raise SourceError(message, span=argument.span, hint=hint)
            if argument.name in matched:
                raise SourceError(f"'{argument.name}' is given twice", span=argument.span)
            matched[argument.name] = argument.inner
    free = [name for name in names if name not in matched]
    for argument in node.arguments:
        if not isinstance(argument, Keyword):
            if not free:
                message, hint = "one argument too many", f"it takes {', '.join(names)}"
                raise SourceError(f"{node.function}() has {message}", span=argument.span, hint=hint)
            matched[free.pop(0)] = argument
    if lacking := [name for name in names[:required] if name not in matched]:
        raise SourceError(f"{node.function}() needs its argument '{lacking[0]}'", span=node.span)
    return matched


def _arguments(node: Application) -> dict[str, Node]:
    """By the names of the transform's Python parameters; those of `c(...)` by position."""
    if node.function not in TRANSFORMS:
        raise unknown_function(node)
    if node.function == "c":
        return {str(place): argument for place, argument in enumerate(node.arguments)}
    parameters = list(inspect.signature(TRANSFORMS[node.function]).parameters.values())[1:]
    names = tuple(parameter.name.replace("_", ".") for parameter in parameters)
    required = sum(parameter.default is parameter.empty for parameter in parameters)
    matched = match_arguments(node, names, required)
    if is_call(node, "C") and isinstance(contrast := matched.get("contr"), Symbol):
        matched["contr"] = Constant(contrast.name)
    return {name.replace(".", "_"): argument for name, argument in matched.items()}


def symbols(node: Node, available: Any) -> Iterator[Symbol]:
    """The names in an expression that must be columns."""
    if isinstance(node, Symbol) and (node.name in available or node.name not in _NAMED_CONSTANTS):
        yield node
    for child in _arguments(node).values() if isinstance(node, Application) else node.children():
        yield from symbols(child, available)


@dataclass(frozen=True)
class Evaluator:
    """`column` gives a column by name, or None. Transforms learn into `constants` if `learning`."""

    column: Callable[[str], Value | None]
    constants: dict[str, Any]
    learning: bool

    def __call__(self, node: Node) -> Value:
        try:
            with np.errstate(all="ignore"):
                return self._value(node)
        except Unsuitable as error:
            raise SourceError(f"in {node}: {error}", span=node.span, hint=error.hint) from None

    def _value(self, node: Node) -> Value:
        match node:
            case Constant(value):
                return value if isinstance(value, str) else scalar(value)
            case Symbol(name):
                column = self.column(name)
                return scalar(_NAMED_CONSTANTS[name]) if column is None else column
            case Brackets(inner):
                return self(inner)
            case Prefix(inner, "-" | "+" as sign):
                return _operate(sign, scalar(0.0), self(inner))
            case Prefix(inner, "!"):
                return _operate("==", self(inner), scalar(False))
            case Chain():
                result = self(node.operands[0])
                for operator, operand in node.steps():
                    result = _operate(operator, result, self(operand))
                return result
            case Application():
                return self._apply(node)
        raise Unsuitable("this has no value")

    def _apply(self, node: Application) -> Value:
        arguments = {name: self(argument) for name, argument in _arguments(node).items()}
        memory = Memory(self.constants, str(node), self.learning)
        transform = TRANSFORMS[node.function]
        if node.function == "c":
            return transform(memory, *arguments.values())
        try:
            return transform(memory, **arguments)
        except (LookupError, TypeError, ValueError) as error:
            if self.learning:
                raise
            raise damaged(f"the constants of {node} are not usable") from error


def _operate(operator: str, left: Value, right: Value) -> Value:
    if operator in _ARITHMETIC:
        return Numbers(np.asarray(_ARITHMETIC[operator](numbers(left), numbers(right))))
    if operator == ":":
        return _sequence(real_settings(left, ":") + real_settings(right, ":"))
    if operator == "%in%":
        return _among(left, right)
    if operator in ("==", "!=") and not (isinstance(left, Numbers) and isinstance(right, Numbers)):
        equal = _same_label(left, right)
        return equal if operator == "==" else Numbers(1.0 - equal.values, logical=True)
    if operator not in _LOGIC:
        raise Unsuitable(f"'{operator}' has no meaning inside an expression")
    a, b = numbers(left), numbers(right)
    return Numbers(np.where(np.isnan(a) | np.isnan(b), np.nan, _LOGIC[operator](a, b)), True)


def _sequence(ends: list[float]) -> Value:
    if len(ends) != 2 or abs(ends[1] - ends[0]) > _MAX_SEQUENCE:
        raise Unsuitable(f"':' needs two numbers, at most {_MAX_SEQUENCE:,} apart")
    step = math.copysign(1, ends[1] - ends[0])
    return [ends[0] + step * count for count in range(int(abs(ends[1] - ends[0])) + 1)]


def _among(column: Value, choices: Value) -> Numbers:
    wanted = settings(choices)
    if isinstance(column, Numbers) and not any(isinstance(item, str) for item in wanted):
        values = numbers(column)
        return Numbers(np.where(np.isnan(values), np.nan, np.isin(values, wanted)), logical=True)
    factor, labels = categories(column), set(map(label_of, wanted))
    lookup = np.array([label in labels for label in factor.labels] + [np.nan])
    return Numbers(lookup[factor.codes], logical=True)


def _same_label(left: Value, right: Value) -> Numbers:
    column, other = (left, right) if is_column(left) else (right, left)
    if is_column(other):
        a, b = categories(column), categories(other)
        equal = a.codes == b.recoded(a.labels).codes
        return Numbers(np.where((a.codes < 0) | (b.codes < 0), np.nan, equal), logical=True)
    if len(settings(other)) != 1:
        raise Unsuitable("'==' compares with one value", "use %in% for several")
    return _among(column, other)
