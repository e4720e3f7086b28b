import numpy as np
import pytest
import torch

from firmware_bridge.errors import UserError
from runtime import load
from runtime.engines import ENGINES, check_engine
from tests.support import saved, small_export, small_run
from train.models import MODELS

pytestmark = pytest.mark.gpu


@pytest.fixture(params=[name for name, spec in ENGINES.items() if spec.on_gpu])
def target(request):
    try:
        check_engine(request.param)
    except UserError as error:
        pytest.skip(str(error))
    return ENGINES[request.param].target


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_gives_the_cpus_answers(tmp_path, target, model, precision):
    exported = small_export(model, precision, target)
    on_gpu = load(saved(exported, tmp_path / "model.onnx"))
    samples = small_run(model)[1].test.overlapping(300).samples()
    expected = exported.model.predict(samples)
    for rows in (
        slice(1),
        slice(1, 2),
        slice(5, 10),
        slice(300),
        slice(20, 25),
        slice(2, 3),
    ):  # graphs are replayed too
        errors = np.abs(on_gpu.predict(samples[rows]) - expected[rows])
        assert errors.max() < 0.1 and np.median(errors) < (1e-5 if precision == "float32" else 1e-2)
    agreement = np.mean(on_gpu.predict(samples).argmax(axis=1) == expected.argmax(axis=1))
    assert agreement >= (0.995 if precision == "float32" else 0.97)
    for bad in (np.nan, -np.inf):
        with pytest.raises(UserError, match="not finite"):
            on_gpu.predict(np.where(np.arange(7500) == 7499, bad, samples[:3]))
    assert on_gpu.predict(samples[:3]) == pytest.approx(expected[:3], abs=0.1)
    assert "no CUDA graph" not in on_gpu.engine.description


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
def test_training_uses_the_gpu():
    torch.cuda.reset_peak_memory_stats()
    small_run("cnn", 600)
    assert torch.cuda.max_memory_allocated() > 0
