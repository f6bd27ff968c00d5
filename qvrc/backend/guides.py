"""NumPyro's Gaussian guides, each as a small step away from the approximation found so far.

A `Frame` holds that approximation, and the guide lives in coordinates where it is standard normal.
One learning rate therefore suits posteriors of any scale, and steps are measured in its SDs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from qvrc.errors import QvrcError

MOST_FULL_RANK = 2000
_DEFAULT_FULL_RANK, _RANK = 100, 8


class Frame(NamedTuple):
    loc: Any
    scale: Any  # a vector, or a lower triangular matrix

    def outward(self, points: Any) -> Any:
        return self.loc + (points @ self.scale.T if self.scale.ndim == 2 else points * self.scale)


class Step(NamedTuple):
    """What the optimiser moves. Zeros are the standard normal."""

    loc: Any
    log_scale: Any
    mixing: Any  # coordinates by columns

    @property
    def factor(self) -> Any:
        """Scaled, so that the noise in a row does not grow with its length."""
        return self.mixing / math.sqrt(max(self.mixing.shape[1], 1))


@dataclass(frozen=True)
class Guide:
    name: str
    numpyro: str  # the class in numpyro.infer.autoguide
    columns: Callable[[int], int]  # of `Step.mixing`, for a number of coordinates
    params: Callable[[Step], dict[str, Any]]  # NumPyro's, other than the mean
    full_rank: bool = False

    def law(self, step: Step) -> Any:
        from numpyro import infer  # the package first: another thread may be importing it

        guide = getattr(infer.autoguide, self.numpyro)(None)
        law = guide.get_posterior({"auto_loc": step.loc} | self.params(step))
        return law if law.event_shape else law.to_event(1)

    def start(self, loc: np.ndarray, scale: float, rng: np.random.Generator) -> tuple[Frame, Step]:
        size = len(loc)
        frame = Frame(loc, scale * (np.eye(size) if self.full_rank else np.ones(size)))
        mixing = rng.normal(0, 0.1 / math.sqrt(size), (size, self.columns(size)))  # 0 is a saddle
        return frame, Step(np.zeros(size), np.zeros(size), mixing)

    def absorb(self, frame: Frame, step: Step) -> tuple[Frame, Step]:
        """The same law, with all that the frame can hold moved into it."""
        zeros, scale = np.zeros_like(step.loc), np.exp(step.log_scale)
        if not self.full_rank:  # NumPyro's low-rank factor is relative to the scale, so it stays
            return Frame(frame.outward(step.loc), frame.scale * scale), Step(zeros, zeros, step[2])
        inner = _triangle(step, np)
        return Frame(frame.outward(step.loc), frame.scale @ inner), Step(zeros, zeros, 0 * inner)

    def draw(self, frame: Frame, step: Step, count: int, rng: np.random.Generator) -> np.ndarray:
        """Of a law that has just been absorbed."""
        points = rng.standard_normal((count, len(frame.loc)))
        if not self.full_rank:
            points += rng.standard_normal((count, step.mixing.shape[1])) @ step.factor.T
        return np.asarray(frame.outward(points))


def _triangle(step: Step, xp: Any = jnp) -> Any:
    return xp.exp(step.log_scale)[:, None] * (xp.eye(len(step.loc)) + xp.tril(step.factor, -1))


def _diagonal(step: Step) -> dict[str, Any]:
    return {"auto_scale": jnp.exp(step.log_scale)}


GUIDES = {
    guide.name: guide
    for guide in (
        Guide("normal", "AutoDiagonalNormal", lambda _: 0, _diagonal),
        Guide(
            "lowrank",
            "AutoLowRankMultivariateNormal",
            lambda size: min(size, _RANK),
            lambda step: _diagonal(step) | {"auto_cov_factor": step.factor},
        ),
        Guide(
            "multivariate",
            "AutoMultivariateNormal",
            lambda size: size,
            lambda step: {"auto_scale_tril": _triangle(step)},
            full_rank=True,
        ),
    )
}


def choose_guide(name: str, size: int) -> Guide:
    if name == "auto":
        name = "multivariate" if size <= _DEFAULT_FULL_RANK else "lowrank"
    if GUIDES[name].full_rank and size > MOST_FULL_RANK:
        message = f"the guide '{name}' takes {MOST_FULL_RANK:,} coordinates, and this has {size:,}"
        raise QvrcError(message, hint="choose the guide 'lowrank'")
    return GUIDES[name]
