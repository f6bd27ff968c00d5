"""A program meets a table: its own, another, new rows, incomplete rows, or with no recipe."""

import numpy as np
import polars as pl
import pytest

import qvrc
from qvrc.data.binding import bind
from qvrc.data.table import read_table

GAPS = {
    "y": [5.0, 6.0, 7.0, None, 9.0, 4.0],
    "x": [None, 1.0, 2.0, 4.0, 5.0, 3.0],
    "f": ["a", "b", None, "b", "a", "b"],
    "unused": [None] * 6,
}
BY_HAND = """object Row : FinSet 4
object Group : FinSet 5
program model : Row -> Row
    sample a : Group <- Normal(0, 1)
    let p = sigmoid(a[g_idx] + x)
    observe hit : Row <- Bernoulli(probs=p)
    return hit
export model
"""


def test_another_table_sets_the_rows_and_keeps_levels_and_constants(compiled, frame, caplog):
    model = compiled("y ~ scale(x) + dose + (1 | g)")
    with caplog.at_level("INFO", "qvrc"):
        whole, part = model.bind(), model.bind(frame[3:5])
    assert part.sizes == {"Resp": 2} and "declared with 30 rows" in caplog.text
    assert part.labels == whole.labels
    for name, values in part.inputs.items():
        np.testing.assert_array_equal(values, whole.inputs[name][3:5])


@pytest.mark.parametrize("column", ["dose", "g", "hit"])
def test_an_unknown_level_is_named(compiled, frame, column):
    model = compiled("hit ~ dose + (1 | g)", family="bernoulli")
    with pytest.raises(qvrc.QvrcError, match="'novel'.*emit the program again"):
        model.bind(frame.with_columns(pl.lit("novel").alias(column)))


def test_another_table_must_lie_in_the_support(compiled, frame):
    with pytest.raises(qvrc.QvrcError, match="at most the number of trials.*rows? "):
        compiled("k | trials(n) ~ 1", family="binomial").bind(frame.with_columns(n=1))


def test_new_data_needs_no_response_and_appends_unseen_groups(compiled):
    model = compiled("bf(y | weights(w) ~ meta_V(v) + (1 | g), sd(g) ~ mass)")
    new = pl.DataFrame({"g": ["z", "b", "z"], "mass": [2.0, -1.1, 2.0]})
    bound = model.bind(new, new_data=True)
    assert bound.labels["g"] == (*"abcde", "z") and bound.sizes == {"g": 6, "Resp": 3}
    assert bound.inputs["g_idx"].tolist() == [5, 1, 5]
    assert bound.inputs["mass_by_g"][[1, 5]].tolist() == [-1.1, 2.0]
    assert bound.inputs["w"].tolist() == [1] * 3 and not bound.inputs["v"].any()


def test_new_data_gives_trials_without_successes(compiled):
    model = compiled("cbind(k, n - k) ~ (1 | g)", family="binomial")
    bound = model.bind(pl.DataFrame({"n": [7]}), new_data=True, unneeded=["g"])
    assert bound.inputs[model.recipe.responses[0].trials].tolist() == [7]


def test_only_used_columns_may_not_be_missing(compiled):
    with pytest.raises(qvrc.QvrcError, match="'y' in row 4.*'x' in row 1") as error:
        compiled("y ~ x", GAPS)
    assert "unused" not in str(error.value)


def test_drop_takes_a_row_from_the_response_too(compiled, caplog):
    inputs = compiled("y ~ x", {"y": [5, 6, 7], "x": [None, 1, 2]}, missing="drop").bind().inputs
    assert (inputs["y"].tolist(), inputs["x"].tolist()) == ([6, 7], [1, 2])
    assert "dropped 1 row of 3" in caplog.text


def test_scale_learns_before_rows_are_dropped(compiled):
    model = compiled("y ~ scale(x, scale = FALSE)", GAPS, missing="drop")
    assert model.bind().inputs["scale_x_scale_FALSE"].tolist() == [-2, -1, 2, 0]


def test_impute_fills_predictors_and_never_the_response(compiled):
    model = compiled("y ~ x + f", GAPS, missing="impute")
    inputs = model.bind().inputs
    assert inputs["y"].tolist() == [5, 6, 7, 9, 4]
    assert inputs["x"].tolist() == [3, 1, 2, 5, 3] and inputs["f_b"].tolist() == [0, 1, 1, 0, 1]
    new = pl.DataFrame({"x": [None, 100.0], "f": ["a", None]})
    assert model.bind(new, new_data=True).inputs["x"].tolist() == [3, 100]


def test_a_number_that_is_a_factor_is_imputed_with_its_mode(compiled):
    data = {"y": [1.0, 2.0, 4.0, 3.0], "d": [1, 10, 10, None]}
    inputs = compiled("y ~ factor(d)", data, missing="impute").bind().inputs
    assert inputs["factor_d_10"].tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize(
    "spec, family",
    [
        ("y ~ x + f", "gaussian"),
        ("y | trials(x + 6) ~ f", "beta_binomial"),
        ("f ~ y", "categorical"),
    ],
)
def test_masked_rows_stay_and_add_nothing(compiled, spec, family):
    masked, dropped = (compiled(spec, GAPS, family=family, missing=m) for m in ("mask", "drop"))
    assert masked.bind().sizes["Resp"] == 6 and masked.priors == dropped.priors
    latents = {name: np.full(site.shape, 0.4) for name, site in masked.model().latents.items()}
    assert masked.log_likelihood(latents) == pytest.approx(dropped.log_likelihood(latents))


def test_an_input_loses_the_rows_that_are_dropped(compiled):
    model = compiled("y ~ x", GAPS, missing="drop", predictor_name="net")
    assert model.bind(inputs={"net": np.arange(6.0)[:, None]}).inputs["net"].tolist() == [
        1,
        2,
        4,
        5,
    ]
    with pytest.raises(qvrc.QvrcError, match="--input net=FILE"):
        model.bind()


def test_without_a_recipe_names_are_columns(frame):
    bound = bind(qvrc.loads(BY_HAND), read_table(frame))
    assert bound.sizes == {"Row": 30} and bound.labels == {"Group": tuple("abcde")}
    np.testing.assert_array_equal(bound.inputs["x"], frame["x"])
    np.testing.assert_array_equal(bound.inputs["g_idx"], np.arange(30) % 5)
    np.testing.assert_array_equal(bound.inputs["hit"], frame["hit"] == "yes")


@pytest.mark.parametrize(
    "edit, message", [(("FinSet 5", "FinSet 6"), "5 levels"), (("+ x", "+ mas"), "mean 'mass'")]
)
def test_without_a_recipe_a_mismatch_is_an_error(frame, edit, message):
    with pytest.raises(qvrc.SourceError, match=message):
        qvrc.host_data(BY_HAND.replace(*edit), frame)


def test_an_edit_may_add_and_remove_columns(compiled, frame):
    text = compiled("y ~ x").text.replace("beta_x * x", "beta_x * z")
    assert list(qvrc.host_data(text, frame.drop("x"))) == ["z", "y"]


@pytest.mark.parametrize(
    "edit",
    [
        ('"variable":"x"', '"variable":"__import__(\\"os\\")"'),
        ('"variable":"x"', '"variable":"x +"'),
        ('"variable":"x"', '"variable":"x","column":3'),
        ('"norm2"', '"norm"'),
        ('"format":1', '"format":2'),
    ],
)
def test_a_damaged_recipe_is_refused(compiled, frame, edit):
    text = compiled("y ~ x + poly(z, 2)").text
    assert edit[0] in text
    with pytest.raises(qvrc.QvrcError):
        qvrc.host_data(text.replace(*edit), frame)
