"""The metric: a linear map from the sampler's coordinates to the target's."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Metric:
    """The first few coordinates are mixed by `factor`, and the rest stretched by `scale`."""

    factor: np.ndarray
    scale: np.ndarray  # 1 for the first few

    @classmethod
    def unit(cls, dense: int, size: int) -> Metric:
        return cls(np.eye(dense), np.ones(size))

    def _mapped(self, vectors: np.ndarray, matrix: np.ndarray, scale: np.ndarray) -> np.ndarray:
        result = vectors * scale
        result[..., : len(matrix)] = result[..., : len(matrix)] @ matrix
        return result

    def outward(self, positions: np.ndarray) -> np.ndarray:
        return self._mapped(positions, self.factor.T, self.scale)

    def inward(self, positions: np.ndarray) -> np.ndarray:
        return self._mapped(positions, np.linalg.inv(self.factor).T, 1 / self.scale)

    def refined(self, positions: np.ndarray, gradients: np.ndarray) -> Metric:
        """A better metric, from draws (rows) in this one's coordinates.

        It is the geometric mean of the covariance of the draws and the inverse covariance of their
        gradients, which is exact for a Gaussian from very few draws (Seyboldt and others, 2025).
        """
        count, dense = len(positions), len(self.factor)
        with np.errstate(all="ignore"):
            ratio = np.sqrt(positions.std(0) / gradients.std(0))
        ratio = np.clip(np.where(np.isfinite(ratio) & (ratio > 0), ratio, 1.0), 1e-4, 1e4)
        mixing = np.diag(ratio[:dense])
        if dense > 1 and count >= 3 * dense:
            draws = _covariance(positions[:, :dense] / ratio[:dense])
            slopes = _covariance(gradients[:, :dense] * ratio[:dense])
            root, inverse_root = _power(slopes, 0.5), _power(slopes, -0.5)
            mixing = mixing @ inverse_root @ _power(root @ draws @ root, 0.25)
        ratio[:dense] = 1.0
        if not np.isfinite(mixing).all():
            return self
        return Metric(self.factor @ mixing, self.scale * ratio)


def _covariance(rows: np.ndarray) -> np.ndarray:
    covariance = np.cov(rows, rowvar=False)
    ridge = 1e-3 / len(rows) * np.diag(covariance) + 1e-12
    return np.nan_to_num(covariance + np.diag(ridge))


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-14 * values.max()) ** exponent) @ vectors.T
