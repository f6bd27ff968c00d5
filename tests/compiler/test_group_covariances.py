"""The covariance that group terms imply, against dense matrices written out by hand."""

import numpy as np
import polars as pl
import pytest
from scipy import linalg, stats

from qvrc.backend.evaluate import evaluate, log_density

LEVEL = np.arange(30) % 5
MASS = np.array([0.4, -1.1, 1.3, 0.2, -0.6])
TREE = linalg.block_diag([[1, 0.6], [0.6, 1]], [[1, 0.7, 0.3], [0.7, 1, 0.3], [0.3, 0.3, 1]])
PEDIGREE = (
    np.array([[4, 0, 2, 2, 2], [0, 4, 2, 2, 2], [2, 2, 4, 2, 3], [2, 2, 2, 4, 3], [2, 2, 3, 3, 5]])
    / 4
)
MATRIX = linalg.toeplitz(0.5 ** np.arange(5))
CORRELATION = linalg.toeplitz([1, 0.5, -0.2, -0.3])


def covariance(compiled_model, names, given):
    """Of row values that are linear in the standard normal latents; other latents are 0."""
    model = compiled_model.model()
    standard = {name: site.shape[0] for name, site in model.latents.items() if name[:2] == "z_"}
    count = sum(standard.values())
    draws = {
        name: np.broadcast_to(given.get(name, 0.0), (count, *site.shape))
        for name, site in model.latents.items()
    }
    blocks = np.split(np.eye(count), np.cumsum(list(standard.values()))[:-1], axis=1)
    values = evaluate(model, draws | dict(zip(standard, blocks, strict=True)), names)
    loadings = np.concatenate([values[name] for name in names], axis=1)
    return loadings.T @ loadings


def by_row(matrix):
    return matrix[np.ix_(LEVEL, LEVEL)]


@pytest.mark.parametrize(
    "term, option, dense",
    [
        ("(1 + x | g)", {}, np.eye(5)),
        ("phylo(1 + x | g)", {"tree": "tree.nwk"}, TREE),
        ("animal(1 + x | g)", {"pedigree": "pedigree.csv"}, PEDIGREE),
        ("relmat(1 + x | g)", {"matrix": "K.csv"}, MATRIX),
        ("relmat(1 + x | g, Q = Q)", {"matrix": "K.csv"}, np.linalg.inv(MATRIX)),
        ("(1 + x | gr(g, cov = A))", {"matrix": "K.csv"}, MATRIX),
    ],
)
def test_correlated_slopes(compiled, frame, tables, term, option, dense):
    model = compiled(f"y ~ {term}", **{name: tables / file for name, file in option.items()})
    *sds, factor, _ = (name for name in model.priors if name.startswith(("sigma", "L_")))
    given = dict(zip(sds, [0.7, 1.9], strict=True)) | {factor: [[1, 0], [0.6, 0.8]]}
    columns = np.c_[np.ones(30), frame["x"]] * [0.7, 1.9]
    expected = by_row(dense) * (columns @ [[1, 0.6], [0.6, 1]] @ columns.T)
    np.testing.assert_allclose(covariance(model, ["mu"], given), expected, atol=1e-9)


@pytest.mark.parametrize("term", ["(x || g)", "(1 | g) + (0 + x | g)", "(x | gr(g, cor = FALSE))"])
def test_independent_slopes(compiled, frame, term):
    given = {"sigma_g_Intercept": 2, "sigma_g_x": 3}
    expected = by_row(np.eye(5)) * (4 + 9 * np.outer(frame["x"], frame["x"]))
    np.testing.assert_allclose(covariance(compiled(f"y ~ {term}"), ["mu"], given), expected)


@pytest.mark.parametrize(
    "spec, dense",
    [
        ("bf(y ~ (1 | g), sd(g) ~ 0 + mass)", np.eye(5)),
        ("bf(y ~ phylo(1 | g, tree = '{}'), sd(g, phylogenetic) ~ 0 + mass)", TREE),
        ("bf(y ~ phylo(1 | g, tree = '{}'), sd(g, level = 'phylogenetic') ~ 0 + mass)", TREE),
    ],
)
def test_a_modelled_sd_scales_the_tips(compiled, tables, spec, dense):
    model = compiled(spec.format(tables / "tree.nwk"))
    assert "tree.nwk" not in model.text
    given = {name: 0.5 for name in model.priors if name.endswith("beta_mass")}
    expected = by_row(dense * np.outer(np.exp(0.5 * MASS), np.exp(0.5 * MASS)))
    np.testing.assert_allclose(covariance(model, ["mu"], given), expected, atol=1e-9)


Q2 = "bf(mu1 = y ~ phylo(1 | g), mu2 = y2 ~ x + phylo(1 | g)"
ACROSS = {
    Q2 + ")": ["mu1", "mu2"],
    Q2 + ", sigma1 = ~ phylo(1 | g), sigma2 = ~ phylo(1 | g))": ["mu1", "mu2", "sigma1", "sigma2"],
    "bf(y ~ phylo(1 | g), sigma ~ phylo(1 | g))": ["mu", "sigma"],
    "bf(y ~ phylo(1 | p | g), sigma ~ phylo(1 | p | g))": ["mu", "sigma"],
}


@pytest.mark.parametrize("spec", ACROSS)
def test_markers_across_formulas_have_a_kronecker_covariance(compiled, tables, spec):
    model, parameters = compiled(spec, tree=tables / "tree.nwk"), ACROSS[spec]
    size = len(parameters)
    sds, correlation = np.arange(1.0, size + 1), CORRELATION[:size, :size]
    names = [model.names[parameter, "sd((Intercept) | phylo(g))"] for parameter in parameters]
    given = dict(zip(names, sds, strict=True)) | {"L_phylo_g": np.linalg.cholesky(correlation)}
    predictors = [model.recipe.predictors[parameter] for parameter in parameters]
    expected = np.kron(correlation * np.outer(sds, sds), by_row(TREE))
    np.testing.assert_allclose(covariance(model, predictors, given), expected, atol=1e-9)

    last = model.names[
        parameters[-2], "cor({}:(Intercept), {}:(Intercept) | phylo(g))".format(*parameters[-2:])
    ]
    point = {name: np.zeros(site.shape) for name, site in model.model().latents.items()} | given
    assert model.values(point, last)[0] == pytest.approx(0.5)


def test_plain_terms_in_two_formulas_are_independent_without_a_label(compiled):
    assert "LKJ" not in compiled("bf(y ~ (1 | g), sigma ~ (1 | g))").text


def test_centred_effects_have_the_multivariate_normal_density(compiled):
    model = compiled("y ~ (x + z | g)", reparameterize="centered").model()
    effects, sds = np.random.default_rng(0).normal(size=(3, 5)), np.array([0.5, 1.0, 2.0])
    names = ["alpha_g", "beta_g_x", "beta_g_z"]
    latents = dict(zip(["sigma_g_Intercept", "sigma_g_x", "sigma_g_z"], sds, strict=True))
    latents |= {"L_g": np.linalg.cholesky(CORRELATION[:3, :3]), "intercept": 0.0, "sigma": 1.0}
    sites = log_density(model, latents | dict(zip(names, effects, strict=True)))
    law = stats.multivariate_normal(cov=CORRELATION[:3, :3] * np.outer(sds, sds))
    assert sum(sites[name] for name in names) == pytest.approx(law.logpdf(effects.T).sum())


def test_a_full_sampling_covariance_is_matched_by_id(compiled, frame, tables):
    dense = pl.read_csv(tables / "V.csv")[:, 1:].to_numpy()[::-1, ::-1]
    model = compiled("y ~ meta_V(V = V, id = id)", frame.reverse(), matrix=tables / "V.csv")
    (sd,) = model.values({"intercept": 0, "z_sampling": np.zeros(30), "sigma": 0.3}, "total_sd")
    total = covariance(model, ["mu"], {}) + np.diag(sd**2)
    np.testing.assert_allclose(total, dense + 0.09 * np.eye(30), atol=1e-9)


def summaries(model, given):
    point = {name: np.zeros(site.shape) for name, site in model.model().latents.items()} | given
    return dict(zip(model.names, model.values(point, *model.names.values()), strict=True))


def test_shares_of_variance(compiled, tables):
    files = {"tree": tables / "tree.nwk", "pedigree": tables / "pedigree.csv"}
    model = compiled("y ~ (1 | h) + phylo(1 | g) + animal(1 | g)", **files)
    sds = {"sigma_h_Intercept": 1, "sigma_phylo_g_Intercept": 2, "sigma_animal_g_Intercept": 3}
    found = summaries(model, sds | {"sigma": 4})
    assert found["repeatability", "h"] == pytest.approx(1 / 30)
    assert found["phylogenetic_signal", "phylo(g)"] == pytest.approx(4 / 30)
    assert found["heritability", "animal(g)"] == pytest.approx(9 / 30)


def test_repeatability_by_level_where_both_variances_vary(compiled):
    model = compiled("bf(y ~ (1 | g), sigma ~ sex, sd(g) ~ sex)")
    found = summaries(model, {"sigma_beta_sex_m": np.log(2), "sd_g_intercept": np.log(3)})
    assert found["repeatability", "g, sex = f"] == pytest.approx(9 / 10)
    assert found["repeatability", "g, sex = m"] == pytest.approx(9 / 13)


@pytest.mark.parametrize("spec", ["y ~ (x | g)", "bf(y ~ (1 | g), sigma ~ x)"])
def test_no_repeatability_where_it_is_not_one_number(compiled, spec):
    assert "repeatability" not in compiled(spec).text


def test_heterogeneity(compiled, frame):
    w = 1 / frame["v"].to_numpy()
    typical = 29 * w.sum() / (w.sum() ** 2 - (w**2).sum())
    model = compiled("y ~ meta_V(v) + (1 | h)")
    found = summaries(model, {"sigma": 0.3, "sigma_h_Intercept": 0.4})
    assert found["I2", "total"] == pytest.approx(0.25 / (0.25 + typical))
    assert found["I2", "h"] == pytest.approx(0.16 / (0.25 + typical))
    assert ("prediction_interval", "") in found
