"""Give a program its host data, from a table and the program's recipe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qvrc.data import binding_vectors as vectors
from qvrc.data.binding_frame import Frame, columns_of
from qvrc.data.binding_plain import completed, plain_recipe
from qvrc.data.language import Node
from qvrc.data.language_parser import parse_expression
from qvrc.data.missing import MissingPolicy
from qvrc.data.recipe import Product, Recipe, read_recipe
from qvrc.data.recipe_lines import damaged
from qvrc.data.table import Table
from qvrc.errors import QvrcError, SourceError, did_you_mean, listing, notes
from qvrc.qvr.names import host_names
from qvrc.qvr.tree import Module, Observe


@dataclass(frozen=True)
class Bound:
    inputs: dict[str, np.ndarray]  # by host name
    sizes: dict[str, int]  # of the objects that follow the table
    labels: dict[str, tuple[str, ...]]  # of the objects that have them
    table: Table  # the rows that stay
    columns: tuple[str, ...]  # the columns that were read
    recipe: Recipe  # the program's, with entries for the names that it does not know


def bind(
    module: Module,
    table: Table,
    *,
    matrices: Mapping[str | None, Any] | None = None,
    inputs: Mapping[str, np.ndarray] | None = None,
    new_data: bool = False,
    recipe: Recipe | None = None,
    unneeded: Collection[str] = (),
) -> Bound:
    """`inputs` are host arrays that the table does not hold. `recipe` replaces the program's.

    With `new_data`, responses are placeholders, weights are 1, and unseen groups are appended to
    their objects. The groupings in `unneeded` need no columns, and every row gets element 0.
    """
    recipe = recipe or read_recipe(module) or plain_recipe(module)
    names, supplied = host_names(module), dict(inputs or {})
    _check_supplied(supplied, names)
    _check_external(recipe, names.keys() - supplied.keys() - set(table.names))
    given = _structure_arrays(recipe, matrices or {}, table.encoding) | supplied
    known = _described(recipe) | given.keys()
    unknown = {name: span for name, span in names.items() if name not in known}
    recipe = completed(recipe, module, table, unknown)

    binder = _Binder(recipe, table, names.keys() - given.keys(), new_data, unneeded)
    frame = binder.frame
    arrays = binder.arrays() | given
    for name, values in supplied.items():
        if values.shape[:1] == (table.n_rows,) and frame.n_rows < table.n_rows:
            arrays[name] = values[frame.kept]
    if (external := recipe.external) and external.name in arrays:
        arrays[external.name] = vectors.external_values(
            external, arrays[external.name], frame.n_rows
        )

    declared = {declaration.name: declaration.size for declaration in module.objects}
    sizes = {name: len(labels) for name, labels in binder.labels.items()} if new_data else {}
    if _follows_table(module, recipe, supplied):
        sizes[recipe.rows] = frame.n_rows
        if not new_data and declared.get(recipe.rows, frame.n_rows) != frame.n_rows:
            message = "%s is declared with %d rows; it takes the %d of %s"
            notes.info(message, recipe.rows, declared[recipe.rows], frame.n_rows, table.origin)
    labels = {
        name: tuple(found)
        for name, found in (recipe.axes | binder.labels).items()
        if len(found) == sizes.get(name, declared.get(name))
    }
    sizes = {name: size for name, size in sizes.items() if name in declared}
    ordered = {name: arrays[name] for name in names}
    return Bound(ordered, sizes, labels, frame.table, tuple(frame.columns), recipe)


def _follows_table(module: Module, recipe: Recipe, supplied: Collection[str]) -> bool:
    """The row object does, unless what is observed over it comes from elsewhere."""
    steps = module.program.steps
    observed = [s.name for s in steps if isinstance(s, Observe) and recipe.rows in s.objects]
    return not observed or any(name not in supplied for name in observed)


def _described(recipe: Recipe) -> set[str | None]:
    groupings = recipe.groupings.values()
    names: set[str | None] = {*recipe.inputs, *(r.name for r in recipe.responses), recipe.mask}
    return names | {g.index for g in groupings} | {g.present for g in groupings}


def _check_supplied(supplied: Mapping[str, np.ndarray], names: Collection[str]) -> None:
    for name, values in supplied.items():
        if name not in names:
            hint = did_you_mean(name, names) or f"its inputs are {listing(names)}"
            raise QvrcError(f"the program has no input '{name}'", hint=hint)
        if not np.isfinite(values).all():
            raise QvrcError(f"the input '{name}' has a missing or infinite value")


def _check_external(recipe: Recipe, lacking: Collection[str]) -> None:
    if (external := recipe.external) and external.name in lacking:
        hint = f"supply it with --input {external.name}=FILE, or from Python with predictor="
        raise QvrcError(f"the predictor '{external.name}' has no values", hint=hint)


def _structure_arrays(
    recipe: Recipe, matrices: Mapping[str | None, Any], encoding: str | None
) -> dict[str, np.ndarray]:
    if not recipe.structures and not matrices:
        return {}
    from qvrc.data.structures import host_arrays

    return dict(host_arrays(recipe, matrices, encoding))


def _parsed(variable: str) -> Node:
    try:
        node = parse_expression(variable, "recipe")
    except SourceError as error:
        raise damaged(f"{variable[:60]!r} is not an expression") from error
    if str(node) != variable:
        raise damaged(f"{variable[:60]!r} should be spelt {str(node)[:60]!r}")
    return node


class _Binder:
    """Computes the `wanted` names of a complete recipe, reading only the columns that they use."""

    def __init__(
        self,
        recipe: Recipe,
        table: Table,
        wanted: set[str],
        new_data: bool,
        unneeded: Collection[str],
    ) -> None:
        self.recipe, self.new_data = recipe, new_data
        self.labels = {name: grouping.labels for name, grouping in recipe.groupings.items()}
        self.responses = [response for response in recipe.responses if response.name in wanted]
        self.products = {name: p for name, p in recipe.inputs.items() if name in wanted}
        over = {product.per for product in self.products.values()}
        groupings = {n: g for n, g in recipe.groupings.items() if g.index in wanted or n in over}
        self.groupings = {name: g for name, g in groupings.items() if name not in unneeded}
        self.constant: dict[str, float] = {
            groupings[n].index: 0 for n in unneeded if n in groupings
        }
        for name, product in list(self.products.items()) if new_data else ():
            if (value := self._stand_in(name, product, table)) is not None:
                self.constant[name] = value
                del self.products[name]

        variables = [] if new_data else [response.variable for response in self.responses]
        variables += [part.variable for p in self.products.values() for part in p.parts]
        variables += [v for grouping in self.groupings.values() for v in grouping.variables]
        policy = recipe.missing
        if policy == MissingPolicy.MASK and (new_data or recipe.mask not in wanted):
            policy = MissingPolicy.DROP
        nodes = [_parsed(variable) for variable in dict.fromkeys(variables)]
        self.frame = Frame(table, nodes, policy, recipe.constants, dict(recipe.levels))

    def _stand_in(self, name: str, product: Product, table: Table) -> float | None:
        """The value of an input in every new row, if it is not to be read."""
        if product.default is None or name == self.recipe.weights:
            return product.default
        needed = columns_of((_parsed(part.variable) for part in product.parts), table)
        return None if set(needed) <= set(table.names) else product.default

    def arrays(self) -> dict[str, np.ndarray]:
        frame, recipe = self.frame, self.recipe
        arrays = {name: np.full(frame.n_rows, value) for name, value in self.constant.items()}
        for name, grouping in self.groupings.items():
            index, keys = vectors.group_index(frame, grouping, grow=self.new_data)
            self.labels[name] = [":".join(key) for key in keys]
            arrays[grouping.index] = np.maximum(index, 0)
            if grouping.present:
                arrays[grouping.present] = (index >= 0).astype(float)
        for name, product in self.products.items():
            if product.per is None:
                arrays[name] = vectors.product_vector(frame, product)
            elif product.per in self.groupings:
                grouping, labels = self.groupings[product.per], self.labels[product.per]
                index = arrays[grouping.index]
                arrays[name] = vectors.per_level(frame, product, grouping.label, index, labels)
            else:
                arrays[name] = np.zeros(len(self.labels[product.per]))
        for response in self.responses:
            trials = arrays.get(response.trials or "")
            arrays[response.name] = (
                vectors.placeholder(response, frame.n_rows)
                if self.new_data
                else vectors.response_vector(frame, response, trials)
            )
        if recipe.mask:
            arrays[recipe.mask] = frame.counted.astype(float)
        return arrays
