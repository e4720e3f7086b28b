"""Lays out the page's charts as SVG shapes, in a box of 1000 by 100 that the browser stretches."""

from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge.files import read_recording
from runtime.history.database import AlarmRow, Point
from runtime.history.timeline import BY_SEVERITY

WIDTH, HEIGHT = 1000, 100
TRACE_POINTS = 300


class Scale(NamedTuple):
    """The values at the bottom and the top of a chart."""

    low: float
    high: float

    @staticmethod
    def around(values: list[float]) -> "Scale":
        """Leave a margin, and enough height that noise on a steady level looks steady."""
        low, high = min(values, default=0), max(values, default=0)
        margin = max((high - low) / 10, abs(high) / 25) or 1
        return Scale(max(low - margin, 0) if low >= 0 else low - margin, high + margin)

    def y(self, value: float) -> float:
        """Return the height at which `value` is drawn."""
        return round(HEIGHT * (self.high - value) / (self.high - self.low), 1)


class TimelineChart(NamedTuple):
    """A device's level and evidence as paths, and its states as (x, width, name)."""

    seconds: float
    scale: Scale | None
    level: str
    evidence: str
    states: list[tuple[float, float, str]]


class TraceChart(NamedTuple):
    """An alarm's samples: their range and their mean as paths, the normal levels as (y, height), and the alarm's x."""

    scale: Scale
    unit: str
    swing: str
    level: str
    normal: list[tuple[float, float]]
    alarm_x: float
    seconds: tuple[float, float]  # The start and the end, from the alarm.


def timeline_chart(points: list[Point], start: float, seconds: float, step: float) -> TimelineChart:
    """Draw the `seconds` from `start`. Each point lasts for `step`, and time with no point stays blank."""
    points, width = [each for each in points if each.time + step > start], WIDTH * step / seconds
    xs = [round(WIDTH * (each.time - start) / seconds, 1) for each in points]
    levels = [(x, each.low, each.high) for x, each in zip(xs, points, strict=True) if each.low is not None]
    scale = Scale.around([value for _, *pair in levels for value in pair if value is not None])
    tops = "".join(f"M{x} {scale.y(high or 0)}h{width:.1f}V{scale.y(low or 0)}H{x}z" for x, low, high in levels)
    heights = [(x, round(HEIGHT * each.evidence)) for x, each in zip(xs, points, strict=True)]
    bars = (f"M{x} {HEIGHT}v-{height}h{width:.1f}V{HEIGHT}z" for x, height in heights if height)
    states = []
    # Points of one run have the same state, and the same distance from where they would be with no blank before them.
    for (state, _), run in groupby(range(len(points)), lambda at: (points[at].state, points[at].time - at * step)):
        rows = list(run)
        states.append((xs[rows[0]], max(round(len(rows) * width, 1), 3), BY_SEVERITY[state]))
    return TimelineChart(seconds, scale if levels else None, tops, "".join(bars), states)


def trace_chart(row: AlarmRow, path: Path) -> TraceChart:
    """Draw the recording of an alarm."""
    (lows, means, highs), seconds, unit = _envelope(path, path.stat().st_size)
    means = np.where(np.isfinite(means), means, (lows + highs) / 2)  # One bad sample must not blank its stretch.
    finite = np.flatnonzero(np.isfinite(means)).tolist()
    # Normal levels far from the samples would flatten them, so only the nearest is sure to be shown.
    level = float(np.median(means[finite]))
    nearest = min(row.normal, key=lambda pair: abs(sum(pair) / 2 - level), default=())
    scale = Scale.around([float(lows[finite].min()), float(highs[finite].max()), *nearest])

    def line(values: np.ndarray, rows: list[int]) -> str:
        return " ".join(f"{WIDTH * (at + 0.5) / len(means):.1f},{scale.y(float(values[at]))}" for at in rows)

    normal = [(scale.y(high), max(round(scale.y(low) - scale.y(high), 1), 1)) for low, high in row.normal]
    swing, lead_in = f"M{line(highs, finite)} {line(lows, finite[::-1])}z", row.lead_in_s or 0
    alarm_x = round(WIDTH * min(lead_in / seconds, 1), 1)
    return TraceChart(scale, unit, swing, f"M{line(means, finite)}", normal, alarm_x, (-lead_in, seconds - lead_in))


@lru_cache(16)
def _envelope(path: Path, _size: int) -> tuple[np.ndarray, float, str]:
    """Return the lowest, mean and highest value [3, points] of even stretches, the seconds in all, and the unit."""
    recording = read_recording(path)
    edges = np.unique(np.linspace(0, len(recording.samples), TRACE_POINTS + 1).astype(int))[:-1]
    samples = recording.samples
    lows, highs = np.fmin.reduceat(samples, edges), np.fmax.reduceat(samples, edges)
    means = np.add.reduceat(samples, edges, dtype=float) / np.diff(edges, append=len(samples))
    return np.array([lows, means, highs]), len(samples) / recording.require_rate(), recording.unit or ""
