"""python -m export. Heavy imports wait inside the command, so that --help answers at once."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from firmware_bridge import UserError
from firmware_bridge.cli import new_app, option_group, refuse_options, run_app
from train.data.sources import Source
from train.options import Device, Epochs, FalseAlarms, Model, Seed, Window, data_options

app = new_app()


@app.command()
@option_group("asked", data_options)
def export(
    context: Context,
    asked: Source,
    model: Model = "edge",
    int8: Annotated[bool, Option("--int8", help="Quantize to 8-bit integers.")] = False,
    fp16: Annotated[bool, Option("--fp16", help="Use 16-bit floats, on a GPU.")] = False,
    target: Annotated[str, Option(metavar="NAME", help="cpu, cuda, tensorrt or c.")] = "cpu",
    out: Annotated[Path | None, Option(metavar="FILE", help="By default under models/.")] = None,
    compress: Annotated[bool, Option("--compress", help="Search for the smallest model within budget.")] = False,
    max_loss: Annotated[float, Option(min=0, metavar="POINTS", help="Of accuracy, and of any class's recall.")] = 1.0,
    max_size: Annotated[float | None, Option(min=0, metavar="KB", help="Implies --compress.")] = None,
    max_latency: Annotated[float | None, Option(min=0, metavar="US", help="Implies --compress.")] = None,
    max_ram: Annotated[float | None, Option(min=0, metavar="KB", help="With --target c. Implies --compress.")] = None,
    false_alarms: FalseAlarms = 1.0,
    window: Window = None,
    seed: Seed = None,
    epochs: Epochs = None,
    device: Device = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="With --model FILE.onnx: each output's class, in order."),
    ] = None,
) -> None:
    """Turn a run into one verified ONNX file, training it first if there is none. --model FILE.onnx adopts a file."""
    from export.options import ExportOptions
    from export.pipeline import export_model
    from train.models import card_name, chosen_models
    from train.models.own.adoption import adopt
    from train.runs import check_epochs, load_or_train, resolve_source

    is_adopted = model.lower().endswith(".onnx")
    names = [model] if is_adopted else chosen_models(model)
    if is_adopted:
        refuse_options(context, ["seed", "epochs"], "on a model that is already trained")
        if not asked.path:
            raise UserError(f"{model} needs labelled recordings to be checked on and to set its alarm; give --data")
        if out and out.resolve() == Path(model).resolve():
            raise UserError(f"--out would replace {model} itself; name another file")
    else:
        refuse_options(context, ["classes"], "without --model FILE.onnx")
    if int8 and fp16:
        raise UserError("--int8 and --fp16 exclude each other; choose one")
    if out and len(names) > 1:
        raise UserError("--out names one file; leave it out with --model all")
    options = ExportOptions(
        target=target,
        precision="int8" if int8 else "float16" if fp16 else "float32",
        max_loss=max_loss,
        max_kb=max_size,
        max_latency_us=max_latency,
        max_ram_kb=max_ram,
        compress=compress or (max_size, max_latency, max_ram) != (None,) * 3,
        false_alarms=false_alarms,
        out=out,
    )
    source, dataset, earlier = resolve_source(asked, device, card_name(names[0]))
    if is_adopted:
        export_model(*adopt(Path(model), dataset, window, classes), options)
        return
    if earlier:
        window, seed = window or earlier.window, earlier.trained_on.seed if seed is None else seed
    check_epochs(names, dataset, window, epochs)
    epochs = epochs or (earlier.trained_on.epochs if earlier else None)
    for name in names:
        export_model(*load_or_train(name, source, dataset, window, seed, epochs), options)


if __name__ == "__main__":
    run_app(app)
