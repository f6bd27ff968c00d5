"""Figures of a fit, as matplotlib figures. `content` turns one into PNG, SVG or PDF."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import arviz_plots
import matplotlib
import numpy as np
from arviz_base import from_dict
from arviz_base.labels import MapLabeller
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from qvrc.data.recipe import Response
from qvrc.errors import QvrcError, notes
from qvrc.posterior import checks, estimands
from qvrc.posterior.estimands import Estimand
from qvrc.posterior.render import Columns, is_numeric, printable
from qvrc.posterior.replay import joined, responses
from qvrc.qvr.signatures import Support

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

MOST_TRACES = 12
_MOST_ROWS = 400
_MOST_PANELS = 40
_CURVES, _REPLICATES = 50, 200
_LONGEST_ROOTOGRAM = 60
_LONGEST_LABEL = 48
_COLOURS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #000000 #999999"  # Okabe and Ito's
_STYLE = {
    "text.parse_math": False,  # a label with dollar signs is still text
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=_COLOURS.split()),
    "figure.constrained_layout.use": True,
    "figure.max_open_warning": 0,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "qvrc",
    "pdf.fonttype": 42,
}
_UNDATED = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save figures inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")
        yield


def content(figure: Figure, form: str) -> bytes:
    """The bytes of the file. The figure is closed."""
    with warnings.catch_warnings(record=True) as raised:
        warnings.filterwarnings("always", "Glyph")
        figure.savefig(file := io.BytesIO(), format=form, metadata=_UNDATED[form])
    pyplot.close(figure)
    if form != "svg" and any("Glyph" in str(warning.message) for warning in raised):
        notes.warning("the font lacks some characters of the labels; an SVG file keeps them")
    return file.getvalue()


def trace(fit: Fit, names: Sequence[str] = ()) -> Figure:
    """Each chain's density and path: by default, of the quantities that mixed worst."""
    chosen = estimands.choose(fit, names)
    if not names and len(chosen) > MOST_TRACES:
        worst = np.argsort(np.nan_to_num(fit.estimates["ess_bulk"]))[:MOST_TRACES]
        chosen = [chosen[position] for position in sorted(worst)]
        notes.info("the traces are of the %d quantities with the least ESS", MOST_TRACES)
    _limit(len(chosen), _MOST_PANELS, "quantities", "choose fewer with --only")
    draws = _finite_series(fit, chosen)
    groups = {"posterior": {f"v{n}": values for n, values in enumerate(draws)}}
    if "diverging" in fit.stats:
        groups["sample_stats"] = {"diverging": fit.stats["diverging"]}
    labels: dict[Any, Any] = {f"v{n}": _short(one.label) for n, one in enumerate(chosen)}
    drawn = arviz_plots.plot_trace_dist(
        from_dict(groups),
        kind="kde" if np.ptp(draws, axis=2).all() else "ecdf",
        backend="matplotlib",
        labeller=MapLabeller(labels),
        aes={"color": ["chain"], "linestyle": False},
        visuals={"trace": {"width": 0.5, "alpha": 0.7, "rasterized": True}},
        figure_kwargs={"figsize": (8, 0.4 + 1.3 * len(chosen))},
    )
    figure = drawn.viz["figure"].item()
    for axes in figure.axes:
        axes.set_ylabel("")
        axes.locator_params(axis="x", nbins=6)
    return figure


def forest(fit: Fit, names: Sequence[str] = (), level: float = 0.95) -> Figure:
    """Means with two intervals. Intercepts would dwarf the rest, so they wait to be named."""
    chosen = estimands.choose(fit, names)
    if not names:
        chosen = [one for one in chosen if one.term != "(Intercept)"] or chosen
    _limit(len(chosen), _MOST_ROWS, "quantities", "choose fewer with --only")
    draws = from_dict(
        {"posterior": {"value": np.moveaxis(_finite_series(fit, chosen), 0, -1)}},
        dims={"value": ["quantity"]},
    )
    inner = min(0.5, level / 1.5)
    drawn = arviz_plots.plot_forest(
        draws,
        combined=True,
        point_estimate="mean",
        ci_kind="eti",
        ci_probs=(inner, level),
        labels=["quantity"],
        backend="matplotlib",
        figure_kwargs={"figsize": (8, 0.9 + 0.28 * len(chosen)), "width_ratios": [1e-3, 1]},
    )
    figure = drawn.viz["figure"].item()
    # ArviZ numbers the rows in a panel of fixed width; as tick labels, long names get their room.
    numbers, axes = figure.axes
    heights = {int(text.get_text()): text.get_position()[1] for text in numbers.texts}
    numbers.set_visible(False)
    axes.set_yticks(list(heights.values()), [_short(chosen[n].label) for n in heights])
    axes.tick_params(axis="y", labelleft=True, length=0)
    axes.yaxis.set_visible(True)
    gap = abs(heights.get(1, 1) - heights[0])
    axes.set_ylim(min(heights.values()) - 0.6 * gap, max(heights.values()) + 0.6 * gap)
    axes.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    axes.set_xlabel(f"mean, with {inner:.0%} and {level:.0%} intervals")
    return figure


def predictive(fit: Fit, by: Sequence[str] = (), level: float = 0.95, seed: int = 0) -> Figure:
    """The data against replicates: their distribution, or statistics of categories or groups."""
    described = responses(fit)
    if by or any(r.support == Support.CATEGORY.name for r in described):
        return _statistics(checks.check(fit, by, level, seed), len(by), level)
    rows = checks.cases(fit)
    replicated = joined(checks.replicates(fit, rows, _REPLICATES, seed))
    observed = {r.name: fit.data.inputs[r.name][rows] for r in described}
    for name in (r.name for r in described if Support[r.support].discrete):
        observed[name] = observed[name].astype(int)
        replicated[name] = np.minimum(replicated[name], 2**62).astype(int)
    names = {f"v{n}": response for n, response in enumerate(described)}
    tree = from_dict(
        {
            "posterior_predictive": {key: replicated[r.name][None] for key, r in names.items()},
            "observed_data": {key: observed[r.name] for key, r in names.items()},
        },
        dims={key: ["row"] for key in names},
    )
    draw, remark = _comparison(described[0], observed, replicated, level)
    drawn = draw(tree, backend="matplotlib", figure_kwargs={"figsize": (8, 3.6)})
    figure = drawn.viz["figure"].item()
    for key, response in names.items():
        axes = drawn.get_target(key, {})
        if response.kind == "binary":
            axes.set(title=_short(response.variable), xlabel="predicted", ylabel="observed share")
            continue
        axes.set(title="", xlabel=_short(response.variable))
        _frame_the_data(axes, observed[response.name], replicated[response.name])
    figure.supxlabel(remark, fontsize="medium")
    return figure


def effects(tables: Sequence[tuple[Sequence[str], Columns]], level: float = 0.95) -> Figure:
    """Predictions on grids: the first column across, the second in colour, the rest in panels."""
    panels = []
    for names, table in tables:
        own = list(table)[len(names) :]
        across, *rest = list(table)[: len(names)]
        rest += ["category"] * ("category" in own)
        for key, rows in _split(table, ["quantity", *rest[1:]]).items():
            title = ", ".join(f"{n} = {_label(v)}" for n, v in zip(rest[1:], key[1:], strict=True))
            panels.append((rows, across, rest[:1], key[0], title))
    figure, places = _panels(len(panels))
    for axes, (rows, across, colour, quantity, title) in zip(places, panels, strict=True):
        curves = _split(rows, colour)
        for number, (key, curve) in enumerate(curves.items()):
            shift = 0.5 * (number - (len(curves) - 1) / 2) / len(curves)
            _estimates(axes, curve[across], curve, shift, _label(key[0]) if key else None)
        if 1 < len(curves) <= MOST_TRACES:
            lines = axes.get_lines()
            legend = [_label(key[0]) for key in curves]
            axes.legend(
                lines,
                legend,
                title=_short(colour[0]),
                fontsize="small",
                loc="upper left",
                bbox_to_anchor=(1, 1),
                frameon=False,
            )
        axes.set(xlabel=_short(across), ylabel=_short(quantity), title=_short(title))
    figure.supxlabel(f"mean, with {level:.0%} interval", fontsize="medium")
    return figure


def _comparison(
    response: Response, observed: dict, replicated: dict, level: float
) -> tuple[Callable[..., Any], str]:
    """Calibration, a rootogram for small counts, a density, or else a distribution function."""
    support = Support[response.support]
    if support is Support.BINARY:
        remark = f"calibration, with a {level:.0%} band: a good model keeps to the diagonal"
        return partial(arviz_plots.plot_ppc_pava, ci_prob=level), remark
    greatest = max(observed[response.name].max(), replicated[response.name].max() / 10)
    if support.discrete and greatest <= _LONGEST_ROOTOGRAM:
        remark = f"black: the data; blue: replicates, with {level:.0%} intervals"
        return partial(arviz_plots.plot_ppc_rootogram, ci_prob=level), remark
    lumpy = support.discrete or support is Support.PROBABILITY
    kind = "ecdf" if lumpy or _has_far_tails(observed, replicated) else "kde"
    curves = min(_CURVES, len(replicated[response.name]))
    shown = "distribution function" if kind == "ecdf" else "density"
    remark = f"{shown} of the data (black) and of {curves} replicates (blue)"
    return partial(arviz_plots.plot_ppc_dist, kind=kind, num_samples=curves), remark


def _has_far_tails(observed: dict, replicated: dict) -> bool:
    """A density estimate's grid would then pass over the bulk."""
    return any(np.ptp(replicated[name]) > 20 * np.ptp(v) for name, v in observed.items())


def _frame_the_data(axes: Axes, observed: np.ndarray, replicated: np.ndarray) -> None:
    """A few wild replicates must not squeeze the picture."""
    low, high = np.nanquantile(replicated, [0.002, 0.998])
    low, high = min(low, observed.min()), max(high, observed.max())
    margin = 0.05 * (high - low)
    if np.isfinite(margin) and margin:
        axes.set_xlim(low - margin, high + margin)


def _statistics(table: Columns, n_keys: int, level: float) -> Figure:
    """One panel for each statistic, with groups across; with no groups, statistics go across."""
    keys = list(table)[:n_keys] or ["statistic"]
    panels = _split(table, ["response", "statistic"] if n_keys else ["response"])
    figure, places = _panels(len(panels))
    for axes, (title, rows) in zip(places, panels.items(), strict=True):
        labels = [":".join(map(str, key)) for key in zip(*(rows[k] for k in keys), strict=True)]
        _limit(len(labels), _MOST_ROWS, "groups", "`qvrc ppc --by` lists them")
        _estimates(axes, labels, rows, 0.0, None)
        axes.plot(rows["observed"], "x", color="black")
        axes.set(title=_short(": ".join(title)), xlabel=_short(":".join(keys[:n_keys])))
    remark = f"crosses: the data; blue: replicates, with {level:.0%} intervals"
    figure.supxlabel(remark, fontsize="medium")
    return figure


def _estimates(axes: Axes, across: Any, rows: Columns, shift: float, label: str | None) -> None:
    """A line and a band over numbers; points and bars over labels."""
    low, high = (rows[name] for name in list(rows)[list(rows).index("sd") + 1 :][:2])
    if is_numeric(across) and len(across) > 2:
        (line,) = axes.plot(across, rows["mean"], label=label)
        axes.fill_between(across, low, high, color=line.get_color(), alpha=0.18, linewidth=0)
        return
    positions = np.arange(len(across))
    (points,) = axes.plot(positions + shift, rows["mean"], "o", markersize=4, label=label)
    axes.vlines(positions + shift, low, high, color=points.get_color())
    labels = list(map(_label, across))
    step = -(-len(labels) // 30)
    crowded = sum(map(len, labels)) > 36
    axes.set_xticks(positions[::step], labels[::step], rotation=90 * crowded)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    _limit(count, _MOST_PANELS, "panels", "name fewer columns, or fewer values with --at")
    across = min(count, 2)
    down = -(-count // across)
    figure = Figure(figsize=(8 if across > 1 else 6, 0.5 + 3 * down))
    return figure, [figure.add_subplot(down, across, n + 1) for n in range(count)]


def _split(table: Columns, names: Sequence[str]) -> dict[tuple[Any, ...], Columns]:
    positions: dict[tuple[Any, ...], list[int]] = {}
    for row in range(len(table["mean"])):
        positions.setdefault(tuple(table[name][row] for name in names), []).append(row)
    return {key: {n: v[rows] for n, v in table.items()} for key, rows in positions.items()}


def _finite_series(fit: Fit, chosen: Sequence[Estimand]) -> np.ndarray:
    draws = estimands.series(fit, chosen)
    for one, values in zip(chosen, draws, strict=True):
        if not np.isfinite(values).all():
            message = f"some draws of {one.name} are not finite, and cannot be drawn"
            raise QvrcError(message, hint="choose other quantities with --only")
    return draws


def _limit(count: int, most: int, what: str, hint: str) -> None:
    if count > most:
        raise QvrcError(f"a figure holds at most {most} {what}, not {count:,}", hint=hint)
    if not count:
        raise QvrcError("there is nothing to draw", hint="name a quantity with --only")


def _label(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _short(str(value))


def _short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
