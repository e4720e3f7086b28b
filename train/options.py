"""The options that name data and runs, the same in `train`, `export` and `bench`."""

from typing import Annotated

from typer import Option

from firmware_bridge.cli import Column, Rate, Unit
from firmware_bridge.text import valid_unicode
from train.data.sources import Source

Model = Annotated[str, Option(metavar="NAME", help="edge, baseline, one of the paper's such as cnn_rf, or all.")]
Window = Annotated[int | None, Option(min=1, metavar="SAMPLES", help="By default 1.5 s, or 2 min on a plug.")]
Seed = Annotated[int | None, Option(min=0, max=2**31, metavar="N", help="By default 42.")]
FalseAlarms = Annotated[float, Option(min=1e-6, metavar="N", help="The budget of false alarms per day.")]
Device = Annotated[str | None, Option(metavar="NAME", help="Take only this device's recordings.")]


def data_options(
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="Recordings, a data set, or 'simulated'. By default the last run's.")
    ] = None,
    hostile: Annotated[list[str] | None, Option(metavar="CLASS", help="A hostile class, or none. Repeatable.")] = None,
    rate: Rate = None,
    column: Column = None,
    unit: Unit = None,
) -> Source:
    """Gather the options that say where the data is and how to read it."""
    return Source(data or "", None, tuple(map(valid_unicode, hostile or ())), rate, column, unit)
