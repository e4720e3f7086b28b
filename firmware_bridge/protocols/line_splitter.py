"""Splits a stream of bytes into lines."""

MAX_LINE = 4096  # bytes


class LineSplitter:
    """A splitter turns chunks of bytes into whole lines, in bounded memory. An overlong line becomes "?"."""

    def __init__(self, midstream: bool = False) -> None:
        self._tail = b""
        self._drop_first = midstream  # A line that is cut from "12.34" to ".34" would still parse.

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes, without their line feeds."""
        data = self._tail + data
        lines = data.split(b"\n")
        self._tail = lines.pop()[: MAX_LINE + 1]
        half = MAX_LINE // 2
        if any(data.find(b"\n", at, at + half) < 0 for at in range(0, len(data) - half + 1, half)):
            lines = [line if len(line) <= MAX_LINE else b"?" for line in lines]
        if self._drop_first and lines:
            self._drop_first = False
            del lines[0]
        return lines

    def interrupt(self) -> None:
        """Drop the half-received line, if there is one, when it ends."""
        self._drop_first = self._drop_first or bool(self._tail)
