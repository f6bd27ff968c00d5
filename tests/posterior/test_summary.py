import json

import numpy as np
import polars as pl
import pytest
from scipy import stats

from qvrc.errors import QvrcError


@pytest.fixture(scope="module")
def saved(line, points, tmp_path_factory):
    path = tmp_path_factory.mktemp("summary") / "line.nc"
    line(*points).save(path)
    return path


@pytest.fixture
def sleep(staged, example_data):
    formula = "Reaction ~ Days + (Days | Subject)"
    return staged(formula, example_data / "sleepstudy.csv", chains=4, draws=1000)


def test_the_columns_and_their_values(cli, saved, line, points):
    table = pl.read_csv(cli("summary", saved, "--format", "csv").stdout_bytes)
    assert (
        " ".join(table.columns) == "name parameter term mean sd q2.5 q97.5 ess_bulk ess_tail rhat"
    )
    mean, covariance = line.posterior(*points, 2.0)
    sd = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(table["mean"], mean, atol=0.01)
    np.testing.assert_allclose(table["sd"], sd, rtol=0.04)
    np.testing.assert_allclose(table["q97.5"], mean + 1.96 * sd, atol=0.03)
    assert "The chains converged" in cli("summary", saved).stdout


def test_a_test_gives_the_difference_and_its_probability(cli, saved, line, points):
    result = cli("summary", saved, "--test", "b > a", "--test", "exp(b)", "--format", "json")
    greater, ratio = json.loads(result.stdout)
    mean, covariance = line.posterior(*points, 2.0)
    difference = stats.norm(mean[1] - mean[0], np.sqrt([-1, 1] @ covariance @ [-1, 1]))
    assert greater["mean"] == pytest.approx(difference.mean(), abs=0.02)
    assert greater["probability"] == pytest.approx(difference.sf(0), abs=0.02)
    assert ratio["mean"] == pytest.approx(np.exp(mean[1] + covariance[1, 1] / 2), rel=0.01)
    assert ratio["probability"] is None


@pytest.mark.parametrize(
    "text, complaint",
    [
        ("bb > 0", "did you mean 'b'"),
        ("b >", "cannot read this test"),
        ("1 > 0", "names no parameter"),
        ("log(b - 1)", "has no value in"),
        ("open(b)", "unknown function 'open'"),
        ("__import__('os').getcwd()", "cannot read this test"),
    ],
)
def test_bad_tests_are_refused(cli, saved, text, complaint):
    assert complaint in cli("summary", saved, "--test", text, status=1).stderr


def test_tidy_draws_are_the_draws(cli, saved, line, points, tmp_path):
    cli("summary", saved, "--draws", "-o", tmp_path / "draws.parquet")
    draws = pl.read_parquet(tmp_path / "draws.parquet")
    assert draws.height == 2 * 4000
    one = draws.filter(name="b", chain=2, draw=17)["value"].item()
    assert one == line(*points).values["b"][2, 17]


def test_group_effects_wait_for_all(sleep):
    usual, every = sleep.summary(), sleep.summary(all=True)
    assert usual["term"].to_list()[:2] == ["(Intercept)", "Days"]
    assert every.height == usual.height + 2 * 18
    assert "Days | Subject[309]" in every["term"]
    assert sleep.test("`sd(Days | Subject)` > 0")["probability"].item() == 1
    with pytest.raises(QvrcError, match="stands for several values"):
        sleep.test("mu > 0")


def test_the_verdict_names_a_group_effect_whose_chains_disagree(sleep):
    effect = sleep.recipe.groups[0].effects[0].name
    sleep.values[effect] = sleep.values[effect].copy()
    sleep.values[effect][0, :, 1] += 0.1
    assert not sleep.verdict().converged
    assert f"{effect}[309]" in sleep.verdict().problems[0]


def test_the_verdict_says_what_to_try(cli, line, points, tmp_path):
    fit = line(*points)
    fit.stats["diverging"][1, :7] = True
    fit.values["a"] = np.repeat(fit.values["a"][:, ::25], 25, axis=1)
    fit.save(tmp_path / "bad.nc")
    result = cli("summary", tmp_path / "bad.nc", "--format", "csv")
    assert "7 of 4,000 draws ended in a divergence" in result.stderr
    assert "--target-accept 0.99" in result.stderr
    assert "Too few effective draws" in result.stderr
    assert "converged" not in cli("summary", tmp_path / "bad.nc").stdout


@pytest.mark.parametrize("apart", [3.0, 0.0])
def test_switched_mixture_labels_are_undone(staged, apart):
    rng = np.random.default_rng(3)
    first = np.repeat([True, False], 1000)[:, None]  # each chain has its own labelling
    scales = np.exp(0.02 * rng.normal(size=(2000, 2))) * [0.5, 2.0]
    latents = {
        "mixture_offset": np.where(first, 1, -1) * rng.normal(apart, 0.1, (2000, 1)),
        "mixture_logit": np.where(first, 1, -1) * rng.normal(0, 0.1, (2000, 1)),
        "mixture_scale": np.where(first, scales, scales[:, ::-1]),
    }
    table = pl.DataFrame({"y": rng.normal(size=20)})
    fit = staged("y ~ 1", table, latents, draws=1000, family="mixture", mixture_components=2)
    assert fit.verdict().converged
    assert sorted(fit.summary("mixture_scale")["mean"]) == pytest.approx([0.5, 2.0], rel=0.01)
