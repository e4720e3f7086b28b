"""`powerrt bench`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Context, Option

from firmware_bridge import Settings
from firmware_bridge.cli import Json, option_group, refuse_options
from firmware_bridge.ports import open_ports, public_name
from firmware_bridge.text import printable
from runtime.cli.options import FILE_OPTIONS, PORT_OPTIONS, EngineName, port_settings
from runtime.model import DEMO, MODELS


@option_group("settings", port_settings)
def bench_command(
    context: Context,
    settings: Settings,
    files: Annotated[list[Path] | None, Argument(metavar="FILE...", help="By default, all in models/.")] = None,
    target: Annotated[str | None, Option(metavar="NAME", help="By default, each that runs here.")] = None,
    engine: EngineName = None,
    seconds: Annotated[float, Option(min=0.01, metavar="N", help="How long each timing runs.")] = 0.5,
    meter: Annotated[str | None, Option(metavar="PORT", help="A monitor on this machine's own supply.")] = None,
    profile: Annotated[bool, Option("--profile", help="Add the time of each layer.")] = False,
    compare: Annotated[Path | None, Option(metavar="OTHER.json", help="The --json of another machine.")] = None,
    json: Json = False,
) -> None:
    """Measure latency, throughput, memory and energy on this machine."""
    from runtime.profiling.any_file import read_any_file
    from runtime.profiling.comparison import counterpart, read_profiles
    from runtime.profiling.energy import port_sensor
    from runtime.profiling.profile import profile_file
    from runtime.profiling.tables import print_profiles

    if not meter:
        refuse_options(context, FILE_OPTIONS + PORT_OPTIONS, "without --meter")
    models = [read_any_file(path) for path in files or sorted(MODELS.glob("*.onnx")) or [DEMO]]
    others = read_profiles(compare) if compare else []
    with ExitStack() as stack:
        sensor = port_sensor(public_name(meter), stack.enter_context(open_ports([meter], settings))) if meter else None
        profiles = [each for file in models for each in profile_file(file, target, engine, seconds, sensor, profile)]
    for each in profiles if others else ():
        each.other = counterpart(each, others)
        if not each.other:
            listed = ", ".join(dict.fromkeys(other.file for other in others))
            print(printable(f"{compare} has no row for {each.file}; it has {listed}"), file=sys.stderr)
    if json:
        sys.stdout.write(msgspec.json.Encoder().encode_lines(profiles).decode())
    else:
        print_profiles(profiles)
