"""qvrc as a process among others: pipes, signals, full disks and make."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import qvrc.api

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses bash, make and /dev/full")

SPEC = "Reaction ~ Days + (1 | Subject)"
BRIEF = "--chains 2 --warmup 50 --draws 50"
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, example_data, cli):
    """Each test starts in a folder with data.csv and model.qvr."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(example_data / "sleepstudy.csv", "data.csv")
    cli("emit", SPEC, "data.csv", "-o", "model.qvr")
    return folder


def bash(script, status=0, **variables):
    command = ["bash", "-o", "pipefail", "-c", script]
    environment = os.environ | ENVIRONMENT | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def listing():
    return sorted(os.listdir())


@pytest.mark.parametrize(
    "script",
    [
        f"cat data.csv | qvrc emit '{SPEC}' -",
        f"qvrc emit @<(echo '{SPEC}') <(gzip -c data.csv)",
        f"echo '{SPEC}' | qvrc emit @- data.csv -o /dev/stdout | qvrc fmt -",
    ],
)
def test_streams_stand_in_for_files(script):
    assert bash(script).stdout == Path("model.qvr").read_text()


def test_a_fit_from_pipes_has_the_draws_of_a_fit_from_files():
    piped = bash(f"qvrc emit '{SPEC}' data.csv | qvrc fit - --data <(cat data.csv) {BRIEF}")
    bash(f"qvrc fit model.qvr --data data.csv {BRIEF}")
    assert "Days" in piped.stdout and "\x1b" not in piped.stdout + piped.stderr
    assert qvrc.Fit.open("posterior.nc").draws().equals(qvrc.Fit.open("model.nc").draws())


def test_two_inputs_cannot_share_stdin(cli):
    assert "standard input" in cli("fit", "-", "--data", "-", status=2).stderr


@pytest.mark.parametrize("arguments", [["--help"], ["emit", SPEC, "data.csv"]])
def test_a_closed_pipe_is_silent(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "qvrc", *arguments]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode and done.stderr == b""


def test_emit_gives_the_same_bytes_in_any_setting(project):
    rows = [f"{n * 7 % 11}.5,{n % 13},{'aÄıIß'[n % 5]},{'zZé'[n % 3]},h{n % 4}" for n in range(60)]
    Path("text.csv").write_text("\n".join(["y,größe,f,g,h", *rows]), encoding="utf-8")
    spec = "'y ~ poly(größe, 2) + f + (1 + größe | g/h)'"
    settings = [
        ("text.csv", ".", {"PYTHONHASHSEED": "1", "LC_ALL": "C.UTF-8"}),
        ("project/text.csv", "..", {"PYTHONHASHSEED": "2", "LC_ALL": "C", "TZ": "Asia/Tokyo"}),
        (project / "text.csv", "/", {"LC_ALL": "tr_TR.UTF-8", "PYTHONIOENCODING": "latin-1"}),
    ]
    programs = {bash(f"cd {at} && qvrc emit {spec} {t}", **more).stdout for t, at, more in settings}
    assert len(programs) == 1 and "größe" in programs.pop()


def test_a_program_needs_neither_its_folder_nor_its_tree(cli, project, monkeypatch):
    Path("tree.nwk").write_text("((a:1,b:1):1,c:2);")
    Path("tips.csv").write_text("y,sp\n0.1,a\n0.7,a\n1.2,b\n0.4,b\n-0.9,c\n-0.3,c\n")
    cli("emit", "y ~ phylo(1 | sp)", project / "tips.csv", "--tree", "tree.nwk", "-o", "tips.qvr")
    before = cli("inputs", "tips.qvr", "--data", "tips.csv").stdout
    os.remove("tree.nwk")
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    assert cli("inputs", "tips.qvr", "--data", "tips.csv").stdout == before
    assert json.loads(before)["sp_idx"] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("output", "said"),
    [
        ("absent/fit.nc", "create its folder"),
        (".", "is a directory"),
        ("data.csv", "also an input"),
        ("model.qvr", "also an input"),
        ("soft.nc", "also an input"),
        ("hard.nc", "also an input"),
    ],
)
def test_a_bad_output_is_found_before_sampling(cli, monkeypatch, output, said):
    os.symlink("data.csv", "soft.nc")
    os.link("data.csv", "hard.nc")
    before = {name: Path(name).read_bytes() for name in listing()}
    monkeypatch.delattr(qvrc.api, "fit")
    assert said in cli("fit", "model.qvr", "--data", "data.csv", "-o", output, status=1).stderr
    assert {name: Path(name).read_bytes() for name in listing()} == before


def test_an_input_behind_stdin_or_a_marker_is_not_overwritten():
    Path("tree.nwk").write_text("(a:1,b:1);")
    for script in [
        f"qvrc emit '{SPEC}' - -o data.csv < data.csv",
        """qvrc emit 'Days ~ phylo(1 | Subject, tree = "tree.nwk")' data.csv -o tree.nwk""",
    ]:
        assert "also an input" in bash(script, status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fit_leaves_the_earlier_file(number):
    Path("model.nc").write_text("earlier")
    before = listing()
    Path("short.csv").write_text("".join(Path("data.csv").read_text().splitlines(True)[:-1]))
    endless = "fit model.qvr --data short.csv --chains 1 --warmup 10000000 --no-optimize"
    command = [sys.executable, "-m", "qvrc", *endless.split()]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE) as fit:
        try:
            assert b"179" in fit.stderr.readline()  # the note on the rows: the work has begun
            with pytest.raises(subprocess.TimeoutExpired):
                fit.wait(3)
            fit.send_signal(number)
            assert fit.wait(30) == -number
        finally:
            fit.kill()
        assert fit.stderr.read() == b""
    os.remove("short.csv")
    assert listing() == before and Path("model.nc").read_text() == "earlier"


def test_a_full_disk_leaves_the_earlier_file():
    Path("model.nc").write_text("earlier")
    before = listing()
    done = bash(f"ulimit -f 16; qvrc fit model.qvr --data data.csv {BRIEF}", status=1)
    assert "cannot write model.nc" in done.stderr
    assert listing() == before and Path("model.nc").read_text() == "earlier"
    assert "no space left" in bash("qvrc fmt model.qvr > /dev/full", status=1).stderr


def test_parallel_make_shares_an_empty_cache(tmp_path):
    recipe = f"qvrc fit model.qvr --data data.csv {BRIEF} -o $@"
    Path("Makefile").write_text(f"all: a.nc b.nc\n%.nc: model.qvr\n\t{recipe}\n")
    bash("make -j2", QVRC_CACHE_DIR=str(tmp_path / "cache"))
    assert qvrc.Fit.open("a.nc").draws().equals(qvrc.Fit.open("b.nc").draws())
    assert listing() == ["Makefile", "a.nc", "b.nc", "data.csv", "model.qvr"]


def test_python_reuses_what_the_command_compiled(tmp_path):
    cache = tmp_path / "cache"
    bash(f"qvrc fit model.qvr --data data.csv {BRIEF}", QVRC_CACHE_DIR=str(cache))
    compiled = sorted(cache.glob("*/*"))
    code = 'import qvrc; qvrc.fit("model.qvr", "data.csv", chains=1, warmup=9, draws=9)'
    bash(f"python -c '{code}'", QVRC_CACHE_DIR=str(cache))
    assert compiled and sorted(cache.glob("*/*")) == compiled


def test_strict_keeps_bad_draws_where_make_will_not_take_them(cli):
    done = cli("fit", "model.qvr", "--data", "data.csv", *BRIEF.split(), "--strict", status=3)
    assert "model.unconverged.nc" in done.stderr
    assert listing() == ["data.csv", "model.qvr", "model.unconverged.nc"]


def test_a_density_that_is_not_finite_names_its_site_and_rows(cli):
    Path("rates.csv").write_text("y,x\n1,2\n0,3\n4,-1\n2,5\n")
    Path("rates.qvr").write_text(
        """object Resp : FinSet 4
program model : Resp -> Resp
    sample a <- HalfNormal(1.0)
    let rate = a * sqrt(x)
    observe y : Resp <- Poisson(rate)
    return y
export model
"""
    )
    said = cli("fit", "rates.qvr", "--data", "rates.csv", status=1).stderr
    assert "'y'" in said and "row 3" in said
    assert not Path("rates.nc").exists()


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ " + " + ".join(["x0"] * 500_000),
        "y ~ " + "(" * 5000 + "x0" + ")" * 5000,
        "y ~ " + "log(" * 2000 + "x0" + ")" * 2000,
        "y ~ " + " * ".join(f"x{n}" for n in range(40)),
        "y ~ .^40",
        "y ~ poly(x0, 1000000000, raw = TRUE)",
        "y ~ " + ":".join(f"poly(x{n}, 9)" for n in range(12)),
    ],
    ids=["length", "brackets", "calls", "terms", "power", "degree", "columns"],
)
def test_a_formula_past_a_limit_is_refused_in_little_memory(spec):
    header = ",".join(["y", *(f"x{n}" for n in range(40))])
    rows = (",".join(str(row * (n + 1) % 101) for n in range(41)) for row in range(200))
    Path("wide.csv").write_text("\n".join([header, *rows]))
    Path("spec.txt").write_text(spec)
    script = "ulimit -d 2000000 -t 60; qvrc emit @spec.txt wide.csv"
    said = bash(script, status=1, POLARS_MAX_THREADS="2").stderr
    assert "error:" in said and "out of memory" not in said and len(said) < 1000


def test_draws_past_the_limit_are_refused_before_sampling(cli):
    huge = ["--chains", 1000, "--draws", 10_000_000]
    assert "limit" in cli("fit", "model.qvr", "--data", "data.csv", *huge, status=1).stderr
