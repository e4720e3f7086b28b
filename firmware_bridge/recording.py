"""A stretch of power samples, with its rate, unit, gaps and labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import UserError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    samples: Floats
    rate_hz: float | None  # None where the file states none
    unit: str | None  # "W", "A", or None where the file states none
    gaps: tuple[int, ...] = ()  # samples were lost just before each of these indexes
    labels: tuple[tuple[int, str], ...] = ()  # (first sample, label); each holds until the next
    simulated: bool = False

    def require_rate(self) -> float:
        if not self.rate_hz:
            raise UserError(f"{self.name} does not state its rate; give the samples per second with --rate")
        return self.rate_hz
