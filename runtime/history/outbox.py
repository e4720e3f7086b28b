"""The events that MQTT has yet to deliver."""

import time
from collections import deque
from collections.abc import Callable, Container
from functools import partial

from runtime.history.database import Database, open_history
from runtime.history.keeper import Keeper


class Outbox:
    """Pairs events with the broker's acknowledgements. With a `keeper`, they also outlive the process."""

    def __init__(self, keeper: Keeper | None) -> None:
        self._keeper, self.is_kept, self._last_key = keeper, bool(keeper), 0
        self._keys: dict[int, int] = {}  # By MQTT's message id.
        self.acknowledged: deque[int] = deque()  # The client's thread adds message ids here.

    def unsent(self, devices: Container[str]) -> list[tuple[int, str, bytes]]:
        """Return the key, the device and the payload of each event of `devices` that an earlier process still owed."""
        found: list[tuple[int, str, bytes]] = []
        self._run(lambda database: found.extend(database.unsent()))
        return [row for row in found if row[1] in devices]

    def keep(self, device: str, payload: bytes) -> int:
        """Store an event before it is published, and return its key."""
        key = self._last_key = max(time.time_ns(), self._last_key + 1)
        self._run(lambda database: database.add_unsent(key, device, payload))
        return key

    def expect(self, key: int, message_id: int) -> None:
        """Note which message carries an event."""
        self._keys[message_id] = key

    def settle(self) -> int:
        """Forget the events that have been acknowledged, and return how many have not."""
        while self.acknowledged:
            if (key := self._keys.pop(self.acknowledged.popleft(), None)) and self._keeper:
                self._keeper.worker.submit(partial(self._in_history, partial(Database.remove_unsent, key=key)))
        return len(self._keys)

    def _run(self, task: Callable[[Database], None]) -> None:
        if self._keeper:
            self._keeper.worker.run(partial(self._in_history, task))

    def _in_history(self, task: Callable[[Database], None]) -> None:
        assert self._keeper
        with open_history(self._keeper.home, create=True) as database:
            task(database)
