"""Joining reflection and the lowered SPIR-V into a kernel record."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import PurePosixPath

from hostrt.compiler import lowering, portability
from hostrt.compiler.problem import KernelError
from hostrt.compiler.push_flow import PushFlow
from hostrt.compiler.reflection import Interface, Parameter, read_interface, scalar_bytes
from hostrt.compiler.slang import Output
from hostrt.compiler.specialization import Specialization
from hostrt.errors import suggest
from hostrt.integers import ceil_div
from hostrt.registry import expression
from hostrt.registry.kernel import ANY_DTYPE, ELEMENT_TYPES, SHORT_TYPES, STATUSES, Buffer, Kernel, Scalar
from hostrt.spirv.module import Module

SLOT_SUFFIX = "_index"


def make_kernel(output: Output, source: str, entry_point: str) -> Kernel:
    """Lower one compiled entry point and describe it. Raises KernelError."""
    module = Module(output.spirv)
    flow = PushFlow(module)
    interface = read_interface(output.reflection, module.name(flow.block) if flow.block else None)
    if flow.block:
        interface.fields = _placed(interface.fields, flow.offsets())
    attributes = interface.attributes
    dtype = _short(str(attributes.get("dtype", ANY_DTYPE)))
    buffers, scalars = _lower_arguments(module, flow, interface, dtype)
    specialization = Specialization(module, interface.constants, _passable_constants(interface))
    bounds = {each.name: _bounds(each) for each in interface.constants}
    workgroup = [*map(specialization.expression, portability.workgroup_ids(module))] or map(str, interface.workgroup)
    shared_bytes = specialization.shared_bytes()
    portability.make_portable(module)
    push_end = max((field.offsets[-1] + scalar_bytes(field.type) for field in interface.fields), default=0)
    kernel = Kernel(
        name=str(attributes.get("kernel_name", PurePosixPath(source).stem if entry_point == "main" else entry_point)),
        domain=str(attributes.get("domain", "user")),
        variant=str(attributes.get("variant", "generic")),
        dtype=dtype,
        status=str(attributes.get("status", "experimental")),
        priority=_priority(attributes.get("priority", 0)),
        layout=attributes.get("layout"),
        tune_family=attributes.get("tune_family"),
        source=source,
        entry_point=entry_point,
        buffers=tuple(buffers),
        scalars=tuple(scalars),
        constants=tuple(replace(each, bounds=bounds[each.name]) for each in specialization.constants),
        push_size=4 * ceil_div(push_end, 4),
        grid=attributes.get("grid"),
        workgroup=tuple(workgroup),
        shared_bytes=shared_bytes,
        requires=_terms(attributes.get("requires", "")),
        capabilities=portability.capabilities(module),
        spirv=bytes(module),
    )
    _check(kernel)
    return kernel


def _terms(attribute: object) -> tuple[str, ...]:
    return tuple(filter(None, str(attribute).replace(" ", "").split(",")))


def _short(element_type: str) -> str:
    return SHORT_TYPES.get(element_type, element_type)


def _passable_constants(interface: Interface) -> Collection[str]:
    """The specialization constants that are arguments."""
    declared = [each.name for each in interface.constants]
    if "constants" not in interface.attributes:
        return declared
    names = _terms(interface.attributes["constants"])
    for name in names:
        if name not in declared:
            raise KernelError(f"{name!r} is not a specialization constant.{suggest(name, declared)}", near="constants")
    return names


def _placed(fields: list[Parameter], offsets: list[int]) -> list[Parameter]:
    """The fields at the offsets that the SPIR-V gives them, since reflection overlooks `vk::offset`."""
    if len(offsets) != sum(len(field.offsets) for field in fields):
        raise KernelError("cannot lay out the push constants; use scalars, vectors, arrays and structs")
    remaining = iter(offsets)
    return [replace(field, offsets=tuple(islice(remaining, len(field.offsets)))) for field in fields]


def _lower_arguments(
    module: Module, flow: PushFlow, interface: Interface, dtype: str
) -> tuple[list[Buffer], list[Scalar]]:
    usages = lowering.split_buffers(module, flow)
    read_offsets = flow.read_offsets()
    buffers: list[Buffer] = []
    scalars: list[Scalar] = []

    def add_buffer(parameter: Parameter, resource: lowering.Resource, implied_types: str) -> None:
        usage, binding = usages.pop(resource, lowering.Usage()), None
        if usage.variables:
            binding = sum(buffer.binding is not None for buffer in buffers)
            lowering.bind(module, usage, binding)
        types, count = parameter.buffer or (implied_types, "")
        offset = resource if isinstance(resource, int) else None
        name = parameter.name if offset is None else parameter.name.removesuffix(SLOT_SUFFIX) or parameter.name
        if offset is None and binding is None:
            count = ""  # it may belong to another entry point, with other scalars
        accepted = _element_types(types, dtype)
        buffers.append(Buffer(name, binding, offset, usage.reads, usage.writes, accepted, count or None))

    for field in _with_slots_apart(interface.fields, set(usages), read_offsets):
        offset = field.offsets[0]
        looks_like_slot = field.buffer or (field.type == "u32" and field.name.endswith(SLOT_SUFFIX))
        if offset in usages or (looks_like_slot and len(field.offsets) == 1 and offset not in read_offsets):
            add_buffer(field, offset, "")
        else:
            scalars.append(Scalar(field.name, field.type, field.offsets, _bounds(field)))
    for variable_name, parameter in interface.buffers.items():
        add_buffer(parameter, variable_name, parameter.type)
    for resource in usages:
        name = str(resource).removesuffix(".counter")
        raise KernelError(f"cannot bind {name!r}: only structured and byte-address buffers can be bound", near=name)
    return buffers, scalars


def _with_slots_apart(fields: list[Parameter], slots: set[lowering.Resource], read: set[int]) -> Iterator[Parameter]:
    """Turn a vector or array that holds slots into one field per component: `name_0`, `name_1`."""
    for field in fields:
        if len(field.offsets) == 1 or slots.isdisjoint(field.offsets):
            yield field
        else:
            for index, offset in enumerate(field.offsets):
                suffix = SLOT_SUFFIX if offset in slots or offset not in read else ""
                yield replace(field, name=f"{field.name.removesuffix(SLOT_SUFFIX)}_{index}{suffix}", offsets=(offset,))


def _element_types(text: str, dtype: str) -> tuple[str, ...]:
    types = [dtype if name == "dtype" else _short(name) for name in text.replace(" ", "").split("|") if name]
    for name in types:
        if name not in (*ELEMENT_TYPES, ANY_DTYPE):
            known = ", ".join([*ELEMENT_TYPES, ANY_DTYPE, "dtype"])
            raise KernelError(
                f"unknown element type {name!r} in a buffer attribute; there are {known}", near=f'"{text}"'
            )
    return () if ANY_DTYPE in types else tuple(types)


def _bounds(field: Parameter) -> tuple[float, float] | None:
    if field.bounds is None:
        return None
    with suppress(ValueError, OverflowError):
        lowest, highest = (int(text) if text.lstrip("-").isdecimal() else float(text) for text in field.bounds)
        if math.isfinite(lowest) and math.isfinite(highest) and lowest <= highest:
            return lowest, highest
    raise KernelError(
        f"the bounds of {field.name!r} must be two finite numbers, the lowest first, not {field.bounds}",
        near=f'"{field.bounds[0]}"',
    )


def _priority(value: object) -> int:
    if not isinstance(value, int):
        raise KernelError(f"priority must be an integer, not {value!r}", near="priority")
    return value


def _check(kernel: Kernel) -> None:
    if kernel.status not in STATUSES:
        raise KernelError(
            f"unknown status {kernel.status!r}; use one of {', '.join(STATUSES)}", near=f'"{kernel.status}"'
        )
    if not (kernel.name and kernel.variant and kernel.dtype):
        raise KernelError("kernel_name, variant and dtype cannot be empty", near='""')
    names = [each.name for group in (kernel.buffers, kernel.scalars, kernel.constants) for each in group]
    for name, count in Counter(names).items():
        if count > 1:
            raise KernelError(f"two arguments are both passed as {name!r}; rename one", near=name)
    try:
        for size in (*kernel.workgroup, kernel.shared_bytes):
            expression.evaluate(size, kernel.defaults)
    except (ZeroDivisionError, ValueError) as error:
        raise KernelError(f"cannot work out the workgroup's size and shared memory: {error}") from None
    if kernel.grid is not None:
        _check_expression(kernel, "grid", kernel.grid, most_terms=3)
    for buffer in kernel.buffers:
        if buffer.count is not None:
            _check_expression(kernel, "buffer", buffer.count, most_terms=1)


def _check_expression(kernel: Kernel, attribute: str, text: str, most_terms: int) -> None:
    lengths = {scalar.name: len(scalar.offsets) for scalar in kernel.scalars if scalar.type[0] != "f"}
    lengths |= {each.name: 1 for each in kernel.constants if each.id is not None and each.type != "f32"}
    try:
        parsed = expression.parse(str(text))
        if len(parsed.terms) + parsed.folded > most_terms:
            raise expression.ExpressionError(f"it may have at most {most_terms} comma-separated terms")
        for name, component in sorted(parsed.names, key=str):
            if any(each.name == name and each.id is None for each in kernel.constants):
                raise expression.ExpressionError(f"the kernel never reads the constant {name!r}, so it has no value")
            if name not in lengths:
                raise expression.ExpressionError(
                    f"{name!r} is not an integer argument of the kernel.{suggest(name, lengths)}"
                )
            if (component is None) != (lengths[name] == 1) or (component or 0) >= lengths[name]:
                raise expression.ExpressionError(f"{name!r} has {lengths[name]} components")
        if parsed.folded:
            expression.check_foldable([expression.evaluate(axis, kernel.defaults) for axis in kernel.workgroup])
    except expression.ExpressionError as error:
        raise KernelError(f"bad {attribute} expression {text!r}: {error}", near=f'"{text}"') from None
