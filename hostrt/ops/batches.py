"""How much of a device's memory an operator may take, and streaming larger arrays through it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hostrt.backends.protocol import DeviceInfo
from hostrt.integers import spans as spans
from hostrt.ops.arguments import Operand
from hostrt.runtime import Device, Tensor

# One tensor of a batch, or of scratch. An operator holds several at once.
MAX_BATCH_BYTES, BATCH_SHARE = 2**29, 1 / 16
# Data that is needed again stays on the device if it takes at most this share of its memory.
RESIDENT_SHARE = 1 / 4
# Narrow rows are counted as this wide, since the scratch kept for each row is.
NARROWEST_ROW = 8


def batch_bytes(info: DeviceInfo) -> int:
    return min(MAX_BATCH_BYTES, info.max_buffer_bytes, int(BATCH_SHARE * info.memory_bytes))


def batch_rows(info: DeviceInfo, width: int) -> int:
    """How many rows of `width` 32-bit values to have on the device at once."""
    return max(1, batch_bytes(info) // (4 * max(width, NARROWEST_ROW)))


def stays_resident(info: DeviceInfo, nbytes: int) -> bool:
    return nbytes <= RESIDENT_SHARE * info.memory_bytes


def in_batches(device: Device, width: int, *operands: Any) -> Iterator[tuple[Any, ...]]:
    """Matching batches of operands that have a row each. A Tensor among them keeps them all whole."""
    if any(isinstance(each, Tensor) for each in operands) or not len(operands[0]):
        yield operands
        return
    for span in spans(len(operands[0]), batch_rows(device.info, width)):
        yield tuple(None if each is None else each[span] for each in operands)


def map_rows(
    device: Device, function: Callable[[Any], Tensor], rows: Operand, tail: tuple[int, ...], dtype: DTypeLike
) -> Operand:
    """Run a function that makes a row of shape `tail` from each row. An array gives an array."""
    if isinstance(rows, Tensor):
        return function(rows)
    result = np.empty((len(rows), *tail), dtype)
    for span in spans(len(rows), batch_rows(device.info, max((*rows.shape[1:], *tail), default=1))):
        result[span] = function(rows[span]).numpy()
    return result
