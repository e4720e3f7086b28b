"""Each kernel against ONNX Runtime, on seeded random shapes, in every form of vector code."""

import numpy as np
import onnxruntime as ort
import pytest

from runtime.engines.native.compiler import compile_graph, this_machine
from runtime.engines.native.executable import Executable
from runtime.engines.native.kernels.pairing import paired_runs
from tests.runtime.engines.native.graphs import FAMILIES, Graph
from tests.runtime.engines.native.machines import MACHINES, run_on

SEEDS = 6
EXACT = {"moving_data", "sorting", "integer_convolution"}
ABSOLUTE_ERRORS = {"integer_lstm": 3e-3}  # A hidden value on a rounding boundary may fall to either side.


def on_onnx_runtime(content, windows):
    """The windows go one at a time, because its integer LSTM takes its scales from the whole batch."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(content, options)
    return np.concatenate([session.run(None, {"samples": window[None]})[0] for window in windows])


def on_this_machine(content, windows, classes):
    return Executable(compile_graph(content, windows.shape[1], classes, this_machine())).run(windows)


def assert_agrees(family, seed, run, families=FAMILIES, count=9):
    g = Graph([seed, *family.encode()])
    content = g.finish(*families[family](g))
    windows = g.normal(count, g.window)
    expected = on_onnx_runtime(content, windows)
    tolerance = 0 if family in EXACT else 2e-5
    answers = run(content, windows, expected.shape[1])
    np.testing.assert_allclose(answers, expected, rtol=tolerance, atol=ABSOLUTE_ERRORS.get(family, tolerance))


@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_agree_with_onnx_runtime(family):
    for seed in range(SEEDS):
        assert_agrees(family, seed, on_this_machine)


@pytest.mark.parametrize("machine", MACHINES)
def test_every_form_agrees_with_onnx_runtime(machine):
    for family in FAMILIES:
        assert_agrees(family, SEEDS + list(MACHINES).index(machine), lambda *arguments: run_on(machine, *arguments))


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("weight", [64, 127, -128])
def test_integer_sums_are_exact_at_the_extremes(machine, weight):
    g = Graph()
    x = g("QuantizeLinear", g.input(1, 37), 1.0, np.uint8(0))
    content = g.finish(g("Cast", g("MatMulInteger", x, np.full((37, 3), weight, np.int8)), to=1))
    windows = np.repeat(np.float32([[0], [255]]), 37, axis=1)
    assert run_on(machine, content, windows, 3).tolist() == [[0] * 3, [255 * 37 * weight] * 3]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("sign", [1, -1])
def test_sums_of_paired_steps_are_exact_on_both_sides_of_their_limit(machine, sign):
    """Four weights of 32 just fit in 16 bits, so each 33 must keep its step out of a pair."""
    rng, g = np.random.default_rng(sign + 1), Graph()
    weights = np.full((101, 19), 32)
    weights[rng.integers(101, size=2), rng.integers(19, size=2)] = 33
    assert {run.steps for run in paired_runs(sign * weights[:100])} == {1, 2}
    x = g("QuantizeLinear", g.input(5, 101), 1.0, np.uint8(0))
    content = g.finish(g("Cast", g("MatMulInteger", x, np.int8(sign * weights)), to=1))
    rows = np.stack([np.full((5, 101), 255), rng.integers(256, size=(5, 101))])
    answers = run_on(machine, content, np.float32(rows).reshape(2, -1), 5 * 19)
    np.testing.assert_array_equal(answers, (rows @ (sign * weights)).reshape(2, -1))


def test_runs_cover_every_step_in_few_loops_and_pair_at_least_half():
    rng, counts = np.random.default_rng(0), set()
    for _ in range(200):
        steps = rng.integers(1, 60)
        weights = np.int8(rng.choice([32, 33, -32, -33], (4 * steps, 2), p=[0.7, 0.02, 0.26, 0.02]))
        runs = paired_runs(weights)
        counts.add(len(runs))
        assert not runs or sum(run.turns * run.steps for run in runs) == steps
        assert not runs or sum(2 * run.turns for run in runs if run.steps == 2) >= steps / 2
    assert counts == set(range(8))


@pytest.mark.parametrize(("name", "function"), [("Exp", np.exp), ("Log", np.log), ("Tanh", np.tanh)])
def test_functions_hold_over_the_whole_range(name, function):
    sizes = np.float32([0, 1e-42, *np.geomspace(1e-37, 1e38, 300), *np.linspace(0.5, 86, 300), np.inf, np.nan])
    values, g = np.concatenate([sizes, -sizes]), Graph()
    content = g.finish(g(name, g("Mul", g.input(1), values)))
    with np.errstate(all="ignore"):
        expected = function(values.astype(float)).astype(np.float32)
    (answers,) = on_this_machine(content, np.ones((1, 1), np.float32), len(values))
    np.testing.assert_allclose(answers, expected, rtol=5e-7, atol=2e-38 if name == "Exp" else 3e-7)
