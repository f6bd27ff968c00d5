import numpy as np
import polars as pl
import pytest


def test_a_poisson_model_fails_on_excess_zeros(cli, staged, tmp_path):
    rng = np.random.default_rng(0)
    y = rng.poisson(4, 300) * (rng.random(300) > 0.3)
    fit = staged("y ~ 1", {"y": y}, {"intercept": np.log(y.mean())}, family="poisson")
    found = {row["statistic"]: row for row in fit.ppc().to_dicts()}
    assert list(found) == ["mean", "sd", "max", "share of zeros"]
    assert found["mean"]["p_value"] == pytest.approx(0.5, abs=0.1)
    assert found["share of zeros"]["observed"] == pytest.approx(np.mean(y == 0))
    assert found["share of zeros"]["mean"] == pytest.approx(np.exp(-y.mean()), abs=0.005)
    assert found["share of zeros"]["p_value"] == 0
    fit.save(tmp_path / "fit.nc")
    assert "share of zeros" in cli("ppc", tmp_path / "fit.nc").stdout.splitlines()[-1]
    assert fit.plot("ppc").axes[0].get_xlabel() == "y"


def test_checks_by_group_use_each_groups_rows(staged, example_data):
    table = pl.read_csv(example_data / "sleepstudy.csv").sample(fraction=1, shuffle=True, seed=0)
    fit = staged("Reaction ~ Days + (1 | Subject)", table, {"intercept": 0.0, "beta_Days": 100.0})
    found = fit.ppc(by="Days")
    expected = (
        table.group_by("Days").agg(sd=pl.std("Reaction"), max=pl.max("Reaction")).sort("Days")
    )
    for statistic in ("sd", "max"):
        np.testing.assert_allclose(
            found.filter(statistic=statistic)["observed"], expected[statistic]
        )
    np.testing.assert_allclose(found.filter(statistic="mean")["mean"], 100 * np.arange(10), atol=1)


def test_whole_weights_count_as_cases(staged):
    table = {"y": ["a", "b", "c"], "n": [50, 30, 20]}
    latents = {"intercept": np.log([0.6, 0.4])}
    found = staged("y | weights(n) ~ 1", table, latents, family="categorical", draws=500).ppc()
    shares = np.array([0.5, 0.3, 0.2])
    assert found["statistic"].to_list() == ["share of a", "share of b", "share of c"]
    np.testing.assert_allclose(found["observed"], shares)
    np.testing.assert_allclose(found["sd"], np.sqrt(shares * (1 - shares) / 100), rtol=0.1)
