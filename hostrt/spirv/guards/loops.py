"""Finding that a driver ended a thread's loops early.

Such a driver has one budget of iterations for all of a thread's loops, and once that is spent it runs each just once.
So a loop of two turns, after the kernel, shows it.
"""

from collections.abc import Sequence
from itertools import pairwise

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op
from hostrt.spirv.guards.report import LOOP, Rank, Site
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction

MANY_BARRIERS = 8
_UNROLL, _DO_NOT_UNROLL = 1, 2  # of a loop's control


def keep_loops_rolled(instructions: Sequence[Instruction]) -> None:
    """Lavapipe takes minutes to compile the unrolled race checks of a kernel with many barriers, such as a sort.

    Any other kernel keeps its hints, since a loop that is not unrolled spends the driver's budget.
    """
    if sum(each.op == Op.CONTROL_BARRIER for each in instructions) >= MANY_BARRIERS:
        for each in instructions:
            if each.op == Op.LOOP_MERGE and each.words[2] == _UNROLL:
                each.words[2] = _DO_NOT_UNROLL


def watch_loops(rewriter: Rewriter, instructions: Sequence[Instruction]) -> None:
    """The fault is laid at the loop with the most turns."""
    counters: dict[str, int] = {}
    for each in instructions:
        if each.op == Op.LOOP_MERGE:
            if (place := rewriter.places[each]) not in counters:
                counters[place] = rewriter.private()
            rewriter.insert(each, (LOOP, place), [], lambda code, _, place=place: code.increment(counters[place]))  # type: ignore[misc]

    def probe(code: Function) -> None:
        turns, two = rewriter.private(), rewriter.input(code, "two")  # which a compiler cannot know
        with code.repeat(code.number(0), two, code.number(1)):
            code.increment(turns)
        site, most = rewriter.site(Site(LOOP, "")), code.number(0)
        for place, counter in counters.items():
            is_more = code.test(Op.U_GREATER_THAN, count := code.load(counter), most)
            site, most = code.select(is_more, rewriter.site(Site(LOOP, place)), site), code.select(is_more, count, most)
        rewriter.remember(code, code.test(Op.I_EQUAL, code.load(turns), two), code.number(Rank.LOOP), site, [most])

    if counters:
        rewriter.ends.append(probe)


def leave_loops_after_faults(rewriter: Rewriter, instructions: Sequence[Instruction]) -> None:
    """A load out of bounds gives zero, so a loop that looks for some other value would never end.

    A kernel with barriers is left alone, since its threads must leave a loop together.
    """
    if any(each.op == Op.CONTROL_BARRIER for each in instructions):
        return
    exits = {each.words[0] for each in instructions if each.op == Op.LOOP_MERGE}
    for label, first in reversed(list(pairwise(instructions))):
        if label.op == Op.LABEL and first.op == Op.BRANCH and first.words[0] in exits:
            exits.add(label.words[0])
    boolean = rewriter.module.intern(Op.TYPE_BOOL)
    for previous, branch in pairwise(instructions):
        if branch.op == Op.BRANCH_CONDITIONAL and not exits.isdisjoint(branch.words[1:3]):
            before = previous if previous.op in (Op.LOOP_MERGE, Op.SELECTION_MERGE) else branch
            test, join = (Op.I_NOT_EQUAL, Op.LOGICAL_OR) if branch.words[1] in exits else (Op.I_EQUAL, Op.LOGICAL_AND)
            fault = rewriter.compute_before(before, Op.LOAD, rewriter.uint, rewriter.fault)
            state = rewriter.compute_before(before, test, boolean, fault, rewriter.number(0))
            branch.words[0] = rewriter.compute_before(before, join, boolean, branch.words[0], state)
