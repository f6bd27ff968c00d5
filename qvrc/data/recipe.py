"""The recipe: how a table becomes a program's host data, and what the program's names stand for.

It holds no model logic, no row data and no paths. A *variable* is the text of an R expression
over the table's columns, such as `poly(x, 2)`. Everything else named here is a name of the program.
"""

from typing import Any

import msgspec

from qvrc.data.recipe_lines import damaged, from_lines, to_lines
from qvrc.qvr.signatures import Support
from qvrc.qvr.tree import Module


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Fields at their default are left out of the stored form."""


class Part(Record, frozen=True):
    """One column of a variable. A factor's is a level's indicator, unless it names a contrast."""

    variable: str
    column: int = 0
    contrast: str | None = None


class Product(Record, frozen=True):
    """A host vector: the product of some columns, one entry per row or per level of `per`."""

    parts: tuple[Part, ...]
    per: str | None = None  # a key of Recipe.groupings
    support: str | None = None  # the name of the Support that its values must lie in
    default: float | None = None  # for new data that lacks its columns


class Grouping(Record, frozen=True):
    """An object whose elements are the combinations of levels that occur in the table."""

    index: str  # the host vector that holds each row's element
    variables: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]  # by variable, its label in each element
    # Set for the coefficients of a large factor. This host vector is 1 where a row has an element,
    # and 0 elsewhere, as at the reference level. Such an object never grows.
    present: str | None = None

    @property
    def label(self) -> str:
        return ":".join(self.variables)

    @property
    def keys(self) -> list[tuple[str, ...]]:
        return list(zip(*(self.levels[variable] for variable in self.variables), strict=True))

    @property
    def labels(self) -> list[str]:
        return [":".join(key) for key in self.keys]


class Response(Record, frozen=True):
    """An observed name."""

    name: str
    variable: str
    support: str = "REAL"  # the name of a Support
    labels: tuple[str, ...] = ()  # in the order of their codes; for two, failure then success
    ordered: bool = False
    trials: str | None = None  # the host vector of trials
    mean: str | None = None  # the let with its expected value; categories have none
    least: int | None = None  # the lowest value of a truncated count
    most: int | None = None  # the number of trials, when it is the same in every row

    @property
    def kind(self) -> str:
        """continuous, proportion, count, binary, trials, categorical or ordinal."""
        if self.support == Support.CATEGORY.name:
            return "ordinal" if self.ordered else "categorical"
        kinds = {"UNIT": "proportion", "PROBABILITY": "proportion", "COUNT": "count"}
        return (kinds | {"BINARY": "binary", "TRIALS": "trials"}).get(self.support, "continuous")


class Effect(Record, frozen=True):
    """A let or latent with one entry per level of a group, as it is added to a predictor."""

    name: str
    parameter: str
    term: str


class GroupTerm(Record, frozen=True):
    """The effects of one term such as `(1 + x | g)` or `phylo(1 | sp)`."""

    label: str  # `g`, `g:h` or `phylo(sp)`
    object: str  # a key of Recipe.groupings
    index: str
    latents: tuple[str, ...]  # standard normal, unless the term is centred
    effects: tuple[Effect, ...]
    marker: str | None = None


class Structure(Record, frozen=True):
    """A tree, pedigree, map or matrix digest, as its marker stores it."""

    marker: str
    grouping: str  # a key of Recipe.groupings
    stored: dict[str, Any]


class Quantity(Record, frozen=True):
    """A row of the summary: the element `index` of a latent or let, in the user's words."""

    name: str
    parameter: str
    term: str = ""
    index: tuple[int, ...] = ()
    spread: str | None = None  # a let: report a new normal draw around `name` with this SD


class Components(Record, frozen=True):
    """Exchangeable mixture components: `names` run over `object`, to be sorted by `order_by`."""

    object: str
    names: tuple[str, ...]
    order_by: str


class External(Record, frozen=True):
    """A host input that is added to the predictor: a vector, or `width` columns of logits."""

    name: str
    width: int | None = None


class Recipe(Record, frozen=True):
    formula: str = ""
    family: str = ""
    link: str = ""
    rows: str = "Resp"  # the object with one element per row
    missing: str = "raise"

    responses: tuple[Response, ...] = ()
    inputs: dict[str, Product] = {}
    groupings: dict[str, Grouping] = {}  # by object
    structures: dict[str, Structure] = {}
    external: External | None = None
    levels: dict[str, tuple[str, ...]] = {}  # of each factor variable
    constants: dict[str, Any] = {}  # learnt by `scale`, `poly` and the like, and for imputing

    # Host vectors that are no part of the law of a new observation.
    weights: str | None = None  # neutral at 1
    mask: str | None = None  # 1 where a row counts, 0 where it has a missing value
    variance: str | None = None  # known sampling variances, neutral at 0

    parameters: dict[str, str] = {}  # the let or latent of mu, sigma, ... on its natural scale
    predictors: dict[str, str] = {}  # the let of each modelled parameter on its link scale
    covariates: tuple[str, ...] = ()  # the columns in the predictors, apart from groupings
    groups: tuple[GroupTerm, ...] = ()
    references: dict[str, str] = {}  # the reference level of each factor that has one
    components: Components | None = None
    axes: dict[str, tuple[str, ...]] = {}  # the labels of objects that are not groupings
    quantities: tuple[Quantity, ...] = ()
    meanings: dict[str, str] = {}  # of the latents that no quantity describes


def write_recipe(recipe: Recipe) -> tuple[str, ...]:
    """The comment lines that carry a recipe."""
    return to_lines(msgspec.to_builtins(recipe))


def read_recipe(module: Module) -> Recipe | None:
    """The recipe among a module's closing comments, if it has one."""
    stored = from_lines(module.closing)
    if stored is None:
        return None
    try:
        recipe = msgspec.convert(stored, Recipe)
    except msgspec.ValidationError as error:
        raise damaged(str(error)) from error
    _check_references(recipe)
    return recipe


def _check_references(recipe: Recipe) -> None:
    groupings = [product.per for product in recipe.inputs.values() if product.per]
    groupings += [group.object for group in recipe.groups]
    groupings += [structure.grouping for structure in recipe.structures.values()]
    if unknown := sorted(set(groupings) - recipe.groupings.keys()):
        raise damaged(f"it has no grouping '{unknown[0]}'")
    supports = [product.support for product in recipe.inputs.values() if product.support]
    supports += [response.support for response in recipe.responses]
    if unknown := sorted(set(supports) - Support.__members__.keys()):
        raise damaged(f"'{unknown[0]}' is no support")
    for name, grouping in recipe.groupings.items():
        lengths = {len(grouping.levels.get(variable, ())) for variable in grouping.variables}
        if len(lengths) != 1 or 0 in lengths:
            raise damaged(f"the levels of '{name}' are incomplete")
