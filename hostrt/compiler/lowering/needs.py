"""What a module needs of a device: its capabilities, and the extensions and features that none of those stands for."""

from collections.abc import Iterator

from hostrt.khronos import CAPABILITY_NUMBERS, ENABLERS
from hostrt.spirv.codes import ATOMIC_UPDATES, Op, Scope, Storage
from hostrt.spirv.module import Instruction, Module, decode_string

_NAMES = {number: name for name, number in CAPABILITY_NUMBERS.items()}
_FLOAT_MODES = dict(
    enumerate(
        ("DenormPreserve", "DenormFlushToZero", "SignedZeroInfNanPreserve", "RoundingModeRTE", "RoundingModeRTZ"), 4459
    )
)
_ATOMIC_KINDS: dict[int, str] = {
    Op.ATOMIC_F_ADD: "AtomicAdd",
    Op.ATOMIC_F_MIN: "AtomicMinMax",
    Op.ATOMIC_F_MAX: "AtomicMinMax",
}
_ATOMIC_PLACES: dict[int, str] = {Storage.WORKGROUP: "Shared", Storage.IMAGE: "Image"}
_ALL_EQUAL, _BROADCAST, _QUAD_BROADCAST, _QUAD_SWAP = 336, 337, 365, 366
_FMA, _ROTATE, _READ_CLOCK, _PARTITION = 4427, 4431, 5056, 5296


def needs(module: Module) -> tuple[str, ...]:
    """By their names in Khronos's registries, beyond those of any shader."""
    declared = {_NAMES.get(each.words[0], f"Capability{each.words[0]}") for each in module.find(Op.CAPABILITY)}
    extensions = (decode_string(each.words) for each in module.find(Op.EXTENSION))
    types = module.value_types()
    features = (name for each in module for name in _features(module, types, each))
    return (*sorted(declared - {"Shader", "Matrix"}), *sorted({*extensions, *features} & ENABLERS.keys()))


def _features(module: Module, types: dict[int, int], instruction: Instruction) -> Iterator[str]:
    """Those that Vulkan's rules for an instruction would name. For an ordinary type, no such feature exists."""
    op, words = instruction.op, instruction.words

    def number(type_id: int) -> str:
        kind = module.definitions[type_id]
        if kind.op == Op.TYPE_VECTOR:
            return number(kind.words[1])
        return "Bool" if kind.op == Op.TYPE_BOOL else f"{'Int' if kind.op == Op.TYPE_INT else 'Float'}{kind.words[1]}"

    if op in ATOMIC_UPDATES or op in (Op.ATOMIC_LOAD, Op.ATOMIC_STORE):
        pointer, kind = (words[0], types[words[3]]) if op == Op.ATOMIC_STORE else (words[2], words[0])
        place = _ATOMIC_PLACES.get(module.definitions[types[pointer]].words[1], "Buffer")
        if module.definitions[kind].op != Op.TYPE_VECTOR:  # which has a capability of its own
            yield f"shader{place}{number(kind)}{_ATOMIC_KINDS.get(op, 'Atomics')}"
    elif _ALL_EQUAL <= op <= _QUAD_SWAP or op in (_ROTATE, _PARTITION):
        operand = {_ALL_EQUAL: words[-1], _PARTITION: words[-1]}.get(op, words[1])
        if number(types[operand]) in ("Int8", "Int16", "Int64", "Float16"):
            yield "shaderSubgroupExtendedTypes"
        if op == _ROTATE and words[5:]:
            yield "shaderSubgroupRotateClustered"
        if op in (_BROADCAST, _QUAD_BROADCAST) and not any(each.result == words[4] for each in module.declarations):
            yield "subgroupBroadcastDynamicId"
    elif op == _READ_CLOCK:
        yield "shaderDeviceClock" if module.constant(words[2]) == Scope.DEVICE else "shaderSubgroupClock"
    elif op == _FMA:
        yield f"shaderFma{number(words[0])}"
    elif op == Op.VARIABLE and words[2] == Storage.WORKGROUP and words[3:]:
        yield "shaderZeroInitializeWorkgroupMemory"
    elif op == Op.EXECUTION_MODE and words[1] in _FLOAT_MODES:
        yield f"shader{_FLOAT_MODES[words[1]]}Float{words[2]}"
