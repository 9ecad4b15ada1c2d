"""How much of a device's memory an operator may take."""

from hostrt.backends.protocol import DeviceInfo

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
