"""Which devices there are, and how a program runs on them for every chain."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from qvrc.backend import cache
from qvrc.errors import QvrcError
from qvrc.options import FitOptions

# Takes a tree of arrays whose first axis is the chain, and a tree that all chains share.
Program = Callable[[Any, Any], Any]


def describe_devices() -> list[dict[str, Any]]:
    return [{"id": d.id, "platform": d.platform, "kind": d.device_kind} for d in jax.devices()]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Placement:
    """One CPU device, with a thread for each chain that can run at once."""

    device: Any
    precision: str
    pool: ThreadPoolExecutor

    @property
    def name(self) -> str:
        return str(self.device.platform)

    @contextmanager
    def active(self) -> Iterator[None]:
        """JAX's settings belong to a thread, so every thread that uses JAX enters this."""
        with jax.enable_x64(self.precision == "float64"), jax.default_device(self.device):
            yield

    def share(self, arrays: Any, rows: int | None = None) -> Any:
        """Put on the device what all chains read. `rows` is the length of the table."""
        with self.active():
            return jax.device_put(arrays, self.device)

    def compile(self, key: object, function: Program, each: Any, shared: Any) -> Program:
        """`function` is written for one chain; `key` says all that decides what it computes."""
        with self.active():
            example = (jax.tree.map(lambda leaf: leaf[0], each), shared)
            types = [str(jax.typeof(leaf)) for leaf in jax.tree.leaves(example)]
            key = (key, types, self.precision, self.name, self.device.device_kind)
            compiled = cache.load(key, [self.device])
            if compiled is None:
                compiled = jax.jit(function).lower(*example).compile()
                cache.store(key, compiled)

        def run(each: Any, shared: Any) -> Any:
            def one(chain: int) -> Any:
                with self.active():
                    own = jax.tree.map(lambda leaf: leaf[chain], each)
                    return jax.tree.map(np.asarray, compiled(own, shared))

            results = self.pool.map(one, range(len(jax.tree.leaves(each)[0])))
            return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

        return run


@contextmanager
def placement(options: FitOptions) -> Iterator[Placement]:
    try:
        device = jax.local_devices(backend=None if options.device == "auto" else options.device)[0]
    except RuntimeError:
        raise QvrcError(f"there is no {options.device} that JAX can use") from None
    precision = "float64" if options.precision == "auto" else options.precision
    with ThreadPoolExecutor(cores()) as pool:
        yield Placement(device, precision, pool)
