"""The native engine on whole models, as `load` starts it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from firmware_bridge import UserError
from runtime import load
from runtime.engines.native import executable
from runtime.model import DEMO
from runtime.profiling.profile import synthetic_windows
from tests.runtime.engines.native.machines import run_on
from tests.support import ROOT, refusal, run, saved, small_export, small_run
from train.models import MODELS


def assert_agree(answers, expected):
    """A feature on a tree's threshold, or a value on a rounding boundary, may fall to either side."""
    errors = np.sort(np.abs(answers - expected).max(axis=1))
    assert np.median(errors) < 1e-4 and errors[-2] < 0.03 and errors[-1] < 0.06


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("window", [30, 3000, 7500, 1009])
@pytest.mark.parametrize("model", MODELS)
def test_models_agree_with_onnx_runtime_in_any_batch(model, window, precision, tmp_path):
    exported = small_export(model, precision, window=window)
    native = load(saved(exported, tmp_path / "model.onnx"), engine="native")
    samples = small_run(model, window)[1].test.subsample(19).samples()
    flat = np.repeat(np.float32([[0], [2.25]]), window, axis=1)
    windows = np.concatenate([samples, flat, samples[:2] * 1e6, samples[:2] * 1e12])
    alone = np.concatenate([native.predict(each[None]) for each in windows])
    assert_agree(alone, exported.model.predict(windows))
    for batch in (2, 9, len(windows)):
        assert np.array_equal(native.predict(windows[-batch:]), alone[-batch:])
    for bad, row, place in (np.nan, 0, 0), (np.inf, 3, window // 2), (-np.inf, 8, -1), (1e30, 7, 1):
        spoiled = windows[:9].copy()
        spoiled[row, place] = bad
        for batch in (spoiled, spoiled[row : row + 1]):
            with pytest.raises(UserError, match="not finite"):
                native.predict(batch)
    assert np.array_equal(native.predict(windows), alone)


@pytest.mark.parametrize("machine", ["avx2", "portable-x86", "cortex-a76", "cortex-a72"])
@pytest.mark.parametrize("model", ["edge", "svm", "cnn_rf", "cnn_lstm", "cnn_transformer"])
def test_models_agree_on_other_processors(model, machine):
    exported, windows = small_export(model, "int8"), small_run(model)[1].test.subsample(9).samples()
    assert_agree(run_on(machine, exported.content, windows, 4), exported.model.predict(windows))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_edge_agrees_on_flat_windows_at_any_level(precision, tmp_path):
    exported, flat = small_export("edge", precision), np.linspace(-2, 6, 300, dtype=np.float32)[:, None].repeat(7500, 1)
    assert_agree(load(saved(exported, tmp_path / "model.onnx")).predict(flat), exported.model.predict(flat))


def test_read_only_and_strided_windows_are_taken():
    model = load(DEMO)
    windows = synthetic_windows(model.card)[:2]
    expected, spread_out = model.predict(windows), np.repeat(windows, 2, axis=1)[:, ::2]
    windows.flags.writeable = False
    for each in (windows, spread_out):
        assert np.array_equal(model.predict(each[:1]), expected[:1])
        assert np.array_equal(model.predict(each), expected)


def test_threads_give_the_same_answers_and_refuse_the_same_windows(monkeypatch):
    monkeypatch.setattr(executable, "MIN_PIECE_SECONDS", 1e-9)
    one, three = load(DEMO), load(DEMO, threads=3)
    windows = synthetic_windows(one.card)
    assert three.engine.description.endswith("3 threads")
    with ThreadPoolExecutor(2) as callers:
        for count, answers in enumerate(callers.map(three.predict, (windows[:n] for n in range(65)))):
            assert np.array_equal(answers, one.predict(windows[:count]))
    windows[-1, 0] = np.nan
    with pytest.raises(UserError, match="not finite"):
        three.predict(windows)


def with_first_node(path, operator, *constants, **attributes):
    """The demo model, with one more node between its input and the rest."""
    model = onnx.load(DEMO)
    for node in model.graph.node:
        node.input[:] = ["first" if name == "samples" else name for name in node.input]
    names = [f"extra{number}" for number in range(len(constants))]
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants, names))
    model.graph.node.insert(0, onnx.helper.make_node(operator, ["samples", *names], ["first"], **attributes))
    onnx.save(model, path)
    return path


def test_a_graph_with_another_operator_runs_on_onnx_runtime_and_says_why(tmp_path):
    path = with_first_node(tmp_path / "other.onnx", "Shrink", lambd=0.0)
    assert load(DEMO).engine.description.startswith("native ")
    engine = load(path).engine.description
    assert engine.startswith("ONNX Runtime") and "does not support the operator 'Shrink'" in engine
    again = run("powerrt", "--demo", "--count", "1", "--model", path).stderr
    assert engine in again and "Compiling" not in again
    assert "Shrink" in refusal("powerrt", "--demo", "--model", path, "--engine", "native")


def test_a_damaged_graph_is_an_error_and_no_reason_to_fall_back(tmp_path):
    path = with_first_node(tmp_path / "damaged.onnx", "Gather", np.arange(1, 7501), axis=1)
    assert "is damaged" in refusal("powerrt", "--demo", "--model", path)


def test_export_warms_the_cache_and_a_warm_start_imports_no_other_engine(folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert "Compiling" in run("export", "--model", "baseline", "--data", "simulated", "--window", "300").stderr
    program = """
import sys, runtime.cli.commands, runtime
print(runtime.load("models/baseline.float.onnx").engine.description.split()[0])
print(*{"onnx", "onnxruntime", "llvmlite.binding"} & sys.modules.keys())"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert (done.stdout.split(), done.stderr) == (["native"], "")
