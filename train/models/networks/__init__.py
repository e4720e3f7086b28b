"""The paper's neural networks as parts of a model. PyTorch is imported only to train or run one."""

from dataclasses import dataclass, replace

from scipy.special import softmax

from runtime import Card, Predict
from train.data import Split
from train.models.fitted import Encoder, FittedModel, Head
from train.models.networks.shapes import Sizes


@dataclass(frozen=True, eq=False)
class Network(Encoder):
    """A network up to its embedding. Its weights are PyTorch's state dict, with the last layer that trained it."""

    sizes: Sizes
    has_epochs = True

    def fit(self, card: Card, split: Split, epochs: int) -> "Network":
        from train.models.networks.training import initial_weights, train_network

        untrained = replace(self, weights=initial_weights(self.sizes, split.train, card.trained_on.seed))
        return train_network(untrained, card, split, split.train.labels, epochs)

    def function(self, card: Card) -> Predict:
        from train.models.networks.modules import as_numpy_function, from_state_dict

        return as_numpy_function(from_state_dict(self, card.window).embed, "cpu")


class Linear(Head):
    """A network's own last layer, which is trained with it, and a softmax."""

    def fit(self, model: FittedModel, split: Split) -> "Linear":
        return replace(self, weights=model.encoder.weights)

    def function(self, card: Card) -> Predict:
        return lambda x: softmax(x @ self.weights["classify.weight"].T + self.weights["classify.bias"], axis=1)
