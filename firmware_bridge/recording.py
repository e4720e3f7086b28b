"""A stretch of power samples, with its rate, unit, gaps and labels."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import UserError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Real = TypeVar("Real", np.float32, np.float64)

PIECE_SAMPLES = 1 << 17  # A file is read in pieces of about this size.
NO_READING = 1e28  # SCPI meters send 9.91e37 for "no reading" and ±9.9e37 for an overload, in units down to 1e-9.


@dataclass(frozen=True, eq=False)
class Recording:
    """A recording holds evenly spaced float32 samples of shape [n], and what is known about them.

    `rate_hz` and `unit` ("W" or "A") are None if the file does not state them. Samples were lost just before each index
    in `gaps`. Each of `labels` is (first sample, label), and applies until the next one.
    """

    name: str
    samples: Floats
    rate_hz: float | None
    unit: str | None
    gaps: tuple[int, ...] = ()
    labels: tuple[tuple[int, str], ...] = ()
    simulated: bool = False

    def require_rate(self) -> float:
        """Return the rate in Hz, or raise a UserError that asks for --rate."""
        if not self.rate_hz:
            raise UserError(f"{self.name} does not state its rate; give the samples per second with --rate")
        return self.rate_hz


def mask_no_reading(values: NDArray[Real]) -> NDArray[Real]:
    """Return `values` with NaN wherever a meter had no reading or was overloaded."""
    masked = np.abs(values) > NO_READING
    return np.where(masked, values.dtype.type(np.nan), values) if masked.any() else values
