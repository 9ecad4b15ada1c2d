"""The errors that checked mode and the safeguard raise, from what a guarded kernel reported."""

import math
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hostrt.errors import DeviceError, Error, KernelAssertionError, OutOfBoundsError, RaceError
from hostrt.registry import Kernel
from hostrt.runtime.debug.contents import pointer_names
from hostrt.runtime.debug.guarded import texel_bytes, texel_sizes
from hostrt.runtime.spec import TensorSpec, level_spec
from hostrt.spirv.guards import report
from hostrt.spirv.guards.report import Fault, Rank, Shadow, Site

_PACKAGE = Path(__file__).parents[2]
_NULL_REACH = 2**32  # an address below this is taken for an index from null


class Grid(NamedTuple):
    """The threads of a dispatch, which marks know by their numbers."""

    workgroup: Sequence[int]
    groups: Sequence[int]

    @property
    def stride(self) -> int:
        """Between the numbers of successive workgroups' first threads."""
        return 1 << (math.prod(self.workgroup) - 1).bit_length()

    def group_of(self, thread: Sequence[int]) -> list[int]:
        return [at // size for at, size in zip(thread, self.workgroup, strict=True)]

    def thread(self, number: int, neighbour: Sequence[int] | None = None) -> tuple[int, ...]:
        """The thread that has this number in the dispatch, or else in the workgroup of `neighbour`."""
        group = self.group_of(neighbour) if neighbour else _place(number // self.stride, self.groups)
        local = _place(number % self.stride, self.workgroup)
        return tuple(at * size + own for at, size, own in zip(group, self.workgroup, local, strict=True))


def _place(number: int, sizes: Sequence[int]) -> list[int]:
    return [number // math.prod(sizes[:axis]) % size for axis, size in enumerate(sizes)]


def explain(
    fault: Fault,
    kernel: Kernel,
    specs: Mapping[str, TensorSpec],
    addresses: Sequence[int],
    grid: Grid | None = None,
    shadow: Shadow | None = None,
) -> Error:
    """`addresses` are those that the kernel's pointers were given. The last two are for strict mode."""
    site = fault.site
    if site.kind == report.LOOP:
        return DeviceError(
            f"{kernel.label}: the driver cut the loops of thread {fault.thread} short, so its results are wrong. "
            f"The longest{_at(site)} had made {fault.details[0]:,} turns; split the work across threads or dispatches"
        )
    if site.kind == report.ASSERT:
        others = f"; it failed in {fault.threads} threads" * (fault.threads > 1)
        return _made(KernelAssertionError, kernel, fault, f"thread {fault.thread} fails the assert{_at(site)}{others}")
    if grid and shadow and fault.rank == Rank.BARRIER:
        return _missed_barrier(fault, kernel, grid)
    if grid and shadow and fault.rank < Rank.BARRIER:
        return _race(fault, kernel, specs, grid, shadow)
    return _out_of_bounds(fault, kernel, specs, addresses)


def with_caller(error: Error) -> Error:
    """The error, with a note of the Python line that is running."""
    for frame in reversed(traceback.extract_stack()):
        if not Path(frame.filename).is_relative_to(_PACKAGE):
            error.add_note(f"dispatched from {frame.filename}:{frame.lineno}")
            break
    return error


def _made(kind: type[Error], kernel: Kernel, fault: Fault, text: str, **attributes: object) -> Error:
    error = kind(f"{kernel.label}: {text}")
    vars(error).update(attributes, kernel=kernel.name, thread=fault.thread, place=fault.site.place)
    return error


def _at(site: Site | None) -> str:
    return f" at {site.place}" if site and site.place else ""


def _missed_barrier(fault: Fault, kernel: Kernel, grid: Grid) -> Error:
    threads, text = list[tuple[int, ...]](), f"{fault.threads} were left waiting"
    if fault.thread:
        count, other, theirs, _ = fault.details
        threads = [fault.thread, grid.thread(other, fault.thread)]
        text = f"thread {threads[0]} passes it {_times(count)}, and thread {threads[1]} {_times(theirs)}"
    text = f"not all threads of a workgroup reach the barrier{_at(fault.site)}: {text}"
    return _made(RaceError, kernel, fault, text, variable="", threads=tuple(threads))


def _race(fault: Fault, kernel: Kernel, specs: Mapping[str, TensorSpec], grid: Grid, shadow: Shadow) -> Error:
    site, thread, (mark, *details), is_shared = fault.site, fault.thread, fault.details, fault.site.kind == report.ARRAY
    if is_shared:
        name, element = _variable(site), f"groupshared {_element(str(site.subject), details)}"
    elif site.kind == report.TEXTURE:
        buffer = kernel.bound_buffers[details[1]]
        name, spec = buffer.name, specs[buffer.name]
        element = f"{name}{_place(details[0] // texel_bytes(buffer, spec), texel_sizes(buffer, spec))}"
    else:
        bound = {each.binding: each.name for each in kernel.bound_buffers}
        name = pointer_names(kernel)[details[1]] if site.kind == report.POINTER else bound[details[1]]
        element = f"{name}[{details[0] // specs[name].dtype.itemsize}]"
    threads, text = [thread], f"thread {thread} {site.action} {element}{_at(site)}"
    if fault.rank in (Rank.UNWRITTEN, Rank.SHARED_UNWRITTEN):
        text += ", before any thread has written it" if is_shared else ", which nothing has written"
    else:
        number, their_site = shadow.marker(mark, fault.rank)
        threads.append(other := grid.thread(number, None if fault.rank == Rank.DISPATCH_RACE else thread))
        reason = "with no barrier between"
        if grid.group_of(other) != grid.group_of(thread):
            reason = "in another workgroup, which no barrier can wait for"
        elif shadow.barriers and not is_shared:
            reason += " that covers buffers, as AllMemoryBarrierWithGroupSync does"
        action = their_site.action if their_site else "uses"
        text = f"a race: {text}, and thread {other} {action} it{_at(their_site)}, {reason}"
    return _made(RaceError, kernel, fault, text, variable=name, threads=tuple(threads))


def _variable(site: Site) -> str:
    return str(site.subject).partition("[")[0].partition(".")[0]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _element(name: str, indices: Sequence[object]) -> str:
    first, *rest = name.split("{}")
    return first + "".join(f"{indices[at] if at < len(indices) else '...'}{text}" for at, text in enumerate(rest))


def _out_of_bounds(fault: Fault, kernel: Kernel, specs: Mapping[str, TensorSpec], addresses: Sequence[int]) -> Error:
    site, details, remarks = fault.site, fault.details, []
    index: Any
    length: Any
    if site.kind == report.ARRAY:
        index, length, axis, _ = details
        argument = _variable(site)
        holder = _element("[{}]".join(str(site.subject).split("[{}]")[: axis + 1]), ())
        element, size = f"{holder}[{index}]", f"{holder} has {length} element{'s' * (length != 1)}"
    elif site.kind == report.PICK:
        index, length = details[0], dict(kernel.arrays)[int(site.subject)]
        argument, listed = _picked(kernel, int(site.subject))
        element, size = f"{argument}[{index}]", f"{argument} has {length} item{'s' * (length != 1)}{listed}"
    elif site.kind == report.TEXTURE:
        buffer = kernel.bound_buffers[int(site.subject)]
        level, *place = (at - 2**32 * (at >= 2**31) for at in details)
        argument, spec = buffer.name, specs[buffer.name]
        length = spec.form.levels if spec.is_texture else 1
        if not 0 <= level < length:
            index, element = level, f"level {level} of {argument}"
            size = f"{argument} has {length} level{'s' * (length != 1)}"
        else:
            length = texel_sizes(buffer, level_spec(spec, level) if level else spec)
            index, holder = tuple(place[: len(length)]), f"level {level} of " * bool(level) + argument
            element = f"{holder}{list(index)}"
            size = f"{holder} has {' x '.join(map(str, length))} texel{'s' * (length != (1,))}"
    else:
        argument, start, end = _bytes_reached(fault, kernel, addresses)
        if argument not in specs:
            where = f"the end of {argument}" if argument else "the tensors of all its pointers"
            how = " through a null pointer," * (not argument and start < _NULL_REACH)
            text = f"thread {fault.thread} {site.action}{how} beyond {where}, out of bounds{_at(site)}"
            return _made(OutOfBoundsError, kernel, fault, text, argument=argument, index=start, length=0)
        length, dtype, is_matrix = specs[argument].size, specs[argument].dtype, site.kind == report.MATRIX
        first, last = start // dtype.itemsize, (end - 1) // dtype.itemsize
        index = first if first < 0 else last if is_matrix else max(first, length)
        remarks += [f"{'a matrix' if is_matrix else 'one access'} spans elements {first} to {last}"] * (first < last)
        element = f"{argument}[{index}]"
        size = f"{argument} has {length} {'struct' if dtype.names else dtype} element{'s' * (length != 1)}"
    if isinstance(index, int) and 2**31 <= index < 2**32:
        remarks.append(f"as a signed index that is {index - 2**32}")
    remarks += [f"{fault.threads} threads went out of bounds"] * (fault.threads > 1)
    text = f"thread {fault.thread} {site.action} {element}, out of bounds: {'; '.join([size, *remarks])}"
    text += f" ({site.place})" * bool(site.place)
    return _made(OutOfBoundsError, kernel, fault, text, argument=argument, index=index, length=length)


def _picked(kernel: Kernel, first: int) -> tuple[str, str]:
    """The name of an array, and the names of its items if those are not numbered."""
    groups = (kernel.samplers, kernel.blocks, kernel.buffers)
    names = {
        each.binding: each.name for own in groups for each in own if kernel.first_bindings.get(each.binding) == first
    }
    if names[first].endswith("_0"):
        return names[first].removesuffix("_0"), ""
    return "an array", f" ({', '.join(names.values())})"


def _bytes_reached(fault: Fault, kernel: Kernel, addresses: Sequence[int]) -> tuple[str, int, int]:
    """The argument, and the range of its bytes."""
    site, (first, second, *_) = fault.site, fault.details
    stride, size = map(int, site.shape)
    if site.kind == report.POINTER:
        address = first + (second << 32)
        for name, base in zip(pointer_names(kernel), addresses, strict=False):
            if abs(address - base) < report.POINTER_SPACING // 2:
                return name, address - base, address - base + size
        return "", address, address + size
    names = {each.binding: each.name for group in (kernel.buffers, kernel.blocks) for each in group}
    start = first * stride + (0 if site.kind == report.MATRIX else second - size)
    return names.get(int(site.subject), "its uniform parameters"), start, first * stride + second
