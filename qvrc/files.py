"""Reading text, and writing files whole or not at all."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from qvrc.errors import QvrcError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 256 * 2**20

_unfinished: set[Path] = set()


def origin(path: PathLike) -> str:
    """What messages call a file."""
    return "<stdin>" if path == "-" else os.fspath(path)


def read_text(path: PathLike) -> str:
    """The UTF-8 text of a file, or of standard input for "-"."""
    try:
        if path == "-":
            content = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
        else:
            with open(path, "rb") as file:
                content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise QvrcError(f"{origin(path)} is over the limit of {MAX_TEXT_BYTES >> 20} MiB")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise QvrcError(f"cannot read {origin(path)}: {_reason(error)}") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        message = f"{origin(path)} is not UTF-8 text (line {line})"
        raise QvrcError(message, hint="if it is the right file, save it as UTF-8") from None


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode("utf-8"))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds.

    Until then an earlier file stays as it was. A symbolic link is followed, and a pipe or device
    receives the finished content.
    """
    with _temporary(Path(path)) as temporary:
        yield temporary
        if is_stream(Path(path)):
            with open(temporary, "rb") as content, open(path, "ab") as stream:
                shutil.copyfileobj(content, stream)
            return
        with open(temporary, "r+b") as content:
            os.fsync(content.fileno())  # a full disk may show itself only now
        if os.path.exists(path):
            shutil.copymode(path, temporary)
        os.replace(temporary, os.path.realpath(path))


def check_output(path: PathLike, inputs: Iterable[object] = ()) -> None:
    """Refuse, before any work is done, an output that is an input or cannot be written.

    Inputs that are not paths are passed over.
    """
    target = Path(path)
    with _temporary(target):
        for source in inputs:
            if target.is_file() and _same_file(target, source):
                message = f"the output {target} is also an input, and would be overwritten"
                raise QvrcError(message, hint="choose another name for the output")


def discard_unfinished() -> None:
    """Remove the temporary files of a process that is about to exit without unwinding."""
    for temporary in list(_unfinished):
        temporary.unlink(missing_ok=True)


@contextmanager
def _temporary(target: Path) -> Iterator[Path]:
    try:
        if target.is_dir():
            raise OSError(errno.EISDIR, "")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "")
        temporary = _folder(target) / f".qvrc-{os.urandom(6).hex()}{''.join(target.suffixes[-2:])}"
        _unfinished.add(temporary)
        try:
            temporary.touch(0o600 if is_stream(target) else 0o666, exist_ok=False)
            yield temporary
        finally:
            _unfinished.discard(temporary)
            if os.path.lexists(temporary):
                temporary.unlink()
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = "create its folder first" if error.errno == errno.ENOENT else None
        raise QvrcError(f"cannot write {target}: {_reason(error)}", hint=hint) from None


def _folder(target: Path) -> Path:
    if is_stream(target):
        from tempfile import gettempdir

        return Path(gettempdir())
    return Path(os.path.realpath(target)).parent


def is_stream(target: Path) -> bool:
    """A pipe, a device, or an open descriptor such as /dev/stdout, whatever it leads to."""
    descriptor = target.parent.as_posix() in ("/dev", "/dev/fd", "/proc/self/fd")
    return os.path.exists(target) and (descriptor or not target.is_file())


def _same_file(target: Path, source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        found = os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(source)
    except OSError, ValueError:
        return False
    return os.path.samestat(target.stat(), found)


def _reason(error: OSError) -> str:
    return os.strerror(error.errno).lower() if error.errno else str(error)
