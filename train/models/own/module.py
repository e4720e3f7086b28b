"""A user's PyTorch module on raw windows. It is trained as the paper's networks are, and kept as ONNX."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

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
from train.models.own.graph import NEAREST, PROBABILITIES, PROBED_WINDOWS, ForeignGraph, kind_of
from train.models.own.onnx_file import for_any_batch
from train.progress import quietly

MAX_DIFFERENCE = 0.01  # In a probability.
ANY_BATCH = "write x.size(0) for the batch size, and not len(x), which the exporter takes as fixed"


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
            graph = for_any_batch(
                stock_onnx(module, card.window), f"the ONNX graph of {self.factory}", windows[:8], ANY_BATCH
            )
            fitted = replace(self, converted=graph, weights={"curve": curve})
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
        with self.factory.blamed_for(f"on windows of shape {list(windows.shape)}", remedy):
            scores = module.eval()(windows)
            alone = module(windows[:1])
        for given, rows in (scores, len(windows)), (alone, 1):
            if not isinstance(given, Tensor) or given.shape != (rows, len(card.classes)):
                found = list(given.shape) if isinstance(given, Tensor) else f"a {type(given).__name__}"
                hint = ", so give squeeze() its axis" if given is alone else ""
                raise UserError(
                    f"{self.factory} gives {found} for a batch of {rows}, and the data has the {len(card.classes)} "
                    f"classes {', '.join(card.classes)}; {remedy}{hint}"
                )
        if not torch.allclose(scores[:1], alone, rtol=1e-3, atol=1e-4, equal_nan=True):
            raise UserError(
                f"{self.factory} does not score a window the same alone and in a batch, even in eval mode; "
                "give each mean() and std() the axis of one window, and leave randomness out"
            )
        if "Sigmoid" in type(scores.grad_fn).__name__:
            return _Undone(module, partial(torch.logit, eps=NEAREST))
        is_softmax = kind_of(scores.detach().numpy()) == PROBABILITIES
        return _Undone(module, lambda shares: torch.log(shares + 1e-12)) if is_softmax else module


class _Undone(nn.Module):
    """Undoes a module's last softmax or sigmoid, since the loss takes logits."""

    def __init__(self, inner: nn.Module, inverse: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.inner, self.inverse = inner, inverse

    def forward(self, windows: Tensor) -> Tensor:
        return self.inverse(self.inner(windows))


def stock_onnx(module: nn.Module, window: int) -> onnx.ModelProto:
    """Export a module on windows [batch, window] with PyTorch's own exporter."""
    with quietly():
        shapes = ({0: torch.export.Dim("batch")},)
        program = torch.onnx.export(
            module, (torch.randn(2, window),), dynamic_shapes=shapes, opset_version=18, verbose=False
        )
    assert program
    return program.model_proto
