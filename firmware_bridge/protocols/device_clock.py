"""Samples that carry the monitor's own clock, put on an even grid."""

from statistics import median_low

from firmware_bridge.protocols.base import Decoded, Dropout, Samples, floats

WRAP = 1 << 32
LEARN_STEPS, LEARN_SECONDS = 16, 1.5  # whichever comes first shows the interval
LONG_STEP = 1.75  # intervals


class DeviceClock:
    def __init__(self, tick_seconds: float) -> None:
        self._tick = tick_seconds
        self._early: list[tuple[float, float]] = []
        self._interval: float | None = None  # in ticks; 0 where the clock is too coarse to be of use
        self._last: tuple[float, float] | None = None
        self._due = 0.0  # ticks from the last sample to the next grid point

    def add(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        if self._interval is not None:
            return self._place(stamp, value, unit)
        self._early.append((stamp, value))
        steps = [(after[0] - before[0]) % WRAP for before, after in zip(self._early, self._early[1:], strict=False)]
        steps = [step for step in steps if step < WRAP / 2]
        if not steps or (len(steps) < LEARN_STEPS and median_low(steps) * len(steps) * self._tick < LEARN_SECONDS):
            del self._early[: -4 * LEARN_STEPS]
            return []
        usual = median_low(steps)
        self._interval = float(f"{usual:.3g}") if usual > 2 or min(steps) == usual == max(steps) else 0.0
        return [piece for stamp, value in self._early for piece in self._place(stamp, value, unit)]

    def _place(self, stamp: float, value: float, unit: str | None) -> list[Decoded]:
        if not self._interval:
            return [Samples(floats([value]), unit)]
        last, self._last = self._last, (stamp, value)
        rate_hz = float(f"{1 / (self._interval * self._tick):.6g}")
        step = (stamp - last[0]) % WRAP if last else 0
        if last and step <= LONG_STEP * self._interval:
            values = []
            while self._due <= step:
                values.append(value if self._due == step else last[1] + (value - last[1]) * self._due / step)
                self._due += self._interval
            self._due -= step
            return [Samples(floats(values), unit, rate_hz)] if values else []
        self._due = self._interval
        fresh = Samples(floats([value]), unit, rate_hz)
        if not last:
            return [fresh]
        if step >= WRAP / 2:
            return [Dropout("the monitor restarted"), fresh]
        return [Dropout("the monitor's clock skipped", round(step / self._interval) - 1), fresh]
