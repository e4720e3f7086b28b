"""The options that name data and runs, the same in `train`, `export` and `bench`."""

from typing import Annotated

from typer import Option

from firmware_bridge import Settings
from firmware_bridge.cli import option_group, reading_settings
from firmware_bridge.text import valid_unicode
from train.data.sources import READING_FIELDS, Source

Model = Annotated[
    str,
    Option(metavar="NAME|FILE.py:NAME", help="edge, baseline, one of the paper's such as cnn_rf, all, or your own."),
]
Epochs = Annotated[int | None, Option(min=1, metavar="N", help="For a network; by default 20.")]
Window = Annotated[int | None, Option(min=1, metavar="SAMPLES", help="By default 1.5 s, or 2 min on a plug.")]
Seed = Annotated[int | None, Option(min=0, max=2**31, metavar="N", help="By default 42.")]
FalseAlarms = Annotated[float, Option(min=1e-6, metavar="N", help="The budget of false alarms per day.")]
Device = Annotated[str | None, Option(metavar="NAME", help="Take only this device's recordings.")]


@option_group("reading", reading_settings)
def data_options(
    reading: Settings,
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="Recordings, a data set, or 'simulated'. By default the last run's.")
    ] = None,
    hostile: Annotated[list[str] | None, Option(metavar="CLASS", help="A hostile class, or none. Repeatable.")] = None,
) -> Source:
    """Gather the options that say where the data is and how to read it."""
    fields = {name: getattr(reading, name) for name in READING_FIELDS}
    return Source(data or "", None, tuple(map(valid_unicode, hostile or ())), **fields)
