"""Loads a data set from a path, whose layout tells which kind it is."""

import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from firmware_bridge import Settings, UserError
from firmware_bridge.files import SUFFIXES
from runtime.events import UNFAMILIAR, UNVALIDATED
from train.data import Dataset
from train.data.sources.listing import files_under, is_note
from train.progress import log_names

SIMULATED = "simulated"
NONE_HOSTILE = "none"
READING_FIELDS = ("rate_hz", "column", "unit", "time_column", "label_column", "where", "hold")


class Source(Struct, frozen=True):
    """Where the data is and how to read it. A run stores this as source.json."""

    path: str = SIMULATED
    device: str | None = None
    hostile: tuple[str, ...] = ()
    rate_hz: float | None = None  # These three supply what the user's files do not state.
    column: str | None = None
    unit: str | None = None
    classes: tuple[str, ...] = ()  # The classes at the time when the user chose the hostile ones.
    time_column: str | None = None
    label_column: str | None = None
    where: tuple[str, ...] = ()
    hold: float | None = None

    @property
    def settings(self) -> Settings:
        """The options for reading the user's files."""
        return Settings(**{name: getattr(self, name) for name in READING_FIELDS})


def load_source(source: Source, hostile_if_unstated: Callable[[Dataset], tuple[str, ...]] = lambda _: ()) -> Dataset:
    """Load and check the data set of `source`. The function may name the hostile classes if nothing else does."""
    _check_labels(data := _recognise(source))
    if source.path != SIMULATED and Path(source.path).is_dir():
        # A recording is named as its file, or as FILE:VARIABLE.
        used = {name for recording in data.recordings for name in (recording.name, recording.name.rpartition(":")[0])}
        unused = [str(file) for file in files_under(Path(source.path)) if not (str(file) in used or is_note(file))]
        kinds = f"{', '.join(SUFFIXES)}; save a workbook as CSV"
        log_names(f"Left out, as not recordings of this set or of a kind that is read ({kinds})", unused)
    data = _with_hostile(data, source.hostile or (() if data.hostile else hostile_if_unstated(data)))
    return data.only(source.device) if source.device else data


def _recognise(source: Source) -> Dataset:
    from train.data.sources import folder, window_table  # They are not needed for --help.

    path = Path(source.path)
    if source.path != SIMULATED and not path.exists():
        raise UserError(f"there is no {path}; give --data a folder of recordings, a data set, or {SIMULATED!r}")
    if data := _known_set(source.path):
        given = {"--rate": source.rate_hz, "--column": source.column, "--unit": source.unit}
        unused = [name for name in given if given[name]] + source.settings.row_options
        log_names(f"Not used, since {data.name} has its own format", unused)
        return data
    if not (source.column or source.time_column or source.hold) and window_table.holds_windows(path):
        return window_table.load(path, source.settings)
    return folder.load(path, source.settings)


def _known_set(place: str) -> Dataset | None:
    from train.data.sources import chase, pmd, powerids, simulated

    if place == SIMULATED:
        return simulated.load()
    for known in (chase, pmd, powerids):
        if found := known.find(Path(place)):
            return known.load(found)
    return None


def _check_labels(data: Dataset) -> None:
    spellings: dict[str, str] = {}
    for name in data.classes:
        if name in (NONE_HOSTILE, UNFAMILIAR, UNVALIDATED):
            raise UserError(f"{data.name} has the label {name!r}, which means something else to powerrt; rename it")
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)) != name:
            raise UserError(f"{data.name} has both {other!r} and {name!r} as labels; spell each class one way")


def _with_hostile(data: Dataset, hostile: tuple[str, ...]) -> Dataset:
    choices = ", ".join(data.classes)
    if hostile == (NONE_HOSTILE,):
        return replace(data, hostile=())
    if unknown := set(hostile) - set(data.classes):
        raise UserError(f"--hostile {min(unknown)!r} is not a class of {data.name}; choose from {choices}")
    if not hostile and not data.hostile and len(data.classes) > 1:
        raise UserError(f"which classes are hostile? Repeat --hostile for each of {choices}, or say --hostile none")
    if not hostile and not data.hostile and len(data.device_names) > 1 and choices.lower() not in ("normal", "benign"):
        raise UserError(
            f"folders are read as DEVICE/LABEL/file, so {data.name} has one class, {choices!r}, on the devices "
            f"{', '.join(data.device_names)}; rearrange them, or say --hostile none if all of it is normal"
        )
    return replace(data, hostile=tuple(name for name in data.classes if name in (hostile or data.hostile)))
