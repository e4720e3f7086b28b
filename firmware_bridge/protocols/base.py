"""The interface of every protocol. Decoders and encoders are pure: they touch neither a port nor a clock."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, Recording, Settings, UserError

NO_SETTINGS = Settings()


class Samples(NamedTuple):
    """A decoder gives consecutive samples as float32 of shape [n], with what the stream has said about them."""

    samples: Floats
    unit: str | None
    rate_hz: float | None = None
    simulated: bool = False


class Dropout(NamedTuple):
    """A dropout marks missing samples. `lost` is their number, if it is known."""

    reason: str
    lost: int | None = None


Decoded = Samples | Dropout
NEW_FORM = Dropout("the monitor's output changed its form")  # What came before may have been boot messages.
RESTART = Dropout("the monitor restarted")


class Decoder(ABC):
    """A decoder is the host's side of a protocol: it turns a monitor's bytes into samples.

    `midstream` says that bytes were already flowing when the port opened, so the first line may be incomplete.
    """

    stop_command = b""  # This is sent before the port closes.
    silence_hint = ""  # What the user can do if the monitor never sends anything.
    _buffer = b""  # These bytes are not yet decoded.

    def __init__(self, settings: Settings = NO_SETTINGS, midstream: bool = False) -> None:
        self._settings = settings

    @property
    def question(self) -> UserError | None:
        """What the user must settle if the latest bytes, which gave no samples, are more than boot messages."""
        return None

    @property
    def may_announce(self) -> bool:
        """Tell whether samples that have no unit may be followed by an announcement of it."""
        return False

    def recognises(self, data: bytes) -> bool:
        """Tell whether `data` is certainly in this protocol. This may change the decoder's state, so use a new one."""
        return False

    @abstractmethod
    def feed(self, data: bytes) -> list[Decoded]:
        """Return the samples and dropouts that `data` completes. They do not depend on how the bytes are split."""

    def commands(self, now: float) -> list[bytes]:
        """Return the commands to send at the time `now`, in seconds. Each needs a write of its own."""
        return []

    def interrupt(self) -> None:  # noqa: B027
        """Note that the stream fell silent, so a half-received line may never be completed."""


class Encoder(ABC):
    """An encoder is the monitor's side of a protocol, which the virtual plug plays."""

    streaming = True  # This is False while the monitor waits for a start command.
    counter = 0  # The index of the next sample.

    def __init__(self, stream_info: Recording) -> None:
        self.stream_info = stream_info  # Only its rate, unit and `simulated` are used.

    @abstractmethod
    def encode(self, samples: Floats) -> bytes:
        """Return what the monitor sends while it measures `samples`, of shape [n]."""

    def answer(self, data: bytes) -> bytes:
        """Return the monitor's reply to bytes from the host."""
        return b""

    def skip(self, count: int) -> bytes:
        """Leave out `count` samples, and return any bytes that report this."""
        self.counter += count
        return b""


def floats(values: Iterable[float]) -> Floats:
    """Return `values` as float32. One that is too large becomes infinite, with no warning."""
    with np.errstate(over="ignore"):
        return np.array(list(values), np.float32)
