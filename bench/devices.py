"""Check and time a device: fit the same models there and on one CPU, and compare the posteriors."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from bench.models import CASES
from bench.run import case_files, listed
from bench.table import markdown
from bench.tools import TOOLS, Job, time_process

_MOST_ERRORS = 5.0  # Monte Carlo standard errors between two means
_HEADER = "Model,Device,Precision,First (s),Repeat (s),Least ESS,Largest gap (MCSE),Agrees"


def _fit(model: str, size: tuple[int, int, int], *options: str) -> tuple[list[str], list[Any]]:
    """The seconds of a first and a repeat run, and the rows of the summary."""
    with tempfile.TemporaryDirectory() as scratch:
        job, seconds = Job(*size, 1, Path(scratch, "cache"), Path(scratch)), []
        command = [*TOOLS["qvrc"].command(CASES[model], job), *options]
        for _ in range(2):
            found = time_process(command, case_files(CASES[model]), job, cap=3600)
            if found["outcome"] != "done":
                raise click.ClickException(f"{model}: {(job.output / 'log.txt').read_text()}")
            seconds.append(f"{found['seconds']:.1f}")
        summary = [command[0], "summary", job.output / "fit.nc", "--format", "json"]
        return seconds, json.loads(subprocess.check_output(summary))


def _gap(one: dict[str, Any], other: dict[str, Any]) -> float:
    variance = sum(row["sd"] ** 2 / row["ess_bulk"] for row in (one, other))
    return float(abs(one["mean"] - other["mean"]) / variance**0.5)


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.option("--device", type=click.Choice(["gpu", "tpu", "cpu"]), default="gpu")
@click.option("--virtual", default=1, help="With --device cpu, split it into so many devices.")
@listed("--models", "crossed-slopes,million-bernoulli", click.Choice(list(CASES)), "Models.")
@click.option("--size", type=(int, int, int), default=(4, 1000, 1000), help="Chains warm-up draws.")
def main(device: str, virtual: int, models: list[str], size: tuple[int, int, int]) -> None:
    lines = []
    for model in models:
        os.environ["JAX_NUM_CPU_DEVICES"] = str(virtual)
        fits = {
            (device if virtual == 1 else f"{virtual} x {device}", precision): _fit(
                model, size, "--device", device, "--precision", precision
            )
            for precision in ("float64", "float32")
        }
        os.environ["JAX_NUM_CPU_DEVICES"] = "1"
        reference = _fit(model, size, "--device", "cpu", "--seed", "2")
        for place, (seconds, rows) in ({("reference cpu", "float64"): reference} | fits).items():
            gap = max(map(_gap, rows, reference[1], strict=True))
            ess = min(row["ess_bulk"] for row in rows)
            agrees = gap < _MOST_ERRORS and ess > 0.05 * size[0] * size[2]
            lines.append(
                [model, *place, *seconds, f"{ess:.0f}", f"{gap:.1f}", "yes" if agrees else "NO"]
            )
    click.echo(markdown(_HEADER.split(","), lines))
    sys.exit(any(line[-1] == "NO" for line in lines))


if __name__ == "__main__":
    main()
