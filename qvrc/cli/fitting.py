"""The commands fit and devices."""

import json
import logging
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from qvrc import api, files
from qvrc.cli import parameters as shared
from qvrc.cli.parameters import FILE, example
from qvrc.cli.progress import progress_bars
from qvrc.errors import notes
from qvrc.options import RANGES, FitOptions
from qvrc.sources import Source, read_model

NOT_CONVERGED = 3


def _count(flag: str, field: str, text: str) -> shared.Decorator:
    return click.option(
        flag,
        field,
        type=click.IntRange(*RANGES[field]),
        metavar="N",
        default=getattr(FitOptions, field),
        show_default=True,
        help=text,
    )


@click.command(
    epilog=example(
        "qvrc fit model.qvr --data data.csv",
        'qvrc fit "y ~ x + (1 | g)" --data data.csv --family bernoulli -o fit.nc --strict',
    )
)
@click.argument("model", type=FILE)
@shared.data_option
@click.option("-o", "--output", type=FILE, help="[default: MODEL with .nc, else posterior.nc]")
@shared.choice("--method", "How to fit.")
@_count("--chains", "num_chains", "Chains.")
@_count("--warmup", "num_warmup", "Warm-up iterations of each chain.")
@_count("--draws", "num_samples", "Kept draws of each chain.")
@_count("--seed", "seed", "The same seed gives the same draws.")
@click.option("--target-accept", type=float, help="Raise it towards 1 against divergences.")
@_count("--max-tree-depth", "max_tree_depth", "Most doublings of a NUTS trajectory.")
@shared.choice("--guide", "The approximating family of svi.")
@_count("--steps", "num_steps", "Most steps of svi, which stops when it has converged.")
@shared.choice("--device", "Where to run; an absent device is an error.")
@shared.choice("--precision", "Width of the arithmetic.")
@click.option(
    "--cluster",
    type=(str, click.IntRange(1), click.IntRange(0)),
    metavar="HOST:PORT N RANK",
    help="Fit as one of N processes; rank 0 listens at HOST:PORT and writes the results.",
)
@click.option("--prior-only", is_flag=True, help="Leave the likelihood out.")
@shared.input_option
@click.option("--save", multiple=True, metavar="GROUPS", help="log_likelihood,posterior_predictive")
@click.option("--explain", is_flag=True, help="Say what each optimising pass did.")
@click.option("--no-optimize", is_flag=True, help="Sample the program just as it is written.")
@click.option("--strict", is_flag=True, help="Exit with 3 unless the chains converged.")
@click.option("-q", "--quiet", is_flag=True, help="No progress and no notes; warnings stay.")
@shared.model_options
def fit(
    model: str,
    data: str,
    output: str | None,
    save: tuple[str, ...],
    strict: bool,
    quiet: bool,
    cluster: tuple[str, int, int] | None,
    **options: Any,
) -> None:
    """Fit a model, write NetCDF and print a summary.

    MODEL is a .qvr file, -, or a formula (its text or @FILE). Only a formula takes the options
    from --family to --coords.
    """
    if quiet:
        notes.setLevel(logging.WARNING)
    inputs = [data, *shared.named_files(options)]
    shared.check_stdin(model, *inputs)
    source = read_model(model)
    target = _target(output, source)
    for path in [target, _unconverged(target)] if strict else [target]:
        files.check_output(path, [*inputs, *source.files])

    from qvrc.cli.after_fit import print_summary

    groups = [group.strip() for listed in save for group in listed.split(",")]
    with _joined(cluster), progress_bars(options, quiet) as progress:
        result = api.fit(source, data, save=groups, progress=progress, **options)
    if cluster and cluster[2]:
        return

    refused = strict and not result.verdict().converged
    result.save(_unconverged(target) if refused else target)
    if refused:
        notes.warning("%s was not written; the draws are in %s", target, _unconverged(target))
    else:
        notes.info("wrote %s", target)
    print_summary(result)
    if refused:
        click.get_current_context().exit(NOT_CONVERGED)


def _joined(cluster: tuple[str, int, int] | None) -> AbstractContextManager[None]:
    if cluster is None:
        return nullcontext()
    address, processes, rank = cluster
    if not re.fullmatch(r".+:\d{1,5}", address) or rank >= processes:
        message = "give HOST:PORT, the number of processes, and a rank below that number"
        raise click.BadParameter(message, param_hint="'--cluster'")
    from qvrc.backend import devices

    return devices.cluster(*cluster)


def _target(output: str | None, source: Source) -> Path:
    if output == "-":
        raise click.BadParameter("the summary goes to stdout, so name a file", param_hint="'-o'")
    if output is not None:
        return Path(output)
    if source.is_program and source.path not in (None, "-"):
        program = Path(str(source.path))
        if not files.is_stream(program):
            return program.with_suffix(".nc")
    return Path("posterior.nc")


def _unconverged(target: Path) -> Path:
    """Where --strict keeps draws that `make` must not take for done."""
    if files.is_stream(target):
        target = Path("posterior.nc")
    return target.with_name(f"{target.stem}.unconverged{target.suffix}")


@click.command(epilog=example("qvrc devices --format json"))
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def devices(form: str) -> None:
    """List the devices that fit can use."""
    from qvrc.backend.devices import describe_devices
    from qvrc.posterior.render import to_text

    found = describe_devices()
    if form == "json":
        shared.write_result(json.dumps(found) + "\n")
    else:
        shared.write_result(to_text({key: [str(row[key]) for row in found] for key in found[0]}))


COMMANDS = [fit, devices]
