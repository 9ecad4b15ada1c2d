"""The work of `hostrt demo`. Photos are uint8 RGB arrays (height, width, 3)."""

import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from hostrt import nn, vq
from hostrt.pictures import open_picture, write_texels

Array = NDArray[Any]

# A larger photo is scaled down to this, so that the demo takes seconds without a GPU.
LONGEST_SIDE = 640
PATCH = 4
CODES, ITERATIONS = 256, 20
MARGIN, CAPTION_HEIGHT, FONT_SIZE = 8, 24, 15


class Panel(NamedTuple):
    title: str
    pixels: Array
    seconds: float  # from the host's array to the host's result, compiling pipelines included


def read_photo(path: Path | None) -> Array:
    """The photo at `path` as a viewer would show it, or scikit-image's astronaut."""
    if path is None:
        from skimage.data import astronaut

        return np.asarray(astronaut())
    image = _as_rgb(open_picture(path, at_least=2 * LONGEST_SIDE))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.LANCZOS)
    return np.asarray(image)


def pooled(photo: Array) -> Iterator[Panel]:
    """The photo after each kind of pooling, enlarged back to its size."""
    planes = np.ascontiguousarray(photo.transpose(2, 0, 1)[None], np.float32)
    for name, pool in (("max", nn.max_pool2d), ("average", nn.avg_pool2d)):
        started = time.perf_counter()
        small = pool(planes, PATCH, ceil_mode=True)
        seconds = time.perf_counter() - started
        large = small[0].transpose(1, 2, 0).repeat(PATCH, axis=0).repeat(PATCH, axis=1)
        yield Panel(f"{name} pool {PATCH}x{PATCH}", _like_photo(large, photo), seconds)


def quantized(photo: Array) -> Panel:
    """The photo with each patch replaced by its code, from a codebook trained on them."""
    padded = np.pad(photo, [(0, -photo.shape[0] % PATCH), (0, -photo.shape[1] % PATCH), (0, 0)], mode="edge")
    patches = to_patches(padded)
    codes = min(CODES, len(np.unique(patches, axis=0)))
    started = time.perf_counter()
    model = vq.KMeans(codes, max_iter=ITERATIONS, random_state=0).fit(patches)
    decoded = model.decode(model.labels_)
    seconds = time.perf_counter() - started
    grid = decoded.reshape(len(padded) // PATCH, -1, PATCH, PATCH, 3)
    pixels = _like_photo(255 * grid.swapaxes(1, 2).reshape(padded.shape), photo)
    return Panel(f"{codes}-code k-means on {PATCH}x{PATCH} patches", pixels, seconds)


def to_patches(photo: Array) -> Array:
    """A row of values from 0 to 1 for each whole patch."""
    down, across = photo.shape[0] // PATCH, photo.shape[1] // PATCH
    grid = photo[: down * PATCH, : across * PATCH].reshape(down, PATCH, across, PATCH, 3)
    return (grid.swapaxes(1, 2).reshape(down * across, -1) / 255).astype(np.float32)


def psnr(photo: Array, result: Array) -> float:
    """Peak signal-to-noise ratio in decibels."""
    error = float(np.mean(np.square(photo.astype(np.float64) - result)))
    return 10 * math.log10(255**2 / error) if error else math.inf


def write_picture(path: Path, photo: Array, panels: Sequence[Panel]) -> None:
    """The photo and each panel in a row, under their captions."""
    shown = [
        ("original", photo),
        *((f"{each.title}, {psnr(photo, each.pixels):.1f} dB", each.pixels) for each in panels),
    ]
    font = ImageFont.load_default(FONT_SIZE)
    pitch = MARGIN + max(photo.shape[1], *(math.ceil(font.getlength(caption)) for caption, _ in shown))
    picture = Image.new("RGB", (MARGIN + pitch * len(shown), CAPTION_HEIGHT + len(photo) + MARGIN), "white")
    for column, (caption, pixels) in enumerate(shown):
        left = MARGIN + column * pitch
        ImageDraw.Draw(picture).text((left, (CAPTION_HEIGHT - FONT_SIZE) // 2), caption, "black", font)
        picture.paste(Image.fromarray(pixels), (left, CAPTION_HEIGHT))
    write_texels(path, np.asarray(picture))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":  # 16-bit, 32-bit or float grey, which Pillow would clip to 255
        values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
        low, high = (0, 2**16 - 1) if ";16" in image.mode else (min(values.min(), 0), max(values.max(), 1))
        image = Image.fromarray(np.rint((values - low) * 255 / (high - low)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _like_photo(values: Array, photo: Array) -> Array:
    return np.asarray(np.rint(values[: photo.shape[0], : photo.shape[1]]).clip(0, 255), np.uint8)
