"""A cause that is planted in the hostile recordings must come first."""

import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from export.to_onnx.build import build
from firmware_bridge.files import write_recording
from runtime import load
from tests.support import OWN, dataset, noise, run, saved, write_folder
from train.analysis.examples import questions
from train.analysis.explanation import explain
from train.data.sources import Source
from train.models.fit import fit, prepare

TIME = np.arange(12_000) / 100
FAINT_TONE = 0.04 * np.sin(2 * np.pi * 9 * TIME)
CAUSES = {
    "tone": FAINT_TONE,
    "spikes": 0.3 * (np.arange(len(TIME)) % 160 == 0),
    "burst": 0.2 * np.sin(2 * np.pi * 20 * TIME) * (np.abs(TIME % 3.2 - 2.2) < 0.2),
}


@cache
def planted(cause):
    """Every recording has a noise of its own loudness, so that only the cause tells the classes apart."""
    random, recordings = np.random.default_rng(0), []
    for number in range(16):
        each = noise(str(number), ("good", "bad")[number % 2], len(TIME), level=0)
        samples = 1 + each.samples * random.uniform(0.5, 1.5) + number % 2 * CAUSES[cause]
        recordings.append(replace(each, samples=samples.astype(np.float32)))
    return dataset(*recordings)


def exported(folder, model, cause, target="cpu"):
    split = prepare(planted(cause), 320)
    write_folder(planted(cause), folder / "data")
    return load(saved(build(fit(model, split, 1, 12), split, target, "int8"), folder / "model.onnx"), "cpu")


def explained(capsys, model, source):
    explain(model, *questions(model, source, None, None), "data", True, None)
    (explanation,) = json.loads(capsys.readouterr().out)["explanations"]
    return explanation


def spans(name, value):
    low, high = map(float, re.search(r"([\d.]+) to ([\d.]+)", name).groups())
    return low <= value <= high


@pytest.mark.parametrize(("model", "target"), [("edge", "cpu"), (f"{OWN}:boosted", "cuda")], ids=["edge", "own"])
def test_shap_names_the_band_of_a_planted_tone_and_adds_up(folder, capsys, model, target):
    found = explained(capsys, exported(folder, model, "tone", target), Source("data"))
    assert spans(next(iter(found["causes"])), 9)
    assert sum(found["causes"].values()) == pytest.approx(found["log_odds"] - found["normal_log_odds"], abs=0.01)


def test_shap_names_the_statistics_that_planted_spikes_move(folder, capsys):
    causes = explained(capsys, exported(folder, "rf", "spikes"), Source("data"))["causes"]
    assert set(list(causes)[:2]) <= {"skewness", "kurtosis", "maximum"}


@pytest.mark.parametrize("model", ["cnn_rf", "cnn_lstm"])
def test_saliency_finds_a_planted_burst_in_time_and_frequency(folder, capsys, model):
    found = explained(capsys, exported(folder, model, "burst"), Source("data"))
    assert spans(next(iter(found["causes"])), 20) and spans(next(iter(found["stretches"])), 2.2)


def test_one_recording_is_explained_against_its_own_normal_start(folder):
    exported(folder, "cnn", "burst")
    good, bad = planted("burst").recordings[:2]
    samples = np.concatenate([good.samples[:3200], bad.samples[:3200]])
    path = write_recording(replace(good, samples=samples, labels=((0, "alarm"),)), folder, "incident")
    text = run("train", "explain", "model.onnx", "--data", path).stdout
    assert "the windows here that the model calls normal" in text and "bad, 10 windows" in text and spans(text, 20)
    assert next(folder.glob("reports/*/explanation.png")).read_bytes().startswith(b"\x89PNG")
