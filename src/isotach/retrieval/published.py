"""What the paper's four models share: their own training, or that of our default."""

from typing import Any

import torch
from torch import nn

from isotach.nn.muon import Muon
from isotach.nn.training import Averaged
from isotach.retrieval.model import RetrievalModel

WEIGHT_DECAY = 0.2  # as our U-Net has it


class PublishedModel(RetrievalModel):
    """The settings `muon` and `averaging` give it the optimizer and the weight average of ours."""

    network: nn.Module
    last_layer = "head"  # a part of its weights' names

    def to_train(self, network: nn.Module) -> nn.Module:
        return Averaged(network) if self.hparams["averaging"] else network

    def own_optimizer(self) -> torch.optim.Optimizer:
        if not self.hparams["muon"]:
            return super().own_optimizer()
        return Muon(self, self.hparams["learning_rate"], WEIGHT_DECAY, head=self.last_layer)

    def on_train_batch_end(self, *_: Any) -> None:
        if isinstance(self.network, Averaged):
            self.network.update()
