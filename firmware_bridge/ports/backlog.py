"""The bounded queue between the reader thread and the consumer."""

import queue
from collections import Counter
from collections.abc import Container

from firmware_bridge.stream import Batch, Block, Gap

MAX_BATCHES = 120  # This is 30 s of live samples.


class Backlog:
    """A backlog queues batches. It counts the samples that do not fit, and later reports them as a gap."""

    def __init__(self) -> None:
        self.batches: queue.Queue[Batch | Exception] = queue.Queue()
        self._dropped: Counter[str] = Counter()
        self._down: dict[str, Gap] = {}

    @property
    def full(self) -> bool:
        """Tell whether new samples must be dropped. Dropping goes on until half the queue is free, to make few gaps."""
        return self.batches.qsize() >= (MAX_BATCHES // 2 if self._dropped else MAX_BATCHES)

    def put(self, batch: Batch, paused: Container[str] = ()) -> None:
        """Queue `batch`, or drop it if the backlog is full.

        Sources in `paused` are not read while the backlog is full, so their last blocks are kept.
        """
        if self.full:
            for item in batch:
                if item.source not in paused or item.source in self._dropped:
                    self._drop(item)
            batch = [item for item in batch if item.source not in self._dropped]
        elif self._dropped:
            reason = "samples were dropped because they were not processed in time"
            gaps = [Gap(source, reason, lost) for source, lost in self._dropped.items()]
            batch = [*gaps, *self._down.values(), *batch]
            self._dropped, self._down = Counter(), {}
        if batch:
            self.batches.put(batch)

    def _drop(self, item: Block | Gap) -> None:
        self._dropped[item.source] += len(item.samples) if isinstance(item, Block) else item.lost or 0
        if isinstance(item, Block):
            self._down.pop(item.source, None)
        elif item.down:
            self._down[item.source] = item._replace(lost=None)
