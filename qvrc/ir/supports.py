"""Whether numbers lie in a support, and the message when they do not."""

from collections.abc import Callable, Mapping

import numpy as np

from qvrc.errors import listing
from qvrc.ir.graph import Node
from qvrc.qvr.signatures import Support


def _count(x: np.ndarray) -> np.ndarray:
    return (x >= 0) & (x == np.floor(x))


def _correlation_factor(x: np.ndarray) -> np.ndarray:
    unit_rows = np.isclose(np.sum(x * x, -1, keepdims=True), 1.0, atol=1e-6)
    return unit_rows & (x == np.tril(x)) & (np.diagonal(x, 0, -2, -1) > 0)[..., None]


_MEMBERSHIP: dict[Support, Callable[[np.ndarray], np.ndarray]] = {
    Support.POSITIVE: lambda x: x > 0,
    Support.NONNEGATIVE: lambda x: x >= 0,
    Support.UNIT: lambda x: (x > 0) & (x < 1),
    Support.PROBABILITY: lambda x: (x >= 0) & (x <= 1),
    Support.BINARY: lambda x: (x == 0) | (x == 1),
    Support.COUNT: _count,
    Support.TRIALS: _count,
    Support.CATEGORY: _count,
    Support.CHOLESKY: _correlation_factor,
}


def category_count(arguments: Mapping[str, Node]) -> int | None:
    sizes = [arguments[key].shape[-1] for key in ("probs", "logits") if key in arguments]
    sizes += [arguments["cutpoints"].shape[-1] + 1] if "cutpoints" in arguments else []
    return sizes[0] if sizes else None


def outside(values: np.ndarray, support: Support, arguments: Mapping[str, Node]) -> np.ndarray:
    """Where values are outside a support, as far as the constant arguments decide it."""
    inside = np.isfinite(values)
    if support in _MEMBERSHIP:
        inside = inside & _MEMBERSHIP[support](values)
    known = {key: node.value for key, node in arguments.items() if node.is_constant}
    if support is Support.INTERVAL:
        inside = inside & (values >= known.get("low", -np.inf))
        inside = inside & (values <= known.get("high", np.inf))
    if support is Support.TRIALS:
        inside = inside & (values <= known.get("total_count", np.inf))
    if support is Support.CATEGORY:
        inside = inside & (values < (category_count(arguments) or np.inf))
    return ~inside


def where(bad: np.ndarray) -> str:
    """The rows, counted from 1, of the true entries."""
    if not bad.ndim:
        return ""
    rows = np.flatnonzero(bad.reshape(len(bad), -1).any(1)) + 1
    return f" in row{'s' * (len(rows) > 1)} {listing(rows.tolist())}"
