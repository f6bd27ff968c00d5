"""A scale's coordinate: its logarithm for small values, bending towards the scale itself.

The log of a variance that may be zero has a long left tail and a wall on the right, and NUTS
crosses both badly. Bent, it is nearly symmetric. A knee of 0 is too far out to have an effect.
"""

import numpy as np

from qvrc.ir import graph
from qvrc.ir.graph import Node, apply

_FAR = 20.0
_OFFSETS = np.linspace(-1.0, 2.0, 7)  # of the typical log scale from the bend
_SKEWED = -0.3


def bent(coordinate: Node, knee: Node) -> tuple[Node, Node]:
    """The log of the scale, and the log Jacobian of the scale."""
    shift = knee - _FAR
    softened = apply("log1p", apply("exp", coordinate + shift))
    return graph.log(softened) - shift, coordinate - softened


def rebent(coordinates: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """Coordinates with a knee of 0, as coordinates of the same scales with this knee."""
    softened = np.logaddexp(0.0, coordinates - _FAR) * np.exp(knee)
    return np.asarray(softened + np.log(-np.expm1(-softened)) - (knee - _FAR))


def best_knee(draws: np.ndarray) -> np.ndarray:
    """For each column of draws with a knee of 0, the knee that leaves it least skewed."""
    knees = _FAR - draws.mean(0) + _OFFSETS[:, None]
    skews = np.abs([_skew(rebent(draws, knee)) for knee in knees])
    best = np.take_along_axis(knees, skews.argmin(0)[None], 0)[0]
    return np.where(_skew(draws) < _SKEWED, best, 0.0)


def _skew(draws: np.ndarray) -> np.ndarray:
    centred = draws - draws.mean(0)
    return np.asarray((centred**3).mean(0) / (centred.std(0) ** 3 + 1e-300))
