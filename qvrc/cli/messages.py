"""Errors and notes on standard error."""

import logging
import unicodedata
from contextlib import suppress

import click

from qvrc.errors import QvrcError, SourceError, Span, notes

_EXCERPT = 100  # characters of a long line shown around the caret


class _NoteHandler(logging.Handler):
    """Says each thing once: compiling and binding may both remark on the same rows."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        usual = "warning" if record.levelno >= logging.WARNING else "note"
        label = click.style(f"{getattr(record, 'label', usual)}:", fg="yellow", bold=True)
        line = f"{label} {_visible(record.getMessage())}"
        if line not in self._said:
            self._said.add(line)
            say(line)


def show_notes(context: click.Context) -> None:
    """Send notes to standard error until the command ends."""
    handler, level = _NoteHandler(), notes.level
    notes.addHandler(handler)
    notes.setLevel(logging.INFO)
    context.call_on_close(lambda: notes.removeHandler(handler))
    context.call_on_close(lambda: notes.setLevel(level))


def say(text: str) -> None:
    """A lost message is no reason to lose a fit."""
    with suppress(OSError):
        click.echo(text, err=True)


def render_error(error: QvrcError) -> str:
    """The error, with the offending text underlined if it has a place."""
    heading = f"{click.style('error:', fg='red', bold=True)} {_visible(error.message)}"
    hint = _visible(error.hint or "")
    if not isinstance(error, SourceError) or error.span is None:
        return f"{heading}\n  {click.style('hint:', bold=True)} {hint}" if hint else heading
    before, marked, after = _excerpt(error.span)
    carets = click.style("^" * max(1, _width(marked)), fg="red", bold=True)
    underline = f"{' ' * _width(before)}{carets} {hint}".rstrip()
    return f"{_visible(repr(error.span))}: {heading}\n  {before}{marked}{after}\n  {underline}"


def _excerpt(span: Span) -> tuple[str, ...]:
    """The span's first line: before the span, within it and after it."""
    rest = span.text[span.start : span.start + 2 * _EXCERPT].partition("\n")[0].rstrip("\r")
    before = span.text[span.start - span.column + 1 : span.start]
    length = min(span.end - span.start, _EXCERPT)
    marked, after = rest[:length], rest[length:]
    if len(before) + len(rest) > _EXCERPT:
        half = _EXCERPT // 2
        before = "..." + before[-half:] if len(before) > half else before
        after = after[:half] + "..." if len(after) > half else after
    return tuple(_visible(part.replace("\t", " ")) for part in (before, marked, after))


def _visible(text: str) -> str:
    """Control characters spelled out, so that a file's content cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)
