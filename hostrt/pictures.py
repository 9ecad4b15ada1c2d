"""Reading and writing picture files, through Pillow, which is imported only then."""

import importlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError, import_extra
from hostrt.files import replacing


def open_picture(path: Path, at_least: int | None = None) -> Any:
    """A Pillow image, turned as a viewer would. A JPEG may be decoded at a smaller size, down to `at_least` a side."""
    pillow = _pillow()
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pillow.DecompressionBombWarning)  # a large photo; a huge one is an error
        try:
            opened = pillow.open(file)
            opened.draft(None, at_least and (at_least, at_least))
            return importlib.import_module("PIL.ImageOps").exif_transpose(opened)
        except pillow.UnidentifiedImageError:
            raise ArgumentError(f"{path} is not an image in a format that Pillow reads, such as JPEG or PNG") from None
        except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
            raise ArgumentError(f"cannot read the image {path}: {error}") from None


def read_texels(path: Path) -> NDArray[Any]:
    """RGBA, in bytes. Grey of more than 8 bits keeps its depth, as floats of which 1 is white."""
    picture = open_picture(path)
    if picture.mode[0] not in "IF":
        return np.asarray(picture.convert("RGBA"))
    grey = np.asarray(picture, np.float32) / (1 if picture.mode == "F" else np.iinfo(np.uint16).max)
    return np.stack([grey, grey, grey, np.ones_like(grey)], axis=-1)


def can_write(path: Path) -> bool:
    return _pillow().registered_extensions().get(path.suffix.lower()) in _pillow().SAVE


def write_texels(path: Path, texels: NDArray[Any]) -> None:
    """In 8 bits, and the format of the path's suffix. White is 1 for floats, and 255 or 65,535 for integers."""
    white = 1 if texels.dtype.kind == "f" else 2**16 - 1 if texels.dtype == np.uint16 else 255
    if texels.dtype.kind != "f" and not 0 <= texels.min() <= texels.max() <= white:
        raise ArgumentError(f"{path} cannot hold integers from {texels.min()} to {texels.max()}; write a .npy file")
    values = np.rint(np.clip(np.nan_to_num(texels.astype(np.float32) / white), 0, 1) * 255).astype(np.uint8)
    values = values.reshape(*values.shape[:2], -1)
    if values.shape[2] == 2:
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)])
    picture = _pillow().fromarray(values[..., 0] if values.shape[2] == 1 else values)
    kind = _pillow().registered_extensions()[path.suffix.lower()]
    with replacing(path) as file:
        (picture.convert("RGB") if kind == "JPEG" else picture).save(file, kind)


def _pillow() -> Any:
    return import_extra("PIL.Image", "pictures need Pillow", "pillow")
