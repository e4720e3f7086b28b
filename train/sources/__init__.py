"""From a path to a data set. A source is recognised by its layout."""

from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from firmware_bridge.errors import UserError
from train.dataset import Dataset
from train.sources import chase, folder, pmd, powerids, simulated, table

SIMULATED = "simulated"
NONE_HOSTILE = "none"


class Source(Struct, frozen=True):
    path: str = SIMULATED
    device: str | None = None
    hostile: tuple[str, ...] = ()
    rate_hz: float | None = None  # these three supply what the user's files leave unsaid
    column: str | None = None
    unit: str | None = None


def load_source(source: Source) -> Dataset:
    data = _with_hostile(_recognise(source), source.hostile)
    return data.only(source.device) if source.device else data


def _recognise(source: Source) -> Dataset:
    path = Path(source.path)
    if source.path == SIMULATED:
        return simulated.load()
    if not path.exists():
        raise UserError(f"there is no {path}; give --data a folder of recordings, a data set, or {SIMULATED!r}")
    if matrix := chase.find(path):
        return chase.load(matrix)
    if files := pmd.find(path):
        return pmd.load(files)
    if files := powerids.find(path):
        return powerids.load(files)
    if table.holds_windows(path):
        return table.load(path, source.rate_hz, source.unit)
    return folder.load(path, source.rate_hz, source.column, source.unit)


def _with_hostile(data: Dataset, hostile: tuple[str, ...]) -> Dataset:
    choices = ", ".join(data.classes)
    if hostile == (NONE_HOSTILE,):
        return replace(data, hostile=())
    if unknown := set(hostile) - set(data.classes):
        raise UserError(f"--hostile {min(unknown)!r} is not a class of {data.name}; choose from {choices}")
    if not hostile and not data.hostile and len(data.classes) > 1:
        raise UserError(f"which classes are hostile? Repeat --hostile for each of {choices}, or say --hostile none")
    return replace(data, hostile=tuple(name for name in data.classes if name in (hostile or data.hostile)))
