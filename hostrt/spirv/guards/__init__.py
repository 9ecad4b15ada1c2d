"""Rewriting a kernel so that it stops and reports its own faults. It needs no compiler and no device feature."""

from collections.abc import Iterable

from hostrt.spirv.accesses import UntraceableAccessError, escaping_storages, find_accesses
from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.guards.arrays import ArrayGuards
from hostrt.spirv.guards.buffers import BufferGuards
from hostrt.spirv.guards.calls import add_assert, add_printf
from hostrt.spirv.guards.cells import Cells
from hostrt.spirv.guards.loops import watch_loops
from hostrt.spirv.guards.parts import hide_parts
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import LOG_START, LOG_WORDS, Instrumented, Seat, Shadow
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.guards.textures import TextureGuards
from hostrt.spirv.module import Instruction, Module

# A position in the code, a file and line, a format or None for an assert, and the ids of the arguments.
Call = tuple[int, str, str | None, tuple[int, ...]]


def instrument(
    spirv: bytes, seat: Seat, pointers: int, lines: str, calls: tuple[Call, ...], thread_bits: int | None
) -> Instrumented:
    """Guard a module that has so many pointer arguments. Raises UntraceableAccessError.

    `lines` and `calls` are from its record. `thread_bits` is for strict mode, and must hold any SV_GroupIndex.
    """
    module = Module(spirv)
    code, is_strict = list(module.code), thread_bits is not None
    _refuse_escapes(module, is_strict)
    measured = (module.decorations(each.words[2]) for each in code if each.op == Op.ARRAY_LENGTH)
    if seat.start and any(each.get(Decoration.BINDING) == [seat.binding] for each in measured):
        raise UntraceableAccessError("it uses every binding, and asks for the length of the one that could be shared")
    log_words = LOG_WORDS * any(text is not None for _, _, text, _ in calls)
    rewriter = Rewriter(module, seat, _places(code, lines), LOG_START + log_words)
    watches_groups = is_strict and (
        module.variables(Storage.WORKGROUP) or any(each.op == Op.CONTROL_BARRIER for each in code)
    )
    if watches_groups:
        hide_parts(rewriter)
    accesses = list(find_accesses(module))
    cells = Cells(module, accesses)
    races = Races(rewriter, cells, accesses, thread_bits or 0) if watches_groups else None
    for position, place, text, arguments in calls:
        if text is None:
            add_assert(rewriter, code[position], place, arguments[0])
        else:
            add_printf(rewriter, code[position], place, text, arguments)
    buffers, textures, arrays = (
        BufferGuards(rewriter, pointers),
        TextureGuards(rewriter),
        ArrayGuards(rewriter, cells, races),
    )
    guards = {
        Storage.STORAGE_BUFFER.value: buffers.guard_buffer,
        Storage.PHYSICAL_STORAGE_BUFFER.value: buffers.guard_pointer,
        Storage.IMAGE.value: textures.guard_atomic,
    } | dict.fromkeys((Storage.WORKGROUP, Storage.PRIVATE, Storage.FUNCTION, Storage.PUSH_CONSTANT), arrays.guard)
    for access in accesses:
        if access.storage in guards:
            guards[access.storage](access)
    textures.guard_texels(code)
    if races:
        races.watch_barriers(code)
    if is_strict:
        watch_loops(rewriter, code)
    rewriter.finish()
    shadow = races.shadow if races else Shadow()
    return Instrumented(bytes(module), tuple(rewriter.sites), tuple(rewriter.inputs), LOG_START + log_words, shadow)


def _refuse_escapes(module: Module, is_strict: bool) -> None:
    copied = escaping_storages(module, Op.COPY_MEMORY, Op.EXT_INST)
    passed = copied | escaping_storages(module, Op.FUNCTION_CALL)
    if Storage.STORAGE_BUFFER in passed or Storage.PHYSICAL_STORAGE_BUFFER in copied:
        raise UntraceableAccessError("it passes a pointer into a buffer to a function")
    if is_strict and Storage.WORKGROUP in passed:
        raise UntraceableAccessError("it passes a pointer into groupshared memory to a function that is not inlined")


def _places(code: Iterable[Instruction], lines: str) -> dict[Instruction, str]:
    changes = {
        int(position): place for position, _, place in (line.partition(" ") for line in lines.split("\n") if line)
    }
    places, place = {}, ""
    for position, each in enumerate(code):
        places[each] = place = changes.get(position, place)
    return places
