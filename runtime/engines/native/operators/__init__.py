"""The ONNX operators that the engine knows.

Each is a function of its input tensors, with its attributes as keywords under their ONNX names. An input or attribute
that a function does not name makes the graph unsupported, so none is ever ignored.
"""

from collections.abc import Callable

from runtime.engines.native.codegen.tensor import Tensor
from runtime.engines.native.operators import elementwise, linear, quantized, recurrent, reductions, shapes, trees

Operator = Callable[..., Tensor | tuple[Tensor | None, ...]]

OPERATORS: dict[str, Operator] = {
    **elementwise.OPERATORS,
    **shapes.OPERATORS,
    **reductions.OPERATORS,
    **linear.OPERATORS,
    **quantized.OPERATORS,
    **recurrent.OPERATORS,
    **trees.OPERATORS,
}
