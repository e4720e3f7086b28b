"""The command `python -m firmware_bridge`, which runs a virtual plug on a pseudo-terminal."""

import math
import sys
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import Annotated

import typer

from firmware_bridge import Settings, UserError
from firmware_bridge.cli import READING_OPTIONS, new_app, option_group, reading_settings, refuse_options, run_app
from firmware_bridge.files import stream_recording
from firmware_bridge.protocols import PROTOCOLS
from firmware_bridge.simulation.devices import ATTACKS, DEVICES, STATES, simulate, simulate_script
from firmware_bridge.simulation.virtual_plug import VirtualPlug
from firmware_bridge.text import printable

SCRIPT_HELP = f"STATE:SECONDS,... in a loop. A state with no time never ends. States: {', '.join(STATES + ATTACKS)}."
app = new_app()


@app.command()
@option_group("settings", reading_settings)
def play(
    context: typer.Context,
    settings: Settings,
    device: Annotated[str, typer.Option(help=f"The simulated device: {', '.join(DEVICES)}.")] = "router",
    script: Annotated[str, typer.Option(help=SCRIPT_HELP)] = "service:12,botnet:12",
    replay: Annotated[Path | None, typer.Option(help="Play this recording once, in place of the simulator.")] = None,
    protocol: Annotated[str, typer.Option(help=f"{', '.join(PROTOCOLS)}.")] = "lines",
    speed: Annotated[float, typer.Option(help="A multiple of real time; inf plays as fast as it is read.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The simulator's seed.")] = 0,
) -> None:
    """Play a simulated device or a recording into a pseudo-terminal, and print its path."""
    if replay:
        refuse_options(context, ("device", "script", "seed"), "on --replay")
        stream_info, _, recordings = stream_recording(replay, settings)
        stream_info.require_rate()
        playing = str(replay)
    else:
        refuse_options(context, READING_OPTIONS, "without --replay")
        steps = [_parse_step(step) for step in script.split(",")]
        for state, _ in steps:
            simulate(device, state, 0, seed)  # Refuse a wrong name now, before playing starts.
        recordings, playing = simulate_script(device, cycle(steps), seed), f"a simulated {device} ({script})"
    with suppress(KeyboardInterrupt), VirtualPlug(recordings, protocol, speed) as plug:
        print(plug.path, flush=True)
        option = "" if protocol == "lines" else f" --protocol {protocol}"
        print(printable(f"Playing {playing}. Watch it with: powerrt --port {plug.path}{option}"), file=sys.stderr)
        plug.wait()


def _parse_step(step: str) -> tuple[str, float]:
    """Parse STATE:SECONDS. A state with no time lasts for ever."""
    state, colon, duration = step.partition(":")
    with suppress(ValueError):
        if (seconds := float(duration) if colon else math.inf) > 0:
            return state.strip(), seconds
    raise UserError(f"{step!r} in --script needs a time above 0; write it as in service:12,botnet:12")


if __name__ == "__main__":
    run_app(app)
