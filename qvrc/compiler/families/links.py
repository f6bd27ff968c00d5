"""Links: how a linear predictor becomes a parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

from qvrc.qvr.tree import Expr, call


@dataclass(frozen=True)
class Link:
    """`inverse` builds the parameter from the predictor, and `forward` is the link on a number.

    The parameter lies within `bounds`. `identities(parameter, predictor)` maps expressions in the
    parameter to equal ones in the predictor that stay finite in the tails.
    """

    name: str
    inverse: Callable[[Expr], Expr]
    forward: Callable[[float], float]
    bounds: tuple[float, float] = (-math.inf, math.inf)
    identities: Callable[[Expr, Expr], dict[Expr, Expr]] = lambda parameter, predictor: {}


def _normal_tail(x: Expr) -> Expr:
    return 0.5 * call("erfc", x / call("sqrt", 2.0))


IDENTITY = Link("identity", lambda eta: eta, float)
LOG = Link(
    "log",
    lambda eta: call("exp", eta),
    math.log,
    (0.0, math.inf),
    lambda value, eta: {call("log", value): eta},
)
LOGIT = Link(
    "logit",
    lambda eta: call("sigmoid", eta),
    lambda p: math.log(p / (1 - p)),
    (0.0, 1.0),
    lambda p, eta: {
        call("log", p): call("logsigmoid", eta),
        call("log1p", -p): call("logsigmoid", -eta),
        call("log", p) - call("log1p", -p): eta,
    },
)
PROBIT = Link(
    "probit",
    lambda eta: _normal_tail(-eta),
    NormalDist().inv_cdf,
    (0.0, 1.0),
    lambda p, eta: {call("log1p", -p): call("log", _normal_tail(eta))},
)
CLOGLOG = Link(
    "cloglog",
    lambda eta: -call("expm1", -call("exp", eta)),
    lambda p: math.log(-math.log1p(-p)),
    (0.0, 1.0),
    lambda p, eta: {call("log1p", -p): -call("exp", eta)},
)
TANH = Link(
    "tanh",
    lambda eta: call("tanh", eta),
    math.atanh,
    (-1.0, 1.0),
    lambda rho, eta: {call("sqrt", 1.0 - call("square", rho)): 1.0 / call("cosh", eta)},
)
# With predictors, degrees of freedom stay above 2, as in drmTMB. Constant ones are just positive.
LOG_MINUS_TWO = Link(
    "log(nu - 2)", lambda eta: 2.0 + call("exp", eta), lambda nu: math.log(nu - 2), LOG.bounds
)
PROBABILITY_LINKS = (LOGIT, PROBIT, CLOGLOG)
