"""Rewrites that make a target quicker to sample and leave the posterior exactly as written."""

from qvrc.ir.target import Target


def optimise(target: Target, precise: bool = True) -> tuple[Target, list[str]]:
    return target, []
