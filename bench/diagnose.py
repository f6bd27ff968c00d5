"""The same diagnostics, from ArviZ, for every tool's draws."""

import json
from pathlib import Path
from typing import Any

import numpy as np


def diagnose(output: Path, chains: int) -> dict[str, Any]:
    """The worst ESS and R-hat over everything in a run's posterior that is not a constant."""
    from arviz_stats.base import array_stats

    names, draws, divergences = _read_qvrc(output) or _read_peer(output, chains)
    constant = np.ptp(draws, axis=(1, 2)) < 1e-12  # such as a Cholesky factor's fixed entries
    names, draws = np.asarray(names)[~constant], draws[~constant]
    bulk = array_stats.ess(draws, method="bulk")
    return {
        "ess_bulk": float(bulk.min()),
        "ess_tail": float(array_stats.ess(draws, method="tail", prob=(0.05, 0.95)).min()),
        "rhat": float(array_stats.rhat(draws).max()),
        "divergences": divergences,
        "parameters": len(names),
        "slowest": str(names[bulk.argmin()]),
    }


def _read_qvrc(output: Path) -> tuple[list[str], np.ndarray, int] | None:
    import xarray

    if not (output / "fit.nc").exists():
        return None
    with xarray.open_datatree(output / "fit.nc") as fit:
        blocks = {}
        for name, variable in fit["posterior"].data_vars.items():
            values = variable.transpose(..., "chain", "draw").values
            blocks[str(name)] = values.reshape(-1, *values.shape[-2:])
        divergences = int(fit["sample_stats"]["diverging"].sum())
    names = [name for name, block in blocks.items() for _ in block]
    return names, np.concatenate(list(blocks.values())), divergences


def _read_peer(output: Path, chains: int) -> tuple[list[str], np.ndarray, int]:
    """draws.bin holds float64 values by parameter, chain and draw."""
    described = json.loads((output / "draws.json").read_text())
    draws = np.fromfile(output / "draws.bin").reshape(len(described["names"]), chains, -1)
    return described["names"], draws, described["divergences"]
