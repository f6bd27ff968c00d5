"""The objects and host data that a hand-written program takes from a table."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from qvrc.data import binding_vectors as vectors
from qvrc.data.binding_frame import Frame
from qvrc.data.language import quote_name
from qvrc.data.language_parser import parse_expression
from qvrc.data.missing import MissingPolicy
from qvrc.data.recipe import Grouping, Part, Product, Recipe, Response, read_recipe, write_recipe
from qvrc.data.table import Kind, read_table
from qvrc.errors import QvrcError, SourceError, did_you_mean, listing
from qvrc.qvr import tree
from qvrc.qvr.names import host_names
from qvrc.qvr.signatures import DISTRIBUTIONS, RESERVED_OBJECTS, RESERVED_VALUES, Support

MASK = "mask"  # under the policy of that name, the host vector that is 1 in complete rows


class DatasetSchema:
    """What each used column of a table is to a program. Every mapping is from column to name.

    `objects` declare a finite set of a column's levels, and `plate_indices` give each row's
    position in it, from 0. `covariates` are numbers. `observations` are numbers, or positions
    among the levels if the column holds labels or is an object.
    """

    def __init__(
        self,
        df: Any,
        objects: Mapping[str, str] | None = None,
        plate_indices: Mapping[str, str] | None = None,
        covariates: Mapping[str, str] | None = None,
        observations: Mapping[str, str] | None = None,
        *,
        missing: str = MissingPolicy.RAISE,
        missing_policy: str | None = None,
    ) -> None:
        self.objects, self.plate_indices = dict(objects or {}), dict(plate_indices or {})
        self.covariates, self.observations = dict(covariates or {}), dict(observations or {})
        self.missing = MissingPolicy.named(missing_policy or missing)
        self._check_names()
        table = read_table(df)
        used = dict.fromkeys([*self.observations, *self.plate_indices, *self.covariates])
        table.load([*used, *self.objects])
        for column in self.covariates:
            table.column(column).numbers()  # refuses labels
        kept_whole = self.observations.keys() | self.plate_indices.keys()
        self._frame = Frame(
            table,
            [parse_expression(quote_name(column), "schema") for column in used],
            self.missing,
            {},
            {},
            learning=True,
            imputable=[column for column in self.covariates if column not in kept_whole],
        )
        self._frame.learning = False  # a column's name is no formula for an error to point into
        self.n_rows = self._frame.n_rows
        self._recipe = self._described()
        self._arrays = self._host_data()

    @property
    def cardinalities(self) -> dict[str, int]:
        """The size of each object, by its name."""
        by_name = sorted(self.objects, key=self.objects.__getitem__)
        return {self.objects[column]: len(self.categories(column)) for column in by_name}

    def categories(self, column: str) -> tuple[str, ...]:
        """A column's levels in the order of their positions: a factor's own, else sorted."""
        labels = self._frame.table.column(column).levels()[1]
        if not labels:
            raise QvrcError(f"column '{column}' has no values, so it has no levels")
        return tuple(labels)

    def declarations(self) -> str:
        return "".join(f"object {name} : FinSet {n}\n" for name, n in self.cardinalities.items())

    def observations_dict(self) -> dict[str, np.ndarray]:
        """One array for each observation, index and covariate, and `mask` under that policy."""
        return {name: values.copy() for name, values in self._arrays.items()}

    def _check_names(self) -> None:
        values = [*self.plate_indices.values(), *self.covariates.values()]
        values += [*self.observations.values(), *[MASK] * (self.missing is MissingPolicy.MASK)]
        for names, reserved in (self.objects.values(), RESERVED_OBJECTS), (values, RESERVED_VALUES):
            for name, count in Counter(names).items():
                if name in reserved or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                    hint = "use ASCII letters, digits and _, and no word that QVR reserves"
                    raise QvrcError(f"{name!r} cannot be a name in QVR", hint=hint)
                if count > 1:
                    raise QvrcError(f"the name '{name}' is given twice", hint="rename one")
        for column in self.plate_indices:
            if column not in self.objects:
                hint = f"declare one too, as with --object {column}=NAME"
                raise QvrcError(f"the index of '{column}' has no object", hint=hint)

    def _described(self) -> Recipe:
        def response(column: str, name: str) -> Response:
            worded = self._frame.table.column(column).kind in (Kind.TEXT, Kind.FACTOR)
            labels = self.categories(column) if worded or column in self.objects else ()
            return Response(name, quote_name(column), labels=labels)

        def grouping(column: str, index: str) -> Grouping:
            variable = quote_name(column)
            return Grouping(index, (variable,), {variable: self.categories(column)})

        unindexed = [column for column in self.objects if column not in self.plate_indices]
        return Recipe(
            missing=self.missing.value,
            responses=tuple(response(*pair) for pair in self.observations.items()),
            inputs={name: Product((Part(quote_name(c)),)) for c, name in self.covariates.items()},
            groupings={self.objects[c]: grouping(c, i) for c, i in self.plate_indices.items()},
            constants=self._frame.constants,
            mask=MASK if self.missing is MissingPolicy.MASK else None,
            axes={self.objects[column]: self.categories(column) for column in unindexed},
        )

    def _host_data(self) -> dict[str, np.ndarray]:
        frame, recipe = self._frame, self._recipe
        # Before the responses, which make their columns factors.
        arrays = {name: vectors.product_vector(frame, p) for name, p in recipe.inputs.items()}
        arrays |= {g.index: vectors.group_index(frame, g)[0] for g in recipe.groupings.values()}
        arrays |= {r.name: vectors.response_vector(frame, r, None) for r in recipe.responses}
        return arrays | ({MASK: frame.counted.astype(float)} if recipe.mask else {})


def compose(body: str, schema: DatasetSchema, origin: str = "<body>") -> str:
    """The text of a whole program: the schema's objects, `body`, and the recipe for its data.

    The object of the rows needs no declaration. One that the body declares must agree in size.
    """
    from qvrc.qvr.parser import loads
    from qvrc.qvr.printer import module_to_source

    module = loads(body, origin)
    if read_recipe(module) is not None:
        hint = "remove its '# qvrc:' lines, or fit it as it is"
        raise QvrcError(f"{origin} already says how it reads a table", hint=hint)
    _check_use(module, schema)
    observes = {step.name: step for step in module.program.steps if isinstance(step, tree.Observe)}
    over = (step.objects[0] for step in observes.values() if len(step.objects) == 1)
    rows = next(over, module.program.domain)
    sizes = {rows: schema.n_rows} | schema.cardinalities
    if sizes[rows] != schema.n_rows:
        raise QvrcError(
            f"{origin} observes over {rows}, which has {sizes[rows]:,} levels, "
            f"and the table has {schema.n_rows:,} rows",
            hint="observe over an object of the rows, such as Resp",
        )
    for declared in module.objects:
        size = sizes.pop(declared.name, declared.size)
        if size != declared.size and declared.name in schema.cardinalities:
            message = f"{declared.name} has {size:,} levels in the table, not {declared.size:,}"
            raise SourceError(message, span=declared.span, hint="leave this declaration out")
    responses = [_observed(r, observes.get(r.name), schema) for r in schema._recipe.responses]
    recipe = structs.replace(schema._recipe, rows=rows, responses=tuple(responses))
    objects = (*(tree.Object(name, size) for name, size in sizes.items()), *module.objects)
    whole = replace(module, objects=objects, closing=(*module.closing, *write_recipe(recipe)))

    from qvrc.ir.elaborate import elaborate

    elaborate(whole)
    return module_to_source(whole)


def _check_use(module: tree.Module, schema: DatasetSchema) -> None:
    """A name that the body never reads is a slip, and the body would read another column."""
    names = host_names(module)
    given = [name for name in schema._arrays if name != schema._recipe.mask]
    for name in given:
        if name not in names:
            others = [other for other in names if other not in given]
            hint = did_you_mean(name, others) or f"it reads {listing(names)}"
            raise QvrcError(f"the body has no input or observation '{name}'", hint=hint)


def _observed(response: Response, step: tree.Observe | None, schema: DatasetSchema) -> Response:
    """A response with the support that its distribution gives it."""
    signature = DISTRIBUTIONS.get(step.distribution.family) if step else None
    if step is None or signature is None:
        return response
    column = next(c for c, name in schema.observations.items() if name == response.name)
    ordered = "cutpoints" in signature.parameters
    fits = {Support.CATEGORY: True, Support.BINARY: len(response.labels) == 2}
    if response.labels and not fits.get(signature.support):
        raise SourceError(
            f"{signature.name} cannot take the levels of '{column}': "
            f"{listing(map(repr, response.labels))}",
            span=step.span,
        )
    if ordered and schema._frame.table.column(column).kind is Kind.TEXT:
        hint = "number its categories, or store it as a Parquet factor"
        raise SourceError(f"the labels of '{column}' have no order", span=step.span, hint=hint)
    return structs.replace(response, support=signature.support.name, ordered=ordered)
