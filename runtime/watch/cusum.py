"""Turns per-window verdicts into one alarm and one clear per incident, with a CUSUM test."""

import math

from runtime.card import AlarmSettings

CALM_WINDOWS = 4  # It takes at least this many normal windows to clear an alarm.


def log_odds(hostile: float, clip: float) -> float:
    """Return the log-odds of the probability `hostile`, limited to ±`clip`."""
    hostile = min(max(hostile, 1e-9), 1 - 1e-9)
    return min(max(math.log(hostile / (1 - hostile)), -clip), clip)


class Cusum:
    """A cumulative sum of evidence with hysteresis: it is raised at the threshold, and cleared only at zero.

    Overlapping windows repeat each other, so each counts for `overlap_weight`, the share of it that is new.
    """

    def __init__(self, settings: AlarmSettings, overlap_weight: float = 1.0) -> None:
        self._settings = settings
        self._overlap_weight = min(overlap_weight, 1.0)
        self._ceiling = settings.threshold + (CALM_WINDOWS - 1) * settings.clip
        self.total = 0.0
        self.raised = False

    def add_verdict(self, hostile: float) -> None:
        """Add a window that is hostile with this probability."""
        self._add(log_odds(hostile, self._settings.clip) - self._settings.allowance)

    def add_unfamiliar(self) -> None:
        """Add a window outside the training range. It counts as certainly hostile, or more so that three alarm."""
        self._add(max(self._settings.clip - self._settings.allowance, 0.4 * self._settings.threshold))

    def _add(self, amount: float) -> None:
        self.total = min(max(self.total + self._overlap_weight * amount, 0.0), self._ceiling)
        if not self.raised and self.total >= self._settings.threshold:
            self.raised, self.total = True, self._ceiling
        elif self.total == 0:
            self.raised = False
