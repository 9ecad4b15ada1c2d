"""Fit a photo with Gaussian blobs: a Slang kernel and its derivative as a PyTorch operator, trained by Adam.

Needs `pip install ".[torch,demo]"`. The default photo is one of scikit-image's samples.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps
from torch import Tensor

import hostrt
import hostrt.torch

SIZE, BLOBS, ZOOM = 96, 400, 4

kernels = hostrt.compile(Path(__file__).with_suffix(".slang"))
paint = hostrt.torch.operator(kernels.find("paint"), backward=kernels.find("paint_backward"))


def fit(photo: Tensor, steps: int) -> Tensor:
    """The picture that the blobs make."""
    centres, colours = torch.rand(BLOBS, 2, requires_grad=True), torch.zeros(BLOBS, 3, requires_grad=True)
    log_squeezes = torch.full((BLOBS, 2), BLOBS**0.5).log().requires_grad_()
    shears = torch.zeros(BLOBS, 1, requires_grad=True)
    rates = (centres, 0.005), (colours, 0.03), (log_squeezes, 0.04), (shears, 0.04)
    optimizer = torch.optim.Adam([{"params": [each], "lr": rate} for each, rate in rates])
    schedule, started = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), time.perf_counter()
    for step in range(1, steps + 1):
        squeezes = log_squeezes.exp()
        picture = 0.5 + paint(blobs=torch.cat([centres, squeezes, shears * squeezes[:, :1], colours], 1), size=SIZE)
        error = (picture - photo).square().mean()
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
        schedule.step()
        if step in (1, steps) or step % 100 == 0:
            print(
                f"step {step}: {-10 * error.log10().item():.1f} dB, {time.perf_counter() - started:.0f} s", flush=True
            )
    return picture.detach()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--output", type=Path, default=Path("fit_picture.png"))
    options = parser.parse_args()
    if options.steps < 1 or not options.output.parent.is_dir():
        parser.error("--steps must be positive, and --output must be in a folder that exists")
    try:
        image = (
            ImageOps.exif_transpose(Image.open(options.photo))
            if options.photo
            else Image.fromarray(skimage.data.astronaut())
        )
    except OSError as error:
        parser.error(str(error))
    torch.manual_seed(0)
    torch.set_num_threads(1)  # idle PyTorch threads spin, which starves a software Vulkan device
    photo = torch.tensor(np.asarray(ImageOps.fit(image.convert("RGB"), (SIZE, SIZE)))) / 255
    both = torch.cat([photo, fit(photo, options.steps).clamp(0, 1)], 1)
    Image.fromarray((both * 255).round().byte().numpy()).resize((2 * SIZE * ZOOM, SIZE * ZOOM)).save(options.output)
    print(f"wrote {options.output}")


if __name__ == "__main__":
    main()
