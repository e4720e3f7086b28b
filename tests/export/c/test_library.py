"""The exported files, in the hands of compilers, build systems and emulated boards."""

import ctypes
import re
import subprocess
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from bench.microcontroller.emulator import HERE as BOARD
from bench.microcontroller.emulator import emulate
from export.c import c_sources
from export.c.library import footprint
from export.options import ExportOptions
from export.pipeline import export_model
from export.to_onnx.build import build, with_settings
from firmware_bridge import UserError
from firmware_bridge.simulation.devices import simulate
from runtime import load
from tests.export.c.helpers import HERE, STRICT, WITH_MODEL, write_model
from tests.support import ROOT, baseline_of, learnt_run, needs, small_data, small_export, steady
from train.data.sources import Source, load_source
from train.models.fit import fit, prepare

WATTS_PER_STEP = np.float32(5 * 2.5e-6 / 0.1)  # Of the emulated INA226.
ARM = "arm-none-eabi-gcc", "qemu-system-arm"
TWO_MODELS = """
#include <stdio.h>
#include "powerrt_rf_int8.h"
#include "powerrt_cnn_int8.h"
#if defined(POWERRT_WINDOW) || defined(powerrt_predict)
#error "a short name could mean either model"
#endif
int main() {
    static float window[POWERRT_RF_INT8_WINDOW], answers[2][POWERRT_CNN_INT8_CLASSES];
    static powerrt_cnn_int8_detector detector;
    powerrt_verdict verdict;
    if (!fread(window, sizeof window, 1, stdin)) return 1;
    powerrt_rf_int8_predict(window, answers[0]);
    for (float sample : window) powerrt_cnn_int8_push(&detector, sample), powerrt_cnn_int8_poll(&detector, &verdict);
    for (int index = 0; index < POWERRT_CNN_INT8_CLASSES; index++) answers[1][index] = verdict.probabilities[index];
    fwrite(answers, sizeof answers, 1, stdout);
}
"""


def written(exported, name, windows):
    files, lines = c_sources(Path(f"{name}.c.onnx"), exported.content, exported.model, windows)
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return lines


@cache
def router_run(model):
    split = prepare(small_data(), 7500)
    return fit(model, split, 42, 5), split


def router_story():
    return np.concatenate([simulate("router", state, 9, 500).samples for state in ("idle", "flood")])


@needs("g++", "cmake")
def test_two_models_link_into_one_program_through_cmake(folder):
    exports, windows = (
        [build(*learnt_run(name), "c", "int8") for name in ("rf", "cnn")],
        learnt_run("rf")[1].test[:5].samples(),
    )
    for exported, name in zip(exports, ("rf.int8", "cnn.int8"), strict=True):
        assert "gives the file's answers on 100%" in written(exported, name, windows)[-1]
    Path("main.cpp").write_text(TWO_MODELS)
    Path("CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(both CXX)\nadd_executable(both main.cpp)\n"
        "add_subdirectory(powerrt_rf_int8)\nadd_subdirectory(powerrt_cnn_int8)\n"
        "target_link_libraries(both powerrt_rf_int8 powerrt_cnn_int8)\n"
    )
    for command in ("-B", "build"), ("--build", "build"):
        subprocess.run(["cmake", *command], check=True, capture_output=True)
    answers = np.frombuffer(subprocess.check_output(["build/both"], input=windows[0].tobytes()), np.float32)
    assert answers == pytest.approx(np.ravel([each.model.predict(windows[:1]) for each in exports]), abs=0.02)


@needs("arduino-builder", "simavr")
def test_the_folders_sketch_gives_verdicts_on_an_emulated_arduino(folder):
    exported, split = baseline_of(steady(2, 3000), rate_hz=20.0, target="c")
    (folder / "libraries").mkdir(), (folder / "build").mkdir()
    written(exported, "libraries/baseline", split.validation[:5].samples())
    board = "-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder", "-tools", "/usr/bin"
    fixes = (
        "-prefs",
        "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__",
        "-fqbn",
        "arduino:avr:mega:cpu=atmega2560",
    )
    places = "-libraries", folder / "libraries", "-build-path", folder / "build"
    sketch = folder / "libraries/powerrt_baseline/examples/detect/detect.ino"
    subprocess.run(["arduino-builder", "-compile", *board, *fixes, *places, sketch], check=True)
    emulator = ["timeout", "60", "simavr", "-m", "atmega2560", "-f", "16000000", "build/detect.ino.elf"]
    with subprocess.Popen(emulator, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as mega:
        labels = list(
            islice(filter(None, (re.search("normal|anomalous|unfamiliar|gap", line) for line in mega.stderr)), 3)
        )
        mega.terminate()
    assert {match[0] for match in labels} <= {"normal", "anomalous"} and len(labels) == 3


@needs("gcc")
def test_the_plain_pair_keeps_its_documented_names_and_any_label_stays_text(folder):
    labels, exported = ('a"; b', "*/ ??/ \\", "größe\n1", "%s {{ x }}"), small_export("cnn", "int8", "c", window=3000)
    exported = with_settings(exported, classes=labels, hostile=labels[:1], model="*/ #error")
    windows = np.array([exported.model.card.known_answers[0].window(3000)])
    written(exported, "model", windows)
    program = """#include <stdio.h>
    const char *labels[] = POWERRT_LABELS;
    int main(void) { for (int i = 0; i < POWERRT_CLASSES; i++) printf("%s|", labels[i]); }"""
    Path("labels.c").write_text(program)
    subprocess.run(["gcc", *STRICT, "-include", "model.h", "labels.c"], check=True)
    assert subprocess.check_output(["./a.out"]).decode() == "|".join(labels) + "|"
    subprocess.run(["gcc", *STRICT, "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], check=True)
    ctypes.CDLL(folder / "model.so").powerrt_predict(windows.ctypes, (answer := np.empty(4, np.float32)).ctypes)
    assert answer == pytest.approx(exported.model.predict(windows)[0], abs=0.02)


@needs("gcc")
def test_c_that_fails_is_never_written_and_a_missing_compiler_is_said(folder, monkeypatch, capsys):
    options = ExportOptions("c", "int8")
    for flags, message in (
        ("-funsafe-math-optimizations", "fails its check"),
        ("-Dsqrtf=fabsf -fno-builtin", "answers on only"),
    ):
        monkeypatch.setenv("CC", f"gcc {flags}")
        with pytest.raises(UserError, match=message):
            export_model(*learnt_run("svm"), options)
    assert not (folder / "models").exists()
    monkeypatch.setenv("PATH", ""), monkeypatch.delenv("CC")
    export_model(*learnt_run("svm"), options)
    assert "there is no C compiler" in capsys.readouterr().out


@needs("gcc")
def test_export_replaces_only_its_own_sources_and_keeps_an_edited_sketch(folder):
    Path("mine.c").write_text("int mine;")
    with pytest.raises(UserError, match=r"mine\.c is not this model's"):
        export_model(*learnt_run("svm"), ExportOptions("c", out=Path("mine.onnx")))
    export_model(*learnt_run("svm"), ExportOptions("c", out=Path("a-b.onnx")))
    (sketch := Path("powerrt_a_b/examples/detect/detect.ino")).write_text("edited")
    export_model(*learnt_run("rf"), ExportOptions("c", out=Path("a-b.onnx")))
    assert sketch.read_text() == "edited" and '"rf, float32' in Path("a-b.h").read_text()
    with pytest.raises(UserError, match="not this model's"):
        export_model(*learnt_run("svm"), ExportOptions("c", out=Path("a_b.onnx")))


@needs("gcc")
def test_a_queue_of_a_wrong_or_of_two_lengths_does_not_build(folder):
    write_model((exported := build(*learnt_run("svm"), "c")).content, exported.model.card)
    subprocess.run(["gcc", "-c", "model.c"], check=True)
    for queue, source, message in (1000, "model.c", "power of two"), (1024, "model.o", "with_its_own_queue"):
        command = ["gcc", f"-DPOWERRT_QUEUE={queue}", "-include", "model.h", source, HERE / "stream.c", "-lm"]
        assert message in subprocess.run(command, capture_output=True, text=True).stderr


@needs(*ARM)
@pytest.mark.parametrize("model", ["edge", "cnn"])
def test_the_example_detects_on_an_emulated_cortex_m4(folder, model):
    exported, firmware = build(*router_run(model), "c", "int8"), ROOT / "firmware_bridge/firmware"
    write_model(exported.content, exported.model.card)
    sources = ["-I", firmware, HERE / "plug.c", ROOT / "export/c/detect_on_plug.c", firmware / "powerrt_ina.c"]
    refused = subprocess.run([ARM[0], "-c", *WITH_MODEL[1:3], *sources[:2], sources[3]], capture_output=True, text=True)
    assert "must not judge a real device" in refused.stderr
    steps = np.round(router_story() / WATTS_PER_STEP).astype("<i2")
    labels, alarms = zip(*emulate(folder, [*WITH_MODEL, *sources], steps.tobytes()).lines, strict=True)
    expected = exported.model.predict(steps.reshape(-1, 7500) * WATTS_PER_STEP).argmax(axis=1)
    assert list(labels) == [exported.model.classes[best] for best in expected] and len(set(labels)) > 1
    assert model != "edge" or (alarms[0], alarms[-1]) == (0, 1)


@needs(*ARM)
def test_sampling_goes_on_during_a_verdict_and_an_overflow_is_a_gap(folder):
    exported, story = build(*router_run("edge"), "c", "int8"), router_story()
    write_model(exported.content, exported.model.card)
    expected = [exported.model.classes[best] for best in exported.model.predict(story.reshape(-1, 7500)).argmax(axis=1)]
    *verdicts, dropped = emulate(folder, [*WITH_MODEL, "-DPERIOD=2400", HERE / "interrupts.c"], story.tobytes()).lines
    assert dropped == ("dropped", 0) and [label for label, _ in verdicts] == expected
    *verdicts, dropped = emulate(folder, [*WITH_MODEL, "-DPERIOD=400", HERE / "interrupts.c"], story.tobytes()).lines
    assert dropped[1] > 0 and 0 < len(verdicts) < len(expected)


@needs(*ARM)
@pytest.mark.parametrize(("model", "bits"), [("edge", 16), ("cnn", 32)])
def test_a_cortex_m0_plus_needs_no_double_precision(folder, model, bits):
    """Its code runs on the emulated Cortex-M4, which is made to trap unaligned reads as the smaller core does."""
    exported, windows = (
        with_settings(build(*router_run(model), "c", "int8"), window_bits=bits),
        router_story()[-15_000:],
    )
    compiled = write_model(exported.content, exported.model.card)
    lines, ram, _ = emulate(folder, [*WITH_MODEL, BOARD / "detector.c"], windows.tobytes(), ("-mcpu=cortex-m0plus",))
    expected = exported.model.predict(windows.reshape(-1, 7500)).argmax(axis=1)
    assert [label for label, _ in lines] == [exported.model.classes[best] for best in expected]
    symbols = subprocess.check_output(["arm-none-eabi-nm", "a.out"], text=True)
    assert "__aeabi_fmul" in symbols and not re.search(r"__aeabi_(d|\w+2d)|df[23]|malloc", symbols)
    assert 0 < footprint(compiled, exported.model.card).ram - ram < 1500


@needs(*ARM)
def test_edge_on_pmd_fits_32_kb_of_ram(folder, real_data, capsys, monkeypatch):
    split = prepare(load_source(Source(str(real_data("pmd")))), 7500)
    monkeypatch.setattr("train.compression.candidates.STUDENTS", ["level only"])
    path = export_model(fit("edge", split, 42), split, ExportOptions("c", "int8", max_ram_kb=32, compress=True))
    assert re.search(r"RAM kB +Flash kB.*whole, with a 16-bit window[^\n]*chosen", capsys.readouterr().out, re.DOTALL)
    model, windows, name = load(path), split.validation.subsample(40).samples(), "powerrt_edge_small_int8"
    sources = ["-include", f"models/{name}/src/{name}.h", *folder.glob(f"models/{name}/src/*.c"), BOARD / "detector.c"]
    lines, ram, _ = emulate(folder, sources, windows.tobytes())
    same = [
        model.classes[best] == label
        for best, (label, _) in zip(model.predict(windows).argmax(axis=1), lines, strict=True)
    ]
    assert ram < 32_000 and np.mean(same) > 0.9
    with pytest.raises(UserError, match="add --target c"):
        ExportOptions(max_ram_kb=32)
