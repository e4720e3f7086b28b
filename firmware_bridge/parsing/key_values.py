"""Parses the named values in one line of text, from a port or a log: JSON, `name: value unit`, or tegrastats."""

import ast
import json
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from firmware_bridge.parsing.column_names import is_label, unit_in

NUMBER = r"[-+]?(?:(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|(?-i:ovf))"  # Arduino prints ovf on overflow.
UNIT = r"[a-zµμ%°?]{1,5}"
QUANTITY = re.compile(rf"\s*({NUMBER})\s*({UNIT})?\s*", re.IGNORECASE)
NAME = r"(?<![\w.])[a-z][\w ()\[\].µμ?]{0,40}?"
PAIR = re.compile(rf"({NAME})\s*[:=]\s*({NUMBER}(?: *{UNIT}(?! *[:=]))?)(?=[\s,;|]|$)", re.IGNORECASE)
TAG = re.compile(r"(\w+)=([a-z][\w.-]*)", re.IGNORECASE)

COLOUR = re.compile(r"(?:\x1b|\\033)\[[\d;]*m")
DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
STAMP = re.compile(
    rf"\[?(?<![\w:])((?:{DATE}[T ]|[A-Z][a-z]{{2}} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+(?=[\sZ\]:+-]))?"
    rf"(?:Z|[-+]\d\d:?\d\d)?|^[12]\d{{9}}(?:\.\d+)?(?= +[a-zA-Z]))\]?:?(?: ->)?"
)
INFLUX_STAMP = re.compile(r"(?<=[^\s:=]) ([12]\d{9}(?:\d{3}){0,3})\s*$")  # Its line protocol ends with Unix time.
ESPHOME_PREFIX = re.compile(r"^\[[A-Z]{1,2}\](?:\[[^\]]*\])+: *(?:Got )?")
ESPHOME_STATE = re.compile(rf"'(.+)'(?:: Sending state| >>) ({NUMBER}(?: (?!with){UNIT})?)(?: .*)?", re.IGNORECASE)
TEGRASTATS = re.compile(r"RAM \d+/\d+MB")
RAIL = re.compile(r"(\w+) (\d+)(?:mW)?(?:/\d+(?:mW)?)+(?!\S)")  # The first figure is the present one, always in mW.
# Zigbee2MQTT logs a message in the first form, and Tasmota and mosquitto_sub in the second.
MESSAGE = re.compile(
    r"topic '([^']+)', payload '(.*)'|(?<!\S)([a-zA-Z][^\s{]*/[^\s{]+) (?:= )?(.+?)(?: \(retained\))?$"
)

# These plugs never send their units. Zigbee2MQTT's messages are known by their link quality.
PLUG_UNITS = {"ENERGY.Power": "W", "ENERGY.Current": "A", "apower": "W", "act_power": "W"}
ZIGBEE_UNITS = {"power": "W", "current": "A"}
SHELLY_POWER = re.compile(r"shellies/.*/power")
RELAY_STATES = re.compile(r"Status\.Power|(StatusSTS\.)?POWER\d*")

Fields = dict[str, str]


class Line(NamedTuple):
    """A line's `text` may follow a logger's timestamp and an MQTT topic. Each is empty if it is not there."""

    stamp: str
    topic: str
    text: str


def split_line(line: str) -> Line:
    """Take off what consoles and loggers put around the data."""
    line, stamp = COLOUR.sub("", line), ""
    if match := STAMP.search(line.partition("{")[0], 0, 80):
        stamp, line = match[1], line[: match.start()] + line[match.end() :]
    elif "=" in line and (match := INFLUX_STAMP.search(line)):
        stamp, line = match[1], line[: match.start()]
    line = ESPHOME_PREFIX.sub("", line.strip())
    if "/" in line.partition("{")[0] and (match := MESSAGE.search(line)):
        topic, payload = match[1] or match[3], match[2] or match[4] or ""
        if match[1] or payload.startswith("{") or " " not in payload:
            return Line(stamp, topic, payload)
    return Line(stamp, "", line)


def parse_fields(line: str | Line) -> Fields:
    """Return each field's value by name, as text that keeps any unit. Nested JSON gets dotted names."""
    _, topic, text = split_line(line) if isinstance(line, str) else line
    if "{" in text:
        fields = _object_fields(text[text.index("{") : text.rfind("}") + 1])
    elif topic:
        fields = {topic: f"{text} W" if SHELLY_POWER.fullmatch(topic) else text} if QUANTITY.fullmatch(text) else {}
    elif TEGRASTATS.search(text):
        fields = {name: f"{value} mW" for name, value in RAIL.findall(text)}
    elif match := ESPHOME_STATE.fullmatch(text):
        fields = {match[1]: match[2]}
    else:
        fields = {" ".join(name.split()): value for name, value in PAIR.findall(text)}
        fields = dict(TAG.findall(text)) | fields if fields else {}
    return {"topic": topic} | fields if topic and fields else fields


def only_fields(line: str | Line) -> bool:
    """Tell whether `line` holds only data, unlike a boot message such as `load:0x3fff0030,len:1184`."""
    _, topic, text = split_line(line) if isinstance(line, str) else line
    is_known_form = topic or "{" in text or TEGRASTATS.search(text) or ESPHOME_STATE.fullmatch(text)
    return bool(is_known_form) or not TAG.sub("", PAIR.sub("", text)).strip(" \t\r\n,;|>")


def with_units(fields: Fields) -> dict[str, str]:
    """Return the names of the numeric fields, keyed by the name and the unit of the value: {"P mW": "P"}."""
    quantities = ((name, QUANTITY.fullmatch(value)) for name, value in fields.items())
    return {f"{name} {match[2] or ''}".strip(): name for name, match in quantities if match}


def quantity(text: str) -> tuple[float, str | None]:
    """Parse a number and its unit: "4.5 mW" gives (4.5, "mW"). Unreadable text gives NaN."""
    if not (match := QUANTITY.fullmatch(text)):
        return math.nan, None
    value = math.nan if match[1].lower().endswith("ovf") else float(match[1].replace(",", "."))
    return value, unit_in(match[2] or "")


def _object_fields(text: str) -> Fields:
    """Parse JSON, or a dictionary as Python prints it."""
    try:
        fields = dict(_flatten(ast.literal_eval(text) if text.startswith("{'") else json.loads(text), ""))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return {}
    if "linkquality" in fields:
        fields |= {name: f"{fields[name]} {unit}" for name, unit in ZIGBEE_UNITS.items() if name in fields}
    return fields


def _flatten(value: object, name: str) -> Iterator[tuple[str, str]]:
    """Yield (dotted name, value) for each JSON leaf, except a relay's state, which Tasmota also calls power."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(inner, f"{name}.{key}" if name else str(key))
    elif not (RELAY_STATES.fullmatch(name) and (name == "Status.Power" or isinstance(value, str))):
        unit = next((unit for end, unit in PLUG_UNITS.items() if name.rstrip(".0123456789").endswith(end)), "")
        yield name, f"{value if value is not None else '' if is_label(name) else 'nan'} {unit}".strip()
