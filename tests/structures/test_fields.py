"""Each marker's steps give its dense covariance, and new levels their conditional law."""

from dataclasses import dataclass

import numpy as np
import pytest
from dense import block_covariance, random_covariance, random_pedigree, random_sites, random_tree

from qvrc.backend.evaluate import evaluate
from qvrc.compiler.markers import Field, Structures, Symbol
from qvrc.data.recipe import Grouping, Recipe, Structure
from qvrc.data.structures import extend_fields, host_arrays, used_matrices
from qvrc.ir.elaborate import elaborate
from qvrc.ir.model import Model
from qvrc.options import ModelOptions
from qvrc.qvr import tree

COUNT = 40


@dataclass
class Built:
    field: Field
    structure: Structure
    model: Model
    matrices: dict

    def values(self, latent, distance=None):
        draws = {"z": latent} | ({} if distance is None else {"range_g": distance})
        return draws | evaluate(self.model, draws, ["u"])

    def covariance(self, distance=None):
        size = self.model.latents["z"].shape[0]
        factor = self.values(np.eye(size), distance and np.full(size, distance))["u"]
        return factor.T @ factor


def build(marker, levels, arguments=None, **options):
    grouping = Grouping("g_idx", ("g",), {"g": tuple(levels)})
    structures = Structures(ModelOptions(**options), lambda name: name)
    field = structures.field(marker, arguments or {}, "g", grouping)
    normal = tree.distribution("Normal", loc=0.0, scale=1.0)
    steps = [tree.Sample(p.name, (), p.prior) for p in field.parameters.values()]
    steps += [
        *field.steps,
        tree.Sample("z", (field.latent_object,), normal),
        *field.apply("z", "u"),
    ]
    program = tree.Program("model", "g", "g", tuple(steps), tree.Return((tree.Name("u"),)))
    objects = (tree.Object("g", len(levels)), *field.objects)
    recipe = Recipe(groupings={"g": grouping}, structures=structures.finish())
    matrices = used_matrices(recipe, options.get("matrix", {}))
    module = tree.Module(objects, program, tree.Export("model"))
    model = elaborate(module, host_arrays(recipe, matrices))
    return Built(field, *recipe.structures.values(), model, matrices)


def phylo(rng):
    newick, labels, covariance = random_tree(COUNT, rng)
    return "phylo", {}, {"tree": newick}, labels, covariance


def pedigree(rng):
    table, labels, covariance = random_pedigree(COUNT, rng)
    return "animal", {}, {"pedigree": table}, labels, covariance


def dense(rng):
    labels, covariance = random_covariance(COUNT, rng)
    return "relmat", {}, {"matrix": {None: (labels, covariance)}}, labels, covariance


def sparse(rng):
    labels, covariance = block_covariance(COUNT, rng)
    return "gr", {"cov": Symbol("A")}, {"matrix": {"A": (labels, covariance)}}, labels, covariance


def precision(rng):
    labels, covariance = random_covariance(COUNT, rng)
    options = {"matrix": {None: (labels, np.linalg.inv(covariance))}}
    return "relmat", {"Q": Symbol("Q")}, options, labels, covariance


def fixed_range(rng):
    table, labels, distances = random_sites(COUNT, rng)
    return "spatial", {"range": 3.0}, {"coords": table}, labels, np.exp(-distances / 3)


KINDS = [phylo, pedigree, dense, sparse, precision, fixed_range]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_field_has_the_dense_covariance_of_its_levels(kind, seed):
    rng = np.random.default_rng(seed)
    marker, arguments, options, labels, covariance = kind(rng)
    chosen = rng.permutation(COUNT)[: [COUNT, 25, 2][seed]]
    built = build(marker, [labels[i] for i in chosen], arguments, **options)
    np.testing.assert_allclose(built.covariance(), covariance[np.ix_(chosen, chosen)], atol=1e-8)


def assert_conditional(built, levels, new, covariance, distance=None):
    """Old and new levels together must have the joint covariance."""
    rng = np.random.default_rng(5)
    latent = rng.standard_normal((40_000, built.model.latents["z"].shape[0]))
    draws = built.values(latent, distance and np.full(len(latent), distance))
    whole = extend_fields(built.structure, levels, new, draws, built.matrices, rng)["u"]
    np.testing.assert_array_equal(whole[:, : len(levels)], draws["u"])
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    np.testing.assert_allclose(np.cov(whole.T) / scale, covariance / scale, atol=0.035)


@pytest.mark.parametrize("kind", KINDS)
def test_new_levels_are_drawn_given_the_known_ones(kind):
    rng = np.random.default_rng(4)
    marker, arguments, options, labels, covariance = kind(rng)
    order = rng.permutation(COUNT)[:30]
    levels, new = [labels[i] for i in order[:8]], [labels[i] for i in order[8:]]
    built = build(marker, levels, arguments, **options)
    assert_conditional(built, levels, new, covariance[np.ix_(order, order)])


def test_new_sites_are_drawn_with_the_range_of_each_draw():
    table, labels, distances = random_sites(20, np.random.default_rng(0))
    built = build("spatial", labels[:12], coords=table)
    assert_conditional(built, labels[:12], labels[12:], np.exp(-distances / 6), distance=6.0)


@pytest.mark.parametrize("layout", ["scattered", "grid", "coinciding"])
def test_an_estimated_range_gives_nearly_the_exponential_kernel(layout):
    table, labels, _ = random_sites(100, np.random.default_rng(1))
    if layout == "grid":
        table["x"], table["y"] = np.divmod(np.arange(100.0), 10)
    if layout == "coinciding":
        table["x"], table["y"] = table["x"].round(), table["y"].round()
    distances = np.hypot(*(np.subtract.outer(table[axis], table[axis]) for axis in "xy"))
    built = build("spatial", labels, coords=table)
    for distance in np.geomspace(0.005, 5000, 13):
        exact = np.exp(-distances / distance)
        np.testing.assert_allclose(built.covariance(distance), exact, atol=0.025)


@pytest.mark.parametrize("correlation", [0.5, 1.0])
def test_a_sampling_covariance_is_split_exactly(correlation):
    labels, covariance = block_covariance(COUNT, np.random.default_rng(0))
    covariance[0, 1] = covariance[1, 0] = correlation * np.sqrt(covariance[0, 0] * covariance[1, 1])
    built = build("meta_V", labels, matrix={None: (labels, covariance)})
    independent = built.field.arrays["independent"]
    np.testing.assert_allclose(built.covariance() + np.diag(independent), covariance, atol=1e-9)
    assert (independent[2:] > 0.49 * np.diag(covariance)[2:]).all()


def test_trees_and_pedigrees_need_no_dense_matrix():
    count, rng = 10_000, np.random.default_rng(0)
    labels = [f"t{i}" for i in range(count)]
    ladder = "(" * (count - 1) + "t0:1" + "".join(f",{tip}:1):1" for tip in labels[1:]) + ";"
    born = np.arange(count) // 1000
    dams, sires = (1000 * (born - 1) + rng.integers(0, 300, count) for _ in range(2))
    table = {"id": labels} | {
        side: [labels[p] if p >= 0 else None for p in parents]
        for side, parents in (("dam", dams), ("sire", sires))
    }
    for built in build("phylo", labels, tree=ladder), build("animal", labels, pedigree=table):
        assert sum(array.size for array in built.field.arrays.values()) < 12 * count
