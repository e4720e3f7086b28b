"""The queue between the reader and the consumer."""

import numpy as np

from firmware_bridge.ports.backlog import MAX_BATCHES, Backlog
from firmware_bridge.stream import Block, Gap
from tests.firmware_bridge.helpers import samples


def test_what_a_slow_consumer_misses_is_counted():
    backlog, block = Backlog(), Block("plug", np.ones(10, np.float32), 10, "W", False)
    for _ in range(1000):
        backlog.put([block])
    backlog.put([Gap("plug", "no data", down=True)])
    assert backlog.batches.qsize() == MAX_BATCHES
    kept = [item for _ in range(MAX_BATCHES) for item in backlog.batches.get()]
    backlog.put([])
    dropped, down = backlog.batches.get_nowait()
    assert len(samples(kept)) + dropped.lost == 10_000 and down.down
