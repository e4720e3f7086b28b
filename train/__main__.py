"""python -m train. Heavy imports wait inside the commands, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge.errors import UserError
from runtime.commands import Column, Rate, Unit, new_app, run_app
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
    from train.recipes import chosen_models
    from train.runs import obtain, recall
    from train.sources import Source

    names = chosen_models(model)
    source, dataset, _ = recall(data, Source("", device, tuple(hostile or ()), rate, column, unit))
    for name in names:
        card = obtain(name, source, dataset, window, seed)[0].card
        scores = ", ".join(f"{part} {accuracy:.1%}" for part, accuracy in card.accuracy.items())
        print(f"{card.describe()}: accuracy on {scores}", flush=True)


if __name__ == "__main__":
    run_app(app)
