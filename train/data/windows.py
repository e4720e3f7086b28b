"""Windows of a data set. They hold only positions and labels, and their samples are copied out on demand."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Floats, Recording
from runtime import Predict
from runtime.watch.windowing import starts
from train.data.dataset import Dataset, Span

Integers = NDArray[np.int64]

CHUNK_SAMPLES = 1 << 20  # This bounds the memory of a pass over windows.


@dataclass(frozen=True, eq=False)
class Windows:
    """Labelled windows of one length. Indexing with a slice, a mask or row numbers gives a subset."""

    data: Dataset
    spans: tuple[Span, ...]  # The windows were cut from these.
    length: int
    recordings: Integers
    starts: Integers
    labels: Integers  # Indexes into the data set's classes.

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray) -> "Windows":
        return replace(self, recordings=self.recordings[rows], starts=self.starts[rows], labels=self.labels[rows])

    @property
    def tail(self) -> int:
        """The number of a window's last samples that its label is about."""
        return min(self.data.tail or self.length, self.length)

    @property
    def hostile(self) -> NDArray[np.bool_]:
        """Whether each window's label is a hostile class."""
        return np.isin(self.data.classes, self.data.hostile)[self.labels]

    @property
    def normal(self) -> "Windows":
        """The windows whose label is not hostile."""
        return self[~self.hostile]

    def samples(self) -> Floats:
        """Copy the samples into an array [n, length]."""
        block = np.empty((len(self), self.length), np.float32)
        for row, (recording, start) in enumerate(zip(self.recordings.tolist(), self.starts.tolist(), strict=True)):
            block[row] = self.data.recordings[recording].samples[start : start + self.length]
        return block

    def chunks(self) -> Iterator[Floats]:
        """Yield the samples as arrays [rows, length] of bounded size."""
        rows = max(1, CHUNK_SAMPLES // self.length)
        return (self[first : first + rows].samples() for first in range(0, len(self), rows))

    def map(self, function: Predict) -> Floats:
        """Apply `function` to the samples, chunk by chunk, and join its results."""
        return np.concatenate([function(chunk) for chunk in self.chunks()])

    def subsample(self, count: int) -> "Windows":
        """Return at most `count` of these windows, evenly spread."""
        return self if len(self) <= count else self[np.linspace(0, len(self) - 1, count).astype(int)]

    def overlapping(self, count: int) -> "Windows":
        """Cut the same spans closer together, into `count` windows if they hold that many."""
        room = sum(max(span.stop - span.start - self.length, 0) for span in self.spans)
        hop = min(max(room // count, 1), self.length)
        return make_windows(self.data, self.spans, self.length, hop).subsample(count)


def make_windows(data: Dataset, spans: Iterable[Span], length: int, hop: int | None = None) -> Windows:
    """Return every window of `spans` that holds no gap and only finite values."""
    spans = tuple(spans)
    rows = [np.empty((3, 0), np.int64)]
    for span in spans:
        recording = data.recordings[span.recording]
        edges = [span.start, *(gap for gap in recording.gaps if span.start < gap < span.stop), span.stop]
        stretches = (starts(first, stop, length, hop or data.hop or length) for first, stop in pairwise(edges))
        found = np.concatenate([np.arange(each.start, each.stop, each.step) for each in stretches])
        bad = span.start + np.flatnonzero(~np.isfinite(recording.samples[span.start : span.stop]))
        found = found[np.searchsorted(bad, found) == np.searchsorted(bad, found + length)]
        labels = _majority(data, recording, found + length, min(data.tail or length, length))
        rows.append(np.stack([np.full(len(found), span.recording), found, labels]))
    return Windows(data, spans, length, *np.concatenate(rows, axis=1))


def _majority(data: Dataset, recording: Recording, stops: Integers, tail: int) -> Integers:
    """Return the commonest label in the `tail` samples before each stop. A hostile one wins a tie."""
    edges = np.array([*(first for first, _ in recording.labels), len(recording.samples)])
    labels = np.array([label for _, label in recording.labels])
    votes = []
    for name in data.classes:
        so_far = np.concatenate([[0], np.cumsum(np.diff(edges) * (labels == name))])
        count = np.interp(stops, edges, so_far) - np.interp(stops - tail, edges, so_far)
        votes.append(count + 0.5 if name in data.hostile else count)
    return np.argmax(votes, axis=0)
