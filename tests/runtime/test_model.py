import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec
import numpy as np
import onnx
import onnxruntime as ort
import pytest

from export.to_onnx.build import with_card
from firmware_bridge.errors import UserError
from runtime import load
from runtime.card import AlarmSettings, TrainingRange
from runtime.engines import Unsuitable, cuda, native, onnxruntime_cpu
from runtime.model import DEMO, load_newest
from runtime.profiling.timing import Timer
from tests.support import PREDICT_EACH, ROOT, needs, saved, small_export, small_run
from train.models import MODELS, PAPER_MODELS

no_gpu = pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="this machine has a GPU")  # noqa: PTH110


def edited(path, **changes):
    path.write_bytes(with_card(onnx.load(DEMO), msgspec.structs.replace(load(DEMO).card, **changes)))
    return path


def test_predict_takes_any_number_of_windows_of_any_number_type():
    model, windows = load(DEMO), np.random.default_rng(0).normal(2, 0.1, (100, 7500))
    assert (model.classes, model.window, model.rate_hz, model.unit) == (
        ["service", "reboot", "idle", "botnet"],
        7500,
        5000,
        "W",
    )
    answers = model.predict(np.asfortranarray(windows))
    assert answers.dtype == np.float32 and model.predict(windows[:0]).shape == (0, 4)
    with ThreadPoolExecutor(4) as pool:
        assert np.concatenate(list(pool.map(model.predict, windows[:, None].tolist()))) == pytest.approx(
            answers, abs=1e-5
        )


@pytest.mark.parametrize(
    "windows", [np.ones(7500), np.ones((2, 7499)), np.full((1, 7500), np.nan), np.full((99, 7500), np.inf)]
)
def test_predict_refuses_what_it_cannot_judge(windows):
    with pytest.raises(UserError, match=r"shape|not finite"):
        load(DEMO).predict(windows)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("model", MODELS)
def test_one_bad_sample_anywhere_is_refused_by_every_model(model, bad):
    for place in (0, 4321, 7499):
        window = small_run(model)[1].test[:1].samples()
        window[0, place] = bad
        with pytest.raises(UserError, match="not finite"):
            small_export(model, "int8").model.predict(window)


def test_an_engine_of_another_target_is_refused():
    with pytest.raises(UserError, match="not for the target cuda"):
        load(DEMO, "cuda", engine="native")


def test_a_wrong_known_answer_or_a_newer_format_is_refused(tmp_path):
    known = load(DEMO).card.known_answers[0]
    wrong = msgspec.structs.replace(known, probabilities=(0.25,) * 4)
    with pytest.raises(UserError, match="misses a known answer"):
        load(edited(tmp_path / "wrong.onnx", known_answers=(wrong,)))
    with pytest.raises(UserError, match=r"format 2 .* upgrade powerrt"):
        load(edited(tmp_path / "newer.onnx", format=2))


BAD_CARDS = {
    "a huge window": ({"window": 10**9}, "window"),
    "another window": ({"window": 9000}, "does not map|cannot read|shape"),
    "a rate of 0": ({"rate_hz": 0}, "rate_hz"),
    "a negative tail": ({"tail": -5}, "tail"),
    "a long tail": ({"tail": 7501}, "tail is longer"),
    "volts": ({"unit": "V"}, "unit"),
    "a class twice": ({"classes": ("idle", "idle", "reboot", "botnet")}, "different classes"),
    "too few classes": ({"classes": ("idle", "botnet")}, "one probability per class"),
    "an unknown hostile class": ({"hostile": ("mirai",)}, "not hostile"),
    "no alarm": ({"alarm": None}, "no alarm settings"),
    "no possible alarm": ({"alarm": AlarmSettings(8, 7, 7, 1, 1)}, "no alarm settings"),
    "a threshold out of reach": ({"alarm": AlarmSettings(1e300, 7, 0, 1, 1)}, "threshold"),
    "no evidence from any window": ({"alarm": AlarmSettings(8, 1e-9, 0, 1, 1)}, "clip"),
    "a threshold of 0": ({"alarm": AlarmSettings(0, 7, 0, 1, 1)}, "threshold"),
    "a range upside down": ({"training_range": TrainingRange((3, 1), (0, 1), 0)}, "upside down"),
    "no known answers": ({"known_answers": ()}, "no known answers"),
    "a tolerance for anything": ({"tolerance": 1}, "tolerance"),
    "an unknown target": ({"target": "npu"}, "no target"),
}


@pytest.mark.parametrize("case", BAD_CARDS)
def test_a_card_is_checked_on_loading(tmp_path, case):
    changes, message = BAD_CARDS[case]
    with pytest.raises(UserError, match=message):
        load(edited(tmp_path / "bad.onnx", **changes))


@pytest.mark.parametrize("engine", ["native", "onnxruntime"])
def test_outputs_are_found_by_name_and_an_extra_one_is_ignored(tmp_path, engine):
    graph, windows = onnx.load(DEMO), small_run("cnn")[1].test[:3].samples()
    graph.graph.node.append(onnx.helper.make_node("Neg", ["samples"], ["extra"]))
    graph.graph.output.insert(0, onnx.helper.make_tensor_value_info("extra", onnx.TensorProto.FLOAT, None))
    onnx.save(graph, tmp_path / "extra.onnx")
    for batch in (windows[:1], windows):
        assert load(tmp_path / "extra.onnx", engine=engine).predict(batch) == pytest.approx(
            load(DEMO).predict(batch), abs=1e-5
        )


def test_random_damage_gives_a_model_or_a_message(tmp_path):
    random, content = np.random.default_rng(0), DEMO.read_bytes()
    card_start = content.rindex(b'{"format"')
    for trial in range(150):
        damaged = bytearray(content)
        damaged[random.integers(card_start - 40, len(content))] = random.choice(list(b'0123456789-e"\xff'))
        (tmp_path / "damaged.onnx").write_bytes(damaged[: random.integers(len(content))] if trial < 20 else damaged)
        with suppress(UserError):
            assert load(tmp_path / "damaged.onnx", engine="onnxruntime").window == 7500


@no_gpu
def test_the_newest_model_that_can_run_here_is_taken_and_no_gpu_is_faked(folder):
    for age, (name, target) in enumerate([("gpu", "cuda"), ("new", "cpu"), ("old", "cpu")]):
        os.utime(saved(small_export("cnn", target=target), folder / "models" / f"{name}.onnx"), (0, 1000 - age))
    assert load_newest().name == "models/new.onnx"
    assert "CPU" in load("models/gpu.onnx", "cpu").engine.description
    for target in (None, "cuda", "tensorrt"):
        with pytest.raises(UserError, match="no NVIDIA driver"):
            load("models/gpu.onnx", target)
    with pytest.raises(UserError, match="no target 'npu'"):
        load("models/new.onnx", "npu")
    with pytest.raises(UserError, match="no engine 'npu'"):
        load("models/new.onnx", engine="npu")


@pytest.mark.skipif(cuda.PROVIDER in ort.get_available_providers(), reason="onnxruntime-gpu is installed")
def test_the_cpu_only_package_and_the_clash_are_told_apart(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="for the CPU only; run: pip uninstall"):
        cuda.check_packages()
    (tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match="both installed"):
        cuda.check_packages()


@pytest.mark.parametrize(
    "package", ["runtime.engines.onnxruntime_cpu", "train.onnx_builder", "export.to_onnx.layers.base", "bench.peers"]
)
def test_telemetry_is_off_before_onnx_runtime_is_imported(package):
    check = (
        "event == 'import' and args[0] == 'onnxruntime' and os._exit(os.environ.get('ORT_DISABLE_TELEMETRY') != '1')"
    )
    program = f"import os, sys; sys.addaudithook(lambda event, args: {check}); import {package}; sys.exit(1)"
    assert subprocess.run([sys.executable, "-c", program], env={"PYTHONPATH": str(ROOT)}).returncode == 0


def test_short_windows_are_taken_a_few_at_a_time_so_that_memory_stays_small():
    assert small_export("svm", window=30).model.engine.max_batch == 64


def test_percentiles_come_from_the_calls(monkeypatch):
    clock = iter(moment for call in range(1, 101) for moment in (0, 1000 * call))
    monkeypatch.setattr("runtime.profiling.timing.time.perf_counter_ns", lambda: next(clock))
    timer = Timer()
    for _ in range(100):
        timer.call(np.negative, np.ones((2, 1)))
    assert msgspec.structs.astuple(timer.latency()) == (100, 50, 90, 99, pytest.approx(200 / 5050e-6, abs=0.1))


@needs("qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 Python")
def test_int8_gives_the_same_answers_on_x86_without_vnni(folder):
    samples = small_run("cnn")[1].test.subsample(4).samples()
    np.save("samples.npy", samples)
    for model in PAPER_MODELS:
        saved(small_export(model, "int8"), folder / f"{model}.onnx")
    subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", PREDICT_EACH, *PAPER_MODELS],
        check=True,
        capture_output=True,
    )
    for model in PAPER_MODELS:
        assert np.load(f"{model}.npy") == pytest.approx(small_export(model, "int8").model.predict(samples), abs=0.021)


def test_a_fallback_that_cannot_run_either_keeps_the_first_reason(monkeypatch):
    def refuse(error):
        def check():
            raise error

        return check

    monkeypatch.setattr(native, "check", refuse(Unsuitable("no such operator")))
    monkeypatch.setattr(onnxruntime_cpu, "check", refuse(UserError("no such package")))
    with pytest.raises(UserError, match=r"^no such operator\. Without that, no such package$"):
        load(DEMO)
