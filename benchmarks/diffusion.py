"""Sampling and training on 64×64 simulated storms, beside the paper's model and diffusers.

python benchmarks/diffusion.py
"""

import diffusers
import torch
from timing import median_time, print_header

from isotach.data.pairs.datamodule import PairsDataModule
from isotach.retrieval.distilled import DistilledDiffusion
from isotach.retrieval.published_diffusion import PaperCDDPM

STEPS, BATCH = 5, 4
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Diffusers:
    """The same network size, schedule and optimizer, as diffusers' own examples use them."""

    def __init__(self, ours, bfloat16):
        self.ours, self.bfloat16 = ours, bfloat16
        self.network = diffusers.UNet2DModel(
            in_channels=ours.network.stem.in_channels,
            out_channels=ours.channels,
            block_out_channels=(64, 128, 256, 512),
            down_block_types=["DownBlock2D"] * 4,
            up_block_types=["UpBlock2D"] * 4,
            downsample_type="resnet",
            upsample_type="resnet",
            resnet_time_scale_shift="scale_shift",
            attention_head_dim=32,
            dropout=0.2,
        ).to(DEVICE)
        self.scheduler = diffusers.DDPMScheduler(beta_start=1e-6, beta_end=0.01)

    def predict(self, noisy, condition, step):
        with torch.autocast(DEVICE, torch.bfloat16, self.bfloat16):
            return self.network(torch.cat([noisy, condition], 1), step).sample.float()

    @torch.no_grad()
    def __call__(self, inputs, members):
        condition = self.ours.conditioning(inputs).repeat(members, 1, 1, 1)
        x = torch.randn_like(condition[:, : self.ours.channels])
        self.scheduler.set_timesteps(STEPS)
        for step in self.scheduler.timesteps:
            x = self.scheduler.step(self.predict(x, condition, step), step, x).prev_sample
        return x

    def loss(self, pairs):
        clean = 2 * self.ours.to_unit_range(pairs.targets) - 1
        noise, steps = torch.randn_like(clean), torch.randint(1000, (len(clean),), device=DEVICE)
        noisy = self.scheduler.add_noise(clean, noise, steps)
        predicted = self.predict(noisy, self.ours.conditioning(pairs.inputs), steps)
        return (predicted - noise).square().mean()


def sampling(model, inputs, members):
    model.network.eval()
    return median_time(3, lambda: model(inputs, members).sum().item())[0] / members


def training(model, optimizer, pairs):
    def step():
        optimizer.zero_grad()
        (loss := model.loss(pairs)).backward()
        optimizer.step()
        return loss.item()

    model.network.train()
    return median_time(3, step)[0]


def main():
    data = PairsDataModule()
    pairs = next(data.pairs("val").blocks(BATCH))
    pairs = type(pairs)(*(part.to(DEVICE) for part in pairs))
    paper, image = PaperCDDPM(data.summary, steps=STEPS).to(DEVICE), pairs.inputs[:1]
    default = DistilledDiffusion(data.summary).to(DEVICE).eval()
    print_header("fields at once", "cddpm, a field", "cddpm_paper, scaled to 1,000 steps", "ratio")
    for members in (1, 8):
        ours, theirs = sampling(default, image, members), sampling(paper, image, members)
        theirs *= 1000 / STEPS
        print(f"| {members} | {1000 * ours:.1f} ms | {theirs:.0f} s | {theirs / ours:.0f}× |")
    print()
    print_header("tool", "parameters", "a sampling step", "of 8, a field", f"training on {BATCH}")
    tools = {"Isotach": paper, "diffusers": Diffusers(paper, False)}
    first = None
    for name, model in (tools | {"diffusers, bfloat16": Diffusers(paper, True)}).items():
        weights = list(model.network.parameters())
        optimizer = paper.configure_optimizers() if model is paper else torch.optim.AdamW(weights)
        seconds = [sampling(model, image, members) / STEPS for members in (1, 8)]
        seconds.append(training(model, optimizer, pairs))
        first = first or seconds
        cells = [
            f"{1000 * s:.0f} ms, {s / own:.1f}×" for s, own in zip(seconds, first, strict=True)
        ]
        print(f"| {name} | {sum(w.numel() for w in weights) / 1e6:.1f} M | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
