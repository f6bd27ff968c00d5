"""The samplers against posteriors known in closed form, and the cache of compiled programs."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from bench import calibrate
from bench.programs import build, data
from qvrc.backend import cache
from qvrc.backend.cpu_code import compile_for_cpu
from qvrc.backend.density import Function, Layout
from qvrc.backend.devices import placement
from qvrc.backend.fit import sample, start_chains
from qvrc.backend.splitmix import SPLITMIX
from qvrc.backend.warmup import off_resonance
from qvrc.errors import QvrcError
from qvrc.ir import graph
from qvrc.ir.target import Target
from qvrc.options import FitOptions

CROSSED = """
    sample a <- Normal(loc=1.0, scale=3.0)
    sample s <- HalfNormal(scale=1.0)
    sample z : G <- Normal(loc=0.0, scale=1.0)
    sample u : H <- Normal(loc=0.0, scale=0.7)
    let mu = a + s * z[g] + u[h]
    observe y : Resp <- Normal(loc=mu, scale=1.2)
"""
SHORT = FitOptions(num_chains=2, num_warmup=60, num_samples=30)
COIN = "sample p <- Beta(2.0, 3.0)\nobserve yes : Resp <- Bernoulli(probs=p)"


def crossed_moments():
    """Of s and a: quadrature over s of the Gaussian posterior given s."""
    d, grid = data(), np.linspace(0.002, 5, 1250)
    same_g, same_h = (np.equal.outer(d[key], d[key]) for key in "gh")
    weights, means, variances = [], [], []
    for s in grid:
        covariance = 9 + s**2 * same_g + 0.49 * same_h + 1.44 * np.eye(40)
        weights.append(stats.multivariate_normal(np.ones(40), covariance).pdf(d["y"]))
        gain = np.linalg.solve(covariance, np.full(40, 9.0))
        means.append(1 + gain @ (d["y"] - 1))
        variances.append(9 - 9 * gain.sum())
    weights = np.array(weights) * stats.halfnorm.pdf(grid)
    weights /= weights.sum()

    def moments(mean, variance):
        return weights @ mean, np.sqrt(weights @ (variance + np.square(mean - weights @ mean)))

    return {"s": moments(grid, 0.0), "a": moments(np.array(means), np.array(variances))}


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"method": "hmc"}], ids=str)
def test_the_draws_have_the_exact_moments(options):
    draws = sample(build(CROSSED), FitOptions(num_samples=3000, **options))
    for name, (mean, deviation) in crossed_moments().items():
        assert draws.values[name].mean() == pytest.approx(mean, abs=0.06 * deviation)
        assert draws.values[name].std() == pytest.approx(deviation, rel=0.05)


def test_no_step_size_sends_nuts_round_and_round():
    model = build("sample z : G <- Normal(loc=0.0, scale=1.0)", {}, {"Resp": 1, "G": 300})
    options = FitOptions(num_chains=1)
    with placement(options) as place:
        chains = start_chains(model, Target.of(model), options, place, None)

        def turns(step_size):
            chains.restart(step_size)
            return chains.advance(20, 10).stats["n_steps"].mean() * step_size / (2 * np.pi)

        assert turns(0.204) > 2  # 31 such steps make a whole turn
        assert max(turns(off_resonance(size)) for size in np.geomspace(0.08, 0.5, 120)) < 1.1


def test_prior_only_ignores_the_data():
    draws = sample(build(COIN), FitOptions(prior_only=True)).values["p"]
    assert stats.kstest(draws[:, ::10].ravel(), stats.beta(2, 3).cdf).pvalue > 0.001


def test_integrated_effects_are_calibrated():
    assert calibrate.worst(calibrate.ranks("slopes", 60))[1] > calibrate.FALSE_ALARM


@pytest.mark.parametrize("operation", ["logsumexp", "max", "min"])
def test_the_gradient_of_an_extreme_is_finite(operation):
    rng = np.random.default_rng(0)
    x, (a, b) = graph.variable("x", (3,)), rng.normal(size=(2, 400, 3))
    total = graph.total(graph.fold(operation, x * a + graph.square(x) * b))
    function, at = Function([total], Layout([x])), rng.normal(size=3)
    entries = at * a + at**2 * b
    sharpness = {"logsumexp": 1, "max": 1e12, "min": -1e12}[operation]
    expected = (special.softmax(sharpness * entries, 1) * (a + 2 * at * b)).sum(0)
    with jax.enable_x64(True):
        slope, example = jax.grad(lambda x, data: function(data, x)[0]), (at, function.data({}))
        found = np.asarray(compile_for_cpu(slope, example, 1e9)(*example))
    assert found == pytest.approx(expected)


def test_calibration_sees_draws_that_are_too_narrow():
    rng = np.random.default_rng(0)
    ranks = (0.5 * rng.normal(size=(49, 200)) < rng.normal(size=200)).sum(0)
    assert calibrate.worst({"x": ranks})[1] < calibrate.FALSE_ALARM


def test_splitmix_gives_the_published_sequence():
    with jax.enable_x64(True):
        bits = jax.random.bits(jax.random.key(1234567, impl=SPLITMIX), (2,), "uint64")
    assert bits.tolist() == [6457827717110365317, 3203168211198807973]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "sample s <- HalfNormal(1.0)\nlet sd = s * x\nobserve y : Resp <- Normal(0.0, sd)",
            "'y' is not finite at the start in rows",
        ),
        ("sample k <- Poisson(2.0)", "cannot sample 'k'"),
    ],
)
def test_what_cannot_be_sampled_is_named(body, message):
    with pytest.raises(QvrcError, match=message):
        sample(build(body), SHORT)


def test_the_cache_changes_no_draw(tmp_path, monkeypatch):
    monkeypatch.setenv("QVRC_CACHE_DIR", str(tmp_path))

    def entries():
        return sorted(path for path in tmp_path.rglob("*") if path.is_file())

    def fit(body=COIN, **changed):
        return sample(build(body, data() | changed), SHORT).values["p"]

    first, stored = fit(), entries()
    assert np.array_equal(fit(), first)
    assert entries() == stored
    # Other data goes through the same programs, and another prior does not.
    assert fit(yes=(np.arange(40) > 2) * 1).mean() > first.mean() + 0.2
    assert entries() == stored
    assert fit(COIN.replace("2.0", "900.0")).mean() > 0.9
    stored[0].write_bytes(stored[1].read_bytes())
    stored[1].write_bytes(stored[1].read_bytes()[:-9])
    monkeypatch.setattr(cache, "MOST_BYTES", 1)
    assert np.array_equal(fit(), first)
    assert entries() == []
    (tmp_path / "file").touch()
    monkeypatch.setenv("QVRC_CACHE_DIR", str(tmp_path / "file"))
    assert np.array_equal(fit(), first)
