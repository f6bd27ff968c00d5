"""Progress bars, on a terminal only."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_MOST_BARS = 16


@contextmanager
def progress_bars(
    options: Mapping[str, Any], quiet: bool
) -> Iterator[Callable[[int, int], None] | None]:
    """Yield what the sampler calls with a chain and its finished iterations, or None."""
    if quiet or not sys.stderr.isatty():
        yield None
        return

    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    warmup = options["num_warmup"]
    if options["method"] == "svi":
        tasks = [bars.add_task("optimising", total=options["num_steps"])]
    else:
        total, shown = warmup + options["num_samples"], min(options["num_chains"], _MOST_BARS)
        tasks = [bars.add_task(f"chain {n + 1} waiting", total=total) for n in range(shown)]

    def update(chain: int, done: int) -> None:
        if options["method"] == "svi":
            bars.update(tasks[0], completed=done)
        elif chain < len(tasks):
            phase = "warm-up" if done < warmup else "drawing"
            bars.update(tasks[chain], completed=done, description=f"chain {chain + 1} {phase}")

    with bars:
        yield update
