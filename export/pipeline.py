"""The steps of `python -m export` for one run: build, verify, write and report."""

from pathlib import Path

from export import verify
from export.options import ExportOptions
from export.report import print_report
from export.search import search
from export.targets import DEFAULT_TARGET, TARGETS
from export.to_onnx.build import build
from firmware_bridge import UserError
from runtime.atomic import write_atomic
from runtime.model import MODELS
from runtime.model_file import ModelFile
from train.data import Split
from train.evaluation import evaluate
from train.models.fitted import FittedModel

SHORT_NAMES = {"float32": "float", "float16": "fp16", "int8": "int8"}


def export_model(fitted: FittedModel, split: Split, options: ExportOptions) -> Path:
    """Write the model file and whatever goes beside it, and return its path. Nothing is written if a check fails."""
    path, target = options.out or _default_path(fitted, options), TARGETS[options.target]
    before = evaluate(fitted, split.validation.overlapping(verify.WINDOWS))
    beside: dict[Path, bytes] = {}
    if options.compress:
        exported, beside[path.with_suffix(".png")] = search(fitted, split, options, before)
    else:
        exported = build(fitted, split, options.target, options.precision, options.false_alarms)
    check = verify.compare(before, evaluate(exported.model, before.windows))
    if check.loss - check.noise > options.max_loss:
        raise UserError(
            f"nothing was written: validation accuracy is {check}, past the budget of {options.max_loss:g}; "
            "export in float, or raise --max-loss"
        )
    file, notes = ModelFile(path, exported.content, exported.model.card), []
    if target.extra_files:
        extra_files, note = target.extra_files(file)
        beside, notes = beside | extra_files, [(options.target, note)]
    for each, content in {**beside, path: file.content}.items():
        write_atomic(each, content)
    if target.after_writing:
        notes.append((options.target, target.after_writing(file)))
    print_report(fitted, exported, split, check, [*notes, ("wrote", ", ".join(map(str, [path, *beside])))])
    return path


def _default_path(fitted: FittedModel, options: ExportOptions) -> Path:
    size = ".small" if options.compress else ""
    target = "" if options.target == DEFAULT_TARGET else f".{options.target}"
    return MODELS / f"{fitted.card.model}{size}.{SHORT_NAMES[options.precision]}{target}.onnx"
