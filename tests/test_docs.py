"""The manual's commands run, and its links lead somewhere.

A page's `sh` blocks that call qvrc, and its `python` blocks, run in order in one folder that holds
the example tables. A lone qvrc command runs in this process, which has JAX loaded already.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r".*<<'(\w+)'\n(?:.*\n)*?\1\n|.+")  # with its here-document, if it has one
INSTALLING = {"git", "cd", "make", "pip", "pipx", "uv", "source", ".", "export"}


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, text) for kind, text in found if kind == "python" or "qvrc " in text]


def run_shell(text, cli):
    for command in (found.group() for found in COMMAND.finditer(text.replace("\\\n", " "))):
        unquoted = re.sub(r"""'[^']*'|"[^"]*\"""", "", command)
        if command.startswith("qvrc ") and not re.search(r"[|<>&;$*]", unquoted):
            cli(*shlex.split(command, comments=True)[1:])
        elif command.split()[0] not in INSTALLING:
            subprocess.run(["bash", "-e", "-o", "pipefail", "-c", command], check=True)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_a_page_runs(page, cli, example_data, tmp_path, monkeypatch):
    shutil.copytree(example_data, tmp_path, dirs_exist_ok=True)
    shutil.copytree(example_data.parent, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for kind, text in blocks(page):
        if kind == "sh":
            run_shell(text, cli)
        else:
            exec(compile(text, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
