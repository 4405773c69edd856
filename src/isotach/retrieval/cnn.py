"""The paper's two regression models."""

import torch
from torch import Tensor

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.nn.residual_cnn import ResidualCNN
from isotach.nn.training import in_bfloat16
from isotach.retrieval.model import channel_means
from isotach.retrieval.published import PublishedModel


class CNN(PublishedModel):
    name = "cnn"
    squeezes = False

    def __init__(
        self,
        summary: PairSummary,
        *,
        width: int = 64,
        dropout: float = 0.3,
        learning_rate: float = 1e-4,
        muon: bool = False,
        averaging: bool = False,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.check_settings()
        features = self.conditioning.features
        network = ResidualCNN(features, self.channels, width, dropout, self.squeezes)
        self.network, self.last_layer = self.to_train(network), f"layers.{len(network.layers) - 1}."

    def scaled(self, inputs: Tensor) -> Tensor:
        features = self.conditioning(inputs)
        with in_bfloat16(inputs.device):
            logits = self.network(features)
        # Starting from each target's mean saves the steps that finding it would take.
        return torch.sigmoid(logits + self.to_unit_range(self.mean).logit(1e-3))

    def loss(self, pairs: Pairs) -> Tensor:
        errors = self.scaled(pairs.inputs) - self.to_unit_range(pairs.targets)
        return channel_means(errors.square(), self.unknown(pairs.inputs)).mean()

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        return torch.lerp(self.low, self.high, self.scaled(inputs))[None]


class SENet(CNN):
    name = "senet"
    squeezes = True
