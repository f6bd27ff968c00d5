"""Simulation-based calibration of the optimised sampler (Talts and others, 2018).

Latents are drawn from a program's prior and data from its likelihood. If the fit is exact, the rank
of each true value among the draws is uniform. The log likelihood is ranked too, since it sees
faults in the joint law that no single latent shows (Modrak and others, 2023).
"""

import sys

import click
import numpy as np
import polars as pl
from scipy import stats

import qvrc
from bench import programs
from qvrc.backend import evaluate
from qvrc.backend.fit import sample
from qvrc.ir.elaborate import elaborate
from qvrc.options import FitOptions

FALSE_ALARM = 0.001  # for each model, over all its quantities
_KEPT, _THINNING = 49, 6

# Emitted programs, beside the hand-written ones.
FORMULAS = {
    "poisson, crossed": ("count ~ x + (1 | g) + (1 | h)", "poisson"),
    "negative binomial": ("count ~ x + (1 + x | g)", "negative_binomial"),
    "zero-inflated": ("bf(count ~ x + (1 | g), zi ~ x)", "poisson"),
    "ordinal": ("kind ~ x + (1 | g)", "cumulative"),
    "student": ("y ~ x + (1 | top/g)", "student_t"),
    "meta-analysis": ("bf(y ~ x + meta_V(v) + (1 | g))", "gaussian"),
    "bivariate": ("bf(mu1 = y ~ x + (1 | p | g), mu2 = offset ~ 1 + (1 | p | g))", "gaussian"),
}
NAMES = [*programs.BODIES, *FORMULAS]


def program_and_inputs(name):
    if name in programs.BODIES:
        return qvrc.loads(programs.source(programs.BODIES[name])), programs.data()
    spec, family = FORMULAS[name]
    columns = {key: value for key, value in programs.data().items() if len(value) == programs.ROWS}
    table = pl.DataFrame(columns | {"count": columns["h"], "v": np.exp(columns["offset"]) / 4})
    priors = {"intercept": "Normal(0, 1)"} if name != "bivariate" else {}
    text = qvrc.formula_to_qvr(
        spec, table, family=family, fixed_prior="Normal(0, 0.5)", priors=priors
    )
    return qvrc.loads(text), qvrc.host_data(text, table)


def quantities(model, draws, data):
    """The first and last free entry of each latent, and the log likelihood."""
    found = {"log likelihood": evaluate.pointwise(model, draws | data).sum(1)}
    for name, values in draws.items():
        flat = values.reshape(len(values), -1)
        for position in np.flatnonzero(np.ptp(flat, axis=0) > 0)[[0, -1]]:
            found[f"{name}[{position}]"] = flat[:, position]
    return found


def ranks(name, repeats, seed=0):
    module, inputs = program_and_inputs(name)
    first = elaborate(module, inputs)
    free = elaborate(module, inputs, free=first.observations)
    truths = evaluate.draw_prior(first, repeats, seed)
    responses = evaluate.simulate(first, truths, seed + 1)
    found = {}
    for repeat in range(repeats):
        observed = {key: value[repeat] for key, value in responses.items()}
        options = FitOptions(
            num_chains=1, num_warmup=300, num_samples=_KEPT * _THINNING, seed=repeat
        )
        draws = sample(elaborate(module, inputs | observed), options).values
        joined = {
            key: np.concatenate([truths[key][[repeat]], v[0, ::_THINNING]])
            for key, v in draws.items()
        }
        data = {key: np.broadcast_to(v, (_KEPT + 1, *v.shape)) for key, v in observed.items()}
        for key, values in quantities(free, joined, data).items():
            found.setdefault(key, []).append(int((values[1:] < values[0]).sum()))
    return found


def worst(found, seed=0):
    """The quantity whose ranks are least uniform, and its Bonferroni-corrected p-value.

    Kolmogorov's test sees a shift; on the folded ranks it sees a wrong spread.
    """
    rng, chances = np.random.default_rng(seed), {}
    for key, own in found.items():
        shares = (np.array(own) + rng.random(len(own))) / (_KEPT + 1)
        tests = [stats.kstest(s, "uniform").pvalue for s in (shares, np.abs(2 * shares - 1))]
        chances[key] = min(1.0, min(tests) * 2 * len(found))
    key = min(chances, key=chances.get)
    return key, chances[key]


@click.command()
@click.option("--repeats", default=200, show_default=True, help="Simulated tables for each model.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(repeats, names):
    """Print each model's least uniform quantity. Fail if any is beyond chance."""
    failed = False
    for name in names or NAMES:
        key, chance = worst(ranks(name, repeats))
        failed |= chance < FALSE_ALARM
        verdict = "FAILS" if chance < FALSE_ALARM else "ok"
        click.echo(f"{name:20} {verdict:6} corrected p = {chance:.3f} for {key}")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
