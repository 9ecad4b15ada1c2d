"""The marks from which a race on one location shows, in whatever order the threads run.

A thread's epoch counts the barriers that it has passed. Each access leaves a mark: from the high bits, the epoch, the
kind of access, the thread and the site. Two words of the location's shadow keep the largest mark, one of them with the
thread's bits inverted. So they hold the highest and the lowest thread among the strongest accesses of the latest epoch,
and of two accesses that conflict, the later finds a thread other than its own in one of them.

Accesses of one kind do not conflict. A thread that uses a location in two ways, or a store of a second value, leaves an
exclusive mark, which conflicts with any. A third word holds a hash of the last value stored.
"""

from typing import NamedTuple

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op
from hostrt.spirv.guards.report import EXCLUSIVE, READ, WRITE, MarkBits, Rank
from hostrt.spirv.guards.rewriter import Rewriter

_GOLDEN_RATIO = 0x9E3779B1


class Order(NamedTuple):
    """Which accesses of other threads are known to come before a thread's own. From `thread` on, its variables."""

    rank: Rank  # of a race among these threads
    bits: MarkBits
    thread: int
    peers: int  # threads whose numbers differ only below this count as one
    epoch: int  # reads before this epoch are done
    visible: int  # and writes before this one can be seen


class Use(NamedTuple):
    """What an access leaves on each of its locations."""

    kind: int
    may_be_second: bool  # whether its thread may have used the location in another way that matters
    site: int  # values: the site's short number, and the hash of what a store stores
    stored: int


class Finding(NamedTuple):
    """Values: whether there is a race, the mark that shows it, and what the location's first word held."""

    is_race: int
    other: int
    before: int


def leave_mark(rewriter: Rewriter, code: Function, order: Order, word: int, use: Use, is_active: int) -> Finding:
    """`word` is the first of the location's shadow. Unless `is_active`, nothing is left and no race is found."""
    bits, thread, epoch, visible = order.bits, code.load(order.thread), code.load(order.epoch), code.load(order.visible)
    is_active = code.all(is_active, code.test(Op.U_LESS_THAN, epoch, code.number(2**bits.epoch)))

    def has_kind(mark: int, kind: int) -> int:
        return code.test(Op.I_EQUAL, code.bits(mark, bits.kind_shift, 2), kind)

    def is_since(mark: int, first: int) -> int:
        return code.test(Op.U_GREATER_THAN_EQUAL, code.bits(mark, bits.epoch_shift, bits.epoch), first)

    def is_recent(mark: int) -> int:
        if order.epoch == order.visible:
            return is_since(mark, epoch)
        return is_since(mark, code.select(has_kind(mark, code.number(READ)), epoch, visible))

    def is_others(mark: int) -> int:
        difference = code.compute(Op.BITWISE_XOR, code.bits(mark, bits.site, bits.thread), thread)
        return code.test(Op.U_GREATER_THAN_EQUAL, difference, code.load(order.peers))

    kind, reasons = code.number(use.kind), []
    if use.may_be_second:
        seen = rewriter.atomic(code, Op.ATOMIC_LOAD, word)
        reasons.append(code.all(is_recent(seen), code.none(is_others(seen), has_kind(seen, kind))))
    if use.kind == WRITE:
        value = code.bits(use.stored, bits.epoch, bits.epoch_shift)
        tag = code.add(code.scaled(visible, 2**bits.epoch_shift), value)
        last = rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.add(word, code.number(2)), tag)
        differs = code.test(Op.I_NOT_EQUAL, code.bits(last, 0, bits.epoch_shift), value)
        reasons.append(code.all(is_since(last, visible), differs))
    if reasons:
        kind = code.select(code.any(*reasons), code.number(EXCLUSIVE), kind)
    fields = ((epoch, bits.epoch_shift), (kind, bits.kind_shift), (thread, bits.site))
    mark = code.add(use.site, *(code.scaled(field, 2**shift) for field, shift in fields))
    is_shared, olds, conflicts = code.test(Op.I_NOT_EQUAL, kind, code.number(EXCLUSIVE)), [], []
    for at, flip in enumerate((0, (2**bits.thread - 1) << bits.site)):
        new = code.select(is_active, code.compute(Op.BITWISE_XOR, mark, code.number(flip)), code.number(0))
        old = rewriter.atomic(code, Op.ATOMIC_U_MAX, code.add(word, code.number(at)), new)
        olds.append(old := code.compute(Op.BITWISE_XOR, old, code.number(flip)))
        conflicts.append(code.all(is_recent(old), is_others(old), code.none(code.all(is_shared, has_kind(old, kind)))))
    return Finding(code.all(is_active, code.any(*conflicts)), code.select(conflicts[0], *olds), olds[0])


def hashed(code: Function, words: list[int]) -> int:
    result = code.number(0)
    for word in words:
        mixed = code.scaled(code.compute(Op.BITWISE_XOR, result, word), _GOLDEN_RATIO)
        result = code.scaled(code.compute(Op.BITWISE_XOR, mixed, code.bits(mixed, 15, 17)), _GOLDEN_RATIO)
    return result
