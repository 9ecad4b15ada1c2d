"""Testing every variant of a kernel against one NumPy reference."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hostrt.compare import assert_matches
from hostrt.errors import ArgumentError, KernelFaultError
from hostrt.registry import Buffer, Kernel, Registry
from hostrt.registry.expression import parse
from hostrt.registry.kernel import DTYPES
from hostrt.registry.needs import unsupported_reason
from hostrt.runtime import Device
from hostrt.runtime.binding.arrays import converted, uploaded
from hostrt.runtime.binding.elements import dtype_for, output_dtype
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.binding.names import check_missing, flattened, resolved
from hostrt.runtime.binding.resources import inferred_sizes
from hostrt.runtime.debug.checked import holding_promises
from hostrt.runtime.debug.contents import poison
from hostrt.runtime.debug.promises import describe_unwritten
from hostrt.runtime.debug.reference import expected_outputs
from hostrt.runtime.host_arrays import as_array
from hostrt.runtime.spec import make_spec
from hostrt.runtime.tuning.lookup import for_variant

Arrays = dict[str, NDArray[Any]]

_checked_twins: WeakKeyDictionary[Device, Device] = WeakKeyDictionary()


def check_kernel(
    device: Device,
    name: str | Kernel,
    reference: Callable[..., Any],
    arguments: Mapping[str, Any],
    *,
    registry: Registry | None = None,
    threads: Any = None,
    variant: str | None = None,
    dtype: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> list[Kernel]:
    """Run each variant and dtype of a kernel in checked mode, and compare its outputs with those of `reference`.

    - `device` decides whether the run is also strict.
    - `name` is a kernel's name, for all of its variants and dtypes that the device supports, or one Kernel.
    - `reference` is called with those of the arguments that it names. It returns the output, or a dict of outputs by
      name.
    - `arguments` holds the scalars, and an array for each input. Also give one for a buffer that is updated in place or
      is scratch. Other outputs start as zeros, and the kernel must write all of one that is marked `[overwrites]`.
    - `registry` defaults to the device's own, and then the built-in kernels.
    - `threads` is as for `Device.dispatch`.
    - `variant` and `dtype` narrow the kernels that run.
    - `rtol` and `atol` default as in `assert_matches`.

    Arrays are converted to each variant's dtype, and the reference gets the converted floats as float64. A variant
    whose dtype cannot hold the values, such as i32 for fractions, is skipped.

    It returns the kernels that ran. It raises AssertionError if none could run, or with every variant that failed, and
    then also names any wrong element that was never written.
    """
    __tracebackhide__ = True
    if isinstance(name, Kernel):
        registry = Registry([name])
        name = name.name
    offered = (device.plans.registry_with(name) if registry is None else registry).variants(name)
    ran, failures, passed_over = [], [], []
    for declared in offered:
        # Variants share their buffers and scalars, but each may have constants of its own.
        kernel, flat = with_lists(declared, flattened(for_variant(declared, offered, arguments)))
        own = resolved(kernel, flat)
        arrays = {each: as_array(own[each.name], f"{name}: {each.name}") for each in kernel.buffers if each.name in own}
        sizes = _inferred(kernel, own, arrays)
        try:
            if variant not in (None, kernel.variant) or dtype not in (None, kernel.dtype):
                raise ArgumentError("another variant or dtype was asked for")
            if reason := unsupported_reason(kernel, device.info):
                raise ArgumentError(reason)
            given = dict(own)
            for buffer, array in arrays.items():
                given[buffer.name] = array if buffer.is_texture else converted(kernel, buffer, array)
        except ArgumentError as error:
            passed_over.append(f"{kernel.label}: {str(error).removeprefix(f'{name}: ')}")
            continue
        expected = expected_outputs(
            "check_kernel", kernel, reference, {**kernel.defaults, **sizes, **arguments, **given}
        )
        failures += _Trial(_checked(device), kernel, threads, given).failures(expected, rtol, atol)
        ran.append(declared)
    if not ran:
        raise AssertionError("\n".join([f"no variant of {name} could be run", *passed_over]))
    if failures:
        raise AssertionError("\n".join(failures))
    return ran


class _Trial:
    """One variant, with arguments of its own dtypes."""

    def __init__(self, device: Device, kernel: Kernel, threads: Any, given: dict[str, Any]) -> None:
        self.device, self.kernel, self.threads, self.given = device, kernel, threads, given
        self.buffers = {buffer.name: buffer for buffer in kernel.buffers}

    def failures(self, expected: Arrays, rtol: float | None, atol: float | None) -> list[str]:
        blanks = {
            name: self.blank(self.buffers[name], like) for name, like in expected.items() if name not in self.given
        }
        is_whole = self.threads is None or self.kernel.grid is None
        starts = {
            name: blank if self.buffers[name].overwrites and is_whole else np.zeros_like(blank)
            for name, blank in blanks.items()
        }
        try:
            with holding_promises():
                results = self.run(starts)
        except KernelFaultError as error:
            return [str(error)]
        failures = []
        for name, wanted in expected.items():
            got = results[name].reshape(wanted.shape) if results[name].size == wanted.size else results[name]
            if _mismatch(name, got, wanted, rtol, atol) and name in blanks and got.shape == wanted.shape:
                where = self.unwritten(name, got, starts, blanks[name]) & (_first_numbers(wanted) != 0)
                failures += [describe_unwritten(name, where)] * bool(where.any())
                if not got.dtype.names:  # so that the worst element is one that the kernel computed
                    wanted = np.where(where, got, wanted)
            failures += _mismatch(name, got, wanted, rtol, atol)
        return [f"{self.kernel.label}: {failure}" for failure in failures]

    def blank(self, buffer: Buffer, like: NDArray[Any]) -> NDArray[Any]:
        has_numbers = buffer.elements and not (buffer.types or like.dtype.names)
        if buffer.texture:
            dtype = DTYPES[buffer.texture.seen_as]
        elif has_numbers and not output_dtype(self.kernel, buffer).base.names:
            dtype = output_dtype(self.kernel, buffer).base
        else:
            dtype = dtype_for(self.kernel, buffer, like if buffer.elements or buffer.types else _narrowed(like))
        return poison(like.size * dtype.itemsize).view(dtype).reshape(like.shape)

    def run(self, outputs: Arrays) -> Arrays:
        values, device, kernel = self.given | outputs, self.device, self.kernel
        tensors = {
            name: uploaded(device, kernel, self.buffers[name], values[name]) for name in values if name in self.buffers
        }
        device.dispatch(kernel, self.threads, **values | tensors)
        return {name: tensor.numpy() for name, tensor in tensors.items() if self.buffers[name].writes}

    def unwritten(self, name: str, got: NDArray[Any], starts: Arrays, blank: NDArray[Any]) -> NDArray[np.bool_]:
        """An element that is still zero may have been given that value, so try poison as well."""
        if (_bits(got) == 0).any():
            with suppress(KernelFaultError):
                again = self.run(starts | {name: blank})[name].reshape(blank.shape)
                return np.asarray((_bits(got) == 0) & (_bits(again) == _bits(blank)))
        return np.zeros(got.shape, bool)


def _mismatch(name: str, got: NDArray[Any], wanted: NDArray[Any], rtol: float | None, atol: float | None) -> list[str]:
    try:
        assert_matches(got, wanted, name=name, rtol=rtol, atol=atol)
    except AssertionError as error:
        return [str(error)]
    return []


def _narrowed(wanted: NDArray[Any]) -> NDArray[Any]:
    """A reference computes in 64 bits, which says nothing of a buffer that has no type."""
    return np.empty(0, f"{wanted.dtype.kind}4") if wanted.itemsize == 8 and not wanted.dtype.names else wanted


def _checked(device: Device) -> Device:
    if not device.checked and device not in _checked_twins:
        _checked_twins[device] = Device(device.backend, device.info.index, checked=True)
    return _checked_twins.get(device, device)


def _inferred(kernel: Kernel, own: Mapping[str, Any], arrays: Mapping[Buffer, NDArray[Any]]) -> dict[str, Any]:
    """The sizes that `shape` attributes give, for the reference. Refuses a missing argument before that is called."""
    specs = {
        each: make_spec(array.shape + (1,) * _lacks_channels(each, array), dtype_for(kernel, each, array))
        for each, array in arrays.items()
        if each.shape is not None
    }
    sizes = inferred_sizes(kernel, specs)
    outputs = [each for each in kernel.buffers if each.writes]
    shaped = (kernel.arguments[name].name for each in outputs for name, _ in parse(each.shape or "").names)
    check_missing(kernel, [*own, *sizes, *shaped, *(each.name for each in outputs)])
    return sizes


def _lacks_channels(buffer: Buffer, array: NDArray[Any]) -> bool:
    return buffer.is_texture and array.ndim == (buffer.texture.dimensions if buffer.texture else 2)


def _first_numbers(array: NDArray[Any]) -> NDArray[Any]:
    """Of a struct, only its first field's first number counts, since its padding is never written."""
    while array.dtype.names:
        first: Any = (..., *[0] * array.dtype[0].ndim)
        array = array[array.dtype.names[0]][first]
    return array


def _bits(array: NDArray[Any]) -> Any:
    numbers = _first_numbers(array)
    return numbers.view(f"u{numbers.dtype.itemsize}")
