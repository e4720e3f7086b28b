"""The history's SQLite file. A guard, its page and other commands may all have it open at once."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import product
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from firmware_bridge import UserError

FILE, FORMAT = "history.sqlite", 1
NORMAL, ATTACK, UNREVIEWED = REVIEWS = ("normal", "attack", "none")
MINUTE, HOUR, DAY = 60, 3600, 86_400
KEPT_SECONDS = {MINUTE: 2 * DAY, HOUR: 400 * DAY}  # For each step of the timeline.
MAX_UNSENT = 10_000
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS alarms (
    id INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT NOT NULL, time REAL NOT NULL, reason TEXT NOT NULL,
    explanation TEXT NOT NULL, model TEXT, cleared REAL, label TEXT, review TEXT NOT NULL DEFAULT '{UNREVIEWED}',
    recording TEXT, bytes INTEGER NOT NULL, lead_in_s REAL, normal TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS by_review ON alarms (review != '{UNREVIEWED}', id DESC);
CREATE INDEX IF NOT EXISTS by_device ON alarms (device, review);
CREATE INDEX IF NOT EXISTS with_samples ON alarms (bytes) WHERE bytes > 0;
CREATE TABLE IF NOT EXISTS devices (name TEXT PRIMARY KEY, port TEXT NOT NULL, model BLOB);
CREATE TABLE IF NOT EXISTS timeline (
    device TEXT, step INTEGER, time INTEGER, low REAL, high REAL, evidence REAL, state INTEGER,
    PRIMARY KEY (device, step, time)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unsent (key INTEGER PRIMARY KEY, device TEXT NOT NULL, payload BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
"""


class AlarmRow(Struct, eq=False):
    """One alarm. Times are Unix time, and `recording` is relative to the history's folder if it lies in that."""

    id: int | None
    device: str
    time: float
    reason: str
    explanation: str
    model: str | None  # The digest of the file that raised it.
    cleared: float | None = None
    label: str | None = None  # What all its windows say together.
    review: str = UNREVIEWED
    recording: str | None = None
    bytes: int = 0
    lead_in_s: float | None = None  # The time in the recording at which it was raised.
    normal: list[tuple[float, float]] = []  # The range of each normal level, at that time.


class Point(NamedTuple):
    """A stretch of a timeline: the level's range, the most evidence as a share of the threshold, the worst state."""

    time: float
    low: float | None
    high: float | None
    evidence: float
    state: int  # An index into `timeline.BY_SEVERITY`.


class Database:
    """One connection, inside one transaction."""

    def __init__(self, connection: sqlite3.Connection, home: Path) -> None:
        self._execute, self._home = connection.execute, home

    def save_alarm(self, row: AlarmRow) -> None:
        """Insert `row` and give it its id, or else update all of it but the review, which is the user's."""
        values = msgspec.structs.asdict(row) | {"normal": msgspec.json.encode(row.normal).decode()}
        changes = ", ".join(f"{name} = :{name}" for name in ("cleared", "label", "recording", "bytes", "lead_in_s"))
        statement = f"INSERT INTO alarms ({', '.join(values)}) VALUES (:{', :'.join(values)})"
        cursor = self._execute(f"{statement} ON CONFLICT (id) DO UPDATE SET {changes}", values)
        row.id = row.id or cursor.lastrowid

    def alarm(self, number: int) -> AlarmRow:
        """Return the alarm with this id."""
        if not (found := self._alarms("id = ?", min(number, 2**62))):
            raise UserError(f"there is no alarm {number}; `powerrt alarms` lists them")
        return found[0]

    def alarms(self, device: str | None = None) -> list[AlarmRow]:
        """Return all alarms, or those of one device, oldest first."""
        return self._alarms("coalesce(?, device) = device ORDER BY id", device)

    def queue(self, device: str | None, count: int, offset: int = 0) -> list[AlarmRow]:
        """Return a page of the alarms, with the unreviewed ones first, and otherwise the newest."""
        order = f"ORDER BY review != '{UNREVIEWED}', id DESC LIMIT ? OFFSET ?"
        return self._alarms(f"coalesce(?, device) = device {order}", device, count, offset)

    def counts(self, device: str | None) -> dict[str, int]:
        """Count all alarms, or those of one device, by review."""
        condition = "device = ?" if device else "? IS NULL"
        return dict(
            self._execute(f"SELECT review, count(*) FROM alarms WHERE {condition} GROUP BY 1", (device or None,))
        )

    def open_alarms(self, device: str) -> list[AlarmRow]:
        """Return the alarms of `device` that have not cleared."""
        return self._alarms("device = ? AND cleared IS NULL ORDER BY id", device)

    def review(self, number: int, review: str) -> AlarmRow:
        """Set the review of an alarm, whatever it was."""
        if review not in REVIEWS:
            raise UserError(f"no review {review!r}; choose from {', '.join(REVIEWS)}")
        self._execute("UPDATE alarms SET review = ? WHERE id = ?", (review, self.alarm(number).id))
        return self.alarm(number)

    def limit_samples(self, max_bytes: float) -> bool:
        """Delete recordings of closed, unreviewed alarms, oldest first, until the rest fit. Tell whether they do.

        Reviewed ones always stay, since every later update learns from them or is checked by them.
        """
        (total,) = self._execute("SELECT total(bytes) FROM alarms WHERE bytes > 0").fetchone()
        order = f"bytes > 0 AND cleared IS NOT NULL AND review = '{UNREVIEWED}' ORDER BY id LIMIT 1"
        while total > max_bytes and (rows := self._alarms(order)):
            (self._home / str(rows[0].recording)).unlink(missing_ok=True)
            self._execute("UPDATE alarms SET recording = NULL, bytes = 0 WHERE id = ?", (rows[0].id,))
            total -= rows[0].bytes
        return total <= max_bytes

    def note_device(self, name: str, port: str, model: Path | None) -> None:
        """Note a device's port, and the model file that it was given or has learnt, before any update."""
        self._execute("REPLACE INTO devices VALUES (?, ?, ?)", (name, port, model and bytes(model)))

    def models(self) -> dict[str, Path | None]:
        """Return those files by device, with None for a device that has none."""
        rows = self._execute("SELECT name, model FROM devices")
        return {name: model and self._home / os.fsdecode(model) for name, model in rows}

    def ports(self) -> dict[str, str]:
        """Return the port on which each device was last guarded."""
        return dict(self._execute("SELECT name, port FROM devices"))

    def rename(self, old: str, new: str) -> None:
        """Give a device's whole history to a new name."""
        for table, column in ("alarms", "device"), ("timeline", "device"), ("unsent", "device"), ("devices", "name"):
            self._execute(f"UPDATE OR REPLACE {table} SET {column} = ? WHERE {column} = ?", (new, old))

    def forget(self, name: str, now: float) -> None:
        """Close the open alarms of a device that is no longer guarded, and stop listing it. Its alarms stay."""
        self._execute("UPDATE alarms SET cleared = ? WHERE device = ? AND cleared IS NULL", (now, name))
        self._execute("DELETE FROM unsent WHERE device = ?", (name,))
        self._execute("DELETE FROM devices WHERE name = ?", (name,))

    def add_points(self, points: Iterable[tuple[str, Point]]) -> None:
        """Merge each device's point into both steps of its timeline, and drop what has grown too old."""
        merge = ", ".join(
            f"{name} = coalesce({pick}({name}, excluded.{name}), {name}, excluded.{name})"
            for name, pick in {"low": "min", "high": "max", "evidence": "max", "state": "max"}.items()
        )
        for (device, (time, *rest)), (step, kept) in product(points, KEPT_SECONDS.items()):
            values = device, step, time // step * step, *rest
            self._execute(
                f"INSERT INTO timeline VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET {merge}", values
            )
            self._execute(
                "DELETE FROM timeline WHERE device = ? AND step = ? AND time < ?", (device, step, time - kept)
            )

    def timeline(self, device: str, since: float, width: int) -> list[Point]:
        """Return the points of a device from the time `since` on, each `width` seconds long."""
        columns = "time / :width * :width AS start, min(low), max(high), max(evidence), max(state)"
        rows = (
            f"SELECT {columns} FROM timeline WHERE device = :device AND step = :step AND time >= :since GROUP BY start"
        )
        values = {"device": device, "step": HOUR if width >= HOUR else MINUTE, "since": since, "width": width}
        return [Point(*row) for row in self._execute(rows, values)]

    def add_unsent(self, key: int, device: str, payload: bytes) -> None:
        """Keep an event until `remove_unsent`. Keys grow with time, and past a limit the oldest events go."""
        self._execute("REPLACE INTO unsent VALUES (?, ?, ?)", (key, device, payload))
        oldest = "SELECT key FROM unsent ORDER BY key DESC LIMIT 1 OFFSET ?"
        self._execute(f"DELETE FROM unsent WHERE key <= ({oldest})", (MAX_UNSENT,))

    def remove_unsent(self, key: int) -> None:
        """Forget an event that has been delivered."""
        self._execute("DELETE FROM unsent WHERE key = ?", (key,))

    def unsent(self) -> list[tuple[int, str, bytes]]:
        """Return the key, the device and the payload of each event that is still owed, oldest first."""
        return self._execute("SELECT * FROM unsent ORDER BY key").fetchall()

    def _alarms(self, condition: str, *values: object) -> list[AlarmRow]:
        rows = self._execute(f"SELECT {', '.join(AlarmRow.__struct_fields__)} FROM alarms WHERE {condition}", values)
        return [AlarmRow(*row[:-1], normal=msgspec.json.decode(row[-1])) for row in rows]  # type: ignore[misc]


@contextmanager
def open_history(home: Path, create: bool = False) -> Iterator[Database]:
    """Open the history in the folder `home`. What is changed is saved whole at the end, or not at all."""
    path = home / FILE
    if not (create or path.exists()):
        raise UserError(f"there is no {path}; run this where powerrt guards, or name its file with --config")
    try:
        with closing(sqlite3.connect(path, timeout=10)) as connection, connection:
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UserError(f"{path} has format {version} and this powerrt reads up to {FORMAT}; upgrade powerrt")
            if not version:
                connection.executescript(SCHEMA)
            yield Database(connection, home)
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be used ({error}); free some space, or move it away if it is damaged") from None


def relative_to(home: Path, path: Path) -> Path:
    """Return `path` as the history stores it: from `home` if it lies there, so that the folder can be moved."""
    home, path = home.absolute(), path.absolute()
    return path.relative_to(home) if path.is_relative_to(home) else path
