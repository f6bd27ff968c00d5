"""The command that fits a case with each tool, and the timing of a whole process."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import peers
from bench.case import Case

_HERE = Path(__file__).parent
CORES = os.process_cpu_count() or 1


@dataclass(frozen=True)
class Job:
    chains: int
    warmup: int
    draws: int
    seed: int
    cache: Path
    output: Path

    def to_json(self, **more: object) -> str:
        return json.dumps(asdict(self) | {"cores": min(CORES, self.chains)} | more, default=str)


@dataclass(frozen=True)
class Tool:
    title: str
    command: Callable[[Case, Job], list[Any]]
    states: Callable[[Case], bool] = lambda _: True
    caches: bool = True  # otherwise one run is both its first and its repeat


def _qvrc(case: Case, job: Job, more: tuple[str, ...] = ()) -> list[Any]:
    counts = [f"--{name}={getattr(job, name)}" for name in ("chains", "warmup", "draws", "seed")]
    fit = ["fit", case.spec, "--data", "data.csv", "-o", job.output / "fit.nc"]
    return [Path(sys.executable).with_name("qvrc"), *fit, *case.options, *counts, *more]


def _bambi(case: Case, job: Job, sampler: str) -> list[Any]:
    described = job.to_json(model=case.bambi, sampler=sampler)
    return [peers.program("python"), "-P", _HERE / "fit_bambi.py", described]


def _stan(case: Case, job: Job) -> list[Any]:
    return [peers.program("Rscript"), _HERE / "fit_stan.R", job.to_json(model=case.stan)]


def _in_bambi(case: Case) -> bool:
    return case.bambi is not None


TOOLS = {
    "qvrc": Tool("qvrc", _qvrc),
    "plain": Tool("qvrc --no-optimize", partial(_qvrc, more=("--no-optimize",))),
    "nutpie": Tool("Bambi + nutpie", partial(_bambi, sampler="nutpie"), _in_bambi),
    "numpyro": Tool("Bambi + NumPyro", partial(_bambi, sampler="numpyro"), _in_bambi),
    "rstanarm": Tool("rstanarm", _stan, lambda case: "arm(" in (case.stan or ""), caches=False),
    "brms": Tool("brms", _stan, lambda case: "brm(" in (case.stan or "")),
}


def time_process(command: list[Any], folder: Path, job: Job, cap: float) -> dict[str, Any]:
    """Run a command to its end or the cap. The peak memory is that of its largest process."""
    environment = os.environ | {
        "PATH": f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}",  # R's compilers
        "QVRC_CACHE_DIR": str(job.cache),
        "PYTENSOR_FLAGS": f"base_compiledir={job.cache / 'pytensor'}",
        "NUMBA_CACHE_DIR": str(job.cache / "numba"),
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run compiles its Python anew
    if command[0].is_relative_to(peers.HOME):  # qvrc keeps compiled programs, so a peer may too
        environment["JAX_COMPILATION_CACHE_DIR"] = str(job.cache / "jax")
    with open(job.output / "log.txt", "wb") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0
        )

    def end_group() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(cap, end_group)
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
    finally:
        timer.cancel()
        end_group()
    return {
        "outcome": "done" if status == 0 else "capped" if seconds >= cap else "failed",
        "seconds": seconds,
        "peak_mb": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }
