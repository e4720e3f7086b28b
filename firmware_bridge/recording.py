"""A stretch of power samples, and the units that they come in."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.errors import UserError

Floats = NDArray[np.float32]

PREFIXES = {"k": 1e3, "": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9}
UNITS = {prefix + base: (base, scale) for base in "WA" for prefix, scale in PREFIXES.items()}


@dataclass(frozen=True, eq=False)
class Recording:
    name: str
    samples: Floats
    rate_hz: float | None  # None where the file states none
    unit: str | None  # "W", "A", or None where the file states none
    gaps: tuple[int, ...] = ()  # samples were lost just before each of these indexes
    labels: tuple[tuple[int, str], ...] = ()  # (first sample, label); each holds until the next
    simulated: bool = False


def parse_unit(text: str) -> tuple[str, float]:
    """The base unit of `text` and the factor that leads to it: "mW" gives ("W", 0.001)."""
    wanted = text.strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    for name, conversion in UNITS.items():
        if name.casefold() == wanted:
            return conversion
    raise UserError(f"unknown unit {text!r}; use one of {', '.join(UNITS)}")
