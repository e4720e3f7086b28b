"""Real engines from TensorRT-RTX, which builds without a GPU. None is run here."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from export.options import ExportOptions
from export.pipeline import export_model
from firmware_bridge import UserError
from runtime.engines import tensorrt
from runtime.engines.cuda_driver import Gpu
from tests.support import saved, small_export, small_run
from train.models import MODELS

trt = pytest.importorskip("tensorrt_rtx")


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


@pytest.mark.parametrize("model", ["lstm", "cnn_lstm"])
def test_a_float16_lstm_states_its_zeros_and_a_fixed_batch_folds_them(model, tmp_path):
    """TensorRT 10.3 needs the zeros. The CUDA engine needs the folding, since it allows no node on the CPU."""
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 4)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "folded.onnx")
    content = small_export(model, "float16", "tensorrt").content
    ort.InferenceSession(content, options)
    assert not {"Shape", "Expand", "Concat"} & {node.op_type for node in onnx.load(tmp_path / "folded.onnx").graph.node}
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    (lstm,) = [node for node in graph.node if node.op_type == "LSTM"]
    assert [types[name] for name in lstm.input[5:]] == [onnx.TensorProto.FLOAT16] * 2


@pytest.mark.parametrize("capability", ["7.5", "8.0", "8.6", "8.9", "12.0", "12.1"])
def test_a_gpu_is_accepted_only_if_an_engine_builds_for_it(capability, monkeypatch):
    def for_this_gpu(*arguments, usual=tensorrt.builder_config):
        config = usual(*arguments)
        config.num_compute_capabilities = 1
        assert config.set_compute_capability(getattr(trt.ComputeCapability, "SM" + capability.replace(".", "")), 0)
        return config

    def succeeds(function, *arguments):
        try:
            function(*arguments)
        except UserError:
            return False
        return True

    monkeypatch.setattr(tensorrt, "builder_config", for_this_gpu)
    monkeypatch.setattr(tensorrt, "find_gpu", lambda: Gpu("a card", capability, 0, None))
    builds = succeeds(tensorrt.build_plan, small_export("cnn", "float16", "tensorrt").content, 7500)
    assert succeeds(tensorrt.check) == builds == (capability != "7.5")


def test_the_settings_suit_a_cuda_graph():
    builder = trt.Builder(tensorrt._logger())
    assert tensorrt.builder_config(builder, 7500).get_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
    engine = SimpleNamespace(create_runtime_config=SimpleNamespace)  # Only a GPU can load a real one.
    (config,) = tensorrt.context_settings(engine)
    assert vars(config).keys() <= vars(trt.IRuntimeConfig).keys()
    assert list(vars(config).values()) == [trt.DynamicShapesKernelSpecializationStrategy.EAGER]


def test_jetpack_6_0_is_told_what_it_needs(tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text('__version__ = "8.6.2"')
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=r"8\.6\.2 is too old.*JetPack 6\.1"):
        tensorrt.library.__wrapped__()
    del sys.modules["tensorrt"]


def test_export_writes_an_engine_that_goes_stale_with_its_model_or_version(folder, monkeypatch):
    path = export_model(*small_run("cnn"), ExportOptions("tensorrt", "int8"))
    engine = folder / "models/cnn.int8.tensorrt.engine"
    whole = engine.read_bytes()
    assert whole.endswith(tensorrt.stored_plan(path))
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt.library(), "__version__", "99")
        assert tensorrt.stored_plan(path) is None
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt, "SETTINGS_REVISION", 0)
        assert tensorrt.stored_plan(path) is None
    engine.write_bytes(whole[:-1])
    assert tensorrt.stored_plan(path) is None
    engine.write_bytes(whole)
    saved(small_export("cnn", "float32", "tensorrt"), path)
    assert tensorrt.stored_plan(path) is None
