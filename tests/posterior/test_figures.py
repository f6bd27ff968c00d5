import numpy as np
import pytest

from qvrc.posterior.estimands import estimands
from qvrc.posterior.sensitivity import sensitivity


@pytest.fixture(scope="module")
def wine(staged, example_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("figures") / "wine.nc"
    formula = "rating ~ temp + contact + (1 | judge)"
    staged(formula, example_data / "wine.csv", family="cumulative", draws=60).save(path)
    return path


@pytest.mark.parametrize(
    "options, name, start",
    [
        (["--kind", "trace", "--only", "threshold"], "a.png", b"\x89PNG"),
        (["--kind", "ppc", "--by", "temp"], "a.pdf", b"%PDF"),
        (["--kind", "effects", "--grid", "temp,contact"], "a.svg", b"<?xml"),
    ],
)
def test_the_ending_chooses_the_format(cli, wine, tmp_path, options, name, start):
    cli("plot", wine, *options, "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_figure_has_the_same_bytes_each_time(cli, wine):
    first, second = (cli("plot", wine, "--format", "svg", "-o", "-").stdout for _ in range(2))
    assert first == second
    assert "mu: tempwarm" in first


def test_an_option_of_another_kind_is_refused(cli, wine):
    assert "--grid means nothing" in cli("plot", wine, "--grid", "temp", status=2).stderr


def test_the_forest_puts_each_mean_beside_its_name(line, points):
    fit = line(*points, draws=50)
    axes = fit.plot("forest").axes[-1]
    names = dict(zip(axes.get_yticks(), axes.get_yticklabels(), strict=True))
    marks = np.concatenate([c.get_offsets() for c in axes.collections if hasattr(c, "get_sizes")])
    drawn = {names[y].get_text(): x for x, y in marks}
    assert drawn == pytest.approx({name: fit.values[name].mean() for name in "ab"})


def test_sensitivity_finds_a_prior_that_fights_the_data(line, points):
    loose, tight = line(*points, slope_prior=5.0), line(*points, slope_prior=0.15)
    assert list(sensitivity(loose, estimands(loose))["reading"]) == ["", ""]
    assert sensitivity(tight, estimands(tight))["reading"][1] == "prior and data conflict"


def test_a_predictor_of_sigma_alone_is_drawn_against_sigma(staged, example_data):
    fit = staged("bf(kid_score ~ mom_hs, sigma ~ I(mom_iq / 100))", example_data / "kidiq.csv")
    panels = {axes.get_xlabel(): axes.get_ylabel() for axes in fit.plot("effects").axes}
    assert panels == {"mom_hs": "kid_score", "mom_iq": "sigma"}


def test_a_binary_response_gets_a_calibration_plot(staged, example_data):
    fit = staged("mom_hs ~ scale(mom_iq)", example_data / "kidiq.csv", family="bernoulli", draws=50)
    assert fit.plot("ppc").axes[0].get_ylabel() == "observed share"
