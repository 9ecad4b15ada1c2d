"""Making the two arms of each `if` unequal in length, so that SwiftShader compiles a kernel in seconds.

For each loop it searches the blocks breadth first, and marks one as seen only as it leaves it. So a block that two
paths of one length reach is searched twice, and each such `if` in a row doubles the time.
"""

from itertools import pairwise

from hostrt.spirv.codes import Op
from hostrt.spirv.module import Instruction, Module

# One would leave the paths a step apart, and then the order of the search decides.
_DETOUR_TESTS = 2


def add_detours(spirv: bytes) -> bytes:
    module = Module(spirv)
    code, block = module.code[:1], 0
    parents: dict[tuple[int, int], int] = {}  # of an arm and the block that chose it, the block that now leads to it
    for before, each in pairwise(module.code):
        code.append(each)
        if each.op == Op.LABEL:
            block = each.words[0]
        elif before.op == Op.SELECTION_MERGE and each.op == Op.BRANCH_CONDITIONAL and each.words[1] != each.words[2]:
            condition, arm = each.words[:2]
            labels = [module.new_id() for _ in range(_DETOUR_TESTS + 1)]
            code += _detour(module, condition, labels, arm)
            each.words[1], parents[arm, block] = labels[0], labels[-1]
    for each in code:
        if each.op == Op.LABEL:
            block = each.words[0]
        elif each.op == Op.PHI:
            each.words[3::2] = [parents.get((block, parent), parent) for parent in each.words[3::2]]
    module.code[:] = code
    return bytes(module)


def _detour(module: Module, condition: int, labels: list[int], arm: int) -> list[Instruction]:
    """Blocks that test the condition again, since the driver's optimizer would join empty ones."""
    steps: list[tuple[int, list[int]]] = []
    for label, following in pairwise(labels):
        never = module.new_id()
        steps += [(Op.LABEL, [label]), (Op.SELECTION_MERGE, [following, 0])]
        steps += [(Op.BRANCH_CONDITIONAL, [condition, following, never]), (Op.LABEL, [never]), (Op.UNREACHABLE, [])]
    return [Instruction(*each) for each in (*steps, (Op.LABEL, labels[-1:]), (Op.BRANCH, [arm]))]
