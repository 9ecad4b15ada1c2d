"""Making the two arms of each `if` unequal in length, so that SwiftShader compiles a kernel in seconds.

For each loop it searches the blocks breadth first, and marks one as seen only as it leaves it. So a block that two
paths of one length reach is searched twice, and each such `if` in a row doubles the time and the memory.
"""

from itertools import pairwise

from hostrt.spirv.codes import Op, Scope
from hostrt.spirv.module import Instruction, Module

# One would leave the paths a step apart, and then the order of the search decides.
_DETOUR_TESTS = 2
_ORDERS_WORKGROUP_MEMORY = 0x108
_TARGETS: dict[int, slice] = {Op.BRANCH: slice(1), Op.BRANCH_CONDITIONAL: slice(1, 3), Op.SWITCH: slice(1, None, 2)}


def add_detours(spirv: bytes) -> bytes:
    module = Module(spirv)
    successors, code, block = successors_of(module), module.code[:1], 0
    parents: dict[tuple[int, int], int] = {}  # of an arm and the block that chose it, the block that now leads to it
    for before, each in pairwise(module.code):
        code.append(each)
        if each.op == Op.LABEL:
            block = each.words[0]
        elif before.op == Op.SELECTION_MERGE and each.op == Op.BRANCH_CONDITIONAL and each.words[1] != each.words[2]:
            condition, *arms = each.words[:3]
            longer = _longer(successors, arms)
            labels = [module.new_id() for _ in range(_DETOUR_TESTS + 1)]
            code += _detour(module, condition, longer == arms[0], labels, longer)
            each.words[1 + arms.index(longer)], parents[longer, block] = labels[0], labels[-1]
    for each in code:
        if each.op == Op.LABEL:
            block = each.words[0]
        elif each.op == Op.PHI:
            each.words[3::2] = [parents.get((block, parent), parent) for parent in each.words[3::2]]
    module.code[:] = code
    return bytes(module)


def successors_of(module: Module) -> dict[int, list[int]]:
    successors, block = {}, 0
    for each in module.code:
        if each.op == Op.LABEL:
            block = each.words[0]
        elif each.op in _TARGETS:
            successors[block] = each.words[_TARGETS[each.op]]
    return successors


def _longer(successors: dict[int, list[int]], arms: list[int]) -> int:
    """The arm that is the later to reach where they meet, which after a `break` is not their merge block."""
    seen, newest = {arm: {arm} for arm in arms}, {arm: {arm} for arm in arms}
    while any(newest.values()):
        for arm, other in (arms, arms[::-1]):
            newest[arm] = {following for block in newest[arm] for following in successors.get(block, ())} - seen[arm]
            if newest[arm] & seen[other]:
                return arm
            seen[arm] |= newest[arm]
    return arms[0]


def _detour(module: Module, condition: int, holds: bool, labels: list[int], arm: int) -> list[Instruction]:
    """Blocks that test the condition again. The driver's optimizer keeps them only for the barrier that never runs."""
    barrier = [module.number(Scope.WORKGROUP), module.number(_ORDERS_WORKGROUP_MEMORY)]
    steps: list[tuple[int, list[int]]] = []
    for label, following in pairwise(labels):
        never = module.new_id()
        targets = [following, never] if holds else [never, following]
        steps += [(Op.LABEL, [label]), (Op.SELECTION_MERGE, [following, 0])]
        steps += [(Op.BRANCH_CONDITIONAL, [condition, *targets])]
        steps += [(Op.LABEL, [never]), (Op.MEMORY_BARRIER, [*barrier]), (Op.UNREACHABLE, [])]
    return [Instruction(*each) for each in (*steps, (Op.LABEL, labels[-1:]), (Op.BRANCH, [arm]))]
