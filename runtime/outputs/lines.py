"""One line an event, for people or for programs."""

import sys

import msgspec

from runtime.events import Event, Notice


def write_text(event: Event) -> None:
    sys.stdout.write(printable(str(event)) + "\n")


def write_json(event: Event) -> None:
    if isinstance(event, Notice):  # it is meant for a person, and stdout may be going to a program
        print(printable(str(event)), file=sys.stderr)
    sys.stdout.write(msgspec.json.encode(event).decode() + "\n")


def printable(text: str) -> str:
    """A label or a device's name must not steer the terminal, or forge a line."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
