"""Lists the smaller versions of a fitted model that a search can try."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np

from firmware_bridge import UserError
from train.compression.distillation import STUDENTS, distil, sample_teacher_labels, soft_targets, with_compression_note
from train.compression.pruning import describe_sizes, prune
from train.data import Split
from train.evaluation import evaluate
from train.features.paper import IN_TIME, NAMES, paper_features
from train.models import MODELS
from train.models.fitted import Features, FittedModel
from train.models.networks import Network
from train.models.svm import Svm
from train.models.trees import Forest

FINE_TUNING_EPOCHS = 4
# The spectrum and the median take most of the time of the paper's features.
FEATURE_SETS = {"all features": NAMES, "no spectrum": IN_TIME, "no spectrum or median": IN_TIME[:4] + IN_TIME[5:]}
FORESTS = (Forest(30, 14), Forest(10, 12), Forest(4, 8))


def smaller_versions(model: FittedModel, split: Split) -> list[Callable[[], FittedModel]]:
    """Return functions that each make one version, so that the caller can show progress."""
    if model.card.model in MODELS and MODELS[model.card.model].normal_only:
        raise UserError(f"{model.card.model} has no hostile examples to teach a student; export it as it is")
    makers: list[Callable[[], FittedModel]] = []
    match model.encoder, model.head:
        case Network() as network, _:
            steps = zip((1 / 2, 1 / 4, 1 / 8), FORESTS, strict=True)
            makers += [partial(_fine_tune, model, split, prune(network, share), forest) for share, forest in steps]
        case Features(compute), Forest() if compute is paper_features:
            makers += [partial(_prune_forest, model, split, *step) for step in product(FEATURE_SETS, FORESTS)]
        case Features(compute), Svm() if compute is paper_features:
            makers += [partial(_prune_svm, model, split, *step) for step in product(FEATURE_SETS, (1, 1 / 3))]
    transfer_set = cache(lambda: sample_teacher_labels(model, split.train))
    return makers + [partial(lambda name: distil(model, transfer_set(), name), name) for name in STUDENTS]


def _fine_tune(model: FittedModel, split: Split, network: Network, forest: Forest) -> FittedModel:
    from train.models.networks.training import train_network

    network = train_network(network, model.card, split, soft_targets(model, split.train), FINE_TUNING_EPOCHS)
    head, note = model.head, f"pruned to {describe_sizes(network.sizes)}"
    if isinstance(head, Forest):
        head, note = forest, f"{note}, {forest.n_trees} trees of depth {forest.depth}"
    return with_compression_note(replace(model, encoder=network).with_head(head, split), note)


def _prune_forest(model: FittedModel, split: Split, features: str, forest: Forest) -> FittedModel:
    """Grow the trees again, since cutting a feature out of a tree would take everything below it."""
    note = f"pruned to {forest.n_trees} trees of depth {forest.depth}, {features}"
    return with_compression_note(_with_features(model, features).with_head(forest, split), note)


def _prune_svm(model: FittedModel, split: Split, features: str, share: float) -> FittedModel:
    """Fit again without the windows that the SVM gets wrong, since each of those is a support vector."""
    kept = evaluate(model, split.train).correct & (np.random.default_rng(0).random(len(split.train)) < share)
    kept[np.unique(split.train.labels, return_index=True)[1]] = True
    pruned = _with_features(model, features).with_head(model.head, split._replace(train=split.train[kept]))
    return with_compression_note(pruned, f"pruned to the support vectors of {kept.sum():,} windows, {features}")


def _with_features(model: FittedModel, features: str) -> FittedModel:
    return replace(model, encoder=Features(paper_features).select(list(FEATURE_SETS[features])))
