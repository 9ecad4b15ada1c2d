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
from hostrt.spirv.module import is_from_slang


def check_elements(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> str | None:
    """Refuse what can only be a mistake. Gives a warning of what may be one."""
    if buffer.elements is None or not spec.size or not buffer.elements.item().extent:
        return None
    element, stride = buffer.elements.item(), buffer.elements.strides[0]
    subject = f"{kernel.name}: {buffer.name}"
    remedy = f"lay it out with dev.tensor(data, kernel.dtype_of({buffer.name!r}))"
    is_header = not all(leaf.extent for _, leaf in element.leaves())  # before an array of any length
    if not is_header and (flaw := _flaw(element, stride, spec)):
        raise ArgumentError(f"{subject} {flaw}; {remedy}")
    doubt = _doubt_of_type(kernel, element, spec) or (not is_header and _doubt_of_layout(element, stride, spec))
    if doubt and buffer.count is None:
        return f"{subject} {doubt}. If that is meant, give it a buffer attribute; if not, {remedy}"
    return None


def _flaw(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    dtype, packed, rows = spec.dtype, _packed_bytes(element), _row_bytes(spec)
    if dtype.names and element.type == STRUCT:
        flaw = _struct_flaw(element, stride, dtype)
        return flaw and f"has elements of {stride} bytes, but {flaw}"
    if dtype.kind == "b" and "bool" in _types(element):
        return "holds bools of 4 bytes, got bools of 1 byte"
    if (packed in rows or (dtype.names and packed == dtype.itemsize)) and packed < stride and stride not in rows:
        return f"has elements of {stride} bytes, padding included, got {_described(spec)}, with {packed} bytes for each"
    return _straddling(element, stride, spec) if spec.nbytes % stride else None


def _doubt_of_type(kernel: Kernel, element: Layout, spec: TensorSpec) -> str | None:
    types, short = _types(element), short_name(spec.dtype)
    wide = [kind.name for _, kind in _numbers(spec.dtype) if kind.itemsize == 8]
    if wide and max(map(scalar_bytes, types), default=8) < 8:
        return f"has no 64-bit numbers, so it reads each {wide[0]} as several of its own"
    if short and short[0] != "u" and short not in types and all(each[0] == "f" for each in types):
        return f"holds only {' and '.join(sorted(types))}, so it would misread {spec.dtype}"
    if short == "bool" and "u32" in types and not is_from_slang(kernel.spirv):
        return "has words, which is how SPIR-V stores a bool too, got bools of 1 byte"
    return None


def _doubt_of_layout(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    if spec.dtype.names or spec.dtype.itemsize == 1:
        return None
    if element.is_column_major and spec.shape[-2:] == element.shape[-2:]:
        return f"holds column-major matrices, so it reads each of {_described(spec)} transposed"
    is_padded = _packed_bytes(element) < stride
    if is_padded and _is_number(element) and stride not in _row_bytes(spec):
        return f"has {stride} bytes between its numbers, so it would skip some of {_described(spec)}"
    if (is_padded and spec.nbytes % stride) or (element.type == STRUCT and spec.nbytes < element.extent):
        doubt = f"has elements of {stride} bytes, padding included, which {_described(spec)} does not fill"
        return _straddling(element, stride, spec) or doubt
    return _straddling(element, stride, spec)


def _straddling(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    """Of short rows that are neither whole vectors nor equal parts of one."""
    (first, *others), size = (leaf for _, leaf in element.leaves()), spec.dtype.itemsize
    if others or first.rank != VECTOR or size != first.item_bytes or stride in _row_bytes(spec) or len(spec.shape) < 2:
        return None
    if {spec.shape[-1], stride // size} != {3, 4}:
        return None
    got = f"{_described(spec)}, with rows of {spec.shape[-1]}"
    return f"has elements of {stride} bytes, or {stride // size} numbers, got {got}"


def _types(element: Layout) -> set[str]:
    """Those of its numbers."""
    return {kind for member in element.members for kind in _types(member)} if element.type == STRUCT else {element.type}


def _packed_bytes(element: Layout) -> int:
    return sum(len(leaf.offsets()) * leaf.item_bytes for _, leaf in element.leaves())


def _row_bytes(spec: TensorSpec) -> set[int]:
    return {math.prod(spec.shape[axis:]) * spec.dtype.itemsize for axis in range(1, len(spec.shape))}


def axes_of(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> tuple[int, ...]:
    """The axes of a tensor that its buffer's `shape` attribute describes."""
    rank, elements = len(parse(buffer.shape or "").terms), buffer.elements
    axes, tail = spec.shape[:rank], spec.shape[rank:]
    nbytes = math.prod(tail) * spec.dtype.itemsize
    if len(axes) == rank and (not tail or buffer.texture or spec.layout == CONTIGUOUS):
        if elements is None:
            if len(tail) == bool(buffer.texture):
                return axes
        elif nbytes == (stride := elements.strides[0]) or needs_repacking(buffer, spec):
            return axes
        elif axes and not tail and _is_number(elements.item()) and nbytes < stride and not axes[-1] * nbytes % stride:
            return (*axes[:-1], axes[-1] * nbytes // stride)  # bytes that are packed into words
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
    if elements.type == STRUCT or (whole.names and not _is_repacked(elements)):
        return whole
    fits = declared is not None and declared.itemsize == elements.item_bytes
    number = declared if fits else Layout("", elements.type).dtype()
    return np.dtype(
        (number, (elements.shape[1:] if _is_repacked(elements) else whole.shape) * (buffer.shape is not None))
    )


def dtype_for(kernel: Kernel, buffer: Buffer, array: NDArray[Any], *, floats_as_bits: bool = False) -> np.dtype[Any]:
    """What a host array is converted to. NumPy's 64-bit defaults stand for values, and narrower types may be packed.

    With `floats_as_bits`, floats for a buffer of `uint` stay floats.
    """
    short, elements = short_name(array.dtype), buffer.elements
    if array.dtype.names:
        whole = kernel.dtype_of(buffer.name) if elements and elements.type == STRUCT else array.dtype
        return whole if set(whole.names or ()) == set(array.dtype.names) else array.dtype
    if buffer.types:
        alike = [name for name in buffer.types if is_float(DTYPES[name]) == is_float(array.dtype)]
        return DTYPES[short if short in buffer.types else (alike or buffer.types)[0]]
    types, is_default = _types(elements) if elements else set(), short in ("f64", "i64")
    if types == {"bool"}:
        return DTYPES["u32"]
    if elements and len(types) == 1:
        (own,) = types
        is_bits = own == "u32" and (floats_as_bits if short == "f64" else (array < 0).any() if short == "i64" else True)
        is_resized = elements.type != STRUCT and 4 <= array.itemsize != scalar_bytes(own)
        if (is_default or is_resized) and not is_bits:
            return DTYPES[own]
    return DTYPES[f"{short[0]}32"] if is_default and not types & {"f64", "i64", "u64"} else array.dtype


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
