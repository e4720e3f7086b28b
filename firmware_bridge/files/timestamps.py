"""Finds the sample period and the gaps in a column of timestamps."""

import re
from collections.abc import Sequence
from datetime import date
from functools import cache

import numpy as np

from firmware_bridge.recording import Doubles
from firmware_bridge.units import GAP_PERIODS

CATCH_UP = 16  # Late timestamps catch up within this many samples, unless samples were lost.
DAY_SECONDS = 86_400

CLOCK_TIME = re.compile(r"(?:(.{6,20}?)[T ])?(\d\d?):(\d\d):(\d\d)(?:[.,](\d+))? ?([AP]M)? ?(?:Z|UTC|([-+][\d:]+))?")


def parse_times(cells: Sequence[str]) -> Doubles:
    """Convert times of day, with or without a date, to seconds. Any other cell gives NaN."""
    days: dict[str, int] = {}

    def seconds(cell: str) -> float:
        if not (match := CLOCK_TIME.fullmatch(cell.strip().upper())):
            return np.nan
        day, hours, minutes, whole, fraction, am_pm, zone = match.groups("")
        if day not in days:
            try:
                days[day] = date.fromisoformat(day).toordinal()
            except ValueError:  # Only differences matter, so a new date such as 01/02/2024 counts as the next day.
                days[day] = max(days.values(), default=0) + 1
        hour = int(hours) % 12 + (12 if am_pm == "PM" else 0) if am_pm else int(hours)
        elapsed = days[day] - next(iter(days.values()))
        return elapsed * DAY_SECONDS + hour * 3600 + int(minutes) * 60 - _offset(zone) + float(f"{whole}.{fraction}")

    return np.array([seconds(cell) for cell in cells])


def period_and_gaps(times: Doubles) -> tuple[float | None, tuple[int, ...]]:
    """Return the mean step outside gaps, in the column's unit, and the index of the sample after each gap.

    The step is negative if time runs backwards, and None if there is none. A host's timestamps bunch up and then catch
    up, so a long step is a gap only if even the earliest of the next timestamps stays late.
    """
    known = np.flatnonzero(np.isfinite(times))
    if len(known) < 2:
        return None, ()
    steps = np.diff(np.interp(np.arange(len(times)), known, times[known]))
    period = _usual_step(steps[known[0] : known[-1]])
    if period <= 0:
        return (period if period < 0 else None), ()
    for wrap in (DAY_SECONDS, 2**32):  # Clocks wrap at midnight, or at 32 bits on a microcontroller.
        steps[(steps < 0) & (np.abs(steps + wrap - period) < GAP_PERIODS * period)] += wrap
    lateness = np.concatenate([[0], np.cumsum(steps - period)])
    jitter = np.subtract(*np.percentile(steps, [75, 25])) if len(steps) >= CATCH_UP else 0
    threshold = GAP_PERIODS * period + 3 * jitter
    gaps = steps < -threshold
    for index in np.flatnonzero(steps > period + threshold):
        before, after = lateness[: index + 1][-CATCH_UP:], lateness[index + 1 :][:CATCH_UP]
        gaps[index] = after.min() - before[-1] > threshold and after.min() > before.max() - period / 4
    inside = steps[known[0] : known[-1]][~gaps[known[0] : known[-1]]]
    return float(inside.mean()) if inside.sum() > 0 else None, tuple((np.flatnonzero(gaps) + 1).tolist())


def _usual_step(steps: Doubles) -> float:
    """Return the median step. If steps vary widely, average them in groups first."""
    low, median, high = np.percentile(steps, [25, 50, 75], method="lower")
    if (median and high - low <= abs(median) / 5) or len(steps) < 2 * CATCH_UP:
        return float(median or steps.mean())
    spans = steps[: len(steps) // CATCH_UP * CATCH_UP].reshape(-1, CATCH_UP).mean(axis=1)
    return float(np.median(spans) or steps.mean())


@cache
def _offset(zone: str) -> int:
    """Return the offset of a time zone such as +01:00, in seconds."""
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (-60 if zone.startswith("-") else 60) * (int(digits[:2]) * 60 + int(digits[2:]))
