"""The options that name data and runs, the same in `train`, `export` and `bench`."""

from typing import Annotated

import typer

Data = Annotated[
    str | None,
    typer.Option(metavar="SOURCE", help="Recordings, a data set, or 'simulated'. By default the last run's data."),
]
Model = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="edge, baseline, or the paper's rf, svm, cnn, lstm, transformer, cnn_lstm, cnn_transformer, cnn_rf, all.",
    ),
]
Window = Annotated[int | None, typer.Option(min=1, metavar="SAMPLES", help="By default 1.5 s, within 30 to 7500.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**31, metavar="N", help="By default 42.")]
Hostile = Annotated[
    list[str] | None, typer.Option(metavar="CLASS", help="A hostile class, or none. It can be repeated.")
]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="Take only this device's recordings.")]
