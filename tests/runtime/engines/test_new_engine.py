"""A new engine is one file and one line in the table."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, saved, small_export, small_run

PROGRAM = """
import sys, numpy, runtime
from runtime.engines import ENGINES, EngineSpec
ENGINES["reference"] = EngineSpec("tests.runtime.engines.reference_engine", "c")
model = runtime.load("model.onnx")
numpy.save("answers", model.predict(numpy.load("samples.npy")))
print(model.engine.description, "onnxruntime" in sys.modules)
"""


def test_a_new_engine_runs_a_file_without_onnx_runtime(folder):
    exported, samples = small_export("cnn", target="c", window=300), small_run("cnn", 300)[1].test[:20].samples()
    saved(exported, folder / "model.onnx")
    np.save("samples.npy", samples)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env={"PYTHONPATH": str(ROOT)}, text=True)
    assert printed == "ONNX's reference evaluator False\n"
    assert np.load("answers.npy") == pytest.approx(exported.model.predict(samples), abs=1e-4)
