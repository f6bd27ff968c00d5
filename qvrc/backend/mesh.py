"""Chains on an accelerator or on several devices, which may belong to several processes.

The chains are vectorised and dealt out among the devices. If the table is large, the devices
divide its rows instead, and every chain runs on all of them.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, ClassVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qvrc.backend import cache
from qvrc.backend.devices import Placement, Program

SHARDED_ROWS = 200_000  # with fewer, exchanging each gradient would cost more than it saves
_AXIS = "devices"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Rows:
    """An array that is divided along `axis`, and padded there so that the shares are equal."""

    padded: Any
    axis: int = field(metadata={"static": True})
    length: int = field(metadata={"static": True})


def _is_rows(leaf: Any) -> bool:
    return isinstance(leaf, _Rows)


@dataclass(frozen=True)
class MeshPlacement(Placement):
    devices: tuple[Any, ...]
    divisions: set[str] = field(default_factory=set)  # of the programs compiled so far
    chunks_rows: ClassVar[bool] = False

    @property
    def layout(self) -> str:
        if len(self.devices) == 1:
            return "1 device, vectorised"
        return f"{len(self.devices)} devices, by {'rows' if 'rows' in self.divisions else 'chains'}"

    @cached_property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (_AXIS,))

    def agree(self, number: int) -> int:
        return int(multihost_utils.broadcast_one_to_all(np.int32(number)))

    def share(self, arrays: Any, rows: int | None = None) -> Any:
        divide = len(self.devices) > 1 and (rows or 0) >= SHARDED_ROWS

        def place(array: np.ndarray) -> Any:
            if not divide or max(array.shape, default=0) < SHARDED_ROWS:
                return self._put(array, None)
            axis = int(np.argmax(array.shape))
            return _Rows(self._put(array, axis), axis, array.shape[axis])

        with self.active():
            return jax.tree.map(place, arrays)

    def compile(
        self, key: object, function: Program, each: Any, shared: Any, work: float = inf
    ) -> Program:
        by_rows = any(map(_is_rows, jax.tree.leaves(shared, _is_rows)))
        self.divisions.add("rows" if by_rows else "chains")
        program = self._over_rows(function) if by_rows else self._over_chains(function)

        def placed(each: Any, shared: Any) -> tuple[Any, Any]:
            return (
                jax.tree.map(lambda leaf: self._put(leaf, None if by_rows else 0), each),
                jax.tree.map(lambda leaf: self._put(leaf, None), shared),
            )

        with self.active():
            example = placed(each, shared)
            layout = [str(jax.typeof(leaf)) for leaf in jax.tree.leaves(example)]
            layout.append(str(jax.tree.structure(example)))  # which has the rows' true lengths
            key = (key, layout, self.precision, [(d.id, d.device_kind) for d in self.devices])
            alone = jax.process_count() == 1
            compiled = cache.load(key, list(self.devices)) if alone else None
            if compiled is None:
                whole = self._sharding(None)
                compiled = jax.jit(program, out_shardings=whole).lower(*example).compile()
                if alone:
                    cache.store(key, compiled)

        def run(each: Any, shared: Any) -> Any:
            chains = len(jax.tree.leaves(each)[0])
            with self.active():
                results = compiled(*placed(each, shared))
                return jax.tree.map(lambda leaf: np.array(leaf)[:chains], results)

        return run

    def _over_chains(self, function: Program) -> Program:
        """No device waits for another's trajectories."""
        dealt, whole = PartitionSpec(_AXIS), PartitionSpec()
        return jax.shard_map(
            jax.vmap(function, (0, None)),
            mesh=self.mesh,
            in_specs=(dealt, whole),
            out_specs=dealt,
            check_vma=False,
        )

    def _over_rows(self, function: Program) -> Program:
        def unpadded(leaf: Any) -> Any:
            if not _is_rows(leaf):
                return leaf
            rows = jax.lax.slice_in_dim(leaf.padded, 0, leaf.length, axis=leaf.axis)
            return jax.lax.with_sharding_constraint(rows, self._sharding(leaf.axis))

        def program(each: Any, shared: Any) -> Any:
            data = jax.tree.map(unpadded, shared, is_leaf=_is_rows)
            return jax.vmap(function, (0, None))(each, data)

        return program

    def _sharding(self, axis: int | None) -> NamedSharding:
        names = [] if axis is None else [*[None] * axis, _AXIS]
        return NamedSharding(self.mesh, PartitionSpec(*names))

    def _put(self, array: Any, axis: int | None) -> Any:
        """An array divided along `axis`, or copied to every device. Padding repeats its end."""
        if isinstance(array, jax.Array):
            return array
        host = np.asarray(array, jax.dtypes.canonicalize_dtype(np.asarray(array).dtype))
        if axis is not None:
            widths = [(0, 0)] * host.ndim
            widths[axis] = (0, -host.shape[axis] % len(self.devices))
            host = np.pad(host, widths, mode="edge" if host.size else "constant")
        return jax.make_array_from_callback(host.shape, self._sharding(axis), host.__getitem__)
