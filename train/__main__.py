"""python -m train. Heavy imports wait inside the commands, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Context, Option

from firmware_bridge.cli import Json, new_app, option_group, run_app
from firmware_bridge.text import printable, valid_unicode
from runtime import load
from train.data.sources import Source
from train.options import Device, Epochs, FalseAlarms, Model, Seed, Window, data_options

File = Annotated[Path, Argument(metavar="FILE", help="An exported model.")]
Out = Annotated[Path | None, Option(metavar="FOLDER", help="By default under reports/.")]

app = new_app()


@app.callback(invoke_without_command=True)
@option_group("asked", data_options)
def train(
    context: Context,
    asked: Source,
    model: Model = "edge",
    window: Window = None,
    seed: Seed = None,
    epochs: Epochs = None,
    device: Device = None,
) -> None:
    """Fit a detector and keep it under runs/."""
    if context.invoked_subcommand:
        return
    from train import evaluation
    from train.evaluation.describe import shortcomings
    from train.models import chosen_models
    from train.runs import check_epochs, load_or_train, resolve_source

    names = chosen_models(model)
    source, dataset, _ = resolve_source(asked, device)
    check_epochs(names, dataset, window, epochs)
    for name in names:
        fitted, split = load_or_train(name, source, dataset, window, seed, epochs)
        scores = ", ".join(f"{part} {accuracy:.1%}" for part, accuracy in fitted.card.accuracy.items())
        findings = [f"accuracy on {scores}"] if scores else []
        findings += [*shortcomings(evaluation.evaluate(fitted, split.validation)), *fitted.card.notes]
        print(printable(f"{fitted.card.describe()}: {'; '.join(findings)}"), flush=True)


@app.command()
@option_group("asked", data_options)
def benchmark(
    asked: Source,
    model: Annotated[list[str] | None, Option(metavar="NAME", help="By default the paper's eight.")] = None,
    regime: Annotated[list[str] | None, Option(metavar="NAME", help="Such as cross, lodo, adapt or calibrate.")] = None,
    device: Annotated[list[str] | None, Option(metavar="NAME", help="Those to test alone or to leave out.")] = None,
    seed: Annotated[list[int] | None, Option(min=0, max=2**31, metavar="N", help="By default 42, 43 and 44.")] = None,
    folds: Annotated[int | None, Option(min=0, max=20, metavar="N", help="By default 5; 0 for none.")] = None,
    epochs: Epochs = None,
    quick: Annotated[bool, Option("--quick", help="A thin slice of the grid, in a few minutes.")] = False,
    as_published: Annotated[bool, Option("--as-published", help="The paper's protocol, leaks and all.")] = False,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Parallel jobs; by default one per core.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread over a Dask cluster.")] = None,
    out: Out = None,
    window: Window = None,
    false_alarms: FalseAlarms = 1.0,
) -> None:
    """Run the paper's evaluation. --model, --regime, --device and --seed can be repeated."""
    from train.benchmark.grid import plan, run_grid
    from train.benchmark.report import publish
    from train.runs import resolve_source

    _, dataset, _ = resolve_source(asked)
    experiments = plan(dataset, model, regime, device, seed, folds, epochs, window, quick, as_published, false_alarms)
    publish(dataset, run_grid(dataset, experiments, jobs, scheduler), out)


@app.command()
@option_group("asked", data_options)
def evaluate(
    asked: Source,
    file: File,
    held_out: Annotated[bool, Option("--held-out", help="Leave out what the model was trained on.")] = False,
    device: Device = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Score a model file on labelled data, through the runtime."""
    from train.analysis.inputs import load_for
    from train.analysis.scorecard import publish
    from train.analysis.scoring import score_file

    model = load(file, "cpu")
    publish(score_file(model, load_for(model.card, asked, device), held_out), json, out)


@app.command()
@option_group("asked", data_options)
def explain(
    asked: Source,
    file: File,
    normal: Annotated[str | None, Option(metavar="SOURCE", help="Normal behaviour to compare with.")] = None,
    device: Device = None,
    out: Out = None,
    json: Json = False,
) -> None:
    """Show what makes a model file call windows hostile, in a data set or in one recording."""
    from train.analysis.examples import questions
    from train.analysis.explanation import explain

    model, reference = load(file, "cpu"), replace(asked, path=normal, hostile=()) if normal else None
    name = valid_unicode(Path(asked.path).resolve().name)
    explain(model, *questions(model, asked, device, reference), name, json, out)


if __name__ == "__main__":
    run_app(app)
