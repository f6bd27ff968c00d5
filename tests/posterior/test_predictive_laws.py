"""Every family predicts, and scores, the law that SciPy says it has."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit, softmax

from qvrc.compiler.families.catalog import BUILT_IN

X = np.random.default_rng(0).normal(size=1000)
ETA = 0.4 + 0.6 * X
RATE, CHANCE = np.exp(ETA), expit(ETA)
COUNTS = np.arange(400)[:, None]
POISSON = stats.poisson.pmf(COUNTS, RATE)
NEGATIVE_BINOMIAL = stats.nbinom.pmf(COUNTS, 2.0, 2.0 / (2.0 + RATE))


@dataclass
class Masses:
    """A law on 0, 1, 2, ..., as (value, row)."""

    table: np.ndarray

    def rvs(self, random_state):
        return (self.table.cumsum(axis=0) < random_state.random(len(X))).sum(axis=0)

    def logpdf(self, y):
        return np.log(self.table[y, np.arange(len(X))])

    def mean(self):
        return np.arange(len(self.table)) @ self.table


@dataclass
class Blend:
    """A mixture of laws and of point masses."""

    weights: list
    parts: list

    def rvs(self, random_state):
        which = random_state.choice(len(self.parts), len(X), p=self.weights)
        drawn = [p if np.isscalar(p) else p.rvs(random_state=random_state) for p in self.parts]
        return np.choose(which, drawn)

    def logpdf(self, y):
        on_mass = np.isin(y, [part for part in self.parts if np.isscalar(part)])
        each = [y == p if np.isscalar(p) else np.where(on_mass, 0, p.pdf(y)) for p in self.parts]
        return np.log(np.dot(self.weights, each))

    def mean(self):
        means = [p if np.isscalar(p) else p.mean() for p in self.parts]
        return sum(weight * mean for weight, mean in zip(self.weights, means, strict=True))


def with_zeros(share, table):
    return Masses(share * (COUNTS == 0) + (1 - share) * table)


def positive(table):
    return (COUNTS > 0) * table / (1 - table[0])


def ordinal(cdf):
    return Masses(np.diff(cdf(np.array([-np.inf, -1, 0, 1, np.inf])[:, None] - ETA), axis=0))


@dataclass
class Case:
    family: str
    law: object
    latents: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)


BETA = stats.beta(6 * CHANCE, 6 * (1 - CHANCE))
TRIALS = {"binomial_trials": 12}
EVEN = {"cutpoint_log_spacing": 0.0}
CASES = [
    Case("gaussian", stats.norm(ETA, 0.7), {"sigma": 0.7}),
    Case("student_t", stats.t(4, ETA, 0.7), {"nu": 4, "sigma": 0.7}),
    Case("lognormal", stats.lognorm(0.7, scale=RATE), {"sigma": 0.7}),
    Case("gamma", stats.gamma(3, scale=RATE / 3), {"shape": 3}),
    Case("beta", BETA, {"phi": 6}),
    Case(
        "zero_one_inflated_beta",
        Blend([0.21, 0.09, 0.7], [0.0, 1.0, BETA]),
        {"phi": 6, "zoi": 0.3, "coi": 0.3},
    ),
    Case(
        "mixture",
        Blend(softmax([0.5, -0.5]), [stats.norm(ETA + 2, 0.5), stats.norm(ETA - 2, 1)]),
        {"mixture_logit": 0.5 * 2**0.5, "mixture_offset": 2 * 2**0.5, "mixture_scale": [0.5, 1]},
    ),
    Case("poisson", Masses(POISSON)),
    Case("zero_inflated_poisson", with_zeros(0.3, POISSON), {"zi": 0.3}),
    Case("hurdle_poisson", with_zeros(0.1, positive(POISSON)), {"zi": 0.1}),
    Case("negative_binomial", Masses(NEGATIVE_BINOMIAL), {"disp": 2}),
    Case(
        "zero_inflated_negative_binomial",
        with_zeros(0.3, NEGATIVE_BINOMIAL),
        {"disp": 2, "zi": 0.3},
    ),
    Case(
        "hurdle_negative_binomial",
        with_zeros(0.1, positive(NEGATIVE_BINOMIAL)),
        {"disp": 2, "hu": 0.1},
    ),
    Case("truncated_negative_binomial", Masses(positive(NEGATIVE_BINOMIAL)), {"disp": 2}),
    Case("bernoulli", Masses(np.array([1 - CHANCE, CHANCE]))),
    Case("binomial", Masses(stats.binom.pmf(COUNTS[:13], 12, CHANCE)), {}, TRIALS),
    Case(
        "beta_binomial",
        Masses(stats.betabinom.pmf(COUNTS[:13], 12, *BETA.args)),
        {"phi": 6},
        TRIALS,
    ),
    Case(
        "categorical",
        Masses(softmax([0 * ETA, ETA, -ETA], axis=0)),
        {"intercept": [0.4, -0.4], "beta_x": [0.6, -0.6]},
    ),
    Case("cumulative", ordinal(expit), EVEN),
    Case("cumulative", ordinal(stats.norm.cdf), EVEN, {"link": "probit"}),
]


def shares_below(draws, y):
    """Uniform if y has the law of the draws; ties are broken at random, for counts."""
    below, tied = (draws < y[:, None]).mean(axis=1), (draws == y[:, None]).mean(axis=1)
    return below + np.random.default_rng(5).random(len(y)) * tied


def test_every_family_has_a_case():
    assert {case.family for case in CASES} | {"bivariate_gaussian"} == {f.name for f in BUILT_IN}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.family)
def test_a_family_predicts_and_scores_its_law(staged, case):
    rng = np.random.default_rng(1)
    y, held_back = (case.law.rvs(random_state=rng) for _ in range(2))
    latents = {"intercept": 0.4, "beta_x": 0.6} | case.latents
    table = pl.DataFrame({"x": X, "y": y})
    fit = staged(
        "y ~ x",
        table,
        latents,
        draws=100,
        save=["log_likelihood"],
        family=case.family,
        **case.options,
    )
    np.testing.assert_allclose(
        fit.saved["log_likelihood"]["y"][0, 0], case.law.logpdf(y), atol=1e-8
    )

    new = table.select("x")
    means = fit.predict(new)["mean"].to_numpy()
    expected = case.law.mean() if len(means) == len(X) else case.law.table.T.ravel()
    np.testing.assert_allclose(means, expected, atol=1e-8)

    values = fit.predict(new, type="observation", draws=True)["value"].cast(float).to_numpy()
    shares = shares_below(values.reshape(len(X), -1), held_back)
    assert np.mean((shares > 0.05) & (shares < 0.95)) == pytest.approx(0.9, abs=0.03)
    assert stats.kstest(shares, "uniform").pvalue > 0.001


def test_both_responses_of_a_bivariate_model_are_covered(staged):
    covariance = [[0.25, 0.6], [0.6, 4.0]]
    noise = np.random.default_rng(1).multivariate_normal([0, 0], covariance, len(X))
    table = pl.DataFrame({"a": noise[:, 0], "b": noise[:, 1]})
    spec = "bf(mu1 = a ~ 0 + x, mu2 = b ~ 0 + x)"
    latents = {"mu1_beta_x": 0, "mu2_beta_x": 0, "sigma1": 0.5, "sigma2": 2, "rho12": 0.6}
    fit = staged(spec, table.with_columns(x=X), latents)
    found = fit.predict({"x": X}, type="observation", level=0.9)
    inside = (found["q5"].to_numpy() < noise.ravel()) & (noise.ravel() < found["q95"].to_numpy())
    assert inside.reshape(-1, 2).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)
    assert fit.ppc().filter(statistic="correlation")["mean"].item() == pytest.approx(0.6, abs=0.01)
