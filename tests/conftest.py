"""Fixtures for every test: a private compile cache, the example tables and the command line."""

import os
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    """Set before collection, so that imports and child processes see it too."""
    cache = tempfile.TemporaryDirectory(prefix="qvrc-cache-", ignore_cleanup_errors=True)
    config.add_cleanup(cache.cleanup)
    os.environ["QVRC_CACHE_DIR"] = cache.name


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def example_data():
    """The folder of example tables."""
    return ROOT / "examples" / "data"


@pytest.fixture(scope="session")
def cli():
    """Run `qvrc` in this process: `cli("emit", "y ~ x", table, status=0, stdin=None).stdout`."""
    from qvrc.cli.app import qvrc

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(qvrc, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
