"""Writes to stdout and stderr from threads of their own, so that a reader who stops reading stalls nothing else."""

import io
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO

BEHIND_BYTES = 1 << 22  # Past this backlog, a writer should leave out what it can spare.
MAX_BYTES = 2 * BEHIND_BYTES  # Past this one, everything is dropped.
PAUSE_SECONDS = 0.005  # Waking for every line would take the GIL from each inference of a replay.
EXIT_SECONDS = 1  # After Ctrl-C or SIGTERM, a backlog gets this long to drain.


class BackgroundStream(io.TextIOBase):
    """A text stream whose `write` never blocks and never fails. `error` tells why its reader gets nothing more."""

    def __init__(self, stream: TextIO) -> None:
        stream.flush()
        self._stream = stream
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued = self._written = 0
        self._lock = threading.Lock()
        self.error: OSError | None = None
        threading.Thread(target=self._write_chunks, daemon=True).start()

    @property
    def backlog(self) -> int:
        """The number of bytes that the reader has yet to take."""
        return 0 if self.error else self._queued - self._written

    def write(self, text: str) -> int:
        """Queue `text`."""
        data = text.encode(self._stream.encoding, "backslashreplace")
        with self._lock:
            if not self.error and self.backlog < MAX_BYTES:
                self._queued += len(data)
                self._chunks.put(data)
        return len(text)

    def isatty(self) -> bool:
        """Tell whether the real stream is a terminal."""
        return self._stream.isatty()

    def wait(self, stop: threading.Event, backlog: int = 0) -> None:
        """Wait until at most `backlog` bytes are left, or until `stop` has been set for a moment."""
        deadline = time.monotonic() + EXIT_SECONDS
        while self.backlog > backlog and time.monotonic() < deadline:
            time.sleep(0.002)
            deadline = deadline if stop.is_set() else time.monotonic() + EXIT_SECONDS

    def _write_chunks(self) -> None:
        """Write to the descriptor itself, since a thread that blocks in Python's buffer keeps it from exiting."""
        try:
            while True:
                data = self._chunks.get() + b"".join(self._chunks.get() for _ in range(self._chunks.qsize()))
                while data:
                    count = os.write(self._stream.fileno(), data[: 1 << 16])
                    data, self._written = data[count:], self._written + count
                time.sleep(PAUSE_SECONDS)
        except OSError as error:
            self.error = error


@contextmanager
def background_streams(stop: threading.Event) -> Iterator[BackgroundStream]:
    """Replace stdout and stderr until the context ends, and give the new stdout. At the end, let both drain."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123  (A stream that was closed at the start is None.)
        stdout, stderr = BackgroundStream(sys.stdout or nowhere), BackgroundStream(sys.stderr or nowhere)
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                yield stdout
        finally:
            stdout.wait(stop)
            stderr.wait(stop)
