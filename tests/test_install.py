"""The light install, outside the checkout."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support import PREDICT_EACH, ROOT, events, saved, small_export, small_run
from train.models import MODELS

OLD_PYTHON = {**os.environ, "PYENV_VERSION": "3.10"}  # for where python3.10 is one of pyenv's


def installed(python, folder, *requirements, env=None):
    subprocess.run([python, "-m", "venv", "--without-pip", folder / "env"], check=True, env=env)
    command = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", "--quiet", "--no-compile"]
    subprocess.run([*command, *requirements], check=True)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    for package in ("firmware_bridge", "runtime", "train", "export", "bench"):
        shutil.copytree(ROOT / package, folder / "source" / package)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, folder / "source")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, folder / "source"],
        check=True,
        capture_output=True,
    )
    return next(folder.glob("*.whl"))


def test_the_demo_runs_from_a_wheel_without_torch(wheel, folder):
    programs = installed(sys.executable, folder, wheel)
    assert not list(folder.glob("env/lib/*/site-packages/torch"))
    found = events(subprocess.check_output([programs / "powerrt", "--demo", "--json"], text=True))
    assert [event["event"] for event in found if event["event"] != "window"] == ["alarm", "clear", "summary"]
    assert (found[0]["label"], found[-1]["simulated"], found[-1]["counts"]["botnet"]) == ("service", True, 6)
    done = subprocess.run([programs / "python", "-m", "export"], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and 'pip install ".[fit]"' in done.stderr


def test_every_export_runs_on_python_3_10_with_onnx_runtime_1_23(wheel, folder):
    if (
        not shutil.which("python3.10")
        or subprocess.run(["python3.10", "-V"], env=OLD_PYTHON, capture_output=True).returncode
    ):
        pytest.skip("needs python3.10")
    programs = installed("python3.10", folder, wheel, "onnxruntime==1.23.*", env=OLD_PYTHON)
    samples = small_run("cnn")[1].test.subsample(20).samples()
    np.save("samples.npy", samples)
    forms = [("float32", "cpu"), ("int8", "cpu"), ("int8", "tensorrt")]
    exports = {
        f"{model}.{precision}.{target}": small_export(model, precision, target)
        for model in MODELS
        for precision, target in forms
    }
    for name, exported in exports.items():
        saved(exported, folder / f"{name}.onnx")
    subprocess.run([programs / "python", "-c", PREDICT_EACH, *exports], check=True)
    for name, exported in exports.items():
        assert np.load(f"{name}.npy") == pytest.approx(exported.model.predict(samples), abs=0.03), name
    subprocess.run([programs / "powerrt", "--demo", "--count", "1"], check=True)
