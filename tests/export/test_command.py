import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from export import pipeline, verify
from export.options import ExportOptions
from firmware_bridge.errors import UserError
from firmware_bridge.files import write_recording
from runtime import load
from runtime.atomic import write_atomic
from runtime.model_file import read_model_file
from tests.support import dataset, noise, own_recordings, refusal, run, small_run
from train.data.windows import make_windows
from train.evaluation import Evaluation


def test_export_takes_the_last_run_and_trains_again_when_the_data_changes(folder):
    own_recordings(folder / "private-place")
    assert "which classes are hostile" in refusal("train", "--data", "private-place")
    trained = run(
        "train", "--data", "private-place", "--hostile", "flood", "--model", "rf", "--window", "3000", "--seed", "7"
    )
    (name,) = re.findall(r"runs/\S+", trained.stderr)
    done = run("export", "--model", "rf", "--int8")
    assert f"Taking the run {name}" in done.stderr
    for part in (
        "% before",
        "% after",
        "agreement",
        " kB",
        " µs",
        "float32: features, tree thresholds",
        "stored as int16",
    ):
        assert part in done.stdout
    model = load("models/rf.int8.onnx")
    assert (model.classes, model.window, model.rate_hz, model.unit) == (["flood", "idle"], 3000, 5000, "W")
    assert (model.card.hostile, model.card.trained_on.seed) == (("flood",), 7)
    assert str(folder).encode() not in (folder / "models/rf.int8.onnx").read_bytes()

    (folder / "private-place/idle/0.pwr").unlink()
    assert "Training rf" in run("export", "--model", "rf").stderr
    (folder / "private-place/idle").rename(folder / "private-place/scan")
    assert "say again which are --hostile" in refusal("export", "--model", "rf")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "resnet"], "no model 'resnet'"),
        (["--target", "tpu"], "no target 'tpu'"),
        (["--fp16"], "the target cpu has no float16; add --target cuda or tensorrt"),
        (["--data", "nowhere"], "there is no"),
        (["--window", "soon"], "--window"),
        (["--model", "rf", "--model", "svm"], "--model is given more than once"),
    ],
)
def test_mistakes_get_one_line(folder, options, message):
    assert message in refusal("export", *options)
    assert not list(folder.iterdir())


def test_nothing_is_written_when_accuracy_is_lost(folder, monkeypatch):
    monkeypatch.setattr("export.to_onnx.trees.round_leaves", lambda trees: trees._replace(scores=trees.scores[:, ::-1]))
    with pytest.raises(UserError, match=r"nothing was written.*past the budget of 1"):
        pipeline.export_model(*small_run("rf", 300), ExportOptions(precision="int8"))
    assert not list(folder.iterdir())


def test_overlapping_windows_that_err_together_count_as_one():
    data = dataset(noise("a", "good", 5000), noise("b", "bad", 10))
    windows = make_windows(data, data.spans(), 100, hop=1)
    right = np.eye(2)[windows.labels]
    together, scattered = right.copy(), right.copy()
    together[:100], scattered[::49] = [1, 0], [1, 0]
    right, together, scattered = (
        Evaluation(windows, each, np.zeros(len(windows), bool)) for each in (right, together, scattered)
    )
    assert verify.compare(right, together).accuracy.noise > verify.compare(right, together).accuracy.loss > 2
    assert verify.compare(right, scattered).accuracy.noise < 0.5


def test_a_search_writes_the_best_file_that_fits_or_nothing(folder, capsys):
    fitted, split = small_run("svm", 300)
    path = pipeline.export_model(fitted, split, ExportOptions(precision="int8", compress=True, max_loss=60, max_kb=12))
    table = capsys.readouterr().out
    fitting = [float(found) for found in re.findall(r"([\d.]+) +\S+ +\S+ +\S+ +(?:fits|chosen)", table)]
    assert float(re.findall(r"([\d.]+) +\S+ +\S+ +\S+ +chosen", table)[0]) == max(fitting)
    assert path.stat().st_size <= 12_000 and load(path).card.compression
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="no version fits"):
        pipeline.export_model(
            fitted, split, ExportOptions(compress=True, max_kb=0.1, out=folder / "none" / "tiny.onnx")
        )
    assert not (folder / "none").exists()


def test_a_failed_write_leaves_the_old_file(folder, monkeypatch):
    write_atomic(folder / "model.onnx", b"old")

    def full_disk(_):
        raise OSError("no space")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_atomic(folder / "model.onnx", b"new")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"model.onnx": b"old"}


def normal_recordings(root, level):
    write_recording(noise(str(root), "normal", level=level), root / "normal", "1")


def test_baseline_prints_no_accuracy_from_normal_windows_alone(folder):
    normal_recordings(folder / "data", 1)
    for command in ("train", "export"):
        printed = run(command, "--model", "baseline", "--data", "data", "--window", "30").stdout
        assert "accuracy" not in printed and "% before" not in printed and "finding that is untested" in printed
    assert load("models/baseline.float.onnx").card.accuracy == {}


def test_models_of_other_devices_or_folders_are_all_kept_even_when_exported_at_once(folder):
    places = {"a/data/lamp": 1, "a/data/tv": 2, "b/data/lamp": 3}
    for place, level in places.items():
        normal_recordings(folder / place, level)
    commands = [
        ("export", "--model", "baseline", "--window", "30", "--data", place[:6], "--device", place[7:])
        for place in places
    ]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda command: run(*command), [commands[0], *commands]))
    write_recording(noise("more", "normal", level=2), folder / "a/data/tv/normal", "2")
    run(*commands[1])
    levels = sorted(round(read_model_file(path).card.training_range.level[0]) for path in folder.glob("models/*"))
    assert levels == [1, 2, 3] and len(list(folder.glob("runs/baseline-*"))) == 4
    shutil.rmtree(folder / "runs")  # Only the runs tell folders of the same name apart.
    normal_recordings(folder / "c/data/lamp", 4)
    run("export", "--model", "baseline", "--window", "30", "--data", "c/data", "--device", "lamp")
    assert len(list(folder.glob("models/*"))) == 4


def test_names_that_are_not_plain_text_reach_neither_the_terminal_nor_a_traceback(folder):
    root = folder / os.fsdecode(b"caf\xe9\x1b[2J")
    for label, level in ("ok\x1b]0;x\x07", 1), (os.fsdecode(b"b\xf6se"), 2):
        write_recording(replace(noise(str(level), "", level=level), labels=()), root / label, "1")
    done = run("export", "--model", "rf", "--window", "30", "--data", root, "--hostile", os.fsdecode(b"b\xf6se"))
    again = run("train", "--model", "rf", "--window", "30")
    failed = refusal("export", "--data", root / "\x1b[31m")
    assert all(
        line.isprintable() for text in (done.stdout, done.stderr, again.stdout, failed) for line in text.split("\n")
    )
    assert load("models/rf.float.onnx").card.hostile == ("b\\xf6se",) and "Taking the run" in again.stderr
