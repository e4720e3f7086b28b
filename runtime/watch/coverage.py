"""Notices a source that loses so many windows that an attack could hide in them, although some still come."""

TOLERATED_LOSS = 1 / 8  # Each judged window makes up for this much of a lost one.
MAX_SINGLE_LOSS, THRESHOLD = 2, 3  # In windows. One outage is never enough, however long it is.
CLEAN_WINDOWS = 8  # This many in a row, with nothing lost between them, end the alarm.


class Coverage:
    """A CUSUM test on lost time. All lengths are in windows."""

    def __init__(self) -> None:
        self._lost = self._clean = 0.0
        self.is_poor = False

    def add(self, lost: float, judged: float) -> None:
        """Add a stretch that was `judged`, and the stretch that was `lost` just before it."""
        self._lost = max(self._lost + min(lost, MAX_SINGLE_LOSS) - TOLERATED_LOSS * judged, 0)
        self._clean = judged if lost else self._clean + judged
        if self.is_poor and self._clean >= CLEAN_WINDOWS:
            self._lost = 0
        self.is_poor = self._lost >= THRESHOLD or (self.is_poor and self._lost > 0)
