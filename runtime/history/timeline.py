"""Sums up each device's level, evidence and state, every two seconds in memory and every minute for the database."""

from collections import deque

from firmware_bridge import stream
from runtime.events import ALARM, BLIND, GUARDED, LEARNING
from runtime.history.database import MINUTE, Point
from runtime.watch.device import Device

BY_SEVERITY = (GUARDED, LEARNING, BLIND, ALARM)
RECENT_STEP, RECENT_SECONDS = 2, 900


class Timeline:
    """The timeline of one device."""

    def __init__(self) -> None:
        self.recent: deque[Point] = deque(maxlen=RECENT_SECONDS // RECENT_STEP)
        self.minute: Point | None = None  # The one that is under way.

    def restore(self, minutes: list[Point], now: float) -> None:
        """Show the stored `minutes` from before a restart among the recent points."""
        steps = (each._replace(time=each.time + second) for each in minutes for second in range(0, MINUTE, RECENT_STEP))
        self.recent.extend(each for each in steps if each.time <= now - RECENT_STEP)

    def add(self, now: float, device: Device, blocks: list[stream.Block]) -> Point | None:
        """Note the device as it is after `blocks`. Return the minute before this one, if that has just ended."""
        levels, verdict = [level for block in blocks if (level := block.level) is not None], device.verdict
        evidence = min(verdict.evidence / verdict.threshold, 1) if verdict else 0
        point = Point(
            now, min(levels, default=None), max(levels, default=None), evidence, BY_SEVERITY.index(device.state)
        )
        if self.recent and self.recent[-1].time == now // RECENT_STEP * RECENT_STEP:
            self.recent[-1] = _merged(self.recent[-1], point)
        else:
            self.recent.append(point._replace(time=now // RECENT_STEP * RECENT_STEP))
        if self.minute and self.minute.time // MINUTE == now // MINUTE:
            self.minute = _merged(self.minute, point)
            return None
        ended, self.minute = self.minute, point
        return ended


def _merged(first: Point, second: Point) -> Point:
    levels = [level for point in (first, second) for level in (point.low, point.high) if level is not None]
    evidence, state = max(first.evidence, second.evidence), max(first.state, second.state)
    return Point(first.time, min(levels, default=None), max(levels, default=None), evidence, state)
