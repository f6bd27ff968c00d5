"""The simulated table of the goldens, and a compiled model to look into."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import qvrc
from qvrc.compiler.listing import list_priors
from qvrc.data.binding import bind
from qvrc.data.recipe import read_recipe
from qvrc.data.table import read_table

TABLES = Path(__file__).parents[2] / "golden" / "tables"


@dataclass
class Compiled:
    text: str
    data: object
    matrices: dict

    def __post_init__(self):
        self.module = qvrc.loads(self.text)
        self.recipe = read_recipe(self.module)
        self.priors = {row.name: row.prior for row in list_priors(self.module)}
        self.names = {(q.parameter, q.term): q.name for q in self.recipe.quantities}

    def bind(self, data=None, **keywords):
        table = read_table(self.data if data is None else data)
        return bind(self.module, table, matrices=self.matrices, **keywords)

    def model(self, **keywords):
        from qvrc.ir.elaborate import elaborate

        bound = self.bind(**keywords)
        return elaborate(self.module, bound.inputs, bound.sizes)

    def values(self, latents, *names):
        """The values of some names at one point."""
        from qvrc.backend.evaluate import evaluate

        draws = {name: np.asarray(value, float)[None] for name, value in latents.items()}
        found = evaluate(self.model(), draws, names)
        return [np.asarray(found[name])[0] for name in names]

    def log_likelihood(self, latents, **keywords):
        from qvrc.backend.evaluate import log_density

        values = {name: np.asarray(value, float) for name, value in latents.items()}
        sites = log_density(self.model(**keywords), values)
        return sum(value for name, value in sites.items() if name not in latents)


@pytest.fixture(scope="session")
def tables():
    return TABLES


@pytest.fixture(scope="session")
def frame():
    return pl.read_csv(TABLES / "data.csv", null_values="NA")


@pytest.fixture(scope="session")
def compiled(frame):
    def build(spec, data=None, **options):
        data = frame if data is None else pl.DataFrame(data)
        matrices = {None: options["matrix"]} if "matrix" in options else {}
        return Compiled(qvrc.formula_to_qvr(spec, data, **options), data, matrices)

    return build
