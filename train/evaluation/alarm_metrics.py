"""Scores alarms by replaying held-out recordings through the runtime itself."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from runtime import Card, Model, Predict
from runtime.events import BLIND, SILENT, Alarm, Clear, DeviceEvent
from train.data import Dataset, Span, Windows
from train.evaluation.replay import SPANS_AT_ONCE, replay_spans

MAX_WINDOWS = 20_000  # Spans are cut short so that about this many are replayed in all.
MIN_SPAN_WINDOWS = 200  # No span is cut to fewer.


class _Engine(NamedTuple):
    run: Predict
    description: str = "the fitted model"
    max_batch: int = SPANS_AT_ONCE


def alarm_metrics(card: Card, predict: Predict, windows: Windows) -> dict[str, float]:
    """Replay the spans of `windows`, and return what `score_alarms` finds."""
    model = Model(card, _Engine(predict), card.model)  # type: ignore[arg-type]
    longest = max(MAX_WINDOWS // max(len(windows.spans), 1), MIN_SPAN_WINDOWS) * card.default_hop + card.window
    spans = [span._replace(stop=min(span.stop, span.start + longest)) for span in windows.spans]
    return score_alarms(windows.data, spans, replay_spans(model, windows.data, spans), card.window)


def score_alarms(
    data: Dataset, spans: Sequence[Span], events: Iterable[tuple[int, DeviceEvent]], window: int
) -> dict[str, float]:
    """Count the incidents caught and the false alarms in the `events` of a replay. `window` is in the data's samples.

    An incident is a stretch of hostile samples. An alarm is false if no incident touches its window.
    """
    delays, total, false_alarms, normal_samples = [], 0, 0, 0
    for span, alarms in zip(spans, _alarms(spans, events, window), strict=True):
        incidents = [(start, stop) for label, (_, start, stop) in data.segments(span) if label in data.hostile]
        total += len(incidents)
        normal_samples += span.stop - span.start - sum(stop - start for start, stop in incidents)
        for raised, _ in alarms:
            false_alarms += not any(start < raised < stop + window for start, stop in incidents)
        for start, stop in incidents:
            if during := [raised for raised, cleared in alarms if raised < stop + window and cleared > start]:
                delays.append(max(min(during) - start, 0) / data.rate_hz)
    hours = normal_samples / data.rate_hz / 3600
    found = {"incidents": total, "incidents_caught": len(delays), "false_alarms": false_alarms, "normal_hours": hours}
    if hours:
        found["false_alarms_an_hour"] = false_alarms / hours
        found["false_alarms_an_hour_bound"] = chi2.ppf(0.95, 2 * false_alarms + 2) / 2 / hours  # One-sided Poisson.
    if delays:
        found["seconds_to_detect"] = np.median(delays)
    return {name: float(value) for name, value in found.items()}


def _alarms(spans: Sequence[Span], events: Iterable[tuple[int, DeviceEvent]], window: int) -> list[list[list[int]]]:
    """Return the samples at which each alarm of each span was raised and cleared."""
    alarms: list[list[list[int]]] = [[] for _ in spans]
    for number, event in events:
        if isinstance(event, Alarm | Clear) and event.reason not in (SILENT, BLIND):
            end = spans[number].start + event.start + window
            if isinstance(event, Alarm):
                alarms[number].append([end, spans[number].stop])
            else:
                alarms[number][-1][1] = end
    return alarms
