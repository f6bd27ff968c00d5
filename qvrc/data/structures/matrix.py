"""Known matrices: a covariance or precision among levels, and a full sampling covariance."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from qvrc.data.structures.base import FieldDraws, Matrices, Relation, conditional, locate
from qvrc.data.structures.matrix_files import Matrix, find_matrix
from qvrc.errors import QvrcError, listing

_SINGULAR = 1e-10  # the share of a variance that the earlier levels must leave unexplained
_SPARSE = 1 / 16  # a factor with a smaller share of nonzeros is stored without its zeros


class Covariance(Relation):
    """The recipe has only the matrix's digest, and `name`, by which `--matrix` gave it."""

    kind = "matrix"

    def __init__(self, matrix: Matrix, name: str | None = None, precision: bool = False) -> None:
        self.matrix, self.name, self.precision = matrix, name, precision
        self.entries = self._checked()

    def stored(self) -> dict[str, Any]:
        return {"digest": self.matrix.digest, "name": self.name, "precision": self.precision}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], matrices: Matrices) -> Self:
        return cls(find_matrix(stored, matrices), stored["name"], stored["precision"])

    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        return _factor_arrays(np.linalg.cholesky(self._among(levels)))

    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        return conditional(np.linalg.cholesky(self._among([*levels, *new])), draws.field, rng)

    def _among(self, levels: Sequence[str]) -> np.ndarray:
        chosen = locate(levels, self.matrix.labels, self.kind)
        return self.entries[np.ix_(chosen, chosen)]

    def _checked(self) -> np.ndarray:
        """The covariance. A precision is inverted whole, so levels without data still count."""
        from scipy.linalg import lapack

        entries = self.matrix.entries
        factor, failed = lapack.dpotrf(entries, lower=True)
        slight = np.flatnonzero(np.diag(factor) ** 2 <= _SINGULAR * np.diag(entries))
        if failed or len(slight):
            label = self.matrix.labels[failed - 1 if failed else slight[0]]
            raise QvrcError(
                f"{self.matrix.origin} is not positive definite, as the row of {label!r} shows",
                hint="check its entries; if it is singular or was rounded, "
                "add a small number to its diagonal",
            )
        if not self.precision:
            return entries
        inverse = np.tril(lapack.dpotri(factor, lower=True)[0])
        return inverse + np.tril(inverse, -1).T


class SamplingCovariance(Covariance):
    """V as independent variances plus a field, so that each row keeps a density of its own.

    In each block of correlated rows, the independent part is the largest share of the variances
    that leaves the rest positive definite, less one part in a hundred.
    """

    kind = "sampling covariance"

    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        covariance = self._among(levels)
        factor, independent = np.zeros_like(covariance), np.zeros(len(levels))
        for block in _blocks(covariance):
            part = np.ix_(block, block)
            sd, correlation = _standardised(covariance[part])
            least = np.linalg.eigvalsh(correlation)[0]
            share = 0.99 * least if least > 1e-8 else min(least, 0) - _SINGULAR
            independent[block] = max(share, 0) * sd**2
            rest = correlation - share * np.eye(len(block))
            factor[part] = sd[:, None] * np.linalg.cholesky(rest)
        variances = {"independent": independent, "variance": np.diag(covariance).copy()}
        return _factor_arrays(factor) | variances

    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        """A new effect size shares no sampling error with the known ones."""
        return np.zeros((len(draws.field), len(new)))

    def _checked(self) -> np.ndarray:
        entries = self.matrix.entries
        for block in _blocks(entries):
            part = entries[np.ix_(block, block)]
            if np.diag(part).min() < 0 or np.linalg.eigvalsh(_standardised(part)[1])[0] < -1e-6:
                labels = listing(repr(self.matrix.labels[row]) for row in block)
                raise QvrcError(
                    f"{self.matrix.origin} is not positive semidefinite in the rows of {labels}",
                    hint="it must hold variances and covariances that can occur together",
                )
        return entries


def _factor_arrays(factor: np.ndarray) -> dict[str, np.ndarray]:
    """A sparse factor lists its nonzeros by row after one zero, for running sums."""
    if np.count_nonzero(factor) > _SPARSE * factor.size:
        return {"cholesky": factor}
    rows, columns = np.nonzero(factor)
    bounds = np.searchsorted(rows, np.arange(len(factor) + 1))
    return {
        "cholesky_entry": np.append(0.0, factor[rows, columns]),
        "cholesky_column": np.append(0, columns),
        "row_start": bounds[:-1],
        "row_end": bounds[1:],
    }


def _blocks(covariance: np.ndarray) -> list[np.ndarray]:
    from scipy.sparse.csgraph import connected_components

    _, block_of = connected_components(covariance != 0, directed=False)
    return np.split(np.argsort(block_of, kind="stable"), np.cumsum(np.bincount(block_of))[:-1])


def _standardised(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(np.diag(covariance))
    divisor = np.where(sd > 0, sd, 1.0)
    return sd, covariance / np.outer(divisor, divisor)
