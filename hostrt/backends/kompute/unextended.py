"""The backend protocol on kp's Python module alone, for a kp that lacks the extension.

kp then opens the device, with no feature, and has no barrier, so each step is submitted and waited for by itself.
"""

import math
import mmap
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from hostrt.backends.instance import Adapter
from hostrt.backends.kompute.extension import REMEDY, import_kp
from hostrt.backends.memory import HOST
from hostrt.backends.pool import BufferPool
from hostrt.backends.protocol import Bytes, Program, Segment, Timings
from hostrt.errors import DeviceError, DeviceLostError, OutOfMemoryError, size_text

MAX_ALGORITHMS = 256
# kp crashes if an allocation fails, so this much of each heap, and this many allocations, are left alone.
HEADROOM_BYTES, HEADROOM_ALLOCATIONS = 64 * 2**20, 64


class _Buffer:
    def __init__(self, tensor: Any, nbytes: int) -> None:
        self.tensor, self.nbytes = tensor, nbytes


class UnextendedBackend:
    name = "kompute"
    lost = False
    queued_since = math.inf

    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter, self._kp = adapter.featureless_info, adapter, import_kp()
        try:
            self._manager = self._kp.Manager(adapter.info.index)
        except RuntimeError as error:
            raise DeviceError(f"Kompute cannot open {adapter.info.name} ({error}). {REMEDY}") from None
        if self._manager.tensor_t(np.arange(4, dtype=np.uint32)).data().tolist() != [0, 1, 2, 3]:
            raise DeviceError(f"kp returns wrong data: its pybind11 is too old for NumPy {np.__version__}. {REMEDY}")
        self._pool = BufferPool(self.info.memory_bytes, self._destroy)
        self.release: Callable[[Any], None] = self._pool.release
        self.discard: Callable[[Any], None] = lambda _: None
        self.release_native: Callable[[Any], None] = self.discard
        self.release_image: Callable[[Any], None] = self.discard
        self._algorithm = lru_cache(MAX_ALGORITHMS)(self._make_algorithm)
        names = ("buffers_created", "buffers", "pipelines_created", "sequences", "reserved_bytes", "submissions")
        self._counts = dict.fromkeys(names, 0)

    def allocate(self, nbytes: int) -> _Buffer:
        if (buffer := self._pool.take(nbytes)) is not None:
            return buffer
        if self._shortage(nbytes):
            self._pool.clear()
            if shortage := self._shortage(nbytes):
                raise OutOfMemoryError(shortage)
        # kp refuses an empty tensor, but one byte holds no element.
        tensor = self._manager.tensor_t(np.zeros(nbytes // 4, np.uint32) if nbytes else np.zeros(1, bool))
        self._count(buffers_created=1, buffers=1, reserved_bytes=nbytes)
        return _Buffer(tensor, nbytes)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DeviceError(f"without its extension, Kompute has no textures, views or launches from a Tensor. {REMEDY}")

    allocate_native = allocate_image = copy_image = _refuse

    def cuda_link(self) -> None:
        return None

    def upload(self, buffer: _Buffer, data: Bytes) -> None:
        buffer.tensor.data().view(np.uint8)[: data.size] = data
        self._evaluate(self._kp.OpTensorSyncDevice([buffer.tensor]))

    def download(self, buffer: _Buffer, out: Bytes) -> None:
        self._evaluate(self._kp.OpTensorSyncLocal([buffer.tensor]))
        out[:] = buffer.tensor.data().view(np.uint8)[: out.size]

    def start_download(self, buffer: _Buffer, out: Bytes) -> Callable[[], None]:
        self.download(buffer, out)
        return lambda: None

    def run(self, segments: Sequence[Segment], buffers: Sequence[_Buffer], timings: Timings | None = None) -> None:
        steps = [step for segment in segments for step, _ in segment.steps if all(step.groups)]
        if any(step.extras and step.extras.ranges for step in steps):
            self._refuse()
        for step in steps:
            algorithm = self._algorithm(step.program, step.groups, *(buffers[slot] for slot in step.slots))
            sequence = self._evaluate(self._kp.OpAlgoDispatch(algorithm, _words(step.push)), timings is not None)
            if timings is not None:
                first, last = sequence.get_timestamps()
                timings.append((step, first, last))

    def record(self, segments: Sequence[Segment], buffers: Sequence[_Buffer]) -> Any:
        return segments, buffers

    def replay(self, recording: Any) -> None:
        self.run(*recording)

    def wait(self) -> None:
        """Nothing is ever left queued, or half done."""

    flush = recover = wait

    def statistics(self) -> dict[str, int]:
        self._pool.collect()
        return self._counts | {"pipelines": self._algorithm.cache_info().currsize}

    def close(self) -> None:
        self._algorithm.cache_clear()
        self._manager.destroy()
        self._adapter.instance.close()

    def _count(self, **changes: int) -> None:
        self._counts |= {name: self._counts[name] + change for name, change in changes.items()}

    def _evaluate(self, operation: Any, timed: bool = False) -> Any:
        self._count(submissions=1)
        try:
            return self._manager.sequence(total_timestamps=int(timed)).eval(operation)
        except RuntimeError as error:
            self.lost |= "ErrorDeviceLost" in str(error)
            raise (DeviceLostError if self.lost else DeviceError)(f"Kompute could not run the work: {error}") from None

    def _make_algorithm(self, program: Program, groups: tuple[int, ...], *buffers: _Buffer) -> Any:
        self._count(pipelines_created=1)
        constants, push = _words(program.constants), _words(bytes(program.push_size))
        try:
            return self._manager.algorithm([each.tensor for each in buffers], program.spirv, groups, constants, push)
        except RuntimeError as error:
            raise DeviceError(f"Kompute failed while compiling a pipeline: {error}") from None

    def _destroy(self, buffer: _Buffer) -> None:
        self._algorithm.cache_clear()
        buffer.tensor.destroy()
        self._count(buffers=-1, reserved_bytes=-buffer.nbytes)

    def _shortage(self, nbytes: int) -> str | None:
        """Why a new tensor, which is one allocation on the device and one on the host, would not fit."""
        adapter, count = self._adapter, self._counts["buffers"]
        if 2 * count + 2 > adapter.properties.limits.maxMemoryAllocationCount - HEADROOM_ALLOCATIONS:
            return f"the driver allows only {count:,} Kompute tensors. {REMEDY}"
        heaps = [adapter.device_heap, adapter.heap_of(HOST)]
        for heap in heaps:
            free = adapter.free_bytes(heap, heaps.count(heap) * self._counts["reserved_bytes"])
            if heaps.count(heap) * nbytes + HEADROOM_BYTES > free:
                return f"kp also keeps a host copy of each tensor, and only {size_text(free)} are free"
        try:  # the process may have a limit of its own: the tensor, its host copy and the blank it is made from
            mmap.mmap(-1, 3 * nbytes + HEADROOM_BYTES).close()
        except OSError:
            return "the process cannot map that much more memory"
        return None


def _words(data: bytes) -> Any:
    """kp mixes up constants of different dtypes, so all are passed as unsigned words."""
    return np.frombuffer(data, np.uint32)
