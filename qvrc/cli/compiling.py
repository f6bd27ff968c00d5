"""Commands that take a table and sample nothing: emit, priors, inputs and schema."""

import json
from pathlib import Path
from typing import Any

import click

from qvrc import api, files
from qvrc.cli import parameters as shared
from qvrc.cli.parameters import FILE, example
from qvrc.sources import read_formula, read_model


@click.command(
    epilog=example(
        'qvrc emit "Reaction ~ Days + (Days | Subject)" sleepstudy.csv -o sleep.qvr',
        "qvrc emit @model.txt counts.parquet --family poisson --prior 'beta_x=Normal(0, 1)'",
    )
)
@click.argument("spec")
@click.argument("data", type=FILE)
@shared.model_options
@click.option("--part", type=click.Choice(["declarations", "body"]), help="Write only this half.")
@shared.output_option
def emit(spec: str, data: str, output: str | None, **options: Any) -> None:
    """Compile a formula or bf(...) to a QVR program.

    SPEC is the text itself or @FILE. DATA is CSV or TSV (plain or gzipped), Parquet, or -.
    """
    inputs = [data, *shared.named_files(options)]
    shared.check_stdin(spec, *inputs)
    formula = read_formula(spec)
    shared.check_output(output, *inputs, *formula.files)
    shared.write_result(api.formula_to_qvr(formula, data, **options), output)


@click.command(epilog=example('qvrc priors "y ~ x + (1 | g)" --data data.csv --family poisson'))
@click.argument("model", type=FILE)
@click.option("--data", type=FILE, help="The table; a finished program needs none.")
@shared.model_options
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
def priors(model: str, data: str | None, form: str, **options: Any) -> None:
    """List every latent's name, meaning and prior.

    The names are those that --prior takes. MODEL is a .qvr file, -, or a formula.
    """
    from qvrc.posterior.render import encode, to_frame

    shared.check_stdin(model, data, *shared.named_files(options))
    rows = api.priors(model, data, **options)
    columns = {key: [getattr(row, key) for row in rows] for key in ("name", "meaning", "prior")}
    shared.write_result(encode(to_frame(columns), form).decode())


@click.command(epilog=example("qvrc inputs model.qvr --data data.csv -o inputs.npz"))
@click.argument("model", type=FILE)
@shared.data_option
@shared.model_options
@shared.input_option
@click.option("-o", "--output", type=FILE, help="Write here: .npz, or else JSON.")
def inputs(model: str, data: str, output: str | None, **options: Any) -> None:
    """Print a program's host data as JSON.

    These arrays are all that quivers needs to run it. MODEL is a .qvr file, -, or a formula.
    """
    from qvrc.data.arrays import write_npz

    paths = [data, *shared.named_files(options)]
    shared.check_stdin(model, *paths)
    source = read_model(model)
    shared.check_output(output, *paths, *source.files)
    arrays = api.host_data(source, data, **options)
    if output and Path(output).suffix == ".npz":
        write_npz(output, arrays)
    else:
        listed = {name: array.tolist() for name, array in arrays.items()}
        shared.write_result(json.dumps(listed) + "\n", output)


@click.command(
    epilog=example(
        "qvrc schema trials.csv --object verb=Verb --index verb=verb_idx \\",
        "    --covariate rt=rt --observe response=y --body body.qvr -o model.qvr",
    )
)
@click.argument("data", type=FILE)
@shared.pairs("--object", "objects", metavar="COLUMN=NAME", help="An object of a column's levels.")
@shared.pairs("--index", "plate_indices", metavar="COLUMN=NAME", help="Each row's level, from 0.")
@shared.pairs("--covariate", "covariates", metavar="COLUMN=NAME", help="A column of numbers.")
@shared.pairs("--observe", "observations", metavar="COLUMN=NAME", help="An observed column.")
@click.option("--body", type=FILE, help="A program without declarations, to complete.")
@click.option("--format", "form", type=click.Choice(["qvr", "json"]), default="qvr")
@shared.choice("--missing", "What to do with rows that lack a value.")
@shared.encoding_option
@shared.output_option
def schema(
    data: str,
    body: str | None,
    form: str,
    missing: str | None,
    encoding: str | None,
    output: str | None,
    **roles: Any,
) -> None:
    """Declare QVR objects from a table.

    With --body, write a whole program that fit accepts; with --format json, the cardinalities.
    """
    from qvrc.data.schema import DatasetSchema, compose
    from qvrc.data.table import read_table

    if body and form == "json":
        raise click.UsageError("--body writes a program, so it cannot go with --format json")
    shared.check_stdin(data, body)
    shared.check_output(output, data, body)
    found = DatasetSchema(read_table(data, encoding), **roles, missing=missing or "raise")
    if form == "json":
        text = json.dumps(found.cardinalities) + "\n"
    elif body:
        text = compose(files.read_text(body), found, origin=files.origin(body))
    else:
        text = found.declarations()
    shared.write_result(text, output)


COMMANDS = [emit, priors, inputs, schema]
