"""The GPU's kernels against ONNX Runtime, with no GPU. tests/runtime/engines/test_gpu.py runs them on a real one."""

import subprocess
from functools import partial

import numpy as np
import pytest
from onnx import TensorProto

from export.to_onnx.build import build
from runtime.engines.native.errors import UnsupportedGraph
from runtime.engines.native.gpu.compiler import compile_graph
from tests.runtime.engines.native.gpu.emulator import H100, OLD_CARD, emulate
from tests.runtime.engines.native.graphs import FAMILIES, GPU_FAMILIES, Graph
from tests.runtime.engines.native.test_engine import assert_agree
from tests.runtime.engines.native.test_kernels import assert_agrees
from tests.support import OWN, learnt_run, needs, small_export, small_run
from train.models import MODELS

pytestmark = needs("gcc")


@pytest.mark.parametrize("family", GPU_FAMILIES)
def test_kernels_agree_with_onnx_runtime(family):
    for seed, shared_limit in enumerate((H100, H100, 4096)):
        assert_agrees(family, seed, partial(emulate, shared_limit=shared_limit), GPU_FAMILIES, count=2)


@pytest.mark.parametrize(
    ("window", "precision", "shared_limit"), [(7500, "float32", H100), (1009, "int8", OLD_CARD), (30, "float16", H100)]
)
@pytest.mark.parametrize("model", MODELS)
def test_models_agree_with_onnx_runtime_and_show_a_bad_sample(model, window, precision, shared_limit):
    exported = small_export(model, precision, "cuda", window)
    windows = np.concatenate([small_run(model, window)[1].test.subsample(4).samples(), np.full((3, window), 2.25)])
    windows[-2, 0], windows[-1, -1] = np.nan, -np.inf
    answers = emulate(exported.content, np.float32(windows), len(exported.model.classes), shared_limit)
    expected = exported.model.predict(windows[:-2])
    if precision == "float32":
        assert_agree(answers[:-2], expected)
    assert answers[:-2] == pytest.approx(expected, abs=0.03)
    assert not np.isfinite(answers[-2:]).any()


def test_a_cast_to_float16_still_rounds():
    g = Graph()
    halves = [g("Cast", each, to=TensorProto.FLOAT16) for each in (g.input(3), np.float32([0.1, 1, 1]))]
    windows = np.float32([[230.06, 1e-3, -2049]])
    answers = emulate(g.finish(g("Cast", g("Mul", *halves), to=TensorProto.FLOAT)), windows, 3)
    assert np.array_equal(answers, np.float32(np.float16(windows)) * np.float32(np.float16([0.1, 1, 1])))


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize("name", ["small", "perceptron", "boosted"])
@pytest.mark.filterwarnings("ignore")
def test_users_models_give_their_known_answers(name, precision):
    exported = build(*learnt_run(f"{OWN}:{name}"), "cuda", precision)
    known = exported.model.card.known_answers
    answers = emulate(exported.content, np.array([each.window(300) for each in known]), 3)
    assert answers == pytest.approx(np.array([each.probabilities for each in known]), abs=0.01)


@needs("ptxas")
@pytest.mark.parametrize("model", ["rf", "lstm", "cnn_transformer"])
def test_nvidias_assembler_takes_the_code(model, folder):
    (folder / "kernel.ptx").write_bytes(compile_graph(small_export(model, target="cuda").content, 7500, 4, H100).code)
    assert subprocess.run(["ptxas", "--gpu-name", "sm_87", "kernel.ptx"]).returncode == 0


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - GPU_FAMILIES.keys()))
def test_operators_with_loops_for_one_thread_are_refused(family):
    g = Graph()
    with pytest.raises(UnsupportedGraph, match="the operator"):
        compile_graph(g.finish(*FAMILIES[family](g)), g.window, 1, H100)


@pytest.mark.parametrize("index", [8, -9])
def test_a_fixed_index_that_is_out_of_bounds_is_an_error(index):
    g = Graph()
    with pytest.raises(ValueError, match="out of bounds"):
        compile_graph(g.finish(g("Gather", g.input(8), [0, index], axis=1)), 8, 2, H100)


def test_a_computed_index_never_leaves_its_tensor():
    g = Graph()
    x = g.input(4)
    indices = g("Where", g("Greater", x, 0.0), np.int32([4, -5, 2**24, -1]), np.int32(0))
    answers = emulate(g.finish(g("GatherElements", x, indices, axis=1)), np.float32([[1, 2, 3, 4]]), 4)
    assert answers.tolist() == [[4] * 4]
