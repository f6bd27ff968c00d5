"""The numbers that adapt default priors to the size of the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qvrc.compiler.design import Column
from qvrc.data.binding_frame import Frame
from qvrc.qvr.tree import Distribution, Number

_SKETCH_ROWS = 16_384
_ALIASED = 1e-11  # a singular value below this, among columns of length 1, is zero
_LARGEST, _SMALLEST = 1e100, 1e-100


def power_of_ten(size: float) -> float:
    """The smallest that is at least half of `size`."""
    if not _SMALLEST < size < _LARGEST:
        return 1.0
    return float(f"1e{math.ceil(round(math.log10(size / 2), 9))}")


def check_size(frame: Frame, variable: str, label: str, size: float) -> None:
    """Its square must be far from overflow and underflow."""
    if not _SMALLEST < size < _LARGEST:
        message = f"the values of {label} are too large or too small to compute with"
        raise frame.error(variable, message, "rescale them")


def rounded(value: float, digits: int = 10) -> float:
    """Without the last digits, which differ between machines."""
    return float(f"{value:.{digits}g}")


def in_units(prior: Distribution, unit: float) -> Distribution:
    """The law of a variable `unit` times as large."""
    powers = {"loc": 1, "scale": 1, "rate": -1}
    arguments = (
        replace(a, value=Number(rounded(a.value.value * unit ** powers[a.keyword])))
        if a.keyword in powers and isinstance(a.value, Number)
        else a
        for a in prior.arguments
    )
    return replace(prior, arguments=tuple(arguments))


@dataclass(frozen=True)
class Size:
    """`own` is the RMS of the part of a column that the other columns do not explain."""

    rms: float
    sd: float
    own: float
    aliased: bool = False

    @property
    def collinear(self) -> bool:
        return 3 * self.own < self.rms

    def prior_scale(self, unit: float) -> float:
        if self.collinear:
            return rounded(5 * unit / (3 * self.own), 3)
        return rounded(5 * unit / self.rms)


def measure(frame: Frame, columns: Sequence[Column]) -> list[Size]:
    """Over the complete rows. A column of zeros has an RMS of 0.

    A long table is folded into a short one with random signs, which keeps exact dependencies and
    nearly keeps lengths and angles.
    """
    height = min(frame.n_rows, _SKETCH_ROWS)
    sketch = np.zeros((height, len(columns)), order="F")
    sums, squares = np.zeros(len(columns)), np.zeros(len(columns))
    random = np.random.default_rng(0) if frame.n_rows > height else None
    for start in range(0, frame.n_rows, height):
        rows = slice(start, start + height)
        counted = frame.counted[rows].astype(float)
        signs = counted * (random.integers(0, 2, len(counted)) * 2.0 - 1.0) if random else counted
        for at, column in enumerate(columns):
            values = frame.product(column.parts, rows) * signs
            with np.errstate(over="ignore", invalid="ignore"):
                sketch[: len(values), at] += values
                sums[at] += np.einsum("i,i", values, signs)
                squares[at] += np.einsum("i,i", values, values)
    count = int(frame.counted.sum())
    rms = np.sqrt(squares / count)
    for column, size, values in zip(columns, rms, sketch.T, strict=True):
        if column.parts and values.any():
            check_size(frame, column.parts[0].variable, column.label, size)
    sds = np.sqrt(np.maximum(np.square(rms) - np.square(sums / count), 0.0))
    shares = np.ones(len(columns))
    shares[rms > 0] = _unexplained(sketch[:, rms > 0])
    return [
        Size(float(size), float(sd), float(size * (share or 1.0)), not share)
        for size, sd, share in zip(rms, sds, shares, strict=True)
    ]


def _unexplained(matrix: np.ndarray) -> np.ndarray:
    """For each column, the share of its length that the others leave; 0 if it is aliased."""
    width = matrix.shape[1]
    if width < 2:
        return np.ones(width)
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), _SMALLEST)
    _, singular, directions = np.linalg.svd(np.linalg.qr(matrix, mode="r"))
    rank = int((singular > _ALIASED).sum())
    variances = np.square(directions[:rank] / singular[:rank, None]).sum(axis=0)
    aliased = np.square(directions[rank:]).sum(axis=0) > 1e-10
    return np.where(aliased, 0.0, 1 / np.sqrt(np.maximum(variances, 1.0)))
