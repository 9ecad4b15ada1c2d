"""Buffers as kp Tensors, pipelines as kp Algorithms, and command buffers as kp Sequences."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hostrt.backends.kompute.extension import import_extension
from hostrt.backends.protocol import Program, WordCopy
from hostrt.backends.vulkan.api import Handle, ffi
from hostrt.backends.vulkan.compiler import Compiled
from hostrt.backends.vulkan.instance import Adapter
from hostrt.backends.vulkan.memory import DEVICE, Slab, VulkanSlab
from hostrt.backends.vulkan.provider import Provider
from hostrt.errors import DeviceError

_ADDRESS, _COMMAND_BUFFER = ffi.typeof("uintptr_t"), ffi.typeof("VkCommandBuffer")


class KomputeProvider(Provider):
    """A storage Tensor hides its memory and is made for shaders alone, and a Sequence runs once at a time."""

    name = "kompute"
    overlaps_replays = False

    def __init__(self, adapter: Adapter, word_copy: WordCopy) -> None:
        self._extension = import_extension()  # before there is a device to close
        super().__init__(adapter, word_copy)
        handles = map(_address, (adapter.physical, self.device, self.queue))
        self._kompute = self._extension.Device(*handles, adapter.queue_family)
        self._placeholder: _Slab | None = None

    def slab(self, size: int) -> Slab:
        """kp takes the first device-local memory, however small its heap is."""
        is_suitable = self.adapter.memory_types(DEVICE)[0] in self.adapter.tensor_types()
        return self._tensor(size) if is_suitable else self.native_slab(size)

    def _tensor(self, size: int) -> "_Slab":
        # kp crashes if an allocation fails, so make the same one first.
        VulkanSlab(self.device, size, self.adapter.memory_types(DEVICE), mapped=False).destroy()
        tensor = self._kompute.tensor(size // 4)
        return _Slab(tensor, ffi.cast("VkBuffer", self._extension.buffer_of(tensor)), size)

    def compile(self, program: Program, layout: Handle) -> Compiled:
        is_special = (
            self.compiler.fixes_subgroups(program) or program.images or program.arrays or program.constant_sizes
        )
        if is_special or not program.bindings:  # an Algorithm cannot
            return super().compile(program, layout)
        # An Algorithm fixes its tensors, but each dispatch binds a descriptor set of its own over them.
        self._placeholder = self._placeholder or self._tensor(4)
        tensors, bind = [self._placeholder.tensor] * program.bindings, self._extension.bind
        spirv, constants = (np.frombuffer(each, np.uint32).tolist() for each in (program.spirv, program.constants))
        try:
            algorithm = self._kompute.algorithm(tensors, spirv, constants, program.push_size // 4)
        except RuntimeError as error:
            raise DeviceError(f"Kompute failed while compiling a pipeline: {error}") from None
        return lambda commands: bind(algorithm, _address(commands)), algorithm.destroy

    def command_buffer(self, *, reusable: bool) -> "_Sequences":
        return _Sequences(self._extension, self._kompute)

    def destroy(self) -> None:
        self._kompute.destroy()  # also whatever the traceback of a Ctrl-C still holds
        super().destroy()


@dataclass(eq=False)
class _Slab(Slab):
    tensor: Any
    handle: Handle
    size: int

    def destroy(self) -> None:
        self.tensor.destroy()


class _Sequences:
    """A new Sequence for each recording, since kp's command pool does not let one be recorded twice.

    The stream submits its command buffer with a fence that it reuses. `eval` would make and destroy one each time,
    for 0.4 ms on an H100, and its wait cannot be interrupted.
    """

    def __init__(self, extension: Any, kompute: Any) -> None:
        self._extension, self._kompute = extension, kompute
        self._sequence: Any = None

    def begin(self) -> tuple[Handle, Callable[[], int]]:
        self.destroy()
        self._sequence = self._kompute.sequence()
        try:
            handle = self._extension.begin(self._sequence)
        except RuntimeError as error:
            raise DeviceError(f"Kompute failed while starting a sequence: {error}") from None
        return ffi.cast(_COMMAND_BUFFER, handle), partial(self._extension.end, self._sequence)

    def destroy(self) -> None:
        if self._sequence is not None:
            self._sequence.destroy()


def _address(handle: Handle) -> int:
    return int(ffi.cast(_ADDRESS, handle))
