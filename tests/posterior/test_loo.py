import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.signal import lfilter

from qvrc.errors import QvrcError
from qvrc.posterior import loo, replay


@pytest.fixture(scope="module")
def three_models():
    """Pointwise matrices over autocorrelated draws. R's loo 2.9.0 was given the same ones."""
    noise = lfilter([0.8], [1, -0.6], np.random.RandomState(0).normal(size=(2, 1000)))
    mean, sd = 0.4 + 0.45 * noise[0], np.exp(0.4 + 0.2 * noise[1])
    y = np.array([-1.3, -0.8, -0.4, -0.1, 0, 0.2, 0.3, 0.7, 1.1, 1.6, 2.4, 6])[:, None]
    laws = [
        stats.norm(mean, sd),
        stats.t(4, mean, sd / np.exp(0.3)),
        stats.norm(mean + 0.5, 2 * sd),
    ]
    return [loo.psis_loo(law.logpdf(y).reshape(12, 4, 250)) for law in laws]


def test_each_row_matches_r(three_models):
    elpd = [-2.160936, -1.7471623, -1.5393642, -1.4440087, -1.4227245, -1.3954185, -1.3893367]
    elpd += [-1.4152343, -1.5216265, -1.7733252, -2.4942793, -16.513359]
    pareto_k = [0.660214, 0.524996, 0.309847, 0.151573, 0.119034, 0.0119372, -0.0376266]
    pareto_k += [-0.107708, 0.0319072, 0.256107, 0.391768, 2.25869]
    np.testing.assert_allclose(three_models[0].elpd_loo, elpd, atol=1e-6)
    np.testing.assert_allclose(three_models[0].pareto_k, pareto_k, atol=1e-5)


def test_the_ranking_matches_r(three_models):
    found = loo.ranking(dict(zip("abc", three_models, strict=True)))
    assert found["model"] == ["b", "c", "a"]
    expected = {
        "elpd_loo": [-24.676918, -27.103234, -34.816775],
        "se_elpd": [5.008605, 1.653188, 14.897346],
        "elpd_diff": [0, -2.426317, -10.139857],
        "se_diff": [0, 3.437489, 10.177593],
        "p_loo": [1.896160, 0.577784, 10.646613],
        "weight": [0.809829, 0.190171, 0],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


def test_loo_matches_refitting_without_each_row(line, points):
    x, y = points
    exact = []
    for row in range(len(x)):
        mean, covariance = line.posterior(np.delete(x, row), np.delete(y, row), 2.0)
        design = np.array([1, x[row]])
        spread = np.sqrt(1 + design @ covariance @ design)
        exact.append(stats.norm.logpdf(y[row], design @ mean, spread))
    found = line(x, y, draws=10_000).compare(pointwise=True)
    np.testing.assert_allclose(found["elpd_loo"], exact, atol=0.03)
    assert found["elpd_loo"].sum() == pytest.approx(sum(exact), abs=0.1)


@pytest.mark.parametrize("mean", ["a + b * x", "a + b * (x - mean(x))", "a + b * cumsum(x)"])
def test_chunks_change_nothing_even_if_rows_are_tied(staged, line, points, monkeypatch, mean):
    program = line(*points, draws=50).qvr_source.replace("a + b * x", mean)
    fit = staged(program, pl.DataFrame(dict(zip("xy", points, strict=True))), draws=100)
    whole = loo.pointwise(fit)
    monkeypatch.setattr(replay, "CELLS_AT_ONCE", 200 * 15)
    np.testing.assert_allclose(loo.pointwise(fit), whole, rtol=1e-7)


def test_compare_prefers_the_true_model_and_names_outliers(cli, line, points, tmp_path):
    x, y = points
    x, y = np.append(x, 25), np.append(y, 28)
    line(x, y).save(tmp_path / "slope.nc")
    line(x, y, slope_prior=0.001).save(tmp_path / "flat.nc")
    result = cli("compare", tmp_path / "flat.nc", tmp_path / "slope.nc", "--format", "csv")
    best, worst = pl.read_csv(result.stdout_bytes).to_dicts()
    assert best["model"].endswith("slope.nc")
    assert worst["elpd_diff"] == pytest.approx(worst["elpd_loo"] - best["elpd_loo"])
    assert best["n_high_k"] == 1
    assert "for row 31" in result.stderr


def test_fits_to_different_observations_are_refused(line, points):
    x, y = points
    fit = line(x, y, draws=50)
    with pytest.raises(QvrcError, match="different observations: 30 and 29 rows"):
        fit.compare(line(x[1:], y[1:], draws=50))
    with pytest.raises(QvrcError, match="the response in row 4"):
        fit.compare(line(x, y + (np.arange(30) == 3), draws=50))
