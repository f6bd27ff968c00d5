"""A finished fit: its draws, with everything that the later commands need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from qvrc import __version__, files
from qvrc.data.recipe import Recipe, read_recipe, write_recipe
from qvrc.posterior import estimands, render, summary
from qvrc.posterior.estimands import several
from qvrc.posterior.verdict import Verdict, judge
from qvrc.qvr.tree import Let, Module, Observe, Sample

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from qvrc.data.binding import Bound
    from qvrc.draws import Draws
    from qvrc.ir.model import Model
    from qvrc.options import FitOptions
    from qvrc.posterior.store import Data

SAVABLE = ("log_likelihood", "posterior_predictive")


def kept_names(module: Module, model: Model) -> tuple[str, ...]:
    """The lets to store beside the latents: those the summary reports, and those returned."""
    recipe = read_recipe(module) or Recipe()
    rows = {site.axes for site in model.observations.values()}
    wanted = {name for quantity in recipe.quantities for name in (quantity.name, quantity.spread)}
    wanted |= {effect.name for group in recipe.groups for effect in group.effects}
    wanted |= set(recipe.components.names if recipe.components else ())
    returned = [one.name for one in module.program.result.names]
    wanted |= {name for name in returned if model.axes(name)[:1] not in rows}
    return tuple(name for name in _step_names(module, Let) if name in wanted)


@dataclass(eq=False, repr=False)
class Fit:
    """What `qvrc.fit` returns and a .nc file holds. Draws are (chain, draw, ...)."""

    qvr_source: str
    values: dict[str, np.ndarray]  # the latents as written, and the reported lets
    stats: dict[str, np.ndarray]
    attributes: dict[str, Any]  # options, device and versions
    axes: dict[str, tuple[str | None, ...]]  # the objects along each stored name
    levels: dict[str, tuple[str, ...]]  # the labels of the objects that have any
    data: Data
    saved: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # of SAVABLE
    recipe_lines: tuple[str, ...] = ()  # if the program's own recipe leaves some names out
    origin: str = "the fit"
    predictor_params: Any = None  # of an external predictor that was trained; not stored

    @classmethod
    def from_draws(
        cls,
        text: str,
        module: Module,
        bound: Bound,
        model: Model,
        draws: Draws,
        options: FitOptions,
        save: Collection[str] = (),
        *,
        supplied: Collection[str] = (),
        matrices: Mapping[str | None, Any] | None = None,
    ) -> Fit:
        """`supplied` names the inputs that did not come from the table."""
        from qvrc.posterior.store import Data

        recipe, dense = bound.recipe, {}
        if recipe.structures:
            from qvrc.data.structures import used_matrices

            dense = used_matrices(recipe, matrices or {})
        settings = {key: value for key, value in asdict(options).items() if value is not None}
        order = [name for name in _step_names(module, Sample | Let) if name in draws.values]
        known = [name for name in (*order, *bound.inputs) if name in model.values]
        fit = cls(
            text,
            {name: np.asarray(draws.values[name]) for name in order},
            {name: np.asarray(values) for name, values in draws.stats.items()},
            {"qvrc_version": __version__} | settings | draws.attributes,
            {name: tuple(model.axes(name)) for name in known},
            {name: tuple(labels) for name, labels in bound.labels.items()},
            Data.from_bound(bound, _step_names(module, Observe), supplied, dense),
            recipe_lines=() if recipe == read_recipe(module) else write_recipe(recipe),
        )
        vars(fit).update(module=module, recipe=recipe, model=model)
        estimands.add_new_draws(fit)
        if save:
            from qvrc.posterior.replay import saved_group

            fit.saved = {group: saved_group(fit, group) for group in save}
        return fit

    @classmethod
    def open(cls, path: files.PathLike) -> Fit:
        """Read a file that `save` wrote, in this or any earlier release."""
        from qvrc.posterior.store import read_fit

        return cls(**read_fit(path), origin=files.origin(path))

    def save(self, path: files.PathLike) -> None:
        """Write NetCDF, whole or not at all."""
        from qvrc.posterior import netcdf, store

        with files.replacing(path) as temporary:
            netcdf.write(temporary, store.groups(self))

    def to_datatree(self) -> Any:
        """The groups of the NetCDF file as an `xarray.DataTree`, which ArviZ takes."""
        from qvrc.posterior import netcdf, store

        return netcdf.to_datatree(store.groups(self))

    def verdict(self) -> Verdict:
        return self._verdict

    def summary(
        self, names: Sequence[str] = (), *, all: bool = False, level: float = 0.95
    ) -> pl.DataFrame:
        """Estimates and diagnostics: of `names`, or of the usual rows and with `all` the rest."""
        chosen = estimands.choose(self, several(names), all)
        return render.to_frame(summary.estimates(self, chosen, level))

    def test(self, *tests: str, level: float = 0.95) -> pl.DataFrame:
        """Derived quantities such as `exp(beta_x)`, and the probability of `beta_a > beta_b`."""
        return render.to_frame(summary.tests(self, tests, level))

    def draws(self, names: Sequence[str] = (), *, all: bool = False) -> pl.DataFrame:
        """One row for each chain, draw and quantity."""
        return summary.tidy_draws(self, estimands.choose(self, several(names), all))

    def predict(self, data: Any = None, **options: Any) -> pl.DataFrame:
        """As `qvrc predict`. The options are the fields of `posterior.predict.Request`."""
        from qvrc.posterior.predict import Request, predict

        return render.to_frame(predict(self, Request.of(data=data, **options)))

    def ppc(self, by: Sequence[str] = (), *, level: float = 0.95, seed: int = 0) -> pl.DataFrame:
        """Statistics of the data beside those of replicates, in each group of the columns `by`."""
        from qvrc.posterior.checks import check

        return render.to_frame(check(self, several(by), level, seed))

    def compare(self, *others: Fit, pointwise: bool = False) -> pl.DataFrame:
        """PSIS-LOO of this fit and the others, which are numbered from 0 in the order given."""
        from qvrc.posterior import loo

        fits = {f"fit {number}": fit for number, fit in enumerate([self, *others])}
        return render.to_frame(loo.compare_rows(fits) if pointwise else loo.compare(fits))

    def plot(
        self, kind: str = "forest", only: Sequence[str] = (), by: Sequence[str] = (), **options: Any
    ) -> Figure:
        """As `qvrc plot`. The other options are those of `predict`."""
        from qvrc.posterior import plots
        from qvrc.posterior.predict import Request

        choices = plots.Choices(several(only), several(by), Request.of(**options))
        return plots.draw(self, kind, choices)

    def report(self, *, level: float = 0.95, seed: int = 0, title: str | None = None) -> str:
        """The text of a self-contained HTML page."""
        from qvrc.posterior.report import report

        return report(self, level, seed, title)

    def __repr__(self) -> str:
        return summary.summary_text(self, self.estimates)

    @cached_property
    def module(self) -> Module:
        from qvrc.qvr.parser import loads

        return loads(self.qvr_source, f"the program in {self.origin}")

    @cached_property
    def recipe(self) -> Recipe:
        closing = self.recipe_lines or self.module.closing
        return read_recipe(replace(self.module, closing=closing)) or Recipe()

    @cached_property
    def model(self) -> Model:
        from qvrc.ir.elaborate import elaborate

        return elaborate(self.module, self.data.inputs, self.data.sizes)

    @cached_property
    def identified(self) -> dict[str, np.ndarray]:
        return estimands.identify_components(self)

    @cached_property
    def estimates(self) -> render.Columns:
        return summary.estimates(self, estimands.estimands(self))

    @cached_property
    def _verdict(self) -> Verdict:
        return judge(self)

    @property
    def shape(self) -> tuple[int, int]:
        """Chains and draws."""
        chains, draws = next(iter(self.values.values())).shape[:2]
        return chains, draws

    @property
    def approximate(self) -> bool:
        return self.attributes["method"] == "svi"

    @property
    def counted(self) -> np.ndarray:
        """Whether each row has a part in the likelihood."""
        counted = np.ones(len(self.data.row_numbers), bool)
        for name in (self.recipe.mask, self.recipe.weights):
            if name in self.data.inputs:
                counted &= self.data.inputs[name] != 0
        return counted

    def labels(self, variable: str) -> list[Sequence[object]]:
        """The labels along each axis of a variable: its levels, or else its positions."""
        return [
            self.axis_labels(axis, size) or range(size)
            for axis, size in zip(self.axes[variable], self.values[variable].shape[2:], strict=True)
        ]

    def axis_labels(self, axis: str | None, size: int) -> tuple[str, ...] | None:
        levels = self.levels.get(axis or "", ())
        return levels if len(levels) == size else None


def _step_names(module: Module, kind: Any) -> list[str]:
    return [step.name for step in module.program.steps if isinstance(step, kind)]
