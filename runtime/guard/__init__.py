"""Guards live devices for as long as it runs: it gives each a model, and keeps their history."""

import sys
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import cache, partial
from pathlib import Path

from firmware_bridge import UserError, stream
from firmware_bridge.ports import public_name
from firmware_bridge.text import printable
from runtime.events import DeviceEvent
from runtime.guard.config import DeviceConfig
from runtime.guard.folder import DeviceFolder
from runtime.guard.supervisor import Supervisor
from runtime.history.database import open_history, relative_to
from runtime.history.keeper import MAX_MB, Keeper
from runtime.model import Model, load, load_newest
from runtime.watch import Watch

POLL_SECONDS = 1.0


class Guard:
    """All the devices of one process. Everything that they make lies in the folder `home`."""

    def __init__(self, devices: list[DeviceConfig], home: Path, watch: Watch, tolerant: bool) -> None:
        """If `tolerant`, the devices have names of their own, and one that cannot have a model is merely blind."""
        self.home, self.watch, self._tolerant, load_shared = home, watch, tolerant, cache(_load)
        self.supervisors = {each.source: each for each in (Supervisor(d, home, watch, load_shared) for d in devices)}
        self._noted: dict[str, Path | None] = {}
        self._closed = threading.Event()

    def preload(self) -> None:
        """Load the models ahead of `start`. This changes no file, so it may be done before the ports are ours."""
        for each in self.supervisors.values():
            with suppress(UserError, OSError) if self._tolerant else nullcontext():  # `start` meets the error again.
                each.preload()

    def start(self, alarms: Path, max_mb: float | None) -> None:
        """Give each device its model, open the history, and take over the alarms that were open in it.

        Do this only once the ports are ours: if another powerrt has them, its files must be left alone.
        """
        if self._tolerant:
            _follow_renames([each.config for each in self.supervisors.values()], self.home)
        failures = {each.config.name: error for each in self.supervisors.values() if (error := each.start())}
        if failures and (not self._tolerant or len(failures) == len(self.supervisors)):
            name, error = next(iter(failures.items()))
            raise UserError(f"device {name!r}: {error}" if self._tolerant else str(error))
        self.keeper = Keeper(self.watch, self.home, alarms, max_mb or MAX_MB)
        threading.Thread(target=self._poll, name="powerrt updates", daemon=True).start()

    def feed(self, batch: stream.Batch) -> Iterator[DeviceEvent]:
        """Yield the events of `batch`. Each must go to `keeper.send` before any other output."""
        for each in self.supervisors.values():
            yield from self.watch.stamp(each.events())
            if self._noted.get(each.source, "") != each.original:
                self._noted[each.source] = each.original
                self.keeper.worker.submit(partial(self._note_device, each))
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

    def _note_device(self, device: Supervisor) -> None:
        with open_history(self.home, create=True) as database:
            model = device.original and relative_to(self.home, device.original)
            database.note_device(device.config.name, device.source, model)

    def _poll(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            for each in self.supervisors.values():
                each.look_for_update()


def _follow_renames(devices: list[DeviceConfig], home: Path) -> None:
    """Give a device that has a new name what its port had under the old one, so that it does not learn again."""
    with suppress(UserError), open_history(home) as database:  # The keeper reports a history that cannot be used.
        ports, names = database.ports(), {each.name for each in devices}
        unlisted = {port: name for name, port in ports.items() if name not in names}
        for device in devices:
            old, folder = unlisted.get(public_name(device.port)), DeviceFolder(home, device.name).path
            if old and device.name not in ports and not folder.exists():
                database.rename(old, device.name)
                with suppress(FileNotFoundError):
                    DeviceFolder(home, old).path.rename(folder)
                print(printable(f"{device.name} is on the port of {old}, and takes over its history"), file=sys.stderr)


def _load(path: Path | None, target: str | None, engine: str | None) -> Model:
    return load(path, target, engine=engine) if path else load_newest(target, engine)
