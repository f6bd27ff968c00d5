"""How the time of one leapfrog step, and the peak memory, grow with rows, groups and tips."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.run import apart
from bench.table import markdown

_GROUPS, _TREE = "y ~ x + (1 | g)", "y ~ x + phylo(1 | g)"
# The formula and family, and the rows and levels at the smaller and the larger size.
CASES = {
    "Gaussian rows": (_GROUPS, "gaussian", (100_000, 100), (1_000_000, 100)),
    "Bernoulli rows": (_GROUPS, "bernoulli", (100_000, 100), (1_000_000, 100)),
    "Bernoulli groups": (_GROUPS, "bernoulli", (10_000, 2_000), (100_000, 20_000)),
    "Gaussian tips": (_TREE, "gaussian", (2_000, 2_000), (20_000, 20_000)),
    "Bernoulli factor": ("y ~ x + g", "bernoulli", (5_000, 100), (50_000, 1_000)),
}
_ITERATIONS, _DEPTH = 40, 3


def _newick(tips: list[str], rng: np.random.Generator) -> str:
    if len(tips) == 1:
        return tips[0]
    cut = rng.integers(1, len(tips))
    halves = [f"{_newick(half, rng)}:{rng.exponential():.4f}" for half in (tips[:cut], tips[cut:])]
    return f"({','.join(halves)})"


def measure(spec: str, family: str, rows: int, levels: int) -> tuple[float, float, float]:
    """Seconds until the first step, microseconds a step, and peak MB."""
    import polars as pl

    import qvrc
    from qvrc.backend.devices import placement
    from qvrc.backend.fit import start_chains
    from qvrc.ir.elaborate import elaborate
    from qvrc.ir.passes import optimise
    from qvrc.ir.target import Target
    from qvrc.options import FitOptions

    rng, options = np.random.default_rng(0), FitOptions(num_chains=1)
    g, x = rng.permutation(rows) % levels, rng.normal(size=rows)
    y = x + rng.normal(0, 0.5, levels)[g] + rng.logistic(size=rows)
    table = pl.DataFrame({"y": y > 0 if family == "bernoulli" else y, "x": x, "g": g})
    table = table.with_columns(g="g" + pl.col("g").cast(str))
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tree.nwk")
        tree.write_text(_newick([f"g{level}" for level in range(levels)], rng) + ";")
        text = qvrc.formula_to_qvr(spec, table, family=family, tree=tree if spec == _TREE else None)
    model = elaborate(qvrc.loads(text), qvrc.host_data(text, table))
    with placement(options) as place:
        chains = start_chains(model, optimise(Target.of(model))[0], options, place, None)
        chains.restart(1e-4)
        ready = time.perf_counter()
        steps = chains.advance(_ITERATIONS, _DEPTH).stats["n_steps"].sum()
        each = (time.perf_counter() - ready) / steps
    return ready - started, each * 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    lines = []
    for name, (spec, family, *sizes) in CASES.items():
        found = [apart(measure, spec, family, *size) for size in sizes]
        columns = zip(*(size + own for size, own in zip(sizes, found, strict=True)), strict=True)
        lines.append([name, *(f"{small:,.0f} to {large:,.0f}" for small, large in columns)])
    print(markdown(["Case", "Rows", "Levels", "Set-up (s)", "Step (µs)", "Peak MB"], lines))


if __name__ == "__main__":
    main()
