"""Decides where windows fall, in a recording and in a stream."""

import numpy as np

from firmware_bridge import Floats

SECONDS = 1.5
MIN_DEFAULT, MAX_DEFAULT = 30, 7500


def default_window(rate_hz: float) -> int:
    """Return the number of samples in a window at this rate, unless the user chooses another."""
    return min(max(round(SECONDS * rate_hz), MIN_DEFAULT), MAX_DEFAULT)


def starts(first: int, stop: int, window: int, hop: int) -> range:
    """Return the starts of the whole windows between the samples `first` and `stop`."""
    return range(first, stop - window + 1, hop)


class Windower:
    """Cuts an unbroken stream into the same windows however it is chunked."""

    def __init__(self, window: int, hop: int) -> None:
        self._window, self._hop = window, hop
        self._held: list[Floats] = []
        self._first = self._stop = self._next = 0  # These are the held samples' range and the next window's start.

    def push(self, samples: Floats) -> list[tuple[int, Floats]]:
        """Return the start and the samples of each window that `samples` complete."""
        self._held.append(samples)
        self._stop += len(samples)
        due = starts(self._next, self._stop, self._window, self._hop)
        if not due:
            return []
        held, first = np.concatenate(self._held), self._first
        self._next = due[-1] + self._hop
        self._first = min(self._next, self._stop)
        self._held = [held[self._first - first :]]
        return [(start, held[start - first : start - first + self._window]) for start in due]
