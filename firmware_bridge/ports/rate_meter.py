"""Measures a stream's rate from the times at which its samples arrive."""

from bisect import bisect_right
from statistics import median

from firmware_bridge.units import GAP_PERIODS, RATE_TOLERANCE, same_rate

MEASURE_SECONDS = 2.5
SHORT_MEASURE_SECONDS, SHORT_AFTER_SECONDS = 1.5, 5.0  # After a slow start, measure for less time.
FIRST_LOOK_SECONDS, FIRST_LOOK_PERIOD = 10.0, 2.2  # A stream of 0.5 Hz must show its rate within 10 s.
REMEASURE_SECONDS = 5.0
STEADY_SECONDS, STEADY_ARRIVALS = 10.0, 5  # A slow stream has a new rate after this much of even arrivals.
MANY_ARRIVALS = 9  # The median of this many is trusted even if they are uneven.
JITTER_SECONDS = 0.25

Arrivals = list[tuple[float, int]]  # Each is (time in seconds, samples so far).


class RateMeter:
    """A meter gives a rate only when several intervals agree on it, since a stream often starts with an odd one."""

    def __init__(self, opened: float) -> None:
        self._opened = opened
        self._arrivals: Arrivals = []
        self._stretch: Arrivals = []  # The arrivals of the measurement that is under way.
        self._unconfirmed_hz: float | None = None

    def add(self, arrived: float, count: int) -> None:
        """Note that `count` samples have come in all by the time `arrived`."""
        self._arrivals = _latest([*self._arrivals, (arrived, count)], STEADY_SECONDS, MANY_ARRIVALS)

    def first_rate(self) -> float | None:
        """Return the rate in Hz, or None while it is too early to tell."""
        now, count = self._arrivals[-1]
        seconds = SHORT_MEASURE_SECONDS if now - self._opened > SHORT_AFTER_SECONDS else MEASURE_SECONDS
        if _span(self._arrivals) < seconds:
            return None
        if len(self._arrivals) == 2:  # A text stream's first two readings are decoded together, as one arrival.
            hurry = count == 3 and now - self._opened < FIRST_LOOK_SECONDS and _span(self._arrivals) < FIRST_LOOK_PERIOD
            return _rate(self._arrivals) if hurry else None
        if _even(recent := _latest(self._arrivals, seconds, 3)):
            return _rate(recent)
        return _rate(_latest(self._arrivals, seconds, MANY_ARRIVALS)) if len(self._arrivals) >= MANY_ARRIVALS else None

    def rough_rate(self, final: bool) -> float | None:
        """Return the rate of a stream that stopped early. Unless that is `final`, a few arrivals may be a burst."""
        enough = len(self._arrivals) >= (3 if final else MANY_ARRIVALS) and _span(self._arrivals) >= 1
        return _rate(self._arrivals) if enough else None

    def changed_rate(self, rate_hz: float) -> float | None:
        """Return the new rate if the arrivals up to the latest show that it is not `rate_hz`."""
        recent = _latest(self._arrivals, STEADY_SECONDS, STEADY_ARRIVALS)
        slow = len(recent) >= STEADY_ARRIVALS and _span(recent) >= max(STEADY_SECONDS, len(recent) - 1)
        if slow and _even(recent) and not same_rate(_rate(recent), rate_hz):
            self._stretch, self._unconfirmed_hz = [], None
            return _rate(recent)
        self._stretch.append(self._arrivals[-1])
        if _span(self._stretch) < REMEASURE_SECONDS or len(self._stretch) < MANY_ARRIVALS:
            return None
        measured, earlier = _rate(self._stretch), self._unconfirmed_hz
        self._stretch = self._stretch[-1:]
        self._unconfirmed_hz = None if same_rate(measured, rate_hz) else measured
        # The earlier measurement only confirms the change, which may have come in the middle of it.
        return self._unconfirmed_hz if earlier and same_rate(measured, earlier) else None

    def kept_up(self, rate_hz: float) -> bool:
        """Tell whether the last interval was short enough for `rate_hz`."""
        return len(self._arrivals) > 1 and _rate(self._arrivals[-2:]) * (1 + GAP_PERIODS) > rate_hz

    def restart(self) -> None:
        """Forget the arrivals so far."""
        self._arrivals, self._stretch, self._unconfirmed_hz = [], [], None


def _span(arrivals: Arrivals) -> float:
    return arrivals[-1][0] - arrivals[0][0]


def _latest(arrivals: Arrivals, seconds: float, count: int) -> Arrivals:
    """Return the fewest last arrivals that span `seconds` and number `count`, or all of them."""
    first = bisect_right(arrivals, arrivals[-1][0] - seconds, key=lambda arrival: arrival[0]) - 1
    return arrivals[max(0, min(first, len(arrivals) - count)) :]


def _rate(arrivals: Arrivals) -> float:
    """Return the samples per second. The median ignores a burst of old samples at the start."""
    pairs = zip(arrivals, arrivals[(len(arrivals) + 1) // 2 :], strict=False)
    return max(1e-6, median((last - first) / max(stop - start, 1e-6) for (start, first), (stop, last) in pairs))


def _even(arrivals: Arrivals) -> bool:
    """Tell whether the arrivals keep to one rate."""
    rate_hz = _rate(arrivals)
    delays = [arrived - count / rate_hz for arrived, count in arrivals]
    return max(delays) - min(delays) <= max(JITTER_SECONDS, RATE_TOLERANCE / 2 * _span(arrivals) / (len(arrivals) - 1))
