"""Writes `cnn` for CMSIS-NN, with the very weights of our INT8 file."""

from pathlib import Path

import jinja2
import numpy as np
import onnx

from bench.microcontroller.emulator import HERE
from export.c.memory import literal
from firmware_bridge import UserError
from train.models.networks import shapes

SOURCES = (
    "arm_convolve_s8",
    "arm_nn_mat_mult_kernel_s8_s16",
    "arm_nn_mat_mult_kernel_row_offset_s8_s16",
    "arm_q7_to_q15_with_offset",
    "arm_s8_to_s16_unordered_with_offset",
)


def cmsis_nn_arguments(clone: Path) -> list[str | Path]:
    """Return the compiler's arguments for CMSIS-NN's convolution, with the optimisation that its makers advise."""
    found = [path for name in SOURCES for path in clone.rglob(f"{name}.c")]
    if len(found) != len(SOURCES):
        raise UserError(f"{clone} lacks CMSIS-NN's sources; clone https://github.com/ARM-software/CMSIS-NN")
    return ["-Ofast", "-I", clone / "Include", *found]


def cmsis_nn_source(content: bytes, window: int) -> str:
    """Return C that defines `powerrt_predict`, from the bytes of `cnn`'s INT8 file for the target c."""
    graph = onnx.load_from_string(content).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    nodes = {node.op_type: node for node in graph.node}
    scale, zero, kernel, scales, _, output_scale, _, biases = (
        constants[name] for name in nodes["QLinearConv"].input[1:]
    )
    last_weights, last_biases = (constants[name] for name in nodes["Gemm"].input[1:])
    fractions, shifts = np.frexp(scale * scales.astype(float) / output_scale)
    tables = {
        "weights": ("const int8_t", kernel.transpose(0, 2, 1)),
        "biases": ("const int32_t", biases),
        "multipliers": ("int32_t", (fractions * 2**31).astype(np.int32)),
        "shifts": ("int32_t", shifts),
        "last_weights": ("const float", last_weights * output_scale),
        "last_biases": ("const float", last_biases),
    }
    filters, channels, taps = kernel.shape
    return jinja2.Template((HERE / "cmsis_nn.c.jinja").read_text("utf-8")).render(
        rows=shapes.cnn_steps(window) * shapes.CNN_POOL + taps - 1,
        channels=channels,
        taps=taps,
        filters=filters,
        pool=shapes.CNN_POOL,
        zero=int(zero),
        input_gain=literal(1 / float(scale)),
        epsilon=literal(nodes["InstanceNormalization"].attribute[0].f),
        tables={name: (kind, ", ".join(map(literal, values.ravel()))) for name, (kind, values) in tables.items()},
    )
