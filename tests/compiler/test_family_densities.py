"""Each family's likelihood against SciPy, with and without weights."""

import numpy as np
import pytest
from scipy import linalg, stats
from scipy.special import expit, log_softmax, logsumexp, softmax

import qvrc
from qvrc.compiler import families
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import call

A, B = 0.3, -0.4  # the intercept and the slope


def nb(eta, disp=1.7):
    return stats.nbinom(disp, disp / (disp + np.exp(eta)))


def beta(p, phi=3.0):
    return p * phi, (1 - p) * phi


def inflated(law, y, zi=0.2):
    return np.log(zi * (y == 0) + (1 - zi) * law.pmf(y))


def hurdle(law, y, hu=0.2):
    return np.where(y == 0, np.log(hu), np.log1p(-hu) + law.logpmf(y) - law.logsf(0))


def zero_one(y, eta):
    inside = np.log(0.75) + stats.beta(*beta(expit(eta))).logpdf(np.clip(y, 1e-9, 1 - 1e-9))
    return np.select([y == 0, y == 1], [np.log(0.25 * 0.6), np.log(0.25 * 0.4)], inside)


def ordinal(cdf):
    cuts = np.cumsum([0, np.exp(0.2), np.exp(-0.1)])
    cuts = np.r_[-np.inf, cuts - cuts.mean(), np.inf]
    return lambda y, eta: np.log(cdf(cuts[y] - eta) - cdf(cuts[y - 1] - eta))


def mixture(y, eta):
    basis = linalg.helmert(3).T
    parts = stats.norm(eta[:, None] + basis @ [1.0, -0.5], [0.5, 1, 2]).logpdf(y[:, None])
    return logsumexp(parts + log_softmax(basis @ [0.3, 0.6]), axis=1)


SPACING = {"cutpoint_log_spacing": [0.2, -0.1]}
MIXTURE = {"mixture_logit": [0.3, 0.6], "mixture_offset": [1, -0.5], "mixture_scale": [0.5, 1, 2]}
NINE = {"binomial_trials": 9}
# The family, its response, its other latents, its options and its log density by row.
LAWS = [
    ("gaussian", "y", {"sigma": 0.8}, {}, lambda y, e: stats.norm(e, 0.8).logpdf(y)),
    (
        "gaussian",
        "y",
        {"sigma": 0.8},
        {"link": "log"},
        lambda y, e: stats.norm(np.exp(e), 0.8).logpdf(y),
    ),
    ("student()", "y", {"sigma": 0.8, "nu": 4}, {}, lambda y, e: stats.t(4, e, 0.8).logpdf(y)),
    (
        "lognormal",
        "pos",
        {"sigma": 0.8},
        {},
        lambda y, e: stats.lognorm(0.8, 0, np.exp(e)).logpdf(y),
    ),
    (
        'Gamma(link = "log")',
        "pos",
        {"shape": 2.5},
        {},
        lambda y, e: stats.gamma(2.5, 0, np.exp(e) / 2.5).logpdf(y),
    ),
    ("beta", "prop", {"phi": 3}, {}, lambda y, e: stats.beta(*beta(expit(e))).logpdf(y)),
    ("zero_one_beta", "share", {"phi": 3, "zoi": 0.25, "coi": 0.4}, {}, zero_one),
    ("mixture", "y", MIXTURE, {"mixture_components": 3}, mixture),
    ("poisson", "count", {}, {}, lambda y, e: stats.poisson(np.exp(e)).logpmf(y)),
    (
        "zero_inflated_poisson",
        "count",
        {"zi": 0.2},
        {},
        lambda y, e: inflated(stats.poisson(np.exp(e)), y),
    ),
    ("hurdle_poisson", "count", {"zi": 0.2}, {}, lambda y, e: hurdle(stats.poisson(np.exp(e)), y)),
    ("negbinomial", "count", {"disp": 1.7}, {}, lambda y, e: nb(e).logpmf(y)),
    (
        "zero_inflated_negbinomial",
        "count",
        {"disp": 1.7, "zi": 0.2},
        {},
        lambda y, e: inflated(nb(e), y),
    ),
    ("hurdle_negbinomial", "count", {"disp": 1.7, "hu": 0.2}, {}, lambda y, e: hurdle(nb(e), y)),
    ("truncated_nbinom2", "n", {"disp": 1.7}, {}, lambda y, e: nb(e).logpmf(y) - nb(e).logsf(0)),
    ("bernoulli", "hit", {}, {}, lambda y, e: stats.bernoulli(expit(e)).logpmf(y == "yes")),
    ('binomial("probit")', "k", {}, NINE, lambda y, e: stats.binom(9, stats.norm.cdf(e)).logpmf(y)),
    (
        "binomial(link=cloglog)",
        "k",
        {},
        NINE,
        lambda y, e: stats.binom(9, stats.gumbel_l.cdf(e)).logpmf(y),
    ),
    (
        "beta_binomial",
        "k",
        {"phi": 3},
        NINE,
        lambda y, e: stats.betabinom(9, *beta(expit(e))).logpmf(y),
    ),
    ("cumulative", "rating", SPACING, {}, ordinal(expit)),
    ("cumulative", "rating", SPACING, {"link": "probit"}, ordinal(stats.norm.cdf)),
]


@pytest.mark.parametrize("family, column, others, options, law", LAWS, ids=[law[0] for law in LAWS])
def test_likelihood(compiled, frame, family, column, others, options, law):
    rows = law(frame[column].to_numpy(), A + B * frame["x"].to_numpy())
    latents = {"intercept": A, "beta_x": B} | others
    for left, weights in ((column, 1), (f"{column} | weights(v)", frame["v"].to_numpy())):
        model = compiled(f"{left} ~ x", family=family, **options)
        assert model.log_likelihood(latents) == pytest.approx(np.sum(weights * rows), rel=1e-10)


def test_categorical_with_group_effects_and_weights(compiled, frame):
    z, sd = np.random.default_rng(0).normal(size=(5, 2)), np.array([0.5, 1.5])
    latents = {"intercept": [A, B], "sigma_g_Intercept": sd, "z_g_Intercept": z.ravel()}
    logits = np.c_[np.zeros(30), ([A, B] + sd * z)[np.arange(30) % 5]]
    y = np.unique(frame["dose"].to_numpy(), return_inverse=True)[1]
    expected = frame["w"].to_numpy() @ np.log(softmax(logits, axis=1)[np.arange(30), y])
    model = compiled("dose | weights(w) ~ (1 | g)", family="categorical")
    assert model.log_likelihood(latents) == pytest.approx(expected)


def test_thresholds_by_group(compiled, frame):
    noise = np.random.default_rng(0).normal(size=(5, 2))
    cuts = np.cumsum(np.c_[np.zeros(5), np.exp([0.2, -0.1] + [0.3, 0.5] * noise)], axis=1)
    below = np.c_[np.zeros(5), expit(cuts - cuts.mean(axis=1, keepdims=True) - A), np.ones(5)]
    expected = np.log(np.diff(below)[np.arange(30) % 5, frame["rating"].to_numpy() - 1]).sum()
    parts = {"mean": [0.2, -0.1], "scale": [0.3, 0.5], "noise": noise.ravel()}
    latents = {"intercept": A} | {f"cutpoint_log_spacing_{k}": v for k, v in parts.items()}
    model = compiled("rating ~ 1", family="cumulative", thresholds_by="g")
    assert model.log_likelihood(latents) == pytest.approx(expected)


def test_sigma_of_a_count_is_one_over_the_root_of_its_dispersion(compiled, frame):
    x, z, y = (frame[name].to_numpy() for name in ("x", "z", "count"))
    model = compiled("bf(count ~ 1, sigma ~ x, zi ~ 0 + z)", family="nbinom2")
    latents = {"intercept": A, "sigma_intercept": 0.1, "sigma_beta_x": B, "zi_beta_z": 0.7}
    expected = inflated(nb(A, np.exp(0.1 + B * x) ** -2), y, expit(0.7 * z))
    assert model.log_likelihood(latents) == pytest.approx(expected.sum())


def test_modelled_degrees_of_freedom_exceed_two(compiled, frame):
    model = compiled("bf(y ~ 0, nu ~ 0 + x, sigma = 2)", family="student_t")
    expected = stats.t(2 + np.exp(B * frame["x"].to_numpy()), 0, 2).logpdf(frame["y"])
    assert model.log_likelihood({"nu_beta_x": B}) == pytest.approx(expected.sum())


def test_a_score_is_finite_in_the_tails(compiled):
    model = compiled("bf(count | weights(w) ~ 1, hu ~ 0 + x)", family="nbinom2")
    assert np.isfinite(model.log_likelihood({"intercept": 0, "disp": 1, "hu_beta_x": 900}))


def test_bivariate(compiled, frame):
    x, y = frame["x"].to_numpy(), frame.select("y", "y2").to_numpy()
    model = compiled("bf(mu1 = y ~ 1, mu2 = y2 ~ 0 + x, sigma1 = ~ 0 + x, rho12 = ~ 0 + x)")
    latents = {"mu1_intercept": A, "mu2_beta_x": B, "sigma1_beta_x": 0.2, "sigma2": 1.3}
    expected = 0
    for xi, yi in zip(x, y, strict=True):
        sd, rho = np.array([np.exp(0.2 * xi), 1.3]), np.tanh(0.6 * xi)
        covariance = np.outer(sd, sd) * [[1, rho], [rho, 1]]
        expected += stats.multivariate_normal([A, B * xi], covariance).logpdf(yi)
    assert model.log_likelihood(latents | {"rho12_beta_x": 0.6}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "spec, latents",
    [
        ("y ~ meta_V(v)", {"sigma": 0.5}),
        ("y | se(sqrt(v), sigma = TRUE) ~ 1", {"sigma": 0.5}),
        ("bf(y ~ drmTMB::meta_V(V = v), sigma = 0)", {}),
        ("y | se(sqrt(v)) ~ 1", {}),
    ],
)
def test_known_variances(compiled, frame, spec, latents):
    sd = np.sqrt(frame["v"].to_numpy() + latents.get("sigma", 0) ** 2)
    expected = stats.norm(A, sd).logpdf(frame["y"]).sum()
    assert compiled(spec).log_likelihood({"intercept": A} | latents) == pytest.approx(expected)


@pytest.mark.parametrize("width", [2, 3])
def test_an_external_predictor_of_logits(compiled, frame, width):
    given = np.random.default_rng(0).normal(size=(30, width))
    logits = np.c_[np.zeros((30, 3 - width)), given] + [0, A, B]
    y = np.unique(frame["dose"].to_numpy(), return_inverse=True)[1]
    model = compiled("dose ~ 1", family="categorical", predictor_name="net")
    found = model.log_likelihood({"intercept": [A, B]}, inputs={"net": given})
    assert found == pytest.approx(log_softmax(logits, axis=1)[np.arange(30), y].sum())
    with pytest.raises(qvrc.QvrcError, match=r"has the shape \(30,\)"):
        model.bind(inputs={"net": given[:, 0]})


WEIBULL = qvrc.Family(
    "weibull_scale",
    Support.POSITIVE,
    (qvrc.Parameter("mu", families.LOG), qvrc.Parameter("k", families.LOG, "Gamma(2, 1)")),
    lambda mu, k: call("Weibull", mu, k),
)


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(families, "_FAMILIES", dict(families._FAMILIES))


def test_a_custom_family_takes_predictors_and_weights(compiled, frame, registry):
    qvrc.register_family(WEIBULL)
    model = compiled("bf(pos | weights(w) ~ 1, k ~ 0 + x)", family="weibull_scale")
    law = stats.weibull_min(np.exp(B * frame["x"].to_numpy()), 0, np.exp(A))
    expected = frame["w"].to_numpy() @ law.logpdf(frame["pos"])
    assert model.log_likelihood({"intercept": A, "k_beta_x": B}) == pytest.approx(expected)
    with pytest.raises(qvrc.QvrcError, match="built in"):
        qvrc.register_family(qvrc.Family("Gaussian", Support.REAL, WEIBULL.parameters, print))


def test_a_family_from_an_entry_point(compiled, registry, tmp_path, monkeypatch):
    (info := tmp_path / "plug-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[qvrc.families]\nweibull_scale = {__name__}:WEIBULL\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert compiled("pos ~ 1", family="weibull_scale").priors["k"].startswith("Gamma")
