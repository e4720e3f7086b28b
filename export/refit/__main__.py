"""python -m export.refit, which a guard starts. It reads a `Refit` on stdin, and prints what came of it."""

import io
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from export.options import ExportOptions
from export.pipeline import export_model
from firmware_bridge import Recording, UserError, stream
from firmware_bridge.cli import new_app, run_app
from firmware_bridge.files import read_recording
from firmware_bridge.units import same_rate
from runtime import Card, Model, load
from runtime.atomic import write_atomic
from runtime.events import BLIND, SILENT
from runtime.guard.training import Refit
from runtime.watch.resampling import resampled
from train.data import Span, Split, make_windows
from train.data.sources import SIMULATED, load_source
from train.evaluation.replay import replay_alarms
from train.models import MODELS
from train.models.fit import EPOCHS, MAX_WINDOWS, fit, prepare
from train.models.layout import lay_out
from train.runs import source_of

app = new_app()


@app.command()
def refit() -> None:
    """Write the new model only if every alarm that was confirmed as an attack is still raised."""
    job = msgspec.json.decode(sys.stdin.buffer.read(), type=Refit)
    normal, attacks = _read(job.normal), _read(job.attacks)
    card = load(job.model, "cpu").card
    if card.compression or card.model not in MODELS:
        raise UserError("only a whole model of powerrt's own can be updated; add the alarms to its data, and export it")
    assert card.alarm
    if (source := source_of(card)).path != SIMULATED and not Path(source.path).exists():
        raise UserError(f"the old model stays, as {source.path}, which it was trained on, is gone; put that back")
    data = lay_out(load_source(source), MODELS[card.model], card.window)
    split = _with_normal(prepare(data, card.window, MODELS[card.model].normal_only), list(normal.values()), card)
    with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        budget, out = card.alarm.false_alarms_per_day, Path(scratch, "update.onnx")
        options = ExportOptions(card.target, card.precision, false_alarms=budget, out=out)
        fitted = fit(card.model, split, card.trained_on.seed, card.trained_on.epochs or EPOCHS)
        model = load(export_model(fitted, split, options), "cpu")
        content = out.read_bytes()
    if missed := _listed(number for number, each in attacks.items() if not _alarms(model, each)):
        raise UserError(
            f"the old model stays, as the new one would miss the confirmed attack of alarm {missed}; "
            "an alarm that is marked normal may be that same attack"
        )
    if content == Path(job.current).read_bytes():
        print("the model stays, as its reviews hold nothing new to learn")
        return
    write_atomic(Path(job.out), content)
    loud = _listed(number for number, each in normal.items() if _alarms(model, each))
    findings = {
        "it has learnt from alarm {}": _listed(normal),
        "it still catches the attack of alarm {}": _listed(attacks),
        "it could not learn to be quiet for alarm {}": loud,
    }
    print("; ".join(["the model is updated", *(text.format(ids) for text, ids in findings.items() if ids)]))


def _read(paths: dict[int, str]) -> dict[int, Recording]:
    return {number: read_recording(Path(path)) for number, path in paths.items()}


def _with_normal(split: Split, recordings: list[Recording], card: Card) -> Split:
    """Add recordings to the training part alone, since each may be the only example of its behaviour."""
    data = split.train.data
    label = max((name for name in data.classes if name not in data.hostile), key=lambda name: _count(split, name))
    added = tuple(replace(_at_rate(each, data.rate_hz), unit=data.unit, labels=((0, label),)) for each in recordings)
    spans = [Span(len(data.recordings) + index, 0, len(each.samples)) for index, each in enumerate(added)]
    data = replace(data, recordings=data.recordings + added, devices=data.devices + data.devices[:1] * len(added))
    train = make_windows(data, [*split.train.spans, *spans], card.window).subsample(MAX_WINDOWS)
    return Split(train, *(replace(part, data=data) for part in split[1:]))


def _count(split: Split, name: str) -> int:
    return int((split.train.labels == split.train.data.classes.index(name)).sum())


def _at_rate(recording: Recording, rate_hz: float) -> Recording:
    step = recording.require_rate() / rate_hz
    return replace(recording if same_rate(step, 1) else resampled(recording, step), rate_hz=rate_hz)


def _alarms(model: Model, recording: Recording) -> bool:
    alarms = replay_alarms(model, stream.replay(recording, recording.require_rate()))
    return any(alarm.reason not in (SILENT, BLIND) for alarm in alarms)


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


if __name__ == "__main__":
    run_app(app)
