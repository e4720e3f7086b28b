"""Times each layer of a graph, by compiling it with a reading of the processor's clock after each."""

from collections.abc import Callable

import numpy as np
import onnx

from firmware_bridge import Floats
from runtime.engines import Engine, Layer
from runtime.engines.native.codegen.function import FLOAT, I64, current
from runtime.engines.native.codegen.processors import intrinsic
from runtime.engines.native.codegen.tensor import Tensor, View, allocate, assign, constant
from runtime.engines.native.compiler import Compute
from runtime.model_file import ModelFile

CALLS = 1000


def time_layers(
    file: ModelFile, windows: Floats, lower: Callable[..., Tensor], start: Callable[[int, Compute], Engine]
) -> list[Layer]:
    """Return each layer with its mean ticks. Operators that cost no loop of their own join the one that reads them.

    `start` compiles the file with this many answers per window, computed in this way.
    """
    model, layers = onnx.load_from_string(file.content), list[Layer]()
    slots = 1 + sum(len(node.output) for node in model.graph.node)

    def with_clock(model: onnx.ModelProto, samples: Tensor) -> Tensor:
        stopwatch = _Stopwatch(allocate((samples.shape[0], slots)))
        answers = lower(model, samples, stopwatch.after_node)
        stopwatch.after_node(onnx.NodeProto(input=[each.name for each in model.graph.output]), answers.stored())
        layers[:] = stopwatch.layers
        return stopwatch.ticks

    executable = start(slots, with_clock)
    ticks = np.concatenate([executable.run(windows[call % len(windows)][None]) for call in range(CALLS)])
    ticks = ticks[:, : len(layers)]
    # The slowest calls were interrupted. A median would not do, as the clock of an Arm core is too coarse for it.
    usual = ticks[np.argsort(ticks.sum(axis=1))[: CALLS // 2]].mean(axis=0)
    return [layer._replace(time=float(each)) for layer, each in zip(layers, usual, strict=True)]


class _Stopwatch:
    """Writes the ticks of each node that has code of its own into the next column of `ticks`."""

    def __init__(self, ticks: View) -> None:
        self.ticks, self.layers = ticks, list[Layer]()
        self._waiting: dict[str, list[str]] = {}  # The operators that each value has yet to run.
        assign(ticks, constant(0, np.float32))  # Not every column is used.
        self._restart()

    def after_node(self, node: onnx.NodeProto, result: Tensor) -> None:
        operators = [*(each for name in node.input for each in self._waiting.get(name, ())), node.op_type]
        if self._instructions() == self._written:
            self._waiting |= dict.fromkeys(node.output, [] if isinstance(result, View) else operators)
            return
        builder = current().builder
        elapsed = builder.sub(intrinsic(builder, "readcyclecounter", I64), self._began)
        self.ticks.write((0, len(self.layers)), builder.uitofp(elapsed, FLOAT))
        self.layers.append(Layer(", ".join(dict.fromkeys(filter(None, operators))) or "output", result.shape[1:], 0))
        self._restart()

    def _restart(self) -> None:
        self._began = intrinsic(current().builder, "readcyclecounter", I64)
        self._written = self._instructions()

    @staticmethod
    def _instructions() -> int:
        return sum(len(block.instructions) for block in current().builder.function.blocks)
