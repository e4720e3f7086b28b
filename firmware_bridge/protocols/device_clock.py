"""Uses a monitor's own timestamps to put its samples on an even grid."""

from collections import deque
from itertools import pairwise
from statistics import median_low

from firmware_bridge.protocols.base import RESTART, Decoded, Dropout, Samples, floats
from firmware_bridge.units import same_rate

WRAP = 1 << 32
LEARN_STEPS, LEARN_SECONDS = 16, 1.5  # The sample interval is estimated after whichever comes first.
LEARN_TOLERANCE = 0.1  # Fewer steps than LEARN_STEPS must agree this well.
RELEARN_STEPS, RELEARN_SECONDS = 4, 2.0  # It is estimated again after both, if every step was too long or too short.
MAX_STEP_INTERVALS = 1.75  # A longer step is a dropout.


class DeviceClock:
    """This clock estimates the sample interval from the timestamps, and interpolates samples onto it.

    Timestamps count in units of `unit_seconds`, and wrap at 32 bits.
    """

    def __init__(self, unit_seconds: float) -> None:
        self._seconds = unit_seconds
        self._early: list[tuple[float, float, str | None]] = []
        self._interval: float | None = None  # In clock units, or 0 if the clock is too coarse to use.
        self._last: tuple[float, float, str | None] | None = None
        self._due = 0.0  # The clock units from the last sample to the next grid point.
        self._misfits: deque[float] = deque(maxlen=LEARN_STEPS)  # The latest steps, while all err on the same side.
        self._misfit_seconds = 0.0

    def add(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        """Take one timestamped value, and return the samples and dropouts that are now known."""
        if self._interval is not None:
            return self._relearn(stamp) + self._place(stamp, value, unit)
        self._early = [*self._early[-4 * LEARN_STEPS :], (stamp, value, unit)]
        steps = [step for before, after in pairwise(self._early) if (step := (after[0] - before[0]) % WRAP) < WRAP / 2]
        if len(steps) < LEARN_STEPS:
            tails = (steps[-count:] for count in range(2, len(steps) + 1))
            steps = next((tail for tail in tails if sum(tail) * self._seconds >= LEARN_SECONDS), [])
            if not steps or max(steps[-2:]) > (1 + LEARN_TOLERANCE) * min(median_low(steps), *steps[-2:]):
                return []
        self._interval = _interval(steps)
        return [chunk for reading in self._early for chunk in self._place(*reading)]

    def _relearn(self, stamp: float) -> list[Decoded]:
        """Change the interval, and return a dropout, if the steps up to `stamp` have all missed it."""
        if not self._interval or not self._last:
            return []
        misfits, step = self._misfits, (stamp - self._last[0]) % WRAP
        fits = step >= WRAP / 2 or same_rate(step, self._interval)
        if fits or (misfits and (step > self._interval) != (misfits[-1] > self._interval)):
            misfits.clear()
            self._misfit_seconds = 0.0
            return []
        misfits.append(step)
        self._misfit_seconds += step * self._seconds
        steps = list(misfits)[-RELEARN_STEPS:]
        if len(steps) < RELEARN_STEPS or self._misfit_seconds < RELEARN_SECONDS:
            return []
        if len(misfits) == LEARN_STEPS:
            steps = list(misfits)
        elif not same_rate(min(steps), max(steps)):
            return []
        misfits.clear()
        self._interval, self._last, self._misfit_seconds = _interval(steps), None, 0.0
        return [Dropout("the monitor's rate changed")]

    def _place(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        if not self._interval:
            return [Samples(floats([value]), unit)]
        last, self._last = self._last, (stamp, value, unit)
        if last and last[2] != unit:  # Values on either side of an announcement have different scales.
            last = None
        rate_hz = float(f"{1 / (self._interval * self._seconds):.6g}")
        step = (stamp - last[0]) % WRAP if last else 0
        if last and step <= MAX_STEP_INTERVALS * self._interval:
            values = []
            while self._due <= step:
                values.append(value if self._due == step else last[1] + (value - last[1]) * self._due / step)
                self._due += self._interval
            self._due -= step
            return [Samples(floats(values), unit, rate_hz)] if values else []
        self._due = self._interval
        sample = Samples(floats([value]), unit, rate_hz)
        if not last:
            return [sample]
        if step >= WRAP / 2:
            return [RESTART, sample]
        return [Dropout("the monitor's clock skipped", round(step / self._interval) - 1), sample]


def _interval(steps: list[float]) -> float:
    """Return the usual step, or 0 if the clock is too coarse to show it."""
    usual = median_low(steps)
    return float(f"{usual:.3g}") if usual > 2 or min(steps) == max(steps) else 0.0
