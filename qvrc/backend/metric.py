"""The metric: a linear map from the sampler's coordinates to the target's.

It follows the geometric mean of the covariance of the draws and the inverse covariance of their
gradients, which is exact for a Gaussian from very few draws (Seyboldt, Carlson and Carpenter).
"""

from typing import Any, NamedTuple

import numpy as np


class Metric(NamedTuple):
    """Stretches a few directions, then every coordinate, and then mixes the first few."""

    directions: Any  # orthonormal rows, the most stretched first
    stretch: Any
    scale: Any  # 1 for the first few
    factor: Any

    @classmethod
    def unit(cls, dense: int, size: int, rank: int) -> Metric:
        return cls(np.zeros((rank, size)), np.ones(rank), np.ones(size), np.eye(dense))

    def _stretched(self, vectors: np.ndarray, stretch: np.ndarray) -> np.ndarray:
        used = stretch != 1
        return stretched(vectors, self.directions[used], stretch[used]) if used.any() else vectors

    def outward(self, positions: np.ndarray) -> np.ndarray:
        return np.asarray(self.scaled_and_mixed(self._stretched(positions, self.stretch), np))

    def scaled_and_mixed(self, positions: Any, xp: Any) -> Any:
        head, tail = xp.split(positions * self.scale, [len(self.factor)], -1)
        return xp.concatenate([head @ self.factor.T, tail], -1)

    def inward(self, positions: np.ndarray) -> np.ndarray:
        head, tail = np.split(positions, [len(self.factor)], -1)
        scaled = np.concatenate([head @ np.linalg.inv(self.factor).T, tail], -1) / self.scale
        return np.asarray(self._stretched(scaled, 1 / self.stretch))

    def widened(self, ratio: np.ndarray) -> Metric:
        """For a target each of whose coordinates is wider by a ratio."""
        dense = np.arange(len(ratio)) < len(self.factor)
        scale = np.where(dense, 1.0, self.scale * ratio)
        return self._replace(scale=scale, factor=ratio[dense, None] * self.factor)

    def refined(self, positions: np.ndarray, gradients: np.ndarray, held: np.ndarray) -> Metric:
        """A better metric, from draws (rows) in this one's coordinates. Some may be `held`."""
        positions = self._stretched(positions - positions.mean(0), self.stretch)
        gradients = self._stretched(gradients - gradients.mean(0), 1 / self.stretch)
        dense, (count, size) = len(self.factor), positions.shape
        ratio = np.where(held, 1.0, _balance(positions, gradients))
        positions, gradients = positions / ratio, gradients * ratio
        mixing, free = np.eye(dense), np.flatnonzero(~held[:dense])
        if count >= 3 * len(free) > 0:
            own = _mixing(
                positions[:, free], gradients[:, free], widen=size > _MANY and count > 500
            )
            mixing[np.ix_(free, free)] = own
        if not np.isfinite(mixing).all():
            return self
        positions[:, :dense] = positions[:, :dense] @ np.linalg.inv(mixing).T
        gradients[:, :dense] = gradients[:, :dense] @ mixing
        factor = self.factor * ratio[:dense] @ mixing
        ratio[:dense] = 1.0
        slow = np.zeros_like(self.directions), np.ones_like(self.stretch)
        if len(self.stretch) and not held.any() and count > 4 * len(self.stretch):
            slow = _slow_directions(positions, gradients, len(self.stretch))
        return Metric(*slow, self.scale * ratio, factor)


_MANY = 100


def stretched(vectors: Any, directions: Any, stretch: Any) -> Any:
    return vectors + (vectors @ directions.T * (stretch - 1)) @ directions


def _balance(positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The scale of each column that makes its draws and gradients equally wide."""
    with np.errstate(all="ignore"):
        ratio = np.sqrt(positions.std(0) / gradients.std(0))
    return np.clip(np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1.0), 1e-4, 1e4)


def _mixing(positions: np.ndarray, gradients: np.ndarray, widen: bool) -> np.ndarray:
    """Among many coordinates these few hardly limit the step, so they may `widen` to fit."""
    draws, slopes = _covariance(positions), _covariance(gradients)
    root = _power(slopes, 0.5)
    mixing = _power(slopes, -0.5) @ _power(root @ draws @ root, 0.25)
    if widen:
        inverse = np.linalg.inv(mixing)
        values, vectors = np.linalg.eigh(inverse @ draws @ inverse.T)
        mixing = mixing @ vectors * np.sqrt(np.clip(values, 1.0, 25.0))
    return np.asarray(mixing)


def _slow_directions(
    positions: np.ndarray, gradients: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """The directions in which the draws spread furthest, such as two groupings trading effects."""
    basis = np.random.default_rng(0).standard_normal((positions.shape[1], rank))
    for _ in range(6):
        basis = np.linalg.qr(positions.T @ (positions @ basis))[0]
    along, slopes = positions @ basis, gradients @ basis
    mixing = _mixing(along, slopes, widen=False)
    values, vectors = np.linalg.eigh(mixing @ mixing.T)
    values, vectors = values[::-1], vectors[:, ::-1]
    return (basis @ vectors).T, np.where(values > 1.5, np.sqrt(values), 1.0)


def _covariance(rows: np.ndarray) -> np.ndarray:
    covariance = rows.T @ rows / len(rows)
    ridge = 1e-3 / len(rows) * np.diag(covariance) + 1e-12
    return np.nan_to_num(covariance + np.diag(ridge))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, 1e-14 * values.max()) ** exponent) @ vectors.T)
