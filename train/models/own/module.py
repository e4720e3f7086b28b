"""A user's PyTorch module on raw windows. It is trained as the paper's networks are, and kept as ONNX."""

from dataclasses import dataclass, replace

import numpy as np
import onnx
import torch
from scipy.special import softmax
from torch import Tensor, nn

from firmware_bridge import UserError
from runtime import Card
from train.data import Split
from train.models.networks.modules import as_numpy_function
from train.models.networks.training import train_module
from train.models.own.code import Factory
from train.models.own.graph import PROBED_WINDOWS, ForeignGraph, are_probabilities
from train.progress import quietly

MAX_DIFFERENCE = 0.01  # In a probability.


@dataclass(frozen=True, eq=False)
class OwnModule(ForeignGraph):
    """The module that a user's function gives. The weight "curve" is as for the paper's networks."""

    factory: Factory
    fingerprint: str  # It changes with the user's code, and so keeps a stale run from being taken.
    has_epochs = True

    def fit(self, card: Card, split: Split, epochs: int) -> "OwnModule":
        torch.manual_seed(card.trained_on.seed)
        module = self._giving_logits(self.factory(card.window, len(card.classes)), card, split)
        with self.factory.blamed_for("in training"):
            curve = train_module(module, card, split, split.train.labels, epochs)
        windows = split.validation.subsample(PROBED_WINDOWS).samples()
        expected = softmax(as_numpy_function(module, "cpu")(windows), axis=1)
        if not np.isfinite(expected).all():
            raise UserError(f"{self.factory} gives NaN after training; its windows are raw, so normalise them in it")
        with self.factory.blamed_for("to become ONNX through torch.onnx.export", "use layers that it can export"):
            fitted = replace(self, converted=stock_onnx(module, card.window), weights={"curve": curve})
            difference = np.abs(softmax(fitted.function(card)(windows), axis=1) - expected).max()
        if not difference <= MAX_DIFFERENCE:
            raise UserError(
                f"the ONNX graph of {self.factory} is up to {difference:.2g} from the module's probabilities; "
                "keep randomness and state out of its forward pass in eval mode"
            )
        return fitted

    def _giving_logits(self, module: object, card: Card, split: Split) -> nn.Module:
        """Try the module on a few windows before any time is spent on it."""
        assert isinstance(module, nn.Module)
        windows, wanted = torch.from_numpy(split.train.subsample(3).samples()), f"[n, {len(card.classes)}]"
        remedy = f"it must take raw windows [n, {card.window}] and give logits {wanted}"
        with self.factory.blamed_for(f"on windows of shape {list(windows.shape)}", remedy), torch.no_grad():
            scores = module.eval()(windows)
            alone = module(windows[:1])
        for given, rows in (scores, len(windows)), (alone, 1):
            if not isinstance(given, Tensor) or given.shape != (rows, len(card.classes)):
                found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
                raise UserError(
                    f"{self.factory} gives {found} for a batch of {rows}, and the data has the {len(card.classes)} "
                    f"classes {', '.join(card.classes)}; {remedy}"
                )
        return _Logarithm(module) if are_probabilities(scores.numpy()) else module


class _Logarithm(nn.Module):
    """Undoes a module's own softmax, since the loss applies another."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, windows: Tensor) -> Tensor:
        return torch.log(self.inner(windows) + 1e-12)


def stock_onnx(module: nn.Module, window: int) -> onnx.ModelProto:
    """Export a module on windows [batch, window] with PyTorch's own exporter."""
    with quietly():
        shapes = ({0: torch.export.Dim("batch")},)
        program = torch.onnx.export(
            module, (torch.randn(2, window),), dynamic_shapes=shapes, opset_version=18, verbose=False
        )
    assert program
    return program.model_proto
