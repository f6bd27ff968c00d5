"""The external predictors that a user hands to `fit`, and the one form in which they are run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qvrc.errors import QvrcError


@dataclass(frozen=True)
class Network:
    """A predictor on its data. It is frozen if it has no weights."""

    weights: list[Any]  # the arrays to train
    data: Any
    # Of weights, data and a random key, which is None outside training.
    forward: Callable[[list[Any], Any, Any], Any]
    trained: Callable[[list[Any]], Any]  # the weights in the user's form
    log_prior: Callable[[list[Any]], Any] = lambda _: 0.0


class Source:
    """`source(params, data)` is the predictor's value, so trained parameters serve for new data."""

    def __call__(self, params: Any, data: Any) -> Any:
        raise NotImplementedError

    def network(self, data: Any, outputs: int, seed: int) -> Network:
        raise NotImplementedError

    def frozen(self, params: Any) -> FunctionSource:
        """This predictor at fixed parameters, as NUTS and HMC need it."""
        return FunctionSource(partial(self, params))


@dataclass(frozen=True)
class FunctionSource(Source):
    """A JAX `function(params, data)` or, with no parameters, any `function(data)`.

    `params` is a pytree. Its floating-point leaves are trained, and the others left as they are.
    """

    function: Callable[..., Any]
    params: Any = None

    def __call__(self, params: Any, data: Any) -> Any:
        return self.function(data) if params is None else self.function(params, data)

    def network(self, data: Any, outputs: int, seed: int) -> Network:
        leaves, structure = jax.tree.flatten(self.params)
        places = [place for place, leaf in enumerate(leaves) if _is_real(leaf)]

        def filled(weights: list[Any]) -> Any:
            replaced = dict(zip(places, weights, strict=True))
            return jax.tree.unflatten(
                structure, [replaced.get(*pair) for pair in enumerate(leaves)]
            )

        def forward(weights: list[Any], data: Any, _: Any) -> Any:
            return self(filled(list(map(jnp.asarray, weights))), data)

        return Network(
            [np.asarray(leaves[place], float) for place in places],
            jax.tree.map(_numbers, data) if places else data,
            forward,
            filled,
        )


@dataclass(frozen=True)
class MLPSource(Source):
    """A perceptron on the standardised columns of a matrix or data frame.

    Weights have the prior Normal(0, prior_scale), and are trained to their posterior mode. The
    last layer has no bias, since the model has the intercept.
    """

    hidden: Sequence[int] = (32,)
    activation: Callable[[Any], Any] = jnp.tanh
    prior_scale: float = 1.0

    def __call__(self, params: Any, data: Any) -> Any:
        x = (_columns(data) - params["center"]) / params["spread"]
        for weight, bias in zip(params["weights"][:-1], params["biases"], strict=True):
            x = self.activation(x @ weight + bias)
        return x @ params["weights"][-1]

    def network(self, data: Any, outputs: int, seed: int) -> Network:
        columns = _columns(_numbers(data))
        spread = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), 1.0)
        scaling = {"center": columns.mean(axis=0), "spread": spread}
        *inner, last = pairwise([columns.shape[1], *self.hidden, outputs])
        random = np.random.default_rng(seed)
        start = [*(random.normal(0, shape[0] ** -0.5, shape) for shape in inner), np.zeros(last)]
        biases = [random.normal(0, 0.5, size) for size in self.hidden]

        def named(weights: list[Any]) -> dict[str, Any]:
            return scaling | {"weights": weights[: len(start)], "biases": weights[len(start) :]}

        return Network(
            [*start, *biases],
            columns,
            lambda weights, data, _: self(named(weights), data),
            named,
            lambda weights: -0.5 * sum(jnp.sum(w**2) for w in weights) / self.prior_scale**2,
        )


class LinearSource(MLPSource):
    """One weight for each standardised column and output: a perceptron with no hidden layer."""

    def __init__(self, prior_scale: float = 5.0) -> None:
        super().__init__(hidden=(), prior_scale=prior_scale)


def _is_real(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic | jax.Array):
        return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
    return isinstance(leaf, float)


def _numbers(data: Any) -> np.ndarray:
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        hint = "select the numeric columns, and code the others as numbers"
        raise QvrcError("predictor_data holds something other than numbers", hint=hint)
    if not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0] + 1
        raise QvrcError(f"predictor_data has a missing or infinite value in row {row}")
    return array.astype(float) if array.dtype.kind == "f" else array


def _columns(data: Any) -> Any:
    array = data if isinstance(data, jax.Array) else np.asarray(data, float)
    return array.reshape(len(array), -1)
