"""Checking the tensors, textures and samplers of a dispatch, and working out the sizes that they imply."""

from collections.abc import Mapping, Sequence
from typing import Any

from hostrt.backends.protocol import DeviceInfo, ImageBinding, Sampler
from hostrt.errors import ArgumentError, DeviceError, type_name
from hostrt.registry import Buffer, Kernel, Scalar
from hostrt.registry.expression import Values, evaluate, parse
from hostrt.registry.kernel import COMBINED, ELEMENT_TYPES, IMAGE, TextureUse
from hostrt.registry.needs import formatless_needs
from hostrt.runtime.binding.elements import axes_of, check_elements, needs_repacking, output_dtype
from hostrt.runtime.binding.texel_buffers import texel_format
from hostrt.runtime.spec import CHANNELS_LAST, STRIDED, Shaped, TensorSpec, make_spec, short_name, texture_spec
from hostrt.spirv.rebinding import measured_bindings
from hostrt.texture_formats import FORMATS, Form, kind_text

_NUMBERS = {"f32": "floats", "u32": "unsigned integers", "i32": "signed integers"}
_NUMBERS |= {"u64": "unsigned 64-bit integers", "i64": "signed 64-bit integers"}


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
            _check_texture(kernel, buffer, buffer.texture, value.spec.form, info)
        return
    is_other_type = buffer.types and short_name(value.dtype) not in buffer.types
    if is_other_type and not (value.dtype.names and buffer.elements and value.dtype == kernel.dtype_of(buffer.name)):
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
    """What to bind of each texture, and of each tensor whose length the kernel can see. Its buffer may be longer."""
    ranges = []
    for place, buffer in enumerate(kernel.bound_buffers):
        if buffer.is_texture:
            form = specs[buffer.name].form
            ranges.append((place, form.first, 1 if buffer.kind == IMAGE else form.levels))
        elif buffer.texels:
            if not specs[buffer.name].nbytes:
                raise ArgumentError(f"{kernel.name}: {buffer.name} is a texel buffer, which Vulkan cannot bind empty")
            ranges.append((place, 0, specs[buffer.name].nbytes))
        elif buffer.binding in measured_bindings(kernel.spirv, kernel.arrays):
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
    if buffer.shape is None and (buffer.count is None or buffer.is_texture):
        raise ArgumentError(f"{prefix}, which has no shape attribute to size it by; pass it, or give it one")
    shape = parse(buffer.shape)(values) if buffer.shape is not None else (max(evaluate(buffer.count or "", values), 0),)
    if min(shape, default=0) < 0:
        raise ArgumentError(f"{prefix}, whose shape ({buffer.shape}) would be {shape}")
    if buffer.texture is None or buffer.texels:
        return make_spec(shape, output_dtype(kernel, buffer))
    return texture_spec(shape, Form(buffer.texture.format, buffer.texture.kind), info)


def image_bindings(kernel: Kernel, given: Mapping[str, Any], info: DeviceInfo) -> tuple[ImageBinding, ...]:
    """Those of the kernel's textures and samplers. A combined texture's own sampler is linear if it can be."""
    for each in kernel.samplers:
        if not isinstance(value := given.get(each.name), Sampler) and (value is not None or each.required):
            raise ArgumentError(f"{kernel.name}: {each.name} must be a Sampler, got {value!r}; dev.sampler() makes one")
    samplers = {each.binding: given.get(each.name) for each in kernel.samplers if each.binding is not None}
    own = {each.name: each for each in kernel.samplers}
    bindings, borders = [], dict[int | None, bool]()  # whether a sampler's is of integers
    for buffer in kernel.bound_buffers:
        if (use := buffer.texture) is None or buffer.binding is None:
            continue
        spec, sampler = given[buffer.name].spec, samplers.pop(buffer.binding, None)
        binding = ImageBinding(buffer.binding, buffer.kind != IMAGE, buffer.kind == IMAGE, None)
        if buffer.texels:
            bindings.append(binding._replace(buffer_format=texel_format(kernel, buffer, spec, info)))
            continue
        is_filtered, has_integers = spec.form.format in info.filtered_formats, use.seen_as != "f32"
        if buffer.kind == COMBINED:
            sampler = sampler or Sampler("linear" if is_filtered else "nearest", "clamp")
        filters = (each.filter for each in (sampler, *map(given.get, use.samplers)) if each)
        if not is_filtered and "linear" in filters:
            raise ArgumentError(
                f"{kernel.name}: {buffer.name} is {spec.form.format}, which {info.name} cannot filter; "
                "use dev.sampler('nearest')"
            )
        for each in (own[name] for name in use.samplers):
            if given[each.name].address == "border" and borders.setdefault(each.binding, has_integers) != has_integers:
                raise ArgumentError(
                    f"{kernel.name}: {each.name} samples both floats and integers, and Vulkan's borders are of one or "
                    "the other; declare a sampler for each"
                )
        bindings.append(binding._replace(sampler=sampler, kind=use.kind, has_integer_border=has_integers))
    for number, sampler in samplers.items():
        bindings.append(ImageBinding(number, False, False, sampler, has_integer_border=borders.get(number, False)))
    return tuple(bindings)


def image_formats(kernel: Kernel, formats: Mapping[Buffer, str], info: DeviceInfo) -> tuple[tuple[int, str], ...]:
    """The format to declare at each writable texture's binding. Those in an array have one, or else none."""
    firsts = {each: kernel.first_bindings.get(each.binding, each.binding or 0) for each in formats}
    mixed = {first for each, first in firsts.items() if formats[each] != formats[kernel.bound_buffers[first]]}
    for each in (each for each, first in firsts.items() if first in mixed):
        first = kernel.bound_buffers[firsts[each]]
        if formats[each] != formats[first] and not info.capabilities.issuperset(formatless_needs(each)):
            raise DeviceError(
                f"{kernel.name}: {first.name} is {formats[first]} and {each.name} is {formats[each]}, but {info.name} "
                "can pick only among writable textures of one format"
            )
    return tuple((each.binding or 0, "" if firsts[each] in mixed else name) for each, name in formats.items())


def _check_texture(kernel: Kernel, buffer: Buffer, use: TextureUse, form: Form, info: DeviceInfo) -> None:
    prefix, name = f"{kernel.name}: {buffer.name} must", form.format
    if form.kind != use.kind and not (form.is_cube and use.kind == "2d_array"):  # which is how HLSL writes a cube
        raise ArgumentError(
            f"{prefix} be a {kind_text(use.kind)} texture, got a {kind_text(form.kind)} one; "
            f"make it with kind={use.kind!r}"
        )
    if use.derives_level and form.levels > 1 and not any("Derivative" in each for each in kernel.capabilities):
        raise ArgumentError(
            f"{prefix} have one level, since Sample would pick among its {form.levels} by derivatives. Pass its "
            '.level(0), use SampleLevel or SampleGrad, or give the kernel [requires("ComputeDerivativeGroupQuadsKHR")]'
        )
    if FORMATS[name].seen_as != use.seen_as:
        raise ArgumentError(
            f"{prefix} have a format that a kernel sees as {_NUMBERS[use.seen_as]}, such as {use.format}, got {name}"
        )
    if use.atomic and name != use.format:
        raise ArgumentError(f"{prefix} be {use.format}, since it is updated atomically, got {name}")
    if buffer.kind != IMAGE and name not in info.sampled_formats:
        raise DeviceError(f"{prefix} be declared as RW, since {info.name} cannot sample {name}")
    if buffer.kind == IMAGE and name not in info.writable_formats:
        raise DeviceError(f"{prefix} have a format that {info.name} can write, such as rgba8 or rgba32f, got {name}")
