"""Fitted models on disk, keyed by data, settings and seed."""

import io
import time
from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from firmware_bridge.errors import UserError
from firmware_bridge.units import same_rate
from runtime.atomic import write_atomic
from runtime.card import Card, read_card
from train.data.dataset import Dataset
from train.data.sources import SIMULATED, Source, load_source
from train.data.splits import Split
from train.models.fit import prepare, train_model
from train.models.fitted import FittedModel
from train.progress import log

RUNS = Path("runs")
SEED = 42


def load_or_train(
    model: str, source: Source, data: Dataset, window: int | None, seed: int | None
) -> tuple[FittedModel, Split]:
    """The run with these settings on this very data, trained now if there is none."""
    window, seed = window or data.default_window, SEED if seed is None else seed
    split = prepare(model, data, window)
    simulated = "simulated-" * data.simulated
    folder = RUNS / f"{model}-{simulated}{data.digest[:10]}-w{window}-s{seed}"
    if folder.exists():
        log(f"Taking the run {folder}")
        fitted = read_run(folder)
        write_atomic(folder / "source.json", msgspec.json.encode(source))  # now the newest, and the data may have moved
        return fitted, split
    log(f"Training {model} on {data.name}: {len(split.train):,} windows of {window} samples")
    began = time.perf_counter()
    fitted = train_model(model, split, seed)
    write_run(folder, fitted, source)
    log(f"Wrote the run {folder} in {time.perf_counter() - began:.1f} s")
    return fitted, split


def resolve_source(path: str | None, asked: Source, model: str | None = None) -> tuple[Source, Dataset, Card | None]:
    """The data that a command means. What it leaves out comes from the newest run on that data, while it still fits.

    The card is that run's, if its window and seed can serve for `model`.
    """
    if path and path != SIMULATED:
        path = str(Path(path).resolve())
    earlier = [run for run in _earlier_runs() if path in (None, run[0].path)]
    before, card = next((run for run in earlier if run[1].model == model), earlier[0] if earlier else (Source(), None))
    source = replace(
        asked,
        path=path or before.path,
        device=asked.device or (None if path else before.device),
        hostile=asked.hostile or before.hostile,
    )
    try:
        remembered = {name: getattr(asked, name) or getattr(before, name) for name in ("rate_hz", "column", "unit")}
        source, data = (tried := replace(source, **remembered)), load_source(tried)
    except UserError:
        data = load_source(source := replace(source, hostile=asked.hostile))
    if source.hostile and not asked.hostile and not set(data.classes) <= set(before.classes):
        raise UserError(f"the classes of {data.name} are now {', '.join(data.classes)}; say again which are --hostile")
    log(data.describe())
    serves = card and card.model == model and source.device == before.device and same_rate(card.rate_hz, data.rate_hz)
    return replace(source, classes=data.classes), data, card if serves else None


def write_run(folder: Path, fitted: FittedModel, source: Source) -> None:
    weights = io.BytesIO()
    np.savez(weights, allow_pickle=False, **fitted.weights)
    files = {
        "card.json": msgspec.json.format(msgspec.json.encode(fitted.card)),
        "weights.npz": weights.getvalue(),
        "source.json": msgspec.json.encode(source),  # apart from the card, so that no model file names a private path
    }
    write_atomic(folder, files | ({"head.onnx": fitted.head.SerializeToString()} if fitted.head else {}))


def read_run(folder: Path) -> FittedModel:
    card = read_card((folder / "card.json").read_bytes(), folder)
    try:
        weights = dict(np.load(folder / "weights.npz"))
        has_head = card.model in ("rf", "svm", "cnn_rf", "edge")
        head = onnx.load_from_string((folder / "head.onnx").read_bytes()) if has_head else None
    except (ValueError, EOFError, BadZipFile, DecodeError):
        raise UserError(f"the run {folder} is damaged; delete it, and it will be trained again") from None
    return FittedModel(card, weights, head)


def _earlier_runs() -> list[tuple[Source, Card]]:
    runs = []
    for file in sorted(RUNS.glob("*/source.json"), key=lambda file: -file.stat().st_mtime_ns):
        card = read_card(file.with_name("card.json").read_bytes(), file.parent)
        try:
            runs.append((msgspec.json.decode(file.read_bytes(), type=Source), card))
        except msgspec.DecodeError:
            raise UserError(f"the run {file.parent} is damaged; delete it, and it will be trained again") from None
    return runs
