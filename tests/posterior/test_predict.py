import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from qvrc.errors import QvrcError
from qvrc.posterior import replay


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "x": rng.uniform(0, 4, 48),
            "f": ["a", "a", "a", "b"] * 12,
            "g": np.repeat(list("pqrstu"), 8),
            "w": np.repeat(np.arange(6.0), 8),
            "y": rng.normal(size=48),
            "hit": rng.integers(0, 2, 48),
            "v": rng.uniform(0.5, 1, 48),
        }
    )


GROUPED = {"intercept": 1.0, "beta_x": 2.0, "sigma_g_Intercept": 3.0, "sigma": 4.0}
EFFECTS = np.array([-1.0, 0.5, 0, 1, 2, -2])


@pytest.fixture(scope="module", params=["noncentered", "centered"])
def grouped(staged, table, request):
    own = {"z_g_Intercept": EFFECTS} if request.param == "noncentered" else {"alpha_g": 3 * EFFECTS}
    return staged("y ~ x + (1 | g)", table, GROUPED | own, draws=2000, reparameterize=request.param)


def test_known_groups_keep_their_effect_and_new_ones_are_drawn(grouped):
    new = {"x": [1.0, 1.0, 1.0, 1.0], "g": ["q", "new", "a", "new"]}
    found = grouped.predict(new)
    assert found["mean"].to_list() == pytest.approx([4.5, 3, 3, 3], abs=0.15)
    assert found["sd"].to_list() == pytest.approx([0, 3, 3, 3], abs=0.15)
    draws = grouped.predict(new, draws=True)["value"].to_numpy().reshape(4, -1)
    assert (draws[1] == draws[3]).all()
    assert abs(np.corrcoef(draws[1], draws[2])[0, 1]) < 0.05
    observed = grouped.predict(new, type="observation")
    assert observed["sd"].to_list() == pytest.approx([4, 5, 5, 5], rel=0.05)


def test_group_effects_can_be_left_out(grouped, table):
    assert grouped.predict({"x": [3.0]}, groups=False)["mean"].item() == pytest.approx(7)
    np.testing.assert_allclose(grouped.predict(without="g")["mean"], 1 + 2 * table["x"])
    with pytest.raises(QvrcError, match="no column 'g'.*--no-groups"):
        grouped.predict({"x": [3.0]})


def test_training_constants_and_levels_are_reused(staged, table):
    fit = staged("y ~ poly(x, 2) * f + scale(v) + (x | g)", table)
    some = [47, 3, 7]  # all have one level of f
    again = fit.predict(table[some].drop("y"))
    np.testing.assert_allclose(again["mean"], fit.predict()["mean"][some])
    with pytest.raises(QvrcError, match="'c'"):
        fit.predict(table[some].with_columns(f=pl.lit("c")))


def test_blocks_of_rows_change_nothing(staged, table, monkeypatch):
    fit = staged("y ~ x + f + (1 | g)", table)
    whole = fit.predict(), fit.predict(at={"x": [0, 1, 2]})
    monkeypatch.setattr(replay, "CELLS_AT_ONCE", 400 * 25)
    np.testing.assert_allclose(fit.predict()["q97.5"], whole[0]["q97.5"])
    monkeypatch.setattr(replay, "CELLS_AT_ONCE", 400 * 3)
    np.testing.assert_allclose(fit.predict(at={"x": [0, 1, 2]})["q97.5"], whole[1]["q97.5"])


def test_a_grid_averages_other_factors_and_gives_contrasts(cli, staged, table, tmp_path):
    latents = {"intercept": -1.0, "beta_x": 0.5, "beta_f_b": 2.0}
    fit = staged("hit ~ x + f + (1 | g)", table, latents, family="bernoulli")
    curve = fit.predict(grid="x")
    x = curve["x"].to_numpy()
    assert (x[0], x[-1]) == (table["x"].min(), table["x"].max())
    np.testing.assert_allclose(curve["mean"], 0.75 * expit(x / 2 - 1) + 0.25 * expit(x / 2 + 1))
    at_mean = fit.predict(grid="f", type="link")["mean"]
    np.testing.assert_allclose(at_mean, table["x"].mean() / 2 + np.array([-1, 1]))
    assert fit.predict(grid="g")["mean"].n_unique() == 6

    fit.save(tmp_path / "fit.nc")
    result = cli("predict", tmp_path / "fit.nc", "--at", "x=0,4", "--contrast", "f")
    found = pl.read_csv(result.stdout_bytes)
    assert found.select("f", "x", "probability").rows() == [("b - a", 0, 1), ("b - a", 4, 1)]
    np.testing.assert_allclose(found["mean"], [expit(1) - expit(-1), expit(3) - expit(1)])
    assert "did you mean 'x'" in cli("predict", tmp_path / "fit.nc", "--grid", "X", status=1).stderr


def test_any_parameter_can_be_predicted(staged, table):
    fit = staged("bf(y ~ x + (1 | g), sigma ~ x, sd(g) ~ w)", table)
    means = {(p, t): fit.values[n] for n, p, t in fit.summary()["name", "parameter", "term"].rows()}

    def expected(parameter, term, value):
        return np.exp(means[parameter, "(Intercept)"] + value * means[parameter, term]).mean()

    found = fit.predict(at={"x": 2, "w": [1, 9]}, parameters=["sigma", "sd(g)"])
    sigma = expected("sigma", "x", 2)
    wanted = [sigma, expected("sd(g)", "w", 1), sigma, expected("sd(g)", "w", 9)]
    np.testing.assert_allclose(found["mean"], wanted)
    np.testing.assert_allclose(fit.predict(table[[20]])["mean"], fit.predict()["mean"][20])


def test_a_new_species_is_drawn_given_its_relatives(staged, tmp_path):
    (tmp_path / "tree.nwk").write_text("((a:0.2,new:0.2):0.8,(b:0.5,c:0.5):0.5);")
    table = pl.DataFrame({"sp": list("abcabc"), "y": [0.1, 0.5, 1, 0.2, 0.9, 1.1]})
    spec, tree = "bf(y ~ 1 + phylo(1 | sp))", str(tmp_path / "tree.nwk")
    model = staged(spec, table, tree=tree, draws=1).model
    rng = np.random.default_rng(0)
    latents = {
        n: rng.normal(size=(4000, *s.shape)) if s.shape else 1.0 for n, s in model.latents.items()
    }
    fit = staged(spec, table, latents, tree=tree, draws=2000)
    draws = fit.predict({"sp": ["a", "new", "b"]}, draws=True)["value"].to_numpy().reshape(3, -1)
    np.testing.assert_allclose(np.cov(draws), [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 1]], atol=0.07)
    with pytest.raises(QvrcError, match="lacks.*'dodo'"):
        fit.predict({"sp": ["dodo"]})
    assert fit.predict({"sp": ["dodo"]}, groups=False)["mean"].item() == 1


def test_a_matrix_is_kept_in_the_file(cli, staged, tmp_path):
    matrix = tmp_path / "matrix.csv"
    matrix.write_text(",a,b,c\na,1,0,0.9\nb,0,1,0\nc,0.9,0,1\n")
    table = pl.DataFrame({"id": list("abab"), "y": [0.1, 0.5, 1, 0.2]})
    fit = staged("bf(y ~ 1 + relmat(1 | id))", table, matrix={None: str(matrix)}, draws=1000)
    fit.save(tmp_path / "fit.nc")
    matrix.unlink()
    result = cli("predict", tmp_path / "fit.nc", "--data", "-", stdin="id\na\nc\n")
    a, c = pl.read_csv(result.stdout_bytes)["mean"] - fit.values["intercept"].mean()
    assert c == pytest.approx(0.9 * a, abs=0.05)


def test_a_meta_analytic_prediction_says_what_it_includes(staged, table):
    fit = staged("bf(y ~ 1 + meta_V(v))", table, {"intercept": 0.0, "sigma": 3.0}, draws=2000)
    true = fit.predict({"v": [16.0]}, type="observation").row(0, named=True)
    seen = fit.predict({"v": [16.0]}, type="observation", sampling_variance=True).row(0, named=True)
    assert (true["sampling_variance"], seen["sampling_variance"]) == ("excluded", "included")
    assert (true["sd"], seen["sd"]) == pytest.approx((3, 5), rel=0.04)
    assert fit.summary("prediction_interval")["sd"].item() == pytest.approx(3, rel=0.04)
    with pytest.raises(QvrcError, match="no column 'v'"):
        fit.predict({"x": [1.0]}, type="observation", sampling_variance=True)


def test_correlated_sampling_errors_are_drawn_afresh(staged, tmp_path):
    (tmp_path / "v.csv").write_text(",a,b,c\na,4,3,0\nb,3,4,0\nc,0,0,1\n")
    table = pl.DataFrame({"id": list("abc"), "y": [0.1, 0.5, 1]})
    spec, matrix = "bf(y ~ 1 + meta_V(V = V, id = id))", {"V": str(tmp_path / "v.csv")}
    fit = staged(spec, table, {"intercept": 0.0, "sigma": 1.0}, matrix=matrix, draws=4000)
    seen = fit.predict(type="observation", sampling_variance=True, draws=True)["value"].to_numpy()
    np.testing.assert_allclose(
        np.cov(seen.reshape(3, -1)), [[5, 3, 0], [3, 5, 0], [0, 0, 2]], atol=0.25
    )
    for data in (None, {"id": ["new"]}):
        assert fit.predict(data)["sd"].max() == 0
        assert fit.predict(data, type="observation")["sd"].max() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("policy, rows", [("drop", 46), ("mask", 48)])
def test_rows_keep_their_numbers_when_values_are_missing(staged, table, policy, rows):
    gaps = table.clone()
    gaps[1, "y"], gaps[2, "x"] = None, None
    fit = staged("y ~ x", gaps, {"intercept": 0.0, "beta_x": 1.0}, missing=policy)
    found = fit.predict()
    assert found.height == rows
    for row, mean in found["row", "mean"].rows():
        assert mean == pytest.approx(gaps[row - 1, "x"])
    assert fit.predict(gaps)["row"].to_list() == [n for n in range(1, 49) if n != 3]
    assert fit.compare(pointwise=True)["row"].to_list() == [1, *range(4, 49)]


def test_an_external_predictor_must_be_given_again(staged, table):
    inputs = {"net": np.arange(48.0)}
    fit = staged("y ~ 1", table, {"intercept": 1.0}, inputs=inputs, predictor_name="net")
    assert fit.predict({"x": [0, 0]}, inputs={"net": [5, 6]})["mean"].to_list() == [6, 7]
    with pytest.raises(QvrcError, match="--input net=FILE"):
        fit.predict(table)


def test_a_hand_written_program_keeps_its_levels(staged, table):
    program = """\
object Resp : FinSet 48
object G : FinSet 6

program m : Resp -> Resp
    sample u : G <- Normal(loc=10.0, scale=2.0)
    let mu = u[g_idx]
    observe y : Resp <- Normal(loc=mu, scale=1.0)
    return y

export m
"""
    fit = staged(program, table, {"u": EFFECTS}, draws=1000)
    found = fit.predict({"g": ["u", "q", "a"]}, parameters="mu")
    assert found["mean"].to_list() == pytest.approx([-2, 0.5, 10], abs=0.15)


def test_a_grid_counts_rows_by_their_weight(staged):
    table = {"y": [1, 2, 4, 3], "x": [0, 1, 2, 3], "f": list("abab"), "n": [1, 3, 1, 3]}
    fit = staged("y | weights(n) ~ x + f", table, {"intercept": 0, "beta_x": 1, "beta_f_b": 8})
    assert fit.predict(at={"x": 0})["mean"].item() == pytest.approx(6)
    assert fit.predict(at={"f": "a"})["mean"].item() == pytest.approx(14 / 8)
