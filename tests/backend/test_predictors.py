"""External predictors: trained by SVI, frozen for NUTS, and in each shape that is allowed."""

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy import special

import qvrc
from qvrc import FunctionSource, LinearSource, MLPSource, QvrcError

random = np.random.default_rng(0)
FEATURES = random.normal(size=(300, 2))
DATA = pl.DataFrame({"y": 1.0 + FEATURES @ [1.5, -0.7] + random.normal(0, 0.5, 300)})
OLS = np.linalg.lstsq(np.c_[np.ones(300), FEATURES], DATA["y"])[0]
BRIEF = {"chains": 1, "warmup": 100, "draws": 200}


def train(predictor, spec="y ~ 1", data=DATA, features=FEATURES, **options):
    return qvrc.fit(
        spec, data, predictor=predictor, predictor_data=features, method="svi", **options
    )


def test_a_function_and_its_parameter_tree_reach_least_squares(tmp_path):
    start = {"layer": (np.zeros(1), 0.0), "label": "kept", "count": np.arange(2)}

    def function(params, x):
        return params["layer"][0] * x[:, :1] + params["layer"][1] * x[:, 1:]

    fit = train(FunctionSource(function, start))
    params = fit.predictor_params
    np.testing.assert_allclose(np.hstack(params["layer"]), OLS[1:], atol=0.01)
    assert params["label"] == "kept" and params["count"].tolist() == [0, 1]
    assert fit.values["intercept"].mean() == pytest.approx(OLS[0], abs=0.01)
    assert fit.verdict().converged

    fit.save(tmp_path / "fit.nc")
    stored = qvrc.Fit.open(tmp_path / "fit.nc").data.inputs["neural_eta"]
    np.testing.assert_allclose(stored, function(params, FEATURES).ravel())


def test_dropped_rows_leave_the_predictor_too_and_it_can_then_be_frozen():
    gaps = DATA.with_columns(pl.when(pl.int_range(300) % 3 > 0).then("y").alias("y"))
    kept = np.arange(300) % 3 > 0
    design = np.c_[np.ones(200), FEATURES[kept]]
    expected = design @ np.linalg.lstsq(design, DATA["y"].to_numpy()[kept])[0]
    source, frame = LinearSource(), pl.DataFrame(FEATURES * [1000, 1] + [0, 50])
    fit = train(source, data=gaps, features=frame, missing="drop")
    fitted = source(fit.predictor_params, frame)[kept, 0] + fit.values["intercept"].mean()
    np.testing.assert_allclose(fitted, expected, atol=0.03)

    frozen = source.frozen(fit.predictor_params)
    exact = qvrc.fit(fit.qvr_source, gaps, predictor=frozen, predictor_data=frame, **BRIEF)
    assert exact.values["sigma"].mean() == pytest.approx(0.5, abs=0.06)
    assert exact.predictor_params is None and not exact.approximate


def test_all_the_logits_of_a_categorical_model_are_trained():
    x = np.linspace(-2, 2, 2000)
    logits = np.outer(x, [0.0, 1.0, -1.0])
    y = (logits + np.random.default_rng(1).gumbel(size=logits.shape)).argmax(1)
    source = FunctionSource(lambda slopes, x: jnp.outer(x, slopes), np.zeros(3))
    slopes = train(source, data=pl.DataFrame({"y": y}), features=x, family="categorical")
    slopes = slopes.predictor_params
    np.testing.assert_allclose(slopes[1:] - slopes[0], [1.0, -1.0], atol=0.2)


@pytest.mark.parametrize(
    ("classes", "given", "read"),
    [
        (None, [[1.0], [2.0], [3.0]], [1, 2, 3]),
        (2, [1.0, 2.0, 3.0], [[1], [2], [3]]),
        (2, [[1.0, 3.0], [2.0, 2.0], [3.0, 0.0]], [[2], [0], [-3]]),
        (3, [[1.0, 3.0], [2.0, 2.0], [3.0, 0.0]], [[1, 3], [2, 2], [3, 0]]),
        (3, [[1.0, 3.0, 0.0], [2.0, 2.0, 5.0], [3.0, 0.0, 3.0]], [[2, -1], [0, 3], [-3, 0]]),
    ],
)
def test_shapes(classes, given, read):
    data = pl.DataFrame({"y": np.arange(3) % (classes or 3)})
    options = {"family": "categorical" if classes else "gaussian", "predictor_name": "net"}
    assert qvrc.host_data("y ~ 1", data, inputs={"net": given}, **options)["net"].tolist() == read


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"predictor": MLPSource(), "method": "nuts"}, "nuts takes only a frozen"),
        ({"predictor": (jnp.inner, np.ones(2)), "method": "hmc"}, "hmc takes only a frozen"),
        ({"predictor": lambda x: x}, r"shape \(300, 2\)"),
        ({"predictor": lambda x: x[:299, 0]}, r"shape \(299,\)"),
        ({"predictor": lambda x: x[:, 0] * np.nan}, "missing or infinite"),
        ({"predictor": MLPSource}, "not a predictor"),
        ({"predictor": None}, "go together"),
        ({"predictor": MLPSource(), "predictor_data": [["a"]]}, "other than numbers"),
        ({"predictor": MLPSource(), "predictor_data": [[0.0], [np.nan]]}, "row 2"),
        ({"predictor": np.sin, "inputs": {"neural_eta": np.zeros(300)}}, "both"),
    ],
)
def test_refusals(options, said):
    with pytest.raises(QvrcError, match=said):
        qvrc.fit("y ~ 1", DATA, **{"predictor_data": FEATURES, "method": "svi"} | options)


def test_a_network_improves_an_ordinal_mixed_model_on_held_back_rows():
    random = np.random.default_rng(2)
    features, judge = random.normal(size=(1200, 2)), np.arange(1200) % 8
    signal = 2.0 * np.sin(2 * features[:, 0]) + features[:, 0] * features[:, 1]
    latent = signal + random.normal(0, 0.5, 8)[judge] + random.logistic(size=1200)
    cutpoints = np.outer(np.exp(random.normal(0, 0.3, 8)), [-1.5, 0.0, 1.5])[judge]
    data = pl.DataFrame({"y": (latent[:, None] > cutpoints).sum(1), "judge": judge})
    spec, options = "y ~ 1 + (1 | judge)", {"family": "cumulative", "thresholds_by": "judge"}

    def held_back_score(fit, **inputs):
        from qvrc.backend.evaluate import pointwise
        from qvrc.ir.elaborate import elaborate

        held = qvrc.host_data(fit.qvr_source, data[600:], inputs=inputs)
        draws = {name: values[0] for name, values in fit.values.items()}
        rows = pointwise(elaborate(fit.module, held), draws)
        return special.logsumexp(rows, 0, 1 / len(rows)).mean()

    source = MLPSource(hidden=(12,))
    joint = train(source, spec, data[:600], features[:600], **options)
    plain = qvrc.fit(spec, data[:600], method="svi", **options)
    output = source(joint.predictor_params, features[600:])
    assert np.corrcoef(output.ravel(), signal[600:])[0, 1] > 0.85
    assert held_back_score(joint, neural_eta=output) > held_back_score(plain) + 0.2


def test_a_torch_module_is_trained_in_place_and_can_then_be_frozen():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Dropout(1e-9))
    fit = train(module)
    np.testing.assert_allclose(module[0].weight.detach()[0], OLS[1:], atol=0.01)
    assert torch.equal(fit.predictor_params["0.weight"], module[0].weight) and module.training

    given = {"predictor": module, "predictor_data": torch.tensor(FEATURES)}
    with pytest.raises(QvrcError, match="frozen"):
        qvrc.fit("y ~ 1", DATA, **given)
    module.requires_grad_(False)
    exact = qvrc.fit("y ~ 1", DATA, **given, **BRIEF)
    assert exact.values["sigma"].mean() == pytest.approx(0.5, abs=0.05)
