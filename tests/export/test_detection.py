"""Export proves that the file still detects, and says what it cannot."""

import re
from dataclasses import replace

import numpy as np
import pytest

from export import verify
from export.options import ExportOptions
from export.pipeline import export_model
from firmware_bridge import UserError
from firmware_bridge.stream import replay
from runtime import load
from runtime.events import Alarm
from runtime.watch import Watch
from tests.support import dataset, noise
from train.evaluation import evaluate
from train.models.fit import fit, prepare


def attack(name, size):
    """It has the normal level and deviation, so only a model that reads the spectrum can see it."""
    tone = 0.05 * np.sin(np.arange(size) * 1.3) + np.random.default_rng(list(name.encode())).normal(0, 0.035, size)
    return replace(noise(name, "bad"), samples=(1 + tone).astype(np.float32))


@pytest.fixture(scope="module")
def lopsided():
    """Two hours of normal behaviour, and one minute of attack."""
    split = prepare(dataset(noise("normal", "good", 720_000), attack("attack", 6000)), 150)
    return fit("edge", split, 0), split


def test_compression_keeps_a_rare_attack(folder, lopsided, capsys):
    model = load(export_model(*lopsided, ExportOptions(precision="int8", compress=True)), engine="onnxruntime")
    fresh = attack("fresh", 6000)
    assert np.mean(model.predict(fresh.samples.reshape(40, 150)).argmax(axis=1) == model.classes.index("bad")) > 0.9
    watch = Watch(model)
    assert any(isinstance(event, Alarm) for batch in replay(fresh, 100) for event in watch.feed(batch))
    printed = capsys.readouterr().out
    assert re.search(r"level only +0 of 1 +[\d.]+ \(bad\) +9\d\.\d .* loses too much", printed)
    assert "recall     bad: " in printed and "1 of 1 incidents are caught" in printed and "warning" not in printed


def test_a_file_that_loses_a_rare_class_is_not_written(folder, lopsided, monkeypatch):
    monkeypatch.setattr("export.to_onnx.trees.round_leaves", lambda trees: trees._replace(scores=0 * trees.scores))
    with pytest.raises(UserError, match=r"nothing was written: the recall of 'bad' is .* 0.00% after"):
        export_model(*lopsided, ExportOptions(precision="int8"))
    assert not list(folder.iterdir())


def test_lost_or_false_alarms_are_past_any_budget_of_accuracy(lopsided):
    fitted, split = lopsided
    before = verify.Performance(evaluate(fitted, split.validation), incidents=1, caught=1, false_alarms=0)
    assert verify.overrun(before, before, 0, allow_chance=False) is None
    assert "catches 0 of 1" in verify.overrun(before, before._replace(caught=0), 50, allow_chance=True)
    assert "1 false alarms" in verify.overrun(before, before._replace(false_alarms=1), 50, allow_chance=True)


def test_a_model_that_has_learnt_nothing_is_called_so(folder, capsys):
    split = prepare(dataset(noise("normal", "good", 60_000), noise("attack", "bad", 3000)), 150)
    export_model(fit("rf", split, 0), split, ExportOptions())
    printed = capsys.readouterr().out
    assert "no better than always naming the largest class, 'good'" in printed
    assert "cannot be relied on to detect 'bad'" in printed and "no alarm on any validation incident" in printed


def test_a_file_that_cannot_be_loaded_is_not_written(folder, lopsided, monkeypatch):
    monkeypatch.setattr("export.to_onnx.build.known_answers", lambda *_: ())
    with pytest.raises(UserError, match="nothing was written: the card of the new file has no known answers"):
        export_model(*lopsided, ExportOptions())
    assert not list(folder.iterdir())


@pytest.mark.parametrize("absurd", [9.91e37, 1e25, -1e15])
def test_an_absurd_reading_costs_only_its_window(folder, absurd):
    normal = noise("normal", "good", 6000)
    normal.samples[30] = absurd
    split = prepare(dataset(normal, noise("attack", "bad", 6000, level=2)), 30)
    card = load(export_model(fit("edge", split, 0), split, ExportOptions()), engine="onnxruntime").card
    assert card.training_range.level == pytest.approx((1, 2), abs=0.05) and card.accuracy["test"] == 1


def test_a_model_that_needs_its_windows_in_step_is_warned_of(folder, capsys):
    def tone(name, label, sign):
        recording = noise(name, label, size=3000)
        return replace(recording, samples=recording.samples + sign * np.sin(np.arange(3000) * np.pi / 15, dtype="f4"))

    recordings = [tone(f"{label}{n}", label, sign) for label, sign in (("good", 1), ("bad", -1)) for n in range(6)]
    split = prepare(dataset(*recordings), 30)
    export_model(fit("cnn", split, 0, epochs=10), split, ExportOptions())
    assert "depend on where a window starts: 100% are right" in capsys.readouterr().out
