"""Cells gathered into one row a regime, device and model."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from train.benchmark.experiment import Result

MEAN_OF_DEVICES = "mean of devices"


class Spread(Struct):
    mean: float
    deviation: float | None  # the sample's; None for a single value


class Row(Struct):
    regime: str
    device: str | None
    model: str
    seeds: dict[str, Spread]
    folds: dict[str, Spread]
    best_seed: int | None = None  # chosen on validation data; on test data when run as published
    best: dict[str, float] = {}


def summarise(results: list[Result]) -> list[Row]:
    by_device = defaultdict(list)
    for result in results:
        if not result.skipped:
            by_device[result.experiment.regime, result.experiment.device, result.experiment.model].append(result)
    rows, by_model = [], defaultdict[tuple[str, str], list[Result]](list)
    for (regime, device, model), group in by_device.items():
        by_model[regime, model] += group
        rows.append(Row(regime, device, model, *_spreads(group)))
        if best := best_of(group):
            rows[-1].best_seed, rows[-1].best = best.experiment.seed, best.figures
    for (regime, model), group in by_model.items():
        if len({result.experiment.device for result in group}) > 1:
            rows.append(Row(regime, MEAN_OF_DEVICES, model, *_spreads(group)))
    return rows


def best_of(results: list[Result]) -> Result | None:
    tested = [result for result in results if result.experiment.fold is None and not result.skipped]
    return max(
        tested,
        key=lambda each: each.figures["accuracy" if each.experiment.as_published else "validation_accuracy"],
        default=None,
    )


def _spreads(results: list[Result]) -> tuple[dict[str, Spread], dict[str, Spread]]:
    """Over seeds, and over folds. Devices are averaged first."""
    spreads = []
    for validating in (False, True):
        turns: dict[str, dict[tuple, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in results:
            if (result.experiment.fold is not None) == validating:
                for name, value in result.figures.items():
                    turns[name][result.experiment.seed, result.experiment.fold].append(value)
        spreads.append(
            {name: _spread([float(np.mean(each)) for each in values.values()]) for name, values in turns.items()}
        )
    return spreads[0], spreads[1]


def _spread(values: list[float]) -> Spread:
    return Spread(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None)
