"""Reads powerrt.toml, whose keys are the command's options without their dashes."""

import difflib
import re
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from firmware_bridge import Settings, UserError
from firmware_bridge.ports import refuse_repeats
from firmware_bridge.protocols import protocol_named
from runtime.engines import ENGINES, default_engine, engines_for

CONFIG = Path("powerrt.toml")
UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
Positive = Annotated[float, msgspec.Meta(gt=0)]
OWN_KEYS = {
    **dict.fromkeys(("port", "model", "learn", "target", "engine"), str),
    "hop": Annotated[int, msgspec.Meta(ge=1)],
    "false_alarms": Positive,
}
TOP_KEYS = {"mqtt": str, "metrics": str | int, "web": str | int, "alarms": str, "max_mb": Positive, "quiet": bool}


class DeviceConfig(NamedTuple):
    """One device. With neither `model` nor `learn_seconds`, it has what it learnt before, or the newest export."""

    name: str
    port: str
    settings: Settings
    model: Path | None = None
    learn_seconds: float | None = None
    false_alarms: float | None = None
    target: str | None = None
    engine: str | None = None
    hop: int | None = None


def parse_duration(text: str) -> float:
    """Return the seconds of a time such as 90s, 30m, 1.5h or 1h30m."""
    part = r"(\d+(?:\.\d+)?) ?(min|[smhd]) ?"
    seconds = sum(float(number) * UNIT_SECONDS[unit] for number, unit in re.findall(part, text))
    if not (re.fullmatch(f"({part})+", text) and seconds):
        raise UserError(f"{text!r} is no time to learn for; write it as 90s, 30m, 1h or 2d")
    return seconds


def read_config(path: Path, port_settings: Callable[..., Settings]) -> tuple[list[DeviceConfig], dict[str, Any]]:
    """Return the devices, and the options for the whole process. `port_settings` takes a port's options."""
    try:
        document = msgspec.toml.decode(path.read_text("utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML in UTF-8 ({error}); correct it") from None
    tables = document.pop("devices", None)
    options = _typed(document, TOP_KEYS | {"devices": dict}, str(path))
    if not (isinstance(tables, dict) and tables and all(isinstance(each, dict) for each in tables.values())):
        raise UserError(f'{path} names no devices; give each a table, such as [devices.camera] with port = "..."')
    port_keys = {name: each.annotation for name, each in signature(port_settings).parameters.items()}
    devices = []
    for name, table in tables.items():
        values = _typed(table, OWN_KEYS | port_keys, place := f"{path}, device {name!r}")
        try:
            settings = port_settings(**{key: values.pop(key) for key in port_keys if key in values})
            devices.append(checked(_device(name, settings, path.parent, **values)))
            refuse_repeats([each.port for each in devices])
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
    return devices, options


def checked(device: DeviceConfig) -> DeviceConfig:
    """Refuse an engine or a target now, which would otherwise fail only after the device has learnt."""
    if device.engine and device.engine not in ENGINES:
        raise UserError(f"no engine {device.engine!r}; choose from {', '.join(ENGINES)}")
    engine = device.engine or default_engine(device.target or "cpu")
    if device.learn_seconds and engine not in engines_for("cpu"):
        raise UserError("a learnt model runs on the CPU; leave the engine and the target out")
    return device


def _typed(table: dict[str, Any], types: dict[str, Any], place: str) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in types:
            near = difflib.get_close_matches(name, types, 1) or sorted(types)
            raise UserError(f"{place}: there is no key {key!r}; use {', '.join(near).replace('_', '-')}")
        if name in values:
            raise UserError(f"{place}: {key!r} is given twice; remove one")
        try:
            values[name] = msgspec.convert(
                [value] if name == "where" and isinstance(value, str) else value, types[name]
            )
        except msgspec.ValidationError as error:
            raise UserError(f"{place}: {key!r} has a wrong value ({error}); correct it") from None
    return values


def _device(
    name: str, settings: Settings, home: Path, port: str = "", model: str = "", learn: str = "", **others: Any
) -> DeviceConfig:
    if not (name.strip() and port):
        raise UserError('it needs a name and a port, such as port = "/dev/ttyUSB0"')
    if bool(model) == bool(learn):
        raise UserError('give it either a model, or a time to learn for, such as learn = "1h"')
    if "false_alarms" in others and not learn:
        raise UserError("false-alarms applies to learning; give it to `python -m export` for a model of your own")
    if settings.protocol:
        protocol_named(settings.protocol)
    seconds = parse_duration(learn) if learn else None
    return DeviceConfig(name, port, settings, home / Path(model).expanduser() if model else None, seconds, **others)
