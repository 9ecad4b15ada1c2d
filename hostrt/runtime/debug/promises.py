"""Holding a kernel to `[overwrites]`, its promise to write all of a buffer or texture."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.backends.protocol import Backend, Extras, Step
from hostrt.errors import KernelFaultError
from hostrt.integers import ceil_div
from hostrt.registry import Buffer
from hostrt.registry.expression import evaluate, parse
from hostrt.registry.kernel import DTYPES
from hostrt.registry.layout import STRUCT, Layout
from hostrt.runtime.debug.contents import Contents
from hostrt.runtime.spec import CHANNELS_LAST, TensorSpec

MAX_LISTED_ELEMENTS = 5
# A byte that keeps both of these was not written, whatever values the kernel writes.
_PATTERNS = (0xFD, 0x02)


def broken_promise(
    backend: Backend, step: Step, buffers: Sequence[Any], run: Callable[[], object]
) -> KernelFaultError | None:
    """Have `run` try the step twice, and put back all that it wrote. The step's groups must be known."""
    kernel = step.origin.kernel
    if step.origin.is_aliased:  # a pattern would overwrite an input too
        return None
    if not any(each.overwrites for each in kernel.buffers) or not _is_whole(step, values := _sizing_values(step)):
        return None
    outputs = [Contents(backend, step, buffers, each) for each in kernel.buffers if each.writes]
    before = [each.read() for each in outputs]
    kept = {each: np.ones(each.spec.nbytes, bool) for each in outputs if each.argument.overwrites}
    for pattern in _PATTERNS:
        for each in kept:
            each.write(pattern)
        run()
        for each, where in kept.items():
            where &= each.read() == pattern
        for each, data in zip(outputs, before, strict=True):
            each.write(data)
    for each, where in kept.items():
        argument, spec = each.argument, each.spec
        if argument.count is not None and not argument.is_texture:  # a tensor may be longer than the kernel needs
            where[max(evaluate(argument.count, values), 0) * spec.dtype.itemsize :] = False
        if where.any() and (elements := _elements(argument, spec, where)).any():
            error = KernelFaultError(
                f"{kernel.label}: {describe_unwritten(argument.name, elements)}, though [overwrites] promises that all "
                "are; write them, or remove the attribute so that the output starts as zeros"
            )
            error.kernel, error.thread, error.place = kernel.name, (), ""
            return error
    return None


def describe_unwritten(name: str, where: NDArray[np.bool_]) -> str:
    count, places = int(where.sum()), np.argwhere(where)[:MAX_LISTED_ELEMENTS]
    listed = ", ".join(f"{name}{place.tolist()}" for place in places) + ", ..." * (count > len(places))
    return f"{name}: {count} of {where.size} elements were never written: {listed}"


def _sizing_values(step: Step) -> dict[str, Any]:
    """The constants, and the scalars that sizes depend on, as the step holds them."""
    kernel, values = step.origin.kernel, dict(step.origin.constants)
    data = (data for _, data in (step.extras or Extras()).blocks)
    blocks = {None: step.push} | dict(zip([*kernel.packed_blocks, None], data, strict=False))
    for scalar in kernel.scalars:
        if scalar.name in kernel.sizing_names and (block := blocks.get(scalar.block)) is not None:
            dtype = DTYPES["u32" if scalar.type == "bool" else scalar.type]
            parts = [np.frombuffer(block, dtype, 1, offset).item() for offset in scalar.offsets]
            values |= dict.fromkeys((scalar.name, *scalar.aliases), parts if len(parts) > 1 else parts[0])
    return values


def _is_whole(step: Step, values: dict[str, Any]) -> bool:
    """The promise is made for a launch that covers the kernel's grid. A call clears the outputs of any other."""
    kernel = step.origin.kernel
    texts = [kernel.grid, *(each.count for each in kernel.buffers if each.overwrites)]
    if not all(step.groups) or any(name not in values for text in texts for name, _ in parse(text or "").names):
        return False
    if kernel.grid is None:
        return step.origin.launch is None and (step.extras is None or step.extras.launch is None)
    threads, workgroup = parse(kernel.grid)(values), [evaluate(each, values) for each in kernel.workgroup]
    return all(
        have >= ceil_div(count, size) for have, count, size in zip(step.groups, threads, workgroup, strict=False)
    )


def _elements(argument: Buffer, spec: TensorSpec, where: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The elements that have any of these bytes, other than padding."""
    if layout := argument.elements:
        # A block that ends in an array of any length is a single element.
        is_open = layout.type == STRUCT and any(member.shape[:1] == (0,) for member in layout.members)
        where = where & _used_bytes(layout.item() if is_open else layout, where.size)
    flat = np.asarray(where.reshape(-1, spec.dtype.itemsize).any(axis=1))
    if spec.layout == CHANNELS_LAST:
        return np.moveaxis(flat.reshape(spec.shape[0], *spec.shape[2:], spec.shape[1]), -1, 1)
    return flat.reshape(spec.shape)


def _used_bytes(layout: Layout, nbytes: int) -> NDArray[np.bool_]:
    """Which of the first so many bytes of its parent hold its numbers. An array of no fixed length runs to the end."""
    used = np.zeros(nbytes, bool)
    if not layout.shape and layout.type == STRUCT:
        for member in layout.members:
            used[layout.offset :] |= _used_bytes(member, len(used[layout.offset :]))
    elif not layout.shape:
        used[layout.offset :][: layout.item_bytes] = True
    elif layout.shape[0]:
        for index in range(layout.shape[0]):
            used |= _used_bytes(layout.item(index), nbytes)
    else:
        item = _used_bytes(layout.item(), layout.offset + layout.strides[0])[layout.offset :]
        used[layout.offset :] = np.resize(item, len(used[layout.offset :]))
    return used
