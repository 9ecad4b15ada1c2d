"""Checking the tensors, textures and samplers of a dispatch, and working out the sizes that they imply."""

from collections.abc import Mapping, Sequence
from typing import Any

from hostrt.backends.protocol import DeviceInfo, ImageBinding, Sampler
from hostrt.errors import ArgumentError, DeviceError, type_name
from hostrt.registry import Buffer, Kernel, Scalar
from hostrt.registry.expression import Values, evaluate, parse
from hostrt.registry.kernel import COMBINED, ELEMENT_TYPES, IMAGE, TextureUse
from hostrt.runtime.binding.elements import axes_of, check_elements, needs_repacking, output_dtype
from hostrt.runtime.spec import CHANNELS_LAST, STRIDED, Shaped, TensorSpec, make_spec, short_name, texture_spec
from hostrt.spirv.rebinding import measured_bindings
from hostrt.texture_formats import FORMATS

_NUMBERS = {"f32": "floats", "u32": "unsigned integers", "i32": "signed integers"}


def check_resource(kernel: Kernel, buffer: Buffer, value: Any, info: DeviceInfo) -> None:
    """Check all but its size."""
    prefix = f"{kernel.name}: {buffer.name} must"
    kind = "Texture" if buffer.is_texture else "Tensor"
    if not isinstance(value, Shaped) or value.spec.is_texture != buffer.is_texture:
        got = "a Texture" if isinstance(value, Shaped) and value.spec.is_texture else "a Tensor"
        got = got if isinstance(value, Shaped) else type_name(value)
        raise ArgumentError(f"{prefix} be a {kind}, got {got}; dev.{kind.lower()}(array) makes one")
    if buffer.is_texture:
        if buffer.texture:
            _check_texture(prefix, buffer, buffer.texture, value.spec, info)
        return
    if buffer.types and short_name(value.dtype) not in buffer.types and not _has_element_dtype(kernel, buffer, value):
        expected = " or ".join(f"{ELEMENT_TYPES[name]} ({name})" for name in buffer.types)
        raise ArgumentError(f"{prefix} have dtype {expected}, got {value.dtype}")
    if buffer.required and not (needs_packing(kernel, value.spec) or needs_repacking(buffer, value.spec)):
        check_elements(kernel, buffer, value.spec)


def needs_packing(kernel: Kernel, spec: TensorSpec) -> bool:
    """Whether the kernel would misread a tensor in its stored order."""
    if spec.layout != CHANNELS_LAST:
        return spec.layout == STRIDED
    return kernel.layout.lower() == "nchw" if kernel.layout else spec.layout_inferred and kernel.status != "internal"


def exact_ranges(kernel: Kernel, specs: Mapping[str, TensorSpec]) -> list[tuple[int, int, int]]:
    """What to bind of each tensor whose length the kernel asks for. Its buffer may be longer."""
    ranges = []
    for place, buffer in enumerate(kernel.bound_buffers):
        if buffer.binding in measured_bindings(kernel.spirv):
            nbytes, stride = specs[buffer.name].nbytes, buffer.elements.strides[0] if buffer.elements else 4
            if (nbytes % 4 and not stride % 4) or (not nbytes and stride == 1):
                raise ArgumentError(
                    f"{kernel.name}: {buffer.name} has {nbytes} bytes, which GetDimensions cannot count in units of "
                    f"{stride}; pad it, or pass its length as a scalar"
                )
            ranges.append((place, 0, nbytes or 1))  # a range cannot be empty, but one byte holds no element
    return ranges


def inferred_sizes(kernel: Kernel, specs: Mapping[Buffer, TensorSpec]) -> dict[str, Any]:
    """The arguments that stand alone on an axis of a `shape` attribute. The first tensor to have one gives it."""
    shaped = {buffer: axes_of(kernel, buffer, spec) for buffer, spec in specs.items() if buffer.shape is not None}
    return sizes_on_axes(kernel, shaped)


def sizes_on_axes(kernel: Kernel, axes: Mapping[Buffer, Sequence[int]]) -> dict[str, Any]:
    found: dict[str, dict[int | None, int]] = {}
    for buffer, own in axes.items():
        for bare, size in zip(parse(buffer.shape or "").bare, own, strict=True):
            if bare:
                found.setdefault(kernel.arguments[bare[0]].name, {}).setdefault(bare[1], size)
    sizes: dict[str, Any] = {}
    for name, parts in found.items():
        argument = kernel.arguments[name]
        if None in parts:
            sizes[name] = parts[None]
        elif isinstance(argument, Scalar) and len(parts) == len(argument.offsets):
            sizes[name] = [parts[component] for component in range(len(parts))]
    return sizes


def used_bytes(kernel: Kernel, buffer: Buffer, spec: TensorSpec, values: Values) -> int:
    """Check a tensor's size, and give the bytes of it that the kernel declares it uses."""
    prefix = f"{kernel.name}: {buffer.name} must have"
    if not all(name in values for name, _ in parse(buffer.shape or "").names):
        return 0  # it is unused, and so is a scalar that was left out
    if buffer.shape is not None and (wanted := parse(buffer.shape)(values)) != (axes := axes_of(kernel, buffer, spec)):
        raise ArgumentError(
            f"{prefix} shape ({buffer.shape}), which is {wanted} by the other arguments, got {axes}"
            + f" in a tensor of shape {spec.shape}" * (axes != spec.shape)
        )
    needed = spec.size if buffer.count is None else max(evaluate(buffer.count, values), 0)
    if spec.size < needed:
        raise ArgumentError(f"{prefix} at least {needed} elements ({buffer.count}), got {spec.size}: it is too short")
    return needed * spec.dtype.itemsize


def output_spec(kernel: Kernel, buffer: Buffer, values: Values, info: DeviceInfo) -> TensorSpec:
    """Of a written buffer that the caller left out."""
    prefix = f"{kernel.name}: missing argument {buffer.name}"
    if buffer.shape is None and (buffer.count is None or buffer.texture):
        raise ArgumentError(f"{prefix}, which has no shape attribute to size it by; pass it, or give it one")
    shape = parse(buffer.shape)(values) if buffer.shape is not None else (max(evaluate(buffer.count or "", values), 0),)
    if min(shape, default=0) < 0:
        raise ArgumentError(f"{prefix}, whose shape ({buffer.shape}) would be {shape}")
    if buffer.texture is None:
        return make_spec(shape, output_dtype(kernel, buffer))
    return texture_spec((*shape, FORMATS[buffer.texture.format].channels), buffer.texture.format, info)


def image_bindings(kernel: Kernel, given: Mapping[str, Any], info: DeviceInfo) -> tuple[ImageBinding, ...]:
    """Those of the kernel's textures and samplers. A combined texture's own sampler is linear if it can be."""
    for each in kernel.samplers:
        if not isinstance(value := given.get(each.name), Sampler) and (value is not None or each.required):
            raise ArgumentError(f"{kernel.name}: {each.name} must be a Sampler, got {value!r}; dev.sampler() makes one")
    samplers = {each.binding: given.get(each.name) for each in kernel.samplers if each.binding is not None}
    bindings = []
    for buffer in kernel.bound_buffers:
        if buffer.texture and buffer.binding is not None:
            name, sampler = given[buffer.name].layout, samplers.pop(buffer.binding, None)
            is_filtered = name in info.filtered_formats
            if buffer.kind == COMBINED:
                sampler = sampler or Sampler("linear" if is_filtered else "nearest", "clamp")
            used = [sampler, *(given[each] for each in buffer.texture.samplers)]
            if not is_filtered and any(each and each.filter == "linear" for each in used):
                raise ArgumentError(
                    f"{kernel.name}: {buffer.name} is {name}, which {info.name} cannot filter; "
                    "use dev.sampler('nearest')"
                )
            bindings.append(ImageBinding(buffer.binding, buffer.kind != IMAGE, buffer.kind == IMAGE, sampler))
    return (*bindings, *(ImageBinding(binding, False, False, sampler) for binding, sampler in samplers.items()))


def _has_element_dtype(kernel: Kernel, buffer: Buffer, value: Shaped) -> bool:
    return bool(value.dtype.names and buffer.elements) and value.dtype == kernel.dtype_of(buffer.name)


def _check_texture(prefix: str, buffer: Buffer, use: TextureUse, spec: TensorSpec, info: DeviceInfo) -> None:
    name = spec.layout
    if len(spec.shape) - 1 != use.dimensions:
        raise ArgumentError(f"{prefix} be a {use.dimensions}D texture, got a {len(spec.shape) - 1}D one")
    if FORMATS[name].seen_as != use.seen_as:
        raise ArgumentError(
            f"{prefix} have a format that a kernel sees as {_NUMBERS[use.seen_as]}, such as {use.format}, got {name}"
        )
    if use.atomic and name not in ("r32ui", "r32i"):
        raise ArgumentError(f"{prefix} be r32ui or r32i, since it is updated atomically, got {name}")
    if buffer.kind == IMAGE and name not in info.writable_formats:
        raise DeviceError(f"{prefix} have a format that {info.name} can write, such as rgba8 or rgba32f, got {name}")
