"""An open Vulkan device: its tensors, and running kernels on them."""

import gc
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.backends.protocol import Backend, Buffer, Bytes, DeviceInfo
from hostrt.errors import ArgumentError, DeviceError, Error, OutOfMemoryError, size_text
from hostrt.registry import Kernel, Registry
from hostrt.runtime.checked import CheckingBackend, checked_by_default, checked_command
from hostrt.runtime.graph import Graph
from hostrt.runtime.guard import BackendGuard, refuse_if_forked
from hostrt.runtime.launch import Launch, Preset, check_aliases, choose_kernel, make_launch
from hostrt.runtime.profile import Event, Profile
from hostrt.runtime.spec import CONTIGUOUS, TensorSpec, as_array, castable, layout_of, make_spec
from hostrt.runtime.tensor import Tensor

MAX_REMEMBERED_LAUNCHES = 4096


class Device:
    """A Vulkan device, opened through Kompute or directly. Safe to use from several threads.

    `backend` is "kompute" or "vulkan", and `device` an index or part of a name. They default to
    `HOSTRT_BACKEND` and `HOSTRT_DEVICE`, then to Kompute if it is installed and the best device.
    Kernel names are looked up in `registry`, then among the built-in kernels.

    With `checked`, which defaults to `HOSTRT_CHECKED`, an access outside a tensor is stopped and
    raises OutOfBoundsError at the next wait or read, and `empty` tensors hold a poison value.
    """

    def __init__(
        self,
        backend: str | None = None,
        device: int | str | None = None,
        *,
        registry: Registry | None = None,
        checked: bool | None = None,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise ArgumentError(
                f"Device: registry must be a Registry, as hostrt.compile returns, got {type(registry).__name__}"
            )
        if checked not in (None, True, False):
            raise ArgumentError(f"Device: checked must be True or False, got {checked!r}")
        self.checked: bool = checked_by_default() if checked is None else bool(checked)
        self._registry = registry
        self._guard = BackendGuard(backend, device)
        weakref.finalize(self, self._guard.close)
        if self.checked:
            self._guard.backend = CheckingBackend(self._guard.backend)
        self.backend: str = self._guard.backend.name
        self.info: DeviceInfo = self._guard.backend.info
        self.name: str = self.info.name
        self._launches: dict[tuple[Any, ...] | None, Launch] = {}
        self._captures: dict[int, Graph] = {}  # by thread
        self._profiled: list[Launch] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close()
        if failure is None and isinstance(self._guard.backend, CheckingBackend):
            self._guard.backend.raise_fault()

    def __repr__(self) -> str:
        return f"<Device {self.name} on {self.backend}{', checked' * self.checked}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Device cannot be pickled or copied: open one in each process")

    def tensor(self, data: Any, dtype: DTypeLike | None = None, *, layout: str | None = None) -> Tensor:
        """Upload an array, or anything with the buffer protocol or CPU DLPack.

        An array with channels-last strides keeps them, unless `layout` says otherwise.
        """
        array = as_array(data)
        order = layout_of(array) if layout is None else layout
        spec = make_spec(array.shape, array.dtype if dtype is None else dtype, order, layout_inferred=layout is None)
        tensor = self._allocate(spec)
        try:
            tensor._fill(castable(data, array, spec.dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(
                f"tensor: cannot convert data of dtype {array.dtype} to {spec.dtype}: {error}"
            ) from None
        return tensor

    def empty(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor with arbitrary contents, or in checked mode with poison: NaN if it holds floats."""
        return self._allocate(make_spec(shape, dtype, layout))

    def zeros(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor of zeros. A graph that captures this call zeroes it again on each replay."""
        tensor = self._allocate(make_spec(shape, dtype, layout))
        self._fill_words(tensor, 0)
        return tensor

    def dispatch(self, kernel: str | Kernel | Preset, threads: Any = None, /, **arguments: Any) -> None:
        """Queue a kernel, given by name or as a record, with its buffers and scalars by name.

        `threads` is up to three thread counts. It is needed if the kernel has no `grid`.
        """
        try:
            key: tuple[Any, ...] | None = (
                kernel,
                _identity(threads),
                *arguments,
                *[v if type(v) is int else _identity(v) for v in arguments.values()],
            )
            launch = self._launches.get(key)
        except TypeError:  # an argument that cannot be remembered
            key = launch = None
        if launch is None:
            launch = self._prepare(kernel, threads, arguments)
            if len(self._launches) >= MAX_REMEMBERED_LAUNCHES:
                self._launches.clear()
            if key:
                self._launches[key] = launch
        tensors = [arguments[name] for name in launch.buffer_names]
        if len({tensor._buffer for tensor in tensors}) < len(tensors):
            check_aliases(launch.kernel, arguments)
        self._run(launch, tensors)

    def wait(self) -> None:
        """Block until all work issued so far is done."""
        self._refuse_in_capture("wait")
        with self._guard as backend:
            backend.wait()

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record this thread's dispatches into a graph, while also running them as usual."""
        self._refuse_in_capture("capture")
        with self._guard:
            graph = self._captures[threading.get_ident()] = Graph(self)
        try:
            yield graph
        finally:
            del self._captures[threading.get_ident()]
        graph._finish()

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each dispatch of the block on the device. Dispatches do not overlap meanwhile."""
        if not self.info.timestamp_ns:
            raise DeviceError(f"profile: {self.name} has no timestamps")
        profile, launches = Profile(self), list[Launch]()
        with self._guard as backend:
            if self._profiled is not None:
                raise Error("profile: the device is already being profiled")
            backend.start_timing()
            self._profiled = launches
        try:
            yield profile
        finally:
            with self._guard as backend:
                self._profiled = None
                ticks = backend.stop_timing()
        ticks = ticks[len(ticks) - len(launches) :]  # an interrupted profile may have left its own
        tick = self.info.timestamp_ns * 1e-9
        profile.events = [
            Event(launch.kernel, (first - ticks[0][0]) * tick, (last - first) * tick, launch.nbytes)
            for launch, (first, last) in zip(launches, ticks, strict=True)
        ]

    @contextmanager
    def as_default(self) -> Iterator[Self]:
        """Have operators run on this device when they are given NumPy arrays."""
        token = _chosen.set(self)
        try:
            yield self
        finally:
            _chosen.reset(token)

    def statistics(self) -> dict[str, int]:
        """Counts of buffers, pipelines and submissions, for finding leaks and stalls."""
        with self._guard as backend:
            return backend.statistics()

    def close(self) -> None:
        """Free everything. Any later use of the device or its tensors is an error."""
        self._guard.close()

    def _prepare(self, kernel: Any, threads: Any, arguments: dict[str, Any]) -> Launch:
        if isinstance(kernel, str):
            kernel = choose_kernel(self._registry_with(kernel), kernel, self.info, arguments)
        elif isinstance(kernel, Preset):
            kernel, arguments = kernel.kernel, {**kernel.scalars, **arguments}
        elif not isinstance(kernel, Kernel):
            raise ArgumentError(f"dispatch: kernel must be a name or a Kernel, got {type(kernel).__name__}")
        for name, value in arguments.items():
            if isinstance(value, Tensor) and value.device is not self:
                raise ArgumentError(
                    f"{kernel.name}: {name} must be on this Device, got a tensor of another device, {value.device!r}"
                )
        launch = make_launch(kernel, threads, arguments, self.info)
        if self.checked and launch.command:
            specs = [arguments[name]._spec for name in launch.buffer_names]
            return launch._replace(command=checked_command(kernel, launch.command, specs, self.info))
        return launch

    def _registry_with(self, name: str) -> Registry:
        own = self._registry
        if own is not None and name in own:
            return own
        if own is None or name in Registry.builtin():
            return Registry.builtin()
        return Registry([*own, *Registry.builtin()])  # for its suggestions

    def _run(self, launch: Launch, tensors: list[Tensor]) -> None:
        guard = self._guard
        with guard as backend:
            if launch.command is None:
                return
            backend.dispatch(launch.command, tuple([tensor._buffer for tensor in tensors]))
            guard.note_queued_work()
            if self._profiled is not None:
                self._profiled.append(launch)
            if self._captures and (graph := self._captures.get(threading.get_ident())) is not None:
                graph._steps.append((launch, tensors))

    def _is_observed(self) -> bool:
        """Whether each dispatch must pass through `_run`, even in a replay."""
        return self._profiled is not None or threading.get_ident() in self._captures

    def _allocate(self, spec: TensorSpec) -> Tensor:
        nbytes = (spec.nbytes + 3) & ~3
        if nbytes > self.info.max_buffer_bytes:
            raise BufferTooLargeError(
                f"tensor: {spec.dtype} of shape {spec.shape} is {size_text(spec.nbytes)}, too large for the memory of "
                f"{self.name}, whose limit for one buffer is {size_text(self.info.max_buffer_bytes)}"
            )
        try:
            with self._guard as backend:
                return Tensor(self, backend.allocate(nbytes), spec)
        except OutOfMemoryError:
            gc.collect()  # tensors in reference cycles may hold the memory
        with self._guard as backend:
            try:
                return Tensor(self, backend.allocate(nbytes), spec)
            except OutOfMemoryError as error:
                raise OutOfMemoryError(f"out of memory on {self.name}: {_shortfall(backend, spec)}; {error}") from None

    def _fill_words(self, tensor: Tensor, value: int) -> None:
        count = (tensor.nbytes + 3) // 4
        words = Tensor(self, tensor._buffer, make_spec(count, np.uint32, CONTIGUOUS), tensor)
        self.dispatch(Registry.builtin().variants("fill_words")[0], result=words, count=count, value=value)

    def _upload(self, buffer: Buffer, data: Bytes) -> None:
        with self._guard as backend:
            if data.size:
                backend.upload(buffer, data)
                self._guard.note_queued_work()

    def _download(self, buffer: Buffer, out: Bytes) -> None:
        self._refuse_in_capture("reading a tensor on the host")
        with self._guard as backend:
            if out.size:
                backend.download(buffer, out)

    def _refuse_in_capture(self, action: str) -> None:
        if self._captures and threading.get_ident() in self._captures:
            raise Error(f"{action} is not allowed during capture, since a replay could not repeat it")


class BufferTooLargeError(OutOfMemoryError, ArgumentError):
    """One tensor is beyond the device's limit, however much memory is free."""


def _shortfall(backend: Backend, spec: TensorSpec) -> str:
    held = backend.statistics()["reserved_bytes"]
    return (
        f"{spec.dtype} of shape {spec.shape} needs {size_text(spec.nbytes)}, and this Device "
        f"already holds {size_text(held)} of its {size_text(backend.info.memory_bytes)}"
    )


def _identity(value: Any) -> Any:
    """A key that is equal only for arguments that make the same launch. Raises TypeError if there is none."""
    kind = type(value)
    if kind is Tensor:
        return value._spec, value.device._guard
    if value is None or kind is int:
        return value
    if kind is tuple:
        return tuple(map(_identity, value))
    if kind is bool or kind is float or isinstance(value, np.generic):
        return repr(value)  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
    raise TypeError


_chosen: ContextVar[Device | None] = ContextVar("hostrt_device", default=None)
_defaults: dict[tuple[str | None, ...], Device] = {}
_defaults_lock = threading.Lock()


def default_device() -> Device:
    """The device that operators use for NumPy arrays: that of `as_default`, or a shared `Device()`."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    settings = tuple(os.environ.get(name) for name in ("HOSTRT_BACKEND", "HOSTRT_DEVICE", "HOSTRT_CHECKED"))
    refuse_if_forked()  # before the lock, which another thread may have held at the fork
    with _defaults_lock:
        device = _defaults.get(settings)
        if device is None or device._guard.refusal or device._guard.backend.lost:
            device = _defaults[settings] = Device()
        return device
