"""Which elements of the posterior are reported, and under what names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qvrc.data.recipe import Quantity
from qvrc.errors import QvrcError, SourceError, Span, did_you_mean, listing

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

_LONGEST_LISTED = 12  # a longer latent that the recipe does not describe waits for `--all`


@dataclass(frozen=True)
class Estimand:
    """The element `index` of a variable. `name` has the labels of its axes."""

    name: str
    variable: str
    index: tuple[int, ...]
    parameter: str
    term: str = ""

    @property
    def label(self) -> str:
        return f"{self.parameter}: {self.term}" if self.term else self.parameter


def estimands(fit: Fit, everything: bool = False) -> list[Estimand]:
    """The recipe's quantities and what an edit added; with `everything`, group effects too."""
    found = [
        element(fit, _variable(quantity), quantity.index, quantity.parameter, quantity.term)
        for quantity in fit.recipe.quantities
        if _has_element(fit, _variable(quantity), quantity.index)
    ]
    for variable in _undescribed(fit):
        if everything or fit.values[variable][0, 0].size <= _LONGEST_LISTED:
            found += _varying_elements(fit, variable)
    return found + _group_effects(fit) if everything else found


def unlisted(fit: Fit) -> list[str]:
    """The variables, other than group effects, that only `everything` lists."""
    return [name for name in _undescribed(fit) if fit.values[name][0, 0].size > _LONGEST_LISTED]


def element(
    fit: Fit, variable: str, index: tuple[int, ...], parameter: str = "", term: str = ""
) -> Estimand:
    labels = ", ".join(str(axis[i]) for axis, i in zip(fit.labels(variable), index, strict=True))
    name = f"{variable}[{labels}]" if index else variable
    return Estimand(name, variable, index, parameter or name, term)


def series(fit: Fit, chosen: Iterable[Estimand]) -> np.ndarray:
    """The draws, as (estimand, chain, draw)."""
    values: dict[str, Any] = fit.identified
    draws = [values[one.variable][:, :, *one.index] for one in chosen]
    return np.array(draws, float).reshape(len(draws), *fit.shape)


def several(given: Any) -> list[Any]:
    """A list, from Python callers who may give one name or value alone."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def choose(fit: Fit, names: Sequence[str], everything: bool = False) -> list[Estimand]:
    """Every element that each name means, in the program's words or the summary's."""
    if not names:
        return estimands(fit, everything)
    return [one for name in names for one in _matches(fit, name, None)]


def single(fit: Fit, name: str, span: Span) -> Estimand:
    first, *others = _matches(fit, name, span)
    if others:
        hint = "choose one of " + listing([one.name for one in (first, *others)], 4)
        raise SourceError(f"'{name}' stands for several values", span=span, hint=hint)
    return first


def identify_components(fit: Fit) -> dict[str, np.ndarray]:
    """The posterior with the components of a mixture put in order in each draw."""
    key = component_order(fit)
    return fit.values | _sorted_components(fit, key) if key else fit.values


def component_order(fit: Fit) -> str | None:
    """The recipe's variable, unless another parts the components much more cleanly.

    Components with one centre and different spreads cannot be told apart by their centres.
    """
    components = fit.recipe.components
    if components is None or components.order_by not in fit.values:
        return None

    def blur(key: str) -> float:
        arrays = _sorted_components(fit, key).values()
        within = np.prod([v.var(axis=(0, 1)).mean() / v.var() for v in arrays if v.var()])
        return float(within * (0.25 if key == components.order_by else 1.0))

    return min(_sorted_components(fit, components.order_by), key=blur, default=None)


def _sorted_components(fit: Fit, key: str) -> dict[str, np.ndarray]:
    order = np.argsort(fit.values[key], axis=-1)
    return {
        name: np.take_along_axis(fit.values[name], order, axis=-1)
        for name in (fit.recipe.components.names if fit.recipe.components else ())
        if name in fit.values and fit.values[name].shape == order.shape and order.ndim == 3
    }


def add_new_draws(fit: Fit) -> None:
    """Store the quantities that are a new draw from a population, as a new study's effect is."""
    rng = np.random.default_rng([fit.attributes["seed"], 2])
    for quantity in fit.recipe.quantities:
        if quantity.name in fit.values and quantity.spread in fit.values:
            centre, spread = fit.values[quantity.name], fit.values[quantity.spread]
            fit.values[_variable(quantity)] = centre + spread * rng.normal(size=centre.shape)
            fit.axes[_variable(quantity)] = fit.axes[quantity.name]


def _variable(quantity: Quantity) -> str:
    return f"{quantity.name}.drawn" if quantity.spread else quantity.name


def _matches(fit: Fit, name: str, span: Span | None) -> list[Estimand]:
    listed = estimands(fit)
    variable = name.partition("[")[0]
    if variable in fit.values:
        described = {one.name: one for one in listed if one.variable == variable}
        every = [described.get(one.name, one) for one in _elements(fit, variable)]
        found = [one for one in every if name in (variable, one.name, one.name.replace(", ", ","))]
        if found:
            return found
        listed = every
    found = [one for one in listed if name in (one.label, one.term)]
    found = found or [one for one in listed if name == one.parameter]
    if found:
        return found
    names = [one.name for one in listed]
    hint = did_you_mean(name, [*names, *fit.values, *(one.term for one in listed if one.term)])
    message, hint = f"the fit has no '{name}'", hint or f"it has {listing(names)}"
    raise SourceError(message, span=span, hint=hint) if span else QvrcError(message, hint=hint)


def _has_element(fit: Fit, variable: str, index: tuple[int, ...]) -> bool:
    """An edit may have removed or reshaped what the recipe names."""
    if variable not in fit.values:
        return False
    shape = fit.values[variable].shape[2:]
    return len(shape) == len(index) and all(0 <= i < n for i, n in zip(index, shape, strict=True))


def _undescribed(fit: Fit) -> list[str]:
    recipe = fit.recipe
    present = [q for q in recipe.quantities if _has_element(fit, _variable(q), q.index)]
    known = {name for q in present for name in (q.name, q.spread, _variable(q))}
    known |= recipe.meanings.keys()
    known |= set(recipe.components.names if recipe.components else ())
    for group in recipe.groups:
        known |= {*group.latents, *(effect.name for effect in group.effects)}
    return [name for name in fit.values if name not in known]


def _elements(fit: Fit, variable: str) -> list[Estimand]:
    return [element(fit, variable, index) for index in np.ndindex(fit.values[variable].shape[2:])]


def _varying_elements(fit: Fit, variable: str) -> list[Estimand]:
    """Leaves out fixed entries, such as the zeros of a Cholesky factor."""
    varies = np.ptp(fit.values[variable], axis=(0, 1)) != 0
    return [one for one in _elements(fit, variable) if varies[one.index] or not varies.any()]


def _group_effects(fit: Fit) -> list[Estimand]:
    return [
        element(fit, effect.name, (i,), effect.parameter, f"{effect.term} | {group.label}[{level}]")
        for group in fit.recipe.groups
        for effect in group.effects
        if _has_element(fit, effect.name, (0,))
        for i, level in enumerate(fit.labels(effect.name)[0])
    ]
