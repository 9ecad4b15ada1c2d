"""Comparing a tensor with the elements of the buffer that it is passed as, so that no kernel misreads it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt.errors import ArgumentError
from hostrt.registry import Buffer, Kernel
from hostrt.registry.expression import parse
from hostrt.registry.kernel import DTYPES, ELEMENT_TYPES
from hostrt.registry.layout import MATRIX, STRUCT, VECTOR, Layout
from hostrt.runtime.binding.texel_buffers import texel_channels, texel_dtype
from hostrt.runtime.spec import CONTIGUOUS, TensorSpec, is_float, short_name
from hostrt.texture_formats import FORMATS


def check_elements(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> None:
    """Refuse a tensor whose values the kernel would not see. A `buffer` attribute vouches for its type and packing."""
    if buffer.elements is None or not spec.size or not buffer.elements.item().extent:
        return
    element, stride = buffer.elements.item(), buffer.elements.strides[0]
    is_vouched = buffer.count is not None and not spec.dtype.names
    is_header = not all(leaf.extent for _, leaf in element.leaves())  # before an array of any length
    if is_header:
        flaw = _struct_flaw(element.sized(1), spec.dtype) if spec.dtype.names else None
    else:
        flaw = _layout_flaw(element, stride, spec) or (None if is_vouched else _packing_flaw(element, stride, spec))
    type_flaw = None if is_vouched or buffer.types else _type_flaw(element, spec.dtype)
    if type_flaw and len(types := _types(element)) == 1 and types != {"bool"}:
        raise _two_readings(
            kernel, buffer, spec.dtype, _stored(*types), "dev.tensor(data, {!r})", "tensor.view(shape, {!r})"
        )
    if flaw := flaw or type_flaw:
        raise ArgumentError(
            f"{kernel.name}: {buffer.name} {flaw}; lay it out with dev.tensor(data, kernel.dtype_of({buffer.name!r})), "
            "or view bytes that are laid out already as that dtype"
        )


def _two_readings(
    kernel: Kernel, buffer: Buffer, given: np.dtype[Any], own: np.dtype[Any], values: str, bits: str
) -> ArgumentError:
    return ArgumentError(
        f"{kernel.name}: {buffer.name} holds {own}, got {given}. For its values, pass {values.format(own.name)}; "
        f"for its bits, pass {bits.format(own.name)}, or give the buffer a buffer attribute"
    )


def _type_flaw(element: Layout, dtype: np.dtype[Any]) -> str | None:
    if dtype.names and element.type == STRUCT:  # which is compared member by member
        return None
    own = set(map(_stored, _types(element)))
    if len(own) == 1 and own == _number_types(dtype):
        return None
    return f"holds {' and '.join(sorted(map(str, own)))}, so it would misread {dtype}"


def _layout_flaw(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    dtype, packed, rows = spec.dtype, _packed_bytes(element), _row_bytes(spec)
    if dtype.names and element.type == STRUCT:
        struct, size = replace(element, shape=(), strides=()), (stride, *element.strides)[-1]  # it may be an array
        flaw = f"its dtype has {dtype.itemsize}" if dtype.itemsize != size else _struct_flaw(struct, dtype)
        if flaw or not spec.nbytes % stride:
            return flaw and f"has {'structs' if element.shape else 'elements'} of {size} bytes, but {flaw}"
        return f"has elements of {stride // size} structs, which {_described(spec)} does not fill"
    if dtype.kind == "b" and "bool" in _types(element):
        return "holds bools of 4 bytes, got bools of 1 byte"
    if packed < stride and (packed in rows or (dtype.names and packed == dtype.itemsize)) and stride not in rows:
        return f"has elements of {stride} bytes, padding included, got {_described(spec)}, with {packed} bytes for each"
    matrices = (leaf.shape[-2:] for _, leaf in element.leaves() if leaf.is_column_major)
    if not dtype.names and spec.shape[-2:] in matrices:
        return f"holds column-major matrices, so it would read each of {_described(spec)} transposed"
    return _straddling(element, stride, spec) if spec.nbytes % stride else None


def _packing_flaw(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    if spec.dtype.names:
        return None
    is_padded = _packed_bytes(element) < stride
    if is_padded and _is_number(element) and stride not in _row_bytes(spec):
        return f"has {stride} bytes between its numbers, so it would skip some of {_described(spec)}"
    if (is_padded and spec.nbytes % stride) or (element.type == STRUCT and spec.nbytes < element.extent):
        flaw = f"has elements of {stride} bytes, padding included, which {_described(spec)} does not fill"
        return _straddling(element, stride, spec) or flaw
    return _straddling(element, stride, spec)


def _straddling(element: Layout, stride: int, spec: TensorSpec) -> str | None:
    """Of short rows that are neither whole vectors nor equal parts of one."""
    (first, *others), size = (leaf for _, leaf in element.leaves()), spec.dtype.itemsize
    if others or first.rank != VECTOR or size != first.item_bytes or stride in _row_bytes(spec) or len(spec.shape) < 2:
        return None
    if (spec.shape[-1], stride // size) not in ((3, 4), (4, 3)):
        return None
    got = f"{_described(spec)}, with rows of {spec.shape[-1]}"
    return f"has elements of {stride} bytes, or {stride // size} numbers, got {got}"


def _types(element: Layout) -> set[str]:
    """Those of its numbers."""
    return {kind for member in element.members for kind in _types(member)} if element.type == STRUCT else {element.type}


def _stored(scalar_type: str) -> np.dtype[Any]:
    return DTYPES["u32" if scalar_type == "bool" else scalar_type]


def _packed_bytes(element: Layout) -> int:
    return sum(len(leaf.offsets()) * leaf.item_bytes for _, leaf in element.leaves())


def _row_bytes(spec: TensorSpec) -> list[int]:
    return [math.prod(spec.shape[axis:]) * spec.dtype.itemsize for axis in range(1, len(spec.shape))]


def axes_of(kernel: Kernel, buffer: Buffer, spec: TensorSpec) -> tuple[int, ...]:
    """The axes of a tensor that its buffer's `shape` attribute describes."""
    rank, elements = len(parse(buffer.shape or "").terms), buffer.elements
    axes, tail = spec.shape[:rank], spec.shape[rank:]
    nbytes = math.prod(tail) * spec.dtype.itemsize
    if len(axes) == rank and (not tail or buffer.is_texture or spec.layout == CONTIGUOUS):
        if buffer.texels:
            if math.prod(tail) == texel_channels(buffer.texels, spec):
                return axes
        elif elements is None:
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
    elements = buffer.elements
    if elements is None or not _is_repacked(elements) or (buffer.shape is None and not elements.is_column_major):
        return False
    tail = spec.shape[-2:] if buffer.shape is None else spec.shape[len(parse(buffer.shape).terms) :]
    is_own_type = spec.dtype.itemsize == elements.item_bytes if buffer.types else spec.dtype == _stored(elements.type)
    return tail == elements.shape[1:] and is_own_type


def output_dtype(kernel: Kernel, buffer: Buffer) -> np.dtype[Any]:
    """Of what a kernel writes. With a `shape` attribute, it has the axes of a vector or a matrix."""
    if use := buffer.texels:
        channels = use.channels or FORMATS[use.format].channels
        return np.dtype((DTYPES[FORMATS[use.format].dtype], (channels,) * (channels > 1 and buffer.shape is not None)))
    elements, declared = buffer.elements, DTYPES[buffer.types[0]] if buffer.types else None
    if elements is None or (declared is not None and buffer.shape is None):
        return declared or DTYPES[kernel.dtype if kernel.dtype in ELEMENT_TYPES else "f32"]
    whole = kernel.dtype_of(buffer.name)
    if elements.type == STRUCT or (whole.names and not _is_repacked(elements)):
        return whole
    fits = declared is not None and declared.itemsize == elements.item_bytes
    number = declared if fits else _stored(elements.type)
    return np.dtype(
        (number, (elements.shape[1:] if _is_repacked(elements) else whole.shape) * (buffer.shape is not None))
    )


def dtype_for(kernel: Kernel, buffer: Buffer, array: NDArray[Any]) -> np.dtype[Any]:
    """What a host array is converted to, so that the kernel sees its values. Refuses one that has two readings."""
    short, elements = short_name(array.dtype), buffer.elements
    if array.dtype.names:
        whole = kernel.dtype_of(buffer.name).base if elements and elements.type == STRUCT else array.dtype
        return whole if set(whole.names or ()) == set(array.dtype.names) else array.dtype
    if buffer.types:
        alike = [name for name in buffer.types if is_float(DTYPES[name]) == is_float(array.dtype)]
        return DTYPES[short if short in buffer.types else (alike or buffer.types)[0]]
    if buffer.texels or buffer.is_texture:
        return texel_dtype(buffer.texels, array.dtype) if buffer.texels else array.dtype
    types = _types(elements) if elements else set()
    if not types and buffer.required and array.itemsize == 8 and short:
        raise ArgumentError(
            f"{kernel.name}: {buffer.name} is addressed by bytes, so it is unclear whether it expects {array.dtype} or "
            f"32-bit numbers. For the first, pass dev.tensor(array); for the second, "
            f"array.astype('{array.dtype.name[:-2]}32')"
        )
    if len(types) != 1 or not short or (buffer.count is not None and array.itemsize < 8):
        return array.dtype
    own = _stored(*types)
    # Unsigned words often hold packed bytes, or the bits of floats. Nobody means that by NumPy's defaults.
    may_be_bits = array.itemsize < own.itemsize or (is_float(array.dtype) and array.itemsize == own.itemsize)
    if may_be_bits and types == {"u32"} and buffer.required:
        raise _two_readings(kernel, buffer, array.dtype, own, "array.astype({!r})", "array.view({!r})")
    return own


def _is_number(element: Layout) -> bool:
    return element.type != STRUCT and not element.shape


def _is_repacked(elements: Layout) -> bool:
    is_dense = elements.strides[0] == math.prod(elements.shape[1:]) * elements.item_bytes
    is_simple = elements.type != STRUCT and 0 < elements.rank == len(elements.shape) - 1 <= MATRIX
    return is_simple and (elements.is_column_major or not is_dense)


def _struct_flaw(element: Layout, dtype: np.dtype[Any]) -> str | None:
    """A struct may be given other names for its own."""
    fields = dict(dtype.fields or {})
    for member in element.members:
        if member.name in fields and (offset := fields[member.name][1]) != member.offset:
            return f"{member.name} is at byte {offset} of its dtype, and not at {member.offset}"
    for path, leaf in element.leaves():
        for offset in leaf.offsets():
            if offset < dtype.itemsize and (found := _number_at(dtype, offset)) != _stored(leaf.type).name:
                return f"{'.'.join(path)} is {leaf.type} at byte {offset}, where its dtype has {found}"
    return None


def _number_at(dtype: np.dtype[Any], offset: int) -> str:
    offset %= dtype.base.itemsize
    for member, start, *_ in (dtype.base.fields or {}).values():
        if start <= offset < start + member.itemsize:
            return _number_at(member, offset - start)
    return "nothing" if offset or dtype.base.names else dtype.base.name


def _number_types(dtype: np.dtype[Any]) -> set[np.dtype[Any]]:
    fields = (dtype.base.fields or {}).values()
    return {kind for member, *_ in fields for kind in _number_types(member)} or {dtype.base}


def _described(spec: TensorSpec) -> str:
    return f"{'structs' if spec.dtype.names else spec.dtype} of shape {spec.shape}"
