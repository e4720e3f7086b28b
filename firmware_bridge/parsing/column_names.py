"""What the name of a column or field says: whether it is power, current, time or a label, and its unit."""

import re
from collections.abc import Sequence
from functools import lru_cache

from firmware_bridge.errors import UserError
from firmware_bridge.units import UNITS, parse_unit

LABELS = {"label", "class", "state", "under attack"}
POWER = {"power", "apower", "pwr"}
CURRENT = {"current"}
TIME = {"time", "timestamp", "timestamps", "datetime", "date", "elapsed", "t", "ts"}
NOT_THE_DRAW = {"min", "max", "peak", "apparent", "reactive", "factor", "limit"}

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
    """ "ApparentPower (µW)" gives ("apparent", "power", "uw")."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    return tuple(re.findall(r"[^\W_]+", spaced))


def unit_in(name: str) -> str | None:
    """The unit of power or current that ends `name`."""
    *stem, last = words(name) or ("",)
    if last == "a" and (not stem or POWER.intersection(stem)):  # column A, or the power of phase A
        return None
    prefix = PREFIX_WORDS.get(stem[-1], "") if stem else ""  # "milli watts", or mW spaced out as "M W"
    unit = SPELLINGS.get(last)
    return prefix + unit if unit and unit in ("W", "A") else unit


def seconds_in(name: str) -> float | None:
    """The length of the unit of time that ends `name`."""
    return SECONDS.get(words(name)[-1]) if words(name) else None


def is_label(name: str) -> bool:
    return " ".join(words(name)) in LABELS


def is_time(name: str) -> bool:
    found = words(name)
    return bool(TIME.intersection(found) or (len(found) == 1 and found[0] in SECONDS)) and not unit_in(name)


def measuring(names: Sequence[str], base: str) -> list[str]:
    """The names that stand for power ("W") or for current ("A"), narrowed to the plainest."""
    stems = POWER if base == "W" else CURRENT
    found = [
        name
        for name in names
        if (stems.intersection(words(name)) or (unit_in(name) or "").endswith(base))
        and not NOT_THE_DRAW.intersection(words(name))
    ]
    return [name for name in found if " ".join(_stem(name.rpartition(".")[2])) in stems] or found


def called(names: Sequence[str], column: str) -> list[str]:
    """The names that --column can mean: in full, less the unit, or by the end of a JSON path."""
    wanted = words(column)
    return (
        [name for name in names if name == column]
        or [name for name in names if wanted in (words(name), _stem(name))]
        or [name for name in names if "." in name and words(name)[-len(wanted) :] == wanted]
    )


def which_field(names: Sequence[str], column: str | None) -> UserError:
    cause = f"no single field is called {column!r}" if column else "cannot tell which field is the power"
    listed = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return UserError(f"{cause}; choose with --column from {listed}")


def conversion(name: str, own: str | None, stated: str | None) -> tuple[str | None, float]:
    """Base unit and factor for a field, from its own unit and the user's --unit, which must agree."""
    if own and stated and parse_unit(own) != parse_unit(stated):
        raise UserError(f"the values are in {own}, but --unit says {stated}; leave --unit out, or correct the source")
    if not (unit := own or stated):
        return None, 1.0
    base, factor = parse_unit(unit)
    if not own and base == "W" and CURRENT.intersection(words(name)) and not POWER.intersection(words(name)):
        raise UserError(f"{name!r} is a current, but --unit says {stated}; give a unit of current, such as mA")
    return base, factor


def _stem(name: str) -> tuple[str, ...]:
    return words(name)[:-1] if unit_in(name) else words(name)
