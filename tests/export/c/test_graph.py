"""The C of a graph gives what ONNX Runtime does."""

import numpy as np
import pytest
from msgspec.structs import replace

from export.to_onnx.build import build
from runtime import load
from runtime.model import DEMO
from tests.export.c.helpers import SANITIZED, on_host, write_model
from tests.runtime.engines.native.graphs import FAMILIES
from tests.runtime.engines.native.test_kernels import assert_agrees
from tests.support import OWN, ROOT, TCN, learnt_run, needs, small_export, small_run
from train.models import MODELS

pytestmark = needs("gcc")


def both_answers(content, card, windows, *options):
    """Return the answers of powerrt_predict, once those of a detector have been seen to be the same."""
    write_model(content, card)
    output = on_host(ROOT / "export/c/templates/check.c", *options)(windows.tobytes())
    predicted, judged = np.frombuffer(output, np.float32).reshape(len(windows), 2, -1).swapaxes(0, 1)
    np.testing.assert_array_equal(predicted, judged)
    return predicted


@pytest.mark.parametrize("family", FAMILIES)
def test_every_operator_agrees_and_stays_inside_its_memory(family):
    def run(content, windows, classes):
        length, names = windows.shape[1], tuple(map(str, range(classes)))
        card = replace(load(DEMO).card, window=length, tail=length, hop=None, classes=names, hostile=names[:1])
        return both_answers(content, card, windows, *SANITIZED)

    assert_agrees(family, 0, run)


@pytest.mark.parametrize(("model", "precision"), [*((model, "int8") for model in MODELS), ("cnn", "float32")])
def test_c_gives_the_files_probabilities(model, precision):
    window = 3000 if model in ("rf", "cnn", "edge") else 300  # The paper's features change their method with it.
    exported, samples = small_export(model, precision, "c", window), small_run(model, window)[1].test[:20].samples()
    answers, expected = both_answers(exported.content, exported.model.card, samples), exported.model.predict(samples)
    assert np.median(np.abs(answers - expected)) < 1e-3 and answers == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("model", [TCN, f"{OWN}:perceptron"], ids=["module", "estimator"])
def test_users_own_models_become_c_too(model):
    exported, samples = build(*learnt_run(model), "c", "int8"), learnt_run(model)[1].test.subsample(20).samples()
    answers = both_answers(exported.content, exported.model.card, samples)
    assert answers == pytest.approx(exported.model.predict(samples), abs=0.02)
