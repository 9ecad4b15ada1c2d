"""Rewriting a kernel so that it stops and reports its own faults. It needs no compiler and no device feature."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hostrt.spirv.accesses import COOPERATIVE_POINTERS, UntraceableAccessError, escaping_storages, find_accesses
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.guards.arrays import ArrayGuards
from hostrt.spirv.guards.buffer_locations import BufferLocations
from hostrt.spirv.guards.buffers import BufferGuards
from hostrt.spirv.guards.calls import add_assert, add_printf
from hostrt.spirv.guards.escapes import guard_escapes
from hostrt.spirv.guards.locations import Locations
from hostrt.spirv.guards.loops import keep_loops_rolled, leave_loops_after_faults, watch_loops
from hostrt.spirv.guards.parts import hide_parts
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import FEW_FAULTS, LOG_WORDS, MAX_FAULTS, Instrumented, Seat, Shadow, Strict, faults_end
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.guards.textures import TextureGuards
from hostrt.spirv.module import Instruction, Module
from hostrt.spirv.picks import Arrays
from hostrt.spirv.rebinding import measured_bindings

# A position in the code, a file and line, a format or None for an assert, and the ids of the arguments.
Call = tuple[int, str, str | None, tuple[int, ...]]


class Checks(NamedTuple):
    """What to look for, besides accesses out of bounds."""

    # It then leaves `printf` and `assert` out, leaves alone what it cannot follow, and keeps a short report.
    is_safeguard: bool = False
    watches_loops: bool = False
    strict: Strict | None = None


def instrument(
    spirv: bytes, seat: Seat, pointers: int, lines: str, calls: tuple[Call, ...], arrays: Arrays, checks: Checks
) -> Instrumented:
    """Guard a module that has so many pointer arguments. Raises UntraceableAccessError.

    `lines`, `calls` and `arrays` are from its record.
    """
    module, strict = Module(spirv), checks.strict
    code = list(module.code)
    if checks.is_safeguard:
        calls = ()
    else:
        _refuse_escapes(module, strict is not None)
    if seat.start and seat.binding in measured_bindings(spirv, arrays):
        raise UntraceableAccessError("it uses every binding, and asks for the length of the one that could be shared")
    log_words = LOG_WORDS * any(text is not None for _, _, text, _ in calls)
    max_faults = FEW_FAULTS if checks.is_safeguard else MAX_FAULTS
    inputs_start = faults_end(max_faults) + log_words
    rewriter = Rewriter(module, seat, _places(code, lines), max_faults, inputs_start, arrays)
    guard_escapes(rewriter)
    has_barriers = any(each.op == Op.CONTROL_BARRIER for each in code)
    if strict and (has_barriers or module.variables(Storage.WORKGROUP)):
        hide_parts(rewriter)
    accesses, buffers, races = list(find_accesses(module)), BufferGuards(rewriter, pointers), None
    locations, textures = Locations(module, accesses), TextureGuards(rewriter)
    rewriter.guard_picks()
    if strict:
        own = set(code)  # and not the loads that check a pointer that escapes
        places = buffers.places([each for each in accesses if each.instruction in own])
        in_buffers = BufferLocations(rewriter, places + textures.places(accesses, strict), strict)
        shared = [[each for each in accesses if each.root == root] for root in module.variables(Storage.WORKGROUP)]
        races = Races(rewriter, [*shared, *in_buffers.groups], strict)
        buffers.watch = textures.watch = in_buffers, races
    for position, place, text, arguments in calls:
        if text is None:
            add_assert(rewriter, code[position], place, arguments[0])
        else:
            add_printf(rewriter, code[position], place, text, arguments)
    variables = ArrayGuards(rewriter, locations, races)
    guards = {
        Storage.STORAGE_BUFFER.value: buffers.guard_buffer,
        Storage.PHYSICAL_STORAGE_BUFFER.value: buffers.guard_pointer,
        Storage.IMAGE.value: textures.guard_atomic,
    } | dict.fromkeys((Storage.WORKGROUP, Storage.PRIVATE, Storage.FUNCTION, Storage.PUSH_CONSTANT), variables.guard)
    tolerated = [UntraceableAccessError] * checks.is_safeguard
    for access in accesses:
        if access.storage in guards:
            with suppress(*tolerated):
                guards[access.storage](access)
    for each in code:
        with suppress(*tolerated):
            textures.guard_level(each, of_samples=strict is not None)
            textures.guard_texel(each)
    if races:
        keep_loops_rolled(code)
        races.watch_barriers(code)
    if checks.watches_loops:
        watch_loops(rewriter, code)
    if checks.is_safeguard:
        leave_loops_after_faults(rewriter, code)
    rewriter.finish()
    shadow = races.shadow(locations.fewest_bytes, in_buffers.layouts(races)) if races else Shadow()
    return Instrumented(bytes(module), tuple(rewriter.sites), tuple(rewriter.inputs), max_faults, inputs_start, shadow)


def _refuse_escapes(module: Module, is_strict: bool) -> None:
    if any(each.op in COOPERATIVE_POINTERS for each in module.code):
        raise UntraceableAccessError("it reaches memory through one of NVIDIA's cooperative vectors or matrices")
    copied = escaping_storages(module, Op.COPY_MEMORY, Op.EXT_INST)
    passed = copied | escaping_storages(module, Op.FUNCTION_CALL)
    if Storage.PHYSICAL_STORAGE_BUFFER in copied:
        raise UntraceableAccessError("it passes a pointer to an instruction that copies memory, or to an extended one")
    if is_strict and Storage.WORKGROUP in passed:
        raise UntraceableAccessError("it passes a pointer into groupshared memory to a function that is not inlined")


def _places(code: Iterable[Instruction], lines: str) -> dict[Instruction, str]:
    changes = dict(line.partition(" ")[::2] for line in lines.split("\n"))
    places, place = {}, ""
    for position, each in enumerate(code):
        places[each] = place = changes.get(str(position), place)
    return places
