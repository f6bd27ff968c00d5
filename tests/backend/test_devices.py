"""Devices and precision. Several devices are virtual CPUs, which need a process of their own."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import qvrc

LOGISTIC = """object Resp : FinSet 1
object G : FinSet 2
program model : Resp -> Resp
    sample a : G <- Normal(0.0, 5.0)
    sample b <- Normal(0.0, 5.0)
    let p = sigmoid(a[g_idx] + b * x)
    observe y : Resp <- Bernoulli(p)
    return y
export model
"""


def table(rows):
    random = np.random.default_rng(rows)
    x, g = random.normal(size=rows), random.integers(2, size=rows)
    return pl.DataFrame({"x": x, "g": g, "y": random.binomial(1, special.expit(0.4 * g + 0.5 * x))})


def assert_matches_laplace(fit, data):
    """With this many rows the posterior is the normal law around SciPy's maximum."""
    design, y = np.stack([1 - data["g"], data["g"], data["x"]], 1), data["y"].to_numpy()
    mode = optimize.fsolve(lambda w: design.T @ (y - special.expit(design @ w)), np.zeros(3))
    p = special.expit(design @ mode)
    sd = np.sqrt(np.diag(np.linalg.inv(design.T * p * (1 - p) @ design)))
    draws = np.concatenate([fit.values["a"], fit.values["b"][..., None]], -1).reshape(-1, 3)
    np.testing.assert_allclose((draws.mean(0) - mode) / sd, 0, atol=0.35)
    np.testing.assert_allclose(draws.std(0), sd, rtol=0.3)
    assert not fit.stats["diverging"].any()


def start(folder, *options, devices=1, sharded_rows=None, output="fit.nc"):
    """`qvrc fit` on some virtual devices, with another threshold for dividing the rows."""
    code = "from qvrc.cli import main; main()"
    if sharded_rows:
        code = f"from qvrc.backend import mesh; mesh.SHARDED_ROWS = {sharded_rows}; {code}"
    arguments = f"fit model.qvr --data data.csv -o {output} --warmup 60 --draws 80 --no-optimize"
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", code, *arguments.split(), *map(str, options)]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert not any(process.returncode for process in processes)
    return outputs


@pytest.fixture
def data(tmp_path):
    (tmp_path / "model.qvr").write_text(LOGISTIC)
    table(1001).write_csv(tmp_path / "data.csv")  # no number of devices below divides it
    return table(1001)


@pytest.mark.parametrize(
    ("sharded_rows", "layout"), [(None, "3 devices, by chains"), (1000, "3 devices, by rows")]
)
def test_several_devices(tmp_path, data, sharded_rows, layout):
    finish(start(tmp_path, devices=3, sharded_rows=sharded_rows))
    fit = qvrc.Fit.open(tmp_path / "fit.nc")
    assert fit.attributes["placement"] == layout
    assert len(np.unique(fit.values["b"][:, -1])) == 4  # padding did not repeat a chain
    assert_matches_laplace(fit, data)


@pytest.mark.parametrize(("sharded_rows", "layout"), [(None, "by chains"), (1000, "by rows")])
def test_two_processes(tmp_path, data, sharded_rows, layout):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = "--cluster", f"127.0.0.1:{free.getsockname()[1]}", 2
    both = [start(tmp_path, *cluster, r, sharded_rows=sharded_rows, output=f"{r}.nc") for r in "01"]
    first, second = finish(*both)
    assert first.startswith("1,001 rows") and not second
    assert not (tmp_path / "1.nc").exists()
    fit = qvrc.Fit.open(tmp_path / "0.nc")
    assert fit.attributes["placement"] == f"2 devices, {layout}"
    assert_matches_laplace(fit, data)


def test_chains_are_vectorised_on_one_accelerator(monkeypatch):
    from qvrc.backend import devices

    monkeypatch.setattr(devices, "_threaded", lambda _: False)
    fit = qvrc.fit(LOGISTIC, table(1001), device="cpu", warmup=150, draws=200)
    assert fit.attributes["placement"] == "1 device, vectorised"
    assert_matches_laplace(fit, table(1001))


def test_float32_against_float64_at_a_million_rows():
    data = table(1_000_000)
    fit = qvrc.fit(LOGISTIC, data, precision="float32", chains=1, warmup=100, draws=200)
    assert fit.attributes["precision"] == "float32"
    assert_matches_laplace(fit, data)

    # The sampler sees the density only through differences, and these are as in float64.
    a, b, lp = fit.values["a"][0, :20], fit.values["b"][0, :20], fit.stats["lp"][0, :20]
    x, g, y = (data[name].to_numpy() for name in "xgy")
    etas = (one[g] + slope * x for one, slope in zip(a, b, strict=True))
    exact = np.array([y @ eta - np.logaddexp(0, eta).sum() for eta in etas])
    assert exact.std() > 0.5 and (lp - exact).std() < 0.15


def test_float32_is_refused_where_it_is_too_coarse():
    program = LOGISTIC.replace(
        "    return", "    score huge = -1e8 * (1.0 + 1e-9 * b * b)\n    return"
    )
    with pytest.raises(qvrc.QvrcError, match="too coarse.*float64"):
        qvrc.fit(program, table(50), precision="float32", chains=1, warmup=0, draws=1)


@pytest.mark.parametrize(("device", "install"), [("gpu", "jax[cuda13]"), ("tpu", "jax[tpu]")])
def test_an_absent_device_says_what_to_install(cli, tmp_path, data, device, install):
    listed = json.loads(cli("devices", "--format", "json").stdout)
    assert {"device": "cpu", "precision": "float64"}.items() <= listed[-1].items()
    if device in (row["device"] for row in listed):
        pytest.skip(f"there is a {device}")
    arguments = tmp_path / "model.qvr", "--data", tmp_path / "data.csv", "--device", device
    assert install in cli("fit", *arguments, status=1).stderr
    assert not (tmp_path / "model.nc").exists()


@pytest.mark.parametrize("cluster", [("127.0.0.1", 2, 0), ("127.0.0.1:1", 2, 2)])
def test_a_malformed_cluster_is_bad_usage(cli, tmp_path, data, cluster):
    arguments = tmp_path / "model.qvr", "--data", tmp_path / "data.csv", "--cluster", *cluster
    assert "HOST:PORT" in cli("fit", *arguments, status=2).stderr
