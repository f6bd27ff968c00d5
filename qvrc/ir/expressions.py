"""Expressions of the syntax tree as nodes. A `factor` is built for all its indices at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qvrc.errors import SourceError, Span, did_you_mean
from qvrc.ir import graph
from qvrc.ir.graph import Node, Shape
from qvrc.ir.operations import ARITHMETIC, COMPARISONS
from qvrc.qvr import tree
from qvrc.qvr.signatures import FUNCTIONS, RESERVED_VALUES, Action

Axes = tuple[str | None, ...]
MOST_ELEMENTS = 400_000_000
MOST_UNROLLED = 10_000
_OF_TWO = {"min": "minimum", "max": "maximum"}
_OVER_ITEMS = {"map": 2, "logsumexp_over": 2, "fold": 3}


@dataclass(frozen=True)
class Value:
    """An array whose first `depth` axes belong to the enclosing binders; `axes` names the rest."""

    node: Node
    axes: Axes = ()
    depth: int = 0

    @property
    def shape(self) -> Shape:
        return self.node.shape[self.depth :]

    def aligned(self, depth: int, rank: int) -> Node:
        """Shaped to broadcast against `depth` binder axes and `rank` further ones."""
        if not self.depth:
            return self.node
        ones = (1,) * (depth - self.depth + rank - len(self.shape))
        return graph.reshape(self.node, *self.node.shape[: self.depth], *ones, *self.shape)


# Host data of unknown shape, and whatever is computed from it, while checking without data.
UNKNOWN = Value(Node("unknown", (), ()))


def describe(shape: Shape) -> str:
    if len(shape) < 2:
        return f"a vector of {shape[0]:,}" if shape else "a scalar"
    return f"a {' by '.join(map(str, shape))} array"


def check_size(shape: Shape, span: Span | None) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        message = f"this is {describe(shape)}, and the limit is {MOST_ELEMENTS:,} elements"
        raise SourceError(message, span=span, hint="check the sizes of its objects")


def common_axes(values: Sequence[Value], span: Span | None) -> tuple[Shape, Axes]:
    """The shape that some values broadcast to, and the first known name of each axis."""
    try:
        shape = np.broadcast_shapes(*(value.shape for value in values))
    except ValueError:
        shapes = " and ".join(describe(value.shape) for value in values if value.shape)
        hint = "gather a group's values to the rows with an index, as in z[g_idx]"
        raise SourceError(f"cannot combine {shapes}", span=span, hint=hint) from None
    names = [
        next((v.axes[-k] for v in values if len(v.axes) >= k and v.axes[-k]), None)
        for k in range(len(shape), 0, -1)
    ]
    return shape, tuple(names)


@dataclass(frozen=True)
class Scope:
    """What an expression can see."""

    lookup: Callable[[tree.Name], Value]
    is_bound: Callable[[str], bool]
    size: Callable[[str, Span | None], int]
    local: Mapping[str, Value] = field(default_factory=dict)
    depth: int = 0
    summed: list[Value] = field(default_factory=list)  # the operand of each reduction so far

    def lower(self, expr: tree.Expr) -> Value:
        match expr:
            case tree.Number(number):
                return Value(graph.lift(number if abs(number) < 2**62 else float(number)))
            case tree.Name(name):
                return self.local[name] if name in self.local else self.lookup(expr)
            case tree.Negate(operand):
                return _elementwise("neg", [self.lower(operand)], expr.span)
            case tree.Binary():
                first, links = expr.chain()
                value = self.lower(first)
                for link in links:
                    op = (ARITHMETIC | COMPARISONS)[link.operator]
                    value = _elementwise(op, [value, self.lower(link.right)], link.span)
                return value
            case tree.Index():
                return self._index(expr)
            case tree.Call():
                return self._call(expr)
            case tree.ListOf(items):
                return _stack([self.lower(item) for item in items], None, expr.span)
            case tree.Factor(binders, body):
                return self._factor(binders, body)
            case tree.Cases():
                return self._cases(expr)
        hint = "a lambda is the last argument of map or fold"
        raise SourceError("a function is not a value", span=expr.span, hint=hint)

    def _binding(self, name: str, value: Value, span: Span | None) -> Scope:
        if name in self.local or self.is_bound(name) or name in RESERVED_VALUES:
            raise SourceError(f"'{name}' is already in use", span=span, hint="choose another name")
        return replace(self, local={**self.local, name: value}, depth=max(self.depth, value.depth))

    def _factor(self, binders: Sequence[tree.Binder], body: tree.Expr) -> Value:
        if not binders:
            return self.lower(body)
        binder, depth = binders[0], self.depth
        size = self.size(binder.object, binder.span)
        check_size((size,), binder.span)
        counter = graph.lift(np.arange(size).reshape(*(1,) * depth, size))
        inner = self._binding(binder.name, Value(counter, (), depth + 1), binder.span)
        value = inner._factor(binders[1:], body)
        if value is UNKNOWN:
            return UNKNOWN
        node = value.aligned(depth + 1, len(value.shape))
        outer = node.shape[:depth] if value.depth else (1,) * depth
        check_size((*outer, size, *value.shape), binder.span)
        node = graph.broadcast(node, (*outer, size, *value.shape))
        return _shallowest(Value(node, (binder.object, *value.axes), depth))

    def _cases(self, expr: tree.Cases) -> Value:
        binder = expr.binder
        size = self.size(binder.object, binder.span)
        cases = sorted(expr.cases, key=lambda case: case[0])
        if len(cases) != size or [index for index, _ in cases] != list(range(size)):
            message = f"the cases must be 0 to {size - 1}, once each: '{binder.object}' has {size}"
            raise SourceError(message, span=expr.span)
        values = [
            self._binding(binder.name, Value(graph.lift(index)), binder.span).lower(body)
            for index, body in cases
        ]
        return _stack(values, binder.object, expr.span)

    def _index(self, expr: tree.Index) -> Value:
        array = self.lower(expr.array)
        indices = [self.lower(index) for index in expr.indices]
        if array is UNKNOWN:
            return UNKNOWN
        if len(indices) > len(array.shape):
            message = f"too many indices: '{expr.array.name}' is {describe(array.shape)}"
            raise SourceError(message, span=expr.span)
        for axis, (index, source) in enumerate(zip(indices, expr.indices, strict=True)):
            indices[axis] = _whole(index, array.shape[axis], expr.array.name, source.span)
        if any(index is UNKNOWN for index in indices):
            return UNKNOWN
        return _gather(array, indices, expr.span)

    def _call(self, expr: tree.Call) -> Value:
        name, count = expr.function, len(expr.arguments)
        if _OVER_ITEMS.get(name) == count:
            return self._over_items(expr)
        action = FUNCTIONS.get((name, count))
        if action is None:
            raise _bad_call(expr)
        operands = [self.lower(argument) for argument in expr.arguments]
        if action is Action.ELEMENTWISE:
            return _elementwise(_OF_TWO.get(name, name), operands, expr.span)
        return self._on_last_axis(name, action, operands[0], expr.span)

    def _on_last_axis(self, name: str, action: Action, value: Value, span: Span | None) -> Value:
        if value is UNKNOWN:
            return UNKNOWN
        if not value.shape:
            raise SourceError(f"'{name}' needs an array, and this is a scalar", span=span)
        if name == "length":
            return Value(graph.lift(value.shape[-1]))
        if action is Action.ALONG:
            return replace(value, node=graph.along(name, value.node))
        self.summed.append(value)
        return Value(graph.fold(name, value.node), value.axes[:-1], value.depth)

    def _over_items(self, expr: tree.Call) -> Value:
        """`map`, `logsumexp_over` and `fold`, unrolled over the first axis."""
        source, *start = (self.lower(argument) for argument in expr.arguments[:-1])
        if source is UNKNOWN:
            return UNKNOWN
        if not source.shape or source.shape[0] > MOST_UNROLLED:
            message = f"'{expr.function}' takes 1 to {MOST_UNROLLED:,} items"
            raise SourceError(f"{message}, not {describe(source.shape)}", span=expr.span)
        items = [_gather(source, [Value(graph.lift(i))], None) for i in range(source.shape[0])]
        function = expr.arguments[-1]
        if start:
            for item in items:
                start = [self._applied(function, start[0], item)]
            return start[0]
        mapped = _stack([self._applied(function, x) for x in items], source.axes[0], expr.span)
        if expr.function == "map":
            return mapped
        return self._on_last_axis("logsumexp", Action.REDUCE, mapped, expr.span)

    def _applied(self, function: tree.Expr, *arguments: Value) -> Value:
        if not arguments:
            return self.lower(function)
        if not isinstance(function, tree.Lambda):
            hint = "write x -> ... for map, and total -> x -> ... for fold"
            raise SourceError("expected a lambda", span=function.span, hint=hint)
        inner = self._binding(function.parameter, arguments[0], function.span)
        return inner._applied(function.body, *arguments[1:])


def _shallowest(value: Value) -> Value:
    """Without the binder axes, if it varies along none."""
    if any(size > 1 for size in value.node.shape[: value.depth]):
        return value
    return Value(graph.reshape(value.node, *value.shape), value.axes)


def _align(values: Sequence[Value], span: Span | None) -> tuple[list[Node], Axes, int]:
    shape, axes = common_axes(values, span)
    depth = max(value.depth for value in values)
    nodes = [value.aligned(depth, len(shape)) for value in values]
    check_size(np.broadcast_shapes(*(node.shape for node in nodes)), span)
    return nodes, axes, depth


def _elementwise(op: str, values: Sequence[Value], span: Span | None) -> Value:
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    nodes, axes, depth = _align(values, span)
    return Value(graph.apply(op, *nodes), axes, depth)


def _stack(values: Sequence[Value], axis: str | None, span: Span | None) -> Value:
    if not values:
        raise SourceError("a list needs at least one item", span=span)
    if any(value is UNKNOWN for value in values):
        return UNKNOWN
    nodes, axes, depth = _align(values, span)
    return Value(graph.stack(nodes, depth), (axis, *axes), depth)


def _whole(index: Value, size: int, array: str, span: Span | None) -> Value:
    """An index as integers. Data is checked here, since JAX clamps an index that is too large."""
    if index is UNKNOWN:
        return index
    if not index.node.is_constant:
        message = f"an index of '{array}' depends on a latent or a trained input"
        raise SourceError(
            message, span=span, hint="NUTS needs a smooth density; sum over the cases"
        )
    entries = np.ravel(index.node.value)
    bad = (entries < 0) | (entries >= size) | (entries != np.trunc(entries))
    if bad.any():
        message = f"'{array}' has {size:,} entries on this axis, and no entry {entries[bad][0]:g}"
        raise SourceError(message, span=span, hint=f"an index is a whole number, 0 to {size - 1}")
    is_whole = index.node.value.dtype.kind == "i"
    return index if is_whole else replace(index, node=graph.apply("int", index.node))


def _gather(array: Value, indices: Sequence[Value], span: Span | None) -> Value:
    """`array[indices]`, as one `take` from the array with its indexed axes flattened."""
    binders = [
        Value(graph.lift(np.arange(size).reshape(*(1,) * axis, size)), (), axis + 1)
        for axis, size in enumerate(array.node.shape[: array.depth])
    ]
    nodes, axes, depth = _align([*binders, *indices], span)
    flat = nodes[0]
    for node, size in zip(nodes[1:], array.node.shape[1:], strict=False):
        flat = flat * size + node
    rest = array.shape[len(indices) :]
    check_size(flat.shape + rest, span)
    taken = graph.take(graph.reshape(array.node, -1, *rest), flat)
    return Value(taken, axes + array.axes[len(indices) :], depth)


def _bad_call(expr: tree.Call) -> SourceError:
    name = expr.function
    known = [*FUNCTIONS, *_OVER_ITEMS.items()]
    if counts := sorted(count for function, count in known if function == name):
        takes = " or ".join(map(str, counts))
        message = f"'{name}' takes {takes} argument{'s' * (counts != [1])}"
        return SourceError(f"{message}, not {len(expr.arguments)}", span=expr.span)
    hint = did_you_mean(name, (function for function, _ in known))
    message = f"qvrc has no function '{name}'"
    return SourceError(message, span=expr.span, hint=hint or "docs/qvr.md lists the functions")
