"""Train a small VQ-VAE on photos, with hostrt's pooling and codebook, and draw how it does on another photo.

Needs `pip install ".[torch,demo]"`. The photos are the samples that come with scikit-image.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

import hostrt.torch

NUM_CODES, LATENT_DIM, WIDTH = 128, 32, 48
BATCH, CROP, SHRINK = 16, 32, 4
MARGIN, CHART_HEIGHT = 20, 100


class Autoencoder(nn.Module):
    """Gives each 4x4 block of pixels one code."""

    def __init__(self, code_dim: int, metric: str) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            *(nn.Conv2d(3, WIDTH // 2, 3, padding=1), nn.GELU(), hostrt.torch.AvgPool2d(2)),
            *(nn.Conv2d(WIDTH // 2, WIDTH, 3, padding=1), nn.GELU(), hostrt.torch.MaxPool2d(2)),
            nn.Conv2d(WIDTH, LATENT_DIM, 3, padding=1),
        )
        self.quantize = hostrt.torch.VectorQuantize(
            NUM_CODES, code_dim, dim=LATENT_DIM, metric=metric, layout="image", decay=0.9, grace_steps=20
        )
        self.decoder = nn.Sequential(
            *(nn.Conv2d(LATENT_DIM, WIDTH, 3, padding=1), nn.GELU()),
            *(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.GELU()),
            *(nn.Conv2d(WIDTH, 3 * SHRINK**2, 3, padding=1), nn.PixelShuffle(SHRINK)),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        quantized, indices, commitment = self.quantize(self.encoder(2 * images - 1))
        return self.decoder(quantized) + 0.5, indices, commitment


def load(name: str) -> Tensor:
    photo = torch.tensor(getattr(skimage.data, name)()).permute(2, 0, 1) / 255
    return photo[:, : photo.shape[1] // SHRINK * SHRINK, : photo.shape[2] // SHRINK * SHRINK]


def random_crops(photos: list[Tensor], random: np.random.Generator) -> Tensor:
    crops = []
    for index in random.integers(len(photos), size=BATCH):
        top, left = (random.integers(size - CROP + 1) for size in photos[index].shape[1:])
        crops.append(photos[index][:, top : top + CROP, left : left + CROP])
    return torch.stack(crops)


def train(model: Autoencoder, photos: list[Tensor], steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    random, started = np.random.default_rng(0), time.perf_counter()
    model.train()
    for step in range(1, steps + 1):
        crops = random_crops(photos, random)
        restored, _, commitment = model(crops)
        error = nn.functional.mse_loss(restored, crops)
        optimizer.zero_grad()
        (error + commitment).backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0 or step == steps:
            usage, seconds = model.quantize.codebook().usage, time.perf_counter() - started
            print(
                f"step {step}: error {error.item():.4f}, {usage:.0%} of the codes in use, {seconds:.0f} s", flush=True
            )


def evaluate(model: Autoencoder, photo: Tensor) -> tuple[Tensor, Tensor, float]:
    """The reconstruction, the code of each block, and the peak signal-to-noise ratio."""
    with torch.no_grad():
        restored, indices, _ = model.eval()(photo[None])
    restored = restored[0].clamp(0, 1)
    return restored, indices[0], -10 * (restored - photo).square().mean().log10().item()


def draw(photo: Tensor, restored: Tensor, indices: Tensor, decibels: float, path: Path) -> None:
    _, height, width = photo.shape
    colours = torch.rand(3, NUM_CODES, generator=torch.Generator().manual_seed(0))
    panels = {
        "a photo that it was not trained on": photo,
        f"its reconstruction, {decibels:.1f} dB": restored,
        "the code of each 4x4 block": colours[:, indices].repeat_interleave(SHRINK, 1).repeat_interleave(SHRINK, 2),
    }
    picture = Image.new("RGB", (3 * width, height + 2 * MARGIN + CHART_HEIGHT), "white")
    pen = ImageDraw.Draw(picture)
    for column, (title, panel) in enumerate(panels.items()):
        picture.paste(Image.fromarray((panel * 255).round().byte().permute(1, 2, 0).numpy()), (column * width, MARGIN))
        pen.text((column * width + 4, 4), title, "black")
    counts = np.bincount(indices.flatten(), minlength=NUM_CODES)
    caption = f"blocks for each code, at most {counts.max()}; this photo uses {np.count_nonzero(counts)} of {NUM_CODES}"
    pen.text((4, height + MARGIN + 4), caption, "black")
    bar = picture.width / NUM_CODES
    for place, code in enumerate(np.argsort(-counts)):
        top = picture.height - CHART_HEIGHT * counts[code] / counts.max()
        colour = tuple((colours[:, code] * 255).round().int().tolist())
        pen.rectangle((place * bar, top, (place + 1) * bar - 2, picture.height), colour)
    picture.save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--code-dim", type=int, default=8, help=f"behind projections, unless it is {LATENT_DIM}")
    parser.add_argument("--metric", choices=("l2", "cosine"), default="l2")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("vq_vae.png"))
    options = parser.parse_args()
    if min(options.steps, options.code_dim) < 1 or not options.output.parent.is_dir():
        parser.error("--steps and --code-dim must be positive, and --output must be in a folder that exists")
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # idle PyTorch threads spin, which starves a software Vulkan device
    model, unseen = Autoencoder(options.code_dim, options.metric), load("chelsea")
    print(f"on {hostrt.default_device().name}\nheld-out photo before training: {evaluate(model, unseen)[2]:.1f} dB")
    train(model, [load(name) for name in ("astronaut", "coffee", "rocket")], options.steps)
    restored, indices, decibels = evaluate(model, unseen)
    draw(unseen, restored, indices, decibels, options.output)
    codebook = model.quantize.codebook()
    print(
        f"{codebook.usage:.0%} of the codes in use, perplexity {codebook.perplexity:.0f}, {codebook.revivals} revivals"
    )
    print(f"held-out photo after training: {decibels:.1f} dB\nwrote {options.output}")


if __name__ == "__main__":
    main()
