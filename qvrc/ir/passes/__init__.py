"""Rewrites that make a target quicker to sample and leave the posterior exactly as written.

They read only the graph, so a hand-written program gains as much as an emitted one.
"""

from qvrc.ir.passes.collapse import collapse_rows
from qvrc.ir.passes.gram import use_gram
from qvrc.ir.passes.regroup import regroup
from qvrc.ir.passes.whiten import integrate, whiten
from qvrc.ir.target import Declined, Rewrite, Target


def optimise(target: Target, precise: bool = True) -> tuple[Target, list[str]]:
    """The rewritten target, and a line for each pass. `precise` says that arithmetic is float64."""
    explanation = []

    def record(name: str, outcome: Rewrite | Declined) -> Target:
        declined = isinstance(outcome, Declined)
        explanation.append(f"{name}{' declined' * declined}: {outcome.explanation}")
        return target if isinstance(outcome, Declined) else outcome.target

    target = record("collapse", collapse_rows(target))
    target = record("regroup", found := regroup(target))
    if isinstance(found, Declined):
        return target, explanation
    target = record("gram", use_gram(target, found) if precise else Declined("it needs float64"))
    target = record("whiten", whitened := whiten(target, found, precise))
    return record("integrate", integrate(whitened)), explanation
