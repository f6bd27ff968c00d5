"""Print the benchmark's results as Markdown. A figure is the median over the seeds."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import click

from bench.models import CASES, SETS
from bench.peers import BUILD
from bench.tools import TOOLS

Row = dict[str, Any]
RESULTS = BUILD / "bench" / "results.jsonl"
RUNS = ("first", "repeat")
_OURS, _BASELINE = "qvrc", "plain"
_UNMIXED = 1.1  # an R-hat at which ESS means nothing
_LEGEND = (
    "A ratio is against the best peer that finished with R-hat under 1.1, or against"
    " `--no-optimize` where no peer can state the model. Where none did, `>` marks the ratio to a"
    " capped peer, were it to have had one effective draw for each draw when it was stopped."
)


def read_results(path: Path, size: Iterable[int]) -> list[Row]:
    """The newest result of each run that had these chains, warm-up and draws."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    newest = {}
    for row in rows:
        if row["size"] == list(size):
            newest[row["model"], row["tool"], row["run"], row["seed"]] = row
    return list(newest.values())


@dataclass(frozen=True)
class _Cell:
    """The runs of one model, tool and kind, over the seeds."""

    rows: list[Row]

    @property
    def done(self) -> list[Row]:
        return [row for row in self.rows if row["outcome"] == "done"]

    @property
    def unmixed(self) -> bool:
        return bool(self.done) and all(row["rhat"] > _UNMIXED for row in self.done)

    @property
    def cap(self) -> float | None:
        capped = [row["seconds"] for row in self.rows if row["outcome"] == "capped"]
        return max(capped) if capped and not self.done else None

    @property
    def rate(self) -> float:
        """Least bulk ESS per second or, if no run finished, a generous bound on it."""
        if self.cap:
            chains, _, draws = self.rows[0]["size"]
            return chains * draws / self.cap
        return median(row["ess_bulk"] / row["seconds"] for row in self.done)

    def __str__(self) -> str:
        if self.unmixed:
            return "not converged"
        if self.done:
            return _figure(self.rate)
        return f"capped at {self.cap:.0f} s" if self.cap else "failed" if self.rows else ""


def _cell(rows: list[Row], model: str, tool: str, run: str) -> _Cell:
    own = [row for row in rows if (row["model"], row["tool"]) == (model, tool)]
    if not TOOLS[tool].caches or not any(row["outcome"] == "done" for row in own):
        return _Cell(own)  # these runs stand for both kinds
    return _Cell([row for row in own if row["run"] == run])


def _ratio(model: str, cells: dict[str, _Cell]) -> tuple[float, bool] | None:
    """qvrc's rate over its best rival's, and whether that is only a lower bound."""
    peers = [t for t in TOOLS if t not in (_OURS, _BASELINE) and TOOLS[t].states(CASES[model])]
    rivals = [cells[tool] for tool in peers or [_BASELINE]]
    finished = [cell for cell in rivals if cell.done and not cell.unmixed]
    counted = finished or [cell for cell in rivals if cell.cap]
    if not (counted and cells[_OURS].done):
        return None
    return cells[_OURS].rate / max(cell.rate for cell in counted), not finished


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}" if value >= 1 else f"{value:.2g}"


def markdown(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _rates(rows: list[Row], models: list[str], run: str) -> str:
    lines, ratios = [], []
    tools = [tool for tool in TOOLS if any(row["tool"] == tool for row in rows)]
    for model in models:
        cells = {tool: _cell(rows, model, tool, run) for tool in TOOLS}
        ratio = _ratio(model, cells)
        ratios += [ratio[0]] if ratio else []
        shown = f"{'>' * ratio[1]}{_figure(ratio[0])}x" if ratio else ""
        lines.append([model, *(str(cells[tool]) for tool in tools), shown])
    if ratios:
        mean = f"{geometric_mean(ratios):.1f}x"
        lines.append([f"Geometric mean of {len(ratios)}", *[""] * len(tools), mean])
    header = ["Model", *(TOOLS[tool].title for tool in tools), "Ratio"]
    return f"Least bulk ESS per second, {run} runs:\n\n{markdown(header, lines)}"


def _details(rows: list[Row], models: list[str]) -> str:
    def middle(runs: list[Row], key: str) -> str:
        return _figure(median(row[key] for row in runs)) if runs else ""

    lines = []
    for model in models:
        for name, tool in TOOLS.items():
            first, repeat = (_cell(rows, model, name, run).done for run in RUNS)
            if runs := repeat or first:
                times = [middle(first, "seconds"), middle(repeat, "seconds")]
                medians = [middle(runs, key) for key in ("ess_bulk", "ess_tail", "peak_mb")]
                rhat, divergences = (max(r[key] for r in runs) for key in ("rhat", "divergences"))
                worst = [f"{rhat:.3f}", str(divergences)]
                lines.append([model, tool.title, str(len(runs)), *times, *medians, *worst])
    header = "Model,Tool,Seeds,First (s),Repeat (s),Bulk ESS,Tail ESS,Peak MB,Worst R-hat"
    return markdown([*header.split(","), "Most divergences"], lines)


def report(rows: list[Row], detail: bool) -> str:
    models = [name for name in CASES if any(row["model"] == name for row in rows)]
    notes = [f"- {name}: {CASES[name].note}." for name in models if CASES[name].note]
    parts = [_rates(rows, models, run) for run in RUNS[::-1]]
    parts += [_LEGEND, "\n".join(notes), _details(rows, models) if detail else ""]
    return "\n\n".join(filter(None, parts))


@click.command(context_settings={"show_default": True}, help=__doc__)
@click.argument("chosen", metavar="[SET]", type=click.Choice(list(SETS)), default="main")
@click.option("--detail", is_flag=True, help="Add times, ESS, memory, R-hat and divergences.")
@click.option("--size", type=(int, int, int), default=(4, 1000, 1000), help="Chains warm-up draws.")
@click.option("--results", type=click.Path(path_type=Path), default=RESULTS)
def main(chosen: str, detail: bool, size: tuple[int, int, int], results: Path) -> None:
    names = {case.name for case in SETS[chosen]}
    click.echo(report([r for r in read_results(results, size) if r["model"] in names], detail))


if __name__ == "__main__":
    main()
