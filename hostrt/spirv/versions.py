"""Moving a module between versions of SPIR-V."""

import re
from itertools import product

from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.module import Instruction, Module

# Minor versions. The first is the one that Vulkan 1.1 takes, and the oldest with storage buffers and subgroups.
FLOOR, NEWEST = 3, 6
_DECORATION_GROUP, _GROUP_DECORATE, _GROUP_MEMBER_DECORATE = 73, 74, 75


def without_old_forms(spirv: bytes) -> Module:
    """A valid module of any version, as one of the floor's or later, with each decoration on its own target."""
    module = Module(spirv)
    module.header[1] = max(module.header[1], _word(FLOOR))
    for op, own_op, width in ((_GROUP_DECORATE, Op.DECORATE, 1), (_GROUP_MEMBER_DECORATE, Op.MEMBER_DECORATE, 2)):
        for group, *targets in (each.words for each in module.find(op)):
            for at, (key, rest) in product(range(0, len(targets), width), module.decorations(group).items()):
                module.annotations.append(Instruction(own_op, [*targets[at : at + width], key, *rest]))
    groups = {each.words[0] for each in module.find(_DECORATION_GROUP)}
    module.drop(_DECORATION_GROUP, _GROUP_DECORATE, _GROUP_MEMBER_DECORATE)
    if groups:
        module.forget(groups)
    return module


def at_the_floor(spirv: bytes) -> bytes:
    """The same code under the floor's version. That is valid only if it uses nothing newer."""
    module = Module(spirv)
    module.header[1] = _word(FLOOR)
    unlisted = {each.words[1] for each in module.find(Op.VARIABLE) if each.words[2] != Storage.INPUT}
    module.unlist(unlisted)
    return bytes(module)


def version_wanted(complaint: str) -> int:
    """The minor version that the validator's complaint asks for, or else the floor's."""
    return max([FLOOR, *map(int, re.findall(r"SPIR-V (?:version )?1\.([4-6])", complaint))])


def _word(minor: int) -> int:
    return 1 << 16 | minor << 8
