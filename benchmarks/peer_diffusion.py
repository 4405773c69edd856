"""The U-Net and the schedulers of diffusers, as a retrieval model."""

import diffusers
import torch

from isotach.nn.training import in_bfloat16
from isotach.retrieval.published import PublishedModel

SCHEDULE = {"beta_schedule": "squaredcos_cap_v2", "prediction_type": "v_prediction"}
SCHEDULERS = {
    "DDPM": diffusers.DDPMScheduler,
    "DDIM": diffusers.DDIMScheduler,
    "DPM-Solver++": diffusers.DPMSolverMultistepScheduler,
}


class DiffusersUNet(PublishedModel):
    name, last_layer = "diffusers", "conv_out"

    def __init__(
        self,
        summary,
        *,
        width=16,
        learning_rate=1e-3,
        scheduler="DDIM",
        steps=20,
        members=8,
        muon=True,
        averaging=True,
    ):
        super().__init__(summary)
        self.save_hyperparameters(ignore="summary", logger=False)
        self.check_settings()
        network = diffusers.UNet2DModel(
            in_channels=self.channels + self.conditioning.features,
            out_channels=self.channels,
            block_out_channels=[width * factor for factor in (1, 2, 3, 4)],
            down_block_types=["DownBlock2D"] * 4,
            up_block_types=["UpBlock2D"] * 4,
            layers_per_block=1,
            norm_num_groups=4,
        )
        self.network = self.to_train(network.to(memory_format=torch.channels_last))
        self.noising = diffusers.DDPMScheduler(**SCHEDULE)

    def velocity(self, noisy, condition, step):
        with in_bfloat16(noisy.device):
            return self.network(torch.cat([noisy, condition], 1), step).sample.float()

    def loss(self, pairs):
        clean = 2 * self.to_unit_range(pairs.targets) - 1
        noise, steps = torch.randn_like(clean), torch.randint(1000, (len(clean),)).to(self.device)
        noisy = self.noising.add_noise(clean, noise, steps)
        predicted = self.velocity(noisy, self.conditioning(pairs.inputs), steps)
        return (predicted - self.noising.get_velocity(clean, noise, steps)).square().mean()

    def draw(self, inputs, members):
        condition = self.conditioning(inputs).repeat(members, 1, 1, 1)
        x = torch.randn_like(condition[:, : self.channels])
        scheduler = SCHEDULERS[self.hparams.scheduler](**SCHEDULE, timestep_spacing="trailing")
        scheduler.set_timesteps(self.hparams.steps)
        for step in scheduler.timesteps:
            x = scheduler.step(self.velocity(x, condition, step), step, x).prev_sample
        return torch.lerp(self.low, self.high, (x.clamp(-1, 1) + 1) / 2).unflatten(0, (members, -1))
