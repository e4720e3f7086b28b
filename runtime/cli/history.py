"""`powerrt alarms`, `powerrt review`, `powerrt update` and `powerrt forget`."""

import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Option

from firmware_bridge import UserError
from firmware_bridge.cli import Json
from firmware_bridge.text import printable, valid_unicode
from runtime.cli.options import ConfigFile
from runtime.events import local_time
from runtime.guard.folder import DeviceFolder
from runtime.guard.training import known_model, original_model, update_model
from runtime.history.database import AlarmRow, open_history


def alarms_command(
    device: Annotated[str | None, Option(metavar="NAME", help="Only this device's.")] = None,
    config: ConfigFile = None,
    json: Json = False,
) -> None:
    """List the alarms, oldest first: id, device, time, reason, review, length and explanation."""
    with open_history(home := _home(config)) as database:
        rows, known = database.alarms(device), database.models()
    if device and not (rows or device in known):
        raise UserError(f"no device is called {device!r}; choose from {', '.join(known)}")
    for row in rows:
        row.recording = row.recording and valid_unicode(home / row.recording)
        print(msgspec.json.encode(row).decode() if json else _line(row))
    if not rows:
        print("There has been no alarm.", file=sys.stderr)


def review_command(
    number: Annotated[int, Argument(metavar="ID", min=1, help="From `powerrt alarms`.")],
    review: Annotated[str, Argument(metavar="normal|attack|none")],
    config: ConfigFile = None,
) -> None:
    """Say what an alarm really was. `powerrt update` then learns from it."""
    with open_history(_home(config)) as database:
        row = database.review(number, review)
    print(_line(row))
    if row.recording:
        print(printable(f"To apply the reviews, run: powerrt update {shlex.quote(row.device)}"), file=sys.stderr)


def update_command(
    device: Annotated[str, Argument(help="Its name, or its port.")],
    undo: Annotated[bool, Option("--undo", help="Go back to the model before the last update.")] = False,
    config: ConfigFile = None,
) -> None:
    """Fit a device's model again with its reviewed alarms. A running powerrt swaps it in."""
    original = original_model(home := _home(config), device)
    if undo:
        print(printable(f"{device} goes back to {DeviceFolder(home, device).undo(original)}"))
    else:
        print(printable(f"Fitting the model of {device} again"), file=sys.stderr)
        print(printable(f"{device}: {update_model(home, device, original)}"))


def forget_command(device: Annotated[str, Argument(help="Its name, or its port.")], config: ConfigFile = None) -> None:
    """Close the open alarms of a device that is no longer guarded. Its alarms and its folder stay."""
    with open_history(_home(config)) as database:
        known_model(database, device)
        database.forget(device, time.time())
    print(printable(f"{device} is forgotten"))


def _home(config: Path | None) -> Path:
    if config and not config.is_file():
        raise UserError(f"there is no file {config}; check --config")
    return config.parent if config else Path()


def _line(row: AlarmRow) -> str:
    length = "open" if row.cleared is None else f"{row.cleared - row.time:.0f} s"
    fields = row.id, row.device, local_time(row.time), row.label or row.reason, row.review, length, row.explanation
    is_gone = row.lead_in_s is not None and not row.recording
    return printable("  ".join(map(str, fields)) + (" (its samples are gone)" if is_gone else ""))
