"""Fills the templates of a model's C library."""

import json
import math
import re
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import jinja2
import msgspec

from export.c.graph import Compiled
from export.c.memory import c_type, literal
from export.c.samples import sample_type, window_scale
from runtime import Card
from runtime.card import AlarmSettings
from runtime.watch import cusum, device_state, input_range, preprocessor

PLAIN_PREFIX = "powerrt"
BOUND_MACROS = ("LOWEST", "HIGHEST", "CALMEST", "WILDEST")  # In the order of `Bounds`.
COVERAGE_CONSTANTS = ("TOLERATED_LOSS", "MAX_SINGLE_LOSS", "LOSS_THRESHOLD", "CLEAN_WINDOWS")
QUEUE_SECONDS, MIN_QUEUE, MAX_QUEUE = 0.05, 16, 8192
STATE_BYTES, STACK_BYTES = 48, 1280  # The detector's small fields, and what its calls take in an optimised build.


class Footprint(NamedTuple):
    """The bytes that a detector takes: all its RAM, and the constants that go into flash beside its code."""

    ram: int
    flash: int


def footprint(compiled: Compiled, card: Card) -> Footprint:
    """Add up the window, the graph's temporaries, the queue, the state and the stack."""
    queue_and_answers = 4 * (queue_length(card) + len(card.classes))
    small = queue_and_answers + 2 * preprocessor.max_patched(card.window) + STATE_BYTES + STACK_BYTES
    return Footprint(compiled.judge.memory_bytes + small, compiled.tables.size)


def queue_length(card: Card) -> int:
    """Return the samples that can wait while a window is judged. It is a power of two."""
    return min(max(2 ** math.ceil(math.log2(QUEUE_SECONDS * card.rate_hz)), MIN_QUEUE), MAX_QUEUE)


def library_name(path: Path) -> str:
    """Return the prefix of the library for the model file at `path`, which is also its folder's name."""
    return f"{PLAIN_PREFIX}_{re.sub('[^a-z0-9]+', '_', path.stem.removesuffix('.c').lower()).strip('_') or 'model'}"


def library_files(compiled: Compiled, card: Card, name: str) -> dict[str, str]:
    """Return the files of the folder that Arduino, PlatformIO and CMake take, by their paths in it."""
    render, version = _renderer(compiled, card, name), metadata.version("powerrt")
    manifest = {"name": name, "version": version, "description": "A detector that powerrt has exported"}
    return {
        f"src/{name}.h": render("model.h"),
        f"src/{name}_tables.h": render("tables.h"),
        f"src/{name}_predict.c": f'#include "{name}.h"\n#include "{name}_tables.h"\n\n{render("predict.c")}',
        f"src/{name}_detector.c": f'#include "{name}.h"\n#include "{name}_tables.h"\n\n{render("detector.c")}',
        "examples/detect/detect.ino": render("detect.ino"),
        "CMakeLists.txt": render("CMakeLists.txt"),
        "library.properties": render("library.properties", version=version),
        "library.json": json.dumps(manifest | {"frameworks": "*", "platforms": "*"}, indent=2) + "\n",
    }


def plain_files(compiled: Compiled, card: Card) -> tuple[str, str]:
    """Return the same as one source and one header, whose names all start with powerrt."""
    render = _renderer(compiled, card, PLAIN_PREFIX)
    return "\n".join(map(render, ("model.h", "tables.h", "predict.c", "detector.c"))), render("model.h")


def _renderer(compiled: Compiled, card: Card, name: str) -> Callable[..., str]:
    assert card.alarm
    loader = jinja2.PackageLoader(__package__ or "")
    environment = jinja2.Environment(
        loader=loader,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    values = {
        "name": name,
        "NAME": name.upper(),
        "card": card,
        "queue": queue_length(card),
        "checksum": f"{zlib.crc32(msgspec.json.encode(card)):08X}",
        "compiled": compiled,
        "macros": _macros(card, card.alarm),
        "rule": _rule(card, card.alarm),
        "sample": sample_type(card).name,
        "sample_type": c_type(sample_type(card)),
        "example": [literal(float(each)) for each in (card.known_answers[0].level, card.known_answers[0].std)],
    }
    return lambda template, **more: environment.get_template(f"{template}.jinja").render(values | more)


def _macros(card: Card, alarm: AlarmSettings) -> dict[str, object]:
    """The settings that the header shows."""
    return {
        "DESCRIPTION": _string(card.describe()),
        "SIMULATED": int(card.trained_on.simulated),
        "WINDOW": card.window,
        "HOP": card.default_hop,
        "RATE_HZ": _float(card.rate_hz),
        "IN_WATTS": int(card.unit == "W"),
        "CLASSES": len(card.classes),
        "LABELS": f"{{{', '.join(map(_string, card.classes))}}}",
        "HOSTILE": f"{{{', '.join(str(int(name in card.hostile)) for name in card.classes)}}}",
        **dict(zip(BOUND_MACROS, map(_float, input_range.bounds(card.training_range)), strict=True)),
        **{f"ALARM_{name.upper()}": _float(getattr(alarm, name)) for name in ("threshold", "clip", "allowance")},
    }


def _rule(card: Card, alarm: AlarmSettings) -> dict[str, object]:
    """The numbers of the alarm rule, from the very code that the runtime uses."""
    (step, offset), test = window_scale(card), cusum.Cusum(alarm)
    return {
        "HISTORY": card.window - card.tail,
        "OVERLAP_WEIGHT": _float(card.default_hop / card.tail),
        "MAX_RELIEF": _float(cusum.RELIEF * alarm.clip),
        "UNFAMILIAR_EVIDENCE": _float(test.add_unfamiliar()),
        "CEILING": _float(test.ceiling),
        "CALM_SAMPLES": device_state.CALM_WINDOWS * card.tail,
        "SILENT_SAMPLES": device_state.SILENT_WINDOWS * card.window,
        "MAX_FLAT_SAMPLES": min(input_range.FLAT_FACTOR * card.training_range.longest_flat, 2**30),
        "MAX_READING": _float(preprocessor.MAX_READING / 2),
        "MAX_PATCHED": preprocessor.max_patched(card.window),
        **{name: _float(getattr(cusum, name)) for name in COVERAGE_CONSTANTS},
        "STEP": _float(step),
        "OFFSET": _float(offset),
    }


def _float(value: float) -> str:
    return f"({text})" if (text := literal(float(value))).startswith("-") else text


def _string(text: str) -> str:
    """Write any text as a C literal that cannot end early."""
    escaped = (chr(b) if chr(b) in " ,._-" or bytes([b]).isalnum() else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(escaped)}"'
