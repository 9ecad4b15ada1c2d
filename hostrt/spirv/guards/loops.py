"""Finding that a driver ended a thread's loops early.

Such a driver has one budget of iterations for all of a thread's loops, and once that is spent it runs each just once.
So a loop of two turns, after the kernel, shows it.
"""

from collections.abc import Sequence

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op
from hostrt.spirv.guards.report import LOOP, Rank, Site
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction


def watch_loops(rewriter: Rewriter, instructions: Sequence[Instruction]) -> None:
    """The fault is laid at the loop with the most turns."""
    counters: dict[str, int] = {}
    for each in instructions:
        if each.op == Op.LOOP_MERGE:
            if (place := rewriter.places[each]) not in counters:
                counters[place] = rewriter.private()
            rewriter.insert(each, (LOOP, place), [], lambda code, _, place=place: _count(code, counters[place]))  # type: ignore[misc]

    def probe(code: Function) -> None:
        turns, two = rewriter.private(), rewriter.input(code, "two")  # which a compiler cannot know
        with code.repeat(code.number(0), two, code.number(1)):
            _count(code, turns)
        site, most = rewriter.site(Site(LOOP, "")), code.number(0)
        for place, counter in counters.items():
            is_more = code.test(Op.U_GREATER_THAN, count := code.load(counter), most)
            site, most = code.select(is_more, rewriter.site(Site(LOOP, place)), site), code.select(is_more, count, most)
        rewriter.remember(code, code.test(Op.I_EQUAL, code.load(turns), two), code.number(Rank.LOOP), site, [most])

    if counters:
        rewriter.ends.append(probe)


def _count(code: Function, counter: int) -> None:
    code.do(Op.STORE, counter, code.add(code.load(counter), code.number(1)))
