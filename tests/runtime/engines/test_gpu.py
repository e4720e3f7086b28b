import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from firmware_bridge.errors import UserError
from runtime import load
from runtime.engines import ENGINES, check_engine
from runtime.engines.cuda_driver import find_gpu
from runtime.engines.native.gpu.compiler import compile_graph
from runtime.engines.native.gpu.launcher import Launcher
from tests.runtime.engines.native.graphs import GPU_FAMILIES, Graph
from tests.runtime.engines.native.test_engine import assert_agree
from tests.runtime.engines.native.test_kernels import assert_agrees, on_onnx_runtime
from tests.support import events, run, saved, small_export, small_run
from train.models import MODELS

pytestmark = pytest.mark.gpu


@pytest.fixture(params=[name for name, spec in ENGINES.items() if spec.on_gpu])
def engine(request):
    try:
        check_engine(request.param)
    except UserError as error:
        pytest.skip(str(error))
    return request.param


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_gives_the_cpus_answers(tmp_path, engine, model, precision):
    exported = small_export(model, precision, ENGINES[engine].target)
    on_gpu = load(saved(exported, tmp_path / "model.onnx"), engine=engine)
    samples = small_run(model)[1].test.overlapping(300).samples()
    expected = exported.model.predict(samples)
    for rows in (
        slice(1),
        slice(1, 2),
        slice(5, 10),
        slice(300),
        slice(20, 25),
        slice(2, 3),
    ):  # graphs are replayed too
        errors = np.abs(on_gpu.predict(samples[rows]) - expected[rows])
        assert errors.max() < 0.1 and np.median(errors) < (1e-5 if precision == "float32" else 1e-2)
    agreement = np.mean(on_gpu.predict(samples).argmax(axis=1) == expected.argmax(axis=1))
    assert agreement >= (0.995 if precision == "float32" else 0.97)
    for bad in (np.nan, -np.inf):
        with pytest.raises(UserError, match="not finite"):
            on_gpu.predict(np.where(np.arange(7500) == 7499, bad, samples[:3]))
    assert on_gpu.predict(samples[:3]) == pytest.approx(expected[:3], abs=0.1)
    assert "no CUDA graph" not in on_gpu.engine.description


@pytest.mark.parametrize("engine", ["native-cuda"], indirect=True)
class TestNativeEngine:
    @pytest.mark.parametrize("family", GPU_FAMILIES)
    def test_kernels_agree_with_onnx_runtime(self, engine, family):
        def launch(shared_limit, content, windows, classes):
            return Launcher(compile_graph(content, windows.shape[1], classes, shared_limit)).run(windows)

        for seed, shared_limit in enumerate([find_gpu().shared_bytes, 4096] * 2):
            assert_agrees(family, seed, partial(launch, shared_limit), GPU_FAMILIES)

    @pytest.mark.parametrize("window", [30, 1009, 7500])
    @pytest.mark.parametrize("model", MODELS)
    def test_answers_are_the_same_in_any_batch_and_from_any_thread(self, engine, tmp_path, model, window):
        exported = small_export(model, target="cuda", window=window)
        on_gpu = load(saved(exported, tmp_path / "model.onnx"), engine=engine)
        assert on_gpu.engine.description == f"native code on {find_gpu().name}"
        windows = small_run(model, window)[1].test.subsample(19).samples()
        alone = np.concatenate([on_gpu.predict(each[None]) for each in windows])
        assert_agree(alone, exported.model.predict(windows))
        orders = [np.arange(count) % len(windows) for count in (2, 17, 64, 255, 700)]
        with ThreadPoolExecutor(2) as callers:
            assert all(callers.map(lambda order: np.array_equal(on_gpu.predict(windows[order]), alone[order]), orders))

    def test_a_graph_that_needs_much_memory_takes_fewer_windows(self, engine):
        g = Graph()
        x = g("Tanh", g("Mul", g.input(1, 1000), g.normal(2000, 1)))
        content = g.finish(g("ReduceMax", x, [1, 2]), g("ReduceMin", x, [1, 2]))
        launcher = Launcher(compile_graph(content, 1000, 2, find_gpu().shared_bytes))
        windows = g.normal(launcher.max_batch, 1000, scale=0.01)
        assert 8 * len(windows) <= 270
        assert launcher.run(windows) == pytest.approx(on_onnx_runtime(content, windows), abs=1e-5)

    def test_the_commands_run_on_it(self, engine, folder):
        path = saved(small_export("cnn", target="cuda"), folder / "model.onnx")
        options = "--engine", engine, "--json"
        profile = json.loads(run("powerrt", "bench", path, *options, "--profile").stdout)
        assert profile["engine"].startswith("native code on")
        assert any("Conv" in layer["operators"] and layer["share"] > 0 for layer in profile["layers"])
        (summary,) = events(run("powerrt", "--demo", "--model", path, *options, "--count", 3).stdout, "summary")
        assert (summary["engine"], summary["windows"]) == (profile["engine"], 3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_training_uses_the_gpu():
    torch.cuda.reset_peak_memory_stats()
    small_run("cnn", 600)
    assert torch.cuda.max_memory_allocated() > 0
