"""python -m bench. Heavy imports wait inside the command, so that --help answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge.cli import Column, Rate, Unit, new_app, run_app
from firmware_bridge.errors import UserError
from train.options import Data, Device, Hostile, Seed, Window

app = new_app()


@app.command()
def bench(
    data: Data = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="By default the paper's eight and edge.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="NAME", help="By default, each that runs here.")] = None,
    seconds: Annotated[float, typer.Option(min=0.01, metavar="N", help="How long each timing runs.")] = 1.0,
    out: Annotated[Path, typer.Option(metavar="FOLDER")] = Path("reports"),
    window: Window = None,
    seed: Seed = None,
    hostile: Hostile = None,
    device: Device = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
) -> None:
    """Race every model against the stock tools, with the same weights. Missing runs are trained first."""
    from bench.speed import compare_speed, publish
    from runtime.engines import TARGETS, check_target
    from train.data.sources import Source
    from train.models.fit import chosen_models
    from train.runs import load_or_train, resolve_source

    names = [each for name in model or ["all", "edge"] for each in chosen_models(name)]
    targets = []
    for each in [target] if target else TARGETS:
        try:
            check_target(each)
            targets.append(each)
        except UserError as error:
            if target:
                raise
            print(f"Not on {each}: {error}", file=sys.stderr)
    source, dataset, _ = resolve_source(data, Source("", device, tuple(hostile or ()), rate, column, unit))
    runs = [load_or_train(name, source, dataset, window, seed) for name in names]
    for each in targets:
        entries = [entry for fitted, split in runs for entry in compare_speed(fitted, split, each, seconds)]
        publish(entries, "simulated data" if dataset.simulated else dataset.name, each, out)


if __name__ == "__main__":
    run_app(app)
