"""An Arm machine with cores switched off. A package that aborts on import stands in for its ONNX Runtime."""

import json
import os
import platform

import onnxruntime
import pytest

from runtime.model import DEMO
from runtime.profiling.hardware import describe_machine
from tests.support import ROOT, events, refusal, run, saved, small_export

MACHINE = """
import pathlib
from runtime.engines import onnxruntime_import as guard
guard.CPUS, guard.AFFECTED_MACHINE = pathlib.Path(__file__).parent, {machine!r}
"""


@pytest.fixture
def cores_off(folder, monkeypatch):
    """Every child process has 8 of 12 cores."""
    site = folder / "site"
    site.mkdir()
    (site / "online").write_text("0-7\n")
    (site / "present").write_text("0-11\n")
    (site / "sitecustomize.py").write_text(MACHINE.format(machine=platform.machine()))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), str(ROOT)]))
    return site


@pytest.fixture
def aborting(cores_off):
    (cores_off / "onnxruntime.py").write_text('__version__ = "1.23.2"\nimport os\nos.abort()\n')


def test_the_native_engine_needs_no_onnx_runtime(aborting):
    assert events(run("powerrt", "--demo", "--count", "1", "--json").stdout, "window")
    profile = json.loads(run("powerrt", "bench", DEMO, "--seconds", "0.01", "--json").stdout)
    assert profile["engine"].startswith("native") and profile["machine"].endswith("ONNX Runtime 1.23.2")


@pytest.mark.parametrize(
    "command",
    [
        "powerrt --demo --engine onnxruntime",
        "powerrt --demo --engine cuda",
        "train",
        "export",
        "bench",
    ],
)
def test_what_needs_onnx_runtime_gets_the_fix_and_no_abort(aborting, command):
    assert "1.23.2 crashes while some cores are switched off; switch them on" in refusal(*command.split())


def test_a_fallback_also_says_why_the_native_engine_does_not_run(aborting, folder):
    path = saved(small_export("edge", target="cuda"), folder / "gpu.onnx")
    line = refusal("powerrt", "--demo", "--model", path, "--target", "cpu")
    assert "export it again with --target cpu" in line and "cores are switched off" in line


def test_a_version_that_survives_is_used(cores_off):
    assert "ONNX Runtime" in run("powerrt", "--demo", "--count", "1", "--engine", "onnxruntime").stderr


def test_the_version_is_the_packages_own():
    assert describe_machine().endswith(f"ONNX Runtime {onnxruntime.__version__}")
