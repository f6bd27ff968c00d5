"""The expressions of `summary --test`: arithmetic on named draws, and comparisons."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import lark
import numpy as np

from qvrc.errors import SourceError, Span, did_you_mean

MOST_CHARACTERS = 10_000

_GRAMMAR = r"""
?start: sum | claim
claim: comparison ("&" comparison)*
comparison: sum (RELATION sum)+
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: signed | product "*" signed -> multiply | product "/" signed -> divide
?signed: power | "-" signed -> negative | "+" signed
?power: atom | atom ("^" | "**") signed -> power
?atom: NUMBER -> number | (NAME | QUOTED) -> name | NAME "(" sum ")" -> call | "(" sum ")"
RELATION: "<=" | ">=" | "<" | ">"
NAME: /[^\W\d][\w.]*(\[[^\]]*\])?/
QUOTED: /`[^`]+`/
%import common.NUMBER
%ignore /\s+/
"""
_RELATIONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    name: getattr(np, name)
    for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "square", "abs", "tanh")
} | {"sigmoid": lambda x: 1 / (1 + np.exp(-x)), "logit": lambda p: np.log(p / (1 - p))}


class Hypothesis(NamedTuple):
    """`a > b` gives the draws of `a - b`; several comparisons give those of their truth."""

    values: np.ndarray
    holds: np.ndarray | None = None


def evaluate(text: str, lookup: Callable[[str, Span], np.ndarray]) -> Hypothesis:
    """`lookup` gives the draws of a name."""
    if len(text) > MOST_CHARACTERS:
        raise SourceError(f"a test may have at most {MOST_CHARACTERS:,} characters", span=None)
    try:
        tree = _parser().parse(text)
    except lark.UnexpectedInput as error:
        at_end = getattr(getattr(error, "token", None), "type", None) == "$END"
        place = len(text) if at_end else error.pos_in_stream or 0
        raise SourceError(
            "cannot read this test",
            span=Span("--test", text, place, place + 1),
            hint="write, say, 'beta_a > beta_b', with a term that is not one word in `backticks`",
        ) from None
    try:
        with np.errstate(all="ignore"):
            result = _Evaluator(text, lookup).transform(tree)
    except lark.exceptions.VisitError as error:
        raise error.orig_exc from None
    result = result if isinstance(result, Hypothesis) else Hypothesis(result)
    whole = Span("--test", text, 0, len(text))
    if not np.ndim(result.values):
        raise SourceError("this test names no parameter", span=whole)
    if undefined := np.count_nonzero(np.isnan(result.values)):
        raise SourceError(f"this test has no value in {undefined:,} of the draws", span=whole)
    return result


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr")


@lark.v_args(inline=True)
class _Evaluator(lark.visitors.Transformer_NonRecursive):
    def __init__(self, text: str, lookup: Callable[[str, Span], np.ndarray]) -> None:
        super().__init__()
        self.text = text
        self.lookup = lookup

    def __default__(self, rule: str, operands: list[Any], meta: Any) -> Any:
        return getattr(np, rule)(*operands)  # the arithmetic rules bear NumPy's names

    def number(self, token: lark.Token) -> float:
        return float(token)

    def name(self, token: lark.Token) -> np.ndarray:
        return self.lookup(token.strip("`"), self._span(token))

    def call(self, token: lark.Token, argument: Any) -> Any:
        if token not in _FUNCTIONS:
            hint = did_you_mean(token, _FUNCTIONS) or "put a term with brackets in `backticks`"
            raise SourceError(f"unknown function '{token}'", span=self._span(token), hint=hint)
        return _FUNCTIONS[token](argument)

    def comparison(self, *parts: Any) -> list[Hypothesis]:
        triples = zip(parts[::2], parts[1::2], parts[2::2], strict=False)
        return [Hypothesis(a - b, _RELATIONS[relation](a, b)) for a, relation, b in triples]

    def claim(self, *comparisons: list[Hypothesis]) -> Hypothesis:
        parts = [part for comparison in comparisons for part in comparison]
        if len(parts) == 1:
            return parts[0]
        holds = np.all(np.broadcast_arrays(*(np.asarray(part.holds) for part in parts)), axis=0)
        undefined = np.isnan(sum(part.values for part in parts))
        return Hypothesis(np.where(undefined, np.nan, holds), np.asarray(holds))

    def _span(self, token: lark.Token) -> Span:
        return Span("--test", self.text, token.start_pos or 0, token.end_pos or 0)
