"""Real engines from TensorRT-RTX, which builds without a GPU. None is run here."""

import numpy as np
import onnx
import pytest

from export.options import ExportOptions
from export.pipeline import export_model
from runtime.engines import tensorrt
from tests.support import saved, small_export, small_run
from train.models import MODELS

pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
@pytest.mark.parametrize("model", MODELS)
def test_an_engine_builds(model, precision):
    assert len(tensorrt.build_plan(small_export(model, precision, "tensorrt").content, 7500)) > 10_000


def test_a_median_past_the_limit_of_top_k_builds():
    assert tensorrt.build_plan(small_export("rf", target="tensorrt", window=9000).content, 9000)


def test_int8_is_signed_and_symmetric_and_the_card_says_what_is_not():
    exported = small_export("cnn_lstm", "int8", "tensorrt")
    graph = onnx.load_from_string(exported.content).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert len(zeros) == 3 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert (exported.model.card.layers["convolution"], exported.model.card.layers["lstm"]) == ("int8", "float32")
    assert small_export("lstm", "int8", "tensorrt").model.card.precision == "float32"


def test_export_writes_an_engine_that_goes_stale_with_its_model_or_version(folder, monkeypatch):
    path = export_model(*small_run("cnn"), ExportOptions("tensorrt", "int8"))
    engine = folder / "models/cnn.int8.tensorrt.engine"
    whole = engine.read_bytes()
    assert whole.endswith(tensorrt.stored_plan(path))
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt.library(), "__version__", "99")
        assert tensorrt.stored_plan(path) is None
    engine.write_bytes(whole[:-1])
    assert tensorrt.stored_plan(path) is None
    engine.write_bytes(whole)
    saved(small_export("cnn", "float32", "tensorrt"), path)
    assert tensorrt.stored_plan(path) is None
