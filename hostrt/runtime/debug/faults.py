"""The errors that checked mode and the safeguard raise, from what a guarded kernel reported."""

import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hostrt.errors import DeviceError, Error, KernelAssertionError, KernelFaultError, OutOfBoundsError, RaceError
from hostrt.registry import Kernel
from hostrt.runtime.debug.guarded import pointer_names
from hostrt.runtime.spec import TensorSpec
from hostrt.spirv.guards import report
from hostrt.spirv.guards.report import Fault, Rank, Shadow, Site

_PACKAGE = Path(__file__).parents[2]
_Fault = TypeVar("_Fault", bound=KernelFaultError)


def explain(
    fault: Fault,
    kernel: Kernel,
    specs: Mapping[str, TensorSpec],
    addresses: Sequence[int],
    workgroup: Sequence[int] = (),
    shadow: Shadow | None = None,
) -> Error:
    """`addresses` are those that the kernel's pointers were given. The last two are for strict mode."""
    site, error = fault.site, Error()
    if site.kind == report.LOOP:
        error = DeviceError(
            f"{kernel.label}: the driver cut the loops of thread {fault.thread} short, so its results are wrong. "
            f"The longest{_at(site)} had made {fault.details[0]:,} turns; split the work across threads or dispatches"
        )
    elif site.kind == report.ASSERT:
        others = f"; it failed in {fault.threads} threads" * (fault.threads > 1)
        error = _made(KernelAssertionError, kernel, fault, f"thread {fault.thread} fails the assert{_at(site)}{others}")
    elif site.kind in (report.BARRIER, report.SHARED):
        error = _race(fault, kernel, workgroup, shadow or Shadow())
    else:
        error = _out_of_bounds(fault, kernel, specs, addresses)
    return error


def with_caller(error: Error) -> Error:
    """The error, with a note of the Python line that is running."""
    for frame in reversed(traceback.extract_stack()):
        if not Path(frame.filename).is_relative_to(_PACKAGE):
            error.add_note(f"dispatched from {frame.filename}:{frame.lineno}")
            break
    return error


def _made(kind: type[_Fault], kernel: Kernel, fault: Fault, text: str) -> _Fault:
    error = kind(f"{kernel.label}: {text}")
    error.kernel, error.thread, error.place = kernel.name, fault.thread, fault.site.place
    return error


def _at(site: Site | None) -> str:
    return f" at {site.place}" if site and site.place else ""


def _race(fault: Fault, kernel: Kernel, workgroup: Sequence[int], shadow: Shadow) -> RaceError:
    site, thread, name = fault.site, fault.thread, str(fault.site.subject)
    threads: list[tuple[int, ...]] = []
    if fault.rank == Rank.BARRIER and not thread:
        text = f"not all threads of a workgroup reach the barrier{_at(site)}: {fault.threads} were left waiting"
    elif fault.rank == Rank.BARRIER:
        count, other, theirs, _ = fault.details
        threads = [thread, _neighbour(thread, other, workgroup)]
        text = (
            f"not all threads of a workgroup reach the barrier{_at(site)}: "
            f"thread {thread} passes it {_times(count)}, and thread {threads[1]} {_times(theirs)}"
        )
    else:
        element, (other, their_site) = _element(name, fault.details[1:]), shadow.marker(fault.details[0])
        threads, text = [thread], f"thread {thread} {site.action} groupshared {element}{_at(site)}"
        if fault.rank == Rank.RACE:
            threads.append(_neighbour(thread, other, workgroup))
            action = their_site.action if their_site else "uses"
            text = f"a race: {text}, and thread {threads[1]} {action} it{_at(their_site)}, with no barrier between"
        else:
            text += ", before any thread has written it"
    error = _made(RaceError, kernel, fault, text)
    error.variable, error.threads = name.partition("[")[0].partition(".")[0], tuple(threads)
    return error


def _neighbour(thread: Sequence[int], index: int, workgroup: Sequence[int]) -> tuple[int, ...]:
    """The thread of the same workgroup that has this SV_GroupIndex."""
    width, height, _ = workgroup
    local = (index % width, index // width % height, index // (width * height))
    return tuple(at - at % size + own for at, size, own in zip(thread, workgroup, local, strict=True))


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _element(name: str, indices: Sequence[object]) -> str:
    first, *rest = name.split("{}")
    return first + "".join(f"{indices[at] if at < len(indices) else '...'}{text}" for at, text in enumerate(rest))


def _out_of_bounds(
    fault: Fault, kernel: Kernel, specs: Mapping[str, TensorSpec], addresses: Sequence[int]
) -> OutOfBoundsError:
    site, details, remarks = fault.site, fault.details, []
    index: Any
    length: Any
    if site.kind == report.ARRAY:
        index, length, axis, _ = details
        argument = str(site.subject).partition("[")[0].partition(".")[0]
        holder = _element("[{}]".join(str(site.subject).split("[{}]")[: axis + 1]), ())
        element, size = f"{holder}[{index}]", f"{holder} has {length} element{'s' * (length != 1)}"
    elif site.kind == report.TEXTURE:
        argument = kernel.bound_buffers[int(site.subject)].name
        length = specs[argument].shape[-2::-1]
        index = tuple(at - 2**32 * (at >= 2**31) for at in details[: len(length)])
        element, size = f"{argument}{list(index)}", f"{argument} has {' x '.join(map(str, length))} texels"
    else:
        argument, start, end = _bytes_reached(fault, kernel, addresses)
        if argument not in specs:
            where = f"the end of {argument}" if argument else "the tensors of all its pointers"
            text = f"thread {fault.thread} {site.action} beyond {where}, out of bounds{_at(site)}"
            error = _made(OutOfBoundsError, kernel, fault, text)
            error.argument, error.index, error.length = argument, start, 0
            return error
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
    error = _made(OutOfBoundsError, kernel, fault, text + f" ({site.place})" * bool(site.place))
    error.argument, error.index, error.length = argument, index, length
    return error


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
