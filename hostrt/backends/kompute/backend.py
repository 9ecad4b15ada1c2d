"""The backend protocol on Kompute's `kp`.

kp offers no barrier between dispatches, so work that depends on queued work starts a new
submission, after the last has been waited for. Its objects free themselves with their last
reference, so evicting one means dropping it from the caches here.
"""

import importlib
import logging
import mmap
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hostrt.backends.host_copy import HostCopier
from hostrt.backends.instance import Adapter
from hostrt.backends.memory import HOST
from hostrt.backends.pool import BufferPool
from hostrt.backends.protocol import Bytes, Command, Step
from hostrt.errors import DeviceError, DeviceLostError, OutOfMemoryError, size_text

MAX_ALGORITHMS = 256
MAX_SEQUENCES = 128
# A wait holds the GIL and cannot be interrupted, so submissions stay short.
OPERATIONS_PER_SUBMISSION = 64
# kp crashes if an allocation fails, so this much of each heap is left alone.
HEADROOM_BYTES = 64 * 2**20
PAGE_BYTES = 4096

_REMEDY = "Run `hostrt setup kompute`, or use the other backend with HOSTRT_BACKEND=vulkan."
_UPLOAD, _DOWNLOAD = "OpTensorSyncDevice", "OpTensorSyncLocal"


class _Buffer:
    """A kp tensor of exactly the size asked for, since kp binds and copies whole tensors."""

    __slots__ = ("host", "nbytes", "tensor")

    def __init__(self, tensor: Any, nbytes: int) -> None:
        self.tensor, self.nbytes = tensor, nbytes
        self.host: Bytes = tensor.data().view(np.uint8)


# A dispatch or a transfer, and its buffers.
_Operation = tuple[Command | str, tuple[_Buffer, ...]]


class _Submission:
    """Operations that can share a command buffer, given the barriers that kp records itself."""

    def __init__(self) -> None:
        self.operations: list[_Operation] = []
        self.used: set[_Buffer] = set()
        self.written: set[_Buffer] = set()

    def admits(self, command: Command, buffers: tuple[_Buffer, ...]) -> bool:
        # kp orders an upload before a shader's read, but not before a shader's write.
        return (
            len(self.operations) < OPERATIONS_PER_SUBMISSION
            and self.written.isdisjoint(buffers)
            and self.used.isdisjoint(buffers[binding] for binding in command.written)
        )

    def add(self, action: Command | str, buffers: tuple[_Buffer, ...]) -> None:
        self.used.update(buffers)
        if isinstance(action, Command):
            self.written.update(buffers[binding] for binding in action.written)
        self.operations.append((action, buffers))  # last, in case of Ctrl-C


class KomputeBackend:
    """Batches independent operations, and caches kp's tensors, algorithms and sequences."""

    name = "kompute"
    asynchronous = False
    lost = False

    def __init__(self, adapter: Adapter) -> None:
        self.info, self._adapter = adapter.featureless_info, adapter
        self._kp = _import_kp()
        self._manager = _open_manager(self._kp, adapter)
        self._pool = BufferPool(self.info.memory_bytes, self._destroy_buffer)
        self._copier = HostCopier()
        self._queued = _Submission()
        self._algorithms: OrderedDict[tuple[Any, ...], Any] = OrderedDict()
        self._sequences: OrderedDict[tuple[_Operation, ...], Any] = OrderedDict()
        self._ticks: list[tuple[int, int]] | None = None
        self._buffers = self._buffers_created = self._algorithms_created = self._submissions = self._reserved = 0
        self._check_round_trip()

    def allocate(self, nbytes: int) -> _Buffer:
        buffer = self._pool.take(nbytes)
        if buffer is not None:
            if buffer in self._queued.used:
                self.flush()
            return buffer
        if self._shortage(nbytes):
            self._pool.clear()
            if shortage := self._shortage(nbytes):
                raise OutOfMemoryError(shortage)
        # kp refuses an empty tensor, but one byte holds no element.
        blank = np.zeros(nbytes // 4, np.uint32) if nbytes else np.zeros(1, bool)
        buffer = _Buffer(self._manager.tensor_t(blank), nbytes)
        self._buffers += 1
        self._buffers_created += 1
        self._reserved += nbytes + PAGE_BYTES
        return buffer

    def release(self, buffer: _Buffer) -> None:
        self._pool.put(buffer, buffer.nbytes)

    def upload(self, buffer: _Buffer, data: Bytes) -> None:
        if buffer in self._queued.used or len(self._queued.operations) >= OPERATIONS_PER_SUBMISSION:
            self.flush()
        self._copier.copy(buffer.host[: data.size], data)
        self._queued.add(_UPLOAD, (buffer,))

    def download(self, buffer: _Buffer, out: Bytes) -> None:
        if (_UPLOAD, (buffer,)) in self._queued.operations:
            self.flush()
        self._queued.add(_DOWNLOAD, (buffer,))
        self.flush()
        self._copier.copy(out, buffer.host[: out.size])

    def dispatch(self, command: Command, buffers: tuple[_Buffer, ...]) -> None:
        if self._ticks is not None:
            self.flush()
            # kp never resets its timestamp queries, so each measurement needs a new sequence.
            sequence = self._record([(command, buffers)], timestamps=1)
            self._run(sequence)
            first, last = sequence.get_timestamps()
            self._ticks.append((first, last))
            return
        if not self._queued.admits(command, buffers):
            self.flush()
        self._queued.add(command, buffers)

    def record(self, steps: Sequence[Step]) -> list[Any]:
        submissions: list[_Submission] = []
        for command, buffers in steps:
            if not submissions or not submissions[-1].admits(command, buffers):
                submissions.append(_Submission())
            submissions[-1].add(command, buffers)
        return [self._sequence(tuple(each.operations)) for each in submissions]

    def replay(self, recording: list[Any]) -> None:
        self.flush()
        for sequence in recording:
            self._run(sequence)

    def discard(self, recording: list[Any]) -> None:
        recording.clear()

    def flush(self) -> None:
        if self._queued.operations:
            self._run(self._sequence(tuple(self._queued.operations)))

    def wait(self) -> None:
        self.flush()

    def start_timing(self) -> None:
        self._ticks = []

    def stop_timing(self) -> list[tuple[int, int]]:
        ticks, self._ticks = self._ticks, None
        return ticks or []

    def statistics(self) -> dict[str, int]:
        return {
            "buffers_created": self._buffers_created,
            "buffers": self._buffers,
            "pipelines_created": self._algorithms_created,
            "pipelines": len(self._algorithms),
            "sequences": len(self._sequences),
            "reserved_bytes": self._reserved,
            "submissions": self._submissions,
        }

    def close(self) -> None:
        self._copier.close()
        self._sequences.clear()
        self._algorithms.clear()
        self._manager.destroy()
        self._adapter.instance.close()

    def _run(self, sequence: Any) -> None:
        """Run a sequence that holds all the queued work, if there is any."""
        self._queued = _Submission()
        if self.lost:
            raise DeviceLostError("the device was lost. Open a new Device.")
        self._submissions += 1
        try:
            sequence.eval()
        except RuntimeError as error:
            if "ErrorDeviceLost" in str(error):
                self.lost = True
                raise DeviceLostError(f"the device was lost ({error}). Open a new Device.") from None
            raise DeviceError(f"Kompute could not run the work: {error}") from None

    def _sequence(self, operations: tuple[_Operation, ...]) -> Any:
        """A recorded sequence. Evaluating one again is sound in kp, but recording it again is not."""
        if operations not in self._sequences:
            self._sequences[operations] = self._record(operations)
            if len(self._sequences) > MAX_SEQUENCES:
                self._sequences.popitem(last=False)
        self._sequences.move_to_end(operations)
        return self._sequences[operations]

    def _record(self, operations: Sequence[_Operation], timestamps: int = 0) -> Any:
        sequence = self._manager.sequence(total_timestamps=timestamps)
        for action, buffers in operations:
            if isinstance(action, str):
                sequence.record(getattr(self._kp, action)([buffers[0].tensor]))
            else:
                sequence.record(self._kp.OpAlgoDispatch(self._algorithm(action, buffers), _words(action.push)))
        return sequence

    def _algorithm(self, command: Command, buffers: tuple[_Buffer, ...]) -> Any:
        program, key = command.program, (command.program, command.groups, buffers)
        if key not in self._algorithms:
            tensors = [buffer.tensor for buffer in buffers]
            try:
                algorithm = self._manager.algorithm(
                    tensors, program.spirv, command.groups, _words(program.constants), _words(command.push)
                )
            except RuntimeError as error:
                self._queued = _Submission()
                raise DeviceError(
                    f"Kompute could not compile a pipeline, and dropped the queued work: {error}"
                ) from None
            self._algorithms[key] = algorithm
            self._algorithms_created += 1
            if len(self._algorithms) > MAX_ALGORITHMS:
                self._algorithms.popitem(last=False)
        self._algorithms.move_to_end(key)
        return self._algorithms[key]

    def _destroy_buffer(self, buffer: _Buffer) -> None:
        if buffer in self._queued.used:
            self.flush()
        for operations in [key for key in self._sequences if any(buffer in buffers for _, buffers in key)]:
            del self._sequences[operations]
        for key in [key for key in self._algorithms if buffer in key[2]]:
            del self._algorithms[key]
        del buffer.host
        buffer.tensor.destroy()
        self._buffers -= 1
        self._reserved -= buffer.nbytes + PAGE_BYTES

    def _shortage(self, nbytes: int) -> str | None:
        """Why a new tensor, which is one allocation on the device and one on the host, would not fit."""
        adapter = self._adapter
        if 2 * self._buffers + 2 > adapter.properties.limits.maxMemoryAllocationCount - OPERATIONS_PER_SUBMISSION:
            return f"the driver allows only {self._buffers:,} Kompute tensors; the vulkan backend has no limit"
        heaps = [adapter.device_heap, adapter.heap_of(HOST)]
        for heap in set(heaps):
            free = adapter.free_bytes(heap, heaps.count(heap) * self._reserved)
            if heaps.count(heap) * nbytes + HEADROOM_BYTES > free:
                return f"Kompute also keeps a host copy of each tensor, and only {size_text(free)} are free"
        try:  # the process may have a limit of its own: the tensor, its host copy and the blank it is made from
            mmap.mmap(-1, 3 * nbytes + HEADROOM_BYTES).close()
        except OSError:
            return "the process cannot map that much more memory"
        return None

    def _check_round_trip(self) -> None:
        expected = np.arange(1, 17, dtype=np.uint32)
        tensor = self._manager.tensor_t(expected)
        sound = np.array_equal(tensor.data(), expected)
        if sound:
            self._manager.sequence().eval(self._kp.OpTensorSyncDevice([tensor]))
            tensor.data()[:] = 0
            self._manager.sequence().eval(self._kp.OpTensorSyncLocal([tensor]))
            sound = np.array_equal(tensor.data(), expected)
        if not sound:
            self._manager.destroy()
            raise DeviceError(
                f"kp returns wrong data: it was built with a pybind11 too old for NumPy {np.__version__}. {_REMEDY}"
            )


def _words(data: bytes) -> Any:
    """kp mixes up constants of different dtypes, so all are passed as unsigned words."""
    return np.frombuffer(data, np.uint32)


def _import_kp() -> Any:
    # kp calls logging.basicConfig, which does nothing if the root logger has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        return importlib.import_module("kp")
    except ImportError as error:
        raise DeviceError(
            f"the Kompute backend needs the kp package, which did not load ({error}). {_REMEDY}"
        ) from None
    finally:
        logging.root.removeHandler(placeholder)


def _open_manager(kp: Any, adapter: Adapter) -> Any:
    try:
        manager = kp.Manager(adapter.info.index)
    except RuntimeError as error:
        raise DeviceError(f"Kompute cannot open {adapter.info.name} ({error}); use HOSTRT_BACKEND=vulkan") from None
    # kp does not see portability drivers, so its numbering can differ.
    if manager.get_device_properties()["device_name"] != adapter.info.name:
        manager.destroy()
        raise DeviceError(f"Kompute does not see {adapter.info.name}; use HOSTRT_BACKEND=vulkan")
    return manager
