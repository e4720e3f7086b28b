"""The events that watching reports. `--json` writes them as they are, and `str` gives the line for people."""

from abc import abstractmethod
from datetime import datetime
from functools import lru_cache

from msgspec import Struct

from runtime.profiling.timing import Latency

LEARNING, GUARDED, ALARM, BLIND = STATES = ("learning", "guarded", "alarm", "blind")
UNFAMILIAR, UNVALIDATED = "unfamiliar", "unvalidated"  # The labels of windows that get none of the model's classes.
SILENT = "silent"  # The reason of an alarm for a source that gives nothing to judge.


@lru_cache(1)
def local_time(seconds: float) -> str:
    """Write Unix time as the local date and time."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


class Event(Struct, tag_field="event", tag=str.lower, kw_only=True):
    """The base of all events. In JSON, the key `event` names the kind. Keywords come after a subclass's own fields."""

    time: float = 0.0  # Unix time.


class _OfDevice(Event, kw_only=True):
    device: str = ""  # Its name, which is its source unless it has one of its own.
    state: str = LEARNING


class DeviceEvent(_OfDevice):
    """An event of one source, with the state that its device is in after the event."""

    source: str

    def __str__(self) -> str:
        return f"{local_time(int(self.time))}  {self.device or self.source}  {self.describe()}  [{self.state}]"

    @abstractmethod
    def describe(self) -> str:
        """Return the line for people, without the source and the state."""


class Verdict(DeviceEvent, tag="window"):
    """The model's answer on one window. `start` counts the source's samples from 0."""

    start: int
    label: str
    probabilities: dict[str, float]
    latency_us: float
    simulated: bool
    evidence: float  # The device's sum after this window. An alarm is raised when it reaches the threshold.
    threshold: float

    def answer(self) -> str:
        """Return the label, with its probability if it is one of the model's classes."""
        return f"{self.label} {self.probabilities[self.label]:.0%}" if self.label in self.probabilities else self.label

    def describe(self) -> str:
        note = "  (simulated)" if self.simulated else ""
        evidence = f"evidence {self.evidence:4.1f} of {self.threshold:.1f}"
        return f"{self.start:>9}  {self.answer():<20} {self.latency_us:7.0f} µs{note}  {evidence}"


class Gap(DeviceEvent):
    """Samples were lost or could not be used."""

    start: int
    reason: str
    lost: int | None = None

    def describe(self) -> str:
        return f"{self.start:>9}  gap: {self.reason}" + (f" ({self.lost} lost)" if self.lost else "")


class Alarm(DeviceEvent):
    """The start of an incident."""

    start: int
    reason: str  # A hostile class, "unfamiliar", "silent" or "blind".
    explanation: str
    recording: str | None = None
    id: int | None = None  # Its number in the history.

    def describe(self) -> str:
        saved = f" (saved as {self.recording})" if self.recording else ""
        number = f"; alarm {self.id}" if self.id else ""
        return f"{self.start:>9}  ALARM {self.reason}: {self.explanation}{saved}{number}"


class Clear(DeviceEvent):
    """The end of an incident."""

    start: int
    reason: str  # The reason of the alarm that has ended.
    label: str | None = None  # What all the windows of an attack say together, which is surer than its first few.
    id: int | None = None

    def describe(self) -> str:
        renamed = f"; taken as a whole, it was {self.label}" if self.label not in (None, self.reason) else ""
        return f"{self.start:>9}  clear: no longer {self.reason}{renamed}"


class Notice(DeviceEvent):
    """Tells a person something, such as why a source gets no verdicts and how to get some."""

    message: str

    def describe(self) -> str:
        return self.message


class Progress(DeviceEvent):
    """Tells how far a device has got with learning."""

    recorded_s: float
    wanted_s: float

    def describe(self) -> str:
        return f"learning: {self.recorded_s / self.wanted_s:.0%} of {self.wanted_s:g} s recorded"


class Timing(DeviceEvent):
    """Stands in for verdicts on a source that the model cannot read."""

    rate_hz: float
    level: float | None
    unit: str | None
    latency_us: float
    windows_per_s: float

    def describe(self) -> str:
        level = "unknown" if self.level is None else f"{self.level:.4g} {self.unit or ''}".strip()
        return (
            f"timing only, no verdict: rate {self.rate_hz:.3g} Hz, level {level}; "
            f"latency {self.latency_us:g} µs, throughput {self.windows_per_s:,.0f} windows/s"
        )


class Summary(Event):
    """The totals, and each source's last state. It is reported once, at the end."""

    model: str
    engine: str
    simulated: bool
    windows: int
    counts: dict[str, int]
    gaps: int
    alarms: int
    latency: Latency | None
    states: dict[str, str]

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in self.counts.items()) or "no verdicts"
        note = "; the model is simulated" if self.simulated else ""
        totals = f"{self.windows} windows ({counts}), {self.gaps} gaps, {self.alarms} alarms"
        return f"{totals}; {self.latency or 'nothing was timed'}; {self.engine or 'no model'}{note}"
