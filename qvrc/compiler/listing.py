"""Every latent of a program, with its meaning and its prior."""

from collections import defaultdict
from dataclasses import dataclass

from qvrc.data.recipe import Recipe, read_recipe
from qvrc.errors import listing
from qvrc.qvr.printer import print_distribution
from qvrc.qvr.tree import Module, Sample


@dataclass(frozen=True)
class PriorRow:
    name: str
    meaning: str
    prior: str


def list_priors(module: Module) -> list[PriorRow]:
    recipe = read_recipe(module) or Recipe()
    reported = defaultdict(list)
    for quantity in recipe.quantities:
        reported[quantity.name].append(": ".join(filter(None, (quantity.parameter, quantity.term))))
    return [
        PriorRow(
            step.name,
            recipe.meanings.get(step.name) or listing(reported[step.name], 3),
            print_distribution(step.distribution),
        )
        for step in module.program.steps
        if isinstance(step, Sample)
    ]
