"""The LSTM, in float32 and in integers. It runs forwards, from zeros."""

from collections.abc import Callable

import numpy as np

from runtime.engines.native.codegen.function import current, loop
from runtime.engines.native.codegen.tensor import Tensor, allocate, apply, assign, constant
from runtime.engines.native.codegen.vector import sigmoid, tanh
from runtime.engines.native.errors import support
from runtime.engines.native.kernels.matmul import matmul, repeated_product
from runtime.engines.native.operators.linear import with_bias
from runtime.engines.native.operators.quantized import dynamic_matmul

Layer = Callable[[Tensor], Tensor]
Outputs = tuple[Tensor | None, Tensor]  # The hidden state after every step, and after the last.


def _recur(from_inputs: Tensor, from_state: Layer, bias: Tensor, hidden: int, keeps_steps: bool = False) -> Outputs:
    """`from_inputs` [batch, steps, gates] and the layer give the input, output, forget and cell gates, side by side.

    The input's share of every step is one large product, which is far quicker than one per step.
    """
    batch, steps, _ = from_inputs.shape
    inputs = with_bias(from_inputs, constant(bias.value.reshape(2, 4 * hidden).sum(axis=0))).swap(0, 1)
    state, cell = allocate((batch, hidden)), allocate((batch, hidden))
    history = allocate((steps, batch, hidden)) if keeps_steps else None
    for each in (state, cell):
        assign(each, constant(0, np.float32))
    for step in loop(steps):
        gates = with_bias(from_state(state[:, None])[:, 0], inputs.at(step)).reshape(batch, 4, hidden)
        opened, candidate = apply(sigmoid, gates[:, :3]), apply(tanh, gates[:, 3])
        if not current().processor.is_gpu:  # Short loops keep a CPU's values in registers. A GPU waits after each.
            opened, candidate = opened.stored(), candidate.stored()
        admit, show, keep = (opened[:, gate] for gate in range(3))
        assign(cell, apply(lambda old, keep, new, admit: old * keep + new * admit, cell, keep, candidate, admit))
        assign(state, apply(lambda value, show: tanh(value) * show, cell, show))
        if history:
            assign(history.at(step), state)
    return history and history[:, None], state[None]


def _lstm(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    lengths: Tensor | None = None,
    *states: Tensor | None,
    hidden_size: int,
    keeps_steps: bool,
    direction: bytes = b"forward",
    input_forget: int = 0,
    layout: int = 0,
) -> Outputs:
    support(direction == b"forward", "an LSTM that runs backwards")
    support(
        not (lengths or input_forget or layout or any(each.value.any() for each in states if each)),
        "this form of 'LSTM'",
    )
    of_inputs, of_state = (each.reshape(4 * hidden_size, -1).swap() for each in (weights, recurrent))
    return _recur(matmul(x.swap(0, 1), of_inputs), repeated_product(of_state), bias, hidden_size, keeps_steps)


def _dynamic_quantize_lstm(
    x: Tensor, weights: Tensor, recurrent: Tensor, bias: Tensor, *others: Tensor, hidden_size: int
) -> Outputs:
    support(not any(others[:4]), "an LSTM with lengths, an initial state or peepholes")

    def layer(matrix: Tensor, scales: Tensor, zeros: Tensor) -> Layer:
        return lambda rows: dynamic_matmul(rows, matrix.reshape(-1, 4 * hidden_size), scales, zeros)

    return _recur(layer(weights, *others[4:6])(x.swap(0, 1)), layer(recurrent, *others[6:]), bias, hidden_size)


OPERATORS: dict[str, Callable[..., Outputs]] = {
    "LSTM": _lstm,
    "com.microsoft.DynamicQuantizeLSTM": _dynamic_quantize_lstm,
}
