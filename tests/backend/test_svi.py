"""SVI against the exact posterior of a linear model, whose covariate is far from centred."""

import numpy as np
import polars as pl
import pytest

import qvrc

PROGRAM = """object Resp : FinSet 200
program model : Resp -> Resp
    sample a <- Normal(0.0, 100.0)
    sample b <- Normal(0.0, 100.0)
    let mu = a + b * x
    observe y : Resp <- Normal(mu, 0.5)
    return y
export model
"""
random = np.random.default_rng(0)
X = random.normal(3.0, 1.0, 200)
DATA = pl.DataFrame({"x": X, "y": random.normal(40.0 - 2.0 * X, 0.5)})
DESIGN = np.stack([np.ones(200), X], 1)
PRECISION = DESIGN.T @ DESIGN / 0.25 + np.eye(2) / 100.0**2
COVARIANCE = np.linalg.inv(PRECISION)
MEAN = COVARIANCE @ DESIGN.T @ DATA["y"].to_numpy() / 0.25


@pytest.mark.parametrize(
    ("guide", "covariance"),
    [
        ("multivariate", COVARIANCE),
        ("lowrank", COVARIANCE),
        ("normal", np.diag(1 / np.diag(PRECISION))),  # the best that independence can do
    ],
)
def test_each_guide_finds_its_optimum(guide, covariance):
    fit = qvrc.fit(PROGRAM, DATA, method="svi", guide=guide, optimize=False)
    draws = np.stack([fit.values["a"].ravel(), fit.values["b"].ravel()])
    scale = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((draws.mean(1) - MEAN) / np.sqrt(np.diag(COVARIANCE)), 0, atol=0.15)
    np.testing.assert_allclose((np.cov(draws) - covariance) / np.outer(scale, scale), 0, atol=0.15)
    assert fit.verdict().converged and fit.attributes["guide"] == guide


def test_the_elbo_of_an_exact_guide_is_the_evidence():
    from scipy.stats import multivariate_normal

    evidence = multivariate_normal(cov=100.0**2 * DESIGN @ DESIGN.T + 0.25 * np.eye(200))
    fit = qvrc.fit(PROGRAM, DATA, method="svi", optimize=False)
    assert fit.attributes["elbo"] == pytest.approx(evidence.logpdf(DATA["y"]), abs=0.05)


def test_the_file_is_marked_approximate_and_too_few_steps_fail_strict(cli, tmp_path):
    (tmp_path / "m.qvr").write_text(PROGRAM)
    DATA.write_csv(tmp_path / "d.csv")
    fit = "fit", tmp_path / "m.qvr", "--data", tmp_path / "d.csv", "--no-optimize", "--strict"
    assert "still changing" in cli(*fit, "--method", "svi", "--steps", 50, status=3).stdout
    cli(*fit, "--method", "svi")
    assert "APPROXIMATE" in cli("summary", tmp_path / "m.nc").stdout
    assert "choose the method svi" in cli(*fit, "--guide", "normal", status=2).stderr


def test_a_mixed_model_agrees_with_lme4(example_data):
    fit = qvrc.fit(
        "Reaction ~ Days + (Days | Subject)", example_data / "sleepstudy.csv", method="svi"
    )
    rows = {row["term"]: row for row in fit.summary().to_dicts()}
    for term, estimate, error in [("(Intercept)", 251.405, 6.825), ("Days", 10.467, 1.546)]:
        assert rows[term]["mean"] == pytest.approx(estimate, abs=0.25 * error)
        assert rows[term]["sd"] == pytest.approx(error, rel=0.3)
    assert fit.verdict().converged
