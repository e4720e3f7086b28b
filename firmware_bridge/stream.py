"""What a live port or a replay delivers, a tick at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from firmware_bridge.recording import Floats, Recording

REPLAY_BLOCK = 1 << 18


class Block(NamedTuple):
    """Consecutive samples. An unreadable value keeps its place, as NaN."""

    source: str
    samples: Floats
    rate_hz: float
    unit: str | None
    simulated: bool

    @property
    def format(self) -> tuple[float, str | None, bool]:
        return self.rate_hz, self.unit, self.simulated


class Gap(NamedTuple):
    """The next block of this source does not follow on from the last."""

    source: str
    reason: str
    lost: int | None = None  # samples, where they can be counted
    down: bool = False  # the source is silent or unplugged until its next block


Batch = list[Block | Gap]


def replay(recording: Recording, rate_hz: float, block: int = REPLAY_BLOCK) -> Iterator[Batch]:
    for first, stop in pairwise([0, *recording.gaps, len(recording.samples)]):
        if first:
            yield [Gap(recording.name, "samples are missing from the recording")]
        for start in range(first, stop, block):
            samples = recording.samples[start : min(start + block, stop)]
            yield [Block(recording.name, samples, rate_hz, recording.unit, recording.simulated)]
