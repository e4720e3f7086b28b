"""Scores alarms by replaying held-out recordings through the runtime itself."""

from dataclasses import replace
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from firmware_bridge import stream
from runtime import Card, Model, Predict
from runtime.events import BLIND, SILENT, Alarm, Clear
from runtime.watch import Watch
from train.data import Dataset, Span, Windows

SPANS_AT_ONCE = 64
MAX_WINDOWS = 20_000  # Spans are cut short so that about this many are replayed in all.
MIN_SPAN_WINDOWS = 200  # No span is cut to fewer.


class _Engine(NamedTuple):
    run: Predict
    description: str = "the fitted model"
    max_batch: int = SPANS_AT_ONCE


def alarm_metrics(card: Card, predict: Predict, windows: Windows) -> dict[str, float]:
    """Count the incidents caught and the false alarms when the spans of `windows` are replayed.

    An incident is a stretch of hostile samples. An alarm is false if no incident touches its window.
    """
    data, model = windows.data, Model(card, _Engine(predict), card.model)  # type: ignore[arg-type]
    delays, total, false_alarms, normal_samples = [], 0, 0, 0
    longest = max(MAX_WINDOWS // max(len(windows.spans), 1), MIN_SPAN_WINDOWS) * card.default_hop + card.window
    spans = [span._replace(stop=min(span.stop, span.start + longest)) for span in windows.spans]
    for span, alarms in zip(spans, _alarms(model, data, spans), strict=True):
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


def _alarms(model: Model, data: Dataset, spans: list[Span]) -> list[list[list[int]]]:
    """Return the samples at which each alarm of each span was raised and cleared.

    The spans are watched side by side, so that their windows share calls to the model.
    """
    replays = []
    for number, span in enumerate(spans):
        whole = data.recordings[span.recording]
        gaps = tuple(gap - span.start for gap in whole.gaps if span.start < gap < span.stop)
        part = replace(whole, name=str(number), samples=whole.samples[span.start : span.stop], gaps=gaps)
        replays.append(stream.replay(part, data.rate_hz))
    alarms: list[list[list[int]]] = [[] for _ in spans]
    for first in range(0, len(spans), SPANS_AT_ONCE):
        watch = Watch(model, live=False)
        for batches in zip_longest(*replays[first : first + SPANS_AT_ONCE], fillvalue=()):
            for event in watch.feed(list(chain(*batches))):
                if isinstance(event, Alarm | Clear) and event.reason not in (SILENT, BLIND):
                    span, found = spans[int(event.source)], alarms[int(event.source)]
                    if isinstance(event, Alarm):
                        found.append([span.start + event.start + model.window, span.stop])
                    else:
                        found[-1][1] = span.start + event.start + model.window
    return alarms
