"""Small real data and models, made once a process, and commands run as users run them."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from export.to_onnx.build import build
from firmware_bridge.files import write_recording
from firmware_bridge.recording import Recording
from firmware_bridge.simulation.devices import simulate
from firmware_bridge.stream import Block
from train.data.dataset import Dataset
from train.data.sources import simulated
from train.evaluation.replay import replay_alarms
from train.models import MODELS
from train.models.fit import fit, prepare
from train.models.layout import lay_out

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
OWN, TCN = f"{ROOT}/tests/export/own_models.py", f"{ROOT}/examples/tcn.py:tcn"
POWERRT = [sys.executable, "-c", "from runtime.cli import main; main()"]
PREDICT_EACH = """import sys, numpy, runtime
for name in sys.argv[1:]:
    numpy.save(name, runtime.load(name + '.onnx', 'cpu').predict(numpy.load('samples.npy')))"""


@cache
def small_data(classes=4):
    data = simulated.load(recordings=4)
    kept = [index for index, each in enumerate(data.recordings) if each.labels[0][1] in data.classes[-classes:]]
    return replace(
        data,
        recordings=tuple(data.recordings[index] for index in kept),
        devices=tuple(data.devices[index] for index in kept),
        classes=data.classes[-classes:],
    )


@cache
def small_run(model, window=7500, classes=4):
    split = prepare(small_data(classes), window, MODELS[model].normal_only)
    split = type(split)(*(part.subsample(160) for part in split))
    return fit(model, split, seed=1, epochs=2), split


@cache
def tones():
    """Three classes of noisy tones, which every model learns in a few epochs, so that its answers differ widely."""
    random, recordings = np.random.default_rng(0), []
    for (label, hertz), number in product({"low": 3, "middle": 11, "bad": 29}.items(), range(6)):
        tone = np.sin(2 * np.pi * hertz * np.arange(12_000) / 100 * random.uniform(0.98, 1.02))
        samples = (2 + (0.08 + hertz / 300) * tone + random.normal(0, 0.05, len(tone))).astype(np.float32)
        recordings.append(Recording(f"{label}{number}", samples, 100.0, "W", labels=((0, label),)))
    return dataset(*recordings)


@cache
def learnt_run(model):
    split = prepare(tones(), 300)
    return fit(model, split, seed=1, epochs=8), split


@cache
def small_export(model, precision="float32", target="cpu", window=7500, classes=4):
    return build(*small_run(model, window, classes), target, precision)


def saved(exported, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(exported.content)
    return path


def noise(name, label, size=3000, level=1.0, rate_hz=100.0, unit="W", **fields):
    samples = np.random.default_rng(list(name.encode())).normal(level, 0.05, size).astype(np.float32)
    return Recording(name, samples, rate_hz, unit, labels=((0, label),), **fields)


def dataset(*recordings, hostile=("bad",), devices=None, **fields):
    classes = tuple(sorted({label for each in recordings for _, label in each.labels}))
    return Dataset("made up", recordings, devices or (("one",),) * len(recordings), classes, hostile, **fields)


def own_recordings(root, count=5):
    """A user's folder. The samples come from the simulator, but are not marked so."""
    for state in ("idle", "flood"):
        for seed in range(count):
            recording = replace(simulate("router", state, 6, seed), labels=(), simulated=False)
            write_recording(recording, root / state, str(seed))
    return root


def write_folder(data, root):
    for each in data.recordings:
        write_recording(replace(each, labels=()), root / each.labels[0][1], each.name)
    return root


def run(*command, status=0, **options):
    """`command` starts with powerrt, or with a package for python -m."""
    start = POWERRT if command[0] == "powerrt" else [sys.executable, "-m", command[0]]
    done = subprocess.run([*start, *map(str, command[1:])], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stderr
    return done


def refusal(*command):
    """The one line that a mistake gets."""
    done = run(*command, status=2)
    assert not done.stdout
    assert "Traceback" not in done.stderr
    (line,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.stderr.endswith(line + "\n")
    return line


def events(text, kind=None):
    return [event for event in map(json.loads, text.splitlines()) if kind in (None, event["event"])]


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def steady(level, size, seed=0, noise=0.03):
    """Readings around one level, with noise in proportion to its root."""
    return np.random.default_rng([seed, size]).normal(level, noise * level**0.5, size).astype(np.float32)


def baseline_of(*pieces, rate_hz=1.0, unit="W", budget=1.0, target="cpu"):
    """`baseline` with its default layout, learnt from one recording per piece. Gives the export and its split."""
    recordings = (Recording(str(n), each, rate_hz, unit, labels=((0, "normal"),)) for n, each in enumerate(pieces))
    data = lay_out(dataset(*recordings, hostile=()), MODELS["baseline"], None)
    split = prepare(data, data.default_window, normal_only=True)
    return build(fit("baseline", split, 42), split, target, false_alarms=budget), split


def alarm_ends(model, *pieces):
    """The number of samples after which each alarm comes."""
    block = Block("plug", np.concatenate(pieces), model.rate_hz, model.unit, False)
    return [alarm.start + model.window for alarm in replay_alarms(model, [[block]])]
