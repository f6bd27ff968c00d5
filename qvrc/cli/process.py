"""How the process starts and ends: quickly, and with no partial file or traceback left behind."""

import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from qvrc import files

CLOSED_PIPE = 141  # what a shell reports for a filter whose reader went away
_STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def prepare() -> None:
    """Settings for a short-lived process, made before any heavy import."""
    # Imports make millions of objects and no garbage; the usual threshold would rescan them often.
    gc.set_threshold(500_000, 20, 20)
    # Chains already fill the cores, and idle BLAS threads spin.
    if not any(name in os.environ for name in _BLAS_THREADS):
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # JAX would take most of a GPU's memory at once, and leave none for the other jobs of `make -j`.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if sys.stdout is None:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    if os.name == "posix":
        _watch_signals()


def run(command: Callable[[], object]) -> NoReturn:
    """Run a command and leave at once: tearing down JAX's modules takes longer than a small fit."""
    status = 0
    try:
        command()
    except SystemExit as stop:
        status = int(stop.code or 0)
    except BrokenPipeError:
        status = CLOSED_PIPE
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # commands flush their results, and report a failure to
            stream.flush()
    files.discard_unfinished()
    os._exit(status)


def stop(number: int) -> NoReturn:
    """Tidy up and die of a signal, from any thread, so that shells and `make` see the cause."""
    import ctypes

    try:
        files.discard_unfinished()
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    finally:
        ctypes.pythonapi.PyOS_setsig(int(number), None)  # signal.signal needs the main thread
        signal.raise_signal(number)
        os._exit(128 + number)


def _watch_signals() -> None:
    """Python's handlers wait for the main thread, which can stay in native code for minutes."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: stop(number))
    threading.Thread(target=lambda: stop(os.read(reader, 1)[0]), daemon=True).start()
