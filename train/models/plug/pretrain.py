"""python -m train.models.plug.pretrain POWERIDS: trains the detector of attack onsets, and replaces the stored one."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from firmware_bridge import Floats
from firmware_bridge.cli import new_app, run_app
from train.data import Dataset, Span
from train.data.sources import Source, load_source
from train.features.plug import IS_RISE, TAIL_SECONDS, WINDOW_SECONDS, plug_features
from train.models import MODELS, ModelSpec
from train.models.plug import SlowPlug
from train.models.plug.onset import STORED
from train.models.trees import BoostedTrees
from train.onnx_builder import graph_function
from train.tree_ensemble import Trees

FOLDS = 5
HOP = 5
EDGE = 4  # The readings at either end of an attack, whose label may be a little early or late.
LATEST_ONSET = 100  # A lasting attack is to be reported until this many readings after its start.
VISIBLE_SHARE = 0.89  # An attack shows if this share of a file's attacks move one statistic the same way.

app = new_app()
_by_devices: dict[tuple[str, ...], Trees] = {}


class OnsetTrees(BoostedTrees):
    """Many small, cautious steps, since the trees must hold on devices that they have not seen."""

    def estimator(self, seed: int) -> BaseEstimator:
        settings = {"max_iter": 200, "learning_rate": 0.075, "min_samples_leaf": 100, "max_bins": 63}
        # A larger rise must never look more harmless.
        return super().estimator(seed).set_params(monotonic_cst=IS_RISE.astype(int), **settings)


@app.command()
def pretrain(powerids: Path) -> None:
    """Train on every device."""
    data = load_source(Source(str(powerids)))
    trees = fit_onset(data, data.device_names)
    np.savez_compressed(str(STORED), allow_pickle=False, devices=data.device_names, **trees._asdict())
    print(f"Wrote {STORED}")


def devices_in_order(powerids: Dataset) -> list[str]:
    """List the devices by category, then by name."""
    return list(dict.fromkeys(name for (name,) in powerids.devices))


def baseline_without(powerids: Dataset, device: str) -> ModelSpec:
    """Return `baseline` with a detector of onsets that was trained without `device`, and without its fold."""
    names, spec = devices_in_order(powerids), MODELS["baseline"]
    others = tuple(name for name in names if name not in names[names.index(device) % FOLDS :: FOLDS])
    if others not in _by_devices:
        _by_devices[others] = fit_onset(powerids, list(others))
    return spec._replace(on_slow_plugs=(spec.parts(True)[0], SlowPlug(_by_devices[others])))


def fit_onset(data: Dataset, devices: list[str]) -> Trees:
    """Fit trees on the recordings of `devices`. Their one score is the log-odds of an attack."""
    features = graph_function(WINDOW_SECONDS, lambda g: plug_features(g, 1)["onset"])
    random, rows, labels = np.random.default_rng(0), [], []
    for span in data.spans():
        if data.devices[span.recording][0] in devices and span.stop > WINDOW_SECONDS:
            for windows, is_attack in _examples(data, span):
                rows.append(features(_coarsened(windows, random)))
                labels.append(is_attack)
    trees = OnsetTrees().fit_features(np.concatenate(rows), np.concatenate(labels).astype(int), 0).trees()
    assert trees.base is not None
    return trees._replace(scores=trees.scores[:, 1:].astype(np.float32), base=trees.base[1:])


def _examples(data: Dataset, span: Span) -> Iterator[tuple[Floats, NDArray[np.bool_]]]:
    """Yield windows of one recording, and whether each is an attack."""
    samples, is_attack = data.recordings[span.recording].samples, np.zeros(span.stop, bool)
    attacks = [(start, stop) for label, (_, start, stop) in data.segments(span) if label in data.hostile]
    for start, stop in attacks:
        is_attack[start:stop] = True
    windows = sliding_window_view(samples, WINDOW_SECONDS)[::HOP]
    labels = sliding_window_view(is_attack, WINDOW_SECONDS)[::HOP, -TAIL_SECONDS:].mean(axis=1) >= 0.5
    attacks = _whole(attacks)
    if not is_visible(samples, attacks):  # Such attacks would teach the trees to fear noise.
        yield windows[~labels], labels[~labels]
        return
    yield windows, labels
    # Each attack lasts a minute. Two are joined, so that the trees also learn of one that goes on.
    for (start, stop), (next_start, next_stop) in pairwise(attacks):
        joined = np.append(samples[start - WINDOW_SECONDS : stop - EDGE], samples[next_start + EDGE : next_stop - EDGE])
        later = sliding_window_view(joined, WINDOW_SECONDS)[stop - start + HOP : LATEST_ONSET + 1 : HOP]
        yield later, np.ones(len(later), bool)


def _whole(attacks: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(start, stop) for start, stop in attacks if start >= WINDOW_SECONDS and stop - start > TAIL_SECONDS]


def is_visible(samples: Floats, attacks: list[tuple[int, int]]) -> bool:
    """Tell whether the attacks, each a start and a stop, nearly all differ in one way from the time before them."""
    attacks = _whole(attacks)

    def statistics(start: int, stop: int) -> NDArray:
        part = samples[start + EDGE : stop - EDGE]
        return np.append(np.percentile(part, [20, 50, 80]), np.abs(np.diff(part)).mean())

    signs = np.sign([statistics(start, stop) - statistics(max(2 * start - stop, 0), start) for start, stop in attacks])
    return bool(attacks) and max((signs > 0).mean(axis=0).max(), (signs < 0).mean(axis=0).max()) >= VISIBLE_SHARE


def _coarsened(windows: Floats, random: np.random.Generator) -> Floats:
    """Make some windows look like those of a coarser plug: rounded to 0.1 W, or with each reading held for a while."""
    hold = random.choice([1, 2, 5, 10], (len(windows), 1), p=[0.82, 0.06, 0.06, 0.06])
    held = np.take_along_axis(windows, np.arange(WINDOW_SECONDS) // hold * hold, axis=1)
    return np.where(random.random((len(windows), 1)) < 0.15, held.round(1), held)


if __name__ == "__main__":
    run_app(app)
