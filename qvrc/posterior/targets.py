"""What is predicted in each row: a mean, a parameter, a category's chance or an observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qvrc.backend import evaluate
from qvrc.data.recipe import Response
from qvrc.errors import QvrcError, did_you_mean, listing, notes
from qvrc.posterior import replay
from qvrc.posterior.replay import Arrays, Scene
from qvrc.qvr.signatures import Support

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

TYPES = ("mean", "observation", "link")


@dataclass(frozen=True)
class _Target:
    """A let or an observed name. With several `labels`, it is one value for each."""

    quantity: str
    name: str
    labels: tuple[str, ...] = ("",)
    observed: bool = False
    of_groups: bool = False  # as sd(g) is, though it has a value in each row


@dataclass(frozen=True)
class Targets:
    members: list[_Target]
    columns: Arrays  # that name each value of a row
    simulated: bool
    categories: tuple[str, ...] = ()  # the labels, if the values are their codes

    def __len__(self) -> int:
        return len(self.columns["quantity"])

    @property
    def of_groups(self) -> bool:
        return any(target.of_groups for target in self.members)

    def compute(self, scene: Scene, seed: int) -> Arrays:
        """All of them, as (draw, row, value)."""
        lets = [target.name for target in self.members if not target.observed]
        found = evaluate.evaluate(scene.model, scene.draws, lets) if lets else {}
        found |= replay.simulated(scene, seed) if self.simulated else {}
        parts = []
        for target in self.members:
            width = len(target.labels)
            values = found[target.name] if target.name in found else _chances(scene, target)
            if self.simulated and width > 1:
                values = values[..., None] == np.arange(width)
            shaped = np.reshape(values, (scene.n_draws, -1, width))
            parts.append(np.broadcast_to(shaped, (scene.n_draws, scene.n_rows, width)))
        return {"targets": np.concatenate(parts, axis=-1, dtype=float)}

    def shown(self, values: np.ndarray) -> np.ndarray:
        if not self.categories:
            return values
        codes = np.where(np.isnan(values), -1, values).astype(int)
        return np.array([*self.categories, None], object)[codes]


def choose_targets(fit: Fit, kind: str | None, parameters: Sequence[str], draws: bool) -> Targets:
    """Draws of an observed category are its label; any summary of them is by category."""
    responses = replay.responses(fit)
    if not kind and not parameters and not all(_has_mean(fit, one) for one in responses):
        notes.info("the program names no mean, so these are new observations")
        kind = "observation"
    categories: tuple[str, ...] = ()
    if parameters or kind == "link":
        names = parameters or list(fit.recipe.predictors)
        if not names:
            raise QvrcError("the program names no predictor", hint="name a let with --parameter")
        members = [_parameter(fit, name, kind == "link") for name in dict.fromkeys(names)]
    elif kind != "observation":
        members = [_mean(fit, response) for response in responses]
    elif draws and len(responses) == 1 and _is_category(responses[0]):
        categories = responses[0].labels
        members = [_Target(responses[0].variable, responses[0].name, observed=True)]
    else:
        members = [_observed(response) for response in responses]
    pairs = np.array([(t.quantity, label) for t in members for label in t.labels], object)
    columns = {"quantity": pairs[:, 0]} | ({"category": pairs[:, 1]} if any(pairs[:, 1]) else {})
    return Targets(members, columns, kind == "observation", categories)


def _is_category(response: Response) -> bool:
    return response.support == Support.CATEGORY.name


def _has_mean(fit: Fit, response: Response) -> bool:
    return _is_category(response) or response.mean in fit.model.values


def _observed(response: Response) -> _Target:
    labels = response.labels if _is_category(response) else response.labels[-1:]
    return _Target(response.variable, response.name, labels or ("",), observed=True)


def _mean(fit: Fit, response: Response) -> _Target:
    if not _has_mean(fit, response):
        hint = "name a let with --parameter, or use --type observation"
        raise QvrcError(f"the program names no mean of {response.variable}", hint=hint)
    if _is_category(response) or response.mean is None:
        return _observed(response)
    return _Target(response.variable, response.mean, _observed(response).labels)


def _parameter(fit: Fit, name: str, on_link_scale: bool) -> _Target:
    recipe, model = fit.recipe, fit.model
    known = recipe.predictors if on_link_scale else recipe.parameters
    value = known.get(name, name)
    if value not in model.values or (on_link_scale and name in recipe.parameters.keys() - known):
        what = "linear predictor" if on_link_scale else "parameter"
        hint = did_you_mean(name, known) or f"it has {listing(known or model.values)}"
        raise QvrcError(f"the model has no {what} '{name}'", hint=hint)
    axes, shape = model.axes(value), model.values[value].shape
    if per_row := axes[:1] == (Scene.of(fit).rows,):
        axes, shape = axes[1:], shape[1:]
    elif shape not in ((), (1,)):
        raise QvrcError(f"'{name}' has no value for each row", hint="see `qvrc summary`")
    if len(shape) > 1:
        raise QvrcError(f"'{name}' has a matrix in each row, which a table cannot show")
    labels: tuple[str, ...] = ("",)
    if shape and (shape != (1,) or fit.axis_labels(axes[0], 1)):
        labels = fit.axis_labels(axes[0], shape[0]) or tuple(map(str, range(shape[0])))
    return _Target(name, value, labels, of_groups=per_row and name not in recipe.predictors)


def _chances(scene: Scene, target: _Target) -> np.ndarray:
    """A category's chance is the likelihood of observing it."""
    if len(scene.model.observations) > 1:
        message = f"the chances of {target.quantity} cannot be told from the other responses'"
        raise QvrcError(message, hint="use --type observation")
    scenes = (scene.filled({target.name: code}) for code in range(len(target.labels)))
    found = [replay.log_likelihood(one)[replay.LOG_LIKELIHOOD] for one in scenes]
    return np.exp(np.stack(found, axis=-1))
