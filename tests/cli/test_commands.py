"""The commands that sample nothing, and how options and errors reach the user."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import qvrc

SPEC = "Reaction ~ Days"
PROGRAM = """object Resp : FinSet 2

program model : Resp -> Resp
    sample s <- HalfNormal(scale=2.0)  # a scale
    observe y : Resp <- Normal(loc=x, scale=s)
    return y

export model
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, example_data):
    monkeypatch.chdir(tmp_path)
    shutil.copy(example_data / "sleepstudy.csv", "data.csv")
    Path("m.qvr").write_text(PROGRAM)


def test_emit_is_the_python_function_and_its_parts_make_the_whole(cli):
    emit = "emit", SPEC, "data.csv", "--family", "student_t", "--prior", "beta_Days=Normal(9, 2)"
    whole = cli(*emit).stdout
    options = {"family": "student_t", "priors": {"beta_Days": "Normal(9, 2)"}}
    assert whole == qvrc.formula_to_qvr(SPEC, data="data.csv", **options)
    assert whole == "\n".join(cli(*emit, "--part", p).stdout for p in ("declarations", "body"))


def test_priors_of_a_formula_and_of_its_program(cli):
    given = "--prior", "beta_Days=Normal(9, 2)"
    listed = cli("priors", SPEC, "--data", "data.csv", *given, "--format", "json").stdout
    rows = {row["name"]: row["prior"] for row in json.loads(listed)}
    assert rows.keys() == {"intercept", "beta_Days", "sigma"} and "9" in rows["beta_Days"]
    program = cli("emit", SPEC, "data.csv", *given).stdout
    assert cli("priors", "-", "--format", "json", stdin=program).stdout == listed
    assert cli("priors", "m.qvr").stdout.split()[:4] == ["name", "meaning", "prior", "s"]


def test_inputs_as_json_and_npz(cli):
    arrays = json.loads(cli("inputs", SPEC, "--data", "data.csv").stdout)
    assert arrays["Days"] == list(range(10)) * 18 and arrays["Reaction"][0] == 249.56
    cli("inputs", SPEC, "--data", "data.csv", "-o", "inputs.npz")
    assert {name: array.tolist() for name, array in np.load("inputs.npz").items()} == arrays


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "bare.txt", "named.csv", "only.csv"])
def test_an_input_from_each_kind_of_file(cli, name):
    np.save("x.npy", [0.5, 2.0])
    np.savez("x.npz", x=[0.5, 2.0], other=[1.0])
    texts = {"bare.txt": "0.5\n2\n", "named.csv": "w,x\n7,0.5\n8,2\n", "only.csv": "v\n0.5\n2\n"}
    for file, text in (texts | {"y.csv": "y\n1\n3\n"}).items():
        Path(file).write_text(text)
    found = cli("inputs", "m.qvr", "--data", "y.csv", "--input", f"x={name}").stdout
    assert json.loads(found) == {"x": [0.5, 2.0], "y": [1.0, 3.0]}


def test_logp_by_site(cli):
    values = {"data": {"x": [0, 1], "y": [0.5, -1]}, "latents": {"s": 1.5}}
    found = json.loads(cli("logp", "m.qvr", "--values", "-", stdin=json.dumps(values)).stdout)
    sites = {"s": stats.halfnorm(0, 2).logpdf(1.5), "y": stats.norm(0, 1.5).logpdf([0.5, -2]).sum()}
    assert found["sites"] == pytest.approx(sites)
    assert found["total"] == pytest.approx(sum(sites.values()))
    assert "not JSON" in cli("logp", "m.qvr", "--values", "m.qvr", status=1).stderr


def test_fmt_checks_and_rewrites(cli):
    Path("loose.qvr").write_text(PROGRAM.replace("scale=", "scale = "))
    assert cli("fmt", "loose.qvr").stdout == PROGRAM
    assert "loose.qvr is not" in cli("fmt", "--check", "m.qvr", "loose.qvr", status=1).stderr
    cli("fmt", "--write", "loose.qvr")
    assert Path("loose.qvr").read_text() == PROGRAM


def test_check_goes_on_after_a_bad_file(cli):
    Path("bad.qvr").write_text(PROGRAM.replace("HalfNormal", "HalfNormol"))
    done = cli("check", "bad.qvr", "absent.qvr", "m.qvr", status=1)
    assert done.stdout == "m.qvr: ok\n"
    place, line, carets, absent = done.stderr.splitlines()
    assert place.startswith("bad.qvr:4:17: error:") and "did you mean 'HalfNormal'" in carets
    assert carets.index("^") == line.index("HalfNormol")
    assert "cannot read absent.qvr" in absent


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["m.qvr", "--family", "gaussian"], "--family would change the model"),
        (["m.qvr", "--prior", "s=HalfNormal(1)"], "--prior would change the model"),
        ([SPEC, "--prior", "Normal(0, 1)"], "NAME=DIST"),
        ([SPEC, "--prior", "a=Normal(0, 1)", "--prior", "a=Normal(0, 2)"], "twice"),
        ([SPEC, "--chains", "0"], "--chains"),
        ([SPEC, "--target-accept", "1"], "between 0 and 1"),
        ([SPEC, "--save", "log_likelyhood"], "did you mean 'log_likelihood'"),
        ([SPEC, "-o", "-"], "name a file"),
    ],
)
def test_bad_usage_of_fit(cli, arguments, said):
    assert said in cli("fit", *arguments, "--data", "data.csv", status=2).stderr


def test_a_mistyped_keyword_is_refused():
    with pytest.raises(qvrc.QvrcError, match="did you mean 'num_samples'"):
        qvrc.fit(SPEC, "data.csv", num_sample=10)


@pytest.mark.parametrize("name", qvrc.__all__)
def test_every_public_name_resolves(name):
    assert getattr(qvrc, name).__name__ == name
