"""Formulas with markers, from text to posterior, against dense multivariate normals."""

import numpy as np
import pandas as pd
import pytest
from dense import block_covariance, random_covariance, random_pedigree, random_sites, random_tree
from scipy import stats

import qvrc
from qvrc.backend.evaluate import at_draws, evaluate, log_density
from qvrc.ir.elaborate import elaborate

LEVELS, ROWS = 14, 30


def structure(kind, count, rng):
    """A marked term, its options, and the labels and covariance of its levels."""
    if kind == "phylo":
        newick, labels, covariance = random_tree(count, rng)
        return "phylo(1 | g)", {"tree": newick}, labels, covariance
    if kind == "animal":
        table, labels, covariance = random_pedigree(count, rng)
        return "animal(1 | g)", {"pedigree": table}, labels, covariance
    if kind == "spatial":
        table, labels, distances = random_sites(count, rng)
        return "spatial(1 | g, range = 2)", {"coords": table}, labels, np.exp(-distances / 2)
    labels, covariance = random_covariance(count, rng)
    given = np.linalg.inv(covariance) if kind in ("Q", "Ainv") else covariance
    terms = {
        "K": "relmat(1 | g)",
        "Q": "relmat(1 | g, Q = Q)",
        "A": "animal(1 | g, A = A)",
        "Ainv": "animal(1 | g, Ainv = Ainv)",
        "gr": "(1 | gr(g, cov = A))",
    }
    return terms[kind], {"matrix": pd.DataFrame(given, labels, labels)}, labels, covariance


def rows(labels, covariance, rng):
    """A table that leaves out some levels, and the covariance of its rows."""
    level = rng.integers(0, len(labels) - 2, ROWS)
    table = {name: rng.normal(size=ROWS) for name in ("y", "y2", "x")}
    table |= {"g": np.array(labels)[level], "size": rng.normal(size=len(labels))[level]}
    return table, covariance[np.ix_(level, level)]


class Marginal:
    """A program at fixed parameters, with its standard normal latents `z_*` left free."""

    def __init__(self, spec, table, options):
        program = qvrc.formula_to_qvr(spec, table, **options)
        matrix = {"matrix": options["matrix"]} if "matrix" in options else {}
        self.model = elaborate(qvrc.loads(program), qvrc.host_data(program, table, **matrix))
        self.fixed, self.sizes = {}, {}
        rng = np.random.default_rng(0)
        for name, site in self.model.latents.items():
            if name.startswith("z_"):
                self.sizes[name] = site.shape[0]
            elif name.startswith("L_"):
                factor = np.tril(rng.uniform(0.2, 1, site.shape))
                self.fixed[name] = factor / np.linalg.norm(factor, axis=1, keepdims=True)
            else:
                self.fixed[name] = rng.uniform(0.3, 0.9)

    def split(self, z):
        parts = np.split(z, np.cumsum(list(self.sizes.values()))[:-1], axis=-1)
        return dict(zip(self.sizes, parts, strict=True))

    def linear_map(self, *names):
        """These lets, end to end, as an offset and one row for each latent."""
        count = sum(self.sizes.values())
        z = np.eye(count + 1, count, k=-1)
        fixed = {n: np.broadcast_to(v, (len(z), *np.shape(v))) for n, v in self.fixed.items()}
        values = np.hstack(list(evaluate(self.model, fixed | self.split(z), names).values()))
        return values[0], values[1:] - values[0]

    def density(self, y):
        """The program's own density, quadratic in the latents, with them integrated out."""
        offset, slopes = self.linear_map("mu")
        scale = self.model.observations["y"].arguments["scale"]
        (sd,) = at_draws([scale], {name: np.array([v]) for name, v in self.fixed.items()})
        weighted = slopes / sd[0] ** 2
        precision = np.eye(len(slopes)) + weighted @ slopes.T
        mode = np.linalg.solve(precision, weighted @ (y - offset))
        sites = log_density(self.model, self.fixed | self.split(mode))
        peak = sum(value for name, value in sites.items() if name not in self.fixed)
        return peak + (len(mode) * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1]) / 2


def group_sd(fixed, *words):
    (name,) = (n for n in fixed if n.startswith("sigma_") and all(word in n for word in words))
    return fixed[name]


def dense_density(fixed, table, covariance):
    mean = fixed["intercept"] + fixed["beta_x"] * table["x"]
    residual = fixed.get("sigma", 0) ** 2 * np.eye(len(mean))
    return stats.multivariate_normal(mean, covariance + residual).logpdf(table["y"])


@pytest.mark.parametrize("kind", ["phylo", "animal", "spatial", "K", "Q", "A", "Ainv", "gr"])
def test_the_marginal_density_is_the_dense_one(kind):
    rng = np.random.default_rng(1)
    term, options, labels, covariance = structure(kind, LEVELS, rng)
    table, covariance = rows(labels, covariance, rng)
    model = Marginal(f"y ~ x + {term}", table, options)
    expected = dense_density(model.fixed, table, group_sd(model.fixed) ** 2 * covariance)
    assert model.density(table["y"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("heterogeneity", ["sigma ~ 1", "sigma = 0"])
def test_a_full_sampling_covariance(heterogeneity):
    rng = np.random.default_rng(2)
    labels, covariance = block_covariance(40, rng)
    order = rng.permutation(40)[:36]
    table = {"y": rng.normal(size=36), "x": rng.normal(size=36), "es": np.array(labels)[order]}
    spec = f"bf(y ~ x + meta_V(V = V, id = es), {heterogeneity})"
    model = Marginal(spec, table, {"matrix": (labels, covariance)})
    expected = dense_density(model.fixed, table, covariance[np.ix_(order, order)])
    assert model.density(table["y"]) == pytest.approx(expected, abs=1e-6)


def test_a_modelled_phylogenetic_sd_scales_the_tips():
    rng = np.random.default_rng(3)
    term, options, labels, covariance = structure("phylo", LEVELS, rng)
    table, covariance = rows(labels, covariance, rng)
    model = Marginal(f"bf(y ~ x + {term}, sd(g, phylogenetic) ~ size)", table, options)
    intercept, slope = (value for name, value in model.fixed.items() if name.startswith("sd"))
    sd = np.exp(intercept + slope * table["size"])
    expected = dense_density(model.fixed, table, np.outer(sd, sd) * covariance)
    assert model.density(table["y"]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("kind", "q"), [("phylo", 4), ("animal", 2), ("K", 4)])
def test_matching_markers_have_a_kronecker_covariance(kind, q):
    rng = np.random.default_rng(4)
    term, options, labels, covariance = structure(kind, LEVELS, rng)
    table, covariance = rows(labels, covariance, rng)
    scales = f", sigma1 = ~ {term}, sigma2 = ~ {term}" if q == 4 else ""
    model = Marginal(f"bf(mu1 = y ~ x + {term}, mu2 = y2 ~ {term}{scales})", table, options)
    _, slopes = model.linear_map(*["mu1", "mu2", "sigma1_eta", "sigma2_eta"][:q])
    sd = [group_sd(model.fixed, name) for name in ["mu1", "mu2", "sigma1", "sigma2"][:q]]
    (factor,) = (value for name, value in model.fixed.items() if name.startswith("L_"))
    expected = np.kron(np.outer(sd, sd) * (factor @ factor.T), covariance)
    np.testing.assert_allclose(slopes.T @ slopes, expected, atol=1e-10)


def test_a_shuffled_pedigree_gives_the_same_program(tmp_path, cli):
    rng = np.random.default_rng(5)
    pedigree, labels, covariance = random_pedigree(LEVELS, rng)
    pd.DataFrame(rows(labels, covariance, rng)[0]).to_csv(tmp_path / "data.csv")
    programs = set()
    for seed in range(2):
        pd.DataFrame(pedigree).sample(frac=1, random_state=seed).to_csv(tmp_path / f"{seed}.csv")
        files = [tmp_path / "data.csv", "--pedigree", tmp_path / f"{seed}.csv"]
        programs.add(cli("emit", "y ~ animal(1 | g)", *files).stdout)
    assert len(programs) == 1


def test_a_matrix_file_is_read_in_the_encoding_of_the_table(tmp_path, cli):
    rng = np.random.default_rng(5)
    _, options, labels, covariance = structure("K", LEVELS, rng)
    data, matrix = tmp_path / "data.csv", tmp_path / "K.csv"
    pd.DataFrame(rows(labels, covariance, rng)[0]).to_csv(data, encoding="utf-16")
    options["matrix"].to_csv(matrix, encoding="utf-16")
    files = ["--data", data, "--matrix", matrix, "--encoding", "utf-16"]
    assert "g_cholesky" in cli("inputs", "y ~ relmat(1 | g)", *files).stdout


@pytest.mark.parametrize("kind", ["phylo", "animal", "K", "spatial"])
def test_each_marker_is_recovered(kind):
    rng = np.random.default_rng(6)
    term, options, labels, covariance = structure(kind, 60, rng)
    level, x = np.repeat(np.arange(60), 3), rng.normal(size=180)
    field = np.linalg.cholesky(covariance) @ rng.normal(size=60)
    table = {"y": rng.normal(0.5 * x + 0.8 * field[level], 0.4), "x": x}
    table["g"] = np.array(labels)[level]
    spec = f"y ~ x + {term.replace(', range = 2', '')}"
    fit = qvrc.fit(spec, table, num_chains=1, num_warmup=250, num_samples=250, **options)
    found = {row["term"] or row["name"]: row for row in fit.summary().iter_rows(named=True)}
    # Each true value, and the widest posterior SD that counts as recovering it.
    truth = {"x": (0.5, 0.1), "sigma": (0.4, 0.1)}
    truth[f"sd((Intercept) | {term.split('(')[0]}(g))"] = (0.8, 0.3)
    if kind == "spatial":
        truth["range(spatial(g))"] = (2.0, 4.0)
    for name, (value, widest) in truth.items():
        assert abs(found[name]["mean"] - value) < 3 * found[name]["sd"] < 3 * widest, name
