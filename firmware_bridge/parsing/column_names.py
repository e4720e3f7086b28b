"""Tells from the name of a column or field whether it is power, current, time or a label, and in which unit."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from firmware_bridge import Floats, UserError
from firmware_bridge.text import warn_once
from firmware_bridge.units import UNITS, parse_unit

LABELS = ("label", "class", "under attack", "state")  # If a table has several, the first of these is taken.
POWER = {"power", "apower", "pwr"}
CURRENT = {"current"}
OTHER_QUANTITIES = dict.fromkeys(("v", "voltage"), "a voltage") | dict.fromkeys(("wh", "kwh", "energy"), "an energy")
TIME = {"time", "timestamp", "timestamps", "datetime", "date", "elapsed", "t", "ts", "axis", "epoch", "second"}
CHANGE_TIMES = {("last", event, *end) for event in ("changed", "updated", "reported") for end in ((), ("ts",))}
EXCLUDED_WORDS = {"min", "max", "peak", "apparent", "aprt", "reactive", "factor", "limit", "wh", "kwh", "va", "var"}
LOST_PREFIX = re.compile(r"(?:Â[µμ]|[?\ufffd\xe6])[WA](?=\W*$)")  # A µ ends up like this in the wrong encoding.
MAX_LISTED = 20

SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec", "micros", "microseconds"), 1e-6),
    "ns": 1e-9,
}
# These alone do not make a column a clock.
LONG_UNITS = {"min": 60.0, "minutes": 60.0, "h": 3600.0, "hours": 3600.0, "days": 86_400.0}
PREFIX_WORDS = {"k": "k", "kilo": "k", "m": "m", "milli": "m", "u": "u", "micro": "u"}
BASE_WORDS = {"watt": "W", "watts": "W", "amp": "A", "amps": "A", "ampere": "A", "amperes": "A"}
SPELLINGS = {name.casefold(): name for name in UNITS} | {
    prefix + base: short + unit
    for prefix, short in {"": "", **PREFIX_WORDS}.items()
    for base, unit in BASE_WORDS.items()
}


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words: "ApparentPower (µW)" gives ("apparent", "power", "uw")."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return tuple(re.findall(r"[^\W_]+", spaced))


def unit_in(name: str) -> str | None:
    """Return the unit of power or current at the end of `name`, such as "mW", or None."""
    *stem, last = words(name) or ("",)
    if LOST_PREFIX.search(name) or (last == "a" and (not stem or POWER.intersection(stem))):  # A is also a phase.
        return None
    prefix = PREFIX_WORDS.get(stem[-1], "") if stem else ""  # The prefix can be a word, as in "milli watts".
    unit = SPELLINGS.get(last)
    return prefix + unit if unit and unit in ("W", "A") else unit


def seconds_in(name: str) -> float | None:
    """Return the seconds in the unit of time at the end of `name`: "time_ms" gives 0.001."""
    return (SECONDS | LONG_UNITS).get(words(name)[-1]) if words(name) and "?s" not in name else None


def is_label(name: str) -> bool:
    """Tell whether `name` is that of a label column."""
    return " ".join(words(name)) in LABELS


def is_time(name: str) -> bool:
    """Tell whether `name` is that of a time column."""
    found = words(name)
    is_named = TIME.intersection(found) or found in CHANGE_TIMES or (len(found) == 1 and found[0] in SECONDS)
    return bool(is_named) and not unit_in(name)


def measuring(names: Sequence[str], base: str) -> list[str]:
    """Return the names that stand for power (`base` "W") or current ("A").

    If some are just "power" or "current", with or without a unit, return only those.
    """
    stems = POWER if base == "W" else CURRENT
    allowed = [name for name in names if not EXCLUDED_WORDS.intersection(words(name))]
    found = [name for name in allowed if (unit_in(name) or "").endswith(base) or _is_named(name, stems)]
    return [name for name in found if " ".join(_without_unit(name.rpartition(".")[2])) in stems] or found


def choose_power(names: Mapping[str, str], column: str | None, choices: Sequence[str] = ()) -> str:
    """Return the field that is `column`, else the power, else the current, else the value, else the only one.

    `names` holds the numeric fields, keyed by their name and unit. The error lists them, or else `choices`.
    """
    plain = list(dict.fromkeys(names.values()))
    if column:
        found = matching(plain, column)
    else:
        measured = measuring(list(names), "W") or measuring(list(names), "A")
        values = [name for name in plain if words(name) == ("value",)]
        found = list(dict.fromkeys(names[name] for name in measured)) or values or plain
    if len(found) != 1:
        raise column_error(found or choices or plain, column)
    return found[0]


def matching(names: Sequence[str], column: str) -> list[str]:
    """Return the names that match --column: exactly, else without their unit, else by the end of a JSON path."""
    wanted = words(column)
    return (
        [name for name in names if name == column]
        or [name for name in names if wanted in (words(name), _without_unit(name), words(name.rpartition(" (")[0]))]
        or [name for name in names if name.casefold().endswith((f".{column.casefold()}", f"/{column.casefold()}"))]
        or [name for name in names if "." in name and words(name)[-len(wanted) :] == wanted]
    )


def satisfies(fields: Mapping[str, str], conditions: Mapping[str, str]) -> bool:
    """Tell whether a line's fields have the values that --where asks for."""
    return all(value in map(fields.get, matching(list(fields), name)) for name, value in conditions.items())


def column_error(names: Sequence[str], column: str | None, option: str = "--column") -> UserError:
    """Return the error that asks the user to choose one of `names` with `option`."""
    cause = f"no single field is called {column!r}" if column else "cannot tell which field is the power"
    return UserError(f"{cause}; choose with {option} from {listed(names)}")


def listed(names: Sequence[str]) -> str:
    """Return the first few of `names`, in quotes, for a message."""
    return ", ".join(map(repr, names[:MAX_LISTED])) + (", ..." if len(names) > MAX_LISTED else "")


def conversion(name: str, declared: str | None, stated: str | None) -> tuple[str | None, float]:
    """Return the base unit ("W", "A" or None) of the field `name`, and the factor that converts its values to it.

    `declared` is the unit that the source gives, and `stated` is the user's --unit. They must not disagree.
    """
    if declared and stated and parse_unit(declared) != parse_unit(stated):
        raise UserError(f"the values are in {declared}, but --unit says {stated}; leave --unit out, or fix the source")
    if OTHER_QUANTITIES.get("".join(words(name)[-1:])) == "an energy":
        raise UserError(f"{name!r} is an energy, which only counts up; choose the power with --column or --where")
    if not (unit := declared or stated):
        if lost := LOST_PREFIX.search(name):
            raise UserError(f"the unit in {name!r} has lost its prefix; state it, as with --unit u{lost[0][-1]}")
        return None, 1.0
    base, factor = parse_unit(unit)
    if not declared and base == "W" and CURRENT.intersection(words(name)) and not POWER.intersection(words(name)):
        raise UserError(f"{name!r} is a current, but --unit says {stated}; give a unit of current, such as mA")
    if not declared and base == "W" and (other := OTHER_QUANTITIES.get("".join(words(name)[-1:]))):
        raise UserError(f"{name!r} is {other}, but --unit says {stated}; choose the power with --column or --where")
    return base, factor


def in_base_unit(source: str, samples: Floats, unit: str | None, stated: str | None) -> tuple[Floats, str | None]:
    """Convert the samples of a source that has no fields, and return them with their base unit."""
    if stated and parse_unit(stated)[0] == unit:  # Among several files or ports, --unit may be meant for others.
        if parse_unit(stated)[1] != 1:
            warn_once(f"{source} is already in {unit}, so --unit {stated} does not apply to it")
        stated = None
    base, factor = conversion("", unit, stated)
    return samples if factor == 1 else (samples.astype(float) * factor).astype(np.float32), base


def _is_named(name: str, stems: set[str]) -> bool:
    """Tell whether `name` has one of `stems`, and no unit that says otherwise, as "Power supply (V)" has."""
    return bool(stems.intersection(words(name))) and words(name)[-1] not in ("v", "mv")


def _without_unit(name: str) -> tuple[str, ...]:
    return words(name)[:-1] if unit_in(name) or seconds_in(name) else words(name)
