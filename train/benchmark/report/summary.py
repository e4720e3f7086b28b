"""Gathers results into one row per regime, device and model."""

from collections import defaultdict
from statistics import fmean, stdev

from msgspec import Struct, field
from msgspec.structs import replace

from train.benchmark.experiment import Result

MEAN_OF_DEVICES, LARGEST_CLASS = "mean of devices", "always the largest class"


class MeanStd(Struct):
    """A mean and its sample standard deviation, which is None for a single value."""

    mean: float
    std: float | None = field(name="deviation")


class Row(Struct):
    """Each metric over seeds and over folds, and the metrics of the best seed."""

    regime: str
    device: str | None
    model: str
    seeds: dict[str, MeanStd]
    folds: dict[str, MeanStd]
    best_seed: int | None = None  # It is chosen on validation data, or on test data when run as published.
    best: dict[str, float] = {}


def summarise(results: list[Result]) -> list[Row]:
    """Return a row per regime, device and model, and rows for the mean of devices."""
    by_device = defaultdict(list)
    for result in [*results, *_largest_class(results)]:
        if not result.skipped:
            by_device[result.experiment.regime, result.experiment.device, result.experiment.model].append(result)
    rows, by_model = [], defaultdict[tuple[str, str], list[Result]](list)
    for (regime, device, model), group in by_device.items():
        by_model[regime, model] += group
        rows.append(Row(regime, device, model, *_over_seeds_and_folds(group)))
        if model != LARGEST_CLASS and (best := best_of(group)):
            rows[-1].best_seed, rows[-1].best = best.experiment.seed, best.metrics
    for (regime, model), group in by_model.items():
        if len({result.experiment.device for result in group}) > 1:
            rows.append(Row(regime, MEAN_OF_DEVICES, model, *_over_seeds_and_folds(group)))
    return rows


def best_of(results: list[Result]) -> Result | None:
    """Return the result of the best seed among `results`, which are of one model."""
    tested = [result for result in results if result.experiment.fold is None and not result.skipped]
    key = "accuracy" if results[0].experiment.as_published else "validation_accuracy"
    return max(tested, key=lambda result: result.metrics.get(key, result.metrics["hostile_accuracy"]), default=None)


def _largest_class(results: list[Result]) -> list[Result]:
    """Return what always naming the largest class scores, once for each split."""
    splits = {replace(each.experiment, model=LARGEST_CLASS): each for each in reversed(results) if each.largest_class}
    return [Result(experiment, each.largest_class) for experiment, each in reversed(splits.items())]


def _over_seeds_and_folds(results: list[Result]) -> tuple[dict[str, MeanStd], dict[str, MeanStd]]:
    """Summarise each metric over seeds, and over folds. Devices are averaged first."""
    summaries = []
    for is_fold in (False, True):
        runs: dict[str, dict[tuple, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in results:
            if (result.experiment.fold is not None) == is_fold:
                for name, value in result.metrics.items():
                    runs[name][result.experiment.seed, result.experiment.fold].append(value)
        summaries.append({name: _mean_std([fmean(each) for each in run.values()]) for name, run in runs.items()})
    return summaries[0], summaries[1]


def _mean_std(values: list[float]) -> MeanStd:
    return MeanStd(fmean(values), stdev(values) if len(values) > 1 else None)
