"""All the chains of one fit, moved together by compiled programs."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from qvrc.backend.density import Density
from qvrc.backend.devices import Placement, Program
from qvrc.backend.metric import Metric
from qvrc.backend.transitions import (
    DIRECTIONS_AT_ONCE,
    STATS,
    UNKNOWN_POTENTIAL,
    Chain,
    Run,
    chain_program,
)
from qvrc.ir.graph import Node
from qvrc.ir.target import Curvature
from qvrc.options import FitOptions

Progress = Callable[[int, int], None]
_SECONDS_PER_CALL = 0.8  # between reports of progress, and chances to interrupt
_LEAPFROG_COST = 1000
_MOST_STRETCHED = 40
_RECORD_ENTRIES = 200_000
_TRACING = threading.Lock()  # it imports NumPyro, which fails if two threads do so at once


@dataclass(frozen=True)
class Segment:
    """Chains by iterations. Positions and gradients are in the metric's coordinates."""

    positions: np.ndarray
    gradients: np.ndarray
    stats: dict[str, np.ndarray]


def _rank(density: Density) -> int:
    """How many directions the metric may stretch: none where the passes left nothing entangled."""
    layout, tuning = density.layout, density.target.tuning
    settled = layout.mask(tuning.coordinates if tuning and tuning.complete else ())
    if settled[layout.dense :].all():
        return 0
    most = min(_MOST_STRETCHED, layout.size // 8, max(density.log_density.cost // layout.size, 8))
    return most - most % DIRECTIONS_AT_ONCE


class Chains:
    def __init__(
        self, density: Density, options: FitOptions, place: Placement, progress: Progress | None
    ) -> None:
        self.density, self.options, self.place, self.progress = density, options, place, progress
        self.rng = np.random.default_rng(options.seed)
        count, size = options.num_chains, density.layout.size
        self.metric = Metric.unit(density.layout.dense, size, _rank(density))
        seeds = self.rng.integers(2**32, size=(count, 2), dtype=np.uint32)
        origin = np.zeros((count, size))
        self.state = Chain(origin, np.zeros(count), origin, np.zeros((count, 5)), seeds)
        self.iterations = 0
        self._transitions = 0  # counts evaluations too, so that no random number is used twice
        self._capacity = max(min(250, _RECORD_ENTRIES // (size + density.noise.size)), 4)
        self._pace = max(2_000_000 // max(density.log_density.cost, 1), 1)
        self._placed: dict[Node, Any] = {}
        self.set(density.target.settings)
        self._compile()

    def set(self, settings: Mapping[Node, np.ndarray]) -> None:
        self.settings = settings
        self._placed = {node: array for node, array in self._placed.items() if node.is_constant}

    def _data(self, function: Any) -> list[Any]:
        lacking = [node for node in function.arguments if node not in self._placed]
        if lacking:
            arrays = dict(zip(function.arguments, function.data(self.settings), strict=True))
            placed = self.place.share([arrays[n] for n in lacking], self.density.target.rows)
            self._placed |= zip(lacking, placed, strict=True)
        return [self._placed[node] for node in function.arguments]

    def _compile(self) -> None:
        """All at once, and in the background: the draws are restored only at the end."""
        density, options, count = self.density, self.options, self.options.num_chains
        shape = (options.method, options.max_tree_depth, self._capacity)
        pool = ThreadPoolExecutor(3)

        def start(key: object, function: Program, each: Any, shared: Any, work: float) -> Program:
            def traced(each: Any, shared: Any) -> Any:
                with _TRACING:
                    return function(each, shared)

            future = pool.submit(self.place.compile, key, traced, each, shared, work)
            return lambda each, shared: future.result()(each, shared)

        def restore(vectors: Any, data: Any) -> Any:
            return jax.lax.map(lambda pair: density.outputs(data, *pair), vectors)

        program = chain_program(density.log_density, *shape)
        key: object = ("chain", density.log_density.key, shape)
        work = 1e5 * (density.log_density.cost + _LEAPFROG_COST)
        self._advance = start(key, program, self.state, self._run(0, 1, 0.0), work)
        if density.target.tuning:
            key = ("curvature", density.probe.key, len(density.target.tuning.predictors))
            data = self._data(density.probe)
            self._curvature = start(
                key, density.curvature, self.state.position, data, 200 * density.probe.cost
            )
        sizes = density.layout.size, density.noise.size
        vectors = tuple(np.zeros((count, self._capacity, size)) for size in sizes)
        key = ("restore", density.outputs.key)
        self._restore = start(
            key, restore, vectors, self._data(density.outputs), 4e3 * density.outputs.cost
        )
        pool.shutdown(wait=False)

    def _run(self, count: int, max_depth: int, target_accept: float) -> Run:
        numbers = np.int32(self._transitions), np.int32(count), np.int32(max_depth)
        return Run(
            *numbers, np.float64(target_accept), self.metric, self._data(self.density.log_density)
        )

    @property
    def positions(self) -> np.ndarray:
        return self.metric.outward(self.state.position)

    @property
    def step_sizes(self) -> np.ndarray:
        """Averaged over the iterations since the last `restart`."""
        return np.exp(self.state.averaging[:, 1])

    def restart(self, step_size: float) -> None:
        """Start averaging the step size anew."""
        start = np.log(step_size) * np.array([1, 1, 0, 0, 1]) + [0, 0, 0, 0, np.log(2.0)]
        self.state = self.state._replace(averaging=np.tile(start, (self.options.num_chains, 1)))

    def move_to(self, positions: np.ndarray) -> np.ndarray:
        """Put the chains somewhere, and say for each whether its density is finite there."""
        unknown = Chain(
            self.metric.inward(positions),
            np.full(len(positions), UNKNOWN_POTENTIAL),
            np.zeros_like(positions),
            np.full((len(positions), 5), -1e4),
            self.state.seed,
        )
        found = self._advance(unknown, self._run(1, 1, 0.0))[0]
        self._transitions += 1
        self.state = found._replace(averaging=self.state.averaging)
        return (np.abs(found.potential) < UNKNOWN_POTENTIAL / 2) & np.isfinite(found.gradient).all(
            1
        )

    def advance(self, count: int, max_depth: int, target_accept: float = 0.0) -> Segment:
        """The draws do not depend on how the iterations are divided between calls."""
        chains, size = self.state.position.shape
        positions, gradients, stats = (
            np.empty((chains, count, n)) for n in (size, size, len(STATS))
        )
        done = 0
        while done < count:
            now, started = min(count - done, self._capacity, self._pace), time.perf_counter()
            self.state, *records = self._advance(
                self.state, self._run(now, max_depth, target_accept)
            )
            for whole, record in zip((positions, gradients, stats), records, strict=True):
                whole[:, done : done + now] = record[:, :now]
            pace = int(now * _SECONDS_PER_CALL / (time.perf_counter() - started))
            self._pace = self.place.agree(max(pace, 2))
            done += now
            self._transitions += now
            self.iterations += now
            for chain in range(self.options.num_chains if self.progress else 0):
                self.progress(chain, self.iterations)  # type: ignore[misc]
        return Segment(
            positions, gradients, dict(zip(STATS, np.moveaxis(stats, 2, 0), strict=True))
        )

    def curvature(self, positions: np.ndarray) -> tuple[Curvature, float]:
        """The means of the curvature and of the log density over positions, draws by chains.

        The log density is NaN unless the curvature is finite.
        """
        total: Any = None
        for batch in positions:
            found = self._curvature(batch, self._data(self.density.probe))
            share = jax.tree.map(lambda leaf: leaf.mean(0, float) / len(positions), found)
            total = share if total is None else jax.tree.map(np.add, total, share)
        finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(total))
        return Curvature(*total[:3]), float(total[3]) if finite else np.nan

    def restore(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The target's outputs at positions, chains by draws."""
        chains, count, _ = positions.shape
        outputs = self.density.target.outputs
        values = {name: np.empty((chains, count, *node.shape)) for name, node in outputs.items()}
        for first in range(0, count, self._capacity):
            block = positions[:, np.minimum(np.arange(first, first + self._capacity), count - 1)]
            noise = self.rng.standard_normal((chains, self._capacity, self.density.noise.size))
            found = self._restore((block, noise), self._data(self.density.outputs))
            for value, part in zip(values.values(), found, strict=True):
                value[:, first : first + self._capacity] = part[:, : count - first]
        return values
