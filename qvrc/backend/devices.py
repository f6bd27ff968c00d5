"""Which devices there are, and how a program runs on them for every chain."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any, ClassVar

import jax
import numpy as np

from qvrc.backend import cache
from qvrc.backend.cpu_code import compile_for_cpu
from qvrc.errors import QvrcError
from qvrc.options import FitOptions

# Takes a tree of arrays whose first axis is the chain, and a tree that all chains share.
Program = Callable[[Any, Any], Any]

_COARSEST = 0.25  # reached at about four million
_INSTALL = {
    "gpu": 'for an NVIDIA card, install qvrc\'s cuda extra or run: pip install "jax[cuda13]"',
    "tpu": 'on a TPU host, install qvrc\'s tpu extra or run: pip install "jax[tpu]"',
}


def find_devices(platform: str = "auto") -> list[Any]:
    """A platform's devices on all hosts. `auto` is JAX's choice: an accelerator if it has one."""
    try:
        return list(jax.devices(None if platform == "auto" else platform))
    except RuntimeError as error:
        message = f"there is no {platform.upper()} that JAX can use"
        if platform not in _INSTALL:
            message = f"JAX cannot start: {error}"
        raise QvrcError(message, hint=_INSTALL.get(platform, "check JAX_PLATFORMS")) from None


def default_precision(platform: str) -> str:
    return "float32" if platform == "tpu" else "float64"  # a TPU only emulates float64


def describe_devices() -> list[dict[str, Any]]:
    """The devices that `auto` chooses, and then the CPU if that is not among them."""
    return [
        {
            "device": device.platform,
            "id": device.id,
            "kind": f"{cores()} cores" if device.platform == "cpu" else device.device_kind,
            "precision": default_precision(device.platform),
        }
        for device in dict.fromkeys([*find_devices(), *find_devices("cpu")])
    ]


@contextmanager
def cluster(address: str, processes: int, rank: int) -> Iterator[None]:
    """Join the other processes of one fit. Rank 0 listens at `address`, and at no other."""
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        jax.distributed.initialize(
            address,
            processes,
            rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    except (RuntimeError, ValueError) as error:
        raise QvrcError(f"cannot join the cluster at {address}: {error}") from None
    results = os.dup(1)
    os.dup2(2, 1)  # the library that connects CPUs reports on stdout
    try:
        yield
        jax.distributed.shutdown()  # waits for the others
    finally:
        os.dup2(results, 1)
        os.close(results)


def cores() -> int:
    return os.process_cpu_count() or 1


@dataclass(frozen=True)
class Placement:
    """One CPU device, with a thread for each chain that can run at once."""

    device: Any
    precision: str
    pool: ThreadPoolExecutor
    chunks_rows: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return str(self.device.platform)

    @property
    def layout(self) -> str:
        """How the work was divided."""
        return "1 device, threads"

    @contextmanager
    def active(self) -> Iterator[None]:
        """JAX's settings belong to a thread, so every thread that uses JAX enters this."""
        # Unless told, an accelerator rounds a product's factors. Telling a CPU slows it tenfold.
        products = None if self.name == "cpu" else "highest"
        with (
            jax.enable_x64(self.precision == "float64"),
            jax.default_device(self.device),
            jax.default_matmul_precision(products),
        ):
            yield

    def share(self, arrays: Any, rows: int | None = None) -> Any:
        """Put on the device what all chains read. `rows` is the length of the table."""
        with self.active():
            return jax.device_put(arrays, self.device)

    def check_resolution(self, log_densities: np.ndarray) -> None:
        """A sampler compares log densities that differ by about 1, so it must tell them apart."""
        height = np.abs(log_densities).min()
        if self.precision == "float32" and np.spacing(np.float32(height)) > _COARSEST:
            message = f"float32 is too coarse for a log density as large as {height:,.0f}"
            raise QvrcError(message, hint="choose the precision float64")

    def agree(self, number: int) -> int:
        """The first process's value of a number that depends on timing."""
        return number

    def compile(
        self, key: object, function: Program, each: Any, shared: Any, work: float = inf
    ) -> Program:
        """`function` is written for one chain; `key` says all that decides what it computes.

        `work` is roughly how many additions all its runs will take.
        """
        with self.active():
            example = (jax.tree.map(lambda leaf: leaf[0], each), shared)
            types = [str(jax.typeof(leaf)) for leaf in jax.tree.leaves(example)]
            key = (key, types, self.precision, self.name, self.device.device_kind)
            compiled = cache.load(key, [self.device])
            if compiled is None:
                compiled = compile_for_cpu(function, example, work)
                cache.store(key, compiled)

        def run(each: Any, shared: Any) -> Any:
            def one(chain: int) -> Any:
                with self.active():
                    own = jax.tree.map(lambda leaf: leaf[chain], each)
                    return jax.tree.map(np.asarray, compiled(own, shared))

            results = self.pool.map(one, range(len(jax.tree.leaves(each)[0])))
            return jax.tree.map(lambda *leaves: np.stack(leaves), *results)

        return run


def _threaded(devices: list[Any]) -> bool:
    return len(devices) == 1 and devices[0].platform == "cpu"


@contextmanager
def placement(options: FitOptions) -> Iterator[Placement]:
    devices = find_devices(options.device)
    own = next(device for device in devices if device.process_index == jax.process_index())
    chosen = default_precision(own.platform) if options.precision == "auto" else options.precision
    with ThreadPoolExecutor(cores()) as pool:
        if _threaded(devices):
            yield Placement(own, chosen, pool)
        else:
            from qvrc.backend.mesh import MeshPlacement

            yield MeshPlacement(own, chosen, pool, tuple(devices))
