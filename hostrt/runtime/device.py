"""An open Vulkan device: its tensors, and running kernels on them."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, Self

from numpy.typing import DTypeLike

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError, DeviceError, Error
from hostrt.registry import Kernel, Registry
from hostrt.runtime import bandwidth
from hostrt.runtime.checked import Checker, checked_by_default
from hostrt.runtime.graph import Capture, Graph
from hostrt.runtime.guard import refuse_if_forked
from hostrt.runtime.launch import check_aliases
from hostrt.runtime.plan import Builder, Plan, PlanCache
from hostrt.runtime.profile import Profile, Profiler
from hostrt.runtime.queue import Queue
from hostrt.runtime.spec import CONTIGUOUS, as_array, castable, layout_of, make_spec, stored_bytes
from hostrt.runtime.tensor import Tensor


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
        self.queue = Queue(backend, device)
        weakref.finalize(self, self.queue.close).atexit = False  # since exit handlers may still use it
        self.plans = PlanCache(self.queue.info, registry)
        self.backend: str = self.queue.guard.backend.name
        self.name: str = self.info.name
        self._checker = Checker()
        if self.checked:
            self.queue.watch(self._checker)

    @property
    def info(self) -> DeviceInfo:
        """The limits and features that plans are made for."""
        return self.plans.info

    @info.setter
    def info(self, info: DeviceInfo) -> None:
        self.plans, self.queue.info = PlanCache(info, self.plans.registry), info

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close()
        if failure is None and self.checked:
            self._checker.raise_fault()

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
        tensor = Tensor(self, self.queue.allocate(spec), spec)
        try:
            stored = stored_bytes(castable(data, array, spec.dtype), spec)
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(
                f"tensor: cannot convert data of dtype {array.dtype} to {spec.dtype}: {error}"
            ) from None
        self.queue.upload(tensor.storage, stored)
        return tensor

    def empty(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor with arbitrary contents, or in checked mode with poison: NaN if it holds floats."""
        spec = make_spec(shape, dtype, layout)
        return Tensor(self, self.queue.allocate(spec), spec)

    def zeros(self, shape: Any, dtype: DTypeLike = "float32", *, layout: str = CONTIGUOUS) -> Tensor:
        """A tensor of zeros. A graph that captures this call zeroes it again on each replay."""
        tensor = self.empty(shape, dtype, layout=layout)
        self.queue.run(self.plans.for_call(Builder.clear, [tensor], ()), [tensor.storage])
        return tensor

    def dispatch(self, kernel: str | Kernel, threads: Any = None, /, **arguments: Any) -> None:
        """Queue a kernel, given by name or as a record, with its buffers and scalars by name.

        `threads` is up to three thread counts. It is needed if the kernel has no `grid`.
        """
        plan, tensors = self.plans.for_dispatch(kernel, threads, arguments)
        storages = [tensor.storage for tensor in tensors if tensor.device is self]
        if len(set(storages)) < len(tensors):
            self._check_tensors(kernel, plan, arguments)
        self.queue.run(plan, storages)

    def wait(self) -> None:
        """Block until all work issued so far is done."""
        self.queue.wait()

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record this thread's dispatches into a graph, while also running them as usual."""
        self.queue.announce("capture")
        graph = Graph(self, capture := Capture())
        try:
            self.queue.watch(capture)
            yield graph
        finally:
            capture.active, slots, capture.slots = False, capture.slots, {}
        graph.storages, graph.plan = list(slots), Plan(capture.steps, self.info)

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each dispatch of the block on the device. Dispatches do not overlap meanwhile."""
        if not self.info.timestamp_ns:
            raise DeviceError(f"profile: {self.name} has no timestamps")
        title = f"{self.name} on {self.backend}{', slowed by checked mode' * self.checked}"
        profile, profiler = Profile(title, partial(bandwidth.copy_bandwidth, self.info.index)), Profiler()
        guard = self.queue.guard
        try:
            guard.call(partial(self._start_profile, profiler))
            yield profile
        finally:
            profiler.active = False
        guard.call(guard.backend.wait)
        profile.events = profiler.events(self.info.timestamp_ns)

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
        return self.queue.guard.call(self.queue.guard.backend.statistics)

    def close(self) -> None:
        """Free everything. Any later use of the device or its tensors is an error."""
        self.queue.close()

    def _start_profile(self, profiler: Profiler) -> None:
        if any(isinstance(observer, Profiler) for observer in self.queue.observers):
            raise Error("profile: the device is already being profiled")
        self.queue.watch(profiler)

    def _check_tensors(self, kernel: str | Kernel, plan: Plan, arguments: dict[str, Any]) -> None:
        tensors = {name: value for name, value in arguments.items() if isinstance(value, Tensor)}
        for name, tensor in tensors.items():
            if tensor.device is not self:
                raise ArgumentError(
                    f"{getattr(kernel, 'name', kernel)}: {name} must be on this Device, "
                    f"got a tensor of another device, {tensor.device!r}"
                )
        storages = [tensor.storage for tensor in tensors.values()]
        for step in plan.steps:
            check_aliases(step.origin.kernel, [storages[slot] for slot in step.slots])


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
        if device is None or device.queue.guard.refusal or device.queue.guard.backend.lost:
            device = _defaults[settings] = Device()
        return device
