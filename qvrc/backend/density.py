"""A target as JAX functions of one flat vector. All its data is passed as an argument."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qvrc.backend.chunks import Chunked, in_chunks
from qvrc.backend.interpreter import compute, data_nodes
from qvrc.ir import graph
from qvrc.ir.graph import Node
from qvrc.ir.kernels import summed, with_kernels
from qvrc.ir.target import Target

MOST_DENSE = 64  # coordinates that the metric may correlate


class Layout:
    """Variables side by side in a vector, the small ones first."""

    def __init__(self, variables: Sequence[Node]) -> None:
        self.variables = sorted(variables, key=lambda node: node.size)
        self.ends = np.cumsum([0, *(node.size for node in self.variables)])
        self.size = int(self.ends[-1])
        self.dense = int(self.ends[self.ends <= MOST_DENSE][-1])

    def split(self, vector: Any) -> dict[Node, Any]:
        pieces = jnp.split(vector, self.ends[1:-1])
        return {v: piece.reshape(v.shape) for v, piece in zip(self.variables, pieces, strict=False)}

    def mask(self, variables: Sequence[Node]) -> np.ndarray:
        chosen = [any(node is other for other in variables) for node in self.variables]
        return np.repeat(chosen, np.diff(self.ends))


class Function:
    """Some nodes, as a function of the variables in `layouts` and of a list of arrays."""

    def __init__(self, roots: Sequence[Node], *layouts: Layout) -> None:
        self.roots, self.layouts = list(roots), layouts
        placed = [node for layout in layouts for node in layout.variables]
        nodes = graph.ordered([*placed, *roots])
        own = set(placed)
        settings = [node for node in nodes if node.op == "variable" and node not in own]
        self.arguments = settings + data_nodes(self.roots)
        self.cost = sum(_cost(node) for node in nodes if node.inputs)
        self.key = self._fingerprint(nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def _fingerprint(self, nodes: list[Node]) -> str:
        """Equal only for functions that compute the same from the same arguments."""
        bodies = [node.detail.body for node in nodes if node.op == "chunked"]
        nodes = graph.ordered([*nodes, *bodies])
        number = {node: position for position, node in enumerate(nodes)}
        passed = set(self.arguments)
        lines: list[object] = [[number[root] for root in self.roots]]
        lines += [len(layout.variables) for layout in self.layouts]
        for node in nodes:
            detail = None if node.op == "variable" or node in passed else node.detail
            if isinstance(detail, Chunked):
                detail = detail.rows, [number[n] for n in (detail.body, *detail.data)]
            value = repr(node.value) if node.is_constant and node not in passed else None
            lines.append((node.op, node.shape, detail, value, [number[n] for n in node.inputs]))
        return hashlib.sha256(repr(lines).encode()).hexdigest()

    def data(self, settings: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
        """A variable that is neither laid out nor set is zero."""
        arrays = [
            node.value if node.is_constant else settings.get(node, np.zeros(node.shape))
            for node in self.arguments
        ]
        return [np.asarray(a, np.int32 if a.dtype.kind == "i" else float) for a in arrays]

    def known(self, data: Sequence[Any], *vectors: Any) -> dict[Node, Any]:
        known = dict(zip(self.arguments, data, strict=True))
        for layout, vector in zip(self.layouts, vectors, strict=True):
            known |= layout.split(vector)
        return known

    def __call__(self, data: Sequence[Any], *vectors: Any) -> list[Any]:
        return compute(self.roots, self.known(data, *vectors))


def _cost(node: Node) -> int:
    """Roughly, in additions."""
    if node.op == "chunked":
        body = graph.ordered([node.detail.body], stop=node.detail.shared.__contains__)
        return int(node.inputs[-1].shape[0] * sum(_cost(part) for part in body if part.inputs))
    if node.op == "matmul":
        return max(part.size for part in node.inputs) // 2
    return 0 if node.op in ("reshape", "broadcast") else node.size


class Density:
    """The log density, the outputs and the curvature of an unconstrained target."""

    def __init__(self, target: Target, chunked: bool = False) -> None:
        self.target = target
        self.layout, self.noise = Layout(target.coordinates), Layout(target.noise)
        total = summed(with_kernels(target.terms))
        if chunked and target.rows:
            total = in_chunks(total, target.rows)
        self.log_density = Function([total], self.layout)
        self.outputs = Function(list(target.outputs.values()), self.layout, self.noise)
        if tuning := target.tuning:
            roots = [
                *tuning.predictors.values(),
                *tuning.watched,
                summed(with_kernels(tuning.height)),
            ]
            self.probe = Function([*with_kernels([tuning.likelihood]), *roots], self.layout)

    def curvature(self, position: Any, data: Sequence[Any]) -> tuple[Any, Any, list[Any], Any]:
        """The fields of a `Curvature` at one position, and the log density there."""
        assert self.target.tuning is not None
        stand_ins, known = list(self.target.tuning.predictors), self.probe.known(data, position)
        likelihood, *roots = self.probe.roots
        *values, total = compute(roots, known)
        predictors = jnp.stack(values[: len(stand_ins)])

        def row_sum(rows: Any) -> Any:
            return compute([likelihood], known | dict(zip(stand_ins, rows, strict=True)))[0]

        # Rows are independent, so moving one predictor in every row gives a whole block.
        slope, change = jax.linearize(jax.grad(row_sum), predictors)
        moves = jnp.eye(len(stand_ins))[:, :, None] * jnp.ones_like(predictors)
        return slope, -jax.vmap(change)(moves), values[len(stand_ins) :], total
