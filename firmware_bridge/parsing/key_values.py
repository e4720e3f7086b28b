"""The named values in one line of text: JSON, as Tasmota and Shelly send it, or `name: value unit`."""

import math
import re
from collections.abc import Iterator

import msgspec

from firmware_bridge.parsing.column_names import unit_in

# Arduino prints ovf for a float that is out of range.
NUMBER = r"[-+]?(?:(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|(?-i:ovf))"
UNIT = r"[a-zµμ%°]{1,5}"
QUANTITY = re.compile(rf"\s*({NUMBER})\s*({UNIT})?\s*", re.IGNORECASE)
PAIR = re.compile(
    rf"(?<![\w.])([a-z][\w ()\[\].µμ]{{0,40}}?)\s*[:=]\s*({NUMBER}(?: *{UNIT}(?! *[:=]))?)(?=[\s,;|]|$)", re.IGNORECASE
)
# Fields of Tasmota and Shelly, whose units are fixed by their makers.
PLUG_UNITS = {"ENERGY.Power": "W", "ENERGY.Current": "A", "apower": "W"}
RELAY_STATES = re.compile(r"Status\.Power|(StatusSTS\.)?POWER\d*")


def parse_fields(line: str) -> dict[str, str]:
    """Name to value; the value keeps any unit after it. Nested JSON gets dotted names."""
    if "{" not in line:
        return {" ".join(name.split()): value for name, value in PAIR.findall(line)}
    try:
        return dict(_flatten(msgspec.json.decode(line[line.index("{") :]), ""))
    except (msgspec.DecodeError, RecursionError):
        return {}


def only_fields(line: str) -> bool:
    """Whether `line` is data throughout. A boot message such as `load:0x3fff0030,len:1184` is not."""
    return "{" in line or not PAIR.sub("", line).strip(" \t\r\n,;|>")


def quantity(text: str) -> tuple[float, str | None]:
    """ "4.5 mW" gives (4.5, "mW"). Anything unreadable gives NaN."""
    if not (match := QUANTITY.fullmatch(text)):
        return math.nan, None
    value = math.nan if match[1].endswith("ovf") else float(match[1].replace(",", "."))
    return value, unit_in(match[2] or "")


def _flatten(value: object, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(inner, f"{name}.{key}" if name else str(key))
    elif not (RELAY_STATES.fullmatch(name) and (name == "Status.Power" or isinstance(value, str))):
        unit = next((unit for end, unit in PLUG_UNITS.items() if name.rstrip(".0123456789").endswith(end)), "")
        yield name, f"{'nan' if value is None else value} {unit}".rstrip()
