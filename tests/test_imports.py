"""Which part may import which, as docs/architecture.md has it."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "qvrc"
COMMON = {"errors", "files", "options", "draws", "__version__"}
MAY_IMPORT = {
    "qvr": set(),
    "data": {"qvr"},
    "compiler": {"qvr", "data"},
    "ir": {"qvr"},
    "backend": {"qvr", "ir"},
    "posterior": {"qvr", "data", "ir", "backend"},
    "sources": {"qvr"},
    "predictors": {"qvr", "data", "ir", "backend"},
    "api": {"qvr", "data", "compiler", "ir", "backend", "posterior", "sources", "predictors"},
    "cli": {"api", "qvr", "data", "compiler", "backend", "posterior", "sources"},
    "__main__": {"cli"},
}
ONLY_IMPORTER = {
    "jax": "backend",
    "jaxlib": "backend",
    "numpyro": "backend",
    "torch": "backend",
    "click": "cli",
}


def imports():
    """Each import in the package, at any depth: its file, that file's part and the dotted name."""
    for path in sorted(PACKAGE.rglob("*.py")):
        place = path.relative_to(PACKAGE)
        part = place.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((place, part, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{place} has a relative import"
                yield from ((place, part, [*node.module.split("."), a.name]) for a in node.names)


@pytest.fixture(scope="module")
def found():
    return list(imports())


def test_parts_import_only_the_parts_below_them(found):
    own = [(place, part, name[1]) for place, part, name in found if name[0] == "qvrc"]
    assert len(own) > 100
    wrong = {
        f"{place} imports {other}"
        for place, part, other in own
        if other not in COMMON | {part} | MAY_IMPORT.get(part, set())
    }
    assert wrong <= {"data/schema.py imports ir"}  # `compose` checks the program that it builds


def test_some_libraries_have_one_importer(found):
    wrong = {
        f"{place} imports {name[0]}"
        for place, part, name in found
        if ONLY_IMPORTER.get(name[0], part) != part
    }
    assert not wrong
