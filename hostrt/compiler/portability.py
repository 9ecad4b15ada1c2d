"""Rewrites that let Slang's output run on plain Vulkan 1.1, and be the same from any folder."""

from hostrt.spirv.codes import CAPABILITIES, Decoration, Op
from hostrt.spirv.module import Instruction, Module, decode_string
from hostrt.spirv.narrow import mark_narrow_accesses

_SOURCE_INFO = (Op.SOURCE, Op.SOURCE_CONTINUED, Op.SOURCE_EXTENSION, Op.MODULE_PROCESSED)
_LOCAL_SIZE, _LOCAL_SIZE_ID = 17, 38
_WORKGROUP_SIZE_BUILT_IN = 25
_NUMBERS = {name: number for number, name in CAPABILITIES.items()}
_ARRAY_CAPABILITIES = {
    number
    for name, number in _NUMBERS.items()
    if "Indexing" in name or name in ("ShaderNonUniform", "RuntimeDescriptorArray")
}
# With no uniform buffers left, the narrower capability is enough, and more devices have it.
_NARROWER = {
    _NUMBERS[f"UniformAndStorageBuffer{bits}BitAccess"]: _NUMBERS[f"StorageBuffer{bits}BitAccess"] for bits in (8, 16)
}


def make_portable(module: Module) -> None:
    """Apply every rewrite, after the buffers have been split."""
    module.debug[:] = [each for each in module.debug if each.op not in _SOURCE_INFO]
    _drop_descriptor_indexing(module)
    _index_by_element(module)
    _mark_specialized_composites(module)
    mark_narrow_accesses(module)
    _specialize_workgroup_by_built_in(module)


def capabilities(module: Module) -> tuple[str, ...]:
    """The names of the capabilities that the module declares, beyond those of any shader."""
    numbers = {each.words[0] for each in module.preamble if each.op == Op.CAPABILITY}
    return tuple(sorted({CAPABILITIES.get(number, f"Capability{number}") for number in numbers} - {"Shader", "Matrix"}))


def workgroup_ids(module: Module) -> list[int]:
    """The constants that give the workgroup's size on each axis, before `make_portable`."""
    for each in module.preamble:
        if each.op == Op.EXECUTION_MODE_ID and each.words[1] == _LOCAL_SIZE_ID:
            return each.words[2:]
    return []


def _drop_descriptor_indexing(module: Module) -> None:
    def is_needed(each: Instruction) -> bool:
        if each.op == Op.EXTENSION:
            return decode_string(each.words) != "SPV_EXT_descriptor_indexing"
        return each.op != Op.CAPABILITY or each.words[0] not in _ARRAY_CAPABILITIES

    module.preamble[:] = filter(is_needed, module.preamble)
    for each in module.preamble:
        if each.op == Op.CAPABILITY:
            each.words[0] = _NARROWER.get(each.words[0], each.words[0])
    module.annotations[:] = [
        each for each in module.annotations if each.op != Op.DECORATE or each.words[1] != Decoration.NON_UNIFORM
    ]


def _index_by_element(module: Module) -> None:
    """Undo Slang's `index * size / size` in buffer addresses.

    It keeps drivers from folding constant offsets into loads, and wraps a wild index into range.
    """
    buffers = {
        each.words[1]
        for each in module.declarations
        if each.op == Op.VARIABLE and Decoration.BINDING in module.decorations(each.words[1])
    }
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
    axes = workgroup_ids(module)
    if not axes:
        return
    uint = module.intern(Op.TYPE_INT, 32, 0)
    zero = module.intern(Op.CONSTANT, uint, 0)
    sizes = []
    for axis in axes:
        if (fixed := module.constant(axis)) is not None:
            sizes.append(module.intern(Op.CONSTANT, uint, fixed))
        elif module.definitions[axis].words[0] == uint:
            sizes.append(axis)
        else:
            sizes.append(module.declare(Op.SPEC_CONSTANT_OP, uint, Op.I_ADD, axis, zero))
    size = module.declare(Op.SPEC_CONSTANT_COMPOSITE, module.intern(Op.TYPE_VECTOR, uint, 3), *sizes)
    module.decorate(size, Decoration.BUILT_IN, _WORKGROUP_SIZE_BUILT_IN)
    for each in module.preamble:
        if each.op == Op.EXECUTION_MODE_ID and each.words[1] == _LOCAL_SIZE_ID:
            each.op, each.words = Op.EXECUTION_MODE, [each.words[0], _LOCAL_SIZE, 1, 1, 1]
