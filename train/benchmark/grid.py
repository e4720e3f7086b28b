"""Which cells to run, and running them: in parallel, and never the same one twice."""

import hashlib
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

import joblib
import msgspec

from firmware_bridge.errors import UserError
from runtime.atomic import write_atomic
from runtime.profiling.hardware import cores
from train.benchmark.experiment import Experiment, Result, run_experiment
from train.benchmark.protocols import REGIMES, regimes_of
from train.benchmark.reference_models import REFERENCE_MODELS
from train.data.dataset import Dataset, make_windows
from train.models.fit import EPOCHS, MAX_WINDOWS, PAPER_MODELS, REVISION, chosen_models, prepare
from train.progress import CONSOLE, log, track

CELLS = Path("runs", "cells")
SEEDS, FOLDS = (42, 43, 44), 5
QUICK_SEEDS, QUICK_FOLDS, QUICK_EPOCHS, QUICK_WINDOWS = (42, 43), 2, 2, 300

# For the estimate only: milliseconds of a core for each 7500-sample window, an epoch or a whole fit.
EPOCH_MS = {"cnn": 0.25, "cnn_rf": 0.35, "lstm": 1.2, "cnn_lstm": 0.7, "transformer": 8.0, "cnn_transformer": 3.5}
FIT_MS = 4.0


def plan(
    data: Dataset,
    models: list[str] | None = None,
    regimes: list[str] | None = None,
    devices: list[str] | None = None,
    seeds: list[int] | None = None,
    folds: int | None = None,
    epochs: int | None = None,
    window: int | None = None,
    quick: bool = False,
    as_published: bool = False,
) -> list[Experiment]:
    """Each seed is scored on the test part, and the first is cross-validated too."""
    default_models = [*PAPER_MODELS, *["powerids_rf"] * (data.name == "PowerIDS")]
    names = [
        each
        for name in models or default_models
        for each in ([name] if name in REFERENCE_MODELS else chosen_models(name))
    ]
    if unknown := set(regimes or ()) - set(regimes_of(data)):
        cause = "needs more devices or families than" if min(unknown) in REGIMES else "is no regime for"
        raise UserError(f"{min(unknown)!r} {cause} {data.name}; choose from {', '.join(regimes_of(data))}")
    for device in devices or ():
        data.only(device)
    if folds == 1:
        raise UserError("--folds 1 leaves nothing to train on; give 2 or more, or 0 for none")
    window = window or data.default_window
    if not as_published:
        prepare("baseline" if {"baseline", "isolation_forest"} >= set(names) else "rf", data, window)
    turns = devices or data.device_names[: 1 if quick else None]
    chosen_seeds = seeds or list(QUICK_SEEDS if quick else SEEDS)
    folds = (QUICK_FOLDS if quick else FOLDS) if folds is None else folds
    epochs = epochs or (QUICK_EPOCHS if quick else EPOCHS)
    experiments = []
    for regime in regimes or regimes_of(data):
        runs = [(seed, None, 0) for seed in chosen_seeds]
        validations = [(chosen_seeds[0], fold, folds) for fold in range(folds * (regime != "family"))]
        for turn, name, run in product(turns if regime in ("single", "lodo") else [None], names, [*runs, *validations]):
            experiments.append(
                Experiment(regime, turn, name, *run, window, epochs, QUICK_WINDOWS if quick else None, as_published)
            )
    return list(dict.fromkeys(experiments))


def run_grid(
    data: Dataset, experiments: list[Experiment], jobs: int | None = None, scheduler: str | None = None
) -> list[Result]:
    results = {experiment: result for experiment in experiments if (result := _stored(data, experiment))}
    seconds = _estimates(data, [experiment for experiment in experiments if experiment not in results])
    with ExitStack() as stack:
        jobs = jobs or cores()
        if scheduler and seconds:
            jobs = _join_cluster(stack, scheduler, data)
        minutes = max(sum(seconds.values()) / jobs, max(seconds.values(), default=0)) / 60
        log(
            f"{len(experiments)} cells, {len(results)} done before. "
            f"The rest may take {minutes:.1f} minutes, {jobs} at a time"
        )
        parallel = joblib.Parallel(-1 if scheduler else jobs, return_as="generator_unordered", batch_size=1)
        longest_first = sorted(seconds, key=seconds.__getitem__, reverse=True)
        for result in track(
            parallel(joblib.delayed(run_experiment)(data, experiment) for experiment in longest_first),
            "Cells",
            len(seconds),
        ):
            write_atomic(_path(data, result.experiment), msgspec.json.encode(result))
            results[result.experiment] = result
            if not CONSOLE.is_terminal:
                log(f"{len(results)} of {len(experiments)} done")
    return [results[experiment] for experiment in experiments]


def _join_cluster(stack: ExitStack, scheduler: str, data: Dataset) -> int:
    from distributed import Client

    try:
        client = stack.enter_context(Client(scheduler, timeout=10))
        client.wait_for_workers(1, timeout=30)
    except (OSError, ValueError) as error:
        raise UserError(
            f"no Dask scheduler with a worker at {scheduler} ({error}); start `dask scheduler` and `dask worker`"
        ) from None
    stack.enter_context(joblib.parallel_config("dask", scatter=[data]))
    return len(client.nthreads())


def _estimates(data: Dataset, experiments: list[Experiment]) -> dict[Experiment, float]:
    counts = {
        window: len(make_windows(data, data.spans(), window))
        for window in {experiment.window for experiment in experiments}
    }
    seconds = {}
    for experiment in experiments:
        windows = 0.7 * counts[experiment.window] / (len(data.device_names) if experiment.regime == "single" else 1)
        each_ms = EPOCH_MS[experiment.model] * experiment.epochs if experiment.model in EPOCH_MS else FIT_MS
        seconds[experiment] = (
            1.5
            + min(windows, experiment.max_windows or MAX_WINDOWS) * each_ms / 1e3 * (experiment.window / 7500) ** 0.5
        )
    return seconds


def _path(data: Dataset, experiment: Experiment) -> Path:
    return CELLS / f"{hashlib.sha256(msgspec.json.encode([REVISION, data.digest, experiment])).hexdigest()[:24]}.json"


def _stored(data: Dataset, experiment: Experiment) -> Result | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(_path(data, experiment).read_bytes(), type=Result)
    return None
