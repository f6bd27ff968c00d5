"""Markers such as `phylo(1 | species)`: group effects whose covariance a structure gives.

Make one `Structures` for a model, ask it for the `Field` of each marked term, and end with
`finish`. `gr(g, cov = A)` is the marker `gr`; a full sampling covariance is the marker `meta_V`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from qvrc.compiler.markers.field import Field, Fresh
from qvrc.data.recipe import Grouping, Structure
from qvrc.errors import Span
from qvrc.options import ModelOptions

__all__ = ["MARKERS", "Field", "Structures", "Symbol"]

MARKERS: dict[str, Any] = dict.fromkeys(["phylo", "animal", "relmat", "spatial"])


@dataclass(frozen=True)
class Symbol:
    """A bare name as an argument, like `tree = tree`. A `str` is a quoted file name."""

    name: str


class Structures:
    """The structures of one model. `fresh(wanted)` gives an unused name for a value or object."""

    def __init__(self, options: ModelOptions, fresh: Fresh, encoding: str | None = None) -> None:
        self.options, self.fresh, self.encoding = options, fresh, encoding

    def field(
        self,
        marker: str,
        arguments: Mapping[str, Symbol | str | float],
        group: str,
        grouping: Grouping,
        span: Span | None = None,
    ) -> Field:
        """The field of a marker over the object `group`: the same one when asked again."""
        raise NotImplementedError

    def finish(self) -> dict[str, Structure]:
        """`Recipe.structures`. A structure that was given and never used is an error."""
        return {}
