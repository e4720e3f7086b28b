"""python -m bench.plugs: `baseline` on each PowerIDS plug, learnt from its attack-free files alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray
from scipy.ndimage import binary_dilation, binary_erosion

from export.to_onnx.build import build
from firmware_bridge import Floats
from firmware_bridge.cli import new_app, run_app
from firmware_bridge.stream import Block
from runtime import Model, Predict
from runtime.console import print_table
from train.data import Dataset
from train.data.sources import Source, load_source
from train.evaluation.replay import replay_alarms
from train.models import MODELS, ModelSpec
from train.models.fit import fit, prepare
from train.models.layout import lay_out
from train.models.plug.pretrain import baseline_without, devices_in_order, is_visible
from train.progress import track

HELD_OUT = 300  # The last readings of each attack-free file are not learnt from.
CLEAR_OF_ATTACK, ATTACK_EDGE, LATE = 15, 4, 30  # In readings.
HEADER = ["Devices", "Budget per day", "Lasting: caught", "Benign part alarmed", "One minute: caught"]
HEADER += ["False per hour", "False per day", "Changes of state alarmed"]

Play = Callable[[Floats], list[int]]

app = new_app()


@app.command()
def plugs(
    data: Annotated[Path, typer.Option(metavar="FOLDER", help="PowerIDS.")],
    false_alarms: Annotated[list[float] | None, typer.Option(min=1e-6, help="Per day. Repeatable.")] = None,
    round_to: Annotated[float, typer.Option(min=0, metavar="W", help="Imitate a plug with coarser steps.")] = 0,
    hold: Annotated[int, typer.Option(min=1, metavar="N", help="Imitate a plug that repeats each reading.")] = 1,
) -> None:
    """Count the attacks caught and the false alarms, through the runtime."""
    powerids, budgets, rows = load_source(Source(str(data))), false_alarms or [1, 5], []
    names, read = devices_in_order(powerids), partial(_coarsened, round_to, hold)
    counts = {
        name: _score(powerids.only(name), baseline_without(powerids, name), budgets, read)
        for name in track(names, "Devices")
    }
    groups = {"Choosing": names[::2], "Confirming": names[1::2], "All": names}
    for budget in budgets:
        for title, devices in groups.items():
            total = sum((counts[name][budget] for name in devices), Counter[str]())
            per_hour = total["false"] / (total["benign readings"] / powerids.rate_hz / 3600)
            shares = [_share(total, *pair) for pair in (("lasting", "files"), ("early", "files"), ("short", "attacks"))]
            rates = f"{per_hour:.3f}", f"{24 * per_hour:.1f}"
            rows.append([title, f"{budget:g}", *shares, *rates, _share(total, "changes alarmed", "changes")])
    print_table("baseline on PowerIDS; its onset detector has not seen the device", HEADER, rows)
    total = sum((each[budgets[0]] for each in counts.values()), Counter[str]())
    print(f"Told when each attack runs, a test finds a trace in {_share(total, 'visible', 'files')} files.")
    print(f"Told the times just before the attacks instead, it finds one in {_share(total, 'control', 'files')}.")


def _score(device: Dataset, spec: ModelSpec, budgets: list[float], read: Predict) -> dict[float, Counter[str]]:
    """Fit on one device's attack-free files, and replay its other files at each budget."""
    files = [(each, _attacks(each.labels, len(each.samples))) for each in device.recordings]
    normal = [each for each, attacks in files if not attacks.any() and len(each.samples) > 2 * HELD_OUT]
    learnt = tuple(replace(each, samples=read(each.samples[:-HELD_OUT])) for each in normal)
    own = Dataset(device.name, learnt, device.devices[: len(learnt)], device.classes[:1], ())
    own = lay_out(own, MODELS["baseline"], None)
    split = prepare(own, own.default_window, normal_only=True)
    fitted, found = fit("baseline", split, seed=42, spec=spec), {}
    for budget in budgets:
        play, found[budget] = partial(_alarms, build(fitted, split, false_alarms=budget).model, read), Counter[str]()
        for each, attacks in files:
            if attacks.any():
                found[budget] += _lasting(play, each.samples, attacks) + _short(play, each.samples, attacks)
                found[budget] += _ceiling(read(each.samples), attacks)
        if len(normal) > 1:
            alarms = play(np.concatenate([each.samples[-HELD_OUT:] for each in 2 * normal]))
            found[budget] += {"changes": 2 * len(normal) - 1, "changes alarmed": len(alarms)}
    return found


def _lasting(play: Play, samples: Floats, attacks: NDArray[np.bool_]) -> Counter[str]:
    """Play a file's benign readings, and then all its attacks as one. An early alarm spoils the case."""
    benign = samples[~binary_dilation(attacks, iterations=CLEAR_OF_ATTACK)]
    alarms = play(np.append(benign, samples[binary_erosion(attacks, iterations=ATTACK_EDGE)]))
    is_early = any(end <= len(benign) for end in alarms)
    return Counter({"files": 1, "early": int(is_early), "lasting": int(bool(alarms) and not is_early)})


def _short(play: Play, samples: Floats, attacks: NDArray[np.bool_]) -> Counter[str]:
    """Play a whole file. An alarm catches an attack if it is raised during that, or just after."""
    starts, stops = _edges(attacks).T
    ends = np.array(play(samples))[:, None]
    hits = (ends > starts) & (ends <= stops + LATE)
    counts = len(starts), hits.any(axis=0).sum(), (~hits.any(axis=1)).sum(), (~attacks).sum()
    return Counter(dict(zip(("attacks", "short", "false", "benign readings"), map(int, counts), strict=True)))


def _ceiling(samples: Floats, attacks: NDArray[np.bool_]) -> Counter[str]:
    """Tell whether a file's attacks show at all, and whether benign stretches of the same length would seem to."""
    edges = _edges(attacks)
    shifted = {"visible": edges, "control": edges - np.diff(edges)}
    return Counter({name: int(is_visible(samples, each.tolist())) for name, each in shifted.items()})


def _edges(attacks: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the start and the stop [n, 2] of each attack."""
    return np.flatnonzero(np.diff(attacks, prepend=False, append=False)).reshape(-1, 2)


def _alarms(model: Model, read: Predict, samples: Floats) -> list[int]:
    """Return the number of readings after which each alarm is raised."""
    block = Block("plug", read(samples), model.rate_hz, model.unit, False)
    return [alarm.start + model.window for alarm in replay_alarms(model, [[block]])]


def _attacks(labels: tuple[tuple[int, str], ...], length: int) -> NDArray[np.bool_]:
    return np.repeat([label == "attack" for _, label in labels], np.diff([*(first for first, _ in labels), length]))


def _coarsened(step: float, hold: int, samples: Floats) -> Floats:
    rounded = np.round(samples / step) * step if step else samples
    return rounded[np.arange(len(samples)) // hold * hold].astype(np.float32)


def _share(counts: Counter[str], part: str, whole: str) -> str:
    return f"{counts[part] / counts[whole]:.1%} of {counts[whole]:,}"


if __name__ == "__main__":
    run_app(app)
