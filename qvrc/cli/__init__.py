"""The `qvrc` command: a thin layer over `qvrc.api`."""

from qvrc.cli import process


def main() -> None:
    process.prepare()

    from qvrc.cli.app import qvrc

    process.run(lambda: qvrc.main(prog_name="qvrc"))
