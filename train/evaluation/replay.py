"""Replays samples through the runtime itself."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from firmware_bridge import stream
from runtime import Model
from runtime.events import Alarm, DeviceEvent
from runtime.watch import Watch
from train.data import Dataset, Span

SPANS_AT_ONCE = 64


def replay_spans(model: Model, data: Dataset, spans: Sequence[Span]) -> Iterator[tuple[int, DeviceEvent]]:
    """Yield each event with the number of its span. Spans are watched side by side, to share calls to the model."""

    def batches(number: int) -> Iterator[stream.Batch]:
        whole, (_, start, stop) = data.recordings[spans[number].recording], spans[number]
        gaps = tuple(gap - start for gap in whole.gaps if start < gap < stop)
        # Scoring guards nothing, so a model from simulated data may give its verdicts on any recording.
        part = replace(whole, name=str(number), samples=whole.samples[start:stop], gaps=gaps, simulated=True)
        return stream.replay(part, data.rate_hz)

    for first in range(0, len(spans), SPANS_AT_ONCE):
        watch, numbers = Watch(model, live=False), range(len(spans))[first : first + SPANS_AT_ONCE]
        for together in zip_longest(*map(batches, numbers), fillvalue=()):
            yield from ((int(event.source), event) for event in watch.feed(list(chain(*together))))


def replay_alarms(model: Model, batches: Iterable[stream.Batch]) -> list[Alarm]:
    """Return the alarms that the runtime raises on `batches`."""
    watch = Watch(model, live=False)
    return [event for batch in batches for event in watch.feed(batch) if isinstance(event, Alarm)]
