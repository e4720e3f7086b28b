"""Finds the sample period and the gaps in a stretch of timestamps, and tells whether they come steadily at all."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from firmware_bridge.files.text.timing.timestamps import DAY_SECONDS
from firmware_bridge.recording import Doubles
from firmware_bridge.units import GAP_PERIODS

CATCH_UP = 16  # Late timestamps catch up within this many samples, unless samples were lost.
COARSE_SHARE = 0.2  # If more of the steps than this are 0, rows share their timestamps.


class Spacing(NamedTuple):
    """The spacing of rows, in their clock's unit.

    `period` is the mean step outside gaps. It is negative if time runs backwards, and None if there is none. `gaps` has
    the index of the row after each. `tick` is the usual step between distinct timestamps.
    """

    period: float | None
    gaps: NDArray[np.intp]
    tick: float = 0.0
    shared: bool = False  # Several rows have each timestamp.


def find_spacing(times: Doubles) -> Spacing:
    """Return the spacing of `times`, in which NaN stands for a row with no timestamp."""
    no_gaps, known = np.empty(0, np.intp), np.flatnonzero(np.isfinite(times))
    if len(known) < 2:
        return Spacing(None, no_gaps)
    rows = np.arange(known[0], known[-1] + 1)
    steps = np.diff(times[known] if len(known) == len(rows) else np.interp(rows, known, times[known]))
    if shared := bool(np.mean(steps == 0) > COARSE_SHARE):
        rows, steps = rows[np.append(True, steps != 0)], steps[steps != 0]
    if (tick := _usual_step(steps) if len(steps) else 0.0) <= 0:
        return Spacing(tick or None, no_gaps)
    for wrap in (DAY_SECONDS, 2**32):  # Clocks wrap at midnight, or at 32 bits on a microcontroller.
        steps[(steps < 0) & (np.abs(steps + wrap - tick) < GAP_PERIODS * tick)] += wrap
    counts = np.diff(rows)
    gaps = _gaps(steps, steps - counts * (_usual_step(steps, counts) if shared else tick), tick)
    whole = ~gaps & ~np.append(True, gaps[:-1]) if shared else ~gaps  # A stretch can start in the middle of a tick.
    period = float(steps[whole].sum() / counts[whole].sum()) if steps[whole].sum() > 0 else None
    return Spacing(period, rows[1:][gaps], tick, shared)


def is_uneven(times: Doubles, spacing: Spacing, seconds: float, suspected: bool) -> bool:
    """Tell whether rows come when a value changes, unlike those of a steady logger that has a few holes.

    `seconds` is the clock's unit. Less proof is needed if the source is `suspected` of that.
    """
    tick = spacing.tick * seconds
    if tick < 0.2:  # No plug is this fast, and a fast stream's timestamps do bunch up.
        return False
    if spacing.shared and tick > 1.5 and abs(tick - 60) > 1:  # No clock is this coarse, so these are bursts.
        return True
    steps = np.diff(times[np.isfinite(times)])
    if not len(steps := steps[steps > 0] if spacing.shared else steps[steps >= 0]):
        return False
    usual = np.percentile(steps, 50, method="lower")
    early, late = (steps < 0.6 * usual).sum(), (steps > (1 + GAP_PERIODS) * usual).sum()
    return bool(early >= max(2, 0.02 * len(steps)) or early + late >= (2 if suspected else max(4, 0.05 * len(steps))))


def _gaps(steps: Doubles, delays: Doubles, tick: float) -> NDArray[np.bool_]:
    """Mark the steps that are gaps. `delays` says how much longer each is than its rows need.

    A host's timestamps bunch up and then catch up, so a long step is a gap only if even the earliest of the next
    timestamps stays late.
    """
    jitter = np.subtract(*np.percentile(steps, [75, 25])) if len(steps) >= CATCH_UP else 0
    threshold = GAP_PERIODS * tick + 3 * jitter
    gaps = steps < -threshold
    if len(long := np.flatnonzero(steps > tick + threshold)):
        lateness = np.pad(np.append(0, np.cumsum(delays)), CATCH_UP - 1, "edge")
        windows = sliding_window_view(lateness, CATCH_UP)
        before, earliest = windows[long], windows[long + CATCH_UP].min(axis=1)
        gaps[long] = (earliest - before[:, -1] > threshold) & (earliest > before.max(axis=1) - tick / 4)
    return gaps


def _usual_step(steps: Doubles, counts: NDArray[np.intp] | None = None) -> float:
    """Return the median step for one row, if each has `counts` rows. Steps that vary widely are averaged first."""
    counts = np.ones(len(steps), np.intp) if counts is None else counts
    low, median, high = np.percentile(steps / counts, [25, 50, 75], method="lower")
    if (median and high - low <= abs(median) / 5) or len(steps) < 2 * CATCH_UP:
        return float(median or steps.mean())
    spans, rows = (each[: len(steps) // CATCH_UP * CATCH_UP].reshape(-1, CATCH_UP).sum(1) for each in (steps, counts))
    return float(np.median(spans / rows) or steps.mean())
