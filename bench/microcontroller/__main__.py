"""python -m bench.microcontroller."""

from operator import eq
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
        programs = {bits: _Program(with_settings(exported, window_bits=bits), windows) for bits in (32, 16)}
        rows.append([name, "powerrt_predict", *programs[32].measure("predict.c"), ""])
        for bits, program in programs.items():
            ((_, per_sample),) = program.run("sampling.c").lines
            rows.append([name, f"A detector, {bits}-bit window", *program.measure("detector.c"), str(per_sample)])
        if name == "cnn" and cmsis_nn:
            rows.append([name, "CMSIS-NN", *programs[32].measure("predict.c", cmsis_nn.resolve()), ""])
    header = ["Model", "Through", "Instructions", "RAM kB", "Flash kB", "Labels as on the host", "Per sample"]
    print_table(f"{data.name} on an emulated Cortex-M4, per window", header, rows)


class _Program:
    """A model's C, to be built with one of this folder's main files and run on some windows."""

    def __init__(self, exported: ExportedModel, windows: Floats) -> None:
        self._content, self._card, self._windows = exported.content, exported.model.card, windows
        self._source, self._header = plain_files(compile_to_c(exported.content, self._card), self._card)
        self._labels = [self._card.classes[best] for best in exported.model.predict(windows).argmax(axis=1)]

    def run(self, main: str, cmsis_nn: Path | None = None) -> Emulation:
        source = cmsis_nn_source(self._content, self._card.window) if cmsis_nn else self._source
        arguments: list[str | Path] = ["-DPOWERRT_SIMULATED_SENSOR", "-include", "model.h", "model.c", HERE / main]
        arguments += cmsis_nn_arguments(cmsis_nn) if cmsis_nn else []
        with TemporaryDirectory() as scratch:
            Path(scratch, "model.c").write_text(source)
            Path(scratch, "model.h").write_text(self._header)
            return emulate(Path(scratch), arguments, self._windows.tobytes())

    def measure(self, main: str, cmsis_nn: Path | None = None) -> list[str]:
        lines, ram, flash = self.run(main, cmsis_nn)
        verdicts_per_window = self._card.window // self._card.default_hop if main == "detector.c" else 1
        labels, counts = zip(*lines[::verdicts_per_window], strict=True)
        same = f"{sum(map(eq, labels, self._labels))} of {len(self._labels)}"
        return [f"{np.median(counts):,.0f}", f"{ram / 1e3:.1f}", f"{flash / 1e3:.1f}", same]


if __name__ == "__main__":
    run_app(app)
