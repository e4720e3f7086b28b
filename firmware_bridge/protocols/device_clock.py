"""Uses a monitor's own timestamps to put its samples on an even grid."""

from statistics import median_low

from firmware_bridge.protocols.base import Decoded, Dropout, Samples, floats

WRAP = 1 << 32
LEARN_STEPS, LEARN_SECONDS = 16, 1.5  # The sample interval is estimated after whichever comes first.
MAX_STEP_INTERVALS = 1.75  # A longer step is a dropout.


class DeviceClock:
    """This clock estimates the sample interval from the first timestamps, then interpolates samples onto it.

    Timestamps count in units of `unit_seconds`, and wrap at 32 bits.
    """

    def __init__(self, unit_seconds: float) -> None:
        self._seconds = unit_seconds
        self._early: list[tuple[float, float]] = []
        self._interval: float | None = None  # In clock units, or 0 if the clock is too coarse to use.
        self._last: tuple[float, float] | None = None
        self._due = 0.0  # The clock units from the last sample to the next grid point.

    def add(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        """Take one timestamped value, and return the samples and dropouts that are now known."""
        if self._interval is not None:
            return self._place(stamp, value, unit)
        self._early.append((stamp, value))
        steps = [(after[0] - before[0]) % WRAP for before, after in zip(self._early, self._early[1:], strict=False)]
        steps = [step for step in steps if step < WRAP / 2]
        if not steps or (len(steps) < LEARN_STEPS and median_low(steps) * len(steps) * self._seconds < LEARN_SECONDS):
            del self._early[: -4 * LEARN_STEPS]
            return []
        usual = median_low(steps)
        self._interval = float(f"{usual:.3g}") if usual > 2 or min(steps) == usual == max(steps) else 0.0
        return [chunk for stamp, value in self._early for chunk in self._place(stamp, value, unit)]

    def _place(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        if not self._interval:
            return [Samples(floats([value]), unit)]
        last, self._last = self._last, (stamp, value)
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
            return [Dropout("the monitor restarted"), sample]
        return [Dropout("the monitor's clock skipped", round(step / self._interval) - 1), sample]
