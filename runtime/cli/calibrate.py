"""`powerrt calibrate`."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from typer import Context, Option

from firmware_bridge import Floats, Settings, UserError, stream
from firmware_bridge.cli import option_group, refuse_options
from firmware_bridge.ports import open_ports
from firmware_bridge.text import printable
from runtime.calibration import calibrate
from runtime.card import Card
from runtime.cli.options import PORT_OPTIONS, port_settings
from runtime.cli.sources import log_gaps, read_replay, until_stopped
from runtime.model import load_newest
from runtime.model_file import read_model_file
from runtime.watch.preprocessor import PendingWindow, Preprocessor

SECONDS, TAILS = 80, 4  # By default, a port is read for the longer of these.
MAX_WINDOWS = 256


@option_group("settings", port_settings)
def calibrate_command(
    context: Context,
    settings: Settings,
    port: Annotated[str | None, Option("--port", metavar="PORT", help="The second sensor.")] = None,
    replay: Annotated[list[Path] | None, Option(metavar="FILE", help="Its recording of a state. Repeatable.")] = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="By default the newest in models/.")] = None,
    state: Annotated[list[str] | None, Option(metavar="NAME", help="The device's state in each source.")] = None,
    seconds: Annotated[float | None, Option(min=0, metavar="N", help="How long to read the port.")] = None,
) -> None:
    """Find --scale and --offset for a second sensor, while the device behaves normally."""
    if bool(port) == bool(replay):
        raise UserError("name one source: --port PORT, or --replay FILE")
    if state and len(state) != len(replay or [port]):
        raise UserError("give one --state for each source, in the same order, or none")
    card = read_model_file(model).card if model else load_newest().card
    if not card.states:
        raise UserError("the model's card has no normal states to compare with; export the model again")
    if port:
        seconds = seconds or max(SECONDS, TAILS * card.tail / card.rate_hz)
        with open_ports([port], settings) as batches:
            print(f"Reading for {seconds:.0f} s. The device must be clean, and stay in one state.", file=sys.stderr)
            stretches = [_tails(log_gaps(until_stopped(batches)), card, seconds)]
    else:
        refuse_options(context, [*PORT_OPTIONS, "seconds"], "on a replay, only on a port")
        stretches = [_tails(read_replay(path, settings, card, None), card, np.inf) for path in replay or []]
    scale, offset, states = calibrate(card, stretches, state or [])
    caution = "This holds only if the device was clean: an infection can look like a sensor's error."
    print(printable(f"Compared with the normal state {', '.join(map(repr, states))}. {caution}"), file=sys.stderr)
    # The samples have passed through any correction that was given, so the new one includes that.
    print(f"--scale {scale * (settings.scale or 1):.5g} --offset {scale * (settings.offset or 0) + offset:.5g}")


def _tails(batches: Iterable[stream.Batch], card: Card, seconds: float) -> Floats:
    """Cut the samples of `seconds` into pieces [n, tail], at the model's rate."""
    preprocessor = Preprocessor(msgspec.structs.replace(card, window=card.tail), card.tail)
    tails: list[Floats] = []
    for item in chain.from_iterable(batches):
        if isinstance(item, stream.Gap):
            if item.down:
                raise UserError(f"{item.source} gives no samples ({item.reason}); check the monitor")
            preprocessor.restart()
            continue
        tails += [each.samples for each in preprocessor.push(item) if isinstance(each, PendingWindow)]
        if preprocessor.mismatch:
            raise UserError(f"{item.source} cannot be compared, as {preprocessor.mismatch}")
        if card.trained_on.simulated and not item.simulated:
            raise UserError("a model from simulated data cannot calibrate a real sensor; train one on the device")
        if preprocessor.received >= seconds * item.rate_hz or len(tails) >= MAX_WINDOWS:
            break
    return np.array(tails, np.float32).reshape(-1, card.tail)
