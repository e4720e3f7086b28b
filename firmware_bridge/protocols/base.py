"""What every protocol provides. Decoders and encoders are pure: they touch neither a port nor a clock."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firmware_bridge.recording import Floats, Recording
from firmware_bridge.settings import Settings

NO_SETTINGS = Settings()


class Samples(NamedTuple):
    """Consecutive samples, with what the stream has announced about them."""

    samples: Floats
    unit: str | None
    rate_hz: float | None = None
    simulated: bool = False


class Dropout(NamedTuple):
    reason: str
    lost: int | None = None


Decoded = Samples | Dropout


class Decoder(ABC):
    stop_command = b""  # sent before the port closes
    _buffer = b""  # received, but not yet decoded

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        self._settings = settings

    def recognises(self, data: bytes) -> bool:
        return False

    @abstractmethod
    def feed(self, data: bytes) -> list[Decoded]:
        """What `data` completes. The samples and losses do not depend on how the bytes are divided."""

    def commands(self, now: float) -> list[bytes]:
        """What the host has to send at this time, one write each."""
        return []

    def interrupt(self) -> None:  # noqa: B027  (most decoders need do nothing)
        """The stream fell silent, so what is half received may never be completed."""


class Encoder(ABC):
    """The monitor's side of a protocol, which the virtual plug plays."""

    streaming = True  # False while it waits to be started
    counter = 0  # the index of the next sample

    def __init__(self, stream_info: Recording) -> None:
        self.stream_info = stream_info  # gives the rate, the unit and whether the samples are simulated

    @abstractmethod
    def encode(self, samples: Floats) -> bytes:
        """What the monitor sends while it measures these samples."""

    def answer(self, data: bytes) -> bytes:
        """The reply to bytes from the host."""
        return b""

    def skip(self, count: int) -> bytes:
        """Let `count` samples go missing."""
        self.counter += count
        return b""


def floats(values: Iterable[float]) -> Floats:
    with np.errstate(over="ignore"):
        return np.array(list(values), np.float32)
