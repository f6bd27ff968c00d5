"""Fits whose draws the test supplies, so that the right answer is known and no sampler runs."""

import numpy as np
import polars as pl
import pytest

import qvrc
from qvrc.backend import evaluate
from qvrc.data.binding import bind
from qvrc.data.table import read_table
from qvrc.draws import Draws
from qvrc.ir.elaborate import elaborate
from qvrc.options import FitOptions
from qvrc.posterior.fit import Fit, kept_names
from qvrc.qvr.signatures import Support

LINE = """\
object Resp : FinSet {rows}

program line : Resp -> Resp
    sample a <- Normal(loc=0.0, scale=2.0)
    sample b <- Normal(loc=0.0, scale={slope_prior})
    let mu = a + b * x
    observe y : Resp <- Normal(loc=mu, scale=1.0)
    return y

export line
"""


def stage(spec, data, latents=None, *, chains=2, draws=200, save=(), inputs=None, **options):
    """`latents` gives numbers or pooled draws. The others are drawn near plausible values."""
    text = spec if "\nprogram " in spec else qvrc.formula_to_qvr(spec, data, **options)
    module, matrices = qvrc.loads(text), options.get("matrix", {})
    bound = bind(module, read_table(data), matrices=matrices, inputs=inputs)
    model = elaborate(module, bound.inputs, bound.sizes)
    rng, count = np.random.default_rng(0), chains * draws
    given = dict(latents or {})
    pooled = {}
    for name, site in model.latents.items():
        shape = (count, *site.shape)
        found = given.pop(name) if name in given else plausible(site, rng, shape)
        pooled[name] = np.broadcast_to(found, shape).astype(float)
    assert not given, f"the program's latents are {list(model.latents)}"
    pooled |= evaluate.evaluate(model, pooled, kept_names(module, model))
    values = {name: v.reshape(chains, draws, *v.shape[1:]) for name, v in pooled.items()}
    stats = {"diverging": np.zeros((chains, draws), bool), "lp": rng.normal(size=(chains, draws))}
    made = Draws(values, stats, {"device": "cpu"})
    return Fit.from_draws(
        text,
        module,
        bound,
        model,
        made,
        FitOptions(),
        save,
        supplied=inputs or (),
        matrices=matrices,
    )


def plausible(site, rng, shape):
    noise = 0.05 * rng.normal(size=shape) + 0.4 * rng.normal(size=site.shape)
    match site.signature.support:
        case Support.REAL:
            return noise
        case Support.UNIT:
            return 1 / (1 + np.exp(1 - noise))
        case Support.CHOLESKY:
            lower = np.tril(noise, -1) + np.eye(shape[-1])
            return lower / np.linalg.norm(lower, axis=-1, keepdims=True)
    return np.exp(noise)


def line_posterior(x, y, slope_prior):
    """The exact mean and covariance of (a, b) in LINE."""
    design = np.column_stack([np.ones(len(x)), x])
    covariance = np.linalg.inv(design.T @ design + np.diag([1 / 4, slope_prior**-2]))
    return covariance @ design.T @ y, covariance


def stage_line(x, y, slope_prior=2.0, draws=1000, **options):
    mean, covariance = line_posterior(x, y, slope_prior)
    a, b = np.random.default_rng(1).multivariate_normal(mean, covariance, 4 * draws).T
    program = LINE.format(rows=len(x), slope_prior=slope_prior)
    table = pl.DataFrame({"x": x, "y": y})
    return stage(program, table, {"a": a, "b": b}, chains=4, draws=draws, **options)


@pytest.fixture(scope="session")
def staged():
    return stage


@pytest.fixture(scope="session")
def line():
    """Stages LINE with exact draws; `line.posterior` is their law."""
    stage_line.posterior = line_posterior
    return stage_line


@pytest.fixture(scope="session")
def points():
    rng = np.random.default_rng(2)
    x = rng.normal(size=30)
    return x, 0.5 + 0.8 * x + rng.normal(size=30)
