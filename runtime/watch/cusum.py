"""The CUSUM tests that turn a run of windows into one alarm and one clear: on evidence, and on lost time."""

import math

from runtime.card import AlarmSettings

# A normal window takes back at most this share of the clip. So an attack in every other window still adds up.
RELIEF = 0.4
HOLD_WINDOWS = 2  # An alarm outlasts the evidence of its threshold by this many normal windows.

TOLERATED_LOSS = 1 / 8  # Each judged window makes up for this much of a lost one.
MAX_SINGLE_LOSS, LOSS_THRESHOLD = 2, 3  # In windows. One outage is never enough, however long it is.
CLEAN_WINDOWS = 8  # This many in a row, with nothing lost between them, end the alarm.


def log_odds(hostile: float, clip: float) -> float:
    """Return the log-odds of the probability `hostile`, limited to ±`clip`."""
    hostile = min(max(hostile, 1e-9), 1 - 1e-9)
    return min(max(math.log(hostile / (1 - hostile)), -clip), clip)


def evidence_of(odds: float, settings: AlarmSettings) -> float:
    """Return what a whole window with these log-odds adds to the sum."""
    return min(max(odds - settings.allowance, -RELIEF * settings.clip), settings.clip)


class Cusum:
    """A cumulative sum of evidence with hysteresis: it is raised at the threshold, and cleared only at zero.

    Overlapping windows repeat each other, so each counts for `overlap_weight`, the share of it that is new.
    """

    def __init__(self, settings: AlarmSettings, overlap_weight: float = 1.0) -> None:
        self._settings, self._overlap_weight = settings, min(overlap_weight, 1.0)
        self.ceiling = settings.threshold + HOLD_WINDOWS * RELIEF * settings.clip  # An alarm makes the sum jump here.
        self.total = 0.0
        self.raised = False

    def add_verdict(self, hostile: float) -> float:
        """Add a window that is hostile with this probability, and return its evidence."""
        return self._add(evidence_of(log_odds(hostile, self._settings.clip), self._settings))

    def add_unfamiliar(self) -> float:
        """Add a window outside the training range. It counts as certainly hostile, or more so that three alarm."""
        return self._add(max(evidence_of(self._settings.clip, self._settings), 0.4 * self._settings.threshold))

    def _add(self, evidence: float) -> float:
        self.total = min(max(self.total + self._overlap_weight * evidence, 0.0), self.ceiling)
        if not self.raised and self.total >= self._settings.threshold:
            self.raised, self.total = True, self.ceiling
        elif self.total == 0:
            self.raised = False
        return evidence


class Coverage:
    """Notices a source that loses so many windows that an attack could hide in them. Lengths are in samples."""

    def __init__(self, window: int) -> None:
        self._window, self._lost, self._clean = window, 0.0, 0.0
        self.is_poor = False

    def add(self, lost: float, judged: float) -> None:
        """Add a stretch that was `judged`, and the stretch that was `lost` just before it."""
        self._lost = max(self._lost + min(lost, MAX_SINGLE_LOSS * self._window) - TOLERATED_LOSS * judged, 0)
        self._clean = judged if lost else self._clean + judged
        if self.is_poor and self._clean >= CLEAN_WINDOWS * self._window:
            self._lost = 0
        self.is_poor = self._lost >= LOSS_THRESHOLD * self._window or (self.is_poor and self._lost > 0)
