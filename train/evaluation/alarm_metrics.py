"""Scores alarms by replaying held-out recordings through the runtime itself."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from firmware_bridge import stream
from runtime import Card, Model, Predict
from runtime.events import SILENT, Alarm, Clear
from runtime.watch import Watch
from train.data import Dataset, Span, Windows


class _Engine(NamedTuple):
    run: Predict
    description: str = "the fitted model"
    max_batch: int = 1


def alarm_metrics(card: Card, predict: Predict, windows: Windows) -> dict[str, float]:
    """Count the incidents caught and the false alarms when the spans of `windows` are replayed.

    An incident is a stretch of hostile samples. An alarm is false if no incident touches its window.
    """
    data, model = windows.data, Model(card, _Engine(predict), card.model)  # type: ignore[arg-type]
    delays, total, false_alarms, normal_samples = [], 0, 0, 0
    for span in windows.spans:
        alarms = _alarms(model, data, span)
        incidents = [(start, stop) for label, (_, start, stop) in data.segments(span) if label in data.hostile]
        total += len(incidents)
        normal_samples += span.stop - span.start - sum(stop - start for start, stop in incidents)
        for raised, _ in alarms:
            false_alarms += not any(start < raised < stop + card.window for start, stop in incidents)
        for start, stop in incidents:
            if during := [raised for raised, cleared in alarms if raised < stop + card.window and cleared > start]:
                delays.append(max(min(during) - start, 0) / data.rate_hz)
    hours = normal_samples / data.rate_hz / 3600
    found = {"incidents": total, "incidents_caught": len(delays), "false_alarms": false_alarms, "normal_hours": hours}
    if hours:
        found["false_alarms_an_hour"] = false_alarms / hours
        found["false_alarms_an_hour_bound"] = chi2.ppf(0.95, 2 * false_alarms + 2) / 2 / hours  # One-sided Poisson.
    if delays:
        found["seconds_to_detect"] = np.median(delays)
    return {name: float(value) for name, value in found.items()}


def _alarms(model: Model, data: Dataset, span: Span) -> list[list[int]]:
    """Return the samples at which each alarm was raised and cleared."""
    whole, watch, alarms = data.recordings[span.recording], Watch(model, data.hop), []
    gaps = tuple(gap - span.start for gap in whole.gaps if span.start < gap < span.stop)
    part = replace(whole, samples=whole.samples[span.start : span.stop], gaps=gaps)
    for batch in stream.replay(part, data.rate_hz):
        for event in watch.feed(batch):
            if isinstance(event, Alarm) and event.reason != SILENT:
                alarms.append([span.start + event.start + model.window, span.stop])
            elif isinstance(event, Clear) and event.reason != SILENT:
                alarms[-1][1] = span.start + event.start + model.window
    return alarms
