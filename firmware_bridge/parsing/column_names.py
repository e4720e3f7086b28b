"""Tells from the name of a column or field whether it is power, current, time or a label, and in which unit."""

import re
from collections.abc import Sequence
from functools import lru_cache

from firmware_bridge import UserError
from firmware_bridge.units import UNITS, parse_unit

LABELS = {"label", "class", "state", "under attack"}
POWER = {"power", "apower", "pwr"}
CURRENT = {"current"}
TIME = {"time", "timestamp", "timestamps", "datetime", "date", "elapsed", "t", "ts"}
EXCLUDED_WORDS = {"min", "max", "peak", "apparent", "reactive", "factor", "limit"}

SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "millis": 1e-3, "us": 1e-6, "micros": 1e-6, "ns": 1e-9}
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
    if last == "a" and (not stem or POWER.intersection(stem)):  # This is column A or phase A, not amperes.
        return None
    prefix = PREFIX_WORDS.get(stem[-1], "") if stem else ""  # The prefix can be a word, as in "milli watts".
    unit = SPELLINGS.get(last)
    return prefix + unit if unit and unit in ("W", "A") else unit


def seconds_in(name: str) -> float | None:
    """Return the seconds in the unit of time at the end of `name`: "time_ms" gives 0.001."""
    return SECONDS.get(words(name)[-1]) if words(name) else None


def is_label(name: str) -> bool:
    """Tell whether `name` is that of a label column."""
    return " ".join(words(name)) in LABELS


def is_time(name: str) -> bool:
    """Tell whether `name` is that of a time column."""
    found = words(name)
    return bool(TIME.intersection(found) or (len(found) == 1 and found[0] in SECONDS)) and not unit_in(name)


def measuring(names: Sequence[str], base: str) -> list[str]:
    """Return the names that stand for power (`base` "W") or current ("A").

    If some are just "power" or "current", with or without a unit, return only those.
    """
    stems = POWER if base == "W" else CURRENT
    allowed = [name for name in names if not EXCLUDED_WORDS.intersection(words(name))]
    found = [name for name in allowed if stems.intersection(words(name)) or (unit_in(name) or "").endswith(base)]
    return [name for name in found if " ".join(_without_unit(name.rpartition(".")[2])) in stems] or found


def matching(names: Sequence[str], column: str) -> list[str]:
    """Return the names that match --column: exactly, else without their unit, else by the end of a JSON path."""
    wanted = words(column)
    return (
        [name for name in names if name == column]
        or [name for name in names if wanted in (words(name), _without_unit(name))]
        or [name for name in names if "." in name and words(name)[-len(wanted) :] == wanted]
    )


def column_error(names: Sequence[str], column: str | None) -> UserError:
    """Return the error that asks the user to choose one of `names` with --column."""
    cause = f"no single field is called {column!r}" if column else "cannot tell which field is the power"
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return UserError(f"{cause}; choose with --column from {listed}")


def conversion(name: str, declared: str | None, stated: str | None) -> tuple[str | None, float]:
    """Return the base unit ("W", "A" or None) of the field `name`, and the factor that converts its values to it.

    `declared` is the unit that the source gives, and `stated` is the user's --unit. They must not disagree.
    """
    if declared and stated and parse_unit(declared) != parse_unit(stated):
        raise UserError(f"the values are in {declared}, but --unit says {stated}; leave --unit out, or fix the source")
    if not (unit := declared or stated):
        return None, 1.0
    base, factor = parse_unit(unit)
    if not declared and base == "W" and CURRENT.intersection(words(name)) and not POWER.intersection(words(name)):
        raise UserError(f"{name!r} is a current, but --unit says {stated}; give a unit of current, such as mA")
    return base, factor


def _without_unit(name: str) -> tuple[str, ...]:
    return words(name)[:-1] if unit_in(name) else words(name)
