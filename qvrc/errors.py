"""Errors that name their cause, their place and the way out. Only the CLI renders them."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

# Notes for the user; the CLI sends them to stderr.
notes = logging.getLogger("qvrc")


@dataclass(frozen=True)
class Span:
    """The characters `text[start:end]` of the source called `origin`."""

    origin: str
    text: str
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.text.rfind("\n", 0, self.start)

    def __repr__(self) -> str:
        return f"{self.origin}:{self.line}:{self.column}"


class QvrcError(Exception):
    """A bad model, table or device."""

    def __init__(self, message: str, *, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}; {self.hint}" if self.hint else self.message


class SourceError(QvrcError):
    """An error at a place in a formula or a program. Built trees have no span."""

    def __init__(self, message: str, *, span: Span | None, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.span = span

    def __str__(self) -> str:
        return f"{self.span!r}: {super().__str__()}" if self.span else super().__str__()


def did_you_mean(word: str, candidates: Iterable[str]) -> str | None:
    """A hint that names the nearest candidate, if one is near."""
    by_folded = {candidate.casefold(): candidate for candidate in candidates}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f"did you mean '{by_folded[nearest[0]]}'?" if nearest else None


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    items = list(items)
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown
