"""An orthogonal change of a structured latent that puts its best-informed directions first."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qvrc.ir.linear_map import LinearMap

_ENTRIES = 80_000  # of the reflectors, which every gradient reads four times
_FEWEST = 48
_PROBES = 96


def rotated_directions(levels: int, size: int) -> int:
    return min(levels, size, max(_ENTRIES // size, _FEWEST))


@dataclass(frozen=True)
class Rotation:
    """Q = I - Y' T Y, a product of Householder reflections."""

    reflectors: np.ndarray  # Y
    triangle: np.ndarray  # T

    def inward(self, rows: np.ndarray) -> np.ndarray:
        """Q' x, for each row x."""
        return np.asarray(rows - rows @ self.reflectors.T @ self.triangle @ self.reflectors)


def informed_rotation(
    operator: LinearMap, weights: np.ndarray, count: int
) -> tuple[Rotation, np.ndarray]:
    """A rotation towards the top eigenvectors of A' diag(weights) A, and that matrix's diagonal
    after it. Both are estimated from a fixed sketch where A has many rows."""
    used, root = np.flatnonzero(weights), np.sqrt(weights)[:, None]
    rng = np.random.default_rng(0)
    whole = len(used) <= 3 * count
    if whole:
        sketch = np.zeros((len(weights), max(len(used), count)))
        sketch[used, np.arange(len(used))] = 1.0
    else:
        sketch = rng.standard_normal((len(weights), count + 16))
        for _ in range(3):
            sketch = np.linalg.qr(root * operator.forward(operator.adjoint(root * sketch)))[0]
    images = operator.adjoint(root * sketch)
    values, vectors = (a[..., ::-1][..., :count] for a in np.linalg.eigh(images.T @ images))
    packed, scales = np.linalg.qr(images @ vectors, "raw")
    reflectors = np.triu(packed, 1) + np.eye(*packed.shape)
    reflectors[scales == 0] = 0.0
    inverse = np.triu(reflectors @ reflectors.T, 1) + np.diag(1 / np.where(scales, scales, 1.0))
    rotation = Rotation(reflectors, np.linalg.inv(inverse))
    if not whole:
        probes = rng.choice([-1.0, 1.0], (len(weights), _PROBES)) / np.sqrt(_PROBES)
        images = operator.adjoint(root * probes)
    diagonal = np.square(rotation.inward(images.T)).sum(0)
    diagonal[:count] = np.maximum(values, 0.0)
    return rotation, diagonal
