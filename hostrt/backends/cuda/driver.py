"""The few calls of CUDA's driver that sharing needs. Their structs are those of cuda.h."""

import ctypes
import os
from collections.abc import Iterable
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p
from functools import cache
from typing import Any

from hostrt.errors import DeviceError, OutOfMemoryError

# CU_STREAM_LEGACY, which DLPack numbers alike. PyTorch calls it 0.
DEFAULT_STREAM = 1
_OUT_OF_MEMORY, _NOT_READY = 2, 600
_OPAQUE_FD, _TIMELINE_SEMAPHORE_FD = 1, 9
# As 64-bit words, no struct here is longer, and all that is not given must be zero.
_Struct = c_uint64 * 18


@cache
def _library() -> Any:
    """None where there is no driver, or no card."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if hasattr(library, "cuDeviceGetUuid_v2") and library.cuInit(0) == 0 else None


@cache
def card_uuids() -> tuple[bytes, ...]:
    """Those of the cards that CUDA sees, in its order."""
    library, count, uuids = _library(), c_int(), []
    if library is not None:
        library.cuDeviceGetCount(byref(count))
    for ordinal in range(count.value):
        card, uuid = c_int(), ctypes.create_string_buffer(16)
        _check(library.cuDeviceGet(byref(card), ordinal) or library.cuDeviceGetUuid_v2(uuid, card), "listing its cards")
        uuids.append(uuid.raw)
    return tuple(uuids)


def _check(result: int, doing: str) -> None:
    if result:
        name = ctypes.c_char_p()
        _library().cuGetErrorName(result, byref(name))
        kind = OutOfMemoryError if result == _OUT_OF_MEMORY else DeviceError
        raise kind(f"CUDA failed while {doing}: {name.value.decode() if name.value else result}")


class Context:
    """A card's primary context, which is the one that PyTorch uses."""

    def __init__(self, ordinal: int) -> None:
        self._library, self._handle, card = _library(), c_void_p(), c_int()
        _check(self._library.cuDeviceGet(byref(card), ordinal), "finding a card")
        _check(self._library.cuDevicePrimaryCtxRetain(byref(self._handle), card), "opening a card")

    def attempt(self, function: str, *arguments: Any) -> int:
        """The CUresult of a call in this context."""
        try:
            self._library.cuCtxPushCurrent_v2(self._handle)
            return int(getattr(self._library, function)(*arguments))
        finally:
            self._library.cuCtxPopCurrent_v2(None)

    def call(self, function: str, *arguments: Any) -> None:
        _check(self.attempt(function, *arguments), f"calling {function}")

    def copy(self, pieces: Iterable[tuple[int, int, int]], stream: int, *, pads: bool) -> None:
        """Each piece is a target, a source and their bytes. If it `pads`, zeros fill each target's last word."""
        library, queue = self._library, c_void_p(stream)
        try:
            library.cuCtxPushCurrent_v2(self._handle)
            for target, source, nbytes in pieces:
                result = library.cuMemcpyDtoDAsync_v2(c_uint64(target), c_uint64(source), c_uint64(nbytes), queue)
                if pads and nbytes % 4 and not result:
                    result = library.cuMemsetD8Async(c_uint64(target + nbytes), 0, c_uint64(-nbytes % 4), queue)
                _check(result, "copying a tensor")
        finally:
            library.cuCtxPopCurrent_v2(None)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self.call("cuStreamIsCapturing", c_void_p(stream), byref(status))
        return status.value != 0

    def has_failed(self) -> bool:
        """Whether a kernel has faulted, after which the context runs nothing more."""
        return self.attempt("cuStreamQuery", c_void_p(DEFAULT_STREAM)) not in (0, _NOT_READY)

    def finish(self) -> bool:
        """Wait for all its work, and say whether that ended well."""
        return self.attempt("cuCtxSynchronize") == 0

    def imported(self, function: str, descriptor: int, description: Any) -> c_void_p:
        """CUDA takes the file descriptor over, unless it fails."""
        handle = c_void_p()
        if result := self.attempt(function, byref(handle), description):
            os.close(descriptor)
            _check(result, "importing from Vulkan")
        return handle


class Mapping:
    """A Vulkan allocation at a CUDA address. The memory lasts as long as this does, even once Vulkan has freed it."""

    _memory: c_void_p | None = None
    address = 0

    def __init__(self, context: Context, descriptor: int, nbytes: int) -> None:
        self._context, address = context, c_uint64()
        description = _Struct(_OPAQUE_FD, descriptor, 0, nbytes)
        self._memory = context.imported("cuImportExternalMemory", descriptor, description)
        context.call("cuExternalMemoryGetMappedBuffer", byref(address), self._memory, _Struct(0, nbytes))
        self.address = address.value

    def __del__(self, as_address: Any = c_uint64) -> None:
        if self._memory:
            self._context.finish()
            self._context.attempt("cuMemFree_v2", as_address(self.address))
            self._context.attempt("cuDestroyExternalMemory", self._memory)


class Timeline:
    """A Vulkan timeline semaphore, as CUDA's streams use it."""

    def __init__(self, context: Context, descriptor: int) -> None:
        description = _Struct(_TIMELINE_SEMAPHORE_FD, descriptor)
        self._context, self._handle = context, context.imported("cuImportExternalSemaphore", descriptor, description)

    def wait(self, value: int, stream: int) -> None:
        self._queue("cuWaitExternalSemaphoresAsync", value, stream)

    def signal(self, value: int, stream: int) -> None:
        self._queue("cuSignalExternalSemaphoresAsync", value, stream)

    def destroy(self) -> None:
        self._context.attempt("cuDestroyExternalSemaphore", self._handle)

    def _queue(self, function: str, value: int, stream: int) -> None:
        self._context.call(function, byref(self._handle), _Struct(value), c_uint(1), c_void_p(stream))
