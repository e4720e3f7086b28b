"""Alarms on held-out recordings, replayed through the runtime itself."""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from firmware_bridge import stream
from firmware_bridge.recording import Recording
from runtime import Model
from runtime.card import Card
from runtime.events import Alarm, Clear
from runtime.profiling.timing import Predict
from runtime.watch import Watch
from runtime.watch.device_state import SILENT
from train.data.dataset import Dataset, Span, Windows


class _Engine(NamedTuple):
    run: Predict
    description: str = "the fitted model"
    max_batch: int = 1


def alarm_figures(card: Card, predict: Predict, windows: Windows) -> dict[str, float]:
    """An incident is a stretch of hostile samples. An alarm is false if no incident touches its window."""
    data, model = windows.data, Model(card, _Engine(predict), card.model)  # type: ignore[arg-type]
    delays, incidents, false_alarms, normal_samples = [], 0, 0, 0
    for span in windows.spans:
        alarms = _alarms(model, data, span)
        hostile = [run for label, run in data.runs(span) if label in data.hostile]
        normal_samples += span.stop - span.start - sum(run.stop - run.start for run in hostile)
        false_alarms += sum(
            not any(run.start < raised < run.stop + card.window for run in hostile) for raised, _ in alarms
        )
        for run in hostile:
            incidents += 1
            during = [raised for raised, cleared in alarms if raised < run.stop + card.window and cleared > run.start]
            delays += [max(min(during) - run.start, 0) / data.rate_hz] if during else []
    hours = normal_samples / data.rate_hz / 3600
    figures = {
        "incidents": incidents,
        "incidents_caught": len(delays),
        "false_alarms": false_alarms,
        "normal_hours": hours,
    }
    if hours:
        figures["false_alarms_an_hour"] = false_alarms / hours
        figures["false_alarms_an_hour_bound"] = chi2.ppf(0.95, 2 * false_alarms + 2) / 2 / hours  # Poisson, one-sided
    if delays:
        figures["seconds_to_detect"] = np.median(delays)
    return {name: float(value) for name, value in figures.items()}


def _alarms(model: Model, data: Dataset, span: Span) -> list[list[int]]:
    """The samples at which each alarm was raised and cleared."""
    whole, watch, alarms = data.recordings[span.recording], Watch(model, data.hop), []
    gaps = tuple(gap - span.start for gap in whole.gaps if span.start < gap < span.stop)
    part = Recording(
        whole.name, whole.samples[span.start : span.stop], data.rate_hz, data.unit, gaps, (), data.simulated
    )
    for batch in stream.replay(part, data.rate_hz):
        for event in watch.feed(batch):
            if isinstance(event, Alarm) and event.reason != SILENT:
                alarms.append([span.start + event.start + model.window, span.stop])
            elif isinstance(event, Clear) and event.reason != SILENT:
                alarms[-1][1] = span.start + event.start + model.window
    return alarms
