"""Guards live devices for as long as it runs: it gives each a model, and keeps their history."""

import threading
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from firmware_bridge import UserError, stream
from runtime.events import DeviceEvent
from runtime.guard.config import DeviceConfig
from runtime.guard.supervisor import Supervisor
from runtime.history.database import open_history, relative_to
from runtime.history.keeper import MAX_MB, Keeper
from runtime.model import Model, load, load_newest
from runtime.watch import Watch

POLL_SECONDS = 1.0


class Guard:
    """All the devices of one process. Everything that they make lies in the folder `home`."""

    def __init__(self, devices: list[DeviceConfig], home: Path, watch: Watch, tolerant: bool) -> None:
        """Load the models. If `tolerant`, a device that cannot have one is blind, and the rest go on."""
        self.home, self.watch, load_shared = home, watch, cache(_load)
        self.supervisors = {each.source: each for each in (Supervisor(d, home, watch, load_shared) for d in devices)}
        failed = [each for each in self.supervisors.values() if each.failure]
        if failed and (not tolerant or len(failed) == len(devices)):
            raise UserError(f"device {failed[0].config.name!r}: {failed[0].failure}" if tolerant else failed[0].failure)
        self._noted: dict[str, Path] = {}
        self._closed = threading.Event()

    def start(self, alarms: Path, max_mb: float | None) -> None:
        """Open the history, and take over the alarms that were open in it. Do this only once the ports are ours."""
        self.keeper = Keeper(self.watch, self.home, alarms, max_mb or MAX_MB)
        threading.Thread(target=self._poll, name="powerrt updates", daemon=True).start()

    def feed(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        """Yield the events of `batch`. Each must go to `keeper.send` before any other output."""
        for each in self.supervisors.values():
            yield from self.watch.stamp(each.events())
            if each.original and each.config.name not in self._noted:
                self._noted[each.config.name] = each.original
                self.keeper.worker.submit(partial(self._note_model, each.config.name, each.original))
        for item in batch:
            self.supervisors[item.source].take(item)
        self.keeper.hold(batch)
        yield from self.watch.feed(batch)
        yield from self.watch.stamp(self.keeper.note(batch))

    def close(self) -> None:
        """Finish all recordings."""
        self._closed.set()
        for each in self.supervisors.values():
            each.close()
        self.keeper.close()

    def _note_model(self, name: str, path: Path) -> None:
        with open_history(self.home, create=True) as database:
            database.set_model(name, relative_to(self.home, path))

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            for each in self.supervisors.values():
                each.look_for_update()


def _load(path: Path | None, target: str | None, engine: str | None) -> Model:
    return load(path, target, engine=engine) if path else load_newest(target, engine)
