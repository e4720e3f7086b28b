"""The rate and the holes that a column of times shows."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache

import numpy as np

from firmware_bridge.recording import Doubles
from firmware_bridge.units import HOLE

LOOK = 16  # samples within which a late one is made up for
DAY = 86_400

CLOCK_TIME = re.compile(r"(?:(.{6,20}?)[T ])?(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))? ?([AP]M)? ?(?:Z|UTC|([-+][\d:]+))?")


def parse_times(cells: Sequence[str]) -> Doubles:
    """Seconds for times of day, with or without a date; NaN for anything else."""
    days: dict[str, int] = {}

    def seconds(cell: str) -> float:
        if not (match := CLOCK_TIME.fullmatch(cell.strip().upper())):
            return np.nan
        day, hours, minutes, whole, fraction, half, zone = match.groups("")
        if day not in days:
            try:
                days[day] = date.fromisoformat(day).toordinal()
            except ValueError:  # only steps matter, so 01/02/2024 need not be understood: a new date is the next day
                days[day] = max(days.values(), default=0) + 1
        hour = int(hours) % 12 + (12 if half == "PM" else 0) if half else int(hours)
        elapsed = days[day] - next(iter(days.values()))
        return elapsed * DAY + hour * 3600 + int(minutes) * 60 - _offset(zone) + float(f"{whole}.{fraction}")

    return np.array([seconds(cell) for cell in cells])


def period_and_holes(times: Doubles) -> tuple[float | None, tuple[int, ...]]:
    """The mean step outside holes, in the column's unit, and the index of the sample after each hole."""
    known = np.flatnonzero(np.isfinite(times))
    if len(known) < 2:
        return None, ()
    steps = np.diff(np.interp(np.arange(len(times)), known, times[known]))
    period = _usual_step(steps[known[0] : known[-1]])
    if period <= 0:
        return (period if period < 0 else None), ()
    for wrap in (DAY, 2**32):  # midnight, and a microcontroller's counter
        steps[(steps < 0) & (np.abs(steps + wrap - period) < HOLE * period)] += wrap
    # Stamps from a host bunch up and catch up. Only a hole leaves even the earliest arrivals late.
    lateness = np.concatenate([[0], np.cumsum(steps - period)])
    jitter = np.subtract(*np.percentile(steps, [75, 25])) if len(steps) >= LOOK else 0
    jump = HOLE * period + 3 * jitter
    holes = steps < -jump
    for index in np.flatnonzero(steps > period + jump):
        before, after = lateness[max(0, index + 1 - LOOK) : index + 1], lateness[index + 1 : index + 1 + LOOK]
        holes[index] = after.min() - before[-1] > jump and after.min() > before.max() - period / 4
    inside = steps[known[0] : known[-1]][~holes[known[0] : known[-1]]]
    return float(inside.mean()) if inside.sum() > 0 else None, tuple((np.flatnonzero(holes) + 1).tolist())


def _usual_step(steps: Doubles) -> float:
    low, median, high = np.percentile(steps, [25, 50, 75], method="lower")
    if (median and high - low <= abs(median) / 5) or len(steps) < 2 * LOOK:
        return float(median or steps.mean())
    spans = steps[: len(steps) // LOOK * LOOK].reshape(-1, LOOK).mean(axis=1)
    return float(np.median(spans) or steps.mean())


@cache
def _offset(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-60 if zone.startswith("-") else 60) * (int(digits[:2]) * 60 + int(digits[2:]))
