"""The light install, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tomllib

from runtime.model import DEMO
from tests.firmware_bridge.helpers import Terminal, repeating
from tests.runtime.broker import free_port, until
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
    done = subprocess.run([programs / "powerrt", "--demo", "--web", "0"], capture_output=True, text=True)
    assert done.returncode == 2 and 'pip install ".[web]"' in done.stderr


@pytest.fixture(scope="module")
def oldest(wheel, tmp_path_factory):
    """The lowest version of Python and of each dependency that the project declares."""
    if (
        not shutil.which("python3.10")
        or subprocess.run(["python3.10", "-V"], env=OLD_PYTHON, capture_output=True).returncode
    ):
        pytest.skip("needs python3.10")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [re.sub(r">=([\d.]+)[^;]*", r"==\1", each) for each in declared]
    assert all("==" in each for each in lowest)
    return installed("python3.10", tmp_path_factory.mktemp("oldest"), wheel, *lowest, env=OLD_PYTHON)


def test_every_command_runs_on_the_lowest_versions(oldest, folder):
    def powerrt(*options, status=0, **streams):
        done = subprocess.run(
            [oldest / "powerrt", *options], text=True, timeout=120, **(streams or {"capture_output": True})
        )
        assert done.returncode == status, done.stderr
        return done

    assert "--port" in powerrt("--help").stdout and "Traceback" not in powerrt("ports").stderr
    assert powerrt("--hop", "x", status=2).stderr.startswith("error: ")
    assert "more than once" in powerrt("--hop", "1", "--hop", "2", status=2).stderr
    assert "p50" in powerrt("bench", "--seconds", "0.01").stdout
    with subprocess.Popen([oldest / "python", "-m", "firmware_bridge"], stdout=subprocess.PIPE, text=True) as plug:
        try:
            recorded = powerrt(
                "record", "--port", plug.stdout.readline().strip(), "--label", "a", "--seconds", "2"
            ).stdout
        finally:
            plug.kill()
    assert events(powerrt("--replay", recorded.strip(), "--model", DEMO, "--json").stdout)[0]["label"] == "service"
    (folder / "powerrt.toml").write_text("[devices.lamp]\nprot = 'x'")
    assert "device 'lamp': there is no key 'prot'" in powerrt(status=2).stderr
    screen, remote = Terminal(), ["--metrics", str(free_port()), "--mqtt", f"mqtt://127.0.0.1:{free_port()}"]
    shown = bytearray()
    with repeating(lambda: shown.extend(screen.received()), 50):
        powerrt("--demo", "--count", "2", *remote, stdout=screen._slave, env={"TERM": "xterm", "COLUMNS": "160"})
        until(lambda: b"Verdict" in shown and b"throughput" in shown)
    screen.close()


def test_every_export_runs_on_the_lowest_versions(oldest, folder):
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
    subprocess.run([oldest / "python", "-c", PREDICT_EACH, *exports], check=True)
    for name, exported in exports.items():
        assert np.load(f"{name}.npy") == pytest.approx(exported.model.predict(samples), abs=0.03), name
