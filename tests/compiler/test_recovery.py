"""Simulate from each family with NumPy, fit with default priors, and find the truth again."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import qvrc

N, A, B = 500, 0.6, -0.5
rng = np.random.default_rng(7)
X = rng.normal(size=N)
ETA = A + B * X
MU, P = np.exp(ETA), expit(ETA)
LINE = {("mu", "(Intercept)"): A, ("mu", "x"): B}


def counts(disp=None):
    return rng.poisson(MU * (rng.gamma(disp, 1 / disp, N) if disp else 1))


def positive(disp=None):
    y = counts(disp)
    while not y.all():
        y = np.where(y > 0, y, counts(disp))
    return y


def chance(p):
    return rng.random(N) < p


def proportions():
    return rng.beta(8 * P, 8 * (1 - P))


def scalars(**values):
    return LINE | {(name, ""): value for name, value in values.items()}


CASES = {
    "gaussian": (rng.normal(ETA, 0.7), scalars(sigma=0.7)),
    "student_t": (ETA + 0.7 * rng.standard_t(4, N), scalars(sigma=0.7, nu=4)),
    "lognormal": (rng.lognormal(ETA, 0.7), scalars(sigma=0.7)),
    "gamma": (rng.gamma(25, MU / 25), scalars(shape=25, sigma=0.2)),
    "beta": (proportions(), scalars(phi=8)),
    "zero_one_inflated_beta": (
        np.where(chance(0.3), chance(0.7), proportions()),
        scalars(phi=8, zoi=0.3, coi=0.7),
    ),
    "bernoulli": (np.where(chance(P), "yes", "no"), LINE),
    "binomial": (rng.binomial(9, P), LINE),
    "beta_binomial": (rng.binomial(9, proportions()), scalars(phi=8)),
    "poisson": (counts(), LINE),
    "zero_inflated_poisson": (counts() * chance(0.7), scalars(zi=0.3)),
    "hurdle_poisson": (positive() * chance(0.7), scalars(zi=0.3)),
    "negative_binomial": (counts(2), scalars(disp=2)),
    "zero_inflated_negative_binomial": (counts(2) * chance(0.7), scalars(disp=2, zi=0.3)),
    "hurdle_negative_binomial": (positive(2) * chance(0.7), scalars(disp=2, hu=0.3)),
    "truncated_negative_binomial": (positive(2), scalars(disp=2)),
    "categorical": (
        np.array(list("abc"))[np.argmax(np.c_[0 * X, ETA, X] + rng.gumbel(size=(N, 3)), axis=1)],
        {("mu[b]", "(Intercept)"): A, ("mu[b]", "x"): B, ("mu[c]", "x"): 1},
    ),
    "cumulative": (
        1 + np.digitize(B * X + rng.logistic(size=N), [-1.5, 0, 0.8]),
        {("mu", "x"): B, ("threshold", "1|2"): -1.5, ("threshold", "3|4"): 0.8},
    ),
    "mixture": (
        ETA + np.where(chance(0.3), rng.normal(-2, 0.4, N), rng.normal(2, 0.8, N)),
        LINE | {("weight", "component 1"): 0.3, ("sigma", "component 2"): 0.8},
    ),
}


def check_recovery(spec, data, truth, **options):
    fit = qvrc.fit(spec, pl.DataFrame(data), chains=1, warmup=150, draws=150, **options)
    rows = {(row["parameter"], row["term"] or ""): row for row in fit.summary().to_dicts()}
    for label, value in truth.items():
        assert abs(rows[label]["mean"] - value) < 3.5 * rows[label]["sd"], label
        assert rows[label]["sd"] < max(0.25, 0.6 * abs(value)), label
    return rows


@pytest.mark.parametrize("family", CASES)
def test_recovery(family):
    y, truth = CASES[family]
    trials = {"binomial_trials": 9} if family in ("binomial", "beta_binomial") else {}
    check_recovery("y ~ x", {"y": y, "x": X}, truth, family=family, **trials)


def test_bivariate_recovery():
    errors = np.random.default_rng(8).multivariate_normal([0, 0], [[1, 1], [1, 4]], N)
    data = {"a": ETA + errors[:, 0], "b": errors[:, 1], "x": X}
    truth = {("mu1", "x"): B, ("sigma2", ""): 2, ("rho12", ""): 0.5}
    check_recovery("bf(mu1 = a ~ x, mu2 = b ~ 1)", data, truth)


def test_a_near_poisson_negative_binomial_has_the_errors_of_a_poisson():
    y = np.random.default_rng(9).poisson(20 * MU)
    rows = check_recovery("y ~ x", {"y": y, "x": X}, {("mu", "x"): B}, family="nbinom2")
    design = np.c_[np.ones(N), X]
    error = np.sqrt(np.linalg.inv(design.T * 20 * MU @ design)[1, 1])
    assert rows["mu", "x"]["sd"] == pytest.approx(error, rel=0.25)


def test_a_prediction_interval_holds_the_true_effects():
    random = np.random.default_rng(10)
    data = {"y": random.normal(A, np.sqrt(0.25 + 0.04), N), "v": np.full(N, 0.04)}
    row = check_recovery("y ~ meta_V(v)", data, {("sigma", ""): 0.5})["prediction_interval", ""]
    assert (row["q2.5"], row["q97.5"]) == pytest.approx((A - 0.98, A + 0.98), abs=0.3)


def balanced_tree(depth, random, size):
    """Newick text of height 1, and `size` Brownian traits at its tips, which are numbered."""
    clades, traits = [f"t{tip:03}" for tip in range(2**depth)], 0
    for level in range(depth):
        traits += np.repeat(random.normal(size=(len(clades), size)), 2**level, axis=0) / depth**0.5
        clades = [f"({a}:1,{b}:1)" for a, b in zip(clades[::2], clades[1::2], strict=True)]
    return clades[0] + ";", traits


def test_both_kinds_of_modelled_sd(tmp_path):
    random = np.random.default_rng(11)
    newick, traits = balanced_tree(6, random, 1)
    (tmp_path / "tree.nwk").write_text(newick)
    tip, g = np.arange(640) % 64, np.arange(640) // 8
    u, w = random.normal(size=64), random.normal(size=80)
    y = (np.exp(0.5 * u) * traits[:, 0])[tip] + (np.exp(B * w) * random.normal(size=80))[g]
    data = {
        "y": random.normal(y, 0.3),
        "sp": [f"t{t:03}" for t in tip],
        "g": g,
        "u": u[tip],
        "w": w[g],
    }
    spec = "bf(y ~ phylo(1 | sp) + (1 | g), sd(sp, phylogenetic) ~ u, sd(g) ~ w)"
    truth = {("sd(sp, phylogenetic)", "u"): 0.5, ("sd(g)", "w"): B, ("sigma", ""): 0.3}
    check_recovery(spec, data, truth, tree=tmp_path / "tree.nwk")


@pytest.mark.parametrize("q", [2, 4])
def test_correlated_phylogenetic_effects(tmp_path, q):
    random = np.random.default_rng(12)
    newick, traits = balanced_tree(5, random, 4)
    (tmp_path / "tree.nwk").write_text(newick)
    traits[:, 1] = 0.8 * traits[:, 0] + 0.6 * traits[:, 1]
    tip = np.arange(384) % 32
    y = random.normal(traits[tip, :2], 0.4 * np.exp(0.5 * (q == 4) * traits[tip, 2:]))
    data = {"a": y[:, 0], "b": y[:, 1], "sp": [f"t{t:03}" for t in tip]}
    sides = ["mu1 = a", "mu2 = b", "sigma1 =", "sigma2 ="][:q]
    spec = f"bf({', '.join(f'{side} ~ phylo(1 | sp)' for side in sides)})"
    sds = dict(zip(["mu1", "mu2", "sigma1", "sigma2"][:q], [1, 1, 0.5, 0.5], strict=False))
    truth = {(name, "sd((Intercept) | phylo(sp))"): sd for name, sd in sds.items()}
    truth |= {("mu1", "cor(mu1:(Intercept), mu2:(Intercept) | phylo(sp))"): 0.8, ("rho12", ""): 0}
    check_recovery(spec, data, truth, tree=tmp_path / "tree.nwk")
