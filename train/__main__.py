"""python -m train. Heavy imports wait inside the commands, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge.cli import Column, Rate, Unit, new_app, run_app
from firmware_bridge.errors import UserError
from train.options import Data, Device, Hostile, Model, Seed, Window

app = new_app()


@app.callback(invoke_without_command=True)
def train(
    context: typer.Context,
    data: Data = None,
    model: Model = "edge",
    window: Window = None,
    seed: Seed = None,
    hostile: Hostile = None,
    device: Device = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
) -> None:
    """Fit a detector and keep it under runs/."""
    if context.invoked_subcommand:
        if model != "edge" or any(value for name, value in context.params.items() if name != "model"):
            raise UserError("options go after the command, as in: python -m train benchmark --data SOURCE")
        return
    from train.data.sources import Source
    from train.models.fit import chosen_models
    from train.runs import load_or_train, resolve_source

    names = chosen_models(model)
    source, dataset, _ = resolve_source(data, Source("", device, tuple(hostile or ()), rate, column, unit))
    for name in names:
        card = load_or_train(name, source, dataset, window, seed)[0].card
        scores = ", ".join(f"{part} {accuracy:.1%}" for part, accuracy in card.accuracy.items())
        print(f"{card.describe()}: accuracy on {scores}", flush=True)


@app.command()
def benchmark(
    data: Data = None,
    model: Annotated[list[str] | None, typer.Option(metavar="NAME", help="By default the paper's eight.")] = None,
    regime: Annotated[list[str] | None, typer.Option(metavar="NAME", help="single, cross, lodo or family.")] = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Those that take a turn alone or left out.")
    ] = None,
    seed: Annotated[
        list[int] | None, typer.Option(min=0, max=2**31, metavar="N", help="By default 42, 43 and 44.")
    ] = None,
    folds: Annotated[int | None, typer.Option(min=0, max=20, metavar="N", help="By default 5; 0 for none.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="By default 20.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A thin slice of the grid, in a few minutes.")] = False,
    as_published: Annotated[bool, typer.Option("--as-published", help="The paper's protocol, leaks and all.")] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Cells at a time; by default one a core.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Spread over a Dask cluster.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default under reports/.")] = None,
    window: Window = None,
    hostile: Hostile = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
) -> None:
    """Run the paper's evaluation. --model, --regime, --device and --seed can be repeated."""
    from train.benchmark.grid import plan, run_grid
    from train.benchmark.report import publish
    from train.data.sources import Source
    from train.runs import resolve_source

    _, dataset, _ = resolve_source(data, Source("", None, tuple(hostile or ()), rate, column, unit))
    experiments = plan(dataset, model, regime, device, seed, folds, epochs, window, quick, as_published)
    publish(dataset, run_grid(dataset, experiments, jobs, scheduler), out)


if __name__ == "__main__":
    run_app(app)
