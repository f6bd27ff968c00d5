"""The expression graph. Equal expressions are one node, and constants are folded as it is built."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from qvrc.ir.operations import HOST, HOST_ELEMENTWISE

Shape = tuple[int, ...]
_SHARED_BY_VALUE = 16  # larger constants are told apart by identity


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An array: a `constant`, a `variable` named by `detail`, or an operation on other nodes."""

    op: str
    inputs: tuple[Node, ...]
    shape: Shape
    detail: Any = None
    variables: frozenset[str] = frozenset()
    value: Any = None  # of a constant

    __array_ufunc__ = None  # so that `array * node` builds a node

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_elementwise(self) -> bool:
        return self.op in HOST_ELEMENTWISE

    @cached_property
    def uniform(self) -> float | None:
        """The one value of a constant that has only one."""
        if not self.is_constant or not self.size:
            return None
        first = self.value.flat[0]
        return (
            float(first) if first == self.value.flat[-1] and (self.value == first).all() else None
        )

    def __repr__(self) -> str:
        return f"{self.op}{'' if self.detail is None else f'({self.detail})'}{list(self.shape)}"

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("truediv", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("truediv", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __matmul__(self, other: Operand) -> Node:
        return matmul(self, lift(other))

    def __rmatmul__(self, other: Operand) -> Node:
        return matmul(lift(other), self)


Operand = Node | np.ndarray | float
_nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def lift(value: Operand) -> Node:
    if isinstance(value, Node):
        return value
    array = np.asarray(value)
    array = array.astype(np.int64 if array.dtype.kind in "iu" else np.float64, copy=False)
    node = Node("constant", (), array.shape, value=array)
    if array.size > _SHARED_BY_VALUE:
        return node
    return _nodes.setdefault((array.shape, array.dtype.kind, array.tobytes()), node)


def variable(name: str, shape: Shape) -> Node:
    node = Node("variable", (), shape, name, frozenset([name]))
    return _nodes.setdefault(("variable", name, shape), node)


def make(op: str, inputs: Sequence[Node], shape: Shape, detail: Hashable = None) -> Node:
    """The node of an operation, with no simplification other than folding constants."""
    key = (op, tuple(inputs), shape, detail)
    node = _nodes.get(key)
    if node is None:
        variables = frozenset().union(*(part.variables for part in inputs))
        node = Node(op, tuple(inputs), shape, detail, variables)
        if op in HOST and all(part.is_constant for part in inputs):
            with np.errstate(all="ignore"):
                node = lift(run(node, [part.value for part in inputs], HOST))
        _nodes[key] = node
    return node


def run(node: Node, arguments: Sequence[Any], table: Mapping[str, Callable[..., Any]]) -> Any:
    if node.is_elementwise:
        return table[node.op](*arguments)
    return table[node.op](*arguments, node.detail)


def apply(op: str, *operands: Operand) -> Node:
    """An elementwise operation, with NumPy's broadcasting."""
    inputs = [lift(operand) for operand in operands]
    shape = np.broadcast_shapes(*(part.shape for part in inputs))
    simpler = None if all(part.is_constant for part in inputs) else _simplified(op, *inputs)
    return make(op, inputs, shape) if simpler is None else broadcast(simpler, shape)


def _simplified(op: str, *inputs: Node) -> Node | None:
    match op, [part.uniform for part in inputs]:
        case ("add" | "sub", [_, 0]) | ("mul" | "truediv", [_, 1]):
            return inputs[0]
        case ("add", [0, _]) | ("mul", [1, _]):
            return inputs[1]
        case ("mul", [0, _] | [_, 0]) | ("truediv", [0, _]):
            return lift(0.0)
    if (op, inputs[0].op) in (("log", "exp"), ("neg", "neg")):
        return inputs[0].inputs[0]
    if (op, inputs[0].op) == ("log", "sigmoid"):
        return apply("logsigmoid", *inputs[0].inputs)
    return None


def log(x: Operand) -> Node:
    return apply("log", x)


def square(x: Operand) -> Node:
    return apply("square", x)


def sqrt(x: Operand) -> Node:
    return apply("sqrt", x)


def broadcast(x: Node, shape: Shape) -> Node:
    return (
        reshape(x, *shape) if x.size == math.prod(shape) else make("broadcast", [x], shape, shape)
    )


def reshape(x: Node, *shape: int) -> Node:
    """One size may be -1."""
    shape = tuple(x.size // -math.prod(shape) if size == -1 else size for size in shape)
    x = x.inputs[0] if x.op == "reshape" else x
    return x if x.shape == shape else make("reshape", [x], shape, shape)


def transpose(x: Node, *axes: int) -> Node:
    axes = axes or tuple(reversed(range(x.ndim)))
    shape = tuple(x.shape[axis] for axis in axes)
    moved = [axis for axis in axes if x.shape[axis] > 1]
    return reshape(x, *shape) if moved == sorted(moved) else make("transpose", [x], shape, axes)


def cut(x: Node, start: int, stop: int, axis: int = 0) -> Node:
    """A run of entries along one axis."""
    shape = (*x.shape[:axis], stop - start, *x.shape[axis + 1 :])
    if shape == x.shape:
        return x
    if x.op == "concatenate" and x.detail == axis:
        offset = 0
        for part in x.inputs:
            if offset <= start and stop <= offset + part.shape[axis]:
                return cut(part, start - offset, stop - offset, axis)
            offset += part.shape[axis]
    return make("slice", [x], shape, (axis, start, stop))


def pick(x: Node, position: int, axis: int = 0) -> Node:
    """One entry along an axis, which is dropped."""
    return reshape(cut(x, position, position + 1, axis), *x.shape[:axis], *x.shape[axis + 1 :])


def take(x: Node, index: Operand) -> Node:
    """`x[index]`, on the first axis."""
    index = lift(index)
    shape = index.shape + x.shape[1:]
    if x.uniform is not None:
        return broadcast(lift(x.value.flat[0]), shape)
    if index.is_constant and index.size:
        flat = index.value.ravel()
        if flat[-1] - flat[0] == len(flat) - 1 and (np.diff(flat) == 1).all():
            return reshape(cut(x, int(flat[0]), int(flat[-1]) + 1), *shape)
        if x.op == "take" and x.inputs[1].ndim == 1 and x.inputs[1].is_constant:
            return take(x.inputs[0], take(x.inputs[1], index))
    return make("take", [x, index], shape)


def segment_sum(x: Node, index: Operand, count: int) -> Node:
    return make("segment_sum", [x, lift(index)], (count, *x.shape[1:]), count)


def concatenate(parts: Sequence[Node], axis: int = 0) -> Node:
    if len(parts) == 1:
        return parts[0]
    if all(part.op == "slice" and part.inputs == parts[0].inputs for part in parts):
        axes, starts, stops = zip(*(part.detail for part in parts), strict=True)
        if set(axes) == {axis} and starts[1:] == stops[:-1]:
            return cut(parts[0].inputs[0], starts[0], stops[-1], axis)
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return make("concatenate", parts, tuple(shape), axis)


def stack(parts: Iterable[Operand], axis: int = 0) -> Node:
    nodes = [lift(part) for part in parts]
    common = np.broadcast_shapes(*(node.shape for node in nodes))
    shape = (*common[:axis], 1, *common[axis:])
    return concatenate([reshape(broadcast(node, common), *shape) for node in nodes], axis)


def matmul(a: Node, b: Node) -> Node:
    """Of vectors and matrices."""
    shape = a.shape[:-1] + b.shape[1:]
    if 0 in (a.uniform, b.uniform):
        return broadcast(lift(0.0), shape)
    if a.shape[:-1] == (1,) and b.ndim == 2:
        return reshape(matmul(reshape(a, -1), b), *shape)
    if a.ndim == 1 and b.op == "transpose":  # XLA would copy the matrix at every step
        return matmul(b.inputs[0], a)
    return make("matmul", [a, b], shape)


def fold(op: str, x: Node, axis: int = -1) -> Node:
    """A reduction, which removes an axis."""
    axis %= x.ndim
    if op == "sum" and x.op == "mul" and (axis, x.ndim) == (1, 2):
        for matrix, vector in (x.inputs, x.inputs[::-1]):
            if matrix.shape == x.shape and vector.shape in (x.shape[1:], (1, x.shape[1])):
                return matrix @ reshape(vector, -1)
    if x.shape[axis] == 1:
        return pick(x, 0, axis)
    return make(op, [x], x.shape[:axis] + x.shape[axis + 1 :], axis)


def along(op: str, x: Node, axis: int = -1) -> Node:
    """An operation along an axis, which keeps the shape."""
    return make(op, [x], x.shape, axis % x.ndim)


def total(x: Node) -> Node:
    return fold("sum", reshape(x, -1)) if x.ndim else x


def add_all(parts: Iterable[Operand]) -> Node:
    return reduce(Node.__add__, parts, lift(0.0))


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes under some roots, each after its inputs. Nothing under a `stop` is visited."""
    seen: set[Node] = set()
    order: list[Node] = []
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if stop is None or not stop(node):
                pending += [(part, False) for part in reversed(node.inputs)]
    return order


def rebuild(node: Node, inputs: Sequence[Node]) -> Node:
    """The same operation on other inputs of the same shapes."""
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return node
    if node.is_elementwise:
        return apply(node.op, *inputs)
    match node.op:
        case "take":
            return take(*inputs)
        case "matmul":
            return matmul(*inputs)
        case "concatenate":
            return concatenate(inputs, node.detail)
        case "reshape":
            return reshape(inputs[0], *node.shape)
        case "slice":
            return cut(inputs[0], node.detail[1], node.detail[2], node.detail[0])
    return make(node.op, inputs, node.shape, node.detail)


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """The roots with some nodes replaced. The replacements themselves are left as they are."""
    roots = list(roots)
    done = dict(replacements)
    for node in ordered(roots, stop=replacements.__contains__):
        if node not in done:
            done[node] = rebuild(node, [done[part] for part in node.inputs])
    return [done[root] for root in roots]


def interpret(
    roots: Sequence[Node],
    known: Mapping[Node, Any],
    table: Mapping[str, Callable[..., Any]] = HOST,
) -> list[Any]:
    """The values of some nodes, given those of their variables, by a table of operations."""
    values = dict(known)
    for node in ordered(roots, stop=known.__contains__):
        if node not in values:
            arguments = [values[part] for part in node.inputs]
            values[node] = node.value if node.is_constant else run(node, arguments, table)
    return [values[root] for root in roots]
