"""Puts readings that come on change on an even grid, by sample and hold. Ports and files share it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.recording import Doubles, Floats
from firmware_bridge.settings import Settings

DEFAULT_RATE_HZ = 1.0
DEFAULT_HOLD_SECONDS = 150.0  # Most plugs report at least once a minute, and this lets one such report be lost.
ROUNDING_SECONDS = 1e-6  # Unix time in a double is exact to a quarter of this.


class Held(NamedTuple):
    """Each of `values` lasts for its count of samples, and is then followed by a gap if it `ends`."""

    values: Floats
    counts: NDArray[np.int64]
    ends: NDArray[np.bool_]


class Grid:
    """A grid starts at the first reading. Each point takes the latest reading, unless that is too old or is NaN."""

    def __init__(self, settings: Settings) -> None:
        self.rate_hz = settings.rate_hz or DEFAULT_RATE_HZ
        self.hold_seconds = settings.hold or DEFAULT_HOLD_SECONDS
        self._origin = self._time = math.nan
        self._value = np.float32(np.nan)
        self._done = 0  # The points before this one are settled.

    def add(self, times: Doubles, values: Floats, until: float) -> Held:
        """Take readings at `times`, in seconds, and settle the points before `until`. The first call needs a reading.

        The result starts with the last reading of the previous call, so it is one longer than `values`.
        """
        if math.isnan(self._origin):
            self._origin = self._time = float(times[0])
        times, values = np.append(self._time, times), np.append(self._value, values)
        edges = self._points_before(np.append(times, until) - ROUNDING_SECONDS)
        edges[0] = self._done
        expiry = self._points_before(times + self.hold_seconds + ROUNDING_SECONDS)
        missing = np.isnan(values)
        counts = np.where(missing, 0, np.maximum(np.minimum(edges[1:], expiry) - edges[:-1], 0))
        self._time, self._value, self._done = times[-1], values[-1], edges[-1]
        return Held(values, counts, missing | (counts != np.diff(edges)))

    def _points_before(self, times: Doubles) -> NDArray[np.int64]:
        return np.ceil((times - self._origin) * self.rate_hz).clip(-(2**53), 2**53).astype(np.int64)
