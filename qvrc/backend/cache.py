"""Compiled programs on disk. An entry that is missing, damaged or unwritable costs only time."""

import hashlib
import os
import pickle
import platform
import tempfile
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

MOST_BYTES = 512 * 2**20
_DIGEST_BYTES = 32


def _folder() -> Path:
    if chosen := os.environ.get("QVRC_CACHE_DIR"):
        return Path(chosen) / "programs"
    from platformdirs import user_cache_path

    return user_cache_path("qvrc") / "programs"


@cache
def _environment() -> bytes:
    """All that decides the machine code, other than the graph."""
    package = Path(__file__).parents[1]
    sources = [*sorted(package.glob("backend/*.py")), package / "ir" / "operations.py"]
    numpyro = find_spec("numpyro")
    if numpyro and numpyro.origin:
        sources.append(Path(numpyro.origin).with_name("version.py"))
    features = sorted(k for k, on in np._core._multiarray_umath.__cpu_features__.items() if on)  # type: ignore[attr-defined]
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_FLAGS", "JAX_")))
    facts = (jax.__version__, jaxlib.__version__, platform.machine(), features, flags)
    return repr(facts).encode() + b"".join(path.read_bytes() for path in sources)


def _path(key: object) -> Path:
    return _folder() / hashlib.sha256(_environment() + repr(key).encode()).hexdigest()


def load(key: object, devices: list[Any]) -> Any | None:
    path = _path(key)
    with suppress(Exception):  # whatever is wrong with an entry, compiling again mends it
        with path.open("rb") as file:
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None  # an entry is machine code, so only the user's own is trusted
            digest, payload = file.read(_DIGEST_BYTES), file.read()
        if digest != hashlib.sha256(path.name.encode() + payload).digest():
            return None
        with suppress(OSError):
            path.touch()
        code, arguments, results = pickle.loads(payload)
        return serialize_executable.deserialize_and_load(
            code, arguments, results, devices[0].client, devices
        )
    return None


def store(key: object, program: Any) -> None:
    path = _path(key)
    with suppress(OSError, ValueError, NotImplementedError):
        payload = pickle.dumps(serialize_executable.serialize(program))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(path.name.encode() + payload).digest() + payload)
        os.replace(file.name, path)
        _trim(path.parent)


def _trim(folder: Path) -> None:
    """Remove the entries that were used longest ago."""
    entries = sorted(((p.stat(), p) for p in folder.iterdir()), key=lambda e: -e[0].st_mtime)
    kept = 0
    for status, path in entries:
        kept += status.st_size
        if kept > MOST_BYTES:
            path.unlink(missing_ok=True)
