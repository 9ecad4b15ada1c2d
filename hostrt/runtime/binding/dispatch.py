"""The plan of one dispatch: its kernel's step, with any steps that must come before and after it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hostrt.backends.protocol import DeviceInfo, Extras
from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Kernel, Registry
from hostrt.registry.kernel import POINTER
from hostrt.runtime.binding.aliasing import ALIASED, Use
from hostrt.runtime.binding.elements import needs_repacking
from hostrt.runtime.binding.forms import with_lists, with_nulls
from hostrt.runtime.binding.launch import Launch
from hostrt.runtime.binding.names import check_missing, resolved
from hostrt.runtime.binding.resources import check_resource, exact_ranges, inferred_sizes, needs_packing, output_spec
from hostrt.runtime.binding.tables import table_roles
from hostrt.runtime.copies import Place, add_copy, add_repacking
from hostrt.runtime.debug.reports import reporting
from hostrt.runtime.plan import Builder, Plan, Role, builtin
from hostrt.runtime.spec import CONTIGUOUS, Shaped, short_name


@dataclass(frozen=True, slots=True)
class Dispatch:
    """A call that has passed its checks. The outputs of its plan are a Role for each buffer that was left out."""

    kernel: Kernel
    launch: Launch = field(compare=False)
    uses: list[Use]
    plan: Plan = field(compare=False)  # so calls that differ only in numbers are equal


class NotPackedError(ArgumentError):
    """Some tensors are not in the order that a kernel reads. A Device then runs it on copies of them."""

    def __init__(self, kernel: Kernel, inputs: Mapping[Buffer, Role], aliased: Collection[str]) -> None:
        self.kernel = kernel
        self.names = {role.number: buffer.name for buffer, role in inputs.items() if needs_packing(kernel, role.spec)}
        self.uses = _uses(inputs, aliased, self.names)
        super().__init__(f"{kernel.name}: {', '.join(self.names.values())} must be contiguous here; pass its .copy()")


def choose_kernel(registry: Registry, name: str, info: DeviceInfo, arguments: Mapping[str, Any]) -> Kernel:
    """The variant of `name` for the tensors' dtype that has the highest priority and can run."""
    kernels = registry.variants(name)
    offered = sorted({kernel.dtype for kernel in kernels})
    if len(offered) == 1:
        return registry.find(name, target=info)
    kernels = [with_lists(kernel, arguments)[0] for kernel in kernels]
    tensors = {key: value for key, value in arguments.items() if isinstance(value, Shaped)}
    given = {
        getattr(kernels[0].arguments.get(key), "name", key): short_name(each.dtype) for key, each in tensors.items()
    }
    fitting = {
        kernel.dtype
        for kernel in kernels
        if all(given[each.name] in each.types for each in kernel.buffers if each.types and each.name in given)
    }
    in_order = [given[buffer.name] for buffer in kernels[0].buffers if buffer.name in given]
    for dtype in (*in_order, "any", *(fitting if len(fitting) == 1 else ())):
        if dtype in fitting:
            return registry.find(name, dtype=dtype, target=info)
    got = ", ".join(f"{key} of dtype {value.dtype}" for key, value in tensors.items()) or "no tensor"
    raise ArgumentError(f"{name}: it exists for dtype {', '.join(offered)}, got {got}")


def plan_dispatch(
    plan: Builder, kernel: Kernel, threads: Any, arguments: Mapping[str, Any], *, allocates: bool
) -> Dispatch:
    """Check all that does not depend on which tensors they are, for which `arguments` and `threads` hold Roles.

    If it `allocates`, the written buffers that are not among the arguments are its outputs.
    """
    kernel, arguments = with_lists(kernel, arguments)
    aliased = {getattr(kernel.arguments.get(name), "name", name) for name, _ in arguments.get(ALIASED, ())}
    given = resolved(kernel, {name: value for name, value in arguments.items() if name != ALIASED})
    kernel = with_nulls(kernel, given, allocates=allocates)
    optional = {each.name for each in kernel.buffers if not each.required or (allocates and each.writes)}
    given = {name: value for name, value in given.items() if value is not None or name not in optional}
    inputs = {buffer: given[buffer.name] for buffer in kernel.buffers if buffer.name in given}
    for buffer, value in inputs.items():
        check_resource(kernel, buffer, value, plan.info)
    if any(needs_packing(kernel, role.spec) for role in inputs.values()):
        raise NotPackedError(kernel, inputs, aliased)
    tables = table_roles(plan, kernel)
    given = inferred_sizes(kernel, {buffer: role.spec for buffer, role in (inputs | tables).items()}) | given
    left_out = [buffer for buffer in kernel.buffers if allocates and buffer.writes and buffer not in inputs]
    check_missing(kernel, {*given, *(buffer.name for buffer in (*left_out, *tables))})
    groups = plan.empty(3, np.uint32) if isinstance(threads, Shaped) else None
    launch = Launch(kernel, groups or threads, given, plan.info)
    if groups:
        _size_launch(plan, launch, threads, groups)
    with launch.sizing():
        outputs = {buffer: plan.allocate(output_spec(kernel, buffer, launch.values, plan.info)) for buffer in left_out}
    # `[overwrites]` speaks of the kernel's own grid.
    is_whole = (
        not launch.has_varying_size and not groups and (threads is None or (kernel.grid is None and launch.has_threads))
    )
    for buffer, role in outputs.items():
        check_resource(kernel, buffer, role, plan.info)
        if not (buffer.overwrites and is_whole):
            plan.clear(role)
    tensors: dict[Buffer, Role] = inputs | tables | outputs
    roles = {buffer.name: _stand_in(plan, buffer, role) for buffer, role in tensors.items() if buffer.required}
    if aliased:
        roles |= _shared_stand_ins(kernel, {each: role for each, role in inputs.items() if each.required}, roles)
    staged = {buffer: role for buffer, role in tensors.items() if roles.get(buffer.name, role) is not role}
    specs = {buffer: role.spec for buffer, role in tensors.items()}
    if step := launch.step(specs, roles, lambda nbytes: plan.empty(nbytes, np.uint8).number, is_aliased=bool(aliased)):
        for buffer, role in staged.items():
            _stage(plan, buffer, role, roles[buffer.name], inward=True)
        if ranges := exact_ranges(kernel, step.origin.specs):
            step = step._replace(extras=(step.extras or Extras())._replace(ranges=tuple(ranges)))
        plan.steps.append(step)
        for buffer, role in staged.items():
            if buffer.writes:
                _stage(plan, buffer, role, roles[buffer.name], inward=False)
    uses = _uses(inputs, aliased, {role.number for role in staged.values()})
    return Dispatch(kernel, launch, uses, Plan(plan.steps, plan.info, plan.allocated, tuple(outputs.values())))


def _uses(inputs: Mapping[Buffer, Role], aliased: Collection[str], copied: Collection[int]) -> list[Use]:
    return [
        Use(role.number, buffer.name, buffer.writes, buffer.name in aliased, role.number in copied)
        for buffer, role in inputs.items()
        if buffer.required
    ]


def _size_launch(plan: Builder, launch: Launch, threads: Role, groups: Role) -> None:
    if threads.dtype != np.uint32 or not 1 <= threads.size <= 3 or threads.layout != CONTIGUOUS:
        raise ArgumentError(
            f"{launch.kernel.name}: threads on the device must be a contiguous Tensor of one to three uint32 counts, "
            f"got {threads.dtype} of shape {threads.shape}"
        )
    limits = {"axes": threads.size, "workgroup": launch.workgroup, "max_groups": launch.max_groups}
    most = tuple(count * size for count, size in zip(launch.max_groups, launch.workgroup, strict=True))
    report = reporting(
        plan,
        ArgumentError,
        f"{launch.kernel.name}: it did not run, because a Tensor asked for threads ({{0}}, {{1}}, {{2}}), and the "
        f"device's limit is {tuple(launch.max_groups)} groups, or {most} threads; spread them over more axes",
    )
    plan.dispatch(builtin("size_launch"), threads=threads, groups=groups, **limits, **report)


def _stand_in(plan: Builder, buffer: Buffer, role: Role) -> Role:
    """The role itself, or scratch that has the layout or the address that it lacks."""
    if buffer.elements and needs_repacking(buffer, role.spec):
        count = role.size // math.prod(buffer.elements.shape[1:])
        return plan.empty(count * buffer.elements.strides[0] // role.dtype.itemsize, role.dtype)
    if (buffer.kind == POINTER or buffer.texels) and not plan.info.addresses_tensors and role.number < plan.inputs:
        return plan.allocate(role.spec)
    return role


def _shared_stand_ins(kernel: Kernel, inputs: Mapping[Buffer, Role], roles: Mapping[str, Role]) -> dict[str, Role]:
    """Arguments that have one role get one copy of it, if any of them needs that."""
    owners, shared = {role.number: each for each, role in inputs.items() if roles[each.name] is not role}, {}
    for buffer, role in inputs.items():
        if (owner := owners.get(role.number, buffer)) is not buffer:
            if (
                len({each.elements if needs_repacking(each, inputs[each].spec) else None for each in (buffer, owner)})
                > 1
            ):
                raise ArgumentError(
                    f"{kernel.name}: {buffer.name} and {owner.name} are aliased, but would be repacked in different "
                    "ways; pass a tensor that has the padding of their elements"
                )
            shared[buffer.name] = Role(roles[owner.name].number, roles[buffer.name].spec)
    return shared


def _stage(plan: Builder, buffer: Buffer, role: Role, stand_in: Role, *, inward: bool) -> None:
    if buffer.elements and needs_repacking(buffer, role.spec):
        add_repacking(plan, role, stand_in, buffer.elements, inward=inward)
    else:
        source, result = (role, stand_in) if inward else (stand_in, role)
        add_copy(plan, Place(source.number), Place(result.number), role.nbytes)
