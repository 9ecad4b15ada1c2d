"""Moving a kernel's line numbers, `printf` and `assert` out of its SPIR-V, to where only checked mode looks."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import cycle
from pathlib import Path

from hostrt.compiler.problem import KernelError, file_named, place_at, without_comments
from hostrt.registry.kernel import DebugCall
from hostrt.spirv.accesses import find_accesses
from hostrt.spirv.codes import ATOMIC_UPDATES, Op
from hostrt.spirv.entry_points import instruction_sets, remove_instruction_sets
from hostrt.spirv.module import Instruction, Module

# Gives a file's name for a report, from the compiler's, and whether it is one of hostrt's own modules.
FileNamer = Callable[[str], tuple[str, bool]]

_PRINTF = "NonSemantic.DebugPrintf"
_APPEND = re.compile(r"(\w+)\s*\.\s*(?:Append|Consume)\s*\(")
_REPORTED = {
    *(Op.LOAD, Op.STORE, Op.ATOMIC_LOAD, Op.ATOMIC_STORE, *ATOMIC_UPDATES),
    *(Op.COOPERATIVE_MATRIX_LOAD, Op.COOPERATIVE_MATRIX_STORE, Op.IMAGE_FETCH, Op.IMAGE_READ, Op.IMAGE_WRITE),
    *(Op.IMAGE_SAMPLE_EXPLICIT_LOD, Op.IMAGE_QUERY_SIZE_LOD, Op.CONTROL_BARRIER, Op.LOOP_MERGE),
}


def take_debug_info(module: Module, namer: FileNamer) -> tuple[str, tuple[DebugCall, ...]]:
    """A Kernel's `lines` and `debug_calls`. No later pass may add or remove code."""
    strings, sets = module.strings(), instruction_sets(module)
    places, lines, calls = _places(module, strings, namer), list[tuple[int, str]](), []
    position = 0
    for each in module.code:
        each.line, name = None, sets[each.words[2]] if each.op == Op.EXT_INST else ""
        if name == _PRINTF:
            first, *rest = each.words[4:]
            if not strings.keys().isdisjoint(rest):
                raise KernelError("printf takes only numbers and vectors after its format", near="printf")
            arguments = rest if rest or first in strings else [first]
            calls.append(DebugCall(position, places[each], strings.get(first), tuple(arguments)))
        elif each.op in _REPORTED and places[each] != (lines[-1][1] if lines else ""):
            lines.append((position, places[each]))
        position += not name.startswith("NonSemantic.")
    remove_instruction_sets(module, "NonSemantic.")
    module.drop(Op.STRING)
    return "\n".join(f"{position} {place}" for position, place in lines), tuple(calls)


def place_appends(module: Module, texts: Mapping[Path, str]) -> None:
    """Slang gives `Append` and `Consume` no lines, so they get those of the calls in the text, if these match up."""
    files = {file_named(texts, name): number for number, name in module.strings().items()}
    calls = defaultdict[str, list[tuple[int, int]]](list)
    for path in (path for path in texts if path in files and _APPEND.search(texts[path])):
        for call in _APPEND.finditer(code := without_comments(texts[path])):
            calls[call[1]].append((files[path], int(place_at(path, code, call.start()).rpartition(":")[2])))
    accesses = defaultdict[int, list[Instruction]](list)
    for each in find_accesses(module) if calls else ():
        accesses[each.root].append(each.instruction)
    for root, own in accesses.items():
        lines = calls[module.name(root).rpartition(".")[0].rpartition(".")[2]]
        for instruction, line in zip(own, cycle(lines)) if len(lines) in (1, len(own)) else ():
            instruction.line = line


def _places(module: Module, strings: dict[int, str], namer: FileNamer) -> dict[Instruction, str]:
    """Inlining leaves no caller's line, so one in hostrt's modules gets the user's last line before it."""
    files = {file: namer(strings[file]) for file in {each.line[0] for each in module.code if each.line}}
    places, place, users = {}, "", ""
    for each in module.code:
        if each.line:
            name, is_ours = files[each.line[0]]
            place = f"{name}:{each.line[1]}"
            place, users = (f"{place}, near {users}" if users else place, users) if is_ours else (place, place)
        places[each] = place
    return places
