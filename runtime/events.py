"""The events that watching reports. `--json` writes them as they are, and `str` gives the line for people."""

from msgspec import Struct

from runtime.profiling.timing import Latency

UNFAMILIAR, UNVALIDATED, SILENT = "unfamiliar", "unvalidated", "silent"


class Event(Struct, tag_field="event", tag=str.lower):
    """The base of all events. In JSON, the key `event` names the kind."""


class Verdict(Event, tag="window"):
    """The model's answer on one window. `start` counts the source's samples from 0."""

    source: str
    start: int
    label: str
    probabilities: dict[str, float]
    latency_us: float
    simulated: bool

    def describe(self) -> str:
        """Return the label, with its probability if it is one of the model's classes."""
        return f"{self.label} {self.probabilities[self.label]:.0%}" if self.label in self.probabilities else self.label

    def __str__(self) -> str:
        note = "  (simulated)" if self.simulated else ""
        return f"{self.source}  {self.start:>9}  {self.describe():<20} {self.latency_us:7.0f} µs{note}"


class Gap(Event):
    """Samples were lost or could not be used."""

    source: str
    start: int
    reason: str
    lost: int | None = None

    def __str__(self) -> str:
        return f"{self.source}  {self.start:>9}  gap: {self.reason}" + (f" ({self.lost} lost)" if self.lost else "")


class Alarm(Event):
    """The start of an incident."""

    source: str
    start: int
    reason: str  # A hostile class, "unfamiliar" or "silent".
    explanation: str
    recording: str | None = None

    def __str__(self) -> str:
        saved = f" (saved as {self.recording})" if self.recording else ""
        return f"{self.source}  {self.start:>9}  ALARM {self.reason}: {self.explanation}{saved}"


class Clear(Event):
    """The end of an incident."""

    source: str
    start: int
    reason: str  # The reason of the alarm that has ended.

    def __str__(self) -> str:
        return f"{self.source}  {self.start:>9}  clear: no longer {self.reason}"


class Notice(Event):
    """Tells why a source gets no verdicts, and how to get some."""

    source: str
    message: str

    def __str__(self) -> str:
        return f"{self.source}: {self.message}"


class Timing(Event):
    """Stands in for verdicts on a source that the model cannot read."""

    source: str
    rate_hz: float
    level: float | None
    unit: str | None
    latency_us: float
    windows_per_s: float

    def __str__(self) -> str:
        level = "unknown" if self.level is None else f"{self.level:.4g} {self.unit or ''}".strip()
        return (
            f"{self.source}  timing only, no verdict: rate {self.rate_hz:.3g} Hz, level {level}; "
            f"latency {self.latency_us:g} µs, throughput {self.windows_per_s:,.0f} windows/s"
        )


class Summary(Event):
    """The totals, reported once at the end."""

    model: str
    engine: str
    simulated: bool
    windows: int
    counts: dict[str, int]
    gaps: int
    alarms: int
    latency: Latency | None

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {label}" for label, count in self.counts.items()) or "no verdicts"
        note = "; the model is simulated" if self.simulated else ""
        totals = f"{self.windows} windows ({counts}), {self.gaps} gaps, {self.alarms} alarms"
        return f"{totals}; {self.latency or 'nothing was timed'}; {self.engine}{note}"
