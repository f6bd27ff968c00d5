"""Every pass keeps the posterior: the density it samples is the program's, times the Jacobian."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bench.programs import BODIES, ROWS, build, data, disguised
from qvrc.backend.chunks import MANY_ROWS
from qvrc.backend.density import Density
from qvrc.backend.interpreter import compute
from qvrc.ir import graph
from qvrc.ir.passes import optimise
from qvrc.ir.target import Curvature, Target
from qvrc.ir.unconstrain import unconstrain

EXACT = {"regroup", "gram", "whiten", "integrate"}
FIRING = {
    "intercepts": EXACT,
    "slopes": EXACT,
    "nested": EXACT,
    "centred": EXACT,
    "tree alone": EXACT,
    "tree with slopes": {"regroup", "gram", "whiten"},
    "crossed": {"regroup", "gram", "whiten"},
    "tree": {"regroup", "gram", "whiten"},
    "range": {"regroup", "gram", "whiten"},
    "range with slopes": {"regroup", "gram", "whiten"},
    "nearly nested": {"regroup", "gram", "whiten"},
    "modelled sd": {"regroup", "whiten"},
    "binary": {"collapse", "regroup", "whiten"},
    "location and scale": {"regroup", "whiten"},
    "categorical": {"regroup", "whiten"},
    "bounds": set(),
}


def fired(model):
    lines = optimise(Target.of(model))[1]
    return {line.split(":")[0] for line in lines if "declined:" not in line}


@pytest.mark.parametrize("name", BODIES)
def test_passes_fire_whatever_the_names_and_order(name):
    assert fired(build(BODIES[name])) == FIRING[name]
    assert fired(build(disguised(BODIES[name]))) == FIRING[name]


def arbitrary_settings(target, rng):
    """From a curvature that has nothing to do with the data."""
    if target.tuning is None:
        return target.settings
    count = len(target.tuning.predictors)
    roots = rng.normal(size=(count, count, target.rows))
    watched = [rng.uniform(0.5, 1.5, node.shape) for node in target.tuning.watched]
    slope = rng.normal(size=(count, target.rows))
    return target.tuning.tune(Curvature(slope, np.einsum("ijn,kjn->ikn", roots, roots), watched))


@pytest.mark.parametrize("name", BODIES)
def test_the_sampled_density_is_the_programs_times_the_jacobian(name):
    check_density(build(BODIES[name]))


def test_sparse_crossings_and_long_runs_keep_the_density():
    rng, rows = np.random.default_rng(0), 2400
    g = np.repeat(np.arange(60), 40)
    columns = {"g": g, "h": (g * 2 + rng.integers(9, size=rows)) % 110}
    columns |= {name: rng.normal(size=rows) for name in "xy"}
    for body in (BODIES["crossed"], BODIES["crossed"].replace("Normal(loc=mu", "Cauchy(loc=mu")):
        check_density(build(body, columns, {"Resp": rows, "G": 60, "H": 110}))


@pytest.mark.parametrize("name", ["binary", "modelled sd", "location and scale", "categorical"])
def test_rows_summed_in_chunks_give_the_same_density_and_gradient(name):
    rng, rows = np.random.default_rng(0), MANY_ROWS + 11
    inputs = {k: rng.choice(v, rows) if len(v) == ROWS else v for k, v in data().items()}
    inputs["x"] = rng.normal(size=rows)
    body = BODIES[name].replace("sigmoid(a +", "sigmoid(a * x +")
    model = build(body, inputs, {"Resp": rows, "G": 6, "Two": 2, "Cell": 12})
    target = unconstrain(optimise(Target.of(model))[0])
    whole, chunked = (Density(target, chunks).log_density for chunks in (False, True))
    assert "chunked" in [node.op for node in graph.ordered(chunked.roots)]
    point = rng.normal(size=whole.layouts[0].size)
    with jax.enable_x64(True):
        found, expected = (
            jax.jit(jax.value_and_grad(lambda x, data, f=f: f(data, x)[0]))(
                point, f.data(target.settings)
            )
            for f in (chunked, whole)
        )
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(own), np.asarray(other), rtol=1e-9, atol=1e-8)


def check_density(model):
    rng = np.random.default_rng(2)
    target = unconstrain(optimise(Target.of(model))[0])
    density, settings = Density(target), dict(arbitrary_settings(target, rng))
    settings |= {knee: rng.uniform(18, 22, knee.shape) for knee in target.knees.values()}
    written = Target.of(model).all_terms  # NumPyro's distributions, with no kernel and no pass

    def latents(point):
        vectors = jnp.split(point, [density.layout.size])
        return density.outputs(density.outputs.data(settings), *vectors)

    def free_entries(point):
        values = latents(point)
        return jnp.concatenate(
            [v[np.tril_indices(len(v), -1)] if v.ndim == 2 else v.ravel() for v in values]
        )

    @jax.jit
    def pieces(point):
        known = dict(zip([s.value for s in model.latents.values()], latents(point), strict=True))
        sampled = density.log_density(
            density.log_density.data(settings), point[: density.layout.size]
        )
        return (
            sampled[0],
            sum(map(jnp.sum, compute(written, known))),
            jax.jacrev(free_entries)(point),
        )

    with jax.enable_x64(True):
        for point in rng.normal(size=(3, density.layout.size + density.noise.size)):
            sampled, expected, jacobian = map(np.asarray, pieces(point))
            redrawn = stats.norm.logpdf(point[density.layout.size :]).sum()
            volume = np.linalg.slogdet(jacobian)[1]
            assert sampled + redrawn == pytest.approx(expected + volume, rel=1e-9, abs=1e-8)


@pytest.mark.parametrize("name", ["slopes", "nested", "crossed"])
def test_a_gaussian_gradient_does_not_grow_with_the_rows(name):
    def cost(copies):
        inputs = {k: np.tile(v, copies) if len(v) == ROWS else v for k, v in data().items()}
        inputs["x"] = np.random.default_rng(0).normal(size=ROWS * copies)
        sizes = {"Resp": ROWS * copies, "G": 6, "H": 4, "Top": 2, "Two": 2}
        target = optimise(Target.of(build(BODIES[name], inputs, sizes)))[0]
        return Density(unconstrain(target)).log_density.cost

    assert cost(50) == cost(2)
