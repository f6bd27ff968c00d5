"""The families that come with qvrc."""

from dataclasses import replace

import numpy as np

from qvrc.compiler import pilot
from qvrc.compiler.families import categories, mixture
from qvrc.compiler.families.links import (
    IDENTITY,
    LOG,
    LOG_MINUS_TWO,
    LOGIT,
    PROBABILITY_LINKS,
    TANH,
)
from qvrc.compiler.families.record import Family, Parameter
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Distribution, Expr, call, distribution

_HALF_CAUCHY = distribution("HalfCauchy", scale=2.0)
_GAMMA = distribution("Gamma", concentration=2.0, rate=2.0)
_BETA = distribution("Beta", concentration1=2.0, concentration0=2.0)

_LOCATION = Parameter("mu", IDENTITY, in_response_units=True)
_RATE, _PROPORTION = Parameter("mu", LOG), Parameter("mu", LOGIT)
_SIGMA = Parameter("sigma", LOG, _HALF_CAUCHY, in_response_units=True)
_NU = Parameter("nu", LOG_MINUS_TWO, distribution("Gamma", concentration=2.0, rate=0.1))
_PHI = Parameter("phi", LOG, _HALF_CAUCHY, is_precision=True)
_SHAPE = Parameter("shape", LOG, _GAMMA, is_precision=True, estimate=pilot.gamma_shape)
_DISP = Parameter("disp", LOG, _GAMMA, is_precision=True, estimate=pilot.count_dispersion)
_POSITIVE_DISP = replace(_DISP, estimate=pilot.positive_count_dispersion)
_ZI, _HU, _ZOI, _COI = (Parameter(name, LOGIT, _BETA) for name in ("zi", "hu", "zoi", "coi"))


def _beta(mu: Expr, phi: Expr) -> dict[str, Expr]:
    return {"concentration1": mu * phi, "concentration0": (1.0 - mu) * phi}


def _negative_binomial(mu: Expr, disp: Expr, **others: Expr) -> Distribution:
    return distribution("NegativeBinomial", total_count=disp, probs=mu / (mu + disp))


def _log_zero(mu: Expr, disp: Expr) -> Expr:
    """The log of a negative binomial's mass at zero."""
    return -_minus_log_zero(mu, disp)


def _minus_log_zero(mu: Expr, disp: Expr) -> Expr:
    return disp * call("log1p", mu / disp)


def _nonzero(log_zero: Expr) -> Expr:
    return -call("expm1", log_zero)


def _inflation(y: Expr, mu: Expr, disp: Expr, zi: Expr) -> Expr:
    odds = call("log", zi) - call("log1p", -zi) + _minus_log_zero(mu, disp)
    return call("log1p", -zi) + (1.0 - call("sign", y)) * call("softplus", odds)


def _hurdle(y: Expr, mu: Expr, disp: Expr, hu: Expr) -> Expr:
    at_zero = call("log", hu) + _minus_log_zero(mu, disp)
    above = call("log1p", -hu) - call("log", _nonzero(_log_zero(mu, disp)))
    return (1.0 - call("sign", y)) * at_zero + call("sign", y) * above


def _bivariate(
    y1: Expr, mu1: Expr, mu2: Expr, sigma1: Expr, sigma2: Expr, rho12: Expr
) -> tuple[Distribution, Distribution]:
    """The first response, and the second given the first."""
    loc = mu2 + rho12 * sigma2 * (y1 - mu1) / sigma1
    scale = sigma2 * call("sqrt", 1.0 - call("square", rho12))
    first = distribution("Normal", loc=mu1, scale=sigma1)
    return first, distribution("Normal", loc=loc, scale=scale)


_CONTINUOUS = (
    Family(
        "gaussian",
        Support.REAL,
        (_LOCATION, _SIGMA),
        lambda mu, sigma: distribution("Normal", loc=mu, scale=sigma),
        links=(IDENTITY, LOG),
        aliases=("normal",),
        normal_residual=True,
        known_variance=True,
        variants={"mu1": "bivariate_gaussian"},
    ),
    Family(
        "student_t",
        Support.REAL,
        (_LOCATION, _NU, _SIGMA),
        lambda mu, nu, sigma: distribution("StudentT", df=nu, loc=mu, scale=sigma),
        links=(IDENTITY, LOG),
        aliases=("student", "t", "t_family"),
    ),
    Family(
        "lognormal",
        Support.POSITIVE,
        (_LOCATION, _SIGMA),
        lambda mu, sigma: distribution("LogNormal", loc=mu, scale=sigma),
        mean=lambda mu, sigma: call("exp", mu + 0.5 * call("square", sigma)),
        scale=np.log,
        normal_residual=True,
    ),
    Family(
        "gamma",
        Support.POSITIVE,
        (_RATE, _SHAPE),
        lambda mu, shape: distribution("Gamma", concentration=shape, rate=shape / mu),
    ),
    Family(
        "beta",
        Support.UNIT,
        (_PROPORTION, _PHI),
        lambda mu, phi: distribution("Beta", **_beta(mu, phi)),
        links=PROBABILITY_LINKS,
        aliases=("beta_family",),
    ),
    Family(
        "zero_one_inflated_beta",
        Support.PROBABILITY,
        (_PROPORTION, _PHI, _ZOI, _COI),
        lambda **parameters: distribution("ZeroOneInflatedBeta", **parameters),
        mean=lambda mu, phi, zoi, coi: zoi * coi + (1.0 - zoi) * mu,
        links=PROBABILITY_LINKS,
        aliases=("zero_one_beta",),
    ),
    Family(
        "mixture",
        Support.REAL,
        (_LOCATION,),
        mixture.likelihood,
        mean=mixture.mean,
        options=("mixture_components",),
        prepare=mixture.prepare,
    ),
    Family(
        "bivariate_gaussian",
        Support.REAL,
        (
            *(replace(_LOCATION, name=f"mu{at + 1}", response=at) for at in (0, 1)),
            *(replace(_SIGMA, name=f"sigma{at + 1}", response=at) for at in (0, 1)),
            Parameter("rho12", TANH, distribution("Uniform", low=-1.0, high=1.0)),
        ),
        _bivariate,
        aliases=("biv_gaussian",),
        responses=2,
        normal_residual=True,
    ),
)

_COUNTS = (
    Family(
        "poisson",
        Support.COUNT,
        (_RATE,),
        lambda mu: distribution("Poisson", rate=mu),
        variants={"zi": "zero_inflated_poisson", "hu": "hurdle_poisson"},
    ),
    Family(
        "zero_inflated_poisson",
        Support.COUNT,
        (_RATE, _ZI),
        lambda mu, zi: distribution("ZeroInflatedPoisson", zero_prob=zi, rate=mu),
        mean=lambda mu, zi: (1.0 - zi) * mu,
        aliases=("zip",),
    ),
    Family(
        "hurdle_poisson",
        Support.COUNT,
        (_RATE, replace(_ZI, aliases=("hu",))),
        lambda mu, zi: distribution("HurdlePoisson", zero_prob=zi, rate=mu),
        mean=lambda mu, zi: (1.0 - zi) * mu / _nonzero(-mu),
    ),
    Family(
        "negative_binomial",
        Support.COUNT,
        (_RATE, _DISP),
        _negative_binomial,
        aliases=("negbinomial", "nbinom2", "negbinomial2", "negbin", "nb"),
        variants={"zi": "zero_inflated_negative_binomial", "hu": "hurdle_negative_binomial"},
    ),
    Family(
        "zero_inflated_negative_binomial",
        Support.COUNT,
        (_RATE, _POSITIVE_DISP, _ZI),
        _negative_binomial,
        correction=_inflation,
        mean=lambda mu, disp, zi: (1.0 - zi) * mu,
        aliases=("zero_inflated_negbinomial", "zinb"),
    ),
    Family(
        "hurdle_negative_binomial",
        Support.COUNT,
        (_RATE, _POSITIVE_DISP, _HU),
        _negative_binomial,
        correction=_hurdle,
        mean=lambda mu, disp, hu: (1.0 - hu) * mu / _nonzero(_log_zero(mu, disp)),
        aliases=("hurdle_negbinomial",),
    ),
    Family(
        "truncated_negative_binomial",
        Support.COUNT,
        (_RATE, _DISP),
        _negative_binomial,
        correction=lambda y, mu, disp: -call("log", _nonzero(_log_zero(mu, disp))),
        mean=lambda mu, disp: mu / _nonzero(_log_zero(mu, disp)),
        aliases=("truncated_nbinom2", "truncated_negbinomial2"),
        least=1,
        variants={"hu": "hurdle_negative_binomial"},
    ),
)

_CHOICES = (
    Family(
        "bernoulli",
        Support.BINARY,
        (_PROPORTION,),
        lambda mu: distribution("Bernoulli", probs=mu),
        links=PROBABILITY_LINKS,
    ),
    Family(
        "binomial",
        Support.TRIALS,
        (_PROPORTION,),
        lambda mu, trials: distribution("Binomial", total_count=trials, probs=mu),
        mean=lambda mu, trials: trials * mu,
        links=PROBABILITY_LINKS,
        options=("binomial_trials",),
    ),
    Family(
        "beta_binomial",
        Support.TRIALS,
        (_PROPORTION, _PHI),
        lambda mu, phi, trials: distribution("BetaBinomial", total_count=trials, **_beta(mu, phi)),
        mean=lambda mu, phi, trials: trials * mu,
        links=PROBABILITY_LINKS,
        options=("binomial_trials",),
    ),
    Family(
        "categorical",
        Support.CATEGORY,
        (Parameter("mu", IDENTITY),),
        categories.likelihood,
        links=(LOGIT,),
        aliases=("multinom",),
        per_category=True,
        prepare=categories.prepare_nominal,
    ),
    Family(
        "cumulative",
        Support.CATEGORY,
        (Parameter("mu", IDENTITY),),
        categories.likelihood,
        links=PROBABILITY_LINKS,
        aliases=("cumulative_logit", "ordinal", "ordered_logistic"),
        ordered=True,
        options=("thresholds_by",),
        prepare=categories.prepare_ordinal,
    ),
)

BUILT_IN = _CONTINUOUS + _COUNTS + _CHOICES
# Families of brms, glmmTMB and drmTMB that qvrc lacks, to be refused by name.
UNSUPPORTED = """skew_normal tweedie biv_lognormal biv_student nbinom1 exgaussian shifted_lognormal
    inverse.gaussian weibull exponential von_mises sratio cratio acat dirichlet multinomial
    quasipoisson quasibinomial hurdle_gamma hurdle_lognormal zero_inflated_beta
    zero_inflated_binomial truncated_poisson wiener cox"""
