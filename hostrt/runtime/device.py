"""An open Vulkan device: its tensors, and running kernels on them."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from hostrt.backends.protocol import DeviceInfo, Sampler
from hostrt.errors import ArgumentError, DeviceError, Error
from hostrt.registry import Kernel, Registry
from hostrt.runtime import cuda, texture
from hostrt.runtime.debug import bandwidth
from hostrt.runtime.debug.checked import STRICT, Checker, Mode, checked_mode
from hostrt.runtime.debug.profile import Profile, Profiler
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.runtime.graph import Capture, Graph
from hostrt.runtime.guard import refuse_if_forked
from hostrt.runtime.host_arrays import as_array, castable, laid_out, layout_of, stored_bytes
from hostrt.runtime.plan_cache import PlanCache
from hostrt.runtime.queue import Queue
from hostrt.runtime.spec import as_dtype, make_spec
from hostrt.runtime.storage import refuse_too_large
from hostrt.runtime.tensor import Tensor
from hostrt.runtime.texture import Texture
from hostrt.runtime.tuning.kernels import Tuned, autotune


class Device(Dispatcher):
    """A Vulkan device, opened through Kompute or directly. Several threads may share it.

    - `backend` is "kompute" or "vulkan". It defaults to `HOSTRT_BACKEND`, then to Kompute if that is installed with
      hostrt's extension.
    - `device` is an index or part of a name. It defaults to `HOSTRT_DEVICE`, then to the best device: a discrete GPU,
      an integrated one, or a software driver.
    - `registry` holds your kernels. A name is looked up there first, and then among the built-in kernels.
    - `checked` defaults to `HOSTRT_CHECKED`. With True, an access out of bounds is stopped and raises at the next wait
      or read, `printf` and `assert` work, and `empty` tensors hold a poison value. "strict" also finds races and reads
      of uninitialized memory.

    The attributes `backend`, `name` and `checked` say what was chosen. Leaving a `with` block closes the Device.
    Otherwise it stays open to the end, so `atexit` handlers may use it.

    Ctrl-C loses no work that was issued before the interrupted call. If it comes just as a `capture` or `profile` block
    starts or ends, that block stays open until Python drops the traceback, which a REPL does at its next error.
    """

    def __init__(
        self,
        backend: str | None = None,
        device: int | str | None = None,
        *,
        registry: Registry | None = None,
        checked: Mode | None = None,
    ) -> None:
        _check_registry(registry)
        self.checked: Mode = checked_mode(checked)
        self.queue: Queue = Queue(backend, device)
        weakref.finalize(self, self.queue.close).atexit = False  # since exit handlers may still use it
        self.plans = PlanCache(self.queue.info, registry)
        self.backend: str = self.queue.guard.backend.name
        self.name: str = self.info.name
        self._checker = Checker(is_strict=self.checked == STRICT)
        if self.checked:
            self.queue.watch(self._checker)

    @property
    def info(self) -> DeviceInfo:
        """The device's limits and features, such as `max_buffer_bytes`, `subgroup_size` and `capabilities`."""
        return self.plans.info

    @info.setter
    def info(self, info: DeviceInfo) -> None:
        self.plans, self.queue.info = PlanCache(info, self.plans.registry), info

    @property
    def registry(self) -> Registry | None:
        """Your kernels. Setting it keeps every tensor, and graphs keep the kernels that they captured."""
        return self.plans.registry

    @registry.setter
    def registry(self, registry: Registry | None) -> None:
        _check_registry(registry)
        self.plans = PlanCache(self.info, registry)

    @property
    def cuda_ordinal(self) -> int | None:
        """The number of the CUDA device that shares its memory, or None if CUDA tensors must cross the host."""
        link = self.queue.guard.call(self.queue.guard.backend.cuda_link)
        return None if link is None else int(link.ordinal)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None and not (self.queue.guard.refusal or self.queue.guard.backend.lost):
                self.queue.raise_reported()
        finally:
            self.close()
        if failure is None and self.checked:
            self._checker.raise_fault()

    def __repr__(self) -> str:
        return f"<Device {self.name} on {self.backend}{', checked' * bool(self.checked)}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Device cannot be pickled or copied: open one in each process")

    def tensor(self, data: Any, dtype: DTypeLike | None = None, *, layout: str | None = None) -> Tensor:
        """Upload an array, lists, or anything with the buffer protocol or CPU DLPack, or copy a CUDA tensor.

        Without a `dtype`, a list gets NumPy's, which has 64 bits. Numbers are rounded to a float `dtype`, and any that
        would overflow, wrap or lose a fraction is refused. A `dtype` from `Kernel.dtype_of` lays the data out as that
        kernel's buffer is: a struct's fields go by name, and vectors are padded with zeros.

        An array with channels-last strides keeps them, unless `layout` ("contiguous" or "channels_last") says
        otherwise.
        """
        whole = None if dtype is None else as_dtype(dtype)
        is_plain = whole is None or not (whole.shape or whole.names)
        if is_cuda_tensor(data):
            if is_plain and cuda.shares(self, data.device):
                return cuda.receive(self, [cuda.cast(data, whole)], layout)[0]
            data = data.detach().cpu()
        if whole is not None and not is_plain:
            refuse_too_large(data, whole if getattr(getattr(data, "dtype", None), "names", None) else "u8", self.info)
            data, dtype = laid_out(data, whole), None
        elif not isinstance(data, np.ndarray):
            refuse_too_large(data, "u8" if whole is None else whole, self.info)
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

    def texture(
        self, array: Any, format: str | None = None, *, kind: str | None = None, levels: int | str = 1
    ) -> Texture:
        """Upload an array of shape (W,), (H, W), (H, W, C) or (D, H, W, C), or one with the axes of a `kind`.

        `format` is a name such as "rgba8", "r32f" or "rgba16f". It defaults to one that holds the array's dtype:
        "rgba8" for a picture of bytes, and "r32f" for plain floats. Three channels get an opaque fourth. Integers are
        uploaded as they are. Floats for a normalized format are converted as Vulkan converts what a kernel writes: they
        are clamped to the range, and NaN gives 0.

        `kind` says what the axes before any channels are:

        - "1d", "2d" and "3d" take (W), (H, W) and (D, H, W).
        - "1d_array" and "2d_array" take (layers, W) and (layers, H, W).
        - "cube" takes (6, W, W), and "cube_array" (6 * cubes, W, W). The faces are +x, -x, +y, -y, +z and -z.

        `levels` is the number of mip levels, or "all" to go down to one texel. The device makes the smaller levels, as
        `Texture.make_levels` describes.
        """
        array = as_array(array, "texture: data")
        spec = texture.spec_of_array(array, format, kind, levels, self.info)
        (made := Texture(self, self.queue.allocate(spec), spec)).upload(array)
        return made

    def sampler(self, filter: str = "linear", address: str = "clamp") -> Sampler:
        """`filter` is "linear" or "nearest". `address` is "clamp", "repeat", "mirror", or "border" for zeros."""
        return texture.make_sampler(filter, address)

    def autotune(self, kernel: str | Kernel, threads: Any = None, /, **arguments: Any) -> Tuned:
        """Time a kernel's `tune` values, and its variants if `kernel` is a name, and store the fastest choice.

        It takes the arguments of `call`, and changes none of them. A constant that you pass is not tuned. Later
        dispatches with the same shapes and scalars use the winner, in other processes too. It also takes these options,
        unless the kernel has an argument of the same name:

        - `reference` is the right output, or a function as for `check_kernel`. It defaults to the output of the default
          configuration.
        - `rtol` and `atol` say how far an output may be from that. `rtol` defaults to ten times that of `check_kernel`,
          and `atol` to `rtol` times the largest value.
        - `budget` is the seconds after which no more configurations are tried. Those nearest to the default come first.
          By default there is no limit, but more than 10,000 configurations are refused.

        It returns a dict of the winner's constants. The dict's attribute `kernel` is the variant, and `untried` counts
        the configurations that the budget left out. Each of its `trials` has a `configuration`, and either `seconds` or
        a reason in `skipped` or `dropped`.
        """
        return autotune(self, kernel, threads, arguments)

    def wait(self) -> None:
        """Block until all work issued so far is done."""
        self.queue.wait()

    @contextmanager
    def capture(self) -> Iterator[Graph]:
        """Record this thread's dispatches into a Graph, while also running them as usual.

        `numpy()`, `wait()` and `copy_from` of host data are refused in the block, since a replay could not repeat them.
        `zeros` clears its tensor again on each replay, but `tensor` uploads only once.
        """
        self.queue.announce("capture")
        graph = Graph(self, capture := Capture())
        try:
            self.queue.watch(capture)
            yield graph
        finally:
            capture.active, roles, capture.roles = False, capture.roles, {}
        graph.finish(list(roles))

    @contextmanager
    def profile(self) -> Iterator[Profile]:
        """Time each dispatch of the block on the device, and give a Profile that is filled when the block ends.

        It covers every dispatch on the device, those of operators and graph replays included. Dispatches do not overlap
        meanwhile, and transfers are not counted.
        """
        if not self.info.timestamp_ns:
            raise DeviceError(f"profile: {self.name} has no timestamps")
        title = f"{self.name} on {self.backend}{', slowed by checked mode' * bool(self.checked)}"
        profile, profiler = Profile(title, partial(bandwidth.copy_bandwidth, self.info.index)), Profiler()
        guard = self.queue.guard
        try:
            guard.call(partial(self._start_profile, profiler))
            yield profile
        finally:
            profiler.active = False
        guard.call(guard.backend.wait)
        profile.events = profiler.events(self.info)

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
        self._checker.print_output()

    def _start_profile(self, profiler: Profiler) -> None:
        if any(isinstance(observer, Profiler) for observer in self.queue.observers):
            raise Error("profile: the device is already being profiled")
        self.queue.watch(profiler)


def _check_registry(registry: object) -> None:
    if not isinstance(registry, Registry | None):
        raise ArgumentError(
            f"Device: registry must be a Registry, as hostrt.compile returns, got {type(registry).__name__}"
        )


_chosen: ContextVar[Device | None] = ContextVar("hostrt_device", default=None)
_defaults: dict[tuple[str | None, ...], Device] = {}
_defaults_lock = threading.Lock()


def default_device() -> Device:
    """The device that operators use for NumPy arrays: that of `as_default`, or a shared `Device()`."""
    return _chosen.get() or _shared_device(None, None)


def device_beside(place: Any) -> Device:
    """The default device for tensors on one of PyTorch's. That for CUDA is the same card, on `vulkan`, unless told."""
    if _chosen.get() is None and (index := cuda.vulkan_index(place)) is not None:
        return _shared_device("vulkan", str(index))
    return default_device()


def _shared_device(backend: str | None, index: str | None) -> Device:
    """The environment's choices come before those given."""
    backend, index = os.environ.get("HOSTRT_BACKEND") or backend, os.environ.get("HOSTRT_DEVICE") or index
    settings = backend, index, os.environ.get("HOSTRT_CHECKED")
    refuse_if_forked()  # before the lock, which another thread may have held at the fork
    with _defaults_lock:
        device = _defaults.get(settings)
        if device is None or device.queue.guard.refusal or device.queue.guard.backend.lost:
            device = _defaults[settings] = Device(backend, index)
        return device
