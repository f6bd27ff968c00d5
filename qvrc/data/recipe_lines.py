"""A JSON object as short `# qvrc: {...}` comment lines.

The first line gives the format and the number of lines. The others are merged in order: objects
by key, and lists and strings end to end.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from qvrc.errors import QvrcError

FORMAT = 1
PREFIX = "# qvrc: "
_WIDTH = 150


def damaged(cause: str) -> QvrcError:
    return QvrcError(
        f"the recipe (the '{PREFIX.strip()}' lines after the program) is damaged: {cause}",
        hint="emit the program again",
    )


def _encode(value: Any) -> str:
    """ASCII only, so that no label can end a line or depend on the locale."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _runs(items: Iterable[Any], width: int) -> Iterator[list[Any]]:
    """Consecutive items that fit in `width` together; a wider one stands alone."""
    run: list[Any] = []
    used = 0
    for item in items:
        size = len(_encode(item)) + 1
        if run and used + size > width:
            yield run
            run, used = [], 0
        run.append(item)
        used += size
    yield run


def _pieces(value: Any, width: int) -> Iterator[Any]:
    """Values that merge into `value`, each about `width` characters at most."""
    width = max(width, 60)
    if isinstance(value, str) and value:
        yield from (value[start : start + width] for start in range(0, len(value), width))
    elif isinstance(value, list | tuple):
        yield from _runs(value, width)
    elif isinstance(value, dict):
        for run in _runs(value.items(), width):
            if len(run) == 1:
                key, inner = run[0]
                yield from ({key: piece} for piece in _pieces(inner, width - len(key) - 5))
            else:
                yield dict(run)
    else:
        yield value


def to_lines(stored: dict[str, Any]) -> tuple[str, ...]:
    pieces = list(_pieces(stored, _WIDTH))
    header = {"format": FORMAT, "lines": len(pieces) + 1}
    return tuple(PREFIX + _encode(piece) for piece in (header, *pieces))


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    for key, value in piece.items():
        if key not in whole:
            whole[key] = value
        elif isinstance(value, dict) and isinstance(whole[key], dict):
            _merge(whole[key], value)
        elif isinstance(value, list | str) and type(value) is type(whole[key]):
            whole[key] += value
        else:
            raise damaged(f"'{key}' is given twice")


def _decode(line: str, number: int) -> dict[str, Any]:
    try:
        piece = json.loads(line.removeprefix(PREFIX))
    except (ValueError, RecursionError) as error:
        raise damaged(f"its line {number} is not JSON") from error
    if not isinstance(piece, dict):
        raise damaged(f"its line {number} is not a JSON object")
    return piece


def from_lines(comments: Iterable[str]) -> dict[str, Any] | None:
    lines = [line for line in comments if line.startswith(PREFIX)]
    if not lines:
        return None
    header = _decode(lines[0], 1)
    version = header.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise QvrcError(
            f"the program's recipe has format {version}, and this qvrc reads format {FORMAT}",
            hint="upgrade qvrc, or emit the program again",
        )
    if version != FORMAT:
        raise damaged("its first line does not give the format")
    if header.get("lines") != len(lines):
        raise damaged(f"it has {len(lines)} lines, and should have {header.get('lines')}")
    whole: dict[str, Any] = {}
    for number, line in enumerate(lines[1:], start=2):
        _merge(whole, _decode(line, number))
    return whole
