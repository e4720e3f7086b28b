"""Writes one line per event, for people or for programs."""

import sys

import msgspec

from runtime.events import Event, Notice


def write_text(event: Event) -> None:
    """Write `event` to stdout as a line of text."""
    sys.stdout.write(printable(str(event)) + "\n")


def write_json(event: Event) -> None:
    """Write `event` to stdout as a line of JSON."""
    if isinstance(event, Notice):  # It is meant for a person, and stdout may be going to a program.
        print(printable(str(event)), file=sys.stderr)
    sys.stdout.write(msgspec.json.encode(event).decode() + "\n")


def printable(text: str) -> str:
    """Escape control characters, so that a label or a device's name cannot steer the terminal or forge a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
