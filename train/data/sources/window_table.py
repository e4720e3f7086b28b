"""Loads a CSV or NPZ table with one window per row and a label column, such as the paper's three-class set."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from firmware_bridge import Recording, Settings, UserError
from firmware_bridge.files.text.blocks import text_blocks
from firmware_bridge.files.text.delimited import read_table
from firmware_bridge.files.text.logs import is_log
from firmware_bridge.parsing import column_names
from firmware_bridge.text import valid_unicode
from runtime.card import MIN_WINDOW
from train.data import Dataset
from train.progress import log

MAX_PER_CLASS = 3000  # The paper takes this many.


def holds_windows(path: Path) -> bool:
    """Tell whether `path` is such a table. A wide recording differs in having a column of power or current."""
    if path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt")) and path.is_file():
        if is_log(next(text_blocks(path), "")):
            return False
        header = read_table(path).header
        columns = _sample_columns(header)
        others = [header[index] for index in sorted(set(range(len(header))) - set(columns))]
        return len(columns) >= MIN_WINDOW and not any(column_names.measuring(others, unit) for unit in "WA")
    return path.suffix.lower() == ".npz"


def load(path: Path, settings: Settings) -> Dataset:
    """Load the table without its repeated and unreadable rows."""
    windows, labels, own_unit = (_read_npz if path.suffix.lower() == ".npz" else _read_csv)(path, settings)
    if not (rate_hz := settings.rate_hz):
        raise UserError(f"{path} does not state its rate; give the samples per second with --rate")
    base, factor = column_names.conversion("", own_unit, settings.unit)
    usable = np.flatnonzero(np.isfinite(windows).all(axis=1) & (labels != ""))
    distinct = np.array(sorted({hash(windows[row].tobytes()): row for row in usable[::-1]}.values()), int)
    if not len(distinct):
        raise UserError(f"{path} has no row with a label and a number in every other cell; check its columns")
    unreadable, repeated = len(windows) - len(usable), len(usable) - len(distinct)
    log(f"{path.name}: {len(windows)} rows, of which {unreadable} unreadable and {repeated} repeated are left out")
    classes, recordings = tuple(np.unique(labels[distinct]).tolist()), []
    for label in classes:
        rows = windows[distinct[labels[distinct] == label]] * factor
        recordings.append(rows_as_recording(f"{path}:{label}", rows, label, rate_hz, base))
    devices = ((valid_unicode(path.stem),),) * len(recordings)
    data = Dataset(valid_unicode(path.name), tuple(recordings), devices, classes, (), windows.shape[1])
    return replace(data, balance=MAX_PER_CLASS, split="by time")


def rows_as_recording(name: str, rows: NDArray, label: str, rate_hz: float, unit: str | None) -> Recording:
    """Join rows [n, window] into a recording, with a gap after each so that no window runs across two."""
    gaps = tuple(range(rows.shape[1], rows.size, rows.shape[1]))
    return Recording(name, np.ascontiguousarray(rows, np.float32).ravel(), rate_hz, unit, gaps, ((0, label),))


def _sample_columns(header: list[str]) -> list[int]:
    """Return the largest family of columns whose names differ only in numbers. Any other could give the label away."""
    families = [re.sub(r"[\d.]+", "0", name.casefold()) for name in header]
    (largest, _), *_ = Counter(families).most_common(1)
    return [index for index, family in enumerate(families) if family == largest]


def _read_csv(path: Path, settings: Settings) -> tuple[NDArray, NDArray, str | None]:
    table = read_table(path).where(settings.conditions)
    header, columns = table.header, _sample_columns(table.header)
    labels = [index for index, name in enumerate(header) if column_names.is_label(name)]
    labels = [index for index in labels if header[index].casefold() == "label"] if len(labels) > 1 else labels
    labels = [table.index(settings.label_column, "--label-column")] if settings.label_column else labels
    if len(labels) != 1:
        raise UserError(f"{path} has no one label column; head it with 'label', or name it with --label-column")
    columns = [index for index in columns if index not in labels]
    if unused := sorted(set(range(len(header))) - {*columns, *labels}):
        log(f"{path.name}: these columns are not samples: {', '.join(repr(header[index]) for index in unused)}")
    rows = [
        (table.numbers([row[index] for index in columns]).astype(np.float32), row[labels[0]].strip())
        for row in table.rows
    ]
    windows = np.array([samples for samples, _ in rows]).reshape(-1, len(columns))
    return windows, np.array([name for _, name in rows], str), column_names.unit_in(header[columns[0]])


def _read_npz(path: Path, settings: Settings) -> tuple[NDArray, NDArray, None]:
    if settings.where:
        raise UserError(f"{path} has no columns for --where to test; leave it out")
    try:
        arrays = dict(np.load(path))
    except (ValueError, EOFError, BadZipFile, TypeError):
        raise UserError(f"{path} is damaged or holds Python objects; save plain arrays with numpy.savez") from None
    windows = [array for array in arrays.values() if array.ndim == 2 and array.dtype.kind in "fiu"]
    labels = [array for array in arrays.values() if windows and array.shape == windows[0].shape[:1]]
    if settings.label_column or len(labels) > 1:
        names = [settings.label_column] if settings.label_column else ["y", "label", "labels"]
        labels = [array for name, array in arrays.items() if name in names and any(array is each for each in labels)]
    if len(windows) != 1 or len(labels) != 1:
        raise UserError(f"{path} holds {', '.join(arrays)}; save one array of [rows, samples] and one named 'labels'")
    return windows[0].astype(np.float32), labels[0].astype(str), None
