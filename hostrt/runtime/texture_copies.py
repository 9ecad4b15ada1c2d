"""The plans that copy a texture's levels on the device, and that make the smaller ones."""

from typing import Any

import numpy as np

from hostrt.backends.protocol import COPY_IMAGE, Extras, Step
from hostrt.integers import ceil_div
from hostrt.runtime.binding.launch import Origin
from hostrt.runtime.copies import Place, add_copy
from hostrt.runtime.plan import Builder, Plan, Role, builtin
from hostrt.runtime.spec import TensorSpec, level_spec
from hostrt.runtime.views import on_views
from hostrt.texture_formats import FORMATS

# As `halve_texels` numbers them, by the last word of a VkFormat.
_ENCODINGS = {"UNORM": 0, "SNORM": 1, "SFLOAT": 2, "SRGB": 3, "UINT": 4, "SINT": 4}


def copy_texels(source: Any, result: Any) -> None:
    """Between a Texture and a contiguous Tensor or another Texture, of one device, dtype and size.

    The levels of `result` that `source` lacks are made anew.
    """
    _run(_add_copies, source, result)


def make_levels(texture: Any) -> None:
    _run(_add_levels, texture)


def _run(add: Any, *tensors: Any) -> None:
    device, is_shared = tensors[0].device, tensors[0].storage is tensors[-1].storage
    if (plan := device.plans.get(key := (add, is_shared, *(each.spec for each in tensors)))) is None:
        builder = Builder(device.plans, len(tensors))
        add(builder, *(Role(0 if is_shared else number, each.spec) for number, each in enumerate(tensors)))
        device.plans.keep(key, plan := Plan(builder.steps, builder.info, builder.allocated))
    device.queue.run(on_views(device.plans, plan, tensors), [each.storage for each in tensors])


def _add_copies(plan: Builder, source: Role, result: Role) -> None:
    if not result.spec.is_texture:
        if plan.info.addresses_tensors:
            _add_transfer(plan, source, result)
        else:
            add_copy(plan, Place(_read(plan, source).number), Place(result.number), result.nbytes)
        return
    if source.spec.is_texture:
        own, other = source.spec.form, result.spec.form
        common = min(own.levels, other.levels) if own.is_layered == other.is_layered else 1
        levels = [_read(plan, _level(source, number)) for number in range(common)]
    elif plan.info.addresses_tensors:
        levels = [source]
    else:
        levels = [_words(plan, source.spec)]
        add_copy(plan, Place(source.number), Place(levels[0].number), source.nbytes)
    for number, level in enumerate(levels):
        _add_transfer(plan, level, _level(result, number))
    _add_halvings(plan, result, len(levels), levels[-1])


def _add_levels(plan: Builder, texture: Role) -> None:
    _add_halvings(plan, texture, 1, _read(plan, texture))


def _add_halvings(plan: Builder, texture: Role, first: int, larger: Role) -> None:
    """Make the levels from `first` on. `larger` holds the bytes of the one before."""
    form = texture.spec.form
    format, bits = FORMATS[form.format], min(8 * texture.dtype.itemsize, 32)
    for number in range(first, form.levels):
        level, before = _level(texture, number), _level(texture, number - 1)
        sizes, halved = ((1, 1, *each.shape[:-1])[-3:] for each in (before, level))
        plan.dispatch(
            builtin("halve_texels"),
            source=larger.view(ceil_div(before.nbytes, 4), np.uint32),
            result=(larger := _words(plan, level.spec)),
            sizes=sizes,
            halved=halved,
            channels=8 * texture.dtype.itemsize * format.channels // bits,  # a 64-bit integer counts as two
            bits=bits,
            encoding=_ENCODINGS[format.vulkan.rpartition("_")[2]],
        )
        _add_transfer(plan, larger, level)


def _add_transfer(plan: Builder, source: Role, result: Role) -> None:
    """One of them is a texture. The step shows in a profile as the kernel that copies tensors."""
    place, texture = (0, source) if source.spec.is_texture else (1, result)
    origin = Origin(builtin("copy_words"), {}, {}, 2 * texture.nbytes, None)
    roles, extras = (source.number, result.number), Extras(((place, texture.spec.form.first, 1),))
    plan.steps.append(Step(COPY_IMAGE, b"", (1, 1, 1), roles, roles[1:], origin.nbytes, origin, extras))


def _read(plan: Builder, texture: Role) -> Role:
    _add_transfer(plan, texture, scratch := _words(plan, texture.spec))
    return scratch


def _words(plan: Builder, spec: TensorSpec) -> Role:
    return plan.empty(ceil_div(spec.nbytes, 4), np.uint32)


def _level(texture: Role, number: int) -> Role:
    return Role(texture.number, level_spec(texture.spec, number))
