"""A guard that is fed by hand, on a clock that follows the samples."""

from firmware_bridge import Settings
from runtime.guard import Guard
from runtime.guard.config import DeviceConfig
from runtime.history.database import open_history
from runtime.watch import Watch
from tests.runtime.watch.helpers import block, guard, story
from tests.support import saved

START = 1_800_000_000.0
CALM, FLOOD = story(("service", 90)).reshape(-1, 7500), story(("flood", 90)).reshape(-1, 7500)


class Rig:
    def __init__(self, home, names=("plug",), max_mb=None, now=START):
        self.home, self.now = home, now
        model = home / "guard.onnx" if (home / "guard.onnx").exists() else saved(guard(), home / "guard.onnx")
        devices = [DeviceConfig(name, f"port of {name}", Settings(), model) for name in names]
        self.guard = Guard(devices, home, Watch(clock=lambda: self.now), tolerant=True)
        self.guard.start(home / "alarms", max_mb)
        self.source = f"port of {names[0]}"

    def play(self, *windows, source=None):
        """Feed each array as a block, and anything else as it is. Returns the events."""
        found = []
        for each in windows:
            self.now += len(each) / 5000 if hasattr(each, "shape") else 0
            for event in self.guard.feed([block(each, source or self.source) if hasattr(each, "shape") else each]):
                self.guard.keeper.send(event)
                found.append(event)
        return found

    def incident(self, windows=3, source=None):
        return self.play(*CALM[:10], *FLOOD[:windows], *CALM[10:17], source=source)

    def rows(self):
        self.guard.keeper.worker.run(lambda: None)
        with open_history(self.home) as database:
            return database.alarms()
