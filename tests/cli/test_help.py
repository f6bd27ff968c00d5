"""Help, its examples, shell completion, and what a light command may load."""

import os
import shlex
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from qvrc.cli.app import qvrc

COMMANDS = qvrc.list_commands(click.Context(qvrc))


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_examples_that_parse(cli, name):
    text = cli(*name.split(), "--help").stdout.partition("Example:")[2].replace("\\\n", " ")
    examples = [shlex.split(line) for line in text.splitlines() if line.strip().startswith("qvrc ")]
    assert examples
    for _, command, *arguments in examples:
        assert command == (name or command)
        qvrc.commands[command].make_context(command, arguments)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("qvrc su", "plain,summary"),
        ("qvrc fit --targ", "plain,--target-accept"),
        ("qvrc fit --method s", "plain,svi"),
        ("qvrc emit --family bern", "plain,bernoulli"),
        ("qvrc fit --data sle", "file,sle"),
    ],
)
def test_completion(typed, offered):
    words = {"COMP_WORDS": typed, "COMP_CWORD": str(len(typed.split()) - 1)}
    environment = words | {"_QVRC_COMPLETE": "bash_complete"}
    assert CliRunner().invoke(qvrc, env=environment).stdout.split() == [offered]


def test_bash_completes_with_the_line_that_the_help_gives(cli):
    [line] = [line for line in cli("--help").stdout.splitlines() if "eval" in line]
    typing = 'COMP_WORDS=(qvrc em); COMP_CWORD=1; _qvrc_completion qvrc; echo "${COMPREPLY[@]}"'
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", f"{line}; {typing}"], env=os.environ | {"PATH": path}, capture_output=True
    )
    assert done.stdout == b"emit\n"


def loaded(*arguments, stdin=None):
    """The packages that a command imports, and its output."""
    command = [sys.executable, "-X", "importtime", "-m", "qvrc", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
    names = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    return names, done.stdout


def test_light_commands_load_no_heavy_library(example_data):
    heavy = {"jax", "numpyro", "xarray", "pandas", "matplotlib", "scipy", "torch", "h5py"}
    assert not loaded("--help")[0] & (heavy | {"numpy", "polars", "lark", "rich"})
    emitting, program = loaded("emit", "Reaction ~ (Days|Subject)", example_data / "sleepstudy.csv")
    assert "polars" in emitting and not emitting & heavy
    assert not loaded("check", "-", stdin=program)[0] & (heavy | {"polars"})
