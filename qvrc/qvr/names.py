"""The names that a program reads from its host."""

from collections.abc import Iterator

from qvrc.errors import Span
from qvrc.qvr import tree


def step_expressions(step: tree.Step) -> tuple[tree.Expr, ...]:
    if isinstance(step, tree.Let | tree.Score):
        return (step.value,)
    return tuple(argument.value for argument in step.distribution.arguments)


def free_names(expr: tree.Expr, local: frozenset[str] = frozenset()) -> Iterator[tree.Name]:
    """Each use of a name that no binder inside the expression binds."""
    match expr:
        case tree.Name(name) if name not in local:
            yield expr
        case tree.Factor(binders):
            local |= {binder.name for binder in binders}
        case tree.Cases(binder):
            local |= {binder.name}
        case tree.Lambda(parameter):
            local |= {parameter}
    for part in tree.parts(expr):
        yield from free_names(part, local)


def host_names(module: tree.Module) -> dict[str, Span | None]:
    """The unbound and the observed names, with the place and in the order of their first use."""
    steps = module.program.steps
    bound = {step.name for step in steps if not isinstance(step, tree.Observe)}
    found: dict[str, Span | None] = {}
    for step in steps:
        for expr in step_expressions(step):
            for use in free_names(expr):
                if use.name not in bound:
                    found.setdefault(use.name, use.span)
        if isinstance(step, tree.Observe):
            found.setdefault(step.name, step.span)
    return found
