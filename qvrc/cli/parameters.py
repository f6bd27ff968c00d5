"""The arguments and options that several commands share."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import click

from qvrc import files
from qvrc.options import CHOICES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Completes as a file name. Whoever reads the file reports what is wrong with it.
FILE = click.Path(allow_dash=True, readable=False)


def example(*lines: str) -> str:
    """An epilog that click does not wrap."""
    return "\b\nExample:\n" + "".join(f"  {line}\n" for line in lines)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, outer: outer(inner), decorators[::-1], command)


def choice(flag: str, text: str) -> Decorator:
    """An option that takes one of a few words, of which the first is the default."""
    words = CHOICES[flag.removeprefix("--")]
    return click.option(flag, type=click.Choice(words), help=f"{text}  [default: {words[0]}]")


def pairs(*names: str, metavar: str, help: str) -> Decorator:
    """A repeating KEY=VALUE option, as a dict. `[KEY=]` in the metavar lets the key be left out."""

    def to_dict(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[Any, str]:
        found: dict[str | None, str] = {}
        for text in given:
            # A column's name may hold "="; a distribution or a path may too.
            split = text.rpartition if "COLUMN=" in metavar else text.partition
            key, sign, value = split("=")
            if not sign:
                key, value = "", text
            if not value or not (key or metavar.startswith("[")):
                raise click.BadParameter(f"write {metavar}, not {text!r}")
            if (key.strip() or None) in found:
                raise click.BadParameter(f"{key.strip() or 'a value for all'} is given twice")
            found[key.strip() or None] = value
        return found

    return click.option(*names, multiple=True, metavar=metavar, callback=to_dict, help=help)


def _complete_family(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from qvrc.compiler.families import family_names

    return [name for name in family_names() if name.startswith(start)]


def _number_or_column(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    try:
        return text and int(text)
    except ValueError:
        return text


encoding_option = click.option(
    "--encoding", metavar="NAME", help="Text encoding of the table.  [default: utf-8]"
)
data_option = click.option(
    "--data", type=FILE, required=True, help="CSV or TSV (plain or gzipped), Parquet, or -."
)
input_option = pairs(
    "--input", "inputs", metavar="NAME=FILE", help="Values of a named input: a table or .npy."
)
output_option = click.option("-o", "--output", type=FILE, help="Write here, not to stdout.")

# An option that is left out stays None, so that one given with a finished program can be refused.
model_options = together(
    click.option(
        "--family",
        metavar="NAME",
        shell_complete=_complete_family,
        help="Law of the response: bernoulli, poisson, cumulative, ...  [default: gaussian]",
    ),
    click.option("--link", metavar="NAME", help="Link of the mean, such as probit or cloglog."),
    pairs("--prior", "priors", metavar="NAME=DIST", help="A latent's prior; repeats."),
    click.option("--fixed-prior", metavar="DIST", help="Prior of every coefficient."),
    click.option("--random-scale-prior", metavar="DIST", help="Prior of every group SD."),
    choice("--reparameterize", "How group effects are written."),
    click.option(
        "--binomial-trials", metavar="N|COLUMN", callback=_number_or_column, help="Trials a row."
    ),
    click.option("--thresholds-by", metavar="COLUMN", help="Ordinal cutpoints for each level."),
    pairs("--contrasts", metavar="[COLUMN=]CODING", help="treatment, sum, helmert or poly."),
    click.option("--mixture-components", type=int, metavar="K", help="Size of a mixture."),
    click.option("--predictor-name", metavar="NAME", help="Add a named input to the predictor."),
    choice("--missing", "What to do with rows that lack a value."),
    click.option("--tree", type=FILE, help="Newick or Nexus tree, for phylo()."),
    click.option("--pedigree", type=FILE, help="Table of id, dam and sire, for animal()."),
    click.option("--coords", type=FILE, help="Table of coordinates, for spatial()."),
    pairs("--matrix", metavar="[NAME=]FILE", help="Labelled matrix, for relmat() and the like."),
    encoding_option,
)


def named_files(options: Mapping[str, Any]) -> Iterator[str]:
    """The files that a command's options name."""
    yield from (options[name] for name in ("tree", "pedigree", "coords") if options.get(name))
    for name in ("matrix", "inputs"):
        yield from options.get(name, {}).values()


def check_stdin(*paths: str | None) -> None:
    if sum(path in ("-", "@-") for path in paths) > 1:
        raise click.UsageError("only one input can be standard input; try <(command) for the other")


def check_output(output: str | None, *inputs: object) -> None:
    if output not in (None, "-"):
        files.check_output(str(output), inputs)


def write_result(text: str, output: str | None = None) -> None:
    if output is None or output == "-":
        click.echo(text, nl=False, color=True)  # or click would strip escapes out of the text
    else:
        files.write_text(output, text)
