"""What a host name means when no recipe says: `x` is column x, and `g_idx` indexes g's levels."""

from collections.abc import Collection, Iterator, Mapping

from msgspec import structs

from qvrc.data.language import quote_name
from qvrc.data.recipe import Grouping, Part, Product, Recipe, Response
from qvrc.data.table import Kind, Table
from qvrc.errors import SourceError, Span, did_you_mean, listing
from qvrc.qvr import tree
from qvrc.qvr.names import step_expressions
from qvrc.qvr.signatures import DISTRIBUTIONS, Support


def plain_recipe(module: tree.Module) -> Recipe:
    """The rows are the elements of the first observed object."""
    observed = (s.objects for s in module.program.steps if isinstance(s, tree.Observe))
    return Recipe(rows=next((o[0] for o in observed if len(o) == 1), module.program.domain))


def completed(
    recipe: Recipe, module: tree.Module, table: Table, unknown: Mapping[str, Span | None]
) -> Recipe:
    """The recipe, with an entry for each host name that it does not know."""
    observes = {s.name: s for s in module.program.steps if isinstance(s, tree.Observe)}
    inputs, groupings = dict(recipe.inputs), dict(recipe.groupings)
    responses = list(recipe.responses)
    for name, span in unknown.items():
        column = name.removesuffix("_idx")
        if name in table.names and name in observes:
            responses.append(_response(observes[name], table))
        elif name in table.names:
            whole = Support.COUNT.name if column != name else None
            inputs[name] = Product((Part(quote_name(name)),), support=whole)
        elif column in table.names:
            indexed = _indexed_object(module, name, groupings)
            groupings[indexed] = _grouping(module, indexed, name, table, span)
        else:
            near = did_you_mean(column, table.names)
            hint = near or f"it has {listing(table.names)}; or supply it with --input {name}=FILE"
            raise SourceError(f"{table.origin} has no column '{column}'", span=span, hint=hint)
    return structs.replace(recipe, inputs=inputs, groupings=groupings, responses=tuple(responses))


def _response(step: tree.Observe, table: Table) -> Response:
    signature = DISTRIBUTIONS.get(step.distribution.family)
    support = signature.support if signature else Support.REAL
    column = table.column(step.name)
    labelled = support in (Support.BINARY, Support.CATEGORY)
    labels = column.levels()[1] if labelled and column.kind in (Kind.TEXT, Kind.FACTOR) else []
    ordered = bool(signature and "cutpoints" in signature.parameters)
    if labels and support is Support.BINARY and len(labels) != 2:
        message = f"'{step.name}' must have two labels, and has {listing(map(repr, labels))}"
        raise SourceError(message, span=step.span)
    if labels and ordered and column.kind is Kind.TEXT:
        hint = "number its categories from 0, or store it as a Parquet factor"
        raise SourceError(f"the labels of '{step.name}' have no order", span=step.span, hint=hint)
    return Response(step.name, quote_name(step.name), support.name, tuple(labels), ordered)


def _subexpressions(expr: tree.Expr) -> Iterator[tree.Expr]:
    yield expr
    for part in tree.parts(expr):
        yield from _subexpressions(part)


def _indexed_object(module: tree.Module, index: str, taken: Collection[str]) -> str:
    """The object of the latent that the index is applied to, else the one named as its column."""
    steps = module.program.steps
    axes = {s.name: s.objects for s in steps if isinstance(s, tree.Sample) and len(s.objects) == 1}
    candidates = [
        axes[expr.array.name][0]
        for step in steps
        for whole in step_expressions(step)
        for expr in _subexpressions(whole)
        if isinstance(expr, tree.Index)
        and expr.array.name in axes
        and expr.indices[0] == tree.Name(index)
    ]
    column = index.removesuffix("_idx")
    candidates += [o.name for o in module.objects if o.name.casefold() == column.casefold()]
    return next((name for name in candidates if name not in taken), index)


def _grouping(
    module: tree.Module, indexed: str, index: str, table: Table, span: Span | None
) -> Grouping:
    column = index.removesuffix("_idx")
    labels = tuple(table.column(column).levels()[1])
    for declared in module.objects:
        if declared.name == indexed and declared.size != len(labels):
            message = f"'{column}' has {len(labels):,} levels in {table.origin}, "
            message += f"and object {indexed} has {declared.size:,} elements"
            hint = f"declare 'object {indexed} : FinSet {len(labels)}'"
            raise SourceError(message, span=declared.span or span, hint=hint)
    return Grouping(index, (quote_name(column),), {quote_name(column): labels})
