"""Fitting and running a network: Adam at 0.001 in batches of 64, as in the paper."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runtime.profiling.timing import Predict
from train.data.dataset import Windows
from train.models.networks.modules import PAPER_SIZES, Network, from_state_dict
from train.progress import track

BATCH = 64
Weights = dict[str, NDArray]


def initial_weights(model: str, train: Windows, seed: int) -> Weights:
    # A flat window has no deviation to divide by. The floor follows the data, which may be kilowatts or microamps.
    scale = float(np.median(np.abs(train.subsample(256).samples()))) or 1.0
    torch.manual_seed(seed)
    return Network(PAPER_SIZES[model], train.length, len(train.data.classes), (2e-4 * scale) ** 2).weights()


def train_network(
    weights: Weights, train: Windows, targets: NDArray, validation: Windows, epochs: int, seed: int
) -> Weights:
    """The weights of the epoch with the best validation accuracy, with every epoch's figures under "curve".

    `targets` are labels, or a teacher's probabilities.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(seed)
    network = from_state_dict(weights, train.length).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    samples, wanted = torch.from_numpy(train.samples()).to(device), torch.from_numpy(targets).to(device)
    curve: list[tuple[float, float]] = []
    for _ in track(range(epochs), f"Training on the {device.upper()}"):
        network.train()
        total = torch.zeros((), device=device)
        for rows in torch.randperm(len(samples)).to(device).split(BATCH):
            loss = torch.nn.functional.cross_entropy(network(samples[rows]), wanted[rows])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach() * len(rows)
        accuracy = float(
            np.mean(validation.map(as_numpy_function(network.eval(), device)).argmax(1) == validation.labels)
        )
        if all(accuracy >= earlier for _, earlier in curve):
            weights = network.weights()
        curve.append((total.item() / len(samples), accuracy))
    return {**weights, "curve": np.array(curve)}


def network_function(weights: Mapping[str, NDArray], window: int, probabilities: bool) -> Predict:
    """From raw windows to probabilities, or else to embeddings."""
    network = from_state_dict(weights, window)
    return as_numpy_function((lambda batch: network(batch).softmax(1)) if probabilities else network.embed, "cpu")


def as_numpy_function(function: Callable[[Tensor], Tensor], device: str) -> Predict:
    return torch.inference_mode()(lambda windows: function(torch.from_numpy(windows).to(device)).cpu().numpy())
