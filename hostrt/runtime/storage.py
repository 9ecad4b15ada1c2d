"""Device memory that tensors share, and give back when the last of them goes."""

from collections.abc import Callable
from typing import Any

from hostrt.backends.protocol import Buffer, DeviceInfo
from hostrt.errors import BufferTooLargeError, size_text
from hostrt.integers import round_up
from hostrt.runtime.spec import TensorSpec, make_spec

# A buffer has up to an eighth more than its tensor needs, and a large one up to a thirty-second.
SMALLEST_BUFFER_BYTES, LARGE_BUFFER_BYTES = 256, 2**26


class Storage:
    """An allocation and its owner. Tensors alias if they have ranges of the same one that overlap.

    Its last use is marked on the buffer, so that the next Storage of a pooled one is ordered after it.
    """

    __slots__ = ("__weakref__", "_give_back", "buffer")

    def __init__(self, buffer: Buffer, give_back: Callable[[Buffer], None]) -> None:
        self.buffer, self._give_back = buffer, give_back

    def __del__(self) -> None:
        try:  # noqa: SIM105 - this is on the path of every call
            self._give_back(self.buffer)
        except AttributeError:  # Ctrl-C came before __init__
            pass


def storage_bytes(spec: TensorSpec, info: DeviceInfo) -> int:
    """The size of a tensor's allocation: whole words, within the device's limit."""
    if (nbytes := round_up(spec.nbytes, 4)) > info.max_buffer_bytes:
        raise BufferTooLargeError(
            f"tensor: {spec.dtype} of shape {spec.shape} is {size_text(spec.nbytes)}, too large for the memory of "
            f"{info.name}, whose limit for one buffer is {size_text(info.max_buffer_bytes)}"
        )
    return nbytes


def reserved_bytes(spec: TensorSpec, info: DeviceInfo) -> int:
    """Rounded up to one of a few sizes, so that tensors of changing sizes take turns in the same buffers."""
    if (nbytes := spec.nbytes) <= SMALLEST_BUFFER_BYTES:
        return SMALLEST_BUFFER_BYTES
    spare = (1 << nbytes.bit_length() - (4 if nbytes < LARGE_BUFFER_BYTES else 6)) - 1
    reserved = nbytes + spare & ~spare
    return reserved if reserved <= info.max_buffer_bytes else storage_bytes(spec, info)


def refuse_too_large(data: Any, dtype: Any, info: DeviceInfo) -> None:
    """Before data that knows its shape is read or converted, either of which could fill the host's memory."""
    shape = getattr(data, "shape", None)
    if isinstance(shape, tuple) and all(isinstance(size, int) for size in shape):
        storage_bytes(make_spec(shape, dtype), info)
