"""Markers such as `phylo(1 | species)`: group effects whose covariance a structure gives.

Make one `Structures` for a model, ask it for the `Field` of each marked term, and end with
`finish`. `gr(g, cov = A)` is the marker `gr`; a full sampling covariance is the marker `meta_V`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qvrc.compiler.markers.field import Field, Fresh
from qvrc.compiler.markers.records import RECORDS, Input, Marker, Request
from qvrc.data.recipe import Grouping, Structure
from qvrc.data.structures.base import Relation
from qvrc.errors import QvrcError, SourceError, Span, did_you_mean, listing
from qvrc.options import ModelOptions

__all__ = ["MARKERS", "Field", "Structures", "Symbol"]

MARKERS = {name: marker for name, marker in RECORDS.items() if marker.wraps_bar}


@dataclass(frozen=True)
class Symbol:
    """A bare name as an argument, like `tree = tree`. A `str` is a quoted file name."""

    name: str


Argument = Symbol | str | float
Slot = tuple[str, str | None]  # an option, and the name that it gives its structure


class Structures:
    """The structures of one model. `fresh(wanted)` gives an unused name for a value or object."""

    def __init__(self, options: ModelOptions, fresh: Fresh, encoding: str | None = None) -> None:
        self._fresh, self._encoding = fresh, encoding
        self._given: dict[Slot, Any] = {("matrix", n): m for n, m in options.matrix.items()}
        for option in ("tree", "pedigree", "coords"):
            if getattr(options, option) is not None:
                self._given[option, None] = getattr(options, option)
        self._used: dict[Slot, str | None] = {}  # with the name that the formula calls it
        self._relations: dict[tuple[object, ...], Relation] = {}
        self._fields: dict[tuple[object, ...], Field] = {}

    def field(
        self,
        marker: str,
        arguments: Mapping[str, Argument],
        group: str,
        grouping: Grouping,
        span: Span | None = None,
    ) -> Field:
        """The field of a marker over the object `group`: the same one when asked again."""
        record = RECORDS[marker]
        settings = _settings(marker, record, arguments, span)
        keyword = self._keyword(marker, record, arguments, span)
        kind, argument = record.inputs[keyword], arguments.get(keyword)
        if argument is None and (kind.option, keyword) in self._given:
            argument = Symbol(keyword)
        if isinstance(argument, str):
            where, source, name = argument, argument, None
        else:
            slot = self._slot(kind, argument, f"{marker}()", span)
            where, source, name = repr(slot), self._given[slot], slot[1]
        read = (kind, where, *sorted(settings.items()))
        if read not in self._relations:
            request = Request(source, name, grouping.label, settings, self._encoding)
            self._relations[read] = kind.read(request)
        key = (marker, group, *read)
        if key not in self._fields:
            label, relation = f"{marker}({grouping.label})", self._relations[read]
            self._fields[key] = kind.field(
                marker, label, relation, group, grouping.labels, self._fresh
            )
        return self._fields[key]

    def finish(self) -> dict[str, Structure]:
        """`Recipe.structures`. A structure that was given and never used is an error."""
        for option, name in self._given:
            if (option, name) not in self._used:
                takers = [m for m, r in RECORDS.items() if option in _options(r)]
                raise QvrcError(
                    f"--{option}{f' {name}' if name else ''} is given, and no term uses it",
                    hint=f"leave it out, or use it in {' or '.join(f'{m}()' for m in takers)}",
                )
        structures: dict[str, Structure] = {}
        for field in self._fields.values():
            taken = field.label in structures
            structures[f"{field.label} {len(structures)}" if taken else field.label] = (
                field.structure()
            )
        return structures

    def _keyword(
        self, marker: str, record: Marker, arguments: Mapping[str, Argument], span: Span | None
    ) -> str:
        named = [keyword for keyword in record.inputs if keyword in arguments]
        if len(named) > 1:
            message = f"{marker}() has both {named[0]} and {named[1]}"
            raise SourceError(message, span=span, hint="give one of them")
        if named:
            return named[0]
        # `--matrix Q=FILE` is a precision even where the formula does not say `Q = Q`.
        given = {option for option, _ in self._given}
        by_name = [k for k, kind in record.inputs.items() if (kind.option, k) in self._given]
        by_option = [k for k, kind in record.inputs.items() if kind.option in given]
        first = by_option[0] if by_option else next(iter(record.inputs))
        same = [k for k in by_name if record.inputs[k].option == record.inputs[first].option]
        return same[0] if len(same) == 1 else first

    def _slot(self, kind: Input, argument: Argument | None, term: str, span: Span | None) -> Slot:
        """The option's structure with the formula's name for it, else its only one."""
        if not isinstance(argument, Symbol | None):
            hint = "write a name, or the name of a file in quotes"
            raise SourceError(
                f"{term} has a number in place of its structure", span=span, hint=hint
            )
        name = argument.name if argument else None
        offered = [slot for slot in self._given if slot[0] == kind.option]
        slot = (kind.option, name) if (kind.option, name) in offered else (kind.option, None)
        if name is None and len(offered) == 1:
            slot = offered[0]
        if slot not in offered:
            label = f"{name}=" if name and kind.option == "matrix" else ""
            hint = f"give it with --{kind.option} {label}FILE"
            if name is None and offered:
                hint = f"say which in the formula: {listing(slot[1] for slot in offered)}"
            raise SourceError(f"{term} needs its {kind.option}", span=span, hint=hint)
        earlier = self._used.get(slot)
        if earlier and name and earlier != name:
            raise SourceError(
                f"the formula names both {earlier} and {name}, and --{kind.option} gives one file",
                span=span,
                hint="put the name of each file in the formula, in quotes",
            )
        self._used[slot] = earlier or name
        return slot


def _options(record: Marker) -> set[str]:
    return {kind.option for kind in record.inputs.values()}


def _settings(
    marker: str, record: Marker, arguments: Mapping[str, Argument], span: Span | None
) -> dict[str, float]:
    known = [*record.inputs, *record.settings]
    settings = {}
    for keyword, value in arguments.items():
        if keyword not in known:
            hint = did_you_mean(keyword, known) or f"it takes {listing(known)}"
            raise SourceError(f"{marker}() has no argument '{keyword}'", span=span, hint=hint)
        if keyword in record.settings:
            if isinstance(value, Symbol | str) or not 0 < value < math.inf:
                raise SourceError(f"{keyword} must be a positive number", span=span)
            settings[keyword] = float(value)
    return settings
