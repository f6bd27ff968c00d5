"""Simulated data with a pedigree, a map and a tree, at the sizes of real studies."""

from pathlib import Path

import numpy as np
import polars as pl

from bench.case import Case


def pedigree(folder: Path, animals: int = 5_000, generations: int = 10) -> None:
    """One record an animal, with a heritability of 0.4. A tenth of each generation are sires."""
    rng = np.random.default_rng(1)
    size = animals // generations
    ids = [f"a{animal}" for animal in range(size * generations)]
    dams: list[str | None] = [None] * size
    sires: list[str | None] = [None] * size
    values, related = [rng.normal(size=size)], np.eye(size)
    for start in range(0, len(ids) - size, size):
        dam, sire = rng.integers(size // 2, size, size), rng.integers(0, size // 10, size)
        dams += [ids[start + parent] for parent in dam]
        sires += [ids[start + parent] for parent in sire]
        variance = 1 - (related[dam, dam] + related[sire, sire]) / 4
        values.append((values[-1][dam] + values[-1][sire]) / 2 + rng.normal(0, np.sqrt(variance)))
        passed = (related[dam] + related[sire]) / 2
        related = (passed[:, dam] + passed[:, sire]) / 2 + np.diag(variance)
    x = rng.normal(size=len(ids))
    y = 1 + 0.5 * x + 0.4**0.5 * np.concatenate(values) + rng.normal(0, 0.6**0.5, len(ids))
    pl.DataFrame({"id": ids, "dam": dams, "sire": sires}).write_csv(folder / "pedigree.csv")
    pl.DataFrame({"y": y, "x": x, "id": ids}).write_csv(folder / "data.csv")


def spatial(folder: Path, sites: int = 500, rows: int = 2) -> None:
    """Sites in a square of side 100, with a range of 15, a spatial SD of 0.8 and sigma of 0.6."""
    rng = np.random.default_rng(2)
    ids, points = np.array([f"s{site}" for site in range(sites)]), rng.uniform(0, 100, (sites, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    field = np.linalg.cholesky(np.exp(-distances / 15)) @ rng.normal(size=sites)
    site = np.repeat(np.arange(sites), rows)
    x = rng.normal(size=len(site))
    y = 1 + 0.5 * x + 0.8 * field[site] + rng.normal(0, 0.6, len(site))
    coordinates = {"site": ids, "x": points[:, 0], "y": points[:, 1]}
    pl.DataFrame(coordinates).write_csv(folder / "coords.csv")
    pl.DataFrame({"y": y, "x": x, "site": ids[site]}).write_csv(folder / "data.csv")


def _pure_birth_tree(species: int, rng: np.random.Generator) -> tuple[str, np.ndarray]:
    """Newick text of height 1, and the path lengths that its tips share."""
    ages = np.cumsum(rng.exponential(1 / np.arange(species, 1, -1)))
    clades = [(f"sp{tip}", 0.0, [tip]) for tip in range(species)]
    shared = np.eye(species)
    for age in ages / ages[-1]:
        pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
        left, right = pair[0][2], pair[1][2]
        shared[np.ix_(left, right)] = shared[np.ix_(right, left)] = 1 - age
        text = ",".join(f"{clade}:{age - born:.10f}" for clade, born, _ in pair)
        clades.append((f"({text})", age, left + right))
    return clades[0][0] + ";\n", shared


def q4(folder: Path, species: int = 354, rows: int = 4) -> None:
    """Two traits whose means and log scales evolve together, with a residual correlation of 0.4."""
    rng = np.random.default_rng(3)
    newick, shared = _pure_birth_tree(species, rng)
    sd = np.array([0.7, 0.7, 0.3, 0.3])
    correlation = [[1, 0.5, 0.3, 0], [0.5, 1, 0, 0.3], [0.3, 0, 1, 0.4], [0, 0.3, 0.4, 1]]
    fields = np.linalg.cholesky(shared) @ rng.normal(size=(species, 4))
    tip = np.repeat(np.arange(species), rows)
    effects = (fields @ np.linalg.cholesky(correlation).T * sd)[tip]
    x = rng.normal(size=len(tip))
    noise = rng.normal(size=(len(tip), 2)) @ np.linalg.cholesky([[1, 0.4], [0.4, 1]]).T
    y = [1, -0.5] + np.outer(x, [0.4, 0.6]) + effects[:, :2] + np.exp(effects[:, 2:] - 0.5) * noise
    (folder / "tree.nwk").write_text(newick, encoding="utf-8")
    table = {"y1": y[:, 0], "y2": y[:, 1], "x": x, "species": [f"sp{n}" for n in tip]}
    pl.DataFrame(table).write_csv(folder / "data.csv")


_PHYLO = "phylo(1 | p | species)"

CASES = (
    Case(
        "q4",
        f"bf(mu1 = y1 ~ x + {_PHYLO}, mu2 = y2 ~ x + {_PHYLO}, "
        f"sigma1 = ~ {_PHYLO}, sigma2 = ~ {_PHYLO})",
        q4,
        options=("--tree", "tree.nwk"),
    ),
    Case("pedigree", "y ~ x + animal(1 | id)", pedigree, options=("--pedigree", "pedigree.csv")),
    Case("spatial", "y ~ x + spatial(1 | site)", spatial, options=("--coords", "coords.csv")),
)
