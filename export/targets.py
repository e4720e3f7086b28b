"""The table of targets. A target is a kind of file; the engines that run files are in `runtime.engines`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import onnx

from export.c import c_footprint, c_sources
from export.c.library import Footprint
from export.to_onnx.layers.base import Layers
from export.to_onnx.layers.gpu import GpuLayers, HalfLayers, QdqLayers
from export.to_onnx.layers.integer import IntegerLayers
from export.to_onnx.layers.ort import OrtFloatLayers, OrtIntegerLayers
from firmware_bridge import Floats, UserError
from runtime import Card, Model
from runtime.engines.tensorrt import check_parses, prebuild
from runtime.model_file import ModelFile


class Target(NamedTuple):
    """What a target can do: its precisions, each with its kind of arithmetic, and what it needs beside the file."""

    layers: dict[str, type[Layers]]
    # This takes the file's path, bytes and model, and windows to check with. It also gives lines to report.
    extra_files: Callable[[Path, bytes, Model, Floats], tuple[dict[Path, bytes], list[str]]] | None = None
    footprint: Callable[[bytes, Card], Footprint] | None = None  # For a target with a fixed amount of memory.
    after_writing: Callable[[ModelFile], str] | None = None  # It gives a line to report.
    check: Callable[[ModelFile], None] | None = None  # It raises `UserError` for an operator that the target lacks.


def _check_standard(file: ModelFile) -> None:
    if lacking := [node.op_type for node in onnx.load_from_string(file.content).graph.node if node.domain]:
        raise UserError(f"a GPU lacks the operator {lacking[0]!r}, which {file.card.model} needs; use --target cpu")


def _check_for_tensorrt(file: ModelFile) -> None:
    _check_standard(file)
    check_parses(file)


GPU_LAYERS: dict[str, type[Layers]] = {"float32": GpuLayers, "float16": HalfLayers, "int8": QdqLayers}
TARGETS = {
    "cpu": Target({"float32": OrtFloatLayers, "int8": OrtIntegerLayers}),
    "cuda": Target(GPU_LAYERS, check=_check_standard),
    "tensorrt": Target(GPU_LAYERS, after_writing=prebuild, check=_check_for_tensorrt),
    "c": Target({"float32": Layers, "int8": IntegerLayers}, extra_files=c_sources, footprint=c_footprint),
}
DEFAULT_TARGET = "cpu"
