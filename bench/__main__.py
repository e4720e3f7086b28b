"""python -m bench. Heavy imports wait inside the command, so that --help answers at once."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from firmware_bridge import UserError
from firmware_bridge.cli import new_app, option_group, run_app
from firmware_bridge.text import printable
from runtime.cli.options import EngineName
from train.data.sources import Source
from train.options import Device, Seed, Window, data_options

app = new_app()


@app.command()
@option_group("asked", data_options)
def bench(
    asked: Source,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="By default the paper's eight and edge.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="By default, each that runs here.")] = None,
    engine: EngineName = None,
    seconds: Annotated[float, Option(min=0.01, metavar="N", help="How long each timing runs.")] = 1.0,
    out: Annotated[Path, Option(metavar="FOLDER")] = Path("reports"),
    window: Window = None,
    seed: Seed = None,
    device: Device = None,
) -> None:
    """Time every model beside the stock tools, with the same weights. Missing runs are trained first."""
    from bench.speed import compare_speed, publish
    from runtime.engines import ENGINES, check_engine, default_engine
    from train.models import chosen_models
    from train.runs import load_or_train, resolve_source

    names = [each for name in model or ["all", "edge"] for each in chosen_models(name)]
    if chosen := engine or (target and default_engine(target)):
        check_engine(chosen)
        targets = [target or ENGINES[chosen].target]
    else:
        targets = []
        for each in dict.fromkeys(spec.target for spec in ENGINES.values()):
            try:
                check_engine(default_engine(each))
                targets.append(each)
            except UserError as error:
                print(printable(f"Not on {each}: {error}"), file=sys.stderr)
    source, dataset, _ = resolve_source(asked, device)
    runs = [load_or_train(name, source, dataset, window, seed) for name in names]
    for each in targets:
        entries = [entry for fitted, split in runs for entry in compare_speed(fitted, split, each, seconds, engine)]
        publish(entries, "simulated data" if dataset.simulated else dataset.name, each, out)


if __name__ == "__main__":
    run_app(app)
