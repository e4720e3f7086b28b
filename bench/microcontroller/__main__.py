"""python -m bench.microcontroller."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
from typer import Option

from bench.microcontroller.emulator import HERE, Emulation, emulate
from bench.microcontroller.peer import cmsis_nn_arguments, cmsis_nn_source
from export.c.graph import compile_to_c
from export.c.library import plain_files
from export.to_onnx.build import ExportedModel, build, with_settings
from firmware_bridge import Floats
from firmware_bridge.cli import new_app, option_group, run_app
from runtime.console import print_table
from train.data.sources import Source
from train.models import chosen_models
from train.options import data_options
from train.runs import load_or_train, resolve_source

WINDOWS = 20

app = new_app()


@app.command()
@option_group("asked", data_options)
def count(
    asked: Source,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="By default cnn and edge.")] = None,
    cmsis_nn: Annotated[Path | None, Option(metavar="FOLDER", help="A clone of CMSIS-NN, as cnn's peer.")] = None,
) -> None:
    """Count the instructions per window of INT8 models in C, on an emulated Cortex-M4."""
    (source, data, _), rows = resolve_source(asked), []
    for name in (each for asked in model or ["cnn", "edge"] for each in chosen_models(asked)):
        fitted, split = load_or_train(name, source, data, None, None)
        exported = build(fitted, split, "c", "int8")
        windows = (split.test or split.validation).subsample(WINDOWS).samples()
        rows.append([name, "powerrt_predict", *_measure(exported, windows, "predict.c"), ""])
        for bits in (32, 16):
            stored = with_settings(exported, window_bits=bits)
            ((_, per_sample),) = _run(stored, windows, "sampling.c").lines
            rows.append(
                [name, f"A detector, {bits}-bit window", *_measure(stored, windows, "detector.c"), str(per_sample)]
            )
        if name == "cnn" and cmsis_nn:
            rows.append([name, "CMSIS-NN", *_measure(exported, windows, "predict.c", cmsis_nn.resolve()), ""])
    header = ["Model", "Through", "Instructions", "RAM kB", "Flash kB", "Labels as on the host", "Per sample"]
    print_table(f"{data.name} on an emulated Cortex-M4, per window", header, rows)


def _run(exported: ExportedModel, windows: Floats, main: str, cmsis_nn: Path | None = None) -> Emulation:
    card = exported.model.card
    source, header = plain_files(compile_to_c(exported.content, card), card)
    arguments: list[str | Path] = ["-DPOWERRT_SIMULATED_SENSOR", "-include", "model.h", "model.c", HERE / main]
    if cmsis_nn:
        source, arguments = cmsis_nn_source(exported.content, card.window), [*arguments, *cmsis_nn_arguments(cmsis_nn)]
    with TemporaryDirectory() as scratch:
        Path(scratch, "model.c").write_text(source)
        Path(scratch, "model.h").write_text(header)
        return emulate(Path(scratch), arguments, windows.tobytes())


def _measure(exported: ExportedModel, windows: Floats, main: str, cmsis_nn: Path | None = None) -> list[str]:
    card, (lines, ram, flash) = exported.model.card, _run(exported, windows, main, cmsis_nn)
    labels, counts = zip(*lines[:: card.window // card.default_hop if main == "detector.c" else 1], strict=True)
    same = sum(
        card.classes[best] == label
        for best, label in zip(exported.model.predict(windows).argmax(axis=1), labels, strict=False)
    )
    return [f"{np.median(counts):,.0f}", f"{ram / 1e3:.1f}", f"{flash / 1e3:.1f}", f"{same} of {len(windows)}"]


if __name__ == "__main__":
    run_app(app)
