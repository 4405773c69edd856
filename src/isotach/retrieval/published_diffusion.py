"""The paper's two diffusion models. Sampling follows the schedule that training uses."""

import torch
from torch import Tensor

from isotach.data.pairs.samples import Pairs
from isotach.data.pairs.summary import PairSummary
from isotach.errors import require_between
from isotach.nn.attention_unet import AttentionUNet
from isotach.nn.training import in_bfloat16
from isotach.retrieval.published import PublishedModel
from isotach.retrieval.samplers import ancestral, linear_schedule

GAMMAS = linear_schedule()


class PaperCDDPM(PublishedModel):
    """Predicts the noise in fields scaled to [−1, 1], given the inputs and the noise level γ.

    Args:
        steps: Fewer than 1,000 take evenly spaced levels of the same schedule.
    """

    name = "cddpm_paper"
    conditional = True

    def __init__(
        self,
        summary: PairSummary,
        *,
        width: int = 64,
        dropout: float = 0.2,
        steps: int = 1000,
        members: int = 1,
        learning_rate: float = 1e-4,
        muon: bool = False,
        averaging: bool = False,
    ) -> None:
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.check_settings()
        features = self.conditioning.features * self.conditional
        network = AttentionUNet(self.channels + features, self.channels, width, dropout)
        self.network = self.to_train(network)

    def check_settings(self) -> None:
        super().check_settings()
        require_between("model.steps", self.hparams["steps"], 1, len(GAMMAS))

    def condition(self, inputs: Tensor) -> Tensor:
        return self.conditioning(inputs) if self.conditional else inputs[:, :0]

    def predict_noise(self, noisy: Tensor, condition: Tensor, gamma: Tensor) -> Tensor:
        with in_bfloat16(noisy.device):
            return self.network(torch.cat([noisy, condition], 1), len(GAMMAS) * gamma).float()

    def loss(self, pairs: Pairs) -> Tensor:
        clean = 2 * self.to_unit_range(pairs.targets) - 1
        gamma = GAMMAS[torch.randint(len(GAMMAS), (len(clean), 1, 1, 1))].to(clean)
        noise = torch.randn_like(clean)
        noisy = gamma.sqrt() * clean + (1 - gamma).sqrt() * noise
        predicted = self.predict_noise(noisy, self.condition(pairs.inputs), gamma.flatten())
        return (predicted - noise).square().mean()

    def draw(self, inputs: Tensor, members: int) -> Tensor:
        condition = self.condition(inputs).repeat(members, 1, 1, 1)
        noise = torch.randn(len(condition), self.channels, *inputs.shape[2:], device=inputs.device)
        levels = torch.linspace(len(GAMMAS) - 1, 0, self.hparams["steps"]).round().long().flip(0)

        def predict(x: Tensor, gamma: float) -> Tensor:
            return self.predict_noise(x, condition, x.new_full((len(x),), gamma))

        with in_bfloat16(inputs.device):  # held open, it converts the weights only once
            clean = ancestral(predict, noise, GAMMAS[levels], limit=1)
        return torch.lerp(self.low, self.high, (clean + 1) / 2).unflatten(0, (members, -1))


class DDPM(PaperCDDPM):
    """It never sees the inputs, so it draws from the climate of the training storms."""

    name = "ddpm"
    conditional = False
