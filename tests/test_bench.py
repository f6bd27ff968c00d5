"""The benchmark's arithmetic, on made-up runs, and its ending of a slow tool."""

import json
import sys
from pathlib import Path

from bench.table import read_results, report
from bench.tools import Job, time_process

SIZE = [4, 1000, 1000]


def run(model, tool, seconds, ess=None, seed=1, rhat=1.0):
    row = {"model": model, "tool": tool, "run": "repeat", "seed": seed, "size": SIZE, "rhat": rhat}
    return row | {"seconds": seconds, "outcome": "done" if ess else "capped", "ess_bulk": ess}


def test_ratios_are_against_the_best_peer(tmp_path):
    rows = [
        run("radon", "qvrc", 50, 1),  # replaced by the next
        *(run("radon", "qvrc", 2, ess, seed) for seed, ess in [(1, 4000), (2, 100), (3, 9000)]),
        run("radon", "plain", 1, 4000),
        run("radon", "nutpie", 10, 2500),
        run("radon", "rstanarm", 10, 1000),
        run("InstEval", "qvrc", 10, 2000),
        run("InstEval", "nutpie", 1000),
        run("InstEval", "numpyro", 100, 4, rhat=3.0),
        run("pedigree", "qvrc", 10, 1000),
        run("pedigree", "plain", 10, 400),
    ]
    (tmp_path / "results").write_text("\n".join(map(json.dumps, rows)))
    repeats = report(read_results(tmp_path / "results", SIZE), detail=False).split("\n\n")[1]
    ratios = {line.split(" | ")[0][2:]: line.split()[-2] for line in repeats.splitlines()[2:]}
    expected = {"radon": "8.0x", "InstEval": ">50x", "pedigree": "2.5x"}
    assert ratios == expected | {"Geometric mean of 3": "10.0x"}


def test_a_run_ends_done_failed_or_capped(tmp_path):
    def outcome(code, cap):
        job = Job(*SIZE, 1, tmp_path, tmp_path)
        return time_process([Path(sys.executable), "-c", code], tmp_path, job, cap)["outcome"]

    assert outcome("pass", 60) == "done"
    assert outcome("raise SystemExit(1)", 60) == "failed"
    assert outcome("import time; time.sleep(600)", 0.2) == "capped"
