"""The commands that read a .nc file: summary, predict, ppc, compare, plot and report."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qvrc.cli import parameters as shared
from qvrc.cli.parameters import FILE, example
from qvrc.errors import notes

if TYPE_CHECKING:
    import polars as pl

    from qvrc.posterior.fit import Fit

_FORMS = ("table", "csv", "json", "parquet")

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

    if output is None or output == "-":
        click.echo(render.encode(frame, form), nl=False)
    else:
        render.write(frame, output, form)


def _warn(fit: Fit) -> None:
    for problem in fit.verdict().problems:
        notes.warning("%s", problem)


def print_summary(fit: Fit) -> None:
    """The estimates and the verdict on stdout. A bad verdict must not hide in a redirected file."""
    from qvrc.posterior.summary import summary_text

    shared.write_result(summary_text(fit, fit.estimates))
    if not sys.stdout.isatty():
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
    if form != "table" or output or not sys.stdout.isatty():
        _warn(fit)
    return None


COMMANDS = [summary]
