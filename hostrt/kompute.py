"""hostrt's kernels in a Kompute program of your own, on its `kp.Manager` and `kp.Tensor`s."""

import dataclasses
import math
import re
import struct
from bisect import bisect_left
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from hostrt.backends import check_driver, choose, list_devices
from hostrt.backends.kompute.extension import import_kp
from hostrt.backends.protocol import DeviceInfo, Program
from hostrt.backends.vulkan.pipelines import fitted
from hostrt.errors import ArgumentError, DeviceError
from hostrt.registry import Buffer, Kernel, Registry
from hostrt.registry.expression import parse
from hostrt.registry.kernel import POINTER
from hostrt.registry.layout import STRUCT
from hostrt.registry.needs import described
from hostrt.runtime import Tensor
from hostrt.runtime.binding import scalars
from hostrt.runtime.binding.dispatch import choose_kernel
from hostrt.runtime.binding.forms import with_lists
from hostrt.runtime.binding.names import flattened, resolved
from hostrt.runtime.dispatcher import Dispatcher
from hostrt.runtime.plan_cache import PlanCache
from hostrt.runtime.spec import Shaped, TensorSpec, make_spec
from hostrt.runtime.storage import storage_bytes

__all__ = ["algorithm"]

# kp reads zero groups as "one for each element", so an empty launch gets this SPIR-V of `void main() {}` instead.
_NOTHING = struct.pack(
    "<35I",
    *(0x07230203, 0x10000, 0, 5, 0),  # the header
    *(0x20011, 1, 0x3000E, 0, 1),  # Capability Shader, MemoryModel Logical GLSL450
    *(0x5000F, 5, 1, 0x6E69616D, 0, 0x60010, 1, 17, 1, 1, 1),  # EntryPoint GLCompute "main", LocalSize 1 1 1
    *(0x20013, 2, 0x30021, 3, 2),  # TypeVoid, TypeFunction
    *(0x50036, 2, 1, 0, 3, 0x200F8, 4, 0x100FD, 0x10038),  # Function, Label, Return, FunctionEnd
)


def algorithm(manager: Any, kernel: str | Kernel, threads: Any = None, /, **arguments: Any) -> Any:
    """A `kp.Algorithm` that runs a Kernel, or the built-in kernel of this name, on `kp.Tensor`s and scalars by name.

    The arguments are checked as by `Device.dispatch`, and no Device is opened. A size in a `shape` attribute may be
    left out where a tensor's length decides it.
    """
    kp = import_kp()
    if not isinstance(manager, kp.Manager):
        raise ArgumentError(f"algorithm: manager must be a kp.Manager, got {type(manager).__name__}")
    if not isinstance(kernel, str | Kernel):
        raise ArgumentError(f"algorithm: kernel must be a name or a Kernel, got {type(kernel).__name__}")
    try:  # the one call that raises on a destroyed Manager, where the others crash
        spare = manager.tensor_t(np.zeros(1, np.uint32), kp.TensorTypes.host)
    except RuntimeError as error:
        raise ArgumentError(f"algorithm: the manager was destroyed ({error})") from None
    info, owner = _offered(manager.get_device_properties()["device_name"]), Dispatcher()
    owner.info = info

    def stand_in(name: str, value: Any) -> Any:
        if isinstance(value, Shaped):
            raise ArgumentError(f"algorithm: {name} belongs to a hostrt Device, which a kp.Manager cannot use")
        if not isinstance(value, kp.Tensor):
            return value
        if not value.size():
            raise ArgumentError(f"algorithm: {name} was destroyed")
        spec = make_spec(value.size(), value.data().dtype)
        if storage_bytes(spec, info) != spec.nbytes:
            raise ArgumentError(f"algorithm: {name} must be a whole number of 32-bit words, got {spec.nbytes} bytes")
        return Tensor(owner, value, spec)

    threads, given = stand_in("threads", threads), flattened(arguments)
    if isinstance(threads, Tensor):
        raise ArgumentError("algorithm: threads must be integers, since Kompute has no indirect dispatch")
    if isinstance(kernel, str):
        flat = {name: stand_in(name, value) for name, value in given.items()}
        kernel = choose_kernel(Registry.builtin(), kernel, info, flat)
    kernel, spread = with_lists(kernel, given)
    _check_features(kernel, info)
    given = resolved(kernel, spread)
    given |= {each.name: stand_in(each.name, given[each.name]) for each in kernel.buffers if each.name in given}
    dispatch, plan, tensors = PlanCache(info, None).untuned().for_dispatch(kernel, threads, _with_shapes(kernel, given))
    owner.check_tensors(dispatch, tensors)
    roles = dict(enumerate(each.storage for each in tensors))
    program, push, groups, bound = Program(_NOTHING, 0, 0, b"", None), b"", (1, 1, 1), tuple(roles)
    for step in (each for each in plan.steps if all(each.groups)):  # one, unless the launch is empty
        program, push, groups, bound = step.program, step.push, step.groups, step.roles
        for role, data in step.extras.blocks if step.extras else ():  # a host tensor needs no sync
            roles[role] = manager.tensor_t(_words(data), kp.TensorTypes.host)
    spirv = fitted(program, info).spirv
    # kp copies uint32 arrays bit for bit, and its Algorithm keeps its tensors alive. It needs at least one.
    return manager.algorithm(
        [roles[each] for each in bound] or [spare], spirv, groups, _words(program.constants), _words(push)
    )


@cache
def _offered(name: str) -> DeviceInfo:
    """What a Manager has of this device: Vulkan 1.1 and no optional feature. kp itself tells few of the limits."""
    devices = list_devices()
    check_driver(info := choose([each for each in devices if each.name == name] or devices, name))
    return dataclasses.replace(
        info,
        spirv_version=(1, 3),
        capabilities=frozenset(
            each for each in info.capabilities if re.fullmatch(r"GroupNonUniform\w*(?<!EXT|KHR)", each)
        ),
        subgroup_sizes=info.subgroup_sizes if len(info.subgroup_sizes) == 1 else (),
        matrix_shapes=(),
    )


def _check_features(kernel: Kernel, info: DeviceInfo) -> None:
    """Before the arguments, since none could make up for these."""
    used = [each for each in kernel.buffers if each.required]
    needs = [f"a texture, {each.name}" for each in used if each.is_texture]
    needs += [f"a texel buffer, {each.name}" for each in used if each.texels]
    needs += [f"a pointer, {each.name} (bufferDeviceAddress)" for each in used if each.kind == POINTER]
    needs += [described([name]) for name in kernel.capabilities if name not in info.capabilities]
    if needs:
        raise DeviceError(
            f"{kernel.label} needs more than a kp.Manager enables: {'; '.join(needs)}. Run it on a hostrt.Device"
        )


def _with_shapes(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, with each flat tensor in the shape that its buffer declares."""
    shaped, pending = dict(given), dict[Buffer, TensorSpec]()
    for buffer in kernel.buffers:
        if isinstance(tensor := given.get(buffer.name), Tensor):
            pending[buffer] = _as_elements(kernel, buffer, tensor.spec)
        elif tensor is not None or buffer.required:
            got = type(tensor).__name__ if buffer.name in given else "none"
            raise ArgumentError(f"{kernel.name}: {buffer.name} must be a kp.Tensor, got {got}")
    values, _ = scalars.constant_values(kernel, given)
    for name, _ in (bare for buffer in pending for bare in parse(buffer.shape or "").bare if bare):
        if name not in given:  # a tensor's axis comes before a constant's default
            values.pop(name, None)
    for scalar in kernel.scalars:
        if scalar.name in given:
            scalars.add_value(kernel, scalar, given[scalar.name], values)
    while pending:
        buffer = min(pending, key=lambda each: len(_unknown(each, values)))
        spec, tensor = pending.pop(buffer), given[buffer.name]
        if buffer.shape is not None:
            spec = make_spec(_axes(kernel, buffer, spec.shape[0], values) + spec.shape[1:], spec.dtype)
        shaped[buffer.name] = Tensor(tensor.device, tensor.storage, spec)
    return shaped


def _as_elements(kernel: Kernel, buffer: Buffer, flat: TensorSpec) -> TensorSpec:
    """With an element on each place of its first axis. No dtype of kp's fits a struct of several types, so any does."""
    if buffer.elements is None:
        return flat
    element, stride = buffer.elements.item(), buffer.elements.strides[0]
    is_mixed = element.type == STRUCT and len({leaf.type for _, leaf in element.leaves()}) > 1
    if not is_mixed and (buffer.shape is None or stride <= flat.dtype.itemsize):
        return flat
    if flat.nbytes % stride or stride % flat.dtype.itemsize:
        raise ArgumentError(
            f"{kernel.name}: {buffer.name} has elements of {stride} bytes, padding included, got {flat.nbytes} bytes "
            f"of {flat.dtype}; lay the values out as kernel.dtype_of({buffer.name!r}) says"
        )
    count = flat.nbytes // stride
    if is_mixed:
        return make_spec(count, kernel.dtype_of(buffer.name))
    return make_spec((count, stride // flat.dtype.itemsize), flat.dtype)


def _axes(kernel: Kernel, buffer: Buffer, count: int, values: dict[str, Any]) -> tuple[int, ...]:
    """The shape of a buffer that has so many elements. `values` gains the size that this decides, if there is one."""
    shape, unknown, prefix = parse(buffer.shape or ""), _unknown(buffer, values), f"{kernel.name}: {buffer.name}"
    if unknown and (len(unknown) > 1 or (unknown[0], None) not in shape.bare):
        raise ArgumentError(
            f"{prefix} has shape ({buffer.shape}), and a kp.Tensor is flat, so pass {' and '.join(unknown)}"
        )
    try:
        for name in unknown:
            size = bisect_left(range(count), count, 1, key=lambda each: math.prod(shape({**values, unknown[0]: each})))
            argument = kernel.arguments[name]
            values |= dict.fromkeys((argument.name, *getattr(argument, "aliases", ())), size)
        axes = shape(values)
    except (ZeroDivisionError, ValueError) as error:
        raise ArgumentError(f"{prefix} has shape ({buffer.shape}), which is undefined ({error})") from None
    if math.prod(axes) != count or min(axes, default=0) < 0:
        known = {name: values[name] for name, _ in shape.names if name not in unknown}
        raise ArgumentError(
            f"{prefix} must have shape ({buffer.shape}){f' with {known}' * bool(known)}, got {count} elements"
        )
    return axes


def _unknown(buffer: Buffer, values: Mapping[str, Any]) -> list[str]:
    return list(dict.fromkeys(name for name, _ in parse(buffer.shape or "").names if name not in values))


def _words(data: bytes) -> Any:
    return np.frombuffer(data + bytes(-len(data) % 4), np.uint32)
