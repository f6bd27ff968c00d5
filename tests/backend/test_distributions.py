"""Each distribution's density against SciPy, through its kernel where it has one."""

import numpy as np
import pytest
from scipy import special, stats

import qvrc
from bench.programs import source
from qvrc.qvr.signatures import DISTRIBUTIONS

REAL, POSITIVE, UNIT = [-1.3, 0.2, 2.5], [0.1, 1.0, 4.2], [0.1, 0.5, 0.97]
COUNT, KIND = np.array([0, 2, 7]), [0, 2, 1]
ETA, V = 0.4, np.array([-0.5, 0.3, 1.0])
P, MU, W = special.expit(ETA), np.exp(ETA), special.softmax(V)
LETS = """
    sample eta <- Normal(0.0, 1.0)
    sample v : Resp <- Normal(0.0, 1.0)
    let p = sigmoid(eta)
    let mu = exp(eta)
    let ratio = mu / (mu + 2.5)
    let w = softmax(v)
    let cuts = [v[0], v[2]]
    let scales = exp(v)
"""
poisson = stats.poisson(MU)
CASES = {
    "Normal(eta, mu)": (REAL, stats.norm(ETA, MU).logpdf),
    "LogNormal(eta, 2.0)": (POSITIVE, stats.lognorm(2, scale=MU).logpdf),
    "Cauchy(eta, 2.0)": (REAL, stats.cauchy(ETA, 2).logpdf),
    "Laplace(eta, 2.0)": (REAL, stats.laplace(ETA, 2).logpdf),
    "Gumbel(eta, 2.0)": (REAL, stats.gumbel_r(ETA, 2).logpdf),
    "Logistic(eta, 2.0)": (REAL, stats.logistic(ETA, 2).logpdf),
    "StudentT(mu, eta, 2.0)": (REAL, stats.t(MU, ETA, 2).logpdf),
    "HalfNormal(mu)": (POSITIVE, stats.halfnorm(0, MU).logpdf),
    "HalfCauchy(mu)": (POSITIVE, stats.halfcauchy(0, MU).logpdf),
    "HalfStudentT(3.0, mu)": (POSITIVE, lambda y: np.log(2 * stats.t(3, 0, MU).pdf(y))),
    "Exponential(mu)": (POSITIVE, stats.expon(0, 1 / MU).logpdf),
    "Chi2(mu)": (POSITIVE, stats.chi2(MU).logpdf),
    "Gamma(2.5, mu)": (POSITIVE, stats.gamma(2.5, 0, 1 / MU).logpdf),
    "InverseGamma(2.5, mu)": (POSITIVE, stats.invgamma(2.5, 0, MU).logpdf),
    "Weibull(mu, 2.5)": (POSITIVE, stats.weibull_min(2.5, 0, MU).logpdf),
    "Beta(mu, 25.0)": (UNIT, stats.beta(MU, 25).logpdf),
    "Uniform(0.0, mu)": (POSITIVE, stats.uniform(0, MU).logpdf),
    "TruncatedNormal(eta, 2.0, 0.0, 5.0)": (POSITIVE, stats.truncnorm(-0.2, 2.3, ETA, 2).logpdf),
    "Bernoulli(p)": ([0, 1, 1], stats.bernoulli(P).logpmf),
    "Bernoulli(0.3)": ([0, 1, 1], stats.bernoulli(0.3).logpmf),
    "Poisson(mu)": (COUNT, poisson.logpmf),
    "Poisson(p)": (COUNT, stats.poisson(P).logpmf),
    "Binomial(9, p)": (COUNT, stats.binom(9, P).logpmf),
    "Binomial(9, 0.3)": (COUNT, stats.binom(9, 0.3).logpmf),
    "BetaBinomial(9, mu, 12.0)": (COUNT, stats.betabinom(9, MU, 12).logpmf),
    "NegativeBinomial(2.5, ratio)": (COUNT, stats.nbinom(2.5, 2.5 / (MU + 2.5)).logpmf),
    "NegativeBinomial(200000.0, 0.00001)": (COUNT, stats.nbinom(2e5, 1 - 1e-5).logpmf),
    "ZeroInflatedPoisson(p, mu)": (
        COUNT,
        lambda y: np.log(P * (y == 0) + (1 - P) * poisson.pmf(y)),
    ),
    "HurdlePoisson(p, mu)": (
        COUNT,
        lambda y: np.log(np.where(y == 0, P, (1 - P) * poisson.pmf(y) / poisson.sf(0))),
    ),
    "ZeroOneInflatedBeta(p, 3.0, 0.2, 0.7)": (
        [0, 1, 0.4],
        lambda _: np.log([0.06, 0.14, 0.8 * stats.beta(3 * P, 3 - 3 * P).pdf(0.4)]),
    ),
    "Categorical(logits=v)": (KIND, lambda y: np.log(W[y])),
    "Categorical(probs=w)": (KIND, lambda y: np.log(W[y])),
    "OrderedLogistic(eta, cuts)": (
        KIND,
        lambda y: np.log(np.diff([0, *special.expit(V[[0, 2]] - ETA), 1])[y]),
    ),
    "MixtureNormal(w, v, scales)": (
        REAL,
        lambda y: np.log(stats.norm(V, np.exp(V)).pdf(np.c_[y]) @ W),
    ),
}


def test_every_distribution_has_a_case():
    assert {call.split("(")[0] for call in CASES} | {"LKJCholesky"} == set(DISTRIBUTIONS)


def test_densities_are_scipys():
    """One program, since each takes a second to compile."""
    steps = [f"observe y{n} : Resp <- {call}" for n, call in enumerate(CASES)]
    data = {f"y{n}": y for n, (y, _) in enumerate(CASES.values())}
    program = source(LETS + "\n".join(steps), {"Resp": 3})
    sites = qvrc.log_density(program, data, {"eta": ETA, "v": V})
    found = {call: sites[f"y{n}"] for n, call in enumerate(CASES)}
    expected = {call: np.sum(law(np.array(y))) for call, (y, law) in CASES.items()}
    assert found == pytest.approx(expected, rel=1e-9)


def test_a_correlation_under_lkj_is_a_scaled_beta():
    program = source("sample L : Resp <- LKJCholesky(2.5)", {"Resp": 2})
    found = qvrc.log_density(program, {}, {"L": [[1, 0], [0.6, 0.8]]})["L"]
    assert found == pytest.approx(stats.beta(2.5, 2.5, -1, 2).logpdf(0.6), rel=1e-12)
