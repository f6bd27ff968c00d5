"""An orthogonal change of a structured latent that puts its best-informed directions first."""

from dataclasses import dataclass

import numpy as np

from qvrc.ir.linear_map import LinearMap

_ENTRIES = 80_000  # of the reflectors, which every gradient reads four times
_ENTRIES_IF_EXACT = 1_000_000  # far fewer gradients are then needed
_FEWEST = 32
_PROBES = 96


def can_rotate_fully(levels: int, size: int) -> bool:
    return min(levels, size) * max(levels, size) <= _ENTRIES_IF_EXACT


def rotated_directions(levels: int, size: int, exact: bool) -> int:
    return min(levels, size, size if exact else max(_ENTRIES // size, _FEWEST))


@dataclass(frozen=True)
class Rotation:
    """Q = I - Y' T Y, a product of Householder reflections."""

    reflectors: np.ndarray  # Y
    triangle: np.ndarray  # T
    probes: np.ndarray  # columns whose outer products add up to about the weights
    eigenvalues: np.ndarray

    def inward(self, rows: np.ndarray) -> np.ndarray:
        """Q' x, for each row x."""
        return np.asarray(rows - rows @ self.reflectors.T @ self.triangle @ self.reflectors)

    def diagonal(self, operator: LinearMap) -> np.ndarray:
        """Of Q' A' diag(weights) A Q."""
        return np.asarray(np.square(self.inward(operator.adjoint(self.probes).T)).sum(0))


def informed_rotation(
    operator: LinearMap, weights: np.ndarray, count: int, exact: bool
) -> Rotation:
    """A rotation towards the top eigenvectors of A' diag(weights) A.

    Where A has many rows, they are estimated from a fixed random sketch.
    """
    used, root = np.flatnonzero(weights), np.sqrt(weights)[:, None]
    rng = np.random.default_rng(0)
    if exact or len(used) <= 4 * count:
        probes = sketch = np.zeros((len(weights), max(len(used), count)))
        sketch[used, np.arange(len(used))] = 1.0
    else:
        probes = rng.choice([-1.0, 1.0], (len(weights), _PROBES)) / np.sqrt(_PROBES)
        sketch = rng.standard_normal((len(weights), count + 16))
        for _ in range(3):
            sketch = np.linalg.qr(root * operator.forward(operator.adjoint(root * sketch)))[0]
    vectors, values, _ = np.linalg.svd(operator.adjoint(root * sketch), full_matrices=False)
    packed, scales = np.linalg.qr(vectors[:, :count], mode="raw")
    reflectors = np.triu(packed, 1) + np.eye(*packed.shape)
    reflectors[scales == 0] = 0.0
    inverse = np.triu(reflectors @ reflectors.T, 1) + np.diag(1 / np.where(scales, scales, 1.0))
    return Rotation(reflectors, np.linalg.inv(inverse), root * probes, values[:count] ** 2)
