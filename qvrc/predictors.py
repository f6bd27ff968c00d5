"""An external predictor, joined to the input of a program that takes its values."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qvrc.backend.chains import Progress
from qvrc.backend.fit import sample
from qvrc.backend.predictor_sources import FunctionSource, Network, Source
from qvrc.backend.svi import Training
from qvrc.data.arrays import to_numbers
from qvrc.data.binding import Bound
from qvrc.data.binding_vectors import external_values
from qvrc.data.recipe import External, read_recipe
from qvrc.draws import Draws
from qvrc.ir.model import Model
from qvrc.options import FitOptions, OptionError
from qvrc.qvr.tree import Module


@dataclass(frozen=True)
class Predictor:
    external: External
    network: Network

    @classmethod
    def of(
        cls, predictor: Any, data: Any, module: Module, name: str | None, options: FitOptions
    ) -> Predictor:
        """`name` is needed only for a program whose recipe names no such input."""
        external = getattr(read_recipe(module), "external", None)
        if name and (external is None or external.name != name):
            external = External(name)
        if external is None:
            hint = "emit it with predictor_name, or name one of its inputs with predictor_name"
            raise OptionError("the program has no input for a predictor", hint=hint)
        network = _network(predictor, data, external.width or 1, options.seed)
        if network.weights and (options.method != "svi" or options.prior_only):
            unfit = "a prior-only fit" if options.prior_only else options.method
            hint = 'train it with method="svi", or freeze it: source.frozen(params), '
            hint += "or module.requires_grad_(False)"
            raise OptionError(f"{unfit} takes only a frozen predictor", hint=hint)
        return cls(external, network)

    def added_to(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The supplied inputs, with this one as it is before any training."""
        name, network = self.external.name, self.network
        if name in inputs:
            raise OptionError(f"'{name}' is given both as an input and by the predictor")
        output = network.forward(network.weights, network.data, None)
        return inputs | {name: to_numbers(name, output).astype(float)}

    def train(
        self,
        model: Model,
        bound: Bound,
        options: FitOptions,
        keep: Iterable[str],
        progress: Progress | None,
    ) -> tuple[Draws, Bound, Any]:
        """The draws, the host data with the trained values, and the trained parameters."""
        assert model.freeing is not None
        name, model = self.external.name, model.freeing([self.external.name])
        network = self._on_rows(bound)
        training = Training(model.free[name], network, network.weights, bound.inputs[name])
        draws = sample(model, options, keep, progress, training)
        trained = replace(bound, inputs=bound.inputs | {name: training.output})
        return draws, trained, network.trained(training.weights)

    def _on_rows(self, bound: Bound) -> Network:
        """The network with its output as the program reads it: dropped rows gone, logits set."""
        rows = bound.table.n_rows
        kept = bound.table.source_rows(np.arange(rows))

        def forward(*arguments: Any) -> Any:
            output = self.network.forward(*arguments)
            output = output if len(output) == rows else output[kept]
            return external_values(self.external, output, rows)

        return replace(self.network, forward=forward)


def _network(predictor: Any, data: Any, outputs: int, seed: int) -> Network:
    if "torch" in sys.modules and isinstance(predictor, sys.modules["torch"].nn.Module):
        from qvrc.backend.predictor_torch import torch_network

        return torch_network(predictor, data)
    match predictor:
        case Source():
            return predictor.network(data, outputs, seed)
        case (function, params) if callable(function):
            return FunctionSource(function, params).network(data, outputs, seed)
        case _ if callable(predictor) and not isinstance(predictor, type):
            return FunctionSource(predictor).network(data, outputs, seed)
    hint = "give MLPSource(), LinearSource(), FunctionSource(function, params) or a torch module"
    raise OptionError(f"a {type(predictor).__name__} is not a predictor", hint=hint)
