"""What the mains metering chips share: short checked frames, which two of them send only when asked."""

import math
from abc import abstractmethod

from firmware_bridge.protocols.base import Decoded, Decoder, Dropout, Encoder, Samples, floats
from firmware_bridge.recording import Floats


class MeterDecoder(Decoder):
    size: int
    rate_hz: float | None = None
    frames = 0
    _junk = 0

    @abstractmethod
    def is_frame(self, frame: bytes) -> bool: ...

    @abstractmethod
    def watts(self, frame: bytes) -> float | None:
        """NaN for a reading that cannot be right; None where there is no reading yet."""

    def feed(self, data: bytes) -> list[Decoded]:
        data = self._buffer + data
        pieces: list[Decoded] = []
        at = 0
        while len(frame := data[at : at + self.size]) == self.size:
            if not self.is_frame(frame):
                at, self._junk = at + 1, self._junk + 1
                continue
            if self.frames and self._junk > self.size // 2:  # a few stray bytes between frames are usual
                pieces.append(Dropout("a frame was damaged", round(self._junk / self.size)))
            if (watts := self.watts(frame)) is not None:
                pieces.append(Samples(floats([watts]), "W", self.rate_hz))
            at, self._junk, self.frames = at + self.size, 0, self.frames + 1
        self._buffer = data[at:]
        return pieces


class PolledDecoder(MeterDecoder):
    """Asks as often as the chip has a new value; asking faster would only repeat values."""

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
    request: bytes
    _watts = math.nan
    _heard = b""

    @abstractmethod
    def reply(self, watts: float) -> bytes: ...

    def encode(self, samples: Floats) -> bytes:
        self._watts = float(samples[-1])
        return b""

    def answer(self, data: bytes) -> bytes:
        *requests, rest = (self._heard + data).split(self.request)
        self._heard = rest[-len(self.request) :]
        return self.reply(self._watts) * len(requests) if math.isfinite(self._watts) else b""
