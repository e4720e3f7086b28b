"""The steps of `python -m export` for one run: build, verify, write and report."""

from pathlib import Path
from tempfile import TemporaryDirectory

from export import verify
from export.naming import default_path
from export.options import ExportOptions
from export.report import print_report
from export.search import search
from export.targets import TARGETS
from export.to_onnx.build import build
from firmware_bridge import UserError
from runtime import Model, load
from runtime.atomic import write_atomic
from runtime.engines import default_engine, engines_for
from runtime.model_file import ModelFile
from train.data import Split
from train.evaluation.describe import with_held_out_results
from train.models.fitted import FittedModel
from train.runs import locked

CHECKED_WINDOWS = 200


def export_model(fitted: FittedModel, split: Split, options: ExportOptions) -> Path:
    """Write the model file and whatever goes beside it, and return its path. Nothing is written if a check fails."""
    before = verify.measure_performance(
        with_held_out_results(fitted, split, options.false_alarms), fitted.predict, split
    )
    if options.compress:
        exported, after, chart = search(fitted, split, options, before)
    else:
        exported, chart = build(fitted, split, options.target, options.precision, options.false_alarms), None
        after = verify.measure_performance(exported.model.card, exported.model.predict, split)
    if fault := verify.overrun(before, after, options.max_loss, allow_chance=True):
        advice = "export in float, or raise --max-loss"
        raise UserError(f"nothing was written: {fault}, past the budget of {options.max_loss:g}; {advice}")
    on_cpu = _check_loads(exported.content)

    target, notes = TARGETS[options.target], []
    with locked("models"):  # Another export could otherwise choose the same name.
        file = ModelFile(options.out or default_path(fitted.card, options), exported.content, exported.model.card)
        if target.check:
            target.check(file)
        beside = {file.path.with_suffix(".png"): chart} if chart else {}
        if target.extra_files:
            windows = after.answers.windows.subsample(CHECKED_WINDOWS).samples()
            extra_files, lines = target.extra_files(file.path, file.content, exported.model, windows)
            beside, notes = beside | extra_files, [(options.target, line) for line in lines]
        for path, content in {**beside, file.path: file.content}.items():
            write_atomic(path, content)
    if exported.model.card.precision == "float32" != options.precision:
        notes.append(
            ("warning", f"no layer of this model takes {options.precision} on this target, so all are float32")
        )
    if target.after_writing:
        notes.append((options.target, target.after_writing(file)))
    entries = (file.path.with_name(path.relative_to(file.path.parent).parts[0]) for path in beside)
    notes.append(("wrote", ", ".join(map(str, dict.fromkeys([file.path, *entries])))))
    print_report(fitted, exported, on_cpu, split, (before, after), notes)
    return file.path


def _check_loads(content: bytes) -> Model:
    """Open the file as the light runtime will, and then on the CPU's default engine, which also fills its cache."""
    with TemporaryDirectory() as scratch:
        (path := Path(scratch, "model.onnx")).write_bytes(content)
        try:
            light = load(path, engine="onnxruntime")
            return load(path, "cpu") if default_engine("cpu") in engines_for(light.card.target) else light
        except UserError as error:
            cause = str(error).replace(str(path), "the new file").partition("; ")[0]
            raise UserError(f"nothing was written: {cause}; look for absurd values in the data") from None
