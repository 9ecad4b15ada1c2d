"""Host arrays as a kernel's arguments: converting them by value, and changing them in place."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError, type_name
from hostrt.registry import Buffer, Kernel
from hostrt.registry.layout import STRUCT
from hostrt.runtime.binding.dispatch import choose_kernel
from hostrt.runtime.binding.elements import dtype_for
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.binding.names import flattened
from hostrt.runtime.host_arrays import as_array, cast_to, fits, laid_out, unpadded
from hostrt.runtime.plan import Role
from hostrt.runtime.spec import CONTIGUOUS, Shaped, is_float, make_spec, short_name
from hostrt.runtime.storage import refuse_too_large
from hostrt.texture_formats import default_format


def upload_arrays(device: Any, kernel: Any, arguments: Mapping[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """A Tensor or Texture for each buffer that is on the host, in the types of the variant that suits them.

    Before those come the arguments, flattened, with each list of such buffers taken apart.
    """
    registry, arguments = device.plans.registry_with(kernel) if isinstance(kernel, str) else None, flattened(arguments)
    first = registry.variants(kernel)[0] if registry else kernel
    if not isinstance(first, Kernel):
        return arguments, {}
    first, arguments = with_lists(first, arguments)
    arrays = {
        name: host_array(first, name, value, device.info)
        for name, value in arguments.items()
        if isinstance(first.arguments.get(name), Buffer) and not isinstance(value, Shaped | None)
    }
    kernel = with_lists(variant_for(device, kernel, arguments, arrays), arguments)[0] if arrays and registry else first
    tensors = {}
    for name, array in arrays.items():
        buffer = kernel.arguments.get(name, first.arguments[name])
        if buffer.writes:
            check_in_place(first.name, name, arguments[name], [item for item in arrays.items() if item[0] != name])
        if isinstance(arguments[name], list | tuple) and array.dtype == bool and buffer.elements:
            array = array.astype(np.int64)  # a list has no bytes that could be meant
        tensors[name] = uploaded(device, kernel, buffer, array)
    return arguments, tensors


def check_in_place(caller: str, name: str, value: Any, others: Iterable[tuple[str, Any]]) -> None:
    """Refuse host data that cannot take a kernel's writes, or that shares memory with one of the other arguments."""
    if not (isinstance(value, np.ndarray) and value.flags.writeable):
        got = "a read-only array" if isinstance(value, np.ndarray) else type_name(value)
        raise ArgumentError(
            f"{caller}: {name} is written, so it must be a Tensor, or a NumPy array that can be changed in place, "
            f"got {got}{'; its .numpy() gives such an array' * hasattr(value, 'detach')}"
        )
    for other, array in others:
        if isinstance(array, np.ndarray) and np.shares_memory(value, array):
            raise ArgumentError(f"{caller}: {name} and {other} overlap, and one is written; pass separate arrays")


def variant_for(device: Any, kernel: str | Kernel, arguments: Mapping[str, Any], arrays: Mapping[str, Any]) -> Kernel:
    """The kernel of a name whose types suit the `arrays` among its arguments."""
    if isinstance(kernel, Kernel):
        return kernel
    registry = device.plans.registry_with(kernel)
    offered = {each.dtype for each in registry.variants(kernel)}
    roles = {
        name: Role(0, make_spec((), _offered(each, offered))) for name, each in arrays.items() if short_name(each.dtype)
    }
    return choose_kernel(registry, kernel, device.info, {**arguments, **roles})


def download_arrays(name: str, written: Iterable[tuple[str, NDArray[Any], Any, bool]]) -> None:
    """Bring arrays up to date, all or none. An element that was left alone keeps all its digits.

    Each comes with its name, its tensor, and whether that was uploaded with marks.
    """
    updates = []
    for argument, whole, tensor, is_marked in written:
        for array, result in _fields(whole, tensor.numpy()):
            sent = _rounded(array, result.dtype)
            is_written = _bits(result) != _bits(_marked(array, sent) if is_marked else sent)
            if not fits(result[is_written], array.dtype):
                raise ArgumentError(
                    f"{name}: the values that it wrote to {argument} do not fit its {array.dtype}, "
                    f"so it is left as it was; pass {result.dtype}"
                )
            updates.append((array, _rounded(result, array.dtype), is_written))
    for array, values, is_written in updates:
        np.copyto(array, values, where=is_written)


def _fields(array: NDArray[Any], laid: NDArray[Any]) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """Matching views of the numbers of a host array, and of that array as a kernel has it."""
    if array.dtype.names:
        return [each for name in array.dtype.names for each in _fields(array[name], laid[name])]
    return [(array, unpadded(laid, array))]


def _rounded(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore", over="ignore"):
        return array.astype(dtype)


def _marked(array: NDArray[Any], sent: NDArray[Any]) -> NDArray[Any]:
    """With a rare NaN for each value that was rounded, since a kernel may write just what that was rounded to."""
    if not is_float(sent.dtype):
        return sent
    marked = np.array(sent)
    _bits(marked)[(_rounded(sent, array.dtype) != array) & (sent == sent)] = (1 << 8 * sent.itemsize) - 3
    return marked


def _bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")


def host_array(kernel: Kernel, name: str, value: Any, info: DeviceInfo) -> NDArray[Any]:
    """A list has a tuple for each struct."""
    if type(value) is tuple and not value:
        raise ArgumentError(
            f"{kernel.name}: {name} is (), which is what a kernel returns when it is given all its outputs"
        )
    if not isinstance(value, np.ndarray):
        refuse_too_large(value, np.uint8, info)
    buffer = kernel.arguments[name]
    if isinstance(buffer, Buffer) and buffer.elements and buffer.elements.type == STRUCT and isinstance(value, list):
        if all(isinstance(each, tuple) for each in value):
            return laid_out(value, kernel.dtype_of(name), f"{kernel.name}: {name}")
        if len({leaf.type for _, leaf in buffer.elements.item().leaves()}) > 1:
            raise ArgumentError(f"{kernel.name}: {name} holds structs, so a list for it must have a tuple for each")
    array = as_array(value, what := f"{kernel.name}: {name}")
    if not (array.dtype.names or short_name(array.dtype)):
        raise ArgumentError(f"{what} must hold real numbers of at most 64 bits, got the dtype {array.dtype}")
    is_raw = isinstance(value, bytes | bytearray)
    if is_raw and isinstance(buffer, Buffer) and (dtype := dtype_for(kernel, buffer, array)) != array.dtype:
        raise ArgumentError(f"{what} holds {dtype}, got bytes; say what they stand for with np.frombuffer(data, dtype)")
    return array


def uploaded(device: Any, kernel: Kernel, buffer: Buffer, array: NDArray[Any]) -> Any:
    """A host array as what a kernel takes for `buffer`. Only floats may be rounded."""
    if buffer.is_texture:
        use = buffer.texture
        array = array[..., None] if use and use.dimensions == array.ndim else array
        # Unsigned bytes would be normalized by default, which a kernel of integers cannot take.
        is_unsigned = use and use.seen_as == "u32" and array.dtype.kind in "iu" and array.ndim > use.dimensions
        name = default_format(f"u{min(8 * array.itemsize, 32)}", array.shape[-1], "u32") if is_unsigned else None
        name = use.format if use and "64" in use.seen_as else name
        return device.texture(array, name, kind=use and use.kind)
    refuse_too_large(array, dtype_for(kernel, buffer, array), device.info)
    cast = converted(kernel, buffer, array)
    if buffer.writes and not buffer.reads and cast is not array:
        for own, sent in _fields(array, cast):
            sent[...] = _marked(own, sent)
    return device.tensor(cast, layout=CONTIGUOUS)


def converted(kernel: Kernel, buffer: Buffer, array: NDArray[Any]) -> NDArray[Any]:
    dtype = dtype_for(kernel, buffer, array)
    if dtype == array.dtype or not (array.dtype.names or short_name(array.dtype)):
        return array
    return cast_to(array, dtype, f"{kernel.name}: {buffer.name}")


def _offered(array: NDArray[Any], offered: set[str]) -> str:
    """NumPy's 64-bit defaults pick the variant for 32 bits, unless there is one for them."""
    short = short_name(array.dtype)
    return f"{short[0]}32" if short in ("f64", "i64") and short not in offered else short
