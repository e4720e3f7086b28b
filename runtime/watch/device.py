"""A watched device, whose state every output reads: learning, guarded, in alarm or blind."""

import time

from firmware_bridge import stream
from runtime.events import BLIND, LEARNING, SILENT, Alarm, Clear, DeviceEvent, Gap, Verdict
from runtime.model import Model

SILENT_SECONDS = 180  # With no model there is no window to go by, and the port reports most outages sooner.


class Device:
    """A device that has no model, because it is still learning or its model has failed. `DeviceState` has one.

    Each method lists the events of one step, so that each event can show the state after that step.
    """

    model: Model | None = None

    def __init__(self, source: str, name: str | None = None) -> None:
        self.source, self.name = source, name or source
        self.block: stream.Block | None = None  # The latest one.
        self.received = self.lost = self.gaps = 0
        self.down = False
        self.activity = ""  # What is being done for it, such as learning.
        self.alarm: Alarm | None = None  # The open alarm for an attack.
        self._blind: dict[str, Alarm] = {}  # The open alarms for not being able to judge, by reason.
        self._usable_time = time.monotonic()

    @property
    def state(self) -> str:
        """One of `events.STATES`."""
        return BLIND if self._blind else LEARNING

    @property
    def verdict(self) -> Verdict | None:
        """The latest verdict, unless the source cannot be judged at present."""
        return None

    @property
    def open_alarms(self) -> list[Alarm]:
        """The alarms that have not cleared."""
        return [alarm for alarm in (self.alarm, *self._blind.values()) if alarm]

    @property
    def reasons(self) -> list[str]:
        """The best name for each open alarm."""
        return [alarm.reason for alarm in self.open_alarms]

    def restore(self, alarm: Alarm) -> None:
        """Take over an alarm that was open before this object was made."""
        if alarm.reason in (SILENT, BLIND):
            self._blind[alarm.reason] = alarm
        else:
            self.alarm = alarm

    def interrupt(self, gap: stream.Gap) -> list[DeviceEvent]:
        """Take a gap in the source's samples."""
        self.gaps, self.lost, self.down = self.gaps + 1, self.lost + (gap.lost or 0), gap.down
        event = Gap(self.source, self.received, gap.reason, gap.lost)
        return [event, *(self.set_blind(SILENT, gap.reason, self.received) if gap.down else [])]

    def receive(self, block: stream.Block) -> tuple[list[DeviceEvent], list]:
        """Take a block of samples. Return its first events, and its windows, of which there are none yet."""
        self.block, self.down, self._usable_time = block, False, time.monotonic()
        start, self.received = self.received, self.received + len(block.samples)
        return self.set_blind(SILENT, None, start), []

    def check_clock(self, now: float) -> list[DeviceEvent]:
        """Raise an alarm if the source has given nothing for too long."""
        seconds = now - self._usable_time
        return self.set_blind(SILENT, f"no data for {seconds:.0f} s", self.received) if seconds > SILENT_SECONDS else []

    def set_blind(self, reason: str, cause: str | None, start: int) -> list[DeviceEvent]:
        """Raise the alarm with this reason if there is a `cause`, and otherwise clear it."""
        if not cause:
            return [Clear(self.source, start, reason)] if self._blind.pop(reason, None) else []
        if reason in self._blind:
            return []
        self._blind[reason] = Alarm(self.source, start, reason, cause)
        return [self._blind[reason]]
