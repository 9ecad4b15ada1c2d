"""Comparing a tensor with the elements of the buffer that it is passed as, so that no kernel misreads it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Kernel
from hostrt.registry.expression import parse
from hostrt.registry.kernel import DTYPES, ELEMENT_TYPES
from hostrt.registry.layout import MATRIX, STRUCT, VECTOR, Layout, scalar_bytes
from hostrt.runtime.spec import CONTIGUOUS, TensorSpec, is_float, short_name


def check_elements(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> str | None:
    """Refuse what can only be a mistake. Gives a warning of what may be one."""
    if buffer.elements is None or not spec.size or not buffer.elements.item().extent:
        return None
    element, stride, dtype = buffer.elements.item(), buffer.elements.strides[0], spec.dtype
    leaves = [leaf for _, leaf in element.leaves()]
    if not all(leaf.extent for leaf in leaves):  # a header, before an array of any length
        return None
    subject, remedy = (
        f"{kernel.name}: {buffer.name}",
        f"lay it out with dev.tensor(data, kernel.dtype_of({buffer.name!r}))",
    )
    types, packed = {leaf.type for leaf in leaves}, sum(len(leaf.offsets()) * leaf.item_bytes for leaf in leaves)
    rows = {math.prod(spec.shape[axis:]) * dtype.itemsize for axis in range(1, len(spec.shape))}
    doubt = None
    if dtype.names and element.type == STRUCT:
        if flaw := _struct_flaw(element, stride, dtype):
            raise ArgumentError(f"{subject} has elements of {stride} bytes, but {flaw}; {remedy}")
    elif dtype.kind == "b" and "bool" in types:
        raise ArgumentError(f"{subject} holds bools of 4 bytes, got bools of 1 byte; {remedy}")
    elif (packed in rows or (dtype.names and packed == dtype.itemsize)) and packed < stride and stride not in rows:
        raise ArgumentError(
            f"{subject} has elements of {stride} bytes, padding included, got {_described(spec)}, "
            f"with {packed} bytes for each; {remedy}"
        )
    elif element.rank == VECTOR and stride == 4 * dtype.itemsize and spec.shape[1:][-1:] == (3,) and stride not in rows:
        doubt = f"{subject} has elements of {stride} bytes, or 4 numbers, got {_described(spec)}, with rows of 3"
        if spec.nbytes % stride:
            raise ArgumentError(f"{doubt}; {remedy}")
    elif packed < stride and spec.nbytes % stride and dtype.itemsize > 1:
        doubt = f"{subject} has elements of {stride} bytes, padding included, which {_described(spec)} does not fill"
    wide = [kind.name for _, kind in _numbers(dtype) if kind.itemsize == 8]
    if wide and max(map(scalar_bytes, types)) < 8:
        doubt = f"{subject} has no 64-bit numbers, so it reads each {wide[0]} as several of its own"
    if doubt and buffer.count is None:
        return f"{doubt}. If that is meant, give it a buffer attribute; if not, {remedy}"
    return None


def axes_of(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> tuple[int, ...]:
    """The axes of a tensor that its buffer's `shape` attribute describes."""
    rank, elements = len(parse(buffer.shape or "").terms), buffer.elements
    axes, tail = spec.shape[:rank], spec.shape[rank:]
    nbytes = math.prod(tail) * spec.dtype.itemsize
    if len(axes) == rank and (not tail or buffer.texture or spec.layout == CONTIGUOUS):
        if elements is None:
            if len(tail) == bool(buffer.texture):
                return axes
        elif nbytes == elements.strides[0] or needs_repacking(buffer, spec):
            return axes
        elif axes and not tail and _is_number(elements.item()) and not axes[-1] * nbytes % elements.strides[0]:
            return (*axes[:-1], axes[-1] * nbytes // elements.strides[0])  # bytes that are packed into words
    own = [*map(str, elements.shape[1:])] if elements else ["channels"] * bool(buffer.texture)
    wanted = ", ".join(filter(None, [buffer.shape, *own]))
    kind = f" and the dtype of kernel.dtype_of({buffer.name!r})" if elements and elements.type == STRUCT else ""
    raise ArgumentError(f"{kernel.name}: {buffer.name} must have shape ({wanted}){kind}, got {_described(spec)}")


def needs_repacking(buffer: Buffer, spec: TensorSpec) -> bool:
    """Whether a tensor has the shape of its buffer's vectors or matrices, which have padding or are column-major."""
    if buffer.shape is None or buffer.elements is None or not _is_repacked(buffer.elements):
        return False
    tail = spec.shape[len(parse(buffer.shape).terms) :]
    return tail == buffer.elements.shape[1:] and spec.dtype.itemsize == buffer.elements.item_bytes


def output_dtype(kernel: Kernel, buffer: Buffer) -> np.dtype[Any]:
    """Of what a kernel writes. With a `shape` attribute, it has the axes of a vector or a matrix."""
    elements, declared = buffer.elements, DTYPES[buffer.types[0]] if buffer.types else None
    if elements is None or (declared is not None and buffer.shape is None):
        return declared or DTYPES[kernel.dtype if kernel.dtype in ELEMENT_TYPES else "f32"]
    whole = kernel.dtype_of(buffer.name)
    if elements.type == STRUCT:
        return whole
    fits = declared is not None and declared.itemsize == elements.item_bytes
    number = declared if fits else Layout("", elements.type).dtype()
    return np.dtype(
        (number, (elements.shape[1:] if _is_repacked(elements) else whole.shape) * (buffer.shape is not None))
    )


def dtype_for(kernel: Kernel, buffer: Buffer, array: NDArray[Any]) -> np.dtype[Any]:
    """The array's dtype if the buffer takes it. One that takes any gets NumPy's 64-bit defaults in 32 bits."""
    short, elements = short_name(array.dtype), buffer.elements
    if array.dtype.names:
        whole = kernel.dtype_of(buffer.name) if elements and elements.type == STRUCT else array.dtype
        return whole if set(whole.names or ()) == set(array.dtype.names) else array.dtype
    if buffer.types:
        alike = [name for name in buffer.types if is_float(DTYPES[name]) == is_float(array.dtype)]
        return DTYPES[short if short in buffer.types else (alike or buffer.types)[0]]
    types = {leaf.type for _, leaf in elements.item().leaves()} if elements else set()
    if types == {"bool"} or (short == "i64" and types == {"u32"} and not (array < 0).any()):
        return DTYPES["u32"]
    if short == "i64" and types == {"f32"}:
        return DTYPES["f32"]
    is_narrowed = short in ("f64", "i64") and not types & {"f64", "i64", "u64"}
    return DTYPES[f"{short[0]}32"] if is_narrowed else array.dtype


def _is_number(element: Layout) -> bool:
    return element.type != STRUCT and not element.shape


def _is_repacked(elements: Layout) -> bool:
    is_dense = elements.strides[0] == math.prod(elements.shape[1:]) * elements.item_bytes
    is_simple = elements.type != STRUCT and 0 < elements.rank == len(elements.shape) - 1 <= MATRIX
    return is_simple and (elements.is_column_major or not is_dense)


def _struct_flaw(element: Layout, stride: int, dtype: np.dtype[Any]) -> str | None:
    """A struct may be given narrower integers, or other names, for its own."""
    if dtype.itemsize != stride:
        return f"its dtype has {dtype.itemsize}"
    fields, numbers = dict(dtype.fields or {}), dict(_numbers(dtype))
    for member in element.members:
        if member.name in fields and (offset := fields[member.name][1]) != member.offset:
            return f"{member.name} is at byte {offset} of its dtype, and not at {member.offset}"
    for path, leaf in element.leaves():
        for offset in leaf.offsets():
            found = numbers.get(offset)
            must_match = leaf.type[0] == "f" or (found is not None and found.kind == "b" and leaf.type == "bool")
            if found is None or (must_match and found != Layout("", leaf.type).dtype()):
                return f"{'.'.join(path)} is {leaf.type} at byte {offset}, where its dtype has {found or 'nothing'}"
    return None


def _numbers(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[int, np.dtype[Any]]]:
    base = dtype.base
    for offset in range(start, start + dtype.itemsize, base.itemsize or 1):
        if base.fields is None:
            yield offset, base
        for member, at, *_ in (base.fields or {}).values():
            yield from _numbers(member, offset + at)


def _described(spec: TensorSpec) -> str:
    return f"{'structs' if spec.dtype.names else spec.dtype} of shape {spec.shape}"
