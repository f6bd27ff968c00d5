"""Log densities as QVR expressions, for the score that weights or masks a row.

Each takes the observed values and the distribution's arguments by keyword.
"""

import math
from collections.abc import Callable

from qvrc.qvr.tree import Argument, Distribution, Expr, Name, Number, call

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _log(x: Expr) -> Expr:
    return call("log", x)


def _log_complement(p: Expr) -> Expr:
    return call("log1p", -p)


def _lgamma(x: Expr) -> Expr:
    return call("lgamma", x)


def _log_beta(a: Expr, b: Expr) -> Expr:
    return _lgamma(a) + _lgamma(b) - _lgamma(a + b)


def _log_choose(n: Expr, k: Expr) -> Expr:
    return _lgamma(n + 1.0) - _lgamma(k + 1.0) - _lgamma(n - k + 1.0)


def _normal(y: Expr, loc: Expr, scale: Expr) -> Expr:
    return -0.5 * call("square", (y - loc) / scale) - _log(scale) - _LOG_ROOT_TWO_PI


def _student(y: Expr, df: Expr, loc: Expr, scale: Expr) -> Expr:
    constant = _lgamma(0.5 * df + 0.5) - _lgamma(0.5 * df) - 0.5 * _log(df * math.pi) - _log(scale)
    return constant - (0.5 * df + 0.5) * call("log1p", call("square", (y - loc) / scale) / df)


def _gamma(y: Expr, concentration: Expr, rate: Expr) -> Expr:
    kernel = (concentration - 1.0) * _log(y) - rate * y
    return kernel + concentration * _log(rate) - _lgamma(concentration)


def _beta(y: Expr, concentration1: Expr, concentration0: Expr) -> Expr:
    kernel = (concentration1 - 1.0) * _log(y) + (concentration0 - 1.0) * _log_complement(y)
    return kernel - _log_beta(concentration1, concentration0)


def _zero_one_beta(y: Expr, mu: Expr, phi: Expr, zoi: Expr, coi: Expr) -> Expr:
    within = call("sign", y * (1.0 - y))
    interior = _beta(within * y + 0.5 * (1.0 - within), mu * phi, (1.0 - mu) * phi)
    ends = _log(zoi) + y * _log(coi) + (1.0 - y) * _log_complement(coi)
    return within * (_log_complement(zoi) + interior) + (1.0 - within) * ends


def _binomial(y: Expr, total_count: Expr, probs: Expr) -> Expr:
    kernel = y * _log(probs) + (total_count - y) * _log_complement(probs)
    return kernel + _log_choose(total_count, y)


def _beta_binomial(y: Expr, total_count: Expr, concentration1: Expr, concentration0: Expr) -> Expr:
    updated = _log_beta(concentration1 + y, concentration0 + total_count - y)
    return updated - _log_beta(concentration1, concentration0) + _log_choose(total_count, y)


def _poisson(y: Expr, rate: Expr) -> Expr:
    return y * _log(rate) - rate - _lgamma(y + 1.0)


def _inflated_poisson(y: Expr, zero_prob: Expr, rate: Expr) -> Expr:
    odds = _log(zero_prob) - _log_complement(zero_prob) + rate
    at_zero = (1.0 - call("sign", y)) * call("softplus", odds)
    return _poisson(y, rate) + _log_complement(zero_prob) + at_zero


def _hurdle_poisson(y: Expr, zero_prob: Expr, rate: Expr) -> Expr:
    above = _poisson(y, rate) + _log_complement(zero_prob) - _log(-call("expm1", -rate))
    return call("sign", y) * above + (1.0 - call("sign", y)) * _log(zero_prob)


def _negative_binomial(y: Expr, total_count: Expr, probs: Expr) -> Expr:
    ways = _lgamma(y + total_count) - _lgamma(total_count) - _lgamma(y + 1.0)
    return ways + y * _log(probs) + total_count * _log_complement(probs)


def _weibull(y: Expr, scale: Expr, concentration: Expr) -> Expr:
    power = concentration * _log(y / scale)
    return _log(concentration / y) + power - call("exp", power)


def _standardised(log_density: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    return lambda y, loc, scale: log_density((y - loc) / scale) - _log(scale)


ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "Normal": _normal,
    "LogNormal": lambda y, loc, scale: _normal(_log(y), loc, scale) - _log(y),
    "StudentT": _student,
    "Cauchy": _standardised(lambda z: -call("log1p", call("square", z)) - math.log(math.pi)),
    "Laplace": _standardised(lambda z: -call("abs", z) - math.log(2)),
    "Logistic": _standardised(lambda z: call("logsigmoid", z) + call("logsigmoid", -z)),
    "Gumbel": _standardised(lambda z: -z - call("exp", -z)),
    "Gamma": _gamma,
    "Exponential": lambda y, rate: _log(rate) - rate * y,
    "Weibull": _weibull,
    "Beta": _beta,
    "ZeroOneInflatedBeta": _zero_one_beta,
    "Binomial": _binomial,
    "BetaBinomial": _beta_binomial,
    "Poisson": _poisson,
    "ZeroInflatedPoisson": _inflated_poisson,
    "HurdlePoisson": _hurdle_poisson,
    "NegativeBinomial": _negative_binomial,
}


def as_numbers(law: Distribution) -> Distribution:
    """The same law with outcomes that a score can compute with: a Bernoulli's are truth values."""
    if law.family != "Bernoulli":
        return law
    return Distribution("Binomial", (Argument("total_count", Number(1.0)), *law.arguments))


def _categorical(i: Name, y: Name, logits: Name) -> Expr:
    return logits.at(i, y.at(i)) - call("logsumexp", logits.at(i))


def _mixture(i: Name, y: Name, weights: Name, loc: Name, scale: Name) -> Expr:
    return call("logsumexp", _log(weights) + _normal(y.at(i), loc.at(i), scale))


# Those with a vector for each row take that row first.
BY_ROW: dict[str, Callable[..., Expr]] = {"Categorical": _categorical, "MixtureNormal": _mixture}
