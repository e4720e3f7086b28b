"""The main job on real recordings."""

import os
import pty
import subprocess
import tty
from pathlib import Path

import numpy as np
import pytest

from export import verify
from export.to_onnx.build import build
from runtime import load
from tests.support import POWERRT, events, run
from train.data.sources import Source, load_source
from train.evaluation import evaluate
from train.models import PAPER_MODELS
from train.models.fit import fit, prepare


@pytest.fixture(scope="module")
def split(real_data):
    return prepare(load_source(Source(str(real_data("pmd")))), 7500)


def test_files_are_held_out_whole(split):
    assert split.train.data.classes == ("benign", "meltdown", "spectre", "covert_channel")
    assert (
        sum(len(set(part.recordings)) for part in split) == len({r for part in split for r in part.recordings}) == 240
    )


@pytest.mark.parametrize("model", PAPER_MODELS)
def test_exports_keep_the_fitted_models_accuracy(split, model):
    fitted = fit(model, split, seed=42, epochs=1 if "transformer" in model else 3)
    windows = split.test.overlapping(4000)
    expected, samples = evaluate(fitted, windows), windows.samples()
    assert len(windows) == 4000
    for precision in ("float32", "int8"):
        predict = build(fitted, split, precision=precision).model.predict
        for batch in (1, 5, 64):
            answers = np.concatenate([predict(samples[row : row + batch]) for row in range(0, 4000, batch)])
            check = verify.compare(expected, expected._replace(probabilities=answers))
            if precision == "int8":
                assert check.accuracy.loss <= 1
            elif model in ("rf", "cnn_rf"):
                assert check.agreement >= 99.9
            else:
                assert np.abs(answers - expected.probabilities).max() <= 1e-4


def test_held_out_files_stream_to_the_same_probabilities_however_they_are_chunked(real_data, split, folder):
    run("export", "--model", "cnn_rf", "--int8", "--data", real_data("pmd"))
    held_out = [split.test.data.recordings[index] for index in np.unique(split.test.recordings)[::12]]
    text = b"".join(Path(recording.name).read_bytes() for recording in held_out)
    samples = np.concatenate([recording.samples for recording in held_out])
    starts = range(0, len(samples) - 7499, 7500)
    model = load("models/cnn_rf.int8.onnx")
    expected = [model.predict(samples[None, start : start + 7500])[0].tolist() for start in starts]
    for largest_chunk in (40, 60_000):
        master, slave = pty.openpty()
        tty.setraw(slave)
        options = ["--port", os.ttyname(slave), "--rate", "2000", "--json", "--count", str(len(starts))]
        process = subprocess.Popen([*POWERRT, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        assert "cnn_rf.int8.onnx" in process.stderr.readline()
        random, sent = np.random.default_rng(0), 0
        while sent < len(text):
            sent += os.write(master, text[sent : sent + random.integers(1, largest_chunk)])
        windows = events(process.communicate(timeout=60)[0], "window")
        os.close(master), os.close(slave)
        assert [each["start"] for each in windows] == list(starts)
        assert [list(each["probabilities"].values()) for each in windows] == expected
