"""What the mains metering chips share: short checksummed frames, which some send only on request."""

import math
from abc import abstractmethod

from firmware_bridge import Floats
from firmware_bridge.protocols.base import Decoded, Decoder, Dropout, Encoder, Samples, floats


class MeterDecoder(Decoder):
    """This decoder finds frames of `size` bytes, each with one reading. `frames` counts the valid ones."""

    size: int
    rate_hz: float | None = None
    frames = 0
    _skipped = 0

    @abstractmethod
    def is_frame(self, frame: bytes) -> bool:
        """Tell whether these `size` bytes are a valid frame."""

    @abstractmethod
    def watts(self, frame: bytes) -> float | None:
        """Return the frame's power in watts, NaN if it is implausible, or None if there is no reading yet."""

    def feed(self, data: bytes) -> list[Decoded]:
        data = self._buffer + data
        decoded: list[Decoded] = []
        at = 0
        while len(frame := data[at : at + self.size]) == self.size:
            if not self.is_frame(frame):
                at, self._skipped = at + 1, self._skipped + 1
                continue
            if self.frames and self._skipped > self.size // 2:  # A few stray bytes between frames are normal.
                decoded.append(Dropout("a frame was damaged", round(self._skipped / self.size)))
            if (watts := self.watts(frame)) is not None:
                decoded.append(Samples(floats([watts]), "W", self.rate_hz))
            at, self._skipped, self.frames = at + self.size, 0, self.frames + 1
        self._buffer = data[at:]
        return decoded


class PolledDecoder(MeterDecoder):
    """This decoder sends `request` as often as the chip has a new value. Polling faster would repeat values."""

    request: bytes
    rate_hz: float
    _due = -math.inf

    def commands(self, now: float) -> list[bytes]:
        if now < self._due:
            return []
        period = 1 / self.rate_hz
        self._due = (self._due if now - self._due < period else now) + period
        return [self.request]


class PolledEncoder(Encoder):
    """This encoder answers each `request` with the latest sample, and sends nothing unasked."""

    request: bytes
    _watts = math.nan
    _pending = b""

    @abstractmethod
    def reply(self, watts: float) -> bytes:
        """Return the frame that reports `watts`."""

    def encode(self, samples: Floats) -> bytes:
        self._watts = float(samples[-1])
        return b""

    def answer(self, data: bytes) -> bytes:
        *requests, rest = (self._pending + data).split(self.request)
        self._pending = rest[-len(self.request) :]
        return self.reply(self._watts) * len(requests) if math.isfinite(self._watts) else b""
