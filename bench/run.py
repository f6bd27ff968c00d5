"""Time qvrc and its peers on the same models, and append each run to a file of results."""

import json
import shutil
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click

from bench import peers
from bench.case import Case
from bench.diagnose import diagnose
from bench.models import CASES, SETS
from bench.table import RESULTS, RUNS, read_results, report
from bench.tools import TOOLS, Job, time_process

_WORK = peers.BUILD / "bench"


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call in another process: a child's peak memory starts from that of its parent."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def case_files(case: Case) -> Path:
    """The folder with a case's table, which is made on first use."""
    folder = _WORK / "tables" / case.name
    if not folder.exists():
        draft = _emptied(folder.with_suffix(".draft"))
        if case.simulate:
            apart(case.simulate, draft)
        else:
            export = [peers.program("Rscript"), Path(__file__).with_name("export.R"), case.name]
            subprocess.run(export, cwd=draft, check=True)
        draft.rename(folder)
    return folder


@dataclass(frozen=True)
class _Plan:
    seeds: list[int]
    runs: list[str]
    size: tuple[int, int, int]  # chains, warm-up, draws
    cap: float
    again: bool
    results: Path

    def carry_out(self, case: Case, tool: str) -> None:
        """A first run starts with an empty cache, and a repeat run with what a first run left."""
        cache = _WORK / "caches" / case.name / tool
        warm = cache / "-".join(map(str, ("warm", *self.size)))
        if self.again:
            warm.unlink(missing_ok=True)
        caches = TOOLS[tool].caches
        runs = [run for run in RUNS if run in self.runs] if caches else ["repeat"]
        for seed in self.seeds:
            for run in runs:
                if not self._wanted(case, tool, run, seed):
                    continue
                for step in RUNS if caches and run == "repeat" and not warm.exists() else [run]:
                    if step == "first":
                        _emptied(cache)
                    outcome = self._measure(case, tool, step, seed, cache)
                    if outcome != "done":
                        return  # the other seeds would fare no better
                    if caches:
                        warm.touch()

    def _wanted(self, case: Case, tool: str, run: str, seed: int) -> bool:
        earlier = [
            row
            for row in read_results(self.results, self.size)
            if (row["model"], row["tool"]) == (case.name, tool) and not self.again
        ]
        if any(row["outcome"] == "capped" and row["seconds"] >= self.cap for row in earlier):
            return False
        return (run, seed, "done") not in [(r["run"], r["seed"], r["outcome"]) for r in earlier]

    def _measure(self, case: Case, tool: str, run: str, seed: int, cache: Path) -> str:
        job = Job(*self.size, seed, cache, _emptied(_WORK / "last" / case.name / tool))
        folder = case_files(case)
        found = time_process(TOOLS[tool].command(case, job), folder, job, self.cap)
        if found["outcome"] == "done":
            found |= apart(diagnose, job.output, job.chains)
            said = "ESS {ess_bulk:.0f} ({slowest}), R-hat {rhat:.3f}, {divergences} divergences"
            said = said.format(**found)
            (job.output / "draws.bin").unlink(missing_ok=True)
        else:
            said = f"{found['outcome']}; see {job.output / 'log.txt'}"
        click.echo(f"{case.name} {tool} {run} {seed}: {found['seconds']:.1f} s, {said}", err=True)
        row = {"model": case.name, "tool": tool, "run": run, "seed": seed, "size": self.size}
        with open(self.results, "a") as file:
            print(json.dumps(row | found), file=file)
        return found["outcome"]


def listed(flag: str, default: str, kind: click.ParamType, text: str) -> Any:
    def split(context: click.Context, option: click.Parameter, given: str) -> list[Any]:
        return [kind.convert(word, option, context) for word in given.split(",")]

    return click.option(flag, default=default, callback=split, metavar="A,B", help=text)


@click.command(context_settings={"show_default": True}, help=__doc__)
@listed("--models", "main", click.Choice([*SETS, *CASES]), f"Models, or sets: {', '.join(SETS)}.")
@listed("--tools", ",".join(TOOLS), click.Choice(list(TOOLS)), "plain is qvrc --no-optimize.")
@listed("--seeds", "1,2,3", click.INT, "One run of each kind for each.")
@listed("--runs", ",".join(RUNS), click.Choice(RUNS), "repeat alone needs only one first run.")
@click.option("--cap", default=900.0, help="Seconds after which a run is ended.")
@click.option("--size", type=(int, int, int), default=(4, 1000, 1000), help="Chains warm-up draws.")
@click.option("--again", is_flag=True, help="Redo runs that are in the results; the newest count.")
@click.option("--results", type=click.Path(path_type=Path), default=RESULTS)
def main(models: list[str], tools: list[str], **settings: Any) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running tool is ended
    plan = _Plan(**settings)
    plan.results.parent.mkdir(parents=True, exist_ok=True)
    chosen = {case.name: case for name in models for case in SETS.get(name) or [CASES[name]]}
    for case in chosen.values():
        for tool in tools:
            if TOOLS[tool].states(case):
                plan.carry_out(case, tool)
    rows = [row for row in read_results(plan.results, plan.size) if row["model"] in chosen]
    click.echo(report(rows, detail=False))


if __name__ == "__main__":
    main()
