"""A virtual plug, which plays recordings into a real pseudo-terminal in any monitor's protocol."""

import math
import os
import pty
import select
import termios
import threading
import time
import tty
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from firmware_bridge import Floats, Recording, UserError
from firmware_bridge.protocols import protocol_named
from firmware_bridge.protocols.base import Encoder

WRITE_SECONDS = 0.05  # One write holds this much, and announces the stream again.
MAX_WRITE_SAMPLES = 8192
START_DELAY_SECONDS = 0.2  # A reader discards its input just after opening the port.
GAP_SAMPLES = 7  # A recording's gaps have no length. Any length that a wrapping counter can show will do.


class VirtualPlug:
    """The plug plays while a reader has `path` open, and pauses otherwise. Use it as a context manager.

    `speed` is a multiple of real time. After the last recording, the plug sets `finished` and stays silent.
    """

    def __init__(self, recordings: Iterable[Recording], protocol: str = "lines", speed: float = 1.0) -> None:
        if not speed > 0:
            raise UserError(f"--speed is {speed:g}; give a factor above 0, or inf for as fast as it is read")
        self._recordings, self._protocol, self._speed = recordings, protocol_named(protocol), speed
        self._stop, self.finished = threading.Event(), threading.Event()
        self._encoder: Encoder | None = None
        self._error: Exception | None = None
        self._due = 0.0
        self._reader_connected = False

    def __enter__(self) -> "VirtualPlug":
        self._master, slave = pty.openpty()
        tty.setraw(slave)
        self.path = os.ttyname(slave)
        os.close(slave)  # This lets the master see readers come and go.
        os.set_blocking(self._master, False)
        self._poll = select.poll()
        self._thread = threading.Thread(target=self._run, name="virtual plug", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        os.close(self._master)
        if self._error:
            raise self._error

    def wait(self) -> None:
        """Block until everything has been played and the reader has left."""
        self._thread.join()

    def _run(self) -> None:
        try:
            for stream_info, samples in self._chunks():
                self._play(stream_info, samples)
            self.finished.set()
            while self._reader_connected:
                self._serve(0.1)
        except InterruptedError:
            pass
        except Exception as error:
            self._error = error
        self.finished.set()

    def _chunks(self) -> Iterator[tuple[Recording, Floats | None]]:
        """Yield (stream info, samples) for each write, at the monitor's rate. None in place of samples is a gap."""
        for recording in self._recordings:
            rate_hz = self._protocol.rate_hz or recording.require_rate()
            ratio = recording.require_rate() / rate_hz
            stream_info = replace(recording, rate_hz=rate_hz)
            size = max(1, round(min(WRITE_SECONDS * rate_hz * self._speed, MAX_WRITE_SAMPLES)))
            for number, (first, stop) in enumerate(pairwise([0, *recording.gaps, len(recording.samples)])):
                if number:
                    yield stream_info, None
                count = math.ceil((stop - first) / ratio)
                for start in range(0, count, size):
                    edges = first + (np.arange(start, min(start + size, count) + 1) * ratio).astype(int)
                    yield stream_info, _resampled(recording.samples[:stop], edges, ratio)

    def _play(self, stream_info: Recording, samples: Floats | None) -> None:
        self._encoder = self._encoder or self._protocol.encoder(stream_info)
        self._encoder.stream_info = stream_info
        while not (self._reader_connected and self._encoder.streaming):
            self._serve(0.02)
            self._due = time.monotonic()
        if samples is None:
            self._send(self._encoder.skip(GAP_SAMPLES))
            return
        self._send(self._encoder.encode(samples))
        self._due += len(samples) / stream_info.require_rate() / self._speed
        self._serve(0)
        while self._reader_connected and (wait := self._due - time.monotonic()) > 0:
            self._serve(min(wait, 0.1))

    def _send(self, data: bytes) -> None:
        while data and self._reader_connected:
            try:
                data = data[os.write(self._master, data) :]
            except BlockingIOError:
                self._events(select.POLLOUT, 0.1)

    def _serve(self, seconds: float) -> None:
        """Wait up to `seconds` for a command, and answer it."""
        if self._events(select.POLLIN, seconds) & select.POLLIN and self._encoder:
            self._send(self._encoder.answer(os.read(self._master, 4096)))

    def _events(self, wanted: int, seconds: float) -> int:
        """Poll the terminal for up to `seconds`, track whether a reader is connected, and return the event mask."""
        if self._stop.is_set():
            raise InterruptedError
        self._poll.register(self._master, wanted)
        events = sum(mask for _, mask in self._poll.poll(1000 * seconds))
        reader_connected = not events & select.POLLHUP
        if reader_connected and not self._reader_connected:
            self._stop.wait(START_DELAY_SECONDS)
        elif self._reader_connected and not reader_connected:
            self._discard_unread()
        elif not reader_connected:
            self._stop.wait(seconds)
        self._reader_connected = reader_connected
        return events

    def _discard_unread(self) -> None:
        slave = os.open(self.path, os.O_RDWR | os.O_NOCTTY)
        termios.tcflush(slave, termios.TCIFLUSH)
        os.close(slave)


def _resampled(samples: Floats, edges: np.ndarray, ratio: float) -> Floats:
    """Resample by repeating samples for a faster monitor, or by averaging between `edges` for a slower one."""
    if ratio <= 1:
        return samples[edges[:-1]]
    stretch = samples[edges[0] : edges[-1]]
    starts = edges[:-1] - edges[0]
    return (np.add.reduceat(stretch, starts, dtype=float) / np.diff(starts, append=len(stretch))).astype(np.float32)
