"""How each model is fitted."""

from dataclasses import replace

import numpy as np

from firmware_bridge.errors import UserError
from train.data.augmentation import dense_windows, with_sensor_drift
from train.data.dataset import Dataset, Windows
from train.data.leakage import check_leakage
from train.data.splits import SHARES, Split, split
from train.evaluation.thresholds import appraise, describe
from train.models import trees
from train.models.fitted import FittedModel
from train.models.gmm import fit_mixture, mixture_features
from train.models.svm import best_slope
from train.progress import log

PAPER_MODELS = ("rf", "svm", "cnn", "lstm", "transformer", "cnn_lstm", "cnn_transformer", "cnn_rf")
MODELS = (*PAPER_MODELS, "edge", "baseline")
REVISION = 1  # of these recipes; raise it when one changes, so that no stored cell is reused
EPOCHS = 20
MAX_WINDOWS = 20_000  # of each part; short windows on long recordings would give millions
MIN_VALIDATION_WINDOWS = 3
NORMAL, ANOMALOUS = "normal", "anomalous"


def chosen_models(name: str) -> tuple[str, ...]:
    if name != "all" and name not in MODELS:
        raise UserError(f"no model {name!r}; choose from {', '.join(MODELS)}, or all for the paper's eight")
    return PAPER_MODELS if name == "all" else (name,)


def prepare(model: str, data: Dataset, window: int) -> Split:
    """The split of `data`, checked for leakage and for what `model` needs."""
    parts = for_model(model, split(data, window))
    short = [each.name for each in data.recordings if len(each.samples) < window]
    if short and len(short) == len(data.recordings):
        raise UserError(
            f"{short[0]} is shorter than a window of {window} samples, as are all; lower --window or record more"
        )
    if short:
        log(
            f"Left out, as shorter than a window of {window} samples: {', '.join(short[:3])}"
            + ", ..." * (len(short) > 3)
        )
    broken = [each.name for each in data.recordings if not np.isfinite(each.samples).all()]
    if broken:
        log(
            f"Windows with values that are not finite are left out, in: {', '.join(broken[:3])}"
            + ", ..." * (len(broken) > 3)
        )
    check_enough(model, parts)
    check_leakage(*parts)
    return parts


def for_model(model: str, parts: Split) -> Split:
    """`baseline` knows two classes, whatever the labels. Every model takes a bounded number of windows."""
    if model == "baseline":
        data = _as_normal_or_not(parts.train.data)
        parts = Split(*(replace(part, data=data, labels=part.hostile.astype(np.int64)) for part in parts))
    return Split(*(part.subsample(MAX_WINDOWS) for part in parts))


def check_enough(model: str, parts: Split) -> None:
    data, window = parts.train.data, parts.train.length
    if model == "baseline":
        if (held_out := int(np.sum(~parts.validation.hostile))) < MIN_VALIDATION_WINDOWS or parts.train.hostile.all():
            seconds = (MIN_VALIDATION_WINDOWS / SHARES[1] + 3) * window / data.rate_hz
            raise UserError(
                f"{data.name} has too little normal behaviour to set a threshold: {held_out} windows are held out, of "
                f"{MIN_VALIDATION_WINDOWS} needed; record {seconds:.0f} s at the very least, and better an hour"
            )
        return
    if len(data.classes) < 2:
        raise UserError(f"{data.name} has one class, {data.classes[0]!r}; record another, or use --model baseline")
    if data.hostile == data.classes:
        raise UserError(f"every class of {data.name} is hostile, so no alarm could be set; record normal behaviour too")
    for name, count in zip(data.classes, np.bincount(parts.train.labels, minlength=len(data.classes)), strict=True):
        if count < 2:
            example = next(each.name for each in data.recordings if name in dict(each.labels).values())
            raise UserError(
                f"class {name!r} gives {count} whole, finite windows of {window} samples to train on (see {example}); "
                "record more of it, or lower --window"
            )
    if parts.validation.hostile.all():
        raise UserError(
            f"{data.name} is too short to hold out a normal window of {window} samples; record more, or lower --window"
        )


def train_model(model: str, parts: Split, seed: int) -> FittedModel:
    fitted = fit(model, parts.train, parts.validation, seed)
    return replace(fitted, card=appraise(fitted.card, fitted.predictor(), parts))


def fit(
    model: str, train: Windows, validation: Windows, seed: int, epochs: int = EPOCHS, scale_svm: bool = True
) -> FittedModel:
    fitted = FittedModel(describe(model, train, seed), {})
    if model == "edge":
        return with_boosted_trees(fitted, dense_windows(train))
    if model == "baseline":
        return with_mixture(fitted, train, validation)
    if model not in ("rf", "svm"):
        from train.models.networks.training import initial_weights, train_network

        weights = train_network(initial_weights(model, train, seed), train, train.labels, validation, epochs, seed)
        fitted = replace(fitted, weights=weights)
    if model == "svm":
        return with_svm(fitted, train, validation, scale_svm)
    return with_forest(fitted, train) if model in ("rf", "cnn_rf") else fitted


def with_forest(
    fitted: FittedModel, train: Windows, n_trees: int = trees.TREES, depth: int = trees.DEPTH
) -> FittedModel:
    head = trees.fit_head(trees.forest(fitted.card.trained_on.seed, n_trees, depth), fitted.embed(train), train.labels)
    return replace(fitted, weights={**fitted.weights, "forest": np.array([n_trees, depth])}, head=head)


def with_svm(fitted: FittedModel, train: Windows, validation: Windows, standardise: bool = True) -> FittedModel:
    head = trees.fit_head(trees.svm(standardise), fitted.embed(train), train.labels)
    slope = best_slope(trees.head_function(head)(fitted.embed(validation)), validation.labels, len(fitted.card.classes))
    return replace(fitted, weights={**fitted.weights, "slope": np.array(slope)}, head=head)


def with_boosted_trees(
    fitted: FittedModel, windows: Windows, rounds: int = trees.ROUNDS, leaves: int = trees.LEAVES
) -> FittedModel:
    seed = fitted.card.trained_on.seed
    features = windows.map(with_sensor_drift(fitted.embedder(), windows, seed))
    return replace(fitted, head=trees.fit_head(trees.boosted_trees(seed, rounds, leaves), features, windows.labels))


def with_mixture(fitted: FittedModel, train: Windows, validation: Windows) -> FittedModel:
    fitted = replace(fitted, weights={"features": np.array(mixture_features(train.length))})
    seed, embed = fitted.card.trained_on.seed, fitted.embedder()
    seen, unseen = ((windows := dense_windows(part))[~windows.hostile] for part in (train, validation))
    features = seen.map(with_sensor_drift(embed, seen, seed)), unseen.map(embed)
    mixture = fit_mixture(*features, int(np.sum(~train.hostile)), int(np.sum(~validation.hostile)), seed)
    return replace(fitted, weights=fitted.weights | mixture)


def _as_normal_or_not(data: Dataset) -> Dataset:
    names = {name: ANOMALOUS if name in data.hostile else NORMAL for name in data.classes}
    recordings = (
        replace(each, labels=tuple((first, names[name]) for first, name in each.labels)) for each in data.recordings
    )
    return replace(data, recordings=tuple(recordings), classes=(NORMAL, ANOMALOUS), hostile=(ANOMALOUS,))
