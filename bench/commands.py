"""Time every command, and a fit from Python, as whole processes with a warm compile cache."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from bench.case import Case
from bench.models import CASES, SETS
from bench.run import case_files, listed
from bench.table import markdown
from bench.tools import Job, time_process

_QVRC = Path(sys.executable).with_name("qvrc")
_FROM_PYTHON = "import qvrc, sys; print(qvrc.fit(sys.argv[1], 'data.csv').summary())"


def _commands(case: Case, out: Path) -> dict[str, list[object]]:
    program, fit = out / "model.qvr", out / "fit.nc"
    fitting = [_QVRC, "fit", program, "--data", "data.csv", "-o"]
    return {
        "emit": [_QVRC, "emit", case.spec, "data.csv", *case.options, "-o", program],
        "check": [_QVRC, "check", program],
        "first fit": [*fitting, out / "other.nc", "--seed", "1"],
        "fit": [*fitting, fit],
        "Python fit": [Path(sys.executable), "-c", _FROM_PYTHON, program],
        "summary": [_QVRC, "summary", fit],
        "predict": [_QVRC, "predict", fit],
        "ppc": [_QVRC, "ppc", fit],
        "compare": [_QVRC, "compare", fit, out / "other.nc"],
        "plot": [_QVRC, "plot", fit, "-o", out / "plot.png"],
        "report": [_QVRC, "report", fit, "-o", out / "report.html"],
    }


def seconds(command: list[object], folder: Path, scratch: Path) -> tuple[float, float]:
    """And the peak memory in MB."""
    found = time_process(command, folder, Job(0, 0, 0, 0, scratch / "cache", scratch), 900)
    if found["outcome"] != "done":
        log = (scratch / "log.txt").read_text()
        raise subprocess.SubprocessError(f"{shlex.join(map(str, command))}\n{log}")
    return found["seconds"], found["peak_mb"]


@click.command(context_settings={"show_default": True}, help=__doc__)
@listed("--models", "further", click.Choice([*SETS, *CASES]), "Models, or sets.")
def main(models: list[str]) -> None:
    lines = []
    for case in (case for name in models for case in SETS.get(name) or [CASES[name]]):
        with tempfile.TemporaryDirectory() as scratch:
            commands = _commands(case, Path(scratch))
            times = [seconds(c, case_files(case), Path(scratch))[0] for c in commands.values()]
        lines.append([case.name, *(f"{time:.1f}" for time in times)])
    click.echo(markdown(["Model", *commands], lines))


if __name__ == "__main__":
    main()
