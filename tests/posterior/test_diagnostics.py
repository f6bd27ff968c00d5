import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from qvrc.posterior.diagnostics import diagnose, suspicion


def autoregressive(rng, correlation, shape):
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=shape))


@pytest.mark.parametrize("shape", [(4, 1000), (2, 101), (3, 12), (3, 14), (4, 30)])
def test_diagnostics_are_those_of_arviz(shape):
    rng = np.random.default_rng(1)
    series = [autoregressive(rng, r, shape) for r in np.linspace(-0.9, 0.99, 40)]
    series += [
        rng.standard_cauchy(shape),
        rng.poisson(3, shape).astype(float),
        rng.normal(size=shape) + np.arange(shape[0])[:, None],
        rng.normal(size=shape) * (1 + 3 * np.arange(shape[0])[:, None]),
    ]
    series = np.array(series)
    found = diagnose(series)
    tail = array_stats.ess(series, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(found.rhat, array_stats.rhat(series), rtol=1e-9)
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(series), rtol=1e-9)
    np.testing.assert_allclose(found.ess_tail, tail, rtol=1e-9)


def test_constant_stuck_and_broken_series():
    constant = np.ones((4, 100))
    stuck = constant * np.arange(4)[:, None]
    broken = np.where(np.eye(4, 100), np.nan, 1.0)
    found = diagnose(np.array([constant, stuck, broken]))
    assert (found.rhat[0], found.ess_bulk[0]) == (1, 400)
    assert found.rhat[1] > 10
    assert np.isnan(found.rhat[2])


def test_the_cheap_score_finds_each_kind_of_bad_series_among_thousands():
    rng = np.random.default_rng(2)
    values = rng.normal(size=(4, 1000, 2000)) + 50
    values[0, :, 10] += 0.35
    values[:, :, 20] = autoregressive(rng, 0.85, (4, 1000))
    values[1, :, 30] = 50 + 1.6 * rng.normal(size=1000)
    values[2, 5, 40] = np.nan
    assert set(np.argsort(-suspicion(values))[:4]) == {10, 20, 30, 40}
