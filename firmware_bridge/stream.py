"""The blocks of samples and the gaps that a live port or a replay delivers, in batches."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from firmware_bridge import Floats, Recording

REPLAY_BLOCK_SAMPLES = 1 << 18


class Block(NamedTuple):
    """A block holds consecutive samples of one source, as float32 of shape [n]. An unreadable value is NaN.

    A `provisional` block comes early in a text stream whose unit may yet be announced, so its scale may be wrong.
    """

    source: str
    samples: Floats
    rate_hz: float
    unit: str | None
    simulated: bool
    provisional: bool = False

    @property
    def format(self) -> tuple[float, str | None, bool]:
        """Return (rate in Hz, unit, simulated). Only blocks of the same format can be joined."""
        return self.rate_hz, self.unit, self.simulated

    @property
    def level(self) -> float | None:
        """The mean of the finite samples, or None if there are none."""
        finite = self.samples[np.isfinite(self.samples)]
        return float(finite.mean(dtype=float)) if len(finite) else None


class Gap(NamedTuple):
    """A gap says that the source's next block does not continue its last one."""

    source: str
    reason: str
    lost: int | None = None  # The number of samples lost, if it is known.
    down: bool = False  # The source is silent or unplugged until its next block.
    slow_seconds: float = 0  # The source keeps falling behind its rate, and another such gap may come within this time.


Batch = list[Block | Gap]


def replay(recording: Recording, rate_hz: float, block: int = REPLAY_BLOCK_SAMPLES) -> Iterator[Batch]:
    """Yield `recording` as a port would, with its gaps, in blocks of at most `block` samples."""
    for first, stop in pairwise([0, *recording.gaps, len(recording.samples)]):
        if first:
            yield [Gap(recording.name, "samples are missing from the recording")]
        for start in range(first, stop, block):
            samples = recording.samples[start : min(start + block, stop)]
            yield [Block(recording.name, samples, rate_hz, recording.unit, recording.simulated)]
