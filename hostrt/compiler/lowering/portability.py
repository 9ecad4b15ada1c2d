"""Rewrites that let Slang's output run on plain Vulkan 1.1, and be the same from any folder."""

import re
from collections.abc import Collection

from hostrt.compiler.lowering.floats import classify_by_bits
from hostrt.khronos import CAPABILITY_NUMBERS
from hostrt.spirv.accesses import find_accesses
from hostrt.spirv.builder import Code
from hostrt.spirv.codes import EXECUTION_MODES, BuiltIn, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module, decode_string
from hostrt.spirv.narrow import mark_narrow_accesses

_SOURCE_INFO = (Op.SOURCE, Op.SOURCE_CONTINUED, Op.SOURCE_EXTENSION, Op.MODULE_PROCESSED)
LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_FRAGMENT_MODES = (5088, 5089)  # which Slang gives any kernel that votes in a quad
_COUNTER_BUFFER = 5634  # a decoration
_SAMPLED = 1  # as against a storage image
_DERIVATIVE_GROUP_MODES = (5289, 5290)
_BIAS, _LOD, _CONSTANT_OFFSET, _OFFSET = 1, 2, 8, 16  # image operands
_ARRAY_CAPABILITIES = [
    name
    for name in CAPABILITY_NUMBERS
    if re.fullmatch(r"\w+Array\w+Indexing|ShaderNonUniform|RuntimeDescriptorArray", name)
]
# With no uniform buffers left, the narrower capability is enough, and more devices have it.
_NARROWER = {
    CAPABILITY_NUMBERS[f"UniformAndStorageBuffer{bits}BitAccess"]: CAPABILITY_NUMBERS[f"StorageBuffer{bits}BitAccess"]
    for bits in (8, 16)
}
# Extensions that only tools read, or that Vulkan 1.1 has under another name. Few devices would take them.
_NEEDLESS = ("SPV_GOOGLE_", "SPV_AMD_gpu_shader_", "SPV_KHR_relaxed_extended_instruction")


def make_portable(module: Module, requirements: Collection[str]) -> None:
    """Apply every rewrite, after the buffers have been split."""
    module.drop(*_SOURCE_INFO)
    module.drop(Op.EXECUTION_MODE, where=lambda words: words[1] in _FRAGMENT_MODES)
    _drop_needless_extensions(module)
    _drop_descriptor_indexing(module)
    if not any("Derivative" in each for each in requirements):
        _sample_the_only_level(module)
    _sample_any_format(module)
    _index_by_element(module)
    _select_by_component(module)
    _hide_local_addresses(module)
    classify_by_bits(module)
    _mark_specialized_composites(module)
    mark_narrow_accesses(module)
    _specialize_workgroup_by_built_in(module)


def workgroup_ids(module: Module) -> list[int]:
    """The constants that give the workgroup's size on each axis, if it has any, before `make_portable`."""
    size = module.built_in(BuiltIn.WORKGROUP_SIZE)
    return module.definitions[size].words[2:] if size else execution_mode(module, _LOCAL_SIZE_ID)


def execution_mode(module: Module, mode: int) -> list[int]:
    return next((each.words[2:] for each in module.find(*EXECUTION_MODES) if each.words[1] == mode), [])


def _drop_needless_extensions(module: Module) -> None:
    module.drop(Op.DECORATE_STRING, Op.MEMBER_DECORATE_STRING)
    module.drop(Op.DECORATE_ID, where=lambda words: words[1] == _COUNTER_BUFFER)
    module.drop(Op.EXTENSION, where=lambda words: decode_string(words).startswith(_NEEDLESS))
    if any(decode_string(each.words) == "SPV_EXT_physical_storage_buffer" for each in module.find(Op.EXTENSION)):
        module.remove_extensions("SPV_EXT_physical_storage_buffer")
        module.add_extension("SPV_KHR_physical_storage_buffer")


def _drop_descriptor_indexing(module: Module) -> None:
    module.change_capabilities(removed=_ARRAY_CAPABILITIES)
    module.remove_extensions("SPV_EXT_descriptor_indexing")
    for each in module.find(Op.CAPABILITY):
        each.words[0] = _NARROWER.get(each.words[0], each.words[0])
    module.drop(Op.DECORATE, where=lambda words: words[1] == Decoration.NON_UNIFORM)


def _sample_the_only_level(module: Module) -> None:
    """On a texture of one level, `Sample` can do without derivatives, which few devices have in compute shaders."""
    if any(each.op == Op.IMAGE_QUERY_LOD or Op.DPDX <= each.op <= Op.FWIDTH_COARSE for each in module.code):
        return
    for each in module.code:
        if each.op == Op.IMAGE_SAMPLE_IMPLICIT_LOD:
            mask, *operands = each.words[4:] or [0]
            offset = operands[mask & _BIAS :][: bool(mask & (_CONSTANT_OFFSET | _OFFSET))]
            level = module.intern(Op.CONSTANT, module.intern(Op.TYPE_FLOAT, 32), 0)
            each.op = Op.IMAGE_SAMPLE_EXPLICIT_LOD
            each.words[4:] = [mask & (_CONSTANT_OFFSET | _OFFSET) | _LOD, level, *offset]
    module.change_capabilities(removed=["ComputeDerivativeGroupQuadsKHR", "ComputeDerivativeGroupLinearKHR"])
    module.remove_extensions("SPV_KHR_compute_shader_derivatives", "SPV_NV_compute_shader_derivatives")
    module.drop(Op.EXECUTION_MODE, where=lambda words: words[1] in _DERIVATIVE_GROUP_MODES)


def _sample_any_format(module: Module) -> None:
    """Slang gives a sampled texture of integers a format, which would make loads from any other undefined."""
    firsts, merged = dict[tuple[int, ...], int](), dict[int, int]()
    for each in module.declarations:
        if each.op == Op.TYPE_IMAGE and each.words[6] == _SAMPLED:
            each.words[7] = 0
        elif each.op in (Op.TYPE_SAMPLED_IMAGE, Op.TYPE_POINTER):
            each.words[-1] = merged.get(each.words[-1], each.words[-1])
        if each.op in (Op.TYPE_IMAGE, Op.TYPE_SAMPLED_IMAGE):  # which may not be declared twice
            first = firsts.setdefault((each.op, *each.words[1:]), each.words[0])
            merged |= {each.words[0]: first} if first != each.words[0] else {}
    for each in module.code:
        if each.op in (Op.LOAD, Op.COPY_OBJECT, Op.IMAGE, Op.SAMPLED_IMAGE):
            each.words[0] = merged.get(each.words[0], each.words[0])
    module.remove(merged)


def _index_by_element(module: Module) -> None:
    """Undo Slang's `index * size / size` in buffer addresses.

    It keeps drivers from folding constant offsets into loads, and wraps a wild index into range.
    """
    buffers = {each.words[0] for each in module.decorated(Decoration.BINDING)}
    for chain in module.code:
        if chain.op != Op.ACCESS_CHAIN or chain.words[2] not in buffers:
            continue
        buffers.add(chain.words[1])
        quotient = module.definitions.get(chain.words[-1])
        if len(chain.words) < 4 or quotient is None or quotient.op != Op.U_DIV:
            continue
        size, product = module.constant(quotient.words[3]), module.definitions.get(quotient.words[2])
        if size and product and product.op == Op.I_MUL:
            for factor, other in (product.words[2:], product.words[:1:-1]):
                if module.constant(factor) == size:
                    chain.words[-1] = other


def _select_by_component(module: Module) -> None:
    """Before SPIR-V 1.4, a choice of vectors takes a condition for each component. Slang gives it one for all."""
    types, code = module.value_types(), list[Instruction]()
    for each in module.code:
        kind = module.definitions[each.words[0]] if each.op == Op.SELECT else None
        if kind and kind.op == Op.TYPE_VECTOR and module.definitions[types[each.words[2]]].op == Op.TYPE_BOOL:
            flags, condition = module.intern(Op.TYPE_VECTOR, types[each.words[2]], kind.words[2]), each.words[2]
            each.words[2] = module.new_id()
            code.append(Instruction(Op.COMPOSITE_CONSTRUCT, [flags, each.words[2], *[condition] * kind.words[2]]))
        code.append(each)
    module.code[:] = code


def _hide_local_addresses(module: Module) -> None:
    """NVIDIA's compiler fails on a pointer that is made straight from an item of a local array of numbers.

    So each such number gains a zero that no compiler can foresee.
    """
    pointers = {
        each.words[0] for each in module.find(Op.TYPE_POINTER) if each.words[1] == Storage.PHYSICAL_STORAGE_BUFFER
    }
    casts = [each for each in module.code if each.op in (Op.CONVERT_U_TO_PTR, Op.BITCAST) and each.words[0] in pointers]
    types = module.value_types() if casts else {}
    casts = [each for each in casts if types[each.words[2]] not in pointers]
    local = (each for each in find_accesses(module) if each.storage in (Storage.FUNCTION, Storage.PRIVATE))
    if not (casts and any(None in map(module.constant, each.chain) for each in local)):
        return
    code, old, module.code = Code(module), module.code, []
    for each in old:
        if each in casts:
            low, high = code.words_of(each.words[2], types[each.words[2]])
            group, groups = (code.built_in(name)[0] for name in (BuiltIn.WORKGROUP_ID, BuiltIn.WORKGROUPS))
            low = code.add(low, code.index_if(code.test(Op.U_GREATER_THAN_EQUAL, group, groups), group))
            pair = code.value(Op.COMPOSITE_CONSTRUCT, module.intern(Op.TYPE_VECTOR, code.uint, 2), low, high)
            each.op, each.words[2] = Op.BITCAST, pair
        module.code.append(each)


def _mark_specialized_composites(module: Module) -> None:
    """Slang emits some vectors of specialization constants as ordinary constants, which is invalid."""
    specialized: set[int] = set()
    for each in module.declarations:
        if each.op == Op.CONSTANT_COMPOSITE and not specialized.isdisjoint(each.words[2:]):
            each.op = Op.SPEC_CONSTANT_COMPOSITE
        if Op.SPEC_CONSTANT_TRUE <= each.op <= Op.SPEC_CONSTANT_OP:
            specialized.add(each.words[1])


def _specialize_workgroup_by_built_in(module: Module) -> None:
    """LocalSizeId needs Vulkan 1.3 and a feature; the WorkgroupSize built-in needs neither."""
    axes = execution_mode(module, _LOCAL_SIZE_ID)
    if not axes:
        return
    built_in = [Decoration.BUILT_IN, BuiltIn.WORKGROUP_SIZE]
    module.drop(Op.DECORATE, where=lambda words: words[1:] == built_in)
    uint, zero = module.uint, module.number(0)
    signed = [each for each in dict.fromkeys(axes) if module.definitions[each].words[0] != uint]
    unsigned = {each: _as_unsigned(module, each) for each in signed if module.definitions[each].op == Op.SPEC_CONSTANT}
    sizes = []
    for axis in axes:
        if (fixed := module.constant(axis)) is not None:
            sizes.append(module.number(fixed))
        elif axis in unsigned or axis not in signed:
            sizes.append(unsigned.get(axis, axis))
        else:
            sizes.append(module.declare(Op.SPEC_CONSTANT_OP, uint, Op.I_ADD, axis, zero))
    size = module.declare(Op.SPEC_CONSTANT_COMPOSITE, module.intern(Op.TYPE_VECTOR, uint, 3), *sizes)
    module.decorate(size, *built_in)
    for each in module.find(Op.EXECUTION_MODE_ID):
        if each.words[1] == _LOCAL_SIZE_ID:
            each.op, each.words = Op.EXECUTION_MODE, [each.words[0], LOCAL_SIZE, 1, 1, 1]


def _as_unsigned(module: Module, constant: int) -> int:
    """Move a signed constant's id to a new unsigned one, from which it is then computed.

    MoltenVK takes each axis of the workgroup's size from the id on that very value.
    """
    old, uint, zero = module.definitions[constant], module.uint, module.number(0)
    new = module.declare(Op.SPEC_CONSTANT, uint, old.words[2])
    first = [module.definitions[each] for each in (uint, zero, new)]
    module.declarations[:] = [*first, *(each for each in module.declarations if each not in first)]
    old.op, old.words[2:] = Op.SPEC_CONSTANT_OP, [Op.I_ADD, new, zero]
    for each in module.decorated(Decoration.SPEC_ID):
        if each.words[0] == constant:
            each.words[0] = new
    return new
