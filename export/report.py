"""Prints what an export made and measured."""

import math
from collections import Counter
from tempfile import TemporaryDirectory

import onnx

from export import verify
from export.targets import TARGETS
from export.to_onnx.build import ExportedModel
from export.to_onnx.layers.ort import OrtIntegerLayers
from runtime.engines.onnxruntime_cpu import open_session, session_options
from runtime.profiling.hardware import processor
from runtime.profiling.timing import measure
from train.data import Split
from train.evaluation import evaluate
from train.models.fitted import FittedModel

INTEGER_KERNELS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat", "DynamicQuantizeLSTM")


def print_report(
    fitted: FittedModel, exported: ExportedModel, split: Split, check: verify.Comparison, notes: list[tuple[str, str]]
) -> None:
    """Print the accuracy, layers, size, latency and alarm settings, then `notes`, which are (heading, text)."""
    card = exported.model.card
    lines = [("model", "; ".join(filter(None, [card.describe(), card.compression]))), ("validation", str(check))]
    if test := split.test.overlapping(verify.WINDOWS):
        lines.append(("test", str(verify.compare(evaluate(fitted, test), evaluate(exported.model, test)))))
    for precision in dict.fromkeys(card.layers.values()):
        lines.append(("layers", f"{precision}: {', '.join(n for n, own in card.layers.items() if own == precision)}"))
    if TARGETS[card.target].layers[card.precision] is OrtIntegerLayers:
        kernels = ", ".join(f"{count} {name}" for name, count in integer_kernels(exported.content).items())
        lines.append(("kernels", f"integer: {kernels}" if kernels else "all float; no weight matrix to quantize"))
    latency = measure(exported.model.predict, split.validation.subsample(64).samples())
    lines.append(("size", f"{len(exported.content) / 1e3:,.1f} kB"))
    lines.append(("latency", f"p50 {latency.p50_us:g} µs, p99 {latency.p99_us:g} µs, on one thread of {processor()}"))
    if alarm := card.alarm:
        basis = f"{alarm.normal_seconds / 60:.1f} minutes of held-out normal data"
        windows = math.ceil(alarm.threshold / (alarm.clip - alarm.allowance))
        lines.append(("alarms", f"set for {alarm.false_alarms_per_day:g} false per day, from {basis}"))
        seconds = windows * card.tail / card.rate_hz
        lines.append(("", f"an alarm takes at least {windows} hostile windows, {seconds:.3g} s"))
    print("\n".join(f"{name:<11}{text}" for name, text in lines + notes), flush=True)


def integer_kernels(content: bytes) -> Counter[str]:
    """Count the integer kernels that ONNX Runtime really runs on this CPU, after it has optimised the graph."""
    with TemporaryDirectory() as scratch:
        options = session_options()
        options.optimized_model_filepath = f"{scratch}/optimised.onnx"
        open_session(content, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(node.op_type for node in nodes if node.op_type in INTEGER_KERNELS)
