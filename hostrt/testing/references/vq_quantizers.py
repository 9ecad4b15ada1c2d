"""Packed codes, a scalar quantizer's rows, and a search with a beam, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def fields_of(codes: NDArray[np.uint8], count: int, bits: int) -> NDArray[np.int64]:
    """The first `count` fields of each row of bytes."""
    stream = np.unpackbits(codes, axis=1, bitorder="little")[:, : count * bits]
    return np.asarray(stream.reshape(len(codes), count, bits) @ (1 << np.arange(bits)))


def scalar_rows(codes: NDArray[np.uint8], mean: Any, rotation: Any, bits: int) -> NDArray[np.float64]:
    """With NaN for a code that stands for no row."""
    levels = fields_of(codes[:, 4:], len(mean), bits) - (2**bits - 1) / 2
    return np.asarray(mean + (np.ascontiguousarray(codes[:, :4]).view("<f4") * levels) @ rotation)


def least_scalar_errors(x: Any, mean: Any, rotation: Any, bits: int) -> NDArray[np.float64]:
    """Each row's squared error with the best of many steps between the levels."""
    rotated, top = (np.asarray(x, np.float64) - mean) @ rotation.T, (2**bits - 1) / 2
    gains = top / np.abs(rotated).max(axis=1) / np.linspace(0.3, 1.1, 100)[:, None]
    levels = np.clip(np.floor(rotated * gains[:, :, None]) + 0.5, -top, top)
    explained = np.square((levels * rotated).sum(axis=2)) / np.square(levels).sum(axis=2)
    return np.asarray(np.square(rotated).sum(axis=1) - explained.max(axis=0))


def beam_errors(x: Any, codebooks: Any, beam_size: int) -> NDArray[np.float64]:
    """The squared error of each row's best sum, if so many are kept after each stage."""
    left = np.asarray(x, np.float64)[:, None]
    for codes in codebooks:
        left = (left[:, :, None] - codes).reshape(len(left), -1, left.shape[2])
        left = np.take_along_axis(left, np.square(left).sum(axis=2).argsort(axis=1)[:, :beam_size, None], axis=1)
    return np.asarray(np.square(left[:, 0]).sum(axis=1))
