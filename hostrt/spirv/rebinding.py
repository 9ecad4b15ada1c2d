"""Rewrites that fit a kernel's bindings to a device, or to the textures of one dispatch."""

import struct
from collections.abc import Mapping
from functools import lru_cache

from hostrt.khronos import CAPABILITY_NUMBERS
from hostrt.spirv.accesses import pointer_paths
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.module import Module
from hostrt.spirv.picks import Arrays, with_their_arrays
from hostrt.texture_formats import SPIRV_FORMATS


@lru_cache(maxsize=256)
def measured_bindings(spirv: bytes, arrays: Arrays) -> frozenset[int]:
    """Those of the buffers whose length a module asks for, with all others in the array of one."""
    if struct.pack("<HH", Op.ARRAY_LENGTH, 5) not in spirv:  # the instruction's first word, which saves parsing
        return frozenset()
    module = Module(spirv)
    paths = pointer_paths(module)  # a slot's buffer is reached through a chain
    pointers = (each.words[2] for each in module.code if each.op == Op.ARRAY_LENGTH)
    measured = (module.decorations(paths.get(each, [each])[0]) for each in pointers)
    return with_their_arrays((binding for each in measured for binding in each.get(Decoration.BINDING, ())), arrays)


def move_variable(module: Module, variable: int, storage: int) -> None:
    """Put a global in another storage class."""

    def moved(pointer: int) -> int:
        return module.intern(Op.TYPE_POINTER, storage, module.pointee(pointer).words[0])

    module.retype(variable, moved(variable))
    derived = {variable}
    for each in module.code:
        if each.op in DERIVED_POINTERS and each.words[2] in derived:
            each.words[0] = moved(each.words[1])
            derived.add(each.words[1])


def move_to_buffer(module: Module, block: int) -> None:
    """Make a push-constant block a storage buffer, whose rules of layout are the same."""
    move_variable(module, block, Storage.STORAGE_BUFFER)
    declared = {each.words[0] for each in module.find(Op.CAPABILITY)}
    narrow = [bits for bits in (8, 16) if CAPABILITY_NUMBERS[f"StoragePushConstant{bits}"] in declared]
    module.change_capabilities(added=[f"StorageBuffer{bits}BitAccess" for bits in narrow])


def without_push_constants(module: Module, binding: int) -> None:
    """Have the kernel read its push constants from a buffer at `binding`."""
    for block in module.variables(Storage.PUSH_CONSTANT):
        move_to_buffer(module, block)
        module.bind(block, binding)
        module.decorate(block, Decoration.NON_WRITABLE)


def allow_aliasing(module: Module, bindings: int) -> None:
    """Let so many first bindings, and all pointers, reach the same memory."""
    variables = {each.words[0] for each in module.decorated(Decoration.BINDING) if each.words[2] < bindings}
    module.drop(Op.MEMBER_DECORATE, where=lambda words: words[2] in (Decoration.RESTRICT, Decoration.NON_WRITABLE))
    for words in (each.words for each in module.find(Op.DECORATE)):
        if words[1] == Decoration.RESTRICT or (words[1] == Decoration.NON_WRITABLE and words[0] in variables):
            words[1] = Decoration.ALIASED
        elif words[1] == Decoration.RESTRICT_POINTER:
            words[1] = Decoration.ALIASED_POINTER


def set_image_formats(module: Module, formats: Mapping[int, str]) -> None:
    """Give the storage image at each binding a format. Not all devices can read or write one that has none."""
    for variable in module.variables(Storage.UNIFORM_CONSTANT):
        if (name := formats.get(module.decorations(variable).get(Decoration.BINDING, [-1])[0])) is None:
            continue
        _, *operands = module.pointee(variable).words
        image = module.intern(Op.TYPE_IMAGE, *operands[:6], SPIRV_FORMATS.index(name))
        pointer = module.intern(Op.TYPE_POINTER, Storage.UNIFORM_CONSTANT, image)
        module.retype(variable, pointer)
        types = {variable: pointer}
        for each in module.code:
            if each.op in (*DERIVED_POINTERS, Op.LOAD) and each.words[2] in types:
                each.words[0] = types[each.words[1]] = image if each.op == Op.LOAD else types[each.words[2]]
