"""Build, verify, write and report: what `python -m export` does with a run."""

import math
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from export import verify
from export.options import ExportOptions
from export.search import search
from export.to_onnx.build import ExportedModel, build
from firmware_bridge.errors import UserError
from runtime.atomic import write_atomic
from runtime.engines.cpu import open_session, session_options
from runtime.model import MODELS
from runtime.profiling.hardware import processor
from runtime.profiling.timing import measure
from train.data.splits import Split
from train.models.fitted import FittedModel

INTEGER_KERNELS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat", "DynamicQuantizeLSTM")
SHORT_NAMES = {"float16": "fp16", "float32": "float"}


def export_model(fitted: FittedModel, split: Split, options: ExportOptions) -> Path:
    path = options.out or _default_path(fitted, options)
    validation = split.validation.overlapping(verify.WINDOWS)
    before = fitted.predict(validation)
    beside: dict[Path, bytes] = {}
    if options.compress:
        exported, beside[path.with_suffix(".png")] = search(fitted, split, options, validation, before)
    else:
        exported = build(fitted, split, options.target, options.precision, options.false_alarms)
    check = verify.compare(validation, before, exported.predict(validation))
    if check.loss - check.noise > options.max_loss:
        raise UserError(
            f"nothing was written: validation accuracy is {check}, past the budget of {options.max_loss:g}; "
            "export in float, or raise --max-loss"
        )
    notes = []
    if options.target == "c":
        from export.c import generate

        sources, footprint = generate(exported, path)
        beside, notes = beside | sources, [footprint]
    for file, content in {**beside, path: exported.content}.items():
        write_atomic(file, content)
    if options.target == "tensorrt":
        from runtime.engines.tensorrt import prebuild

        notes.append(prebuild(path, exported.model.card))
    _report(fitted, exported, split, check, [path, *beside], notes)
    return path


def integer_kernels(content: bytes) -> Counter[str]:
    """Those that ONNX Runtime really runs on this CPU, counted after it has optimised the graph."""
    with TemporaryDirectory() as scratch:
        options = session_options()
        options.optimized_model_filepath = f"{scratch}/optimised.onnx"
        open_session(content, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(node.op_type for node in nodes if node.op_type in INTEGER_KERNELS)


def _default_path(fitted: FittedModel, options: ExportOptions) -> Path:
    parts = [fitted.card.model, *["small"] * options.compress, SHORT_NAMES.get(options.precision, options.precision)]
    return MODELS / ".".join([*parts, *[options.target] * (options.target != "cpu"), "onnx"])


def _report(
    fitted: FittedModel,
    exported: ExportedModel,
    split: Split,
    check: verify.Comparison,
    files: list[Path],
    notes: list[str],
) -> None:
    card, by_precision = exported.model.card, defaultdict(list)
    for layer, precision in card.layers.items():
        by_precision[precision].append(layer)
    lines = [("model", card.describe() + f"; {card.compression}" * bool(card.compression)), ("validation", str(check))]
    if len(test := split.test.overlapping(verify.WINDOWS)):
        lines.append(("test", str(verify.compare(test, fitted.predict(test), exported.predict(test)))))
    lines += [("layers", f"{precision}: {', '.join(layers)}") for precision, layers in by_precision.items()]
    if card.precision == "int8" and card.target == "cpu":
        kernels = ", ".join(f"{count} {name}" for name, count in integer_kernels(exported.content).items())
        lines.append(
            ("kernels", f"integer: {kernels}" if kernels else "all float; there is no matrix of weights to quantize")
        )
    latency = measure(exported.model.predict, split.validation.subsample(64).samples())
    lines.append(("size", f"{len(exported.content) / 1e3:,.1f} kB"))
    lines.append(
        ("latency", f"p50 {latency.p50_us:g} µs, p99 {latency.p99_us:g} µs a window, on one thread of {processor()}")
    )
    if card.alarm:
        budget, minutes = card.alarm.false_alarms_a_day, card.alarm.normal_seconds / 60
        lines.append(("alarms", f"set for {budget:g} false a day, from {minutes:.1f} minutes of held-out normal data"))
        windows = math.ceil(card.alarm.threshold / (card.alarm.clip - card.alarm.allowance))
        lines.append(
            ("", f"an alarm takes {windows} hostile windows at least, {windows * card.tail / card.rate_hz:.3g} s")
        )
    lines += [(card.target, note) for note in notes]
    lines.append(("wrote", ", ".join(map(str, files))))
    print("\n".join(f"{name:<11}{text}" for name, text in lines), flush=True)
