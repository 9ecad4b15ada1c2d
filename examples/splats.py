"""Fit a photo with Gaussian splats. One graph sorts them into tiles, draws them, takes their gradients and runs Adam.

Needs `pip install ".[demo]"`. The default photo is one of scikit-image's samples.
"""

import argparse
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageOps
from tqdm import trange

import hostrt
from hostrt import ops

SOURCE = Path(__file__).with_suffix(".slang")
TILE, SPAN, PIXELS_PER_SPLAT = 8, 4, 16
# For a splat's eight numbers: its colour, angle, centre and size.
RATES = [0.02, 0.02, 0.02, 0.1, 0.2, 0.2, 0.1, 0.1]


def fit(photo: np.ndarray, steps: int) -> np.ndarray:
    """The picture that the splats make."""
    size, dev = len(photo), hostrt.default_device()
    count, tiles = size * size // PIXELS_PER_SPLAT, size // TILE
    defines = {"TILE": TILE, "SPAN": SPAN, "SPLATS": count}
    render = hostrt.compile(SOURCE, defines=defines).find("render")
    squeeze, tile_of, adam = (hostrt.function(SOURCE, each, defines=defines) for each in ("squeeze", "tile_of", "adam"))

    start = np.random.default_rng(0).uniform([0, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, np.pi, size, size, 0, 0], (count, 8))
    numbers, means, squares = dev.tensor(start, "float32"), dev.zeros((count, 8)), dev.zeros((count, 8))
    splats = numbers.view(count, squeeze.dtype_of("splat"))
    target, rates = dev.tensor(photo, "float32"), dev.tensor(RATES, "float32")
    choices, tile_numbers = dev.arange(SPAN * SPAN), dev.arange(tiles * tiles + 1)

    with dev.capture() as graph:
        keys = tile_of(splats[:, None], choices, tiles).reshape(-1)
        pairs = ops.argsort(keys)
        scene = {"splats": splats, "squeezes": squeeze(splats).reshape(count, 4), "size": size}
        scene |= {"pairs": pairs, "starts": ops.searchsorted(keys[pairs], tile_numbers)}
        picture = render(**scene)
        error = picture - target
        found = render.backward(**scene, picture_gradient=error)
        through_shape = squeeze.backward(splats, result_gradient=found["squeezes"].reshape(count, 2, 2))["splat"]
        gradient = found["splats"].view((count, 8), "float32") + through_shape.view((count, 8), "float32")
        adam(numbers, means, squares, gradient, rates, hostrt.Variable("step", 1), steps)

    with trange(1, steps + 1, unit="step") as bar:
        for step in bar:
            graph.replay(step=step)
            if step % 10 == 0:
                bar.set_postfix_str(f"{decibels(error.numpy()):.1f} dB")
    return picture.numpy()


def decibels(error: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean(error**2) + 1e-12))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path)
    parser.add_argument("--size", type=int, default=128, help=f"of the picture, a multiple of {TILE}")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--output", type=Path, default=Path("splats.png"))
    options = parser.parse_args()
    if options.steps < 1 or options.size < TILE or options.size % TILE or not options.output.parent.is_dir():
        parser.error(f"--steps must be positive, --size a multiple of {TILE}, and --output in a folder that exists")
    try:
        image = ImageOps.exif_transpose(Image.open(options.photo)) if options.photo else None
    except OSError as error:
        parser.error(str(error))
    image = (image or Image.fromarray(skimage.data.astronaut())).convert("RGB")
    photo = np.asarray(ImageOps.fit(image, (options.size, options.size))) / 255
    picture = fit(photo, options.steps).clip(0, 1)
    Image.fromarray((np.hstack([photo, picture]) * 255).round().astype(np.uint8)).save(options.output)
    print(f"{decibels(picture - photo):.1f} dB, wrote {options.output}")


if __name__ == "__main__":
    main()
