"""Whole programs and whole error messages. QVRC_RENEW=1 writes the files anew."""

import os
import shlex
import tomllib
from pathlib import Path

import pytest

import qvrc
from qvrc.compiler.spec import parse_spec, read_spec

GOLDEN = Path(__file__).parents[2] / "golden"
PROGRAMS = tomllib.loads((GOLDEN / "programs/cases.toml").read_text(encoding="utf-8"))
REJECTIONS = tomllib.loads((GOLDEN / "rejections/cases.toml").read_text(encoding="utf-8"))


@pytest.fixture
def emit(cli, monkeypatch):
    monkeypatch.chdir(GOLDEN / "tables")

    def run(spec, *rest, status=0):
        table = [] if rest and not rest[0].startswith("--") else ["data.csv"]
        return cli("emit", spec, *table, *rest, status=status)

    return run


def compare(text, path):
    if os.environ.get("QVRC_RENEW"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(emit, name):
    text = emit(*PROGRAMS[name]).stdout
    compare(text, GOLDEN / f"programs/{name}.qvr")
    module = qvrc.check(text)
    assert qvrc.module_to_source(module) == text
    assert read_spec(module) == parse_spec(PROGRAMS[name][0])


@pytest.mark.parametrize("kind", REJECTIONS)
def test_rejections(emit, kind):
    shown = []
    for arguments in REJECTIONS[kind].values():
        result = emit(*arguments, status=1)
        assert not result.stdout
        assert kind not in ("syntax", "bf") or "^" in result.stderr.splitlines()[-1]
        shown.append(f"$ qvrc emit {shlex.join(arguments)}\n{result.stderr}")
    compare("\n".join(shown), GOLDEN / f"rejections/{kind}.txt")


def test_every_golden_program_has_a_case():
    assert {path.stem for path in GOLDEN.glob("programs/*.qvr")} == PROGRAMS.keys()
