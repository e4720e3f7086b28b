"""Plans the grid of experiments and runs it, never the same one twice."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path

import joblib
import msgspec
import numpy as np

from firmware_bridge import UserError
from runtime.atomic import write_atomic
from runtime.profiling.hardware import cores
from train.benchmark.experiment import Experiment, Result, run_experiment
from train.benchmark.protocols import BY_DEVICE, ON_REQUEST, REGIMES, regimes_of
from train.benchmark.reference_models import REFERENCE_MODELS, is_normal_only, model_of
from train.data import Dataset, make_windows
from train.evaluation.thresholds import FALSE_ALARMS_PER_DAY
from train.models import MODELS, chosen_models
from train.models.fit import EPOCHS, MAX_WINDOWS, prepare, recipe_key
from train.models.networks import Network
from train.progress import CONSOLE, log, track

RESULTS = Path("runs", "cells")
SEEDS, FOLDS = (42, 43, 44), 5
QUICK_SEEDS, QUICK_FOLDS, QUICK_EPOCHS, QUICK_WINDOWS = (42, 43), 2, 2, 300

# These rough costs only order the jobs and estimate the time. Each is in ms of one core per 7500-sample window.
FIT_MS = 4.0
EPOCH_MS = (0.025, 0.007, 0.04, 0.0)  # Per unit of each of a network's sizes.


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
    false_alarms: float = FALSE_ALARMS_PER_DAY,
) -> list[Experiment]:
    """List the experiments. Each seed is scored on the test part, and the first is cross-validated too."""
    asked = models or ["all", *data.reference_models]
    names = [each for name in asked for each in ([name] if name in REFERENCE_MODELS else chosen_models(name))]
    if unknown := set(regimes or ()) - set(regimes_of(data)):
        regime = min(unknown)
        lack = "attack family that is held out" if regime == "family" else "second device"
        cause = f"{data.name} has no {lack}, which {regime!r} needs" if regime in REGIMES else f"no regime {regime!r}"
        raise UserError(f"{cause}; choose from {', '.join(regimes_of(data))}")
    for name in devices or ():
        data.only(name)  # This refuses a wrong name before any work starts.
    regimes = regimes or [regime for regime in regimes_of(data) if regime not in ON_REQUEST]
    if devices and not set(BY_DEVICE) & set(regimes):
        raise UserError(f"--device has no effect on the regime {regimes[0]}; leave it out")
    if "calibrate" in regimes and (models and set(models) & set(REFERENCE_MODELS)):
        raise UserError(f"{', '.join(REFERENCE_MODELS)} have no card, and so cannot be calibrated; leave them out")
    if folds == 1:
        raise UserError("--folds 1 leaves nothing to train on; give 2 or more, or 0 for none")
    normal_only = [name for name in names if is_normal_only(name)]
    if regimes == ["adapt"] and models and len(normal_only) < len(names):
        raise UserError("the regime adapt has no attacks to learn from; leave --model out, or name baseline")
    if not as_published:
        prepare(data, window or data.default_window, len(normal_only) == len(names))
    able = {"adapt": normal_only or ["baseline"], "calibrate": [name for name in names if name not in REFERENCE_MODELS]}
    turns = devices or data.device_names[: 1 if quick else None]
    chosen_seeds = seeds or list(QUICK_SEEDS if quick else SEEDS)
    folds = (QUICK_FOLDS if quick else FOLDS) if folds is None else folds
    epochs = epochs or (QUICK_EPOCHS if quick else EPOCHS)
    experiments, max_windows = [], QUICK_WINDOWS if quick else None
    for regime in regimes:
        runs: list[tuple[int, int | None, int]] = [(seed, None, 0) for seed in chosen_seeds]
        if regime not in ("family", *ON_REQUEST):
            runs += [(chosen_seeds[0], fold, folds) for fold in range(folds)]
        places: Sequence[str | None] = turns if regime in BY_DEVICE else [None]
        for device, name, (seed, fold, count) in product(places, able.get(regime, names), runs):
            settings = window, epochs, max_windows, as_published, false_alarms
            experiments.append(Experiment(regime, device, name, seed, fold, count, *settings))
    return list(dict.fromkeys(experiments))


def run_grid(
    data: Dataset, grid: list[Experiment], jobs: int | None = None, scheduler: str | None = None
) -> list[Result]:
    """Return each experiment's result. Those that are not stored yet are run in parallel, the longest first."""
    recipes = {pair: recipe_key(model_of(pair[0], data, pair[1])) for pair in {(e.model, e.window) for e in grid}}
    paths = {each: _path(recipes[each.model, each.window], data, each) for each in grid}
    results = {each: result for each in grid if (result := _stored(paths[each]))}
    seconds = _estimates(data, [each for each in grid if each not in results])
    with ExitStack() as stack:
        jobs = _join_cluster(stack, scheduler, data) if scheduler and seconds else jobs or cores()
        minutes = max(sum(seconds.values()) / jobs, max(seconds.values(), default=0)) / 60
        log(f"{len(grid)} experiments, {len(results)} done before; about {minutes:.1f} minutes with {jobs} jobs")
        parallel = joblib.Parallel(-1 if scheduler else jobs, return_as="generator_unordered", batch_size=1)
        calls = (joblib.delayed(run_experiment)(data, each) for each in sorted(seconds, key=lambda e: -seconds[e]))
        for result in track(parallel(calls), "Experiments", len(seconds)):
            write_atomic(paths[result.experiment], msgspec.json.encode(result))
            results[result.experiment] = result
            if not CONSOLE.is_terminal:
                log(f"{len(results)} of {len(grid)} done")
    return [results[each] for each in grid]


def _join_cluster(stack: ExitStack, scheduler: str, data: Dataset) -> int:
    from distributed import Client

    try:
        client = stack.enter_context(Client(scheduler, timeout=10))
        client.wait_for_workers(1, timeout=30)
    except (OSError, ValueError) as error:
        raise UserError(f"no Dask scheduler with a worker at {scheduler} ({error}); start one of each") from None
    stack.enter_context(joblib.parallel_config("dask", scatter=[data]))
    return len(client.nthreads())


def _estimates(data: Dataset, grid: list[Experiment]) -> dict[Experiment, float]:
    length, seconds = (grid and grid[0].window) or data.default_window, {}
    count = len(make_windows(data, data.spans(), length))
    for each in grid:
        windows = 0.7 * count / (len(data.device_names) if each.regime in ("single", "adapt") else 1)
        encoder = MODELS[each.model].encoder if each.model in MODELS else None
        window_ms = each.epochs * np.dot(encoder.sizes, EPOCH_MS) if isinstance(encoder, Network) else FIT_MS
        window_seconds = window_ms / 1e3 * (length / 7500) ** 0.5
        seconds[each] = 1.5 + min(windows, each.max_windows or MAX_WINDOWS) * window_seconds
    return seconds


def _path(recipe: str, data: Dataset, experiment: Experiment) -> Path:
    key = hashlib.sha256(msgspec.json.encode([recipe, data.digest, experiment])).hexdigest()
    return RESULTS / f"{key[:24]}.json"


def _stored(path: Path) -> Result | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Result)
    return None
