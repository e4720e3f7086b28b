"""Decides where windows fall, in a recording and in a stream."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firmware_bridge import Floats

SECONDS = 1.5
MIN_DEFAULT, MAX_DEFAULT = 30, 7500
MIN_LEARNING_WINDOWS = 19  # A recording must hold so many in one piece, to fit a baseline on and to hold some out.


def default_window(rate_hz: float) -> int:
    """Return the number of samples in a window at this rate, unless the user chooses another."""
    return min(max(round(SECONDS * rate_hz), MIN_DEFAULT), MAX_DEFAULT)


def starts(first: int, stop: int, window: int, hop: int) -> range:
    """Return the starts of the whole windows between the samples `first` and `stop`."""
    return range(first, stop - window + 1, hop)


class Windower:
    """Cuts a stream into the same windows however it is chunked."""

    def __init__(self, window: int, hop: int) -> None:
        self._window, self._hop = window, hop
        self._held = [np.empty(0, np.float32)]
        self._first = self._next = 0  # These are the first held sample and the next window's start.
        self.count = 0  # The samples so far.

    def skip(self, history: int) -> None:
        """Note a gap. At most the first `history` samples of any later window come from before it."""
        first, self._next = self._first, max(self.count - history, self._first)
        self._held, self._first = [np.concatenate(self._held)[self._next - first :]], self._next

    def push(self, samples: Floats) -> tuple[range, Floats]:
        """Return the starts and the samples [n, window] of the windows that `samples` complete."""
        self._held.append(samples)
        self.count += len(samples)
        if not (due := starts(self._next, self.count, self._window, self._hop)):
            return due, np.empty((0, self._window), np.float32)
        held, first = np.concatenate(self._held), self._first
        self._next, self._first = due[-1] + self._hop, self.count - self._window
        self._held = [held[-self._window :]]
        return due, sliding_window_view(held, self._window)[due[0] - first :: self._hop]
