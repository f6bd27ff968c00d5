"""Give each comment of a source text to the line of code that it belongs to."""

import re
from collections import deque
from dataclasses import replace

from qvrc.qvr.tree import Commented


class Comments:
    """Hands out the comments of `text`. Call `attach` on the lines of code in their order."""

    def __init__(self, text: str, pattern: str) -> None:
        self._text = text
        self._waiting = deque(re.finditer(pattern, text))  # QVR as we read it has no strings
        self._position = 0

    def attach[Line: Commented](self, line: Line, *, opens_block: bool) -> Line:
        """The line with its comments. One in the middle of the code moves above it.

        The printer sets the space above a block, so a blank line there is not kept.
        """
        assert line.span is not None
        above = self._above(line.span.start, opens_block)
        while self._waiting and self._waiting[0].start() < line.span.end:
            above.append(self._waiting.popleft().group().rstrip())
        after = self._position = max(self._position, line.span.end)
        while self._waiting and "\n" not in self._text[self._position : self._waiting[0].start()]:
            self._position = self._waiting.popleft().end()
        trailing = self._text[after : self._position].strip()
        return replace(line, comments=tuple(above), trailing=trailing or None)

    def rest(self) -> tuple[str, ...]:
        """The comments below the last line of code."""
        lines = self._above(len(self._text), opens_block=True)
        return tuple(lines[:-1] if lines and not lines[-1] else lines)

    def _above(self, end: int, opens_block: bool) -> list[str]:
        lines: list[str] = []
        while True:
            more = bool(self._waiting) and self._waiting[0].start() < end
            gap_end = self._waiting[0].start() if more else end
            if self._text.count("\n", self._position, gap_end) > 1 and (lines or not opens_block):
                lines.append("")
            if not more:
                return lines
            comment = self._waiting.popleft()
            lines.append(comment.group().rstrip())
            self._position = comment.end()
