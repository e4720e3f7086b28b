"""The table of targets. A target is a kind of file; the engines that run files are in `runtime.engines`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from export.c import c_sources
from export.to_onnx.layers.base import Layers
from export.to_onnx.layers.gpu import GpuLayers, HalfLayers, QdqLayers
from export.to_onnx.layers.integer import IntegerLayers
from export.to_onnx.layers.ort import OrtFloatLayers, OrtIntegerLayers
from runtime.engines.tensorrt import prebuild
from runtime.model_file import ModelFile


class Target(NamedTuple):
    """What a target can do: its precisions, each with its kind of arithmetic, and what it needs beside the file."""

    layers: dict[str, type[Layers]]
    extra_files: Callable[[ModelFile], tuple[dict[Path, bytes], str]] | None = None  # It also gives a line to report.
    after_writing: Callable[[ModelFile], str] | None = None  # It gives a line to report.


GPU_LAYERS: dict[str, type[Layers]] = {"float32": GpuLayers, "float16": HalfLayers, "int8": QdqLayers}
TARGETS = {
    "cpu": Target({"float32": OrtFloatLayers, "int8": OrtIntegerLayers}),
    "cuda": Target(GPU_LAYERS),
    "tensorrt": Target(GPU_LAYERS, after_writing=prebuild),
    "c": Target({"float32": Layers, "int8": IntegerLayers}, extra_files=c_sources),
}
DEFAULT_TARGET = "cpu"
