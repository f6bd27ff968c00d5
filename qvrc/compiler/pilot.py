"""Quick moment estimates of a dispersion, which give its default prior a unit."""

from dataclasses import dataclass

import numpy as np

MOST_ROWS = 20_000
MOST_CELLS = 2_000_000  # of the design matrix
_ROUNDS = 8


@dataclass(frozen=True)
class Pilot:
    """Some rows of the data: response, design, offset, and the index of each grouping."""

    y: np.ndarray
    design: np.ndarray
    offset: np.ndarray
    groups: list[np.ndarray]

    def where(self, rows: np.ndarray) -> Pilot:
        groups = [index[rows] for index in self.groups]
        return Pilot(self.y[rows], self.design[rows], self.offset[rows], groups)

    def fitted(self) -> tuple[np.ndarray, int]:
        """The means of a quasi-Poisson fit with fixed group effects, and its residual df."""
        y, offset = self.y, self.offset
        peaks = np.abs(self.design).max(axis=0, initial=0.0)
        design = self.design / np.where(peaks > 0, peaks, 1.0)
        mu, rank = 0.5 * (y + y.mean()), 0
        groups = [index for index in self.groups if 2 * len(np.unique(index)) <= len(y)]
        effects = [np.zeros(len(y)) for _ in groups]
        for _ in range(_ROUNDS):
            working, root = np.log(mu) + (y - mu) / mu - offset - sum(effects), np.sqrt(mu)
            beta, _, rank, _ = np.linalg.lstsq(design * root[:, None], working * root)
            linear = design @ beta + offset
            for at, index in enumerate(groups):
                rest = np.exp(np.clip(linear + sum(effects) - effects[at], -300, 300))
                totals = np.bincount(index, y) + 0.01 * y.mean()
                effects[at] = np.log(totals / (np.bincount(index, rest) + 0.01 * y.mean()))[index]
            mu = np.clip(np.exp(np.minimum(linear + sum(effects), 300)), 1e-6 * y.mean(), y.sum())
        return mu, len(y) - rank - sum(len(np.unique(index)) - 1 for index in groups)


def _size(excess: float, error: float) -> float:
    """The reciprocal of a relative variance; 1 unless it is clearly above 3."""
    if not max(excess, 0.0) + 2 * error < 1 / 3:
        return 1.0
    return 1 / max(excess, error / 2, 1e-12)


def gamma_shape(pilot: Pilot) -> float:
    mu, df = pilot.fitted()
    if df < 1:
        return 1.0
    excess = float(np.square(pilot.y / mu - 1).sum()) / df
    return _size(excess, excess * (2 / df) ** 0.5)


def count_dispersion(pilot: Pilot) -> float:
    """From Var = mu + mu^2 / disp."""
    if not pilot.y.any():
        return 1.0
    mu, df = pilot.fitted()
    if df < 1:
        return 1.0
    squares, excess = np.square(pilot.y - mu) * len(mu) / df, 0.0
    for _ in range(3):
        weights = 1 / np.square(1 + max(excess, 0.0) * mu)
        information = float(np.sum(weights * np.square(mu)))
        excess = float(np.sum(weights * (squares - mu))) / information
    return _size(excess, (2 * len(mu) / (df * information)) ** 0.5)


def positive_count_dispersion(pilot: Pilot) -> float:
    """The zeros have a part of their own, and say little about the dispersion."""
    return count_dispersion(pilot.where(pilot.y > 0))
