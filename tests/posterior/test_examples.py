import os
import shutil
import subprocess
import sys

import polars as pl
import pytest

from qvrc.posterior.fit import Fit


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_makefile_goes_from_tables_to_reports(root, example_data, tmp_path):
    data, out = shutil.copytree(example_data, tmp_path / "data"), tmp_path / "out"
    trials = pl.read_csv(data / "lexdec.csv")
    trials.filter(pl.col("item") < "d", pl.col("id") < "L2").write_csv(data / "lexdec.csv")
    settings = [f"DATA={data}", f"OUT={out}", f"QVRC={sys.executable} -m qvrc"]
    command = [
        "make",
        "-C",
        root / "examples",
        *settings,
        "FIT=--chains 2 --warmup 150 --draws 100",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    done = subprocess.run([*command, "-j2"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr

    for model in ("lexdec", "mammals", "bcg"):
        page = (out / f"{model}.html").read_text(encoding="utf-8")
        assert page.count("<img") == 4
        assert "Not shown" not in page
    # metafor gives -0.029; nlme, with Pagel's lambda, gives 1.23 and a standard error of 0.17.
    assert Fit.open(out / "bcg.nc").summary("ablat")["mean"].item() == pytest.approx(
        -0.029, abs=0.005
    )
    slope = Fit.open(out / "mammals.nc").summary("log(bodyMass)")["mean"].item()
    assert slope == pytest.approx(1.23, abs=0.25)
    assert pl.read_csv(out / "bcg-by-latitude.csv")["mean"].is_sorted(descending=True)
    assert subprocess.run([*command, "--question"], env=environment).returncode == 0
