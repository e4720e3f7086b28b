"""The live view in a terminal: a row for each plug, with alarms and notices scrolling above."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from runtime.events import Alarm, Clear, Event, Gap, Summary, Timing, Verdict
from runtime.outputs import Send
from runtime.outputs.lines import printable
from runtime.watch import Watch
from runtime.watch.device_state import DeviceState

BARS = "▁▂▃▄▅▆▇"
TRACE_POINTS, OTHER_COLUMNS = 40, 92
RATE_SECONDS = 10  # over which arrivals are counted
STYLES = {Alarm: "bold red", Clear: "green", Gap: "yellow"}


@contextmanager
def live_view(watch: Watch) -> Iterator[Send]:
    console = Console(highlight=False)
    view = _View(watch, min(max(console.width - OTHER_COLUMNS, 6), TRACE_POINTS))

    def send(event: Event) -> None:
        if isinstance(event, Summary):
            live.stop()
        if not isinstance(event, Verdict | Timing):
            console.print(Text(printable(str(event)), STYLES.get(type(event), "")))

    with Live(console=console, get_renderable=view.render, refresh_per_second=2) as live:
        yield send


class _View:
    def __init__(self, watch: Watch, points: int) -> None:
        self._watch, self._points = watch, points
        self._history: dict[str, deque[tuple[float, int, float]]] = {}  # time, samples so far, level

    def render(self) -> Group:
        table = Table(
            "Plug",
            "Trace",
            "Level",
            "Verdict",
            "Alarm",
            "Rate",
            "Lost",
            "Latency",
            box=box.SIMPLE_HEAD,
            collapse_padding=True,
        )
        for plug in list(self._watch.plugs.values()):
            table.add_row(*self._row(plug))
        footer = f"{self._watch.timer.latency() or 'waiting for the first window'}"
        return Group(
            table, Text(f"  {footer}" + "; simulated model" * self._watch.model.card.trained_on.simulated, "dim")
        )

    def _row(self, plug: DeviceState) -> list[Text]:
        history = self._history.setdefault(plug.name, deque(maxlen=TRACE_POINTS))
        if plug.block and (not history or history[-1][1] != plug.received):
            finite = plug.block.samples[np.isfinite(plug.block.samples)]
            if len(finite):
                history.append((plug.arrived, plug.received, float(finite.mean())))
        levels = [level for _, _, level in history]
        since = [entry for entry in history if entry[0] >= history[-1][0] - RATE_SECONDS]
        if plug.down or not plug.block:
            rate_hz = 0.0
        elif since and since[-1][0] - since[0][0] > RATE_SECONDS / 2:
            rate_hz = (since[-1][1] - since[0][1]) / (since[-1][0] - since[0][0])
        else:
            rate_hz = plug.block.rate_hz
        reason = "silent" if plug.silent else plug.alarm and plug.alarm.reason
        return [
            Text(printable(plug.name)),
            Text(_trace(levels[-self._points :]), "red" if reason else "cyan", no_wrap=True),
            Text(f"{levels[-1]:.4g} {plug.block.unit or ''}" if levels and plug.block else ""),
            _verdict(plug),
            Text(printable(reason), "bold red") if reason else Text("none", "green"),
            Text(f"{float(f'{rate_hz:.2g}'):g} Hz"),
            Text(f"{plug.lost} in {plug.gaps} gaps" if plug.gaps else "0"),
            Text(f"{plug.verdict.latency_us:.0f} µs" if plug.verdict else ""),
        ]


def _verdict(plug: DeviceState) -> Text:
    if not plug.verdict:
        return Text("timing only" if plug.mismatch else "none yet", "dim")
    label = plug.verdict.label
    style = "red" if label in plug.card.hostile else "green" if label in plug.card.classes else "yellow"
    return Text(printable(plug.verdict.describe()), style)


def _trace(levels: list[float]) -> str:
    low, high = min(levels, default=0), max(levels, default=0)
    span = max(high - low, abs(high) / 10) or 1  # so that noise on a steady level looks steady
    return "".join(BARS[round((level - low) / span * (len(BARS) - 1))] for level in levels)
