"""Checking a dispatch's arguments, and packing them into a step."""

import math
import numbers
import operator
import struct
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Program, Step
from hostrt.errors import ArgumentError, DeviceError, suggest
from hostrt.integers import ceil_div
from hostrt.registry import Buffer, Constant, Kernel, Registry, Scalar
from hostrt.registry.expression import Values, check_foldable, evaluate, parse
from hostrt.registry.kernel import ELEMENT_TYPES
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from hostrt.runtime.spec import CHANNELS_LAST, DTYPES, Shaped, TensorSpec, short_name

_SCALAR_TYPES = ("bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "f32", "f64")
_PACKING = {name: f"<{code}" for name, code in zip(_SCALAR_TYPES, "IbBhHiIqQefd", strict=True)}
_LARGEST_THREAD_ID = 2**32
# A step's work is the bytes that it declares, or this much for each workgroup if that is more.
_WORK_PER_GROUP = 1024


class Origin(NamedTuple):
    """What a step was made from."""

    kernel: Kernel
    specs: tuple[TensorSpec, ...]  # by binding
    nbytes: int  # read plus written


def choose_kernel(registry: Registry, name: str, info: DeviceInfo, arguments: Mapping[str, Any]) -> Kernel:
    """The variant of `name` for the tensors' dtype that has the highest priority and can run."""
    kernels = registry.variants(name)
    given = {key: short_name(value.dtype) for key, value in arguments.items() if isinstance(value, Shaped)}
    offered = sorted({kernel.dtype for kernel in kernels})
    if len(offered) == 1:
        return registry.find(name, target=info)
    fitting = {
        kernel.dtype
        for kernel in kernels
        if all(given[each.name] in each.types for each in kernel.buffers if each.types and each.name in given)
    }
    in_order = [given[buffer.name] for buffer in kernels[0].buffers if buffer.name in given]
    for dtype in (*in_order, "any", *(fitting if len(fitting) == 1 else ())):
        if dtype in fitting:
            return registry.find(name, dtype=dtype, target=info)
    got = ", ".join(f"{key} of dtype {ELEMENT_TYPES[dtype]}" for key, dtype in given.items()) or "no tensor"
    raise ArgumentError(f"{name}: it exists for dtype {', '.join(offered)}, got {got}")


def make_step(kernel: Kernel, threads: Any, arguments: Mapping[str, Any], info: DeviceInfo) -> Step | None:
    """Check all that does not depend on which tensors they are. Their slots follow their order in `arguments`.

    Gives None if there is nothing to run.
    """
    check_names(kernel, arguments)
    values: dict[str, Any] = dict(kernel.defaults)
    constants = b""
    for constant in kernel.constants:
        if constant.name in arguments:
            values[constant.name] = _convert(kernel, constant.name, constant.type, arguments[constant.name])
            _check_bounds(kernel, constant, values[constant.name])
        if constant.id is not None:
            constants += struct.pack(_PACKING[constant.type], values[constant.name])
    if reason := unsupported_reason(kernel, info, values):
        specialized = unsupported_reason(kernel, info) is None
        raise (ArgumentError if specialized else DeviceError)(
            f"{kernel.label} cannot run on this device and backend: {reason}"
        )
    push = _pack_push_constants(kernel, arguments, values)
    try:
        sizes = {
            each.name: _check_tensor(kernel, each, arguments[each.name], values)
            for each in kernel.buffers
            if _is_given(each, arguments)
        }
        groups = _groups(kernel, threads, values, info)
    except (ZeroDivisionError, ValueError) as error:
        if isinstance(error, ArgumentError):
            raise
        raise ArgumentError(f"{kernel.name}: its grid or buffer sizes are undefined ({error}) with {values}") from None
    bound, order = kernel.bound_buffers, [name for name, value in arguments.items() if isinstance(value, Shaped)]
    if not (bound and all(groups)):
        return None
    program = Program(kernel.spirv, len(bound), len(push), constants, required_subgroup_size(kernel, info))
    slots = tuple(order.index(buffer.name) for buffer in bound)
    written = tuple(slot for slot, buffer in zip(slots, bound, strict=True) if buffer.writes)
    nbytes = sum(sizes[buffer.name] * (buffer.reads + buffer.writes) for buffer in bound)
    origin = Origin(kernel, tuple(arguments[buffer.name].spec for buffer in bound), nbytes)
    return Step(program, push, groups, slots, written, max(nbytes, _WORK_PER_GROUP * math.prod(groups)), origin)


def with_scalars(step: Step, values: Mapping[str, float]) -> Step:
    push = bytearray(step.push)
    for scalar in step.origin.kernel.scalars:
        if scalar.name in values:
            struct.pack_into(_PACKING[scalar.type], push, scalar.offsets[0], values[scalar.name])
    return step._replace(push=bytes(push))


def check_aliases(kernel: Kernel, storages: Sequence[object]) -> None:
    """Refuse one storage at two bindings if either is written, since threads would race."""
    seen: dict[object, Buffer] = {}
    for buffer, storage in zip(kernel.bound_buffers, storages, strict=True):
        other = seen.setdefault(storage, buffer)
        if other is not buffer and (other.writes or buffer.writes):
            raise ArgumentError(
                f"{kernel.name}: {other.name} and {buffer.name} are the same tensor, and one is written; "
                "pass separate tensors"
            )


def _is_given(buffer: Buffer, arguments: Mapping[str, Any]) -> bool:
    return buffer.binding is not None or arguments.get(buffer.name) is not None


def check_names(kernel: Kernel, arguments: Collection[str]) -> None:
    """Refuse an unknown argument, or a missing one."""
    known = [each.name for group in (kernel.buffers, kernel.scalars, kernel.constants) for each in group]
    for name in arguments:
        if name not in known:
            hint = (
                " Pass threads by position: dispatch(kernel, threads, ...)."
                if name == "threads"
                else suggest(name, known)
            )
            raise ArgumentError(f"{kernel.name}: unknown argument {name!r}; it takes {', '.join(known)}.{hint}")
    required = [each.name for group in (kernel.bound_buffers, kernel.scalars) for each in group]
    if missing := [name for name in required if name not in arguments]:
        raise ArgumentError(f"{kernel.name}: missing argument {', '.join(missing)}")


def _pack_push_constants(kernel: Kernel, arguments: Mapping[str, Any], values: dict[str, Any]) -> bytes:
    push = bytearray(kernel.push_size)
    for buffer in kernel.bound_buffers:
        if buffer.offset is not None:
            starts = [each.offset for each in kernel.buffers] + [each.offsets[0] for each in kernel.scalars]
            room = (
                min(start for start in (*starts, kernel.push_size) if start and start > buffer.offset) - buffer.offset
            )
            struct.pack_into("<H" if room > 1 else "<B", push, buffer.offset, buffer.binding)
    for scalar in kernel.scalars:
        value, length = arguments[scalar.name], len(scalar.offsets)
        is_sequence = isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim == 1)
        if length > 1 and not (is_sequence and len(value) == length):
            raise ArgumentError(f"{kernel.name}: {scalar.name} must be {length} numbers, got {value!r}")
        parts = [_convert(kernel, scalar.name, scalar.type, part) for part in (value if length > 1 else [value])]
        for offset, part in zip(scalar.offsets, parts, strict=True):
            _check_bounds(kernel, scalar, part)
            struct.pack_into(_PACKING[scalar.type], push, offset, part)
        values[scalar.name] = parts if length > 1 else parts[0]
    return bytes(push)


def _check_bounds(kernel: Kernel, argument: Scalar | Constant, value: float) -> None:
    if argument.bounds is None or argument.bounds[0] <= value <= argument.bounds[1]:
        return
    if argument.type[0] == "f":
        with np.errstate(over="ignore"):
            rounded = np.array([value, *argument.bounds], DTYPES[argument.type])
        if rounded[0] in rounded[1:]:  # the kernel sees a bound itself
            return
    lowest, highest = argument.bounds
    raise ArgumentError(f"{kernel.name}: {argument.name} must be from {lowest} to {highest}, got {value!r}")


def _convert(kernel: Kernel, name: str, scalar_type: str, value: Any) -> int | float:
    """`value` as a Python number that fits `scalar_type`."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = value.item()
    if scalar_type[0] == "f":
        expected = f"a number in the range of {scalar_type}"
        try:
            if isinstance(value, numbers.Real) and struct.pack(_PACKING[scalar_type], float(value)):
                return float(value)
        except OverflowError:
            pass
    else:
        bits = 1 if scalar_type == "bool" else int(scalar_type[1:])
        lowest = -(2 ** (bits - 1)) if scalar_type[0] == "i" else 0
        highest = lowest + 2**bits - 1
        expected = (
            "a bool" if scalar_type == "bool" else f"an integer in the range of {scalar_type}, {lowest} to {highest}"
        )
        if isinstance(value, int) and lowest <= value <= highest:
            return int(value)
    raise ArgumentError(f"{kernel.name}: {name} must be {expected}, got {value!r}")


def _check_tensor(kernel: Kernel, buffer: Buffer, tensor: Any, values: Values) -> int:
    """Check a buffer argument, and give the bytes of it that the kernel declares it uses."""
    prefix = f"{kernel.name}: {buffer.name} must"
    if not isinstance(tensor, Shaped):
        raise ArgumentError(f"{prefix} be a Tensor, got {type(tensor).__name__}; dev.tensor(array) makes one")
    if buffer.types and short_name(tensor.dtype) not in buffer.types:
        expected = " or ".join(f"{ELEMENT_TYPES[name]} ({name})" for name in buffer.types)
        raise ArgumentError(f"{prefix} have dtype {expected}, got {tensor.dtype}")
    if tensor.layout == CHANNELS_LAST and (kernel.layout or "").lower() == "nchw":
        raise ArgumentError(
            f"{prefix} be contiguous NCHW, got channels_last; use dev.tensor(array, layout='contiguous')"
        )
    if tensor.spec.layout_inferred and kernel.layout is None and kernel.status != "internal":
        raise ArgumentError(
            f"{prefix} be contiguous, but it kept the channels_last order of a transposed array; "
            "give dev.tensor layout='contiguous', or layout='channels_last' if the kernel expects that"
        )
    needed = tensor.size if buffer.count is None else max(evaluate(buffer.count, values), 0)
    if tensor.size < needed:
        raise ArgumentError(
            f"{prefix} have at least {needed} elements ({buffer.count}), got {tensor.size}: it is too short"
        )
    return needed * tensor.dtype.itemsize


def _groups(kernel: Kernel, threads: Any, values: Values, info: DeviceInfo) -> tuple[int, int, int]:
    workgroup = [evaluate(axis, values) for axis in kernel.workgroup]
    if threads is not None:
        try:
            counts = tuple(map(operator.index, threads if isinstance(threads, tuple | list) else [threads]))
        except TypeError:
            counts = ()
    elif kernel.grid is not None:
        grid = parse(kernel.grid)
        if grid.folded:
            check_foldable(workgroup)
        threads = counts = grid(values)
    else:
        raise ArgumentError(
            f"{kernel.name}: it has no grid attribute, so pass the threads: dispatch(kernel, threads, ...)"
        )
    if not 1 <= len(counts) <= 3 or min(counts) < 0:
        raise ArgumentError(f"{kernel.name}: threads must be one to three integers, none negative, got {threads!r}")
    x, y, z = map(ceil_div, (*counts, 1, 1), workgroup)
    for axis, count, size, limit in zip("xyz", (x, y, z), workgroup, info.max_groups, strict=True):
        limit = min(limit, _LARGEST_THREAD_ID // size)
        if count > limit and x * y * z:
            raise ArgumentError(
                f"{kernel.name}: threads {threads} need {count} groups on axis {axis}, "
                f"and the device's limit is {limit}; "
                'spread them over more axes, as grid("fold(count)") does'
            )
    return x, y, z
