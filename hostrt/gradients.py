"""`Kernel.backward`, which runs the backward kernel that the compiler derived."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError, suggest
from hostrt.integers import ceil_div, round_up
from hostrt.operators import operator
from hostrt.operators.tracing import Conversion, current_device, is_host_array
from hostrt.operators.trees import leaves
from hostrt.registry import Buffer, Kernel
from hostrt.registry.gradients import (
    CHUNK,
    CLEARS,
    COPIES,
    GRADIENT,
    KEEPS,
    KEPT,
    MAX_CHUNKS,
    SUMS,
    WANTED,
    bytes_per_sum,
)
from hostrt.registry.layout import STRUCT
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Tensor, Texture
from hostrt.runtime.binding.arrays import host_array
from hostrt.runtime.binding.elements import check_elements, dtype_for, needs_repacking
from hostrt.runtime.binding.names import holds_arguments
from hostrt.runtime.binding.resources import needs_packing
from hostrt.runtime.binding.scalars import constant_values
from hostrt.runtime.debug.checked import STRICT
from hostrt.runtime.indexing import View

# A small input's sums get a copy for so many output values to each of its numbers, within these limits.
VALUES_PER_COPY, MAX_COPIED_SUMS, _COPIES = 256, 2**18, (1024, 256, 64, 16, 4)
_CACHE_LINE_WORDS = 32


def backward(kernel: Kernel, threads: Any = None, /, *, wrt: Any = None, **arguments: Any) -> dict[str, Any]:
    """A dict with the gradient of each DiffBuffer, in that input's shape and dtype.

    It takes the kernel's inputs, and `<output>_gradient` for each RWDiffBuffer, and writes to none of them. `wrt` names
    the gradients to compute, and the others then cost nothing. Like any operator it takes every kind of data, and a
    graph can capture it, but it does not stream.

    The backward kernel binds a second buffer for each input. It adds up terms as float32 with atomics, so the last bits
    of a gradient can change from run to run.
    """
    if not kernel.backward_kernels:
        raise ArgumentError(
            f"{kernel.name}: it has no backward kernel. For one, mark its entry point [Differentiable], and have it "
            "read a DiffBuffer and write an RWDiffBuffer"
        )
    for name, value in arguments.items():
        if type(value) in (list, tuple) and not holds_arguments(value):
            for own in (each for each in (kernel, kernel.backward_kernels[0]) if name in each.arguments):
                if isinstance(own.arguments[name], Buffer):
                    arguments[name] = host_array(own, name, value, current_device().info)
    return dict(_backward(kernel, threads, wrt, **arguments))


def differentiable_inputs(derived: Kernel) -> list[str]:
    return [each.name.removeprefix(SUMS) for each in derived.buffers if each.name.startswith(SUMS)]


def wanted_names(what: str, wrt: Any, offered: Collection[str]) -> list[str]:
    names = list(offered) if wrt is None else list(wrt) if isinstance(wrt, tuple | list) else [wrt]
    for name in names:
        if not isinstance(name, str) or name not in offered:
            raise ArgumentError(
                f"{what}: the gradient of {name!r} is wanted, but the arrays that have one are ({', '.join(offered)})."
                + suggest(str(name), offered)
            )
    return names


def runnable(variants: Sequence[Kernel], device: Any) -> Kernel:
    """If none is, the last, whose dispatch says why."""
    return next((each for each in variants if not unsupported_reason(each, device.info)), variants[-1])


class Sums:
    """The gradients of a backward kernel's DiffBuffers. `arguments` are for its dispatch, and `gradients` follow it."""

    def __init__(
        self, kernel: Kernel, device: Any, given: Mapping[str, Any], wanted: Collection[str], size: int
    ) -> None:
        """`size` is that of the largest output."""
        self.arguments: dict[str, Any] = {}
        self._kernel, self._inputs = kernel, dict[Buffer, tuple[Tensor, int]]()
        for name in differentiable_inputs(kernel):
            buffer, source, copies, words = kernel.arguments[name], given.get(name), 1, 1
            assert isinstance(buffer, Buffer)
            assert buffer.elements
            if type(source) is not Tensor:
                raise ArgumentError(f"{kernel.name}: missing argument {name}, which must be a Tensor or an array")
            convert_array(kernel, buffer, source)
            nbytes = source.nbytes
            if needs_repacking(buffer, source.spec):
                nbytes = source.size // len(buffer.elements.item().offsets()) * buffer.elements.strides[0]
            else:  # the kernel need not read it, and would then take anything
                check_elements(kernel, buffer, source.spec)
            if name in wanted:
                self._inputs[buffer], words = (source, nbytes), ceil_div(nbytes, bytes_per_sum(buffer.elements))
                room = min(size // VALUES_PER_COPY, MAX_COPIED_SUMS) // max(words, 1)
                copies = next((each for each in _COPIES if each <= room), 1)
                if copies > 1 and words <= MAX_CHUNKS * CHUNK and _keeps_sums(kernel, device, given):
                    chunks = next(each for each in range(MAX_CHUNKS + 1) if words <= each * CHUNK)
                    self.arguments |= {KEEPS: int(kernel.variant == "portable"), KEPT + name: chunks}
                words = round_up(words, _CACHE_LINE_WORDS) if copies > 1 else words
            self.arguments[SUMS + name] = (device.zeros if name in wanted else device.empty)((copies, words))
            self.arguments |= {WANTED + name: name in wanted, COPIES + name: (copies, words)}

    def gradients(self) -> dict[str, Tensor]:
        return {buffer.name: self._gradient(buffer, *own) for buffer, own in self._inputs.items()}

    def _gradient(self, buffer: Buffer, source: Tensor, nbytes: int) -> Tensor:
        """In the shape and dtype of its input."""
        sums, elements = self.arguments[SUMS + buffer.name], buffer.elements
        assert elements
        unit, count = bytes_per_sum(elements), nbytes // elements.strides[0]
        sums = (sums.sum(0) if sums.shape[0] > 1 else sums.view(sums.size))[: nbytes // unit]
        stored: Tensor = sums if unit == 4 else sums.astype(np.float16)
        for _, leaf in elements.item().leaves() if unit == 2 and elements.type == STRUCT else ():
            if leaf.type == "f32":
                shape, strides = (count, *leaf.shape), (elements.strides[0], *leaf.strides)
                wide = sums.restrided(View(shape, [2 * each for each in strides], 2 * leaf.offset, sums.dtype))
                stored.restrided(View(shape, strides, leaf.offset, sums.dtype)).copy_elements(wide)
        if needs_repacking(buffer, source.spec):
            view = View((count, *elements.shape[1:]), elements.strides, 0, source.dtype)
            return stored.restrided(view).copy().view(source.shape)
        layout = "contiguous" if needs_packing(self._kernel, source.spec) else source.layout
        return stored.view(source.shape, source.dtype, layout=layout)


def _keeps_sums(kernel: Kernel, device: Any, given: Mapping[str, Any]) -> bool:
    """The portable variant then needs shared memory."""
    constants = constant_values(kernel, {**given, KEEPS: 1})[0]
    return kernel.variant != "portable" or not unsupported_reason(kernel, device.info, constants)


def convert_array(kernel: Kernel, buffer: Buffer, tensor: Tensor) -> None:
    """Have a host array converted as the kernel would, before anything is made from it."""
    if is_host_array(tensor) and (dtype := dtype_for(kernel, buffer, np.empty(0, tensor.dtype))) != tensor.dtype:
        raise Conversion(tensor.storage.number, dtype)


@lru_cache(maxsize=256)
def _clearing(derived: Kernel, names: Collection[str]) -> Kernel:
    return replace(
        derived, buffers=tuple(replace(each, writes=each.writes or each.name in names) for each in derived.buffers)
    )


def _derived(kernel: Kernel, threads: Any, wrt: Any, /, **arguments: Any) -> dict[str, Tensor]:
    tensors = [each for each in leaves(arguments) if isinstance(each, Tensor | Texture)]
    device = tensors[0].device if tensors else current_device()
    derived, size = runnable(kernel.backward_kernels, device), 0
    wanted = wanted_names(derived.name, wrt, differentiable_inputs(derived))
    given = {name: each for name, each in arguments.items() if not getattr(kernel.arguments.get(name), "writes", False)}
    incoming = tuple(each.name + GRADIENT for each in kernel.buffers if each.is_differentiable and each.writes)
    if device.checked == STRICT:  # threads that stored to one element, even the same value, then race for its gradient
        derived, given[CLEARS] = _clearing(derived, incoming), True
    for name in incoming:
        if type(tensor := given.get(name)) is Tensor and isinstance(buffer := derived.arguments[name], Buffer):
            convert_array(derived, buffer, tensor)
            size, given[name] = max(size, tensor.size), tensor.copy() if buffer.writes else tensor
    sums = Sums(derived, device, given, wanted, size)
    device.dispatch(derived, threads, **given, **sums.arguments)
    return sums.gradients()


_derived.__name__ = "backward"
_backward = operator(_derived)
Kernel.backward = backward
