"""One comparison with the fitted model, for every model, target and precision."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from export.report import integer_kernels
from export.to_onnx.build import build
from tests.support import learnt_run, small_export, small_run
from train.compression.candidates import smaller_versions
from train.models import MODELS, PAPER_MODELS
from train.models.estimator import EstimatorHead
from train.models.networks import Network
from train.models.trees import Forest

NETWORKS = [name for name, spec in MODELS.items() if isinstance(spec.encoder, Network)]


def assert_parity(fitted, split, exported):
    windows = split.test.overlapping(64)
    samples, expected = windows.samples(), windows.map(fitted.predict)
    alone = np.concatenate([exported.model.predict(window[None]) for window in samples])
    for batch in (5, 64):
        answers = np.concatenate([exported.model.predict(samples[row : row + batch]) for row in range(0, 64, batch)])
        assert np.mean(np.abs(answers - alone).max(axis=1) < 1e-4) >= 0.98
    assert alone.min() >= 0 and alone.max() <= 1 and alone.sum(axis=1) == pytest.approx(1, abs=1e-3)
    errors = np.abs(alone - expected).max(axis=1)
    if exported.model.card.precision == "float32":
        assert np.mean(errors < 1e-4) >= (
            0.98 if isinstance(fitted.head, EstimatorHead) else 1
        )  # a feature can land on a tree's threshold
    elif isinstance(fitted.head, Forest):  # Rounding moves a few of the embedding's values across a threshold.
        assert errors.mean() < 0.5 / np.sqrt(fitted.head.n_trees)
    else:  # A briefly trained network's answers vary little, so the bound follows what a constant answer would miss by.
        assert errors.mean() < min(0.02, np.abs(np.median(expected, axis=0) - expected).max(axis=1).mean() / 3 + 1e-5)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("window", [30, 3000, 7500, 1009])
@pytest.mark.parametrize("model", MODELS)
def test_cpu_files_match_the_fitted_model(model, window, precision):
    assert_parity(*small_run(model, window), small_export(model, precision, window=window))


@pytest.mark.parametrize("target", ["cpu", "c", "tensorrt"])
@pytest.mark.parametrize("model", NETWORKS)
def test_int8_keeps_what_a_network_has_learnt(model, target):
    fitted, split = learnt_run(model)
    samples = split.test.samples()
    expected, answers = fitted.predict(samples), build(fitted, split, target, "int8").model.predict(samples)
    error, error_of_a_constant = (
        np.abs(answers - expected).mean(),
        np.abs(np.median(expected, axis=0) - expected).mean(),
    )
    assert error_of_a_constant > 0.1 and error < error_of_a_constant / 10
    assert np.mean(answers.argmax(axis=1) == expected.argmax(axis=1)) > 0.95


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", ["rf", "svm", "cnn", "cnn_rf", "edge"])
def test_other_numbers_of_classes(model, classes, target):
    assert_parity(*small_run(model, 300, classes), small_export(model, target=target, window=300, classes=classes))


@pytest.mark.parametrize(
    ("target", "precision"), [("tensorrt", "float32"), ("tensorrt", "int8"), ("cuda", "float16"), ("c", "int8")]
)
@pytest.mark.parametrize("model", MODELS)
def test_other_targets_match_and_use_standard_operators(model, target, precision):
    exported = small_export(model, precision, target)
    assert_parity(*small_run(model), exported)
    graph = onnx.load_from_string(exported.content)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} <= ({"", "ai.onnx.ml"} if target == "c" else {""})


@pytest.mark.parametrize("model", PAPER_MODELS)
def test_smaller_versions_are_smaller_and_export_alike(model):
    fitted, split = small_run(model, 3000)
    makers = smaller_versions(fitted, split)
    for make in (makers[1], makers[2], makers[-2]):
        smaller = make()
        assert_parity(smaller, split, build(smaller, split))
        exported = build(smaller, split, precision="int8")
        assert_parity(smaller, split, exported)
        assert exported.model.card.compression
        assert make is makers[-2] or len(exported.content) < len(small_export(model, "int8", window=3000).content)


@pytest.mark.parametrize("model", NETWORKS)
def test_integer_kernels_really_run_and_cannot_saturate(model):
    content = small_export(model, "int8").content
    expected = {"QLinearConv": "cnn" in model, "DynamicQuantizeLSTM": "lstm" in model}
    expected["MatMulIntegerToFloat"] = 11 * ("transformer" in model)
    assert integer_kernels(content) == {name: count for name, count in expected.items() if count}
    assert not integer_kernels(small_export(model).content)
    arrays = map(onnx.numpy_helper.to_array, onnx.load_from_string(content).graph.initializer)
    assert max(np.abs(array).max() for array in arrays if array.dtype == np.int8) == 64


def test_a_float_file_centres_a_quiet_signal_on_a_high_level():
    stepped = 60 + 1.88 * np.round(np.random.default_rng(0).normal(0, 0.5, (50, 7500)))
    session = ort.InferenceSession(small_export("lstm").content)
    (normalised,) = session.run(["normalised"], {"samples": stepped.astype(np.float32)})
    assert np.abs(normalised.mean(axis=2, dtype=float)).max() < 1e-5


@pytest.mark.parametrize("model", NETWORKS)
def test_a_windows_answer_ignores_wild_neighbours(model):
    exported, samples = small_export(model, "int8"), small_run(model)[1].test[:8].samples()
    calm = exported.model.predict(samples)
    samples[1, ::500], samples[2] = 900, 0
    assert exported.model.predict(samples)[[0, 3, 7]] == pytest.approx(calm[[0, 3, 7]], abs=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_plain_onnx_runtime_gives_the_same_answer_even_on_flat_windows(model):
    exported = small_export(model, "int8")
    samples = np.concatenate([small_run(model)[1].test[:3].samples(), np.full((1, 7500), 2.3, np.float32)])
    session = ort.InferenceSession(exported.content)
    assert [each.shape for each in (*session.get_inputs(), session.get_outputs()[0])] == [
        ["batch", 7500],
        ["batch", len(exported.model.classes)],
    ]
    assert session.run(None, {"samples": samples})[0] == pytest.approx(exported.model.predict(samples), abs=0.02)
