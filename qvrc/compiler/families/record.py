"""What a response family is. Constant and modelled parameters reach it alike, as expressions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from qvrc.compiler.families.links import Link
from qvrc.errors import QvrcError
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Distribution, Expr

if TYPE_CHECKING:
    import numpy as np

    from qvrc.compiler.context import Context
    from qvrc.compiler.pilot import Pilot


@dataclass(frozen=True)
class Parameter:
    """`link` applies when it has predictors, and `prior` when it has none."""

    name: str
    link: Link
    prior: Distribution | Expr | str | None = None
    in_response_units: bool = False
    response: int = 0  # which response it describes
    aliases: tuple[str, ...] = ()  # other names for it on the left of a formula
    is_precision: bool = False  # it is 1 / sigma^2, and `sigma ~ x` models it
    estimate: Callable[[Pilot], float] | None = None  # its rough size, for its prior's unit


@dataclass(frozen=True)
class Family:
    """The first parameter is the mean's, `mu`. The functions take the parameters by keyword.

    `likelihood` gives a QVR distribution. `correction(y, ...)` is added to each row's log density,
    and together they must be a normalised law. `mean` is the expected response, if that is not
    `mu`. A response of `Support.TRIALS` brings the further keyword `trials`.
    """

    name: str
    response: Support
    parameters: tuple[Parameter, ...]
    likelihood: Callable[..., Any]
    correction: Callable[..., Expr] | None = None
    mean: Callable[..., Expr] | None = None
    links: tuple[Link, ...] = ()  # the choices of --link; by default only that of `mu`
    aliases: tuple[str, ...] = ()

    responses: int = 1  # with two, `likelihood` also takes `y1` and gives two distributions
    least: int | None = None  # the lowest value of a truncated count
    ordered: bool = False
    per_category: bool = False  # each category but the first has a predictor
    scale: Callable[[np.ndarray], np.ndarray] | None = None  # what `mu` describes, if not y
    normal_residual: bool = False  # sigma is the SD of a normal error that is added to `mu`
    known_variance: bool = False  # it takes meta_V() and se()
    # The family that it turns into when a formula names one of these parameters.
    variants: Mapping[str, str] = field(default_factory=dict)
    options: tuple[str, ...] = ()  # the model options that only some families take
    # Adds the family's own latents, and gives further keywords for its functions.
    prepare: Callable[[Context], dict[str, Expr]] | None = None

    def __post_init__(self) -> None:
        means, others = self.parameters[: self.responses], self.parameters[self.responses :]
        if self.responses == 1 and [parameter.name for parameter in means] != ["mu"]:
            raise QvrcError(f"the first parameter of the family '{self.name}' must be 'mu'")
        for parameter in others:
            if parameter.prior is None:
                raise QvrcError(f"'{parameter.name}' of the family '{self.name}' needs a prior")

    @property
    def link_choices(self) -> tuple[Link, ...]:
        return self.links or (self.parameters[0].link,)

    @property
    def formula_names(self) -> dict[str, Parameter]:
        """What may stand on the left of a formula, and the parameter that each name models."""
        return {
            name: parameter
            for parameter in self.parameters
            for name in (parameter.name, *parameter.aliases, *["sigma"] * parameter.is_precision)
        }
