"""The left side of a formula: the response, and what is known about each of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from qvrc.compiler.terms import flag, is_bar
from qvrc.data.language import Application, Brackets, Chain, Node, Symbol, split, unbracketed
from qvrc.data.transforms.evaluate import match_arguments, unknown_function
from qvrc.errors import SourceError

# What may follow `y |`, with the names of its arguments.
_ADDITIONS = {"trials": ("x",), "weights": ("x",), "se": ("x", "sigma")}


@dataclass(frozen=True)
class Outcome:
    left: Node
    variable: Node
    trials: Node | None = None
    weights: Node | None = None
    se: Node | None = None
    has_sigma: bool = True  # se(s) alone leaves no room for a residual SD

    def variables(self) -> Iterator[Node]:
        yield from filter(None, (self.variable, self.trials, self.weights, self.se))


def parse_outcome(left: Node) -> Outcome:
    response, additions = left, {}
    if isinstance(left, Chain) and is_bar(left):
        if left.operators != ("|",):
            hint = "join additions with '+', as in y | trials(n) + weights(w)"
            raise SourceError("the response takes one bar", span=left.span, hint=hint)
        response, additions = left.operands[0], _additions(left.operands[1])
    response = unbracketed(response)
    trials, weights, se = (additions.get(name, {}).get("x") for name in _ADDITIONS)
    if isinstance(response, Application) and response.function == "cbind":
        if trials:
            raise SourceError("cbind() already gives the trials", span=trials.span)
        response, trials = _successes_and_trials(response)
    elif isinstance(response, Chain) and all(isinstance(n, Symbol) for n in split(response, "+")):
        hint = f"write I({response}) for their sum, or bf(mu1 = y1 ~ x, mu2 = y2 ~ x)"
        raise SourceError("a formula has one response", span=response.span, hint=hint)
    sigma = additions.get("se", {}).get("sigma")
    return Outcome(left, response, trials, weights, se, not se or bool(sigma and flag(sigma)))


def _additions(node: Node) -> dict[str, dict[str, Node]]:
    found = {}
    for addition in split(node, "+"):
        if not isinstance(addition, Application):
            message = "expected trials(n), weights(w) or se(s) after the bar"
            raise SourceError(message, span=addition.span)
        name = addition.function.removeprefix("resp_")
        if name not in _ADDITIONS:
            raise unknown_function(addition, _ADDITIONS)
        if name in found:
            raise SourceError(f"{name}() is given twice", span=addition.span)
        found[name] = match_arguments(addition, _ADDITIONS[name], 1)
    return found


def _successes_and_trials(node: Application) -> tuple[Node, Node]:
    """`cbind(k, n - k)` has `n` trials, so that new data needs no `k`."""
    given = match_arguments(node, ("successes", "failures"), 2)
    successes, failures = given["successes"], unbracketed(given["failures"])
    if isinstance(failures, Chain) and list(failures.steps()) == [("-", successes)]:
        return successes, failures.operands[0]
    operands = tuple(map(as_operand, (successes, failures)))
    return successes, Chain(operands, ("+",), span=node.span)


def as_operand(node: Node) -> Node:
    return node if isinstance(node, Symbol | Application) else Brackets(node, span=node.span)
