"""python -m bench.guard: `baseline` on a simulated router, through a day of normal work and a series of floods."""

import statistics
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from export.to_onnx.build import build
from firmware_bridge.cli import new_app, run_app
from firmware_bridge.simulation.devices import RATE_HZ, simulate_script
from firmware_bridge.stream import Block
from runtime import Model
from runtime.card import NORMAL
from train.data import Dataset
from train.evaluation.replay import replay_alarms
from train.models.fit import fit, prepare

FLOODS = 50
CALM_SECONDS = 9

app = new_app()


@app.command()
def guard(
    minutes: Annotated[float, typer.Option(min=1, help="Of normal work to learn from.")] = 10,
    hours: Annotated[float, typer.Option(min=0, help="Of normal work to watch.")] = 24,
) -> None:
    """Count false alarms and time the detection of floods. All of it is simulated."""
    episodes = list(simulate_script("router", [("service", 60 * minutes)], seed=0))
    recording = replace(episodes[0], samples=np.concatenate([each.samples for each in episodes]))
    data = Dataset("simulated", (replace(recording, labels=((0, NORMAL),)),), (("router",),), (NORMAL,), ())
    split = prepare(data, data.default_window, normal_only=True)
    model = build(fit("baseline", split, seed=42), split).model
    false_alarms = _alarm_seconds(model, [("service", 3600 * hours)], seed=1)
    floods = (_alarm_seconds(model, [("service", CALM_SECONDS), ("flood", 30)], seed) for seed in range(2, 2 + FLOODS))
    delays = [alarms[0] - CALM_SECONDS for alarms in floods if alarms]
    print(f"Simulated: learnt from {minutes:g} minutes; {len(false_alarms)} false alarms in {hours:g} hours")
    times = f", in a median of {statistics.median(delays):g} s and at most {max(delays):g} s" if delays else ""
    print(f"Simulated: {len(delays)} of {FLOODS} floods caught{times}")


def _alarm_seconds(model: Model, script: list[tuple[str, float]], seed: int) -> list[float]:
    episodes = simulate_script("router", script, seed)
    alarms = replay_alarms(model, ([Block("router", each.samples, RATE_HZ, "W", True)] for each in episodes))
    return [(alarm.start + model.window) / RATE_HZ for alarm in alarms]


if __name__ == "__main__":
    run_app(app)
