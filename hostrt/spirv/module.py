"""A SPIR-V module as editable lists of instructions."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from hostrt.khronos import CAPABILITY_NUMBERS
from hostrt.spirv.codes import Decoration, Op, Storage

_HEADER_WORDS, _SLANG_GENERATOR = 5, 40
_PREAMBLE = {
    Op.CAPABILITY,
    Op.EXTENSION,
    Op.EXT_INST_IMPORT,
    Op.MEMORY_MODEL,
    Op.ENTRY_POINT,
    Op.EXECUTION_MODE,
    Op.EXECUTION_MODE_ID,
}
_DEBUG = {Op.SOURCE, Op.SOURCE_CONTINUED, Op.SOURCE_EXTENSION, Op.STRING, Op.NAME, Op.MEMBER_NAME, Op.MODULE_PROCESSED}
_ANNOTATIONS = {Op.DECORATE, Op.MEMBER_DECORATE, Op.DECORATE_ID, Op.DECORATE_STRING, Op.MEMBER_DECORATE_STRING}
# No line number may stand after the first of these, or before the second.
_MERGES, _STARTS = (Op.LOOP_MERGE, Op.SELECTION_MERGE), (Op.FUNCTION, Op.FUNCTION_END, Op.LABEL)
_MAX_PARTS = 64
_TYPES = {
    *range(Op.TYPE_VOID, Op.TYPE_FORWARD_POINTER),
    *(op for op in Op if op.name.startswith("TYPE_") and op > Op.TYPE_FORWARD_POINTER),
}
# Telling a result from an operand takes the full grammar, so only what the passes follow is indexed.
_VALUES = {
    *range(Op.CONSTANT_TRUE, Op.SPEC_CONSTANT_OP + 1),
    *range(Op.VECTOR_EXTRACT_DYNAMIC, Op.COPY_OBJECT + 1),
    *range(Op.U_CONVERT, Op.BITWISE_AND + 1),
    Op.EXT_INST,
    Op.FUNCTION_PARAMETER,
    Op.FUNCTION_CALL,
    Op.VARIABLE,
    Op.LOAD,
    Op.ACCESS_CHAIN,
    Op.IN_BOUNDS_ACCESS_CHAIN,
    Op.PTR_ACCESS_CHAIN,
    Op.PHI,
    Op.COPY_LOGICAL,
}


@dataclass(eq=False)
class Instruction:
    """An opcode and the words after it. A value's words start with its type and its own id."""

    op: int
    words: list[int]
    line: tuple[int, int] | None = None  # the id of its file's name, and its line

    @property
    def result(self) -> int | None:
        """The id that this defines, for the types and values that `Module.definitions` holds."""
        if self.op in _TYPES:
            return self.words[0]
        return self.words[1] if self.op in _VALUES else None


def decode_string(words: list[int]) -> str:
    """The zero-terminated string at the start of `words`."""
    return struct.pack(f"<{len(words)}I", *words).split(b"\0")[0].decode(errors="replace")


def encode_string(text: str) -> list[int]:
    """`text` as zero-terminated words."""
    data = text.encode()
    return [word for (word,) in struct.iter_unpack("<I", data + bytes(4 - len(data) % 4))]


def preamble_bytes(binary: bytes) -> int:
    """The length of a module's start, up to its last execution mode."""
    position = 4 * _HEADER_WORDS
    while (first := struct.unpack_from("<HH", binary, position))[0] in _PREAMBLE:
        position += 4 * first[1]
    return position


class Module:
    """The sections of a module, in the order that the specification demands."""

    def __init__(self, binary: bytes) -> None:
        words = [word for (word,) in struct.iter_unpack("<I", binary)]
        self.header: list[int] = words[:_HEADER_WORDS]
        self.is_from_slang = int.from_bytes(binary[10:12], "little") == _SLANG_GENERATOR
        self.preamble: list[Instruction] = []
        self.debug: list[Instruction] = []
        self.annotations: list[Instruction] = []
        self.declarations: list[Instruction] = []
        self.code: list[Instruction] = []
        self._interned: dict[tuple[int, ...], int] = {}
        position, line = _HEADER_WORDS, None
        while position < len(words):
            length, op = divmod(words[position], 65536)
            if op in (Op.LINE, Op.NO_LINE):
                line = (words[position + 1], words[position + 2]) if op == Op.LINE else None
            else:
                section = self.code if self.code or op == Op.FUNCTION else self._section_for(op)
                section.append(Instruction(op, words[position + 1 : position + length], line))
            position += max(length, 1)
        self.definitions = {each.result: each for each in self if each.result is not None}

    def __iter__(self) -> Iterator[Instruction]:
        for section in (self.preamble, self.debug, self.annotations, self.declarations, self.code):
            yield from section

    def __bytes__(self) -> bytes:
        words, last = list(self.header), None
        for instruction in self:
            if instruction.line and last and last.op not in _MERGES and instruction.op not in _STARTS:
                words += [4 << 16 | Op.LINE, *instruction.line, 0]
            last = instruction
            words += [(len(instruction.words) + 1) << 16 | instruction.op, *instruction.words]
        return struct.pack(f"<{len(words)}I", *words)

    @property
    def entry_point(self) -> Instruction:
        return self.find(Op.ENTRY_POINT)[0]

    @property
    def uint(self) -> int:
        return self.intern(Op.TYPE_INT, 32, 0)

    def number(self, value: int) -> int:
        return self.intern(Op.CONSTANT, self.uint, value)

    def find(self, *ops: int) -> list[Instruction]:
        """The instructions of these kinds, which belong to one section before the code."""
        return [each for each in self._section_for(ops[0]) if each.op in ops]

    def drop(self, *ops: int, where: Callable[[list[int]], object] = lambda _: True) -> None:
        """Delete those of them whose words meet a condition."""
        section = self._section_for(ops[0])
        section[:] = [each for each in section if not (each.op in ops and where(each.words))]

    def new_id(self) -> int:
        self.header[3] += 1
        return self.header[3] - 1

    def declare(self, op: int, *operands: int) -> int:
        """Append a type, constant or variable, and return its id. `operands` leave that id out."""
        result, words = self.new_id(), list(operands)
        words.insert(0 if op in _TYPES else 1, result)
        self.definitions[result] = Instruction(op, words)
        self.declarations.append(self.definitions[result])
        return result

    def intern(self, op: int, *operands: int) -> int:
        """Like `declare`, but reuse an equal type or constant."""
        at, key = 0 if op in _TYPES else 1, (op, *operands)

        def matches(each: Instruction) -> bool:
            return each.op == op and (*each.words[:at], *each.words[at + 1 :]) == operands

        if key not in self._interned or not matches(self.definitions[self._interned[key]]):  # a pass may edit it
            found = next(filter(matches, self.declarations), None)
            self._interned[key] = found.words[at] if found else self.declare(op, *operands)
        return self._interned[key]

    def add_variable(self, kind: int, storage: int, *initializer: int) -> int:
        variable = self.declare(Op.VARIABLE, self.intern(Op.TYPE_POINTER, storage, kind), storage, *initializer)
        self.expose(variable, storage)
        return variable

    def expose(self, variable: int, storage: int) -> None:
        """List a new global in the entry point's interface, if this SPIR-V version wants it."""
        if storage == Storage.INPUT or self.header[1] >= 0x10400:
            self.entry_point.words.append(variable)

    def remove(self, ids: Iterable[int]) -> None:
        """Delete definitions, with their names, decorations and places in the interface."""
        doomed = set(ids)
        for section in (self.declarations, self.code):
            section[:] = [each for each in section if each.result not in doomed]
        self._interned.clear()
        self.forget(doomed)

    def forget(self, doomed: Collection[int]) -> None:
        """Delete only those."""
        self.annotations[:] = [each for each in self.annotations if each.words[0] not in doomed]
        self.drop(Op.NAME, Op.MEMBER_NAME, where=lambda words: words[0] in doomed)
        self.unlist(doomed)

    def unlist(self, variables: Collection[int]) -> None:
        """Take them out of the entry point's interface."""
        entry = self.entry_point.words
        start = 2 + len(encode_string(decode_string(entry[2:])))
        entry[start:] = [each for each in entry[start:] if each not in variables]

    def change_capabilities(self, added: Iterable[str] = (), removed: Iterable[str] = ()) -> None:
        new, old = ({CAPABILITY_NUMBERS[name] for name in names} for names in (added, removed))
        self.drop(Op.CAPABILITY, where=lambda words: words[0] in new | old)
        self.preamble[:0] = [Instruction(Op.CAPABILITY, [number]) for number in sorted(new)]

    def add_extension(self, name: str) -> None:
        self.remove_extensions(name)
        self.preamble.insert(len(self.find(Op.CAPABILITY)), Instruction(Op.EXTENSION, encode_string(name)))

    def remove_extensions(self, *names: str) -> None:
        self.drop(Op.EXTENSION, where=lambda words: decode_string(words) in names)

    def retype(self, variable: int, pointer_type: int) -> None:
        """Give a global another type, which may have been declared after it."""
        definition = self.definitions[variable]
        definition.words[0], definition.words[2] = pointer_type, self.definitions[pointer_type].words[1]
        self.declarations.remove(definition)
        self.declarations.append(definition)

    def decorate(self, target: int, decoration: int, *operands: int) -> None:
        self.annotations.append(Instruction(Op.DECORATE, [target, decoration, *operands]))

    def bind(self, variable: int, binding: int) -> None:
        self.decorate(variable, Decoration.DESCRIPTOR_SET, 0)
        self.decorate(variable, Decoration.BINDING, binding)

    def decorations(self, *target: int) -> dict[int, list[int]]:
        """The operands of each decoration on an id, or on a struct's member."""
        op, at = Op.MEMBER_DECORATE if target[1:] else Op.DECORATE, len(target)
        own = (each.words for each in self.annotations if each.words[0] == target[0] and each.op == op)
        return {words[at]: words[at + 1 :] for words in own if (*words[:at],) == target}

    def decorated(self, decoration: int) -> list[Instruction]:
        return [each for each in self.find(Op.DECORATE) if each.words[1] == decoration]

    def built_in(self, number: int) -> int | None:
        """The variable or constant that is this built-in."""
        return next((each.words[0] for each in self.decorated(Decoration.BUILT_IN) if each.words[2] == number), None)

    def member_offset(self, struct_type: int, member: int) -> int:
        return self.decorations(struct_type, member).get(Decoration.OFFSET, [0])[0]

    def value_types(self) -> dict[int, int]:
        """The type of every value. Only an instruction that makes a value starts with another's type."""
        types = {each.words[0] for each in self.declarations if each.op in _TYPES}
        return {
            each.words[1]: each.words[0]
            for each in (*self.declarations, *self.code)
            if each.op not in _TYPES and len(each.words) > 1 and each.words[0] in types
        }

    def strings(self) -> dict[int, str]:
        return {each.words[0]: decode_string(each.words[1:]) for each in self.find(Op.STRING)}

    def parts(self, kind: Instruction) -> list[int]:
        """The types of a composite's members: of an array, only the first few, and none unless its length is fixed."""
        if kind.op == Op.TYPE_ARRAY:
            return kind.words[1:2] * min(self.constant(kind.words[2]) or 0, _MAX_PARTS)
        if kind.op in (Op.TYPE_VECTOR, Op.TYPE_MATRIX):
            return kind.words[1:2] * kind.words[2]
        return kind.words[1:] if kind.op == Op.TYPE_STRUCT else []

    def indexed_types(self, pointer_type: int, chain: Iterable[int]) -> Iterator[tuple[int, Instruction]]:
        """Each index of an access chain, with the type that it goes into."""
        kind = self.target(pointer_type)
        for index in chain:
            yield index, kind
            member = (self.constant(index) or 0) if kind.op == Op.TYPE_STRUCT else 0
            kind = self.definitions[kind.words[1 + member]]

    def name(self, *target: int) -> str:
        """Of an id, or of a struct's member."""
        names = (each.words for each in self.find(Op.MEMBER_NAME if target[1:] else Op.NAME))
        return next((decode_string(words[len(target) :]) for words in names if (*words[: len(target)],) == target), "")

    def variables(self, *storages: int) -> list[int]:
        """The global variables in these storage classes."""
        return [each.words[1] for each in self.find(Op.VARIABLE) if each.words[2] in storages]

    def pointee(self, pointer: int) -> Instruction:
        """The type that a variable or access chain points to."""
        return self.target(self.definitions[pointer].words[0])

    def target(self, pointer_type: int) -> Instruction:
        return self.definitions[self.definitions[pointer_type].words[2]]

    def constant(self, value: int) -> int | None:
        """The bits of `value` if it is an ordinary scalar constant."""
        definition = self.definitions.get(value)
        if definition and definition.op == Op.CONSTANT_NULL:
            return 0
        return definition.words[2] if definition and definition.op == Op.CONSTANT else None

    def _section_for(self, op: int) -> list[Instruction]:
        if op in _PREAMBLE:
            return self.preamble
        if op in _DEBUG:
            return self.debug
        return self.annotations if op in _ANNOTATIONS else self.declarations
