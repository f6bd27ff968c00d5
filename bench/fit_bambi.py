"""Fit data.csv with Bambi, and write the draws as diagnose.py reads them.

Run by the peers' Python, with a job in JSON as its argument. The priors are Bambi's own.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

_MANY_ROWS = 20_000


def main(job: dict) -> None:
    if job["sampler"] == "numpyro":  # or its chains would run one after another
        os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={job['chains']}"

    import bambi
    import pandas

    table = pandas.read_csv("bambi.csv" if os.path.exists("bambi.csv") else "data.csv")
    family, *formulas = job["model"]
    if family == "cumulative":
        response = formulas[0].split()[0]
        table[response] = pandas.Categorical(table[response], ordered=True)
    # Without this, Bambi builds a dense matrix of rows by groups.
    bambi.config.SPARSE_DOT = len(table) > _MANY_ROWS
    formula = bambi.Formula(*(text.replace("factor(", "C(") for text in formulas))
    fit = bambi.Model(formula, table, family=family).fit(
        draws=job["draws"],
        tune=job["warmup"],
        chains=job["chains"],
        cores=job["cores"],
        random_seed=job["seed"],
        inference_method=job["sampler"],
        progressbar=False,
        compute_convergence_checks=False,
    )

    names = []
    with open(Path(job["output"], "draws.bin"), "wb") as file:
        for name, values in fit["posterior"].data_vars.items():
            block = values.transpose(..., "chain", "draw").values
            names += [name] * (block.size // (job["chains"] * job["draws"]))
            np.ascontiguousarray(block, np.float64).tofile(file)
    divergences = int(fit["sample_stats"]["diverging"].sum())
    described = json.dumps({"names": names, "divergences": divergences})
    Path(job["output"], "draws.json").write_text(described)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
