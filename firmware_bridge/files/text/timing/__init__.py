"""Turns readings into evenly spaced samples: one for each row of a steady logger, or a grid for rows on change."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files.text.readings import Readings
from firmware_bridge.files.text.timing.clock import Clock
from firmware_bridge.files.text.timing.spacing import Spacing, find_spacing, is_uneven
from firmware_bridge.grid import ROUNDING_SECONDS, Grid
from firmware_bridge.recording import PIECE_SAMPLES, Doubles
from firmware_bridge.text import warn_once
from firmware_bridge.units import same_rate, tidy_rate

CONTEXT_ROWS = 1024  # The timestamps of a piece are judged together with this many on either side.
MAX_LIKELY_HZ = 200_000  # A PPK2 gives half of this. A faster file may have the wrong unit on its clock.


def timed_pieces(
    path: Path, readings: Iterator[Readings], clock: Clock | None, settings: Settings
) -> Iterator[Recording]:
    """Yield the samples in pieces. The first piece decides whether the rows come steadily or on change."""
    batches = _batched(readings)
    first = next(batches)
    batches, spacing = chain([first], batches), find_spacing(first.times)
    if clock and (spacing.period or 0) < 0:
        raise UserError(f"{clock.name!r} runs backwards; sort the rows with the oldest first")
    if settings.hold and not (clock and clock.seconds and np.isfinite(first.times).any()):
        raise UserError("--hold needs times with a unit; name them with --time-column, or head them as in time_s")
    if clock and clock.seconds:
        is_held = _comes_on_change(first, spacing, clock, settings.rate_hz) if settings.hold is None else settings.hold
        if is_held:
            return _held(path, batches, clock.seconds, settings)
    return _steady(path, batches, clock, settings)


def _comes_on_change(readings: Readings, spacing: Spacing, clock: Clock, stated_hz: float | None) -> bool:
    """A source that is known to report on change takes any --rate, even if its reports happened to come steadily."""
    assert clock.seconds
    if clock.marks_changes and stated_hz and not same_rate(stated_hz * (spacing.period or 0) * clock.seconds, 1):
        return bool(spacing.period)
    return is_uneven(readings.times, spacing, clock.seconds, clock.marks_changes)


def _steady(path: Path, batches: Iterator[Readings], clock: Clock | None, settings: Settings) -> Iterator[Recording]:
    """Yield a sample for each row. The rate of each piece is the mean so far."""
    before, rows, elapsed = np.empty(0), 0, 0.0
    for batch, following in pairwise(chain(batches, [None])):
        assert batch
        spacing = find_spacing(
            np.concatenate([before, batch.times, following.times[:CONTEXT_ROWS] if following else []])
        )
        gaps, before = spacing.gaps - len(before), batch.times[-CONTEXT_ROWS:]
        if spacing.period:
            if rows and not 0.8 < spacing.period * rows / elapsed < 1.25:
                raise UserError(f"its rate changes after about {rows:,} rows; split it there, or give --hold")
            rows, elapsed = rows + len(batch.values), elapsed + len(batch.values) * spacing.period
        rate_hz = _rate(clock, elapsed / rows, settings.rate_hz) if clock and rows else None
        inside = tuple(gaps[(gaps >= 0) & (gaps < len(batch.values))].tolist())
        yield Recording(str(path), batch.values, rate_hz, batch.unit, inside, _label_starts(batch.labels))


def _rate(clock: Clock, period: float, stated_hz: float | None) -> float | None:
    """Return the rate that the clock shows, or None if it shows none, or if it is doubtful and --rate overrules it."""
    if not clock.seconds:
        return None
    rate_hz = tidy_rate(1 / (period * clock.seconds), 5e-4)
    if stated_hz:
        return None if clock.assumed or rate_hz > MAX_LIKELY_HZ else rate_hz
    if rate_hz > MAX_LIKELY_HZ and clock.seconds == 1e-3:
        raise UserError(
            f"{clock.name!r} gives {rate_hz / 1e6:g} MHz, so it may hold seconds, as PyMonsoon's does; "
            f"state the rate, as with --rate {rate_hz / 1000:g}"
        )
    return rate_hz


def _held(path: Path, batches: Iterator[Readings], seconds: float, settings: Settings) -> Iterator[Recording]:
    """Yield the samples of a grid that ends at the last row."""
    grid, label = Grid(settings), np.empty(0, object)
    undated = silences = 0
    for batch, following in pairwise(chain(batches, [None])):
        assert batch
        # A row with neither a time nor a value, such as a last will, ends the reading before it.
        times = np.where(
            np.isnan(batch.times) & np.isnan(batch.values), np.append(np.nan, batch.times[:-1]), batch.times
        )
        dated = np.isfinite(times)
        undated += int((~dated).sum())
        if not len(times := times[dated] * seconds):
            continue
        times = _spread_over_minutes(times)
        held = grid.add(times, batch.values[dated], times[-1] + (0 if following else 2 * ROUNDING_SECONDS))
        silences += int((held.ends & (held.counts > 0)).sum())
        labels = batch.labels[dated] if len(batch.labels) else batch.labels
        labels, label = np.concatenate([label if len(label) else labels[:1], labels]), labels[-1:]
        stops = np.cumsum(held.counts)
        gaps = stops[held.ends]
        for start in range(0, max(stops[-1], 1), PIECE_SAMPLES):  # A long hold can make far more samples than rows.
            rows = np.searchsorted(stops, np.arange(start, min(start + PIECE_SAMPLES, stops[-1])), "right")
            inside = tuple((np.unique(gaps[(gaps >= start) & (gaps <= start + len(rows))]) - start).tolist())
            starts = _label_starts(labels[rows] if len(labels) else labels)
            yield Recording(str(path), held.values[rows], grid.rate_hz, batch.unit, inside, starts)
    if not settings.hold:
        warn_once(f"{path}: its rows come on change, so each is held at {grid.rate_hz:g} Hz; see --rate and --hold")
    if silences:
        warn_once(f"{path}: {silences:,} silences outlast --hold, which is {grid.hold_seconds:g} s, and end as gaps")
    if undated:
        warn_once(f"{path}: {undated:,} rows have no time, and are left out")


def _spread_over_minutes(times: Doubles) -> Doubles:
    """Space out rows whose stamps have no seconds, or all but the last of each minute would be lost."""
    if (np.abs(times - 60 * np.round(times / 60)) > ROUNDING_SECONDS).any() or (np.diff(times) < 0).any():
        return times
    first, after = np.searchsorted(times, times), np.searchsorted(times, times, "right")
    return times + 60 * (np.arange(len(times)) - first) / (after - first)


def _batched(readings: Iterator[Readings]) -> Iterator[Readings]:
    """Join blocks until they have enough rows to show their spacing."""
    pending: list[Readings] = []
    for each in chain(readings, [None]):
        pending += [each] if each else []
        if pending and (not each or sum(len(block.values) for block in pending) >= PIECE_SAMPLES):
            values, times, labels, units = zip(*pending, strict=True)
            yield Readings(np.concatenate(values), np.concatenate(times), np.concatenate(labels), units[-1])
            pending = []


def _label_starts(labels: NDArray[np.object_]) -> tuple[tuple[int, str], ...]:
    starts = np.flatnonzero(np.append(len(labels) > 0, labels[1:] != labels[:-1]))
    return tuple((start, labels[start]) for start in starts.tolist())
