"""Reads a log of JSON or labelled lines as a table, with the parser that reads such lines from a port."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from firmware_bridge import Settings
from firmware_bridge.files.text.blocks import lines_of
from firmware_bridge.files.text.table import Columns, Table, is_number
from firmware_bridge.parsing import column_names
from firmware_bridge.parsing.key_values import Fields, Line, only_fields, parse_fields, split_line, with_units
from firmware_bridge.parsing.topics import OFFLINE, UNAVAILABLE, availability_topics

STAMP = "console time"
DECISIVE_LINES = 30
HEAD_BLOCKS = 4  # The fields are chosen from this many blocks, so that a long boot log is passed.


def is_log(head: str) -> bool:
    """Tell whether the text has more lines with named fields than rows of a table. Other lines do not count."""
    lead = 0
    for match in re.finditer(r"(?m)^[^#\n].*", head):
        line = split_line(match[0])
        if (fields := parse_fields(line)) and (only_fields(line) or column_names.measuring([*with_units(fields)], "W")):
            lead += 1
        elif any(map(is_number, re.split(r'[,;|\t"]', line.text))) or all(map(is_number, line.text.split() or [""])):
            lead -= 1
        if abs(lead) >= DECISIVE_LINES:
            break
    return lead > 0


def read_log(path: Path, blocks: Iterator[str], settings: Settings) -> tuple[Table, str]:
    """Return a table with a row for each line that has the wanted field, and the name of that field."""
    parsed = ([(line, parse_fields(line)) for line in map(split_line, lines_of(block))] for block in blocks)
    head = list(islice(parsed, HEAD_BLOCKS))
    records = [fields for block in head for _, fields in block if fields]
    wanted = [fields for fields in records if column_names.satisfies(fields, settings.conditions)] or records
    counts = Counter(named for fields in wanted for named in with_units(fields).items())
    units = dict([named for named, count in counts.items() if count > 1] or [*counts])  # A boot message comes once.
    power = column_names.choose_power(units, settings.column)
    header = [*dict.fromkeys([power, *(name for fields in records if power in fields for name in fields)]), STAMP]
    latest: dict[str, Fields] = {}  # The last reading on each topic

    def rows(line: Line, fields: Fields) -> list[Fields]:
        if power in fields:
            if line.topic:
                latest[line.topic] = fields
            return [fields]
        if OFFLINE.fullmatch(line.text):
            topics = [topic for topic in latest if line.topic in (topic, *availability_topics(topic))]
            return [_without_reading(latest[topic], power) for topic in topics]
        is_damaged = not fields and not line.topic and re.search(rf"(?<!\w){re.escape(power)}[\"']?\s*[:=]", line.text)
        return [{power: line.text}] if is_damaged else []

    def columns(block: list[tuple[Line, Fields]]) -> Columns:
        found = [row | {STAMP: line.stamp} for line, fields in block for row in rows(line, fields)]
        return [[row.get(name, "").replace("\n", " ") for row in found] for name in header] if found else []

    return Table(path, header, filter(None, map(columns, chain(head, parsed)))), power


def _without_reading(fields: Fields, power: str) -> Fields:
    """Keep what tells a plug's rows from those of others, but not its clock, which has stopped."""
    return {name: value for name, value in fields.items() if not column_names.is_time(name)} | {power: UNAVAILABLE}
