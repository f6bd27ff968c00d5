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


def _probability(
    name: str,
    inverse: Callable[[Expr], Expr],
    forward: Callable[[float], float],
    logs: Callable[[Expr], tuple[Expr, Expr]],
) -> Link:
    """`logs` gives the logs of the probability and of its complement."""

    def identities(p: Expr, eta: Expr) -> dict[Expr, Expr]:
        return dict(zip((call("log", p), call("log1p", -p)), logs(eta), strict=True))

    return Link(name, inverse, forward, (0.0, 1.0), identities)


def _normal_tail(x: Expr) -> Expr:
    return 0.5 * call("erfc", x / call("sqrt", 2.0))


def _cloglog(eta: Expr) -> Expr:
    return -call("expm1", -call("exp", eta))


IDENTITY = Link("identity", lambda eta: eta, float)
LOG = Link(
    "log",
    lambda eta: call("exp", eta),
    math.log,
    (0.0, math.inf),
    lambda value, eta: {call("log", value): eta},
)
LOGIT = _probability(
    "logit",
    lambda eta: call("sigmoid", eta),
    lambda p: math.log(p / (1 - p)),
    lambda eta: (call("logsigmoid", eta), call("logsigmoid", -eta)),
)
PROBIT = _probability(
    "probit",
    lambda eta: _normal_tail(-eta),
    NormalDist().inv_cdf,
    lambda eta: (call("log", _normal_tail(-eta)), call("log", _normal_tail(eta))),
)
CLOGLOG = _probability(
    "cloglog",
    _cloglog,
    lambda p: math.log(-math.log1p(-p)),
    lambda eta: (call("log", _cloglog(eta)), -call("exp", eta)),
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
