"""Prints what an export made and measured."""

import math
from collections import Counter
from tempfile import TemporaryDirectory

import onnx

from export.targets import TARGETS
from export.to_onnx.build import ExportedModel
from export.to_onnx.layers.ort import OrtIntegerLayers
from export.verify import WINDOWS, Performance, compare
from firmware_bridge.text import printable
from runtime import Card, Model
from runtime.engines.onnxruntime_cpu import open_session, session_options
from runtime.profiling.hardware import processor
from runtime.profiling.timing import measure
from runtime.watch.cusum import evidence_of
from train.data import Split
from train.evaluation import Evaluation, evaluate
from train.evaluation.describe import shortcomings
from train.evaluation.sensitivity import sensitivity
from train.evaluation.states import normal_states
from train.models.fitted import FittedModel

INTEGER_KERNELS = ("QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat", "DynamicQuantizeLSTM")
MIN_PROVING_SECONDS = 120
MAX_ALIGNMENT_GAIN = 0.15  # In accuracy. Less may be chance, as few windows are in step with a recording.

Lines = list[tuple[str, str]]  # Each is a heading and its text.


def print_report(
    fitted: FittedModel,
    exported: ExportedModel,
    on_cpu: Model,
    split: Split,
    validation: tuple[Performance, Performance],
    notes: Lines,
) -> None:
    """Print what the file detects, its layers, size and latency, and then `notes`. `validation` is (before, after)."""
    card, (before, after) = exported.model.card, validation
    comparison = compare(before.answers, after.answers)
    lines = [("model", "; ".join(filter(None, [card.describe(), card.compression]))), ("validation", str(comparison))]
    if len(comparison.recall) > 1:
        lines += [("recall", f"{name}: {change}") for name, change in comparison.recall.items()]
    overlapping = {"validation": after.answers}
    if test := split.test.overlapping(WINDOWS):
        overlapping["test"] = evaluate(exported.model, test)
        lines.append(("test", str(compare(evaluate(fitted, test), overlapping["test"]))))
    lines += [("layers", text) for text in card.layers_by_precision()]
    if TARGETS[card.target].layers[card.precision] is OrtIntegerLayers:
        kernels = ", ".join(f"{count} {name}" for name, count in integer_kernels(exported.content).items())
        lines.append(
            ("kernels", f"integer: {kernels}" if kernels else "all float; no weight matrix could be quantized")
        )
    latency = measure(on_cpu.predict, split.validation.subsample(64).samples())
    lines.append(("size", f"{len(exported.content) / 1e3:,.1f} kB"))
    lines.append(("engine", on_cpu.engine.description))
    lines.append(("latency", f"p50 {latency.p50_us:g} µs, p99 {latency.p99_us:g} µs, on one thread of {processor()}"))
    lines += [*_alarm_lines(card, before, after), *_sensitivity_lines(on_cpu, split)]
    lines += [("note", note) for note in card.notes]
    caveats = shortcomings(after.answers) + _alignment_caveats(card, overlapping)
    assert card.alarm
    if (seconds := card.alarm.normal_seconds) < MIN_PROVING_SECONDS:
        caveats.append(
            f"only {seconds:.0f} s of normal data were held out, which cannot rule out a false alarm every "
            f"{seconds / 3:.0f} s; the device will alarm on whatever it has not yet shown, so record an hour or more"
        )
    if after.answers.windows.hostile.any() and after.caught <= after.incidents / 2:
        missed = (
            f"{after.incidents - after.caught} of {after.incidents} validation incidents"
            if after.caught
            else "any validation incident"
        )
        caveats.append(f"it raised no alarm on {missed}; they may be too short or faint, or its answers too unsure")
    lines += [*(("warning", caveat) for caveat in caveats), *notes]
    print("\n".join(printable(f"{name:<11}{text}") for name, text in lines), flush=True)


def _alignment_caveats(card: Card, overlapping: dict[str, Evaluation]) -> list[str]:
    """A signal that repeats in step with the windows can flatter the card's accuracy."""
    return [
        f"its answers depend on where a window starts: {aligned:.0%} are right on {part} windows in step with the "
        f"recordings, which `powerrt info` and the benchmark report, but {overlapping[part].accuracy:.0%} on others"
        for part, aligned in card.accuracy.items()
        if aligned - overlapping[part].accuracy > MAX_ALIGNMENT_GAIN
    ][-1:]


def _alarm_lines(card: Card, before: Performance, after: Performance) -> Lines:
    alarm = card.alarm
    assert alarm
    basis = f"{alarm.normal_seconds / 60:.1f} minutes of held-out normal data"
    windows = math.ceil(alarm.threshold / evidence_of(alarm.clip, alarm) * card.tail / card.default_hop)
    seconds = windows * card.default_hop / card.rate_hz
    caught = (
        f"{after.caught} of {after.incidents} incidents are caught ({before.caught} before) and "
        if after.incidents
        else ""
    )
    return [
        ("alarms", f"set for {alarm.false_alarms_per_day:g} false per day, from {basis}"),
        ("", f"the threshold is {alarm.threshold:.1f}, and takes at least {windows} hostile windows, {seconds:.3g} s"),
        ("", f"in validation, {caught}{after.false_alarms} false alarms are raised"),
    ]


def _sensitivity_lines(model: Model, split: Split) -> Lines:
    def amount(*rises: float) -> str:
        rounded = dict.fromkeys(f"{float(f'{rise:.2g}'):g}" for rise in rises)
        return f"{' to '.join(rounded)} {model.unit or ''}".strip()

    lines = []
    for name, state in normal_states(split.train).items():
        if not (found := sensitivity(model, state)):
            lines.append(("sees", f"{name}: no lasting rise alarms"))
            continue
        text = f"{name}: a lasting rise of {amount(found.rise)} alarms after {found.seconds:.3g} s"
        blind = ", ".join(amount(*each) for each in found.blind)
        lines.append(("sees", f"{text}, but rises of {blind} may pass as normal" if blind else text))
    return lines


def integer_kernels(content: bytes) -> Counter[str]:
    """Count the integer kernels that ONNX Runtime really runs on this CPU, after it has optimised the graph."""
    with TemporaryDirectory() as scratch:
        options = session_options()
        options.optimized_model_filepath = f"{scratch}/optimised.onnx"
        open_session(content, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    return Counter(node.op_type for node in nodes if node.op_type in INTEGER_KERNELS)
