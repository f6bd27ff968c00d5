"""Polynomial and spline bases and factor contrasts, equal to R's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qvrc.data.transforms.values import Unsuitable


def learn_polynomials(x: np.ndarray, degree: int) -> dict[str, list[float]]:
    """The three-term recurrence of the polynomials that are orthogonal over `x`."""
    if len(np.unique(x[:10_000])) <= degree and len(np.unique(x)) <= degree:
        raise Unsuitable(f"degree {degree} needs more than {degree} distinct values")
    centre = float(x.mean())
    x = x - centre
    alpha, norm2 = [], [float(len(x))]
    before, current = np.zeros(()), np.ones_like(x)
    for order in range(degree):
        shift = float(np.sum(x * current * current)) / norm2[-1]
        ratio = norm2[-1] / norm2[-2] if order else 0.0
        before, current = current, (x - shift) * current - ratio * before
        alpha.append(shift + centre)
        norm2.append(float(np.sum(current * current)))
        if not 0 < norm2[-1] < np.inf:
            raise Unsuitable(f"degree {degree} is too high for these values")
    return {"alpha": alpha, "norm2": norm2}


def polynomials(x: np.ndarray, alpha: Sequence[float], norm2: Sequence[float]) -> np.ndarray:
    basis = np.empty((len(x), len(alpha)), order="F")
    before, current = np.zeros(()), np.ones(())
    for order, shift in enumerate(alpha):
        ratio = norm2[order] / norm2[order - 1] if order else 0.0
        before, current = current, (x - shift) * current - ratio * before
        basis[:, order] = current / np.sqrt(norm2[order + 1])
    return basis


def _b_splines(knots: Sequence[float], degree: int) -> Callable[..., np.ndarray]:
    """Every B-spline on these knots, the two boundary knots included."""
    from scipy.interpolate import BSpline

    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(padded) - degree - 1), degree)


def b_spline(x: np.ndarray, knots: Sequence[float], degree: int, intercept: bool) -> np.ndarray:
    return _b_splines(knots, degree)(x)[:, 0 if intercept else 1 :]


def natural_spline(x: np.ndarray, knots: Sequence[float], intercept: bool) -> np.ndarray:
    """Cubic splines with no curvature at the boundary knots, and straight beyond them."""
    splines, first = _b_splines(knots, 3), 0 if intercept else 1
    inside = np.clip(x, knots[0], knots[-1])
    basis = splines(inside) + (x - inside)[:, None] * splines(inside, nu=1)
    curvature = splines([knots[0], knots[-1]], nu=2)[:, first:] + 0.0  # no negative zeros
    return basis[:, first:] @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]


@dataclass(frozen=True)
class Contrast:
    """`column(n, j)` codes `n` levels in the `j`th of `n - 1` columns; `suffix(j)` labels it."""

    column: Callable[[int, int], np.ndarray]
    suffix: Callable[[int], str] = lambda j: str(j + 1)


def _sum(n: int, j: int) -> np.ndarray:
    return 1.0 * (np.arange(n) == j) - (np.arange(n) == n - 1)


def _helmert(n: int, j: int) -> np.ndarray:
    return (j + 1.0) * (np.arange(n) == j + 1) - (np.arange(n) <= j)


def _polynomial(n: int, j: int) -> np.ndarray:
    if n > 30:
        hint = "use it as a number, or choose another coding with --contrasts"
        raise Unsuitable(f"polynomial contrasts take at most 30 levels, and this has {n}", hint)
    scores = np.arange(n, dtype=float)
    return polynomials(scores, **learn_polynomials(scores, j + 1))[:, j]


# Treatment coding needs no record: its columns are the indicators of the levels after the first.
TREATMENT = "treatment"
CONTRASTS = {
    "sum": Contrast(_sum),
    "helmert": Contrast(_helmert),
    "poly": Contrast(_polynomial, lambda j: (".L", ".Q", ".C")[j] if j < 3 else f"^{j + 1}"),
}
CONTRAST_NAMES = (TREATMENT, *CONTRASTS)
