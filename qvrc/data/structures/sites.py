"""An exponential kernel, exp(-distance / range), over sites in the plane.

With a fixed range the field is a Cholesky factor times the latent. QVR cannot factorise, so for an
estimated range each column of that factor is expanded in a few fixed vectors, whose weights are
cosine series in `angle = 2 atan((centre / range) ** 0.25)`. Taking the sites from coarse to fine
makes a column's shape depend little on the range: about three vectors a site are enough.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from qvrc.data.structures.base import FieldDraws, Matrices, Relation, conditional, locate
from qvrc.errors import QvrcError

MAX_SITES = 5_000
MAX_SITES_ESTIMATED = 1_500
ANGLE_POWER = 0.25
_COSINES = 32
_TOLERANCE = 0.03  # the least singular value kept, of a column over its diagonal entry
_JITTER = 1e-9  # lets sites coincide
_FAR = 60  # ranges apart; lesser correlations would only bring slow subnormal arithmetic
_RANGE_STEP = 0.02  # in prediction, draws whose log ranges are this close share a factorisation


class Sites(Relation):
    kind = "map"

    def __init__(
        self, labels: list[str], x: list[float], y: list[float], range: float | None
    ) -> None:
        self.labels, self.range = labels, range
        self.points = np.array([x, y], dtype=np.float64).reshape(2, len(labels))

    def stored(self) -> dict[str, Any]:
        x, y = self.points.tolist()
        return {"labels": self.labels, "x": x, "y": y, "range": self.range}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], matrices: Matrices) -> Self:
        return cls(**stored)

    def scales(self, levels: Sequence[str]) -> tuple[float, float]:
        """The median distance, and the centre of the expansion: between that and the spacing."""
        distances = self._distances(levels)
        distances[distances == 0] = np.inf
        median = np.median(distances[np.isfinite(distances)])
        return float(median), float(f"{np.sqrt(median * np.median(distances.min(axis=1))):.2g}")

    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        self._check_size(len(levels))
        distances = self._distances(levels)
        if not distances.any():
            raise QvrcError("all the sites have the same coordinates", hint="check the columns")
        if self.range is not None:
            return {"cholesky": _cholesky(distances, self.range)}
        order = _coarse_to_fine(distances)
        basis, series, column = _expansion(distances[np.ix_(order, order)], self.scales(levels)[1])
        return {"basis": basis[np.argsort(order)], "series": series, "basis_site": order[column]}

    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        """Kriging, with each draw's own range."""
        if len(levels) + len(new) > 2 * MAX_SITES:
            raise QvrcError(
                f"{len(new):,} new sites are too many: with the known ones, the limit is "
                f"{2 * MAX_SITES:,}",
                hint="predict them in batches",
            )
        distances = self._distances([*levels, *new])
        if self.range is not None:
            return conditional(_cholesky(distances, self.range), draws.field, rng)
        steps = np.round(np.log(draws.parameters["range"].ravel()) / _RANGE_STEP)
        extended = np.empty((len(steps), len(new)))
        for step in np.unique(steps):
            factor = _cholesky(distances, np.exp(step * _RANGE_STEP))
            extended[steps == step] = conditional(factor, draws.field[steps == step], rng)
        return extended

    def _distances(self, levels: Sequence[str]) -> np.ndarray:
        x, y = self.points[:, locate(levels, self.labels, "table of coordinates")]
        return np.sqrt(np.subtract.outer(x, x) ** 2 + np.subtract.outer(y, y) ** 2)

    def _check_size(self, count: int) -> None:
        limit = MAX_SITES_ESTIMATED if self.range is None else MAX_SITES
        if count > limit:
            raise QvrcError(
                f"the data has {count:,} sites, over the limit of {MAX_SITES_ESTIMATED:,} with an "
                f"estimated range and {MAX_SITES:,} with a fixed one",
                hint="fix the range with range =, or merge sites that lie close together",
            )


def _cholesky(distances: np.ndarray, distance: float) -> np.ndarray:
    kernel = np.exp(-np.minimum(distances / distance, _FAR))
    kernel[np.diag_indices_from(kernel)] += _JITTER
    return np.linalg.cholesky(kernel)


def _coarse_to_fine(distances: np.ndarray) -> np.ndarray:
    """From the most central site, each next one is the farthest from all those before it."""
    order = [int(distances.max(axis=1).argmin())]
    nearest = np.full(len(distances), np.inf)
    while len(order) < len(distances):
        nearest = np.minimum(nearest, distances[order[-1]])
        nearest[order[-1]] = -1
        order.append(int(nearest.argmax()))
    return np.array(order)


def _expansion(distances: np.ndarray, centre: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vectors (sites by terms), the cosine series of each one's weight, and its column."""
    count = len(distances)
    angles = np.pi * (np.arange(_COSINES) + 0.5) / _COSINES
    lower = np.triu_indices(count)[::-1]  # column by column
    ranges = centre / np.tan(angles / 2) ** (1 / ANGLE_POWER)
    factors = np.empty((_COSINES, len(lower[0])))
    for node, distance in enumerate(ranges):
        factors[node] = _cholesky(distances, distance)[lower]
    to_series = np.linalg.inv(np.cos(np.outer(angles, np.arange(_COSINES))))
    vectors, series, columns = [], [], []
    starts = np.cumsum(np.arange(count, 1, -1))
    for column, shapes in enumerate(np.split(factors, starts, axis=1)):
        relative = shapes / shapes[:, :1]
        squares, mixtures = np.linalg.eigh(relative @ relative.T)  # its SVD, at less cost
        large = squares > _TOLERANCE**2
        kept = (mixtures[:, large] / np.sqrt(squares[large])).T @ relative
        vectors.append(np.pad(kept, ((0, 0), (column, 0))))
        series.append((to_series @ shapes @ kept.T).T)
        columns += [column] * len(kept)
    return np.concatenate(vectors).T, np.concatenate(series), np.array(columns)
