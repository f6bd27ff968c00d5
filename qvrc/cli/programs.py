"""Commands that need only a program: check, fmt and logp."""

import json
from collections.abc import Callable

import click

from qvrc import api, files
from qvrc.cli import messages
from qvrc.cli import parameters as shared
from qvrc.cli.parameters import FILE, example
from qvrc.errors import QvrcError
from qvrc.sources import Source, read_program

_programs_argument = click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=FILE)


@click.command(epilog=example("qvrc check models/*.qvr"))
@_programs_argument
def check(paths: tuple[str, ...]) -> None:
    """Check programs' syntax, names and shapes."""

    def check_one(source: Source) -> None:
        api.check(source)
        shared.write_result(f"{source.origin}: ok\n")

    _for_each(paths, check_one)


@click.command(epilog=example("qvrc fmt --write model.qvr", "qvrc fmt --check models/*.qvr"))
@_programs_argument
@click.option("--check", "checking", is_flag=True, help="Only fail if a file is not canonical.")
@click.option("-w", "--write", is_flag=True, help="Rewrite the files in place.")
def fmt(paths: tuple[str, ...], checking: bool, write: bool) -> None:
    """Print programs canonically, comments included."""
    from qvrc.qvr.parser import loads
    from qvrc.qvr.printer import module_to_source

    if checking and write:
        raise click.UsageError("choose one of --check and --write")

    def format_one(source: Source) -> None:
        text = module_to_source(loads(source.text, source.origin))
        if checking and text != source.text:
            raise QvrcError(f"{source.origin} is not canonical", hint="run 'qvrc fmt --write'")
        if write and source.path and source.path != "-":
            if text != source.text:  # an untouched file keeps its time, which make reads
                files.write_text(source.path, text)
        elif not checking:
            shared.write_result(text)

    _for_each(paths, format_one)


def _for_each(paths: tuple[str, ...], action: Callable[[Source], None]) -> None:
    """One bad file does not hide the others."""
    shared.check_stdin(*paths)
    failed = False
    for path in paths:
        try:
            action(read_program(path))
        except QvrcError as error:
            if files.origin(path) not in str(error):
                error.message = f"{files.origin(path)}: {error.message}"
            messages.say(messages.render_error(error))
            failed = True
    click.get_current_context().exit(int(failed))


@click.command(epilog=example("qvrc logp model.qvr --values values.json"))
@click.argument("model", type=FILE)
@click.option(
    "--values", type=FILE, required=True, help='JSON: {"data": {...}, "latents": {...}}, or -.'
)
def logp(model: str, values: str) -> None:
    """Print a program's log density, site by site.

    Latents are on their own scale, and no Jacobian is added. The result is one line of JSON.
    """
    shared.check_stdin(model, values)
    try:
        sites = api.log_density(read_program(model), *api.read_values(values))
    except QvrcError as error:
        shared.write_result(json.dumps({"model": model, "error": str(error)}) + "\n")
        raise
    result = {"model": model, "sites": sites, "total": sum(sites.values())}
    shared.write_result(json.dumps(result) + "\n")


COMMANDS = [check, fmt, logp]
