"""The columns of a design matrix, with the coding, order and labels of R's `model.matrix`."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qvrc.compiler.terms import Term, Terms
from qvrc.data.binding_frame import Frame, columns_of
from qvrc.data.recipe import Part
from qvrc.data.transforms.bases import CONTRAST_NAMES, CONTRASTS, TREATMENT
from qvrc.errors import QvrcError, SourceError, did_you_mean, listing
from qvrc.options import check_choice

MAX_COLUMNS = 1_000
MAX_LEVELS = 50_000
MANY_LEVELS = 100  # from this many columns on, a factor's coefficients are one vector
INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class Column:
    """`words` are the pieces of its name in the program. The intercept has no parts."""

    label: str
    words: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Levels:
    """Many columns held as one: `slope` times the indicator of each of the `keys` of `factors`."""

    label: str
    factors: tuple[str, ...]
    keys: list[tuple[str, ...]]
    labels: list[str]
    slope: Column
    codes: np.ndarray = field(compare=False)  # the cell of each complete row, among `n_cells`
    n_cells: int


@dataclass(frozen=True)
class Design:
    columns: list[Column]
    vectors: list[Levels]
    # The columns, or vector, that add up to 1 in every row.
    constant: list[Column | Levels]


class Coder:
    """Codes terms over one frame, and notes the reference level of each factor."""

    def __init__(self, frame: Frame, contrasts: Mapping[str | None, str]) -> None:
        self.frame = frame
        self.references: dict[str, str] = {}
        self._contrasts = {key: name.removeprefix("contr.") for key, name in contrasts.items()}
        self._used: set[str | None] = {None}
        self._factors: dict[str, None] = {}
        for name in self._contrasts.values():
            check_choice("contrast", name, CONTRAST_NAMES)

    def design(self, terms: Terms, most: int = MAX_COLUMNS, vectors: bool = True) -> Design:
        columns = [Column(INTERCEPT)] if terms.intercept else []
        design = Design(columns, [], list(columns))
        for term, full in zip(terms.fixed, self._fully_coded(terms), strict=True):
            codings = {str(node): self._coding(str(node), str(node) in full) for node in term}
            added: Sequence[Column | Levels]
            if vectors and self._is_large(codings):
                added = large = list(self._vectors(codings, term))
                design.vectors.extend(large)
            else:
                self._check_size(len(columns) + math.prod(map(len, codings.values())), most, term)
                added = dense = list(map(_interaction, _first_fastest(list(codings.values()))))
                columns += dense
            if not design.constant and len(full) == len(term):
                design.constant.extend(added)
        return design

    def finish(self) -> None:
        if unused := [str(key) for key in self._contrasts if key not in self._used]:
            hint = did_you_mean(unused[0], self._factors) or "write factor(...) around numbers"
            raise QvrcError(f"--contrasts names '{unused[0]}', which is no factor here", hint=hint)

    def _fully_coded(self, terms: Terms) -> list[set[str]]:
        """By term, the factors that get a column for every level.

        A factor loses one level when the rest of its term lies within an earlier term. Without an
        intercept, the first factor that would lose one keeps it.
        """
        sets = [frozenset(map(str, term)) for term in terms.fixed]
        needs_intercept, found = not terms.intercept, []
        for at, term in enumerate(terms.fixed):
            full = set()
            for variable in filter(self.frame.is_factor, map(str, term)):
                rest = sets[at] - {variable}
                if needs_intercept or (rest and not any(rest <= other for other in sets[:at])):
                    full.add(variable)
                needs_intercept = False
            found.append(full)
        return found

    def _coding(self, variable: str, full: bool) -> list[Column]:
        if not self.frame.is_factor(variable):
            width = self.frame.numbers(variable).reshape(self.frame.n_rows, -1).shape[1]
            suffixes = [str(j + 1) for j in range(width)] if width > 1 else [""]
            return [_column(variable, suffix, j) for j, suffix in enumerate(suffixes)]
        labels = self.frame.factor(variable).labels
        if len(labels) < 2:
            message = f"{variable} has only one level, '{labels[0]}', so it has no effect to fit"
            raise self.frame.error(variable, message, "remove it from the formula")
        contrast = self._contrast(variable)
        if not full and contrast != TREATMENT:
            suffixes = [CONTRASTS[contrast].suffix(j) for j in range(len(labels) - 1)]
            return [_column(variable, suffix, j, contrast) for j, suffix in enumerate(suffixes)]
        if not full:
            self.references[variable] = labels[0]
        return [_column(variable, label, j) for j, label in enumerate(labels) if full or j]

    def _contrast(self, variable: str) -> str:
        factor = self.frame.factor(variable)
        keys = [variable, *columns_of([self.frame.nodes[variable]], self.frame.table)]
        self._factors.update(dict.fromkeys(keys))
        key = next((key for key in keys if key in self._contrasts), None)
        self._used.add(key)
        if factor.contrast and key and self._contrasts[key] != factor.contrast:
            raise self.frame.error(variable, f"--contrasts gives '{key}' another coding than this")
        default = "poly" if factor.ordered else TREATMENT
        return factor.contrast or self._contrasts.get(key, default)

    def _is_large(self, codings: dict[str, list[Column]]) -> bool:
        factors = [columns for name, columns in codings.items() if self.frame.is_factor(name)]
        indicators = not any(columns[0].parts[0].contrast for columns in factors)
        return indicators and math.prod(map(len, factors)) >= MANY_LEVELS

    def _vectors(self, codings: dict[str, list[Column]], term: Term) -> Iterator[Levels]:
        factors = tuple(filter(self.frame.is_factor, codings))
        codes, cells = self.frame.cells(factors[::-1])
        codes = self.frame.of_counted(codes)
        by_level = {
            name: {self.frame.levels[name][c.parts[0].column]: c for c in codings[name]}
            for name in factors
        }
        found = (cells[at][::-1] for at in np.flatnonzero(np.bincount(codes)))
        keys = [k for k in found if all(v in by_level[n] for n, v in zip(factors, k, strict=True))]
        numeric = {name: columns for name, columns in codings.items() if name not in factors}
        self._check_size(len(keys) * math.prod(map(len, numeric.values())), MAX_LEVELS, term)
        for slopes in _first_fastest(list(numeric.values())) if keys else ():
            chosen = dict(zip(numeric, slopes, strict=True))
            labels = []
            for key in keys:
                cell = chosen | {n: by_level[n][v] for n, v in zip(factors, key, strict=True)}
                labels.append(":".join(cell[name].label for name in codings))
            label = ":".join(chosen[name].label if name in chosen else name for name in codings)
            yield Levels(label, factors, keys, labels, _interaction(slopes), codes, len(cells))

    def _check_size(self, count: int, most: int, term: Term) -> None:
        if count > most:
            label = listing([":".join(map(str, term))])
            message = f"with {label} there are {count:,} columns here, and the limit is {most:,}"
            hint = "make a factor with many levels a group, as in (1 | g)"
            raise SourceError(message, span=term[-1].span, hint=hint)


def _column(variable: str, suffix: str, column: int, contrast: str | None = None) -> Column:
    # A level that is all punctuation is named by its position.
    word = suffix if not suffix or any(map(str.isalnum, suffix)) else str(column + 1)
    return Column(variable + suffix, (variable, word), (Part(variable, column, contrast),))


def _first_fastest(codings: list[list[Column]]) -> Iterator[tuple[Column, ...]]:
    return (chosen[::-1] for chosen in itertools.product(*codings[::-1]))


def _interaction(columns: Sequence[Column]) -> Column:
    words = tuple(word for column in columns for word in column.words)
    parts = tuple(part for column in columns for part in column.parts)
    return Column(":".join(column.label for column in columns), words, parts)
