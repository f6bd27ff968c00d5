"""The command group: it finds the commands and turns their failures into a message and a status."""

import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from qvrc import __version__
from qvrc.cli import messages, process
from qvrc.errors import QvrcError
from qvrc.options import OptionError

# Each has a list COMMANDS. They are imported in turn until the command is found.
_MODULES = ("compiling", "fitting", "programs", "after_fit")
_FAILED, _BAD_USAGE = 1, 2

_EPILOG = """\b
Example:
  qvrc emit "y ~ x + (1 | g)" data.csv -o model.qvr
  qvrc fit model.qvr --data data.csv

\b
Completion, in bash (likewise zsh_source and fish_source):
  eval "$(_QVRC_COMPLETE=bash_source qvrc)"
"""


class _Group(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self._load(until=cmd_name)
        return self.commands.get(cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load(until=None)
        return list(self.commands)

    def _load(self, until: str | None) -> None:
        for module in _MODULES:
            if until not in self.commands:
                for command in import_module(f"qvrc.cli.{module}").COMMANDS:
                    self.add_command(command)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            ctx.exit(process.CLOSED_PIPE)
        except KeyboardInterrupt:  # polars raises it for itself
            process.stop(signal.SIGINT)
        except (QvrcError, OSError, MemoryError) as failure:
            messages.say(messages.render_error(_explained(failure)))
            ctx.exit(_BAD_USAGE if isinstance(failure, OptionError) else _FAILED)


def _explained(failure: Exception) -> QvrcError:
    if isinstance(failure, QvrcError):
        return failure
    if isinstance(failure, OSError):
        reason = os.strerror(failure.errno).lower() if failure.errno else str(failure)
        return QvrcError(f"{failure.filename or 'input or output failed'}: {reason}")
    return QvrcError("out of memory", hint="try fewer draws or chains, or a smaller model")


@click.group(
    cls=_Group,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="qvrc", message="%(prog)s %(version)s")
@click.pass_context
def qvrc(context: click.Context) -> None:
    """Compile brms and lme4 formulas to readable QVR programs, and fit them with JAX."""
    messages.show_notes(context)
