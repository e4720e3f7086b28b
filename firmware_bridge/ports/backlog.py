"""The bounded queue between the reader and the consumer. What does not fit is counted, and reported as a gap."""

import queue
from collections import Counter
from collections.abc import Container

from firmware_bridge.stream import Block, Gap, Tick

MAX_TICKS = 120  # half a minute of live samples


class Backlog:
    def __init__(self) -> None:
        self.ticks: queue.Queue[Tick | Exception] = queue.Queue()
        self._dropped: Counter[str] = Counter()
        self._down: dict[str, Gap] = {}

    @property
    def full(self) -> bool:
        # Once dropping has begun it goes on until there is room for a long stretch, not for a tick at a time.
        return self.ticks.qsize() >= (MAX_TICKS // 2 if self._dropped else MAX_TICKS)

    def put(self, tick: Tick, spared: Container[str] = ()) -> None:
        """Sources in `spared` are no longer read while the backlog is full, so their last blocks are kept."""
        if self.full:
            for item in tick:
                if item.source not in spared or item.source in self._dropped:
                    self._drop(item)
            tick = [item for item in tick if item.source not in self._dropped]
        elif self._dropped:
            reason = "samples were dropped because they were not processed in time"
            tick = [*(Gap(source, reason, lost) for source, lost in self._dropped.items()), *self._down.values(), *tick]
            self._dropped, self._down = Counter(), {}
        if tick:
            self.ticks.put(tick)

    def _drop(self, item: Block | Gap) -> None:
        self._dropped[item.source] += len(item.samples) if isinstance(item, Block) else item.lost or 0
        if isinstance(item, Block):
            self._down.pop(item.source, None)
        elif item.down:
            self._down[item.source] = item._replace(lost=None)
