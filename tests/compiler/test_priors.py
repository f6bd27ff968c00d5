"""Default priors, which adapt to the data's size, and those that a user gives."""

import re

import numpy as np
import pytest

import qvrc


def numbers(prior):
    return [float(number) for number in re.findall(r"=([-+.\de]+)", prior)]


def test_order_one_data_gets_the_plain_constants(compiled, frame):
    priors = compiled("y ~ x + (x | g)").priors
    rms = np.sqrt(np.mean(frame["x"].to_numpy() ** 2))
    assert numbers(priors.pop("beta_x")) == pytest.approx([0, 5 / rms], rel=1e-9)
    assert priors["intercept"] == "Normal(loc=0.0, scale=5.0)"
    assert priors["sigma_g_Intercept"] == priors["sigma_g_x"] == "HalfNormal(scale=1.0)"
    assert priors["L_g"] == "LKJCholesky(concentration=2.0)"
    assert priors["sigma"] == "HalfCauchy(scale=2.0)"


@pytest.mark.parametrize("unit", [1e6, 1e-6])
def test_priors_follow_the_unit_of_the_response(compiled, frame, unit):
    plain = compiled("y ~ x + (x || g)").priors
    scaled = compiled("y ~ x + (x || g)", frame.with_columns(y=frame["y"] * unit)).priors
    for name in ("intercept", "beta_x", "sigma_g_x", "sigma"):
        assert numbers(scaled[name]) == pytest.approx(np.multiply(numbers(plain[name]), unit))


@pytest.mark.parametrize(
    "right", ["year*group", "0 + group + year", "0 + year", "year + I(year^2)"]
)
@pytest.mark.parametrize("unit", [1, 1e6, 1e-6])
def test_default_priors_leave_least_squares_alone(compiled, right, unit):
    """By the normal approximation, no coefficient moves a tenth of its standard error."""
    rng = np.random.default_rng(1)
    year, group = rng.integers(1990, 2020, 400), rng.integers(0, 2, 400)
    y = unit * (500 + 0.05 * (year - 2000) * (1 + group) + rng.normal(size=400))
    model = compiled(f"y ~ {right}", {"y": y, "year": year, "group": np.where(group, "b", "a")})
    inputs, names = model.bind().inputs, [name for name in model.priors if name != "sigma"]
    loc, scale = np.array([numbers(model.priors[name]) for name in names]).T
    x = np.column_stack([inputs.get(name[5:], np.ones(400)) for name in names]) * scale
    estimate = np.linalg.lstsq(x, y - x @ (loc / scale))[0]
    sigma = np.std(y - x @ (loc / scale + estimate))
    errors = np.sqrt(np.square(np.linalg.pinv(x / sigma)).sum(axis=1))
    penalised = np.vstack([x / sigma, np.eye(len(names))])
    target = np.r_[(y - x @ (loc / scale)) / sigma, np.zeros(len(names))]
    assert np.all(np.abs(np.linalg.lstsq(penalised, target)[0] - estimate) < 0.1 * errors)


def test_an_intercept_is_centred_on_the_link_of_the_mean_less_the_offset(compiled):
    data = {"k": [2900, 3000, 3100], "t": [20.0, 20.0, 20.0]}
    assert numbers(compiled("k ~ 1", data, family="poisson").priors["intercept"]) == [8, 5]
    model = compiled("k ~ offset(log(t))", data, family="poisson")
    assert numbers(model.priors["intercept"]) == [5, 5]


def test_a_modelled_scale_is_centred_on_the_log_of_the_unit(compiled):
    priors = compiled("bf(income ~ (1 | g), sigma ~ x, sd(g) ~ mass)").priors
    for name in ("sigma_intercept", "sd_g_intercept"):
        assert numbers(priors[name]) == pytest.approx([np.log(1e6), 5], rel=1e-2)


@pytest.mark.parametrize("size, unit", [(1, 1), (100, 100)])
def test_a_dispersion_takes_its_unit_from_what_the_predictors_leave(compiled, size, unit):
    rng = np.random.default_rng(2)
    x, g = rng.normal(size=2000), np.arange(2000) % 40
    mean = np.exp(4 + x + rng.normal(size=40)[g]) * rng.gamma(size, 1 / size, 2000)
    data = {"y": mean, "k": rng.poisson(mean), "x": x, "g": g}
    shape = compiled("y ~ x + (1 | g)", data, family="gamma").priors["shape"]
    disp = compiled("k ~ x + (1 | g)", data, family="nbinom2").priors["disp"]
    assert numbers(shape) == numbers(disp) == [2, 2 / unit]


@pytest.mark.parametrize(
    "name, given, emitted",
    [
        ("beta_x", "Normal(0, 1)", "Normal(loc=0.0, scale=1.0)"),
        (
            "beta_x",
            "StudentT(3, scale=0.123456789012, loc=-2)",
            "StudentT(df=3.0, loc=-2.0, scale=0.123456789012)",
        ),
        ("beta_x", "HalfNormal(2)", "HalfNormal(scale=2.0)"),
        ("beta_x", "Normal(0, sigma)", "Normal(loc=0.0, scale=sigma)"),
        ("sigma", "student_t(3, 0, 2.5)", "HalfStudentT(df=3.0, scale=2.5)"),
        ("sigma", "Uniform(0, 10)", "Uniform(low=0.0, high=10.0)"),
        ("L_g", "lkj(1)", "LKJCholesky(concentration=1.0)"),
        ("z_g_x", "StudentT(4, 0, 1)", "StudentT(df=4.0, loc=0.0, scale=1.0)"),
    ],
)
def test_a_prior_is_emitted_as_given_whatever_the_unit(compiled, name, given, emitted):
    model = compiled("income ~ x + (x | g)", priors={name: given})
    assert model.priors[name] == emitted
    qvrc.check(model.text)


def test_a_named_prior_wins_over_those_for_all(compiled):
    options = {"fixed_prior": "Normal(0, 2)", "random_scale_prior": "Exponential(1)"}
    priors = compiled("y ~ x + z + (1 | g)", priors={"beta_z": "Laplace(0, 1)"}, **options).priors
    assert priors["intercept"] == priors["beta_x"] == "Normal(loc=0.0, scale=2.0)"
    assert priors["beta_z"] == "Laplace(loc=0.0, scale=1.0)"
    assert priors["sigma_g_Intercept"] == "Exponential(rate=1.0)"


def test_every_latent_is_listed_with_a_meaning(frame):
    rows = qvrc.priors("rating ~ x + (x | g)", frame, family="cumulative", thresholds_by="h")
    assert all(row.meaning for row in rows)
    assert {row.name: row.meaning for row in rows}["sigma_g_x"] == "mu: sd(x | g)"
