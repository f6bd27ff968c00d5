"""The commands that read a .nc file: summary, predict, ppc, compare, plot and report."""

import csv
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qvrc import files
from qvrc.cli import parameters as shared
from qvrc.cli.parameters import FILE, example
from qvrc.errors import notes

if TYPE_CHECKING:
    import polars as pl

    from qvrc.posterior.fit import Fit

_FORMS = ("table", "csv", "json", "parquet")
_PICTURES = ("png", "svg", "pdf")
_PLOT_OPTIONS = {
    "forest": "only level",
    "trace": "only",
    "ppc": "by level seed",
    "effects": "grid at contrast type parameters groups without sampling_variance level seed",
}

_fit_argument = click.argument("file", type=FILE)
_level_option = click.option(
    "--level",
    type=click.FloatRange(0.001, 1, max_open=True),
    default=0.95,
    show_default=True,
    metavar="SHARE",
    help="Probability inside each interval.",
)


def _table_options(default: str) -> shared.Decorator:
    text = f"[default: by the ending of the output's name, else {default}]"
    form = click.option("--format", "form", type=click.Choice(_FORMS), help=text)
    return shared.together(form, shared.output_option)


def _open(file: str, output: str | None, *inputs: object) -> Fit:
    from qvrc.posterior.fit import Fit

    shared.check_output(output, file, *inputs)
    return Fit.open(file)


def _form(form: str | None, output: str | None, default: str) -> str:
    ending = Path(output or "").suffix.lower().removeprefix(".")
    form = form or (ending if ending in _FORMS else default)
    if form == "parquet" and output in (None, "-") and sys.stdout.isatty():
        raise click.UsageError("Parquet is not for a terminal; name a file with -o")
    return form


def _write_table(frame: pl.DataFrame, form: str, output: str | None) -> None:
    from qvrc.posterior import render

    _write_bytes(render.encode(frame, form), output)


def _write_bytes(content: bytes, output: str | None) -> None:
    if output is None or output == "-":
        click.echo(content, nl=False)
    else:
        with files.replacing(output) as temporary:
            temporary.write_bytes(content)
        notes.info("wrote %s", output)


def _warn(fit: Fit, prefix: str = "") -> None:
    for problem in fit.verdict().problems:
        notes.warning("%s%s", prefix, problem)


def _streams_differ() -> bool:
    try:
        return not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return True


def print_summary(fit: Fit) -> None:
    """The estimates and the verdict on stdout. A bad verdict must not hide in a redirected file."""
    from qvrc.posterior.summary import summary_text

    shared.write_result(summary_text(fit, fit.estimates))
    if _streams_differ():
        _warn(fit)


@click.command(
    epilog=example(
        "qvrc summary fit.nc",
        "qvrc summary fit.nc --test 'beta_a > beta_b' --test 'exp(beta_a)'",
        "qvrc summary fit.nc --draws -o draws.parquet",
    )
)
@_fit_argument
@click.option("--all", "everything", is_flag=True, help="Add one row for each group effect.")
@click.option("--only", multiple=True, metavar="NAME", help="A name, parameter or term; repeats.")
@click.option("--test", "tests", multiple=True, metavar="EXPR", help="A comparison or a quantity.")
@click.option("--draws", is_flag=True, help="Write tidy draws, not their summary.")
@_level_option
@_table_options("table; csv for draws")
def summary(
    file: str,
    everything: bool,
    only: tuple[str, ...],
    tests: tuple[str, ...],
    draws: bool,
    level: float,
    form: str | None,
    output: str | None,
) -> None:
    """Print estimates, and say whether to trust them."""
    from qvrc.posterior import estimands, render
    from qvrc.posterior import summary as summaries

    if everything + bool(only) + bool(tests) > 1:
        raise click.UsageError("choose one of --all, --only and --test")
    form = _form(form, output, "csv" if draws else "table")
    fit = _open(file, output)
    chosen = estimands.choose(fit, only, everything)
    if draws:
        _write_table(summaries.tidy_draws(fit, chosen, tests), form, output)
        return _warn(fit)
    columns = (
        summaries.tests(fit, tests, level) if tests else summaries.estimates(fit, chosen, level)
    )
    if form == "table":
        page = summaries.summary_text(fit, columns, everything or bool(only or tests))
        shared.write_result(page, output)
    else:
        _write_table(render.to_frame(columns), form, output)
    if form != "table" or output or _streams_differ():
        _warn(fit)
    return None


def _columns(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Names or values between commas; one that has a comma goes in double quotes."""
    return [
        cell.strip() for text in given for cell in next(csv.reader([text], skipinitialspace=True))
    ]


def _values(_: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    found: dict[str, list[str]] = {}
    for text in given:
        name, sign, values = text.partition("=")
        if not (name and sign and values):
            raise click.BadParameter(f"write COLUMN=A,B, not {text!r}")
        found.setdefault(name.strip(), []).extend(_columns(_, parameter, (values,)))
    return found


def _listed(flag: str, text: str) -> shared.Decorator:
    return click.option(flag, multiple=True, metavar="COLUMN,...", callback=_columns, help=text)


_by_option = _listed("--by", "Check each group of these columns.")
_seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Of what is simulated.",
)
_prediction_options = shared.together(
    _listed("--grid", "Marginal effects of these columns."),
    click.option(
        "--at", multiple=True, metavar="COLUMN=A,...", callback=_values, help="Values on the grid."
    ),
    click.option(
        "--contrast", metavar="COLUMN", help="Differences between its values on the grid."
    ),
    click.option(
        "--type",
        type=click.Choice(["mean", "observation", "link"]),
        help="The expected response, a new one, or the linear predictor.  [default: mean]",
    ),
    click.option(
        "--parameter", "parameters", multiple=True, metavar="NAME", help="sigma, zi, ...; repeats."
    ),
    click.option("--groups/--no-groups", default=True, help="Leave every group effect out."),
    click.option("--without", multiple=True, metavar="GROUP", help="Leave these effects out."),
    click.option(
        "--sampling-variance", is_flag=True, help="Add it to a meta-analytic observation."
    ),
    _level_option,
    _seed_option,
)


@click.command(
    epilog=example(
        "qvrc predict fit.nc --data new.csv --type observation -o new.parquet",
        "qvrc predict fit.nc --grid x,g",
        "qvrc predict fit.nc --at x=0,10 --contrast g",
    )
)
@_fit_argument
@click.option("--data", type=FILE, help="New rows.  [default: the fitted rows]")
@shared.encoding_option
@shared.input_option
@_prediction_options
@click.option("--draws", is_flag=True, help="Write each draw, not their summary.")
@_table_options("csv")
def predict(file: str, form: str | None, output: str | None, **options: Any) -> None:
    """Predict means, parameters or new observations, with intervals.

    A group that the fit has not seen is drawn from the population or, under a marker, given its
    relatives or neighbours.
    """
    sources = [options["data"], *shared.named_files(options)]
    shared.check_stdin(file, *sources)
    form = _form(form, output, "csv")
    fit = _open(file, output, *sources)
    _write_table(fit.predict(**options), form, output)
    _warn(fit)


@click.command(epilog=example("qvrc ppc fit.nc", "qvrc ppc fit.nc --by site -o checks.csv"))
@_fit_argument
@_by_option
@_level_option
@_seed_option
@_table_options("table")
def ppc(
    file: str, by: list[str], level: float, seed: int, form: str | None, output: str | None
) -> None:
    """Check statistics of the data against data simulated from the fit.

    A p_value near 0 or 1 marks a feature of the data that the model does not reproduce.
    """
    form = _form(form, output, "table")
    fit = _open(file, output)

    from qvrc.posterior import checks, render

    found = checks.check(fit, by, level, seed)
    if form == "table":
        closing = render.printable(checks.conclusion(found))
        shared.write_result(f"{render.to_text(found)}\n{closing}\n", output)
    else:
        _write_table(render.to_frame(found), form, output)
    _warn(fit)


@click.command(epilog=example("qvrc compare linear.nc quadratic.nc"))
@click.argument("paths", metavar="FILE...", type=FILE, nargs=-1, required=True)
@click.option("--pointwise", is_flag=True, help="Give each row's elpd and Pareto k.")
@_table_options("table")
def compare(paths: tuple[str, ...], pointwise: bool, form: str | None, output: str | None) -> None:
    """Rank fits to the same observations by leave-one-out cross-validation (PSIS-LOO).

    A difference of less than about two se_diff is within the noise.
    """
    if len(set(paths)) < len(paths):
        raise click.UsageError("a file is named twice")
    form = _form(form, output, "table")
    fits = {path: _open(path, output, *paths) for path in paths}

    from qvrc.posterior import loo, render

    found = loo.compare_rows(fits) if pointwise else loo.compare(fits)
    _write_table(render.to_frame(found), form, output)
    for path, fit in fits.items():
        _warn(fit, f"{path}: ")


@click.command(
    epilog=example(
        "qvrc plot fit.nc --kind trace -o trace.png",
        "qvrc plot fit.nc --kind effects --grid x,g -o effects.pdf",
    )
)
@_fit_argument
@click.option("--kind", type=click.Choice(list(_PLOT_OPTIONS)), default="forest", show_default=True)
@click.option("-o", "--output", type=FILE, help="[default: FILE-KIND.png]")
@click.option("--format", "form", type=click.Choice(_PICTURES), help="[default: by the ending]")
@click.option("--only", multiple=True, metavar="NAME", help="A name, parameter or term; repeats.")
@_by_option
@_prediction_options
def plot(
    file: str,
    kind: str,
    output: str | None,
    form: str | None,
    only: tuple[str, ...],
    by: list[str],
    **options: Any,
) -> None:
    """Draw estimates, traces, predictive checks or marginal effects, as PNG, SVG or PDF.

    --only goes with forest and trace, --by with ppc, and those of predict with effects.
    """
    _refuse_unused_options(kind)
    output = output or _named_after(file, f"-{kind}.{form or 'png'}")
    form = form or ("png" if output == "-" else Path(output).suffix.lower().removeprefix("."))
    if form not in _PICTURES:
        raise click.UsageError("end the output's name with .png, .svg or .pdf, or give --format")
    fit = _open(file, output)
    os.environ["MPLBACKEND"] = "agg"

    from qvrc.posterior import plots
    from qvrc.posterior.predict import Request

    choices = plots.Choices(only, by, Request.of(**options))
    _write_bytes(plots.picture(fit, kind, choices, form), output)
    _warn(fit)


def _refuse_unused_options(kind: str) -> None:
    context = click.get_current_context()
    used = {"file", "kind", "output", "form", *_PLOT_OPTIONS[kind].split()}
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name not in used and source is click.core.ParameterSource.COMMANDLINE:
            flag = (option.secondary_opts or option.opts)[0]
            raise click.UsageError(f"{flag} means nothing to --kind {kind}")


@click.command(epilog=example("qvrc report fit.nc -o report.html"))
@_fit_argument
@click.option("-o", "--output", type=FILE, help="[default: FILE with .html]")
@click.option("--title", metavar="TEXT", help="[default: the formula]")
@_level_option
@_seed_option
def report(file: str, output: str | None, **options: Any) -> None:
    """Write one self-contained HTML page: estimates, checks, figures and the program."""
    output = output or _named_after(file, ".html")
    fit = _open(file, output)
    os.environ["MPLBACKEND"] = "agg"
    _write_bytes(fit.report(**options).encode(errors="replace"), output)
    _warn(fit)


def _named_after(file: str, ending: str) -> str:
    path = Path("posterior" if file == "-" or files.is_stream(Path(file)) else file)
    return str(path.parent / (path.stem + ending))


COMMANDS = [summary, predict, ppc, compare, plot, report]
