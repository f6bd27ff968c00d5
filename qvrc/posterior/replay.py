"""Running a fit's program again over its draws, a piece at a time so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from qvrc.backend import evaluate
from qvrc.data.recipe import Recipe, Response, Structure
from qvrc.errors import QvrcError
from qvrc.ir.elaborate import elaborate
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Module

if TYPE_CHECKING:
    from qvrc.ir.model import Model
    from qvrc.posterior.fit import Fit

CELLS_AT_ONCE = 2**23  # draws times rows

Arrays = dict[str, np.ndarray]
# From a scene and a seed to arrays of (draw, row, ...).
Computation = Callable[["Scene", int], Arrays]


@dataclass(frozen=True, eq=False)
class Scene:
    """A program on some rows. `draws` has the latents and the `free` inputs, chains end to end."""

    module: Module
    inputs: Arrays
    sizes: dict[str, int]
    draws: Arrays
    rows: str  # the object with one element for each row
    free: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: Fit, most_draws: int | None = None) -> Scene:
        """The fitted rows, with every draw or with draws that are evenly spread."""
        axes = {site.axes for site in fit.model.observations.values()}
        if [len(one) for one in axes] != [1]:
            raise QvrcError(f"the program in {fit.origin} does not observe one set of rows")
        total = fit.shape[0] * fit.shape[1]
        kept = np.linspace(0, total - 1, min(total, most_draws or total)).astype(int)
        flat = {name: pooled(fit.values[name]) for name in fit.model.latents}
        draws = flat if len(kept) == total else {name: v[kept] for name, v in flat.items()}
        scene = cls(fit.module, fit.data.inputs, fit.data.sizes, draws, axes.pop()[0])
        vars(scene)["model"] = fit.model
        return scene

    @cached_property
    def model(self) -> Model:
        return elaborate(self.module, self.inputs, self.sizes, self.free)

    @property
    def n_rows(self) -> int:
        return next(iter(self.model.observations.values())).shape[0]

    @property
    def n_draws(self) -> int:
        return len(next(iter(self.draws.values())))

    def filled(self, values: Mapping[str | None, float]) -> Scene:
        """With some host inputs made constant. Names that the program lacks are passed over."""
        changed = {k: np.full_like(v, values[k]) for k, v in self.inputs.items() if k in values}
        return replace(self, inputs=self.inputs | changed) if changed else self

    def with_draws(self, draws: Arrays) -> Scene:
        scene = replace(self, draws=draws)
        vars(scene)["model"] = self.model
        return scene

    def without(self, latents: Iterable[str]) -> Scene:
        """With some latents at zero."""
        zeros = {n: np.broadcast_to(0.0, self.draws[n].shape) for n in latents if n in self.draws}
        return self.with_draws(self.draws | zeros)

    def on_rows(self, chosen: np.ndarray) -> Scene:
        def cut(arrays: Arrays, axis: int) -> Arrays:
            return {
                name: values.take(chosen, axis) if self.is_per_row(name) else values
                for name, values in arrays.items()
            }

        sizes = self.sizes | {self.rows: len(chosen)}
        return replace(self, inputs=cut(self.inputs, 0), sizes=sizes, draws=cut(self.draws, 1))

    def by_draws(self, compute: Computation, seed: int = 0) -> Iterator[Arrays]:
        """The results for every row, some draws at a time."""
        step = max(1, CELLS_AT_ONCE // self.n_rows)
        for start in range(0, self.n_draws, step):
            yield compute(self._some_draws(slice(start, start + step)), _seed(seed, start))

    def by_rows(
        self, compute: Computation, seed: int = 0, width: int = 1
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        """The results for every draw, some rows at a time, with the positions of those rows."""
        step = max(1, CELLS_AT_ONCE // (self.n_draws * width))
        blocks = np.split(np.arange(self.n_rows), range(step, self.n_rows, step))
        if len(blocks) == 1:
            yield blocks[0], compute(self, seed)
        elif self._rows_stand_alone(blocks[-1]):
            for rows in blocks:
                yield rows, compute(self.on_rows(rows), _seed(seed, int(rows[0])))
        else:
            for rows in blocks:
                parts = self.by_draws(compute, seed)
                yield rows, joined({k: v[:, rows] for k, v in part.items()} for part in parts)

    def is_per_row(self, name: str) -> bool:
        return name in self.model.values and self.model.axes(name)[:1] == (self.rows,)

    def _some_draws(self, chosen: slice) -> Scene:
        return self.with_draws({name: values[chosen] for name, values in self.draws.items()})

    def _rows_stand_alone(self, rows: np.ndarray) -> bool:
        """A hand-written program may tie rows together, as `x - mean(x)` or `cumsum(z)` does."""
        sample = self._some_draws(slice(2))
        try:
            alone = log_likelihood(sample.on_rows(rows))[LOG_LIKELIHOOD]
        except QvrcError, IndexError:
            return False
        return np.allclose(alone, log_likelihood(sample)[LOG_LIKELIHOOD][:, rows], rtol=1e-9)


LOG_LIKELIHOOD = "log_likelihood"


def log_likelihood(scene: Scene, seed: int = 0) -> Arrays:
    return {LOG_LIKELIHOOD: np.asarray(evaluate.pointwise(scene.model, scene.draws))}


def simulated(scene: Scene, seed: int) -> Arrays:
    found = evaluate.simulate(scene.model, scene.draws, seed)
    return {name: np.asarray(values) for name, values in found.items()}


def pooled(draws: np.ndarray) -> np.ndarray:
    """(chain, draw, ...) as (draw, ...)."""
    return draws.reshape(-1, *draws.shape[2:])


def joined(parts: Iterable[Arrays]) -> Arrays:
    """Results for some draws at a time, end to end."""
    parts = list(parts)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def responses(fit: Fit) -> list[Response]:
    """What the program observes. Categories that have no labels are numbered from 0."""
    described = {response.name: response for response in fit.recipe.responses}
    found = []
    for name, site in fit.model.observations.items():
        response = described.get(name) or Response(name, name, site.signature.support.name)
        if site.signature.support is Support.CATEGORY and not response.labels:
            keyword, vector = next(
                v for v in site.arguments.items() if v[0] in site.signature.vectors
            )
            count = vector.shape[-1] + (keyword == "cutpoints")
            response = structs.replace(response, labels=tuple(map(str, range(count))))
        found.append(response)
    return found


def sampling_errors(recipe: Recipe) -> list[Structure]:
    """The structures whose fields are correlated sampling error, not effects of groups."""
    return [s for s in recipe.structures.values() if s.stored["kind"] == "sampling covariance"]


def sampling_latents(recipe: Recipe) -> list[str]:
    return [name for s in sampling_errors(recipe) for name in s.stored["fields"].values()]


def sampling_variances(recipe: Recipe) -> list[str]:
    """The inputs that hold known variances: a column's, or a matrix's uncorrelated part."""
    parts = [s.stored["arrays"]["independent"] for s in sampling_errors(recipe)]
    return [*filter(None, [recipe.variance]), *parts]


def afresh(scene: Scene, recipe: Recipe, seed: int) -> Scene:
    """The law of a new observation in each row: no weights, no mask and new sampling errors."""
    rng = np.random.default_rng([seed, 1])
    errors = {n: rng.normal(size=scene.draws[n].shape) for n in sampling_latents(recipe)}
    return scene.with_draws(scene.draws | errors).filled({recipe.weights: 1, recipe.mask: 1})


def saved_group(fit: Fit, group: str) -> Arrays:
    """The arrays of `log_likelihood` or `posterior_predictive`, under the observed names."""
    scene, seed = Scene.of(fit), fit.attributes["seed"]
    if group == LOG_LIKELIHOOD:
        found = joined(scene.by_draws(log_likelihood))
        found = {"_".join(fit.data.observed): found[LOG_LIKELIHOOD]}
        fit.axes |= dict.fromkeys(found, (scene.rows,))
    else:
        found = joined(afresh(scene, fit.recipe, seed).by_draws(simulated, seed))
    return {name: v.reshape(*fit.shape, *v.shape[1:]) for name, v in found.items()}


def _seed(seed: int, piece: int) -> int:
    return int(np.random.SeedSequence([seed, int(piece)]).generate_state(1)[0] >> 1)
