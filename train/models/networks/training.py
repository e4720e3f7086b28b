"""Trains a network with Adam at 0.001 in batches of 64, as the paper does."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from runtime import Card
from train.data import Split, Windows
from train.evaluation import Scorer, evaluate
from train.models.fitted import Weights
from train.models.networks import Network
from train.models.networks.modules import Classifier, as_numpy_function, from_state_dict
from train.models.networks.shapes import Sizes
from train.progress import track

BATCH = 64


def initial_weights(sizes: Sizes, train: Windows, seed: int) -> Weights:
    """Return the random weights that training starts from."""
    # A flat window has no deviation to divide by. The floor follows the data, which may be kilowatts or microamps.
    scale = float(np.median(np.abs(train.subsample(256).samples()))) or 1.0
    torch.manual_seed(seed)
    return Classifier(sizes, train.length, len(train.data.classes), (2e-4 * scale) ** 2).weights()


def train_network(network: Network, card: Card, split: Split, targets: NDArray, epochs: int) -> Network:
    """Return `network` after `train_module`. The weight "curve" is what that returns."""
    torch.manual_seed(card.trained_on.seed)
    curve = train_module(module := from_state_dict(network, card.window), card, split, targets, epochs)
    return replace(network, weights={**module.weights(), "curve": curve})


def train_module(module: torch.nn.Module, card: Card, split: Split, targets: NDArray, epochs: int) -> NDArray:
    """Train towards labels [n] or a teacher's probabilities [n, classes], and keep the best epoch on validation data.

    Return each epoch's training loss and validation accuracy [epochs, 2]. The module is left on the CPU, in eval mode.
    """
    device, best = "cuda" if torch.cuda.is_available() else "cpu", module.state_dict()
    scorer = Scorer(as_numpy_function(module.to(device), device), card)
    optimizer = torch.optim.Adam(module.parameters(), lr=1e-3)
    samples, wanted = torch.from_numpy(split.train.samples()).to(device), torch.from_numpy(targets).to(device)
    used = len(samples) - (len(samples) % BATCH == 1)  # A batch norm cannot take a last batch of one window.
    curve: list[tuple[float, float]] = []
    for _ in track(range(epochs), f"Training on the {device.upper()}"):
        module.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(samples))[:used].to(device).split(BATCH):
            loss = torch.nn.functional.cross_entropy(module(samples[rows]), wanted[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(rows)
        module.eval()
        accuracy = evaluate(scorer, split.validation).accuracy
        if all(accuracy >= earlier for _, earlier in curve):
            best = deepcopy(module.state_dict())
        curve.append((total.item() / used, accuracy))
    module.load_state_dict(best)
    module.cpu()
    return np.array(curve)
