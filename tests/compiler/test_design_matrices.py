"""Columns, their order and their labels against R, and the small inputs that tools get wrong."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import qvrc

EXPORTED = Path(__file__).with_name("r_designs.tsv").read_text().splitlines()
T = {"y": [0.3, 1.1, -0.4, 2.0], "a": list("ppqq"), "b": list("uvuv"), "x": [1, 2, 3, 4]}


def design(model, data=None, **keywords):
    """The column that each coefficient multiplies, by its label."""
    bound = model.bind(data, **keywords)
    return {
        term: bound.inputs.get(name.removeprefix("beta_"), np.ones(bound.table.n_rows))
        for (_, term), name in model.names.items()
        if name.startswith(("beta_", "intercept"))
    }


@pytest.mark.parametrize("row", EXPORTED, ids=lambda row: row.partition("\t")[0])
def test_columns_are_those_of_r(compiled, row):
    right, labels, sums = row.split("\t")
    expected = dict(zip(labels.split(";"), map(float, sums.split(";")), strict=True))
    expected = {label: total for label, total in expected.items() if total}
    columns = design(compiled(f"y ~ {right}"))
    assert list(columns) == list(expected)
    found = [column @ np.sin(np.arange(1, 31)) for column in columns.values()]
    np.testing.assert_allclose(found, list(expected.values()), rtol=1e-9, atol=1e-10)


def test_an_interaction_gains_no_main_effect_and_warns_of_its_rank(compiled, caplog):
    labels = ["(Intercept)", "ap:bu", "aq:bu", "ap:bv", "aq:bv"]
    assert list(design(compiled("y ~ a:b", T))) == labels
    assert "aliased" in caplog.text


def test_without_an_intercept_the_reference_levels_are_shown(compiled):
    model = compiled("y ~ 0 + a*b", T)
    assert list(design(model)) == ["ap", "aq", "bv", "aq:bv"]
    assert "Reference levels: b = u, a = p." in model.text


def test_an_offset_has_no_coefficient(compiled):
    model = compiled("k ~ offset(log(t))", {"k": [2, 4, 8], "t": [1, 2, 4]}, family="poisson")
    assert list(model.priors) == ["intercept"]
    np.testing.assert_allclose(model.values({"intercept": np.log(2)}, "mu")[0], [2, 4, 8])


def test_a_two_level_slope_keeps_one_value_a_row(compiled):
    model = compiled("y ~ (b | a)", T).model()
    assert model.values["mu"].shape == model.observations["y"].shape == (4,)


@pytest.mark.parametrize(
    "term, effects", [("(0 + b | a)", ["bu", "bv"]), ("(b | a)", ["(Intercept)", "bv"])]
)
def test_factor_slopes(compiled, term, effects):
    (group,) = compiled(f"y ~ {term}", T).recipe.groups
    assert [effect.term for effect in group.effects] == effects


def test_punctuation_in_the_levels_of_a_response(compiled):
    model = compiled("y ~ 1", {"y": ["ok", "?", "+", "a b"] * 2}, family="categorical")
    assert model.model().values["logits"].shape == (8, 4)
    assert model.recipe.responses[0].labels == ("+", "?", "a b", "ok")
    assert [parameter for parameter, _ in model.names] == ["mu[?]", "mu[a b]", "mu[ok]"]


@pytest.mark.parametrize(
    "term, expected", [("poly(x, 2)", [1.1180, 2.5]), ("scale(poly(x, 2))", [1.9365, 4.3301])]
)
def test_new_data_reuses_training_constants(compiled, term, expected):
    columns = design(compiled(f"y ~ 0 + {term}", T), pl.DataFrame({"x": [5]}), new_data=True)
    np.testing.assert_allclose(np.concatenate(list(columns.values())), expected, atol=1e-4)


def test_groups_keep_their_labels(compiled):
    bound = compiled("y ~ (1 | g)", T | {"g": [30, 10, 20, 10]}).bind()
    assert bound.labels["g"] == ("10", "20", "30")
    assert bound.inputs["g_idx"].tolist() == [2, 0, 1, 0]


def test_nested_groups_have_only_the_combinations_that_occur(compiled):
    bound = compiled("y ~ (1 | sex/g)").bind()
    assert bound.labels["sex_g"] == ("f:a", "f:d", "m:b", "m:c", "m:e")


def test_a_repeated_effect_is_labelled_as_in_lme4(compiled, caplog):
    terms = {term for _, term in compiled("y ~ (x | g) + (z | g)").names}
    assert {"sd((Intercept) | g)", "sd((Intercept) | g.1)"} <= terms
    assert "two terms" in caplog.text


def test_the_dot_is_every_other_column(compiled):
    assert list(design(compiled("log(x) ~ . - b", T))) == ["(Intercept)", "y", "aq"]


@pytest.mark.parametrize(
    "spelling",
    [
        "bf(y ~ x)",
        "drm_formula(y~x, sigma ~ 1)",
        "bf(mu = y ~ x, sigma = ~ 1)",
        "bf(@formula(y ~ x), @formula(sigma ~ 1))",
        "y ~  # the mean\n    x",
    ],
)
def test_spellings_of_one_model_give_one_program(compiled, spelling):
    assert compiled(spelling).text == compiled("y ~ x").text


def test_a_stored_factor_keeps_its_order_and_an_ordered_one_gets_polynomials():
    def labels(ordered):
        f = pd.Categorical(["lo", "hi", "mid"] * 2, ["lo", "mid", "hi"], ordered=ordered)
        rows = qvrc.priors("y ~ f", pd.DataFrame({"y": np.arange(6.0), "f": f}))
        return [row.meaning for row in rows[1:3]]

    assert labels(False) == ["mu: fmid", "mu: fhi"]
    assert labels(True) == ["mu: f.L", "mu: f.Q"]


def test_a_factor_with_hundreds_of_levels_is_one_vector(compiled):
    rng = np.random.default_rng(0)
    level, x = np.arange(900) % 300, rng.normal(size=900)
    model = compiled(
        "y ~ f*x", {"y": rng.normal(size=900), "x": x, "f": [f"l{i:03}" for i in level]}
    )
    assert list(model.priors) == ["intercept", "beta_x", "beta_f", "beta_f_x", "sigma"]
    assert model.names["mu", "fl299:x"] == "beta_f_x"
    a, b = rng.normal(size=(2, 299))
    latents = {"intercept": 1, "beta_x": 2, "beta_f": a, "beta_f_x": b, "sigma": 1}
    expected = 1 + np.r_[0, a][level] + (2 + np.r_[0, b][level]) * x
    np.testing.assert_allclose(model.values(latents, "mu")[0], expected)


def test_a_column_that_a_large_factor_explains_is_named(compiled, caplog):
    level, x = np.arange(400) % 200, np.sin(np.arange(400))
    compiled("y ~ factor(f) + x + size", {"y": x**2, "x": x, "f": level, "size": level**2})
    assert caplog.messages[-1].endswith("so only their priors do: size")
