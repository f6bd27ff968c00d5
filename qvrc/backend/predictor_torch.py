"""A PyTorch module as an external predictor: JAX calls it, and takes its gradient from autograd."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from qvrc.backend.predictor_sources import Network

_EXCHANGED = np.float32  # JAX's callback threads do not see a float64 mode that was set in a block


def torch_network(module: torch.nn.Module, data: Any) -> Network:
    """Training changes the module in place, as a torch optimiser would.

    It trains in its own mode, so dropout applies. Its final values come from evaluation mode.
    """
    runner = _Runner(module, data)
    weights = [_array(parameter, float) for parameter in runner.parameters.values()]
    result = jax.ShapeDtypeStruct(runner.evaluate(weights).shape, _EXCHANGED)

    @jax.custom_vjp
    def training(weights: list[Any], seed: Any) -> Any:
        return jax.pure_callback(runner.value, result, weights, seed)

    def backward(saved: tuple[list[Any], Any], cotangent: Any) -> tuple[list[Any], None]:
        shapes = [jax.ShapeDtypeStruct(weight.shape, weight.dtype) for weight in saved[0]]
        return jax.pure_callback(runner.gradient, shapes, *saved, cotangent), None

    training.defvjp(lambda *given: (training(*given), given), backward)

    def forward(weights: list[Any], _: None, key: Any) -> Any:
        if key is None:
            return runner.evaluate(weights)
        seed = jax.random.bits(key, dtype=jnp.uint32)
        return training([weight.astype(_EXCHANGED) for weight in weights], seed).astype(float)

    return Network(weights, None, forward, runner.store)


class _Runner:
    """Runs the module on its data, with other values in place of its trainable parameters."""

    def __init__(self, module: torch.nn.Module, data: Any) -> None:
        self.module = module
        self.parameters = {n: p for n, p in module.named_parameters() if p.requires_grad}
        like = next(module.parameters(), torch.zeros(()))
        self.data = jax.tree.map(lambda leaf: _input(leaf, like), data)

    def evaluate(self, weights: list[Any]) -> np.ndarray:
        with torch.no_grad(), _evaluating(self.module):
            return _array(self._run(weights, 0)[0], float)

    def value(self, weights: list[Any], seed: Any) -> np.ndarray:
        with torch.no_grad():
            return _array(self._run(weights, seed)[0])

    def gradient(self, weights: list[Any], seed: Any, cotangent: Any) -> list[np.ndarray]:
        """The same seed makes this pass drop the units that `value` dropped."""
        with torch.enable_grad():
            output, tensors = self._run(weights, seed)
            found = torch.autograd.grad(
                output, tensors, _tensor(cotangent, output), materialize_grads=True
            )
        return list(map(_array, found))

    def store(self, weights: list[Any]) -> dict[str, torch.Tensor]:
        with torch.no_grad():
            for parameter, weight in zip(self.parameters.values(), weights, strict=True):
                parameter.copy_(_tensor(weight, parameter))
        return {name: parameter.detach().clone() for name, parameter in self.parameters.items()}

    def _run(self, weights: list[Any], seed: Any) -> tuple[torch.Tensor, list[torch.Tensor]]:
        pairs = zip(self.parameters.items(), weights, strict=True)
        tensors = {name: _tensor(new, old).requires_grad_() for (name, old), new in pairs}
        with torch.random.fork_rng():
            torch.manual_seed(int(seed))
            output = torch.func.functional_call(self.module, tensors, self.data, {})
        return output, list(tensors.values())


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _input(leaf: Any, like: torch.Tensor) -> torch.Tensor:
    """Whole numbers stay whole, for embeddings."""
    tensor = leaf if isinstance(leaf, torch.Tensor) else torch.tensor(np.asarray(leaf))
    return tensor.to(like) if tensor.is_floating_point() else tensor.to(like.device)


def _tensor(array: Any, like: torch.Tensor) -> torch.Tensor:
    return torch.tensor(np.asarray(array), dtype=like.dtype, device=like.device)


def _array(tensor: torch.Tensor, dtype: type = _EXCHANGED) -> np.ndarray:
    return tensor.detach().cpu().double().numpy().astype(dtype)
