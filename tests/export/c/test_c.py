import ctypes
import subprocess

import msgspec
import numpy as np
import pytest

from export.c import c_sources, header
from export.options import ExportOptions
from export.pipeline import export_model
from firmware_bridge.simulation.devices import simulate
from runtime import load
from runtime.model_file import ModelFile
from tests.support import ROOT, needs, small_data, small_export, small_run
from train.models import MODELS
from train.models.fit import fit, prepare

WATTS_A_STEP = np.float32(5 * 2.5e-6 / 0.1)  # of the emulated INA226


@needs("gcc")
@pytest.mark.parametrize(("model", "precision"), [*((model, "int8") for model in MODELS), ("cnn", "float32")])
def test_c_gives_the_files_probabilities(tmp_path, model, precision):
    exported = small_export(model, precision, "c", window=3000)
    files, _ = c_sources(ModelFile(tmp_path / "model.onnx", exported.content, exported.model.card))
    for path, content in files.items():
        path.write_bytes(content)
    assert b"malloc" not in files[tmp_path / "model.c"]
    subprocess.run(
        ["gcc", "-std=c99", "-O2", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], cwd=tmp_path, check=True
    )
    samples = small_run(model, 3000)[1].test.subsample(20).samples()
    expected = exported.model.predict(samples)
    answers, library = np.empty_like(expected), ctypes.CDLL(tmp_path / "model.so")
    for window, answer in zip(samples, answers, strict=True):
        library.powerrt_predict(window.ctypes, answer.ctypes)
    assert np.median(np.abs(answers - expected)) < 1e-3 and answers == pytest.approx(expected, abs=0.05)


@needs("gcc")
def test_labels_stay_text_in_the_header(tmp_path):
    labels = ('a"; b', "*/ ??/ \\", "größe\n1", "%s")
    card = msgspec.structs.replace(small_export("cnn").model.card, classes=labels)
    program = """#include <stdio.h>
    int main(void) { const char *l[] = POWERRT_LABELS; for (int i = 0; i < 4; i++) printf("%s|", l[i]); }"""
    (tmp_path / "labels.c").write_text(header(card) + program)
    subprocess.run(["gcc", "-std=c99", "labels.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]).decode() == "|".join(labels) + "|"


@needs("arm-none-eabi-gcc", "qemu-system-arm")
@pytest.mark.parametrize("model", ["edge", "cnn"])
def test_the_example_detects_on_an_emulated_cortex_m4(folder, model):
    """The linker script allows 256 kB of flash and 96 kB of RAM. Run with -s to see the figures."""
    split = prepare(small_data(), 7500, MODELS[model].normal_only)
    path = export_model(fit(model, split, 42), split, ExportOptions("c", "int8", max_loss=5))
    firmware, board = ROOT / "firmware_bridge/firmware", ROOT / "tests/export/c/cortex_m4"
    sources = [
        board / "board.c",
        ROOT / "export/c/detect_on_plug.c",
        firmware / "powerrt_ina.c",
        f"models/{model}.int8.c",
    ]
    command = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2", "-nostartfiles"]
    command += [
        "--specs=nano.specs",
        "-T",
        board / "memory.ld",
        "-I",
        firmware,
        "-include",
        f"models/{model}.int8.h",
        *sources,
        "-lm",
    ]
    assert "must not judge a real device" in subprocess.run(command, capture_output=True, text=True).stderr
    subprocess.run([*command, "-DPOWERRT_SIMULATED_SENSOR"], check=True)

    story = [simulate("router", state, 9, 500).samples for state in ("idle", "flood")]
    steps = np.round(np.concatenate(story) / WATTS_A_STEP).astype("<i2")
    steps.tofile("steps")
    emulator = [
        "qemu-system-arm",
        "-M",
        "mps2-an386",
        "-nographic",
        "-semihosting",
        "-icount",
        "shift=0",
        "-kernel",
        "a.out",
    ]
    output = subprocess.run(emulator, capture_output=True, text=True, timeout=120, check=True, stdin=subprocess.DEVNULL)
    *verdicts, (_, ram) = (line.split() for line in output.stderr.splitlines())
    host = load(path)
    labels = [host.classes[best] for best in host.predict(steps.reshape(-1, 7500) * WATTS_A_STEP).argmax(axis=1)]
    assert [label for _, label, _ in verdicts] == labels and len(set(labels)) > 1
    assert model != "edge" or (verdicts[0][0], verdicts[-1][0]) == ("calm", "alarm")
    assert int(ram) < 95_000  # so the stack never met the data
    flash = subprocess.check_output(["arm-none-eabi-size", "a.out"], text=True).split()[6]
    instructions = np.median([int(each[2]) for each in verdicts])
    print(f"{model}: flash {flash} B, RAM {ram} B, {instructions:,.0f} instructions per window")
