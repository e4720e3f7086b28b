"""Files that a release has written. They are never made again: later releases must open them as they are."""

import json
import shutil

import numpy as np
import pytest

from export.to_onnx.build import emit
from export.to_onnx.layers.ort import OrtFloatLayers
from firmware_bridge.errors import UserError
from runtime import load
from tests.support import ROOT, small_run
from train.data.sources import Source, load_source
from train.models import spec_of
from train.onnx_builder import as_function
from train.runs import read_run

SAMPLES = ROOT / "tests/samples/format-1"
STORED = np.load(SAMPLES / "answers.npz")


def test_a_model_file_gives_its_stored_answers():
    model = load(SAMPLES / "cnn_rf.int8.onnx")
    assert (model.classes, model.window, model.rate_hz, model.unit) == (["idle", "botnet"], 300, 5000, "W")
    assert model.card.alarm and model.card.trained_on.simulated
    assert model.predict(STORED["windows"]) == pytest.approx(STORED["exported"], abs=0.05)


@pytest.mark.parametrize("model", ["svm", "cnn_rf", "edge", "baseline"])
def test_a_run_gives_its_stored_answers_and_exports(model):
    fitted = read_run(SAMPLES / model)
    graph, _ = emit(fitted, small_run(model, 300, 2)[1].train, OrtFloatLayers)
    for predict in (fitted.predict, as_function(graph, "probabilities")):
        assert predict(STORED["windows"]) == pytest.approx(STORED[model], abs=0.02)


def test_a_slow_plugs_run_gives_its_stored_answers():
    stored = np.load(SAMPLES / "slow-answers.npz")
    assert read_run(SAMPLES / "slow-baseline").predict(stored["windows"]) == pytest.approx(stored["answers"], abs=0.02)


def test_runs_and_a_file_of_a_users_own_models_give_their_stored_answers():
    stored, windows, data = np.load(SAMPLES / "own-answers.npz"), STORED["windows"], load_source(Source())
    for name in "module", "tree":
        fitted = read_run(SAMPLES / f"own-{name}", spec_of(f"{SAMPLES}/own.py:{name}", data, 300))
        assert fitted.predict(windows) == pytest.approx(stored[name], abs=0.02)
    assert load(SAMPLES / "own-module.float.onnx").predict(windows) == pytest.approx(stored["module"], abs=0.02)


def test_a_newer_or_damaged_run_gets_a_clear_message(tmp_path):
    run = shutil.copytree(SAMPLES / "svm", tmp_path / "run")
    (run / "weights.npz").write_bytes((run / "weights.npz").read_bytes()[:100])
    with pytest.raises(UserError, match="damaged; delete it"):
        read_run(run)
    (run / "card.json").write_text(json.dumps({"format": 2, "layout": "unknown"}))
    with pytest.raises(UserError, match=r"format 2 .* upgrade powerrt"):
        read_run(run)
