"""The distributions and functions that qvrc runs: one record each."""

from dataclasses import dataclass
from enum import Enum


class Support(Enum):
    """A set of values; each member's value describes it in messages."""

    REAL = "a real number"
    POSITIVE = "positive"
    NONNEGATIVE = "zero or more"
    UNIT = "strictly between 0 and 1"
    PROBABILITY = "from 0 to 1"
    INTERVAL = "between low and high"
    BINARY = "0 or 1"
    COUNT = "a whole number, zero or more"
    TRIALS = "a whole number from 0 to total_count"
    CATEGORY = "a category's index, from 0"
    CHOLESKY = "the Cholesky factor of a correlation matrix"

    @property
    def discrete(self) -> bool:
        return self in (Support.BINARY, Support.COUNT, Support.TRIALS, Support.CATEGORY)


@dataclass(frozen=True)
class Signature:
    """A distribution. `parameters` are in positional order.

    Those in `vectors` have one more, last, axis. Of those in `one_of`, exactly one is given.
    """

    name: str
    support: Support
    parameters: dict[str, Support]
    vectors: tuple[str, ...] = ()
    one_of: tuple[str, ...] = ()


_REAL, _POSITIVE, _PROBABILITY = Support.REAL, Support.POSITIVE, Support.PROBABILITY
_LOCATION_SCALE = {"loc": _REAL, "scale": _POSITIVE}
_GAMMA = {"concentration": _POSITIVE, "rate": _POSITIVE}
_BETA = {"concentration1": _POSITIVE, "concentration0": _POSITIVE}
_BOUNDS = {"low": _REAL, "high": _REAL}
_ZERO_POISSON = {"zero_prob": _PROBABILITY, "rate": _POSITIVE}

DISTRIBUTIONS = {
    signature.name: signature
    for signature in (
        Signature("Normal", _REAL, _LOCATION_SCALE),
        Signature("LogNormal", _POSITIVE, _LOCATION_SCALE),
        Signature("Cauchy", _REAL, _LOCATION_SCALE),
        Signature("Laplace", _REAL, _LOCATION_SCALE),
        Signature("Gumbel", _REAL, _LOCATION_SCALE),
        Signature("Logistic", _REAL, _LOCATION_SCALE),
        Signature("StudentT", _REAL, {"df": _POSITIVE} | _LOCATION_SCALE),
        Signature("HalfNormal", Support.NONNEGATIVE, {"scale": _POSITIVE}),
        Signature("HalfCauchy", Support.NONNEGATIVE, {"scale": _POSITIVE}),
        Signature("HalfStudentT", Support.NONNEGATIVE, {"df": _POSITIVE, "scale": _POSITIVE}),
        Signature("Exponential", Support.NONNEGATIVE, {"rate": _POSITIVE}),
        Signature("Chi2", _POSITIVE, {"df": _POSITIVE}),
        Signature("Gamma", _POSITIVE, _GAMMA),
        Signature("InverseGamma", _POSITIVE, _GAMMA),
        Signature("Weibull", _POSITIVE, {"scale": _POSITIVE, "concentration": _POSITIVE}),
        Signature("Beta", Support.UNIT, _BETA),
        Signature("Uniform", Support.INTERVAL, _BOUNDS),
        Signature("TruncatedNormal", Support.INTERVAL, {"mu": _REAL, "sigma": _POSITIVE} | _BOUNDS),
        Signature("LKJCholesky", Support.CHOLESKY, {"concentration": _POSITIVE}),
        Signature("Bernoulli", Support.BINARY, {"probs": _PROBABILITY}),
        Signature("Poisson", Support.COUNT, {"rate": Support.NONNEGATIVE}),
        Signature("ZeroInflatedPoisson", Support.COUNT, _ZERO_POISSON),
        Signature("HurdlePoisson", Support.COUNT, _ZERO_POISSON),
        Signature(
            "Binomial", Support.TRIALS, {"total_count": Support.COUNT, "probs": _PROBABILITY}
        ),
        Signature("BetaBinomial", Support.TRIALS, {"total_count": Support.COUNT} | _BETA),
        Signature(
            "NegativeBinomial", Support.COUNT, {"total_count": _POSITIVE, "probs": _PROBABILITY}
        ),
        Signature(
            "ZeroOneInflatedBeta",
            _PROBABILITY,
            {"mu": Support.UNIT, "phi": _POSITIVE, "zoi": _PROBABILITY, "coi": _PROBABILITY},
        ),
        Signature(
            "Categorical",
            Support.CATEGORY,
            {"probs": _PROBABILITY, "logits": _REAL},
            vectors=("probs", "logits"),
            one_of=("probs", "logits"),
        ),
        Signature(
            "OrderedLogistic",
            Support.CATEGORY,
            {"predictor": _REAL, "cutpoints": _REAL},
            vectors=("cutpoints",),
        ),
        Signature(
            "MixtureNormal",
            _REAL,
            {"weights": _PROBABILITY} | _LOCATION_SCALE,
            vectors=("weights", "loc", "scale"),
        ),
    )
}


class Action(Enum):
    """What a function does to the shape of its arguments."""

    ELEMENTWISE = "keeps the shape, entry by entry"
    REDUCE = "removes the last axis"
    ALONG = "keeps the shape, and works along the last axis"


def _functions(names: str, arity: int, action: Action) -> dict[tuple[str, int], Action]:
    return {(name, arity): action for name in names.split()}


# By name and number of arguments: `min` and `max` have two meanings.
FUNCTIONS = (
    _functions(
        """exp expm1 log log1p log2 log10 sqrt rsqrt square reciprocal abs sign floor ceil round
        trunc sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma
        digamma sigmoid logsigmoid softplus softsign relu relu6 elu selu gelu silu mish real int""",
        1,
        Action.ELEMENTWISE,
    )
    | _functions("pow min max", 2, Action.ELEMENTWISE)
    | _functions("sum mean prod min max logsumexp length", 1, Action.REDUCE)
    | _functions("softmax log_softmax cumsum sort normalize", 1, Action.ALONG)
)

RESERVED_VALUES = frozenset({"factor", "not", "true", "false", "unit", "_x_input"})
RESERVED_OBJECTS = frozenset(
    {"FinSet", "Real", "Simplex", "Sphere", "Ball", "CholeskyFactor", "Covariance"}
    | {"Correlation", "Orthogonal", "Stiefel", "LowerTriangular", "Diagonal"}
)
