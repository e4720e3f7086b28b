import json

import pytest

from bench.peers.features import numpy_features
from bench.speed import compare_speed, publish
from tests.support import learnt_run, small_run


def test_the_numpy_peer_computes_our_features():
    fitted, split = small_run("rf")
    assert numpy_features(5000)(split.test.samples()) == pytest.approx(split.test.map(fitted.embed), rel=2e-3, abs=1e-3)


def test_every_peer_races_with_the_same_weights_and_no_report_is_replaced(folder):
    entries = [
        entry for model in ("svm", "cnn_rf", "cnn_lstm") for entry in compare_speed(*learnt_run(model), "cpu", 0.01)
    ]
    publish(entries, "simulated data", "cpu", folder)
    publish(entries[:2], "other data", "cpu", folder)
    assert json.loads((folder / "speed-cpu-2.json").read_text())["data"] == "other data"
    for model, peers in ("svm", 2), ("cnn_rf", 5), ("cnn_lstm", 5):
        accuracies = [entry.accuracy for entry in entries if entry.model == model]
        assert len(accuracies) >= 2 + peers and min(accuracies) > 0.85
    results = json.loads((folder / "speed-cpu.json").read_text())
    times = {entry.runner: entry.us_per_window[64] for entry in entries if entry.model == "cnn_lstm"}
    ours = {precision: times.pop(f"powerrt {precision}") for precision in ("float32", "int8")}
    in_float32 = [times[runner] for runner in ("PyTorch", "ONNX Runtime float", "OpenVINO f32")]
    for precision, peers in ("float32", in_float32), ("int8", times.values()):
        assert results["speed_ups"][precision]["cnn_lstm"]["64"] == pytest.approx(min(peers) / ours[precision])
    assert all(entry.limit_us > 0 for entry in entries if entry.runner == "powerrt int8")
    assert (folder / "speed-cpu.png").read_bytes().startswith(b"\x89PNG")


def test_our_files_run_on_the_engine_that_is_asked_for():
    entries = compare_speed(*learnt_run("edge"), "cpu", 0.01, "onnxruntime")
    assert [entry.engine.split()[0] for entry in entries] == ["ONNX", "ONNX"]
