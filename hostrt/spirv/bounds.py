"""Rewriting a kernel so that it skips and reports any access outside a buffer.

Each access becomes a call of a function that tests it first, so the kernel's own blocks, loops
and barriers stay as they were. A thread remembers its first fault, carries on with zero for
anything it could not load, and files the fault when it ends.

The report is one more buffer of words, after the kernel's own: the number of threads that
faulted, the length of each buffer in bytes, then as many faults as fit.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hostrt.spirv.accesses import Access, find_accesses
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import ATOMIC_UPDATES, Decoration, Op, Storage
from hostrt.spirv.module import Module

REPORT_BYTES = 8192
# A guard's number, the index and reach that it refused, and the thread's x, y and z.
_RECORD = struct.Struct("<6I")
_RECORD_WORDS = _RECORD.size // 4
_GLOBAL_INVOCATION_ID = 28
_VULKAN_MEMORY_MODEL = 3
_DEVICE_SCOPE, _QUEUE_FAMILY_SCOPE = 1, 5
_MATRIX_OPS = (Op.COOPERATIVE_MATRIX_LOAD, Op.COOPERATIVE_MATRIX_STORE)
_STORES = (Op.STORE, Op.ATOMIC_STORE, Op.COOPERATIVE_MATRIX_STORE)


class Fault(NamedTuple):
    """An access that was stopped. It would have touched the bytes from `start` up to `end`."""

    binding: int
    action: str  # reads, writes or updates
    is_matrix: bool
    start: int
    end: int
    thread: tuple[int, ...]
    threads: int  # how many faulted


class _Guard(NamedTuple):
    binding: int
    op: int
    stride: int  # the bytes that one step of its first index moves
    size: int


@dataclass(frozen=True)
class Instrumented:
    """A checked module, and the means to write and read its report."""

    spirv: bytes
    bindings: int  # without the report
    guards: tuple[_Guard, ...]

    def blank_report(self, lengths: Sequence[int]) -> bytes:
        """What the report must start with before a dispatch on buffers of these lengths, in bytes."""
        return struct.pack(f"<{1 + self.bindings}I", 0, *lengths)

    def fault(self, report: bytes) -> Fault | None:
        """Of the faults in a report, that of the lowest thread."""
        threads = int.from_bytes(report[:4], "little")
        if not threads:
            return None
        first, count = 4 * (1 + self.bindings), min(threads, _capacity(self.bindings))
        records = _RECORD.iter_unpack(report[first : first + count * _RECORD.size])
        number, index, reach, *thread = min(records, key=lambda record: record[:2:-1])
        binding, op, stride, size = self.guards[number - 1]
        action = "writes" if op in _STORES else "updates" if op in ATOMIC_UPDATES else "reads"
        start = index * stride + (0 if op in _MATRIX_OPS else reach - size)
        return Fault(binding, action, op in _MATRIX_OPS, start, index * stride + reach, tuple(thread), threads)


def instrument(spirv: bytes, bindings: int) -> Instrumented:
    """Check every buffer access of a module that has `bindings` buffers. Raises UntraceableAccessError."""
    module = Module(spirv)
    accesses = list(find_accesses(module))
    rewriter = _Rewriter(module, bindings)
    for access in accesses:
        rewriter.guard(access)
    rewriter.wrap_entry_point()
    return Instrumented(bytes(module), bindings, tuple(rewriter.guards))


def _capacity(bindings: int) -> int:
    return (REPORT_BYTES // 4 - 1 - bindings) // _RECORD_WORDS


class _Rewriter:
    def __init__(self, module: Module, bindings: int) -> None:
        self.module = module
        self.guards: list[_Guard] = []
        self.functions: dict[tuple[object, ...], Function] = {}
        self.uint = module.intern(Op.TYPE_INT, 32, 0)
        self.types = module.value_types()
        self.constants = {each.result for each in module.declarations}
        self.lengths = [self.private_word() for _ in range(bindings)]
        self.first_fault = [self.private_word() for _ in range(3)]  # guard (or zero), index, reach

    def private_word(self) -> int:
        pointer = self.module.intern(Op.TYPE_POINTER, Storage.PRIVATE, self.uint)
        variable = self.module.declare(Op.VARIABLE, pointer, Storage.PRIVATE)
        self.module.expose(variable, Storage.PRIVATE)
        return variable

    def guard(self, access: Access) -> None:
        """Turn an access into a call. Accesses that differ only in their values share a function."""
        instruction = access.instruction
        # Scopes and layouts must stay constants, so constants are not passed as arguments.
        fixed = tuple(each if each in self.constants else None for each in access.operands)
        arguments = [*access.indices, *(each for each in access.operands if each not in self.constants)]
        types = tuple(self.types[each] for each in arguments)
        key = (instruction.op, access.result_type, access.place, fixed, types, access.literals)
        if key not in self.functions:
            self.functions[key] = self.write_guard(access, fixed, types)
        function = self.functions[key]
        result = instruction.words[1] if access.result_type else self.module.new_id()
        instruction.op, instruction.words = Op.FUNCTION_CALL, [function.result_type, result, function.id, *arguments]

    def write_guard(self, access: Access, fixed: tuple[int | None, ...], types: tuple[int, ...]) -> Function:
        place, op, result_type = access.place, access.instruction.op, access.result_type
        code = Function(self.module, result_type, types)
        self.types |= zip(code.parameters, types, strict=True)
        parameters = iter(code.parameters)
        indices = [code.as_word(each := next(parameters), self.types[each]) for _ in access.indices]
        operands = [each or next(parameters) for each in fixed]

        # The access ends `reach` bytes after the start of the item that its first index picks.
        strides = [step.stride for step in place.steps if step.member is None]
        (index, stride), *inner = [*zip(indices, strides, strict=True)] or [(code.number(0), 1)]
        reach = code.number(place.offset + place.size)
        if op in _MATRIX_OPS:
            reach = code.saturating_add(code.number(place.offset), self.footprint(code, access, operands))
        for inner_index, inner_stride in inner:
            reach = code.saturating_add(reach, code.saturating_multiply(inner_index, code.number(inner_stride)))
        self.guards.append(_Guard(place.binding, op, stride, place.size))
        inside = self.is_inside(code, access, index, stride, reach)
        self.remember(code, inside, [code.number(len(self.guards)), index, reach])

        before, zero = code.block, self.zero(code, result_type) if result_type else 0
        with code.when(inside):
            words = (self.pointer(code, access, indices), *operands, *access.literals)
            done = code.block
            if result_type:
                result = code.value(op, result_type, *words)
            else:
                code.do(op, *words)
        code.finish(code.value(Op.PHI, result_type, result, done, zero, before) if result_type else None)
        return code

    def footprint(self, code: Function, access: Access, operands: list[int]) -> int:
        """The bytes from the first element of a cooperative matrix to the end of its last."""
        definitions = self.module.definitions
        matrix_type = access.result_type or self.types[operands[0]]
        layout, *stride = operands if access.result_type else operands[1:]
        _, component, _, rows, columns, _ = definitions[matrix_type].words
        by_rows = code.test(Op.I_EQUAL, layout, code.number(0))
        rows, columns = (code.as_word(each, self.types[each]) for each in (rows, columns))
        lines, width = code.compute(Op.SELECT, by_rows, rows, columns), code.compute(Op.SELECT, by_rows, columns, rows)
        line_bytes = code.compute(Op.I_MUL, width, code.number(definitions[component].words[1] // 8))
        pitch = line_bytes
        if stride:  # it counts the items that the pointer points to
            items = code.as_word(stride[0], self.types[stride[0]])
            pitch = code.saturating_multiply(items, code.number(access.place.size))
        last_line = code.saturating_multiply(pitch, code.compute(Op.I_SUB, lines, code.number(1)))
        return code.saturating_add(last_line, line_bytes)

    def is_inside(self, code: Function, access: Access, index: int, stride: int, reach: int) -> int:
        length = code.compute(Op.LOAD, self.lengths[access.place.binding])
        if access.place.size % 4 == 0:  # the last word of a narrow tensor may be used as a whole
            length = code.compute(
                Op.BITWISE_AND, code.compute(Op.I_ADD, length, code.number(3)), code.number(2**32 - 4)
            )
        last = code.compute(Op.U_DIV, code.compute(Op.I_SUB, length, reach), code.number(stride))
        return code.test(
            Op.LOGICAL_AND, code.test(Op.U_LESS_THAN_EQUAL, reach, length), code.test(Op.U_LESS_THAN_EQUAL, index, last)
        )

    def remember(self, code: Function, inside: int, fault: list[int]) -> None:
        """Keep `fault` if it is the thread's first. Selecting compiles much faster than branching."""
        known = [code.compute(Op.LOAD, variable) for variable in self.first_fault]
        keep = code.test(Op.LOGICAL_OR, inside, code.test(Op.I_NOT_EQUAL, known[0], code.number(0)))
        for variable, old, new in zip(self.first_fault, known, fault, strict=True):
            code.do(Op.STORE, variable, code.compute(Op.SELECT, keep, old, new))

    def pointer(self, code: Function, access: Access, indices: list[int]) -> int:
        chain, remaining = [], iter(indices)
        for step in access.place.steps:
            index = next(remaining) if step.member is None else code.number(step.member)
            chain.append(code.compute(Op.SHIFT_RIGHT_LOGICAL, index, code.number(step.shift)) if step.shift else index)
        return code.value(Op.ACCESS_CHAIN, access.place.pointer_type, access.place.variable, *chain)

    def zero(self, code: Function, kind: int) -> int:
        definition = self.module.definitions[kind]
        if definition.op == Op.TYPE_COOPERATIVE_MATRIX:
            return code.value(Op.COMPOSITE_CONSTRUCT, kind, self.zero(code, definition.words[1]))
        return self.module.intern(Op.CONSTANT_NULL, kind)

    def wrap_entry_point(self) -> None:
        """Start at a new function, which reads the lengths, calls the kernel and files any fault."""
        module, kernel, bindings = self.module, self.module.entry_point.words[1], len(self.lengths)
        report, code = self.declare_report(), Function(self.module)
        word_pointer = module.intern(Op.TYPE_POINTER, Storage.STORAGE_BUFFER, self.uint)

        def word(index: int) -> int:
            return code.value(Op.ACCESS_CHAIN, word_pointer, report, code.number(0), index)

        for binding, variable in enumerate(self.lengths):
            code.do(Op.STORE, variable, code.compute(Op.LOAD, word(code.number(1 + binding))))
        for variable in self.first_fault:
            code.do(Op.STORE, variable, code.number(0))
        code.value(Op.FUNCTION_CALL, code.result_type, kernel)
        fault = [code.compute(Op.LOAD, variable) for variable in self.first_fault]
        with code.when(code.test(Op.I_NOT_EQUAL, fault[0], code.number(0))):
            scope, relaxed = code.number(self.widest_scope()), code.number(0)
            slot = code.compute(Op.ATOMIC_I_ADD, word(code.number(0)), scope, relaxed, code.number(1))
            with code.when(code.test(Op.U_LESS_THAN, slot, code.number(_capacity(bindings)))):
                record = code.compute(Op.I_MUL, slot, code.number(_RECORD_WORDS))
                for field, value in enumerate([*fault, *self.thread(code)], 1 + bindings):
                    code.do(Op.STORE, word(code.compute(Op.I_ADD, record, code.number(field))), value)
        module.entry_point.words[1] = code.finish()
        for each in module.preamble:
            if each.op in (Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID):
                each.words[0] = code.id

    def widest_scope(self) -> int:
        """Under the Vulkan memory model, device scope needs a feature of its own."""
        model = next(each.words[1] for each in self.module.preamble if each.op == Op.MEMORY_MODEL)
        return _QUEUE_FAMILY_SCOPE if model == _VULKAN_MEMORY_MODEL else _DEVICE_SCOPE

    def declare_report(self) -> int:
        module = self.module
        words = module.declare(Op.TYPE_RUNTIME_ARRAY, self.uint)
        block = module.declare(Op.TYPE_STRUCT, words)
        pointer = module.declare(Op.TYPE_POINTER, Storage.STORAGE_BUFFER, block)
        report = module.declare(Op.VARIABLE, pointer, Storage.STORAGE_BUFFER)
        module.decorate(words, Decoration.ARRAY_STRIDE, 4)
        module.decorate(block, Decoration.BLOCK)
        module.decorate_member(block, 0, Decoration.OFFSET, 0)
        module.decorate(report, Decoration.DESCRIPTOR_SET, 0)
        module.decorate(report, Decoration.BINDING, len(self.lengths))
        module.expose(report, Storage.STORAGE_BUFFER)
        return report

    def thread(self, code: Function) -> list[int]:
        """The components of SV_DispatchThreadID, which a module may declare only once."""
        module = self.module
        for variable in module.variables(Storage.INPUT):
            if module.decorations(variable).get(Decoration.BUILT_IN) == [_GLOBAL_INVOCATION_ID]:
                break
        else:
            pointer = module.intern(Op.TYPE_POINTER, Storage.INPUT, module.intern(Op.TYPE_VECTOR, self.uint, 3))
            variable = module.declare(Op.VARIABLE, pointer, Storage.INPUT)
            module.decorate(variable, Decoration.BUILT_IN, _GLOBAL_INVOCATION_ID)
            module.expose(variable, Storage.INPUT)
        vector, component, _ = module.pointee(variable).words
        thread = code.value(Op.LOAD, vector, variable)
        return [code.as_word(code.value(Op.COMPOSITE_EXTRACT, component, thread, axis), component) for axis in range(3)]
