"""QVR's distributions as NumPyro's."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.scipy.special import xlog1py, xlogy
from numpyro import distributions as dist


class _HurdlePoisson(dist.Distribution):
    support = dist.constraints.nonnegative_integer

    def __init__(self, zero_prob: Any, rate: Any) -> None:
        self.zero_prob, self.rate = zero_prob, rate
        super().__init__(jnp.broadcast_shapes(jnp.shape(zero_prob), jnp.shape(rate)))

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        positive = dist.Poisson(self.rate).log_prob(value) - jnp.log(-jnp.expm1(-self.rate))
        zero = jnp.where(value == 0, 1.0, 0.0)
        return (
            xlogy(zero, self.zero_prob) + xlog1py(1 - zero, -self.zero_prob) + (1 - zero) * positive
        )


class _ZeroOneInflatedBeta(dist.Distribution):
    """P(0) = zoi (1 - coi) and P(1) = zoi coi; otherwise a beta with mean mu and precision phi."""

    support = dist.constraints.unit_interval

    def __init__(self, mu: Any, phi: Any, zoi: Any, coi: Any) -> None:
        self.beta, self.zoi, self.coi = dist.Beta(mu * phi, (1 - mu) * phi), zoi, coi
        super().__init__(jnp.broadcast_shapes(*map(jnp.shape, (mu, phi, zoi, coi))))

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        zero, one = jnp.where(value == 0, 1.0, 0.0), jnp.where(value == 1, 1.0, 0.0)
        inside = 1 - zero - one
        between = inside * self.beta.log_prob(jnp.where(inside, value, 0.5))
        ends = xlogy(zero + one, self.zoi) + xlogy(one, self.coi) + xlog1py(zero, -self.coi)
        return ends + xlog1py(inside, -self.zoi) + between


class _Uniform(dist.Uniform):
    """NumPyro's density ignores the bounds, which may here be latent."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return _within(value, self.low, self.high, super().log_prob(value))


def _within(value: Any, low: Any, high: Any, log_prob: Any) -> Any:
    return jnp.where((value >= low) & (value <= high), log_prob, -jnp.inf)


class _TruncatedNormal(dist.TwoSidedTruncatedDistribution):
    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return _within(value, self.low, self.high, super().log_prob(value))


def _mixture(weights: Any, loc: Any, scale: Any) -> Any:
    weights, loc, scale = jnp.broadcast_arrays(weights, loc, scale)
    return dist.MixtureSameFamily(_categorical(weights), dist.Normal(loc, scale))


def _categorical(probs: Any = None, logits: Any = None) -> Any:
    return dist.CategoricalLogits(jnp.log(probs) if logits is None else logits)


# Keywords are those of the signatures.
_BUILDERS: dict[str, Callable[..., Any]] = {
    "HalfStudentT": lambda df, scale: dist.FoldedDistribution(dist.StudentT(df, 0.0, scale)),
    "Uniform": _Uniform,
    "TruncatedNormal": lambda mu, sigma, low, high: _TruncatedNormal(
        dist.Normal(mu, sigma), low, high
    ),
    "ZeroInflatedPoisson": lambda zero_prob, rate: dist.ZeroInflatedPoisson(zero_prob, rate),
    "HurdlePoisson": _HurdlePoisson,
    "NegativeBinomial": dist.NegativeBinomialProbs,
    "ZeroOneInflatedBeta": _ZeroOneInflatedBeta,
    "Categorical": _categorical,
    "MixtureNormal": _mixture,
}


def build(name: str, arguments: dict[str, Any], shape: tuple[int, ...]) -> Any:
    """The distribution of a site whose value has this shape."""
    reals = {key: jnp.asarray(value, float) for key, value in arguments.items()}
    with dist.distribution.validation_enabled(False):
        if name == "LKJCholesky":
            return dist.LKJCholesky(shape[-1], **reals)
        return (_BUILDERS.get(name) or getattr(dist, name))(**reals)


def log_prob(name: str, value: Any, arguments: dict[str, Any]) -> Any:
    if name == "LKJCholesky" and value.shape[-1] == 1:
        return jnp.zeros(())
    distribution = build(name, arguments, jnp.shape(value))
    indexed = name in ("Categorical", "OrderedLogistic")
    return distribution.log_prob(jnp.asarray(value).astype(int if indexed else float))
