"""The benchmark's simulated tables. Each is the same on every run."""

from pathlib import Path

import numpy as np


def _write(folder: Path, **columns: np.ndarray) -> None:
    import polars as pl

    pl.DataFrame(columns).write_csv(folder / "data.csv", float_precision=5)


def crossed_slopes(folder: Path) -> None:
    """A 2 x 2 experiment in a Latin square: 48 subjects, 32 items, all four effects in both."""
    random = np.random.default_rng(1)
    subject, item = np.indices((48, 32)).reshape(2, -1)
    condition = (subject + item) % 4
    a, b = condition // 2 - 0.5, condition % 2 - 0.5
    design = np.stack([np.ones_like(a), a, b, a * b], axis=1)
    correlation = 0.3 + 0.7 * np.eye(4)

    def effects(count: int, scales: list[float]) -> np.ndarray:
        return random.multivariate_normal(np.zeros(4), correlation, count) * scales

    by_subject, by_item = effects(48, [0.6, 0.3, 0.3, 0.2]), effects(32, [0.4, 0.2, 0.2, 0.2])
    mean = (design * ([1.0, 0.5, -0.3, 0.2] + by_subject[subject] + by_item[item])).sum(axis=1)
    _write(folder, y=random.normal(mean, 0.8), prime=a, load=b, subject=subject, item=item)


def _million(random: np.random.Generator) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The predictor and the columns of 1,000,000 rows: 3 continuous covariates, 1,000 groups."""
    x = random.normal(size=(3, 1_000_000))
    g = random.integers(1000, size=x.shape[1])
    eta = 0.3 + np.array([0.5, -0.25, 0.1]) @ x + random.normal(0, 0.5, 1000)[g]
    return eta, {"x1": x[0], "x2": x[1], "x3": x[2], "g": g}


def million_gaussian(folder: Path) -> None:
    random = np.random.default_rng(2)
    eta, columns = _million(random)
    _write(folder, y=random.normal(eta, 1.0), **columns)


def million_bernoulli(folder: Path) -> None:
    random = np.random.default_rng(3)
    eta, columns = _million(random)
    _write(folder, y=random.binomial(1, 1 / (1 + np.exp(-eta))), **columns)
