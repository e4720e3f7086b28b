"""Parses the named values in one line of text: JSON, as Tasmota and Shelly send it, or `name: value unit`."""

import math
import re
from collections.abc import Iterator

import msgspec

from firmware_bridge.parsing.column_names import unit_in

NUMBER = r"[-+]?(?:(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|(?-i:ovf))"  # Arduino prints ovf on overflow.
UNIT = r"[a-zµμ%°]{1,5}"
QUANTITY = re.compile(rf"\s*({NUMBER})\s*({UNIT})?\s*", re.IGNORECASE)
NAME = r"(?<![\w.])[a-z][\w ()\[\].µμ]{0,40}?"
PAIR = re.compile(rf"({NAME})\s*[:=]\s*({NUMBER}(?: *{UNIT}(?! *[:=]))?)(?=[\s,;|]|$)", re.IGNORECASE)
PLUG_UNITS = {"ENERGY.Power": "W", "ENERGY.Current": "A", "apower": "W"}  # Tasmota and Shelly never send these units.
RELAY_STATES = re.compile(r"Status\.Power|(StatusSTS\.)?POWER\d*")


def parse_fields(line: str) -> dict[str, str]:
    """Return each field's value by name, as text that keeps any unit. Nested JSON gets dotted names."""
    if "{" not in line:
        return {" ".join(name.split()): value for name, value in PAIR.findall(line)}
    try:
        return dict(_flatten(msgspec.json.decode(line[line.index("{") :]), ""))
    except (msgspec.DecodeError, RecursionError):
        return {}


def only_fields(line: str) -> bool:
    """Tell whether `line` holds only data, unlike a boot message such as `load:0x3fff0030,len:1184`."""
    return "{" in line or not PAIR.sub("", line).strip(" \t\r\n,;|>")


def quantity(text: str) -> tuple[float, str | None]:
    """Parse a number and its unit: "4.5 mW" gives (4.5, "mW"). Unreadable text gives NaN."""
    if not (match := QUANTITY.fullmatch(text)):
        return math.nan, None
    value = math.nan if match[1].endswith("ovf") else float(match[1].replace(",", "."))
    return value, unit_in(match[2] or "")


def _flatten(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Yield (dotted name, value) for each JSON leaf, except a relay's state, which Tasmota also calls power."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(inner, f"{name}.{key}" if name else str(key))
    elif not (RELAY_STATES.fullmatch(name) and (name == "Status.Power" or isinstance(value, str))):
        unit = next((unit for end, unit in PLUG_UNITS.items() if name.rstrip(".0123456789").endswith(end)), "")
        yield name, f"{'nan' if value is None else value} {unit}".rstrip()
