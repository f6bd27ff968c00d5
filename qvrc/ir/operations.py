"""What each operation of the graph computes, written once for NumPy and for JAX."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Table = dict[str, Callable[..., Any]]

ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_AS_NAMED = """exp expm1 log log1p log2 log10 sqrt square abs sign floor ceil round trunc sin cos
    tan asin acos atan sinh cosh tanh asinh acosh atanh where"""


def elementwise(xp: Any, special: Any) -> Table:
    """`special` has `erf`, `erfc`, `erfinv`, `gammaln` and `digamma`."""

    def softplus(x: Any) -> Any:
        return xp.logaddexp(x, 0.0)

    def elu(x: Any) -> Any:
        return xp.expm1(xp.minimum(x, 0.0))

    def comparison(name: str) -> Callable[..., Any]:
        return lambda a, b: xp.where(getattr(operator, name)(a, b), 1.0, 0.0)

    return (
        {name: getattr(xp, name) for name in _AS_NAMED.split()}
        | {name: getattr(operator, name) for name in (*ARITHMETIC.values(), "neg")}
        | {name: comparison(name) for name in COMPARISONS.values()}
        | {
            "rsqrt": lambda x: 1.0 / xp.sqrt(x),
            "reciprocal": lambda x: 1.0 / x,
            "erf": lambda x: special.erf(x * 1.0),
            "erfc": lambda x: special.erfc(x * 1.0),
            "erfinv": lambda x: special.erfinv(x * 1.0),
            "lgamma": lambda x: special.gammaln(x * 1.0),
            "digamma": lambda x: special.digamma(x * 1.0),
            "sigmoid": lambda x: 1.0 / (1.0 + xp.exp(-x)),
            "softplus": softplus,
            "logsigmoid": lambda x: -softplus(-x),
            "softsign": lambda x: x / (1.0 + xp.abs(x)),
            "relu": lambda x: xp.maximum(x, 0.0),
            "relu6": lambda x: xp.clip(x, 0.0, 6.0),
            "elu": lambda x: xp.maximum(x, 0.0) + elu(x),
            "selu": lambda x: _SELU_SCALE * (xp.maximum(x, 0.0) + _SELU_ALPHA * elu(x)),
            "gelu": lambda x: 0.5 * x * special.erfc(-x / math.sqrt(2.0)),
            "silu": lambda x: x * xp.exp(-softplus(-x)),
            "mish": lambda x: x * xp.tanh(softplus(x)),
            "real": lambda x: x * 1.0,
            "int": lambda x: xp.asarray(x).astype(int),
            "pow": lambda x, y: xp.power(x * 1.0, y),
            "minimum": xp.minimum,
            "maximum": xp.maximum,
        }
    )


def structural(xp: Any) -> Table:
    """Operations that change or mix axes. Their last argument is the node's `detail`."""

    def logsumexp(x: Any, axis: int) -> Any:
        top = xp.floor(xp.max(x, axis, keepdims=True))  # so that it has no gradient
        top = xp.where(xp.isfinite(top), top, 0.0)
        return xp.log(xp.sum(xp.exp(x - top), axis)) + xp.squeeze(top, axis)

    def log_softmax(x: Any, axis: int) -> Any:
        return x - xp.expand_dims(logsumexp(x, axis), axis)

    def normalize(x: Any, axis: int) -> Any:
        return x / xp.maximum(xp.sqrt(xp.sum(x * x, axis, keepdims=True)), 1e-12)

    as_named = ("sum", "mean", "prod", "min", "max", "cumsum", "sort")
    return {name: getattr(xp, name) for name in (*as_named, "reshape", "transpose")} | {
        "logsumexp": logsumexp,
        "log_softmax": log_softmax,
        "softmax": lambda x, axis: xp.exp(log_softmax(x, axis)),
        "normalize": normalize,
        "broadcast": xp.broadcast_to,
        "concatenate": lambda *parts: xp.concatenate(parts[:-1], parts[-1]),
        "slice": lambda x, cut: x[(slice(None),) * cut[0] + (slice(*cut[1:]),)],
        "take": lambda x, index, _: x[index],
        "matmul": lambda a, b, _: a @ b,
    }


def segment_sum(values: np.ndarray, index: np.ndarray, count: int) -> np.ndarray:
    """Add up the entries of the first axis that share an index."""
    columns = values.reshape(len(values), -1).T
    sums = [np.bincount(index, column, count) for column in columns]
    return np.array(sums).T.reshape(count, *values.shape[1:])


class _HostSpecial:
    """SciPy's special functions, which take longer to import than a small model takes to fit."""

    def __getattr__(self, name: str) -> Any:
        from scipy import special

        return getattr(special, name)

    def gammaln(self, x: np.ndarray) -> np.ndarray:
        values, inverse = np.unique(x, return_inverse=True)
        logs = [math.lgamma(v) if v > 0 or v % 1 else math.inf for v in values.tolist()]
        return np.array(logs)[inverse].reshape(np.shape(x))


HOST_ELEMENTWISE = elementwise(np, _HostSpecial())
HOST: Table = HOST_ELEMENTWISE | structural(np) | {"segment_sum": segment_sum}
