"""What the stages of the compiler share while they write one program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from qvrc.compiler.draft import REAL, Draft, Latent
from qvrc.compiler.scaling import rounded
from qvrc.compiler.validation import target_group
from qvrc.data.language import Node
from qvrc.data.recipe import Product, Response
from qvrc.qvr.tree import Distribution, Expr, Name

if TYPE_CHECKING:
    from qvrc.compiler.design import Coder, Column, Design
    from qvrc.compiler.families import Family, Link, Parameter
    from qvrc.compiler.markers import Field, Structures
    from qvrc.compiler.spec import Formula, Spec
    from qvrc.data.binding_frame import Frame
    from qvrc.options import ModelOptions


@dataclass
class Observed:
    """A response. `values` and `trials` are those of the complete rows."""

    record: Response
    values: np.ndarray
    trials: np.ndarray | int | None = None


@dataclass
class Slot:
    """One linear predictor. A categorical response has one for each category but the first."""

    label: str  # the summary's `parameter`
    word: str = ""  # its category, in names
    index: tuple[int, ...] = ()  # its place in each coefficient
    addends: list[Expr] = field(default_factory=list)
    coefficients: list[tuple[Expr, Column]] = field(default_factory=list)
    varies: bool = False  # from row to row
    intercept: Expr | None = None
    name: Name | None = None

    def pick(self, coefficient: Name) -> Expr:
        return coefficient.at(*self.index) if self.index else coefficient

    def add(self, addend: Expr, varies: bool = True) -> None:
        self.addends.append(addend)
        self.varies |= varies

    def at(self, row: Name) -> Expr:
        assert self.name is not None
        return self.name.at(row) if self.varies else self.name


@dataclass
class Predictor:
    """A parameter that has a formula. `unit` and `centre` adapt its default priors."""

    formula: Formula
    link: Link
    design: Design
    slots: list[Slot]
    axis: tuple[str, ...] = ()  # the object that runs over the slots, if coefficients have one
    unit: float = 1.0
    centre: float = 0.0

    @property
    def word(self) -> str:
        """What tells its latents from those of `mu`."""
        if target := self.formula.target:
            return f"sd_{target.marker or ''}_{target.group}_{target.parameter.removeprefix('mu')}"
        return "" if self.formula.parameter == "mu" else self.formula.parameter

    def in_units(self, size: float) -> float:
        return rounded(size * self.unit)


@dataclass(frozen=True)
class Share:
    """The SD of a group effect in a mean. It is `simple` if it is a constant SD of an intercept."""

    parameter: str
    label: str
    marker: str | None
    sd: Expr
    simple: bool
    model: Predictor | None = None  # of the SD, if it has predictors


@dataclass(frozen=True)
class KnownVariance:
    """Known sampling variances. `independent` is the part of them that no latent carries."""

    host: Name | None = None
    independent: Expr | None = None
    whole: Expr | None = None  # each row's, if none is zero
    per_level: np.ndarray | None = None  # the diagonal of a matrix


@dataclass
class Context:
    spec: Spec
    options: ModelOptions
    family: Family
    link: Link
    frame: Frame
    coder: Coder
    draft: Draft
    structures: Structures
    thresholds_by: Node | None = None
    responses: list[Observed] = field(default_factory=list)
    predictors: dict[str, Predictor] = field(default_factory=dict)  # by the formula's name
    values: dict[str, Expr] = field(default_factory=dict)  # of the parameters, by name
    shares: list[Share] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    weights: Name | None = None
    mask: Name | None = None
    variance: KnownVariance = KnownVariance()

    @property
    def weighted(self) -> bool:
        return bool(self.weights or self.mask)

    @property
    def has_residual(self) -> bool:
        """Whether sigma is other than 0."""
        vanishes = any(f.parameter == "sigma" and f.fixed == 0 for f in self.spec.formulas)
        return self.spec.outcomes[0].has_sigma and not vanishes

    def formula_of(self, parameter: Parameter) -> Formula | None:
        names = self.family.formula_names
        return next((f for f in self.spec.formulas if names.get(f.parameter) is parameter), None)

    def grouping(self, factor: Sequence[Node]) -> str:
        """The object whose elements are the combinations of these variables' levels."""
        variables = tuple(map(str, factor))
        for name, grouping in self.draft.groupings.items():
            if grouping.variables == variables and not grouping.present:
                return name
        return self.draft.declare_grouping(variables, variables, self.frame.cells(variables)[1])

    def target_object(self, formula: Formula) -> str:
        """The grouping whose SD a formula models."""
        return self.grouping(target_group(self.spec, formula).factor)

    def times(self, value: Expr, column: Column) -> Expr:
        """`value` times the column, in each row."""
        if not column.parts:
            return value
        return value * self.draft.host(column.words, Product(column.parts))

    def sample_by_slot(
        self,
        predictor: Predictor,
        name: str,
        over: str,
        prior: Distribution,
        latent: Latent = REAL,
        meaning: str | None = None,
    ) -> tuple[Name, list[Name]]:
        """A latent over an object, and its vector for each slot. The slots vary fastest."""
        draft, width = self.draft, len(predictor.slots)
        whole = draft.sample(name, prior, latent, (over, *predictor.axis), meaning)
        if not predictor.axis:
            return whole, [whole]

        def strand(slot: Slot) -> Name:
            at = slot.index[0]
            entries = draft.each("j", over, lambda j: whole.at(j * width + at if at else j * width))
            return draft.let(f"{whole.name}_{slot.word}", entries)

        return whole, list(map(strand, predictor.slots))
