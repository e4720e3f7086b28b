"""Draws the live view in a terminal: a row for each device, with alarms and notices scrolling above."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from firmware_bridge.text import printable
from runtime.events import ALARM, BLIND, GUARDED, LEARNING, Alarm, Clear, Event, Gap, Progress, Summary, Timing, Verdict
from runtime.outputs import Send
from runtime.watch import Watch
from runtime.watch.device import Device
from runtime.watch.device_state import DeviceState

COLUMNS = ("Plug", "Trace", "Level", "Verdict", "Evidence", "State", "Rate", "Lost", "Latency")
BARS = "▁▂▃▄▅▆▇"
TRACE_POINTS, OTHER_COLUMNS = 40, 112
RATE_SECONDS = 10  # The rate that is shown is counted over this long.
STATE_STYLES = {LEARNING: "yellow", GUARDED: "green", ALARM: "bold red", BLIND: "bold red"}
STYLES = {Alarm: "bold red", Clear: "green", Gap: "yellow"}


@contextmanager
def live_view(watch: Watch) -> Iterator[Send]:
    """Show the table until the context ends, and give the output that prints events above it."""
    console = Console(highlight=False)
    view = _View(watch, console.width)

    def send(event: Event) -> None:
        if isinstance(event, Summary):
            live.stop()
        if not isinstance(event, Verdict | Timing | Progress):
            console.print(Text(printable(str(event)), STYLES.get(type(event), "")))

    with Live(console=console, get_renderable=view.render, refresh_per_second=2) as live:
        yield send


class _Point(NamedTuple):
    time: float
    received: int
    level: float


class _View:
    def __init__(self, watch: Watch, width: int) -> None:
        self._watch, self._points = watch, min(max(width - OTHER_COLUMNS, 6), TRACE_POINTS)
        self._columns = COLUMNS[: -1 if width < OTHER_COLUMNS else None]  # The line below has the latency too.
        self._history: dict[str, deque[_Point]] = {}

    def render(self) -> Group:
        table = Table(
            *(Column(name, overflow="fold") for name in self._columns), box=box.SIMPLE_HEAD, collapse_padding=True
        )
        for device in list(self._watch.devices.values()):
            table.add_row(*self._row(device)[: len(self._columns)])
        note = "; simulated model" if any(model.card.trained_on.simulated for model in self._watch.models) else ""
        return Group(table, Text(f"  {self._watch.timer.latency() or 'waiting for the first window'}{note}", "dim"))

    def _row(self, device: Device) -> list[Text]:
        history, block = self._history.setdefault(device.name, deque(maxlen=TRACE_POINTS)), device.block
        if block and block.level is not None and not (history and history[-1].received == device.received):
            history.append(_Point(time.monotonic(), device.received, block.level))
        levels = [point.level for point in history]
        recent = [point for point in history if point.time >= history[-1].time - RATE_SECONDS]
        rate_hz = block.rate_hz if block and not device.down else 0.0
        if rate_hz and recent and recent[-1].time - recent[0].time > RATE_SECONDS / 2:
            rate_hz = (recent[-1].received - recent[0].received) / (recent[-1].time - recent[0].time)
        state = device.state
        reasons, verdict = ", ".join(reason for reason in device.reasons if reason != state), device.verdict
        return [
            Text(printable(device.name)),
            Text(_trace(levels[-self._points :]), "red" if state in (ALARM, BLIND) else "cyan", no_wrap=True),
            Text(f"{levels[-1]:.4g} {block.unit or ''}" if levels and block else ""),
            _verdict(device),
            Text(f"{verdict.evidence:.1f} of {verdict.threshold:.1f}" if verdict else ""),
            Text(printable(f"{state}: {reasons}" if reasons else state), STATE_STYLES[state]),
            Text(f"{float(f'{rate_hz:.2g}'):g} Hz"),
            Text(f"{device.lost} in {device.gaps} gaps" if device.gaps else "0"),
            Text(f"{verdict.latency_us:.0f} µs" if verdict else ""),
        ]


def _verdict(device: Device) -> Text:
    if not isinstance(device, DeviceState):
        return Text(printable(device.activity), "dim")
    if not (verdict := device.verdict):
        return Text("timing only" if device.input.mismatch else "none", "dim")
    label = verdict.label
    style = "red" if label in device.card.hostile else "green" if label in device.card.classes else "yellow"
    return Text(printable(verdict.answer()), style)


def _trace(levels: list[float]) -> str:
    low, high = min(levels, default=0), max(levels, default=0)
    span = max(high - low, abs(high) / 10) or 1  # Noise on a steady level should look steady.
    return "".join(BARS[round((level - low) / span * (len(BARS) - 1))] for level in levels)
