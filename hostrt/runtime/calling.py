"""Running a kernel on a Device: tensors that overlap or are views, and host arrays as arguments."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Kernel
from hostrt.registry.layout import STRUCT
from hostrt.runtime.dispatch import Dispatch, choose_kernel
from hostrt.runtime.elements import dtype_for
from hostrt.runtime.plan import Slot
from hostrt.runtime.spec import (
    CONTIGUOUS,
    Shaped,
    as_array,
    cast_to,
    is_float,
    laid_out,
    make_spec,
    short_name,
    unpadded,
)
from hostrt.runtime.storage import Storage
from hostrt.runtime.views import on_views, overlap
from hostrt.texture_formats import default_format


def run_with_care(device: Any, plan: Dispatch, tensors: Sequence[Any], *, warns: bool = True) -> list[Storage]:
    """Run a dispatch that has warnings, or whose tensors are not plainly apart. Gives the storages of its slots."""
    check_tensors(device, plan, tensors)
    for warning in plan.warnings if warns else ():
        warnings.warn(warning, stacklevel=3)
    storages = [tensor.storage for tensor in tensors]
    has_views = any(tensor.offset is not None for tensor in tensors)
    device.queue.run(on_views(device.plans, plan, tensors) if has_views else plan, storages)
    return storages


def check_tensors(device: Any, plan: Dispatch, tensors: Sequence[Any]) -> None:
    kernel, names = plan.kernel.name, {use.slot: use.name for use in plan.uses}
    for slot, tensor in enumerate(tensors):
        if tensor.device is not device:
            raise ArgumentError(
                f"{kernel}: {names.get(slot, 'every tensor')} must be on this Device, "
                f"got a tensor of another device, {tensor.device!r}"
            )
    for first, second in combinations(plan.uses, 2):
        one, other = tensors[first.slot], tensors[second.slot]
        if (first.writes or second.writes) and (one is other or overlap(one, other)):
            how = "are the same tensor" if (one.offset, one.nbytes) == (other.offset, other.nbytes) else "overlap"
            raise ArgumentError(
                f"{kernel}: {first.name} and {second.name} {how}, and one is written; pass separate tensors"
            )


def upload_arrays(device: Any, kernel: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A Tensor or Texture for each buffer that is on the host, in the types of the variant that suits them."""
    registry = device.plans.registry_with(kernel) if isinstance(kernel, str) else None
    first = registry.variants(kernel)[0] if registry else kernel
    if not isinstance(first, Kernel):
        return {}
    arrays = {
        name: _host_array(first, name, value)
        for name, value in arguments.items()
        if isinstance(first.arguments.get(name), Buffer) and not isinstance(value, Shaped | None)
    }
    if registry and arrays:
        offered = {each.dtype for each in registry.variants(kernel)}
        slots = {
            name: Slot(0, make_spec((), _offered(array, offered)))
            for name, array in arrays.items()
            if short_name(array.dtype)
        }
        kernel = choose_kernel(registry, kernel, device.info, {**arguments, **slots})
    tensors = {}
    for name, array in arrays.items():
        buffer = kernel.arguments.get(name, first.arguments[name])
        if buffer.writes and not (isinstance(arguments[name], np.ndarray) and array.flags.writeable):
            raise ArgumentError(
                f"{first.name}: {name} is written, so it must be a Tensor, or a NumPy array that can be changed in "
                f"place, got {'a read-only array' if array is arguments[name] else type(arguments[name]).__name__}"
            )
        if buffer.writes and (
            other := next((key for key in arrays if key != name and np.shares_memory(arrays[key], array)), None)
        ):
            raise ArgumentError(f"{first.name}: {name} and {other} overlap, and one is written; pass separate arrays")
        tensors[name] = uploaded(device, kernel, buffer, array)
    return tensors


def download_arrays(kernel: Kernel, arguments: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    """Bring the arrays that the kernel wrote up to date."""
    updates = []
    for name, tensor in tensors.items():
        buffer = kernel.arguments[name]
        if isinstance(buffer, Buffer) and buffer.writes:
            updates += _updates(f"{kernel.name}: the values that it wrote to {name}", arguments[name], tensor.numpy())
    for array, values in updates:
        array[...] = values


def _updates(what: str, array: NDArray[Any], result: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    if array.dtype.names:
        return [each for name in array.dtype.names for each in _updates(what, array[name], result[name])]
    result = unpadded(result, array)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = result.astype(array.dtype)
    if not is_float(array.dtype) and not np.array_equal(cast, result):
        raise ArgumentError(f"{what} do not fit its {array.dtype}, so it is left as it was; pass {result.dtype}")
    return [(array, cast)]


def _host_array(kernel: Kernel, name: str, value: Any) -> NDArray[Any]:
    """A list has a tuple for each struct."""
    buffer = kernel.arguments[name]
    if isinstance(buffer, Buffer) and buffer.elements and buffer.elements.type == STRUCT and isinstance(value, list):
        if all(isinstance(each, tuple) for each in value):
            return laid_out(value, kernel.dtype_of(name))
        if len({leaf.type for _, leaf in buffer.elements.item().leaves()}) > 1:
            raise ArgumentError(f"{kernel.name}: {name} holds structs, so a list for it must have a tuple for each")
    return as_array(value, f"{kernel.name}: {name}")


def uploaded(device: Any, kernel: Kernel, buffer: Buffer, array: NDArray[Any]) -> Any:
    """A host array as what a kernel takes for `buffer`. Only floats may be rounded."""
    if buffer.is_texture:
        use = buffer.texture
        array = array[..., None] if use and use.dimensions == array.ndim else array
        # Unsigned bytes would be normalized by default, which a kernel of integers cannot take.
        is_unsigned = use and use.seen_as == "u32" and array.dtype.kind in "iu" and array.ndim > 2
        name = default_format(f"u{min(8 * array.itemsize, 32)}", array.shape[-1], "u32") if is_unsigned else None
        return device.texture(array, name)
    return device.tensor(converted(kernel, buffer, array), layout=CONTIGUOUS)


def converted(kernel: Kernel, buffer: Buffer, array: NDArray[Any], *, floats_as_bits: bool = False) -> NDArray[Any]:
    dtype = dtype_for(kernel, buffer, array, floats_as_bits=floats_as_bits)
    if dtype == array.dtype or not (array.dtype.names or short_name(array.dtype)):
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = cast_to(array, dtype)
    if not (dtype.names or (is_float(array.dtype) and is_float(dtype)) or np.array_equal(cast, array)):
        raise ArgumentError(f"{kernel.name}: the {array.dtype} values of {buffer.name} do not fit {dtype}")
    return cast


def _offered(array: NDArray[Any], offered: set[str]) -> str:
    """NumPy's 64-bit defaults pick the variant for 32 bits, unless there is one for them."""
    short = short_name(array.dtype)
    return f"{short[0]}32" if short in ("f64", "i64") and short not in offered else short
