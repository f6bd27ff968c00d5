"""Where the peers are, and building them from conda-forge and PyPI with micromamba."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click

BUILD = Path(__file__).parents[1] / "build"
HOME = Path(os.environ.get("QVRC_PEERS", BUILD / "peers")).absolute()

_R = "base rstanarm brms bh lme4 glmmtmb ordinal metafor metadat ape mass nlme jsonlite"
# For each program: its environment, that environment's conda packages, and its PyPI packages.
_PROGRAMS = {
    "python": ("python", ["python=3.14", "pip"], ["bambi==0.22.0", "nutpie", "numpyro"]),
    "Rscript": ("r", [f"r-{name}" for name in _R.split()], []),
}


def program(name: str) -> Path:
    """The peers' `python` or `Rscript`, built first if need be."""
    folder, from_conda, from_pypi = _PROGRAMS[name]
    prefix = HOME / folder
    unfinished = HOME / f"{folder}.unfinished"
    if unfinished.exists() or not (prefix / "bin" / name).exists():
        if not shutil.which("micromamba"):
            raise click.ClickException("building the peers needs micromamba on PATH")
        print(f"building {prefix} (a few GB)", file=sys.stderr)
        HOME.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, *from_conda], check=True)
        if from_pypi:
            subprocess.run([prefix / "bin" / name, "-m", "pip", "install", *from_pypi], check=True)
        unfinished.unlink()
    return prefix / "bin" / name


if __name__ == "__main__":
    for each in _PROGRAMS:
        print(program(each))
