"""Trains a network with Adam at 0.001 in batches of 64, as the paper does."""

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
    """Train towards labels [n] or a teacher's probabilities [n, classes], and keep the best epoch on validation data.

    The weight "curve" [epochs, 2] holds each epoch's training loss and validation accuracy.
    """
    device, best = "cuda" if torch.cuda.is_available() else "cpu", network.weights
    torch.manual_seed(card.trained_on.seed)
    module = from_state_dict(network, card.window).to(device)
    scorer = Scorer(as_numpy_function(module, device), card)
    optimizer = torch.optim.Adam(module.parameters(), lr=1e-3)
    samples, wanted = torch.from_numpy(split.train.samples()).to(device), torch.from_numpy(targets).to(device)
    curve: list[tuple[float, float]] = []
    for _ in track(range(epochs), f"Training on the {device.upper()}"):
        module.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(samples)).to(device).split(BATCH):
            loss = torch.nn.functional.cross_entropy(module(samples[rows]), wanted[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(rows)
        module.eval()
        accuracy = evaluate(scorer, split.validation).accuracy
        if all(accuracy >= earlier for _, earlier in curve):
            best = module.weights()
        curve.append((total.item() / len(samples), accuracy))
    return replace(network, weights={**best, "curve": np.array(curve)})
