"""Finding races, reads before any write, and barriers that only some threads of a workgroup reach.

Shared memory is marked among the threads of its workgroup. A buffer is marked among those of the whole dispatch, which
no barrier orders. If the kernel has barriers, a workgroup counts there as one thread, and its own threads leave a
second set of marks. Those of several workgroups mingle, but conflict only where the first set has a race to show.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hostrt.spirv.accesses import ATOMICS, READS, WRITES, Access, mentions
from hostrt.spirv.builder import LARGEST_UINT, Function
from hostrt.spirv.codes import BuiltIn, Op, Scope, Storage
from hostrt.spirv.guards.marks import Order, Use, hashed, leave_mark
from hostrt.spirv.guards.report import (
    ATOMIC,
    BARRIER,
    COUNTERS,
    DISPATCH_BITS,
    MARK_WORDS,
    NEVER_WRITTEN,
    OUT_OF_EPOCHS,
    READ,
    WAITING,
    WRITE,
    MarkBits,
    Rank,
    Shadow,
    Site,
    Strict,
)
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction

MAX_EPOCH_BITS = 16
_ACQUIRE_RELEASE, _ORDERINGS, _BUFFER_MEMORY, _WORKGROUP_MEMORY = 0x8, 0x1E, 0x40, 0x100


class _Memory(NamedTuple):
    """Shared memory, or all buffers."""

    orders: tuple[Order, ...]  # the last is the one that barriers move on
    blank: int  # the first word of a location that was never written
    unwritten_rank: Rank
    # Variables: the shadow of a thread's last store since a barrier. It may read that even if others store the same.
    stored: int
    stored_words: int


class Races:
    def __init__(self, rewriter: Rewriter, groups: Sequence[Sequence[Access]], strict: Strict) -> None:
        """The accesses of a group are all those that may meet each other."""
        self._rewriter, module, private = rewriter, rewriter.module, rewriter.private
        self._kinds = {each: kinds for group in groups for each, kinds in _kinds(group).items()}
        sites = {(rewriter.places[each.instruction], each.action) for group in groups for each in group}
        site_bits = min(len(sites).bit_length(), strict.site_bits)
        self._bits = MarkBits(site_bits, strict.thread_bits, min(30 - site_bits - strict.thread_bits, MAX_EPOCH_BITS))
        self._sites: dict[Site, int] = {}
        self._barriers: list[tuple[Site, int]] = []  # each one's site, and a thread's count of it
        self._latest_counter = private()  # the word that counts this thread, from its first barrier
        self._thread, self._shadow, self._epoch, self.shared_start = private(), private(), private(1), private()
        self._has_barriers = any(each.op == Op.CONTROL_BARRIER for each in module.code)
        never, covered = private(1), private(1)
        wide = MarkBits(site_bits, DISPATCH_BITS - site_bits, 1)
        self._dispatch = Order(Rank.DISPATCH_RACE, wide, private(), private(1), never, never)
        # Any barrier ends the reads before it, since their values have arrived, whatever memory it covers.
        group = Order(Rank.GROUP_RACE, self._bits, self._thread, private(1), self._epoch, private(1))
        shared = Order(Rank.SHARED_RACE, self._bits, self._thread, private(1), covered, covered)
        orders = (self._dispatch, *[group] * self._has_barriers)
        self._buffers = _Memory(orders, NEVER_WRITTEN, Rank.UNWRITTEN, private(), private())
        self._shared = _Memory((shared,), 0, Rank.SHARED_UNWRITTEN, private(), private())
        self.buffer_words = MARK_WORDS * len(orders)
        # A kernel may hand data over with a fence and an atomic. A thread that has read an atomic may then hold any.
        self._handovers, self._is_informed = _handovers(rewriter, groups), private()
        rewriter.starts.append(self._start)
        rewriter.ends.append(self._end)

    def shadow(self, location_bytes: int, buffers: dict[int | str, tuple[int, int]]) -> Shadow:
        barriers = tuple(site for site, _ in self._barriers)
        return Shadow(barriers, location_bytes, self._bits, self._dispatch.bits, tuple(self._sites), buffers)

    def short_site(self, access: Access) -> int:
        """The constant that stands for an access in its marks. It is zero past the limit."""
        site = Site("", self._rewriter.places[access.instruction], access.action)
        if len(self._sites) + 1 < 2**self._bits.site:
            self._sites.setdefault(site, len(self._sites) + 1)
        return self._rewriter.number(self._sites.get(site, 0))

    def informs(self, access: Access) -> bool:
        return access.instruction in self._handovers

    def mark(
        self,
        code: Function,
        access: Access,
        values: Sequence[int],
        locations: Iterable[tuple[int, Sequence[int]]],
        extent: tuple[int, int],
        *,
        may_be_unwritten: bool,
    ) -> None:
        """`values` are the access's site, its short site and its operands.

        `locations` gives the shadow of each, with details for a report, inside any loop or branch that it writes.
        `extent` is the first word of their shadows, and how many words those span.
        """
        rewriter, op, (site, short_site, *operands) = self._rewriter, access.instruction.op, values
        is_shared, (kind, kinds) = access.storage == Storage.WORKGROUP, self._kinds[access.instruction]
        memory, stored = self._shared if is_shared else self._buffers, code.load(self._dispatch.thread)
        if is_store := op in (Op.STORE, Op.IMAGE_WRITE):
            stored = hashed(code, code.words_of(operands[0], rewriter.types[operands[0]]))
        # A read of shared memory need not look for its thread's own write, which outranks it.
        others = kinds - {kind} - ({WRITE} if is_shared and kind == READ else set())
        use = Use(kind, bool(others), short_site, stored)
        is_informed = code.test(Op.I_NOT_EQUAL, code.load(self._is_informed), code.number(0))
        for word, details in locations:
            is_active, offset = code.all(), code.compute(Op.I_SUB, word, code.load(memory.stored))
            if kind == READ:
                is_active = code.test(Op.U_GREATER_THAN_EQUAL, offset, code.load(memory.stored_words))
            for at, order in enumerate(memory.orders):
                found = leave_mark(rewriter, code, order, code.add(word, code.number(at * MARK_WORDS)), use, is_active)
                is_fault = found.is_race if is_shared else code.all(found.is_race, code.none(is_informed))
                rank = code.number(order.rank)
                if not at and may_be_unwritten and _needs_value(access):
                    is_unwritten = code.test(Op.I_EQUAL, found.before, code.number(memory.blank))
                    is_followed = code.test(Op.U_LESS_THAN, code.load(order.epoch), code.number(2**order.bits.epoch))
                    rank = code.select(is_fault, rank, code.number(memory.unwritten_rank))
                    is_fault = code.any(is_fault, code.all(is_unwritten, is_followed))
                rewriter.remember(code, code.none(is_fault), rank, site, [found.other, *details])
        if is_store:
            code.do(Op.STORE, memory.stored, extent[0])
            code.do(Op.STORE, memory.stored_words, extent[1])
        if self.informs(access):
            code.do(Op.STORE, self._is_informed, code.number(1))

    def watch_barriers(self, instructions: Sequence[Instruction]) -> None:
        """A barrier orders a memory if it names that, or if the kernel has a memory barrier that does."""
        constant = self._rewriter.module.constant
        fences = [constant(each.words[1]) or 0 for each in instructions if each.op == Op.MEMORY_BARRIER]
        memories = {_WORKGROUP_MEMORY: self._shared, _BUFFER_MEMORY: self._buffers}
        for each in instructions:
            if each.op == Op.CONTROL_BARRIER:
                scope, _, semantics = (constant(word) or 0 for word in each.words)
                ordered = [memory for bit, memory in memories.items() if any(bit & own for own in (semantics, *fences))]
                self._watch_barrier(each, scope, semantics, ordered)

    def _watch_barrier(self, barrier: Instruction, scope: int, semantics: int, ordered: list[_Memory]) -> None:
        rewriter, words = self._rewriter, list(barrier.words)

        def body(code: Function, _: list[int]) -> None:
            if scope != Scope.WORKGROUP:
                code.do(Op.CONTROL_BARRIER, *words)
                for memory in ordered:
                    rewriter.module.change_capabilities(added=["GroupNonUniform"])
                    code.do(Op.STORE, memory.orders[-1].peers, code.built_in(BuiltIn.SUBGROUP_SIZE, 1)[0])
                return
            reach = words[1] if semantics else code.number(Scope.WORKGROUP)
            with_shadow = semantics & ~_ORDERINGS | _ACQUIRE_RELEASE | _BUFFER_MEMORY
            counter = code.number(WAITING + len(self._barriers) % (COUNTERS - WAITING))
            self._leave_barrier(code)
            code.do(Op.STORE, self._latest_counter, counter)
            rewriter.atomic(code, Op.ATOMIC_I_ADD, counter, code.number(1))
            if self._handovers:  # a workgroup's shadow starts with whether any of its threads is informed
                rewriter.atomic(code, Op.ATOMIC_U_MAX, code.load(self._shadow), code.load(self._is_informed))
            code.do(Op.CONTROL_BARRIER, words[0], reach, code.number(with_shadow))
            if self._handovers:
                code.do(Op.STORE, self._is_informed, rewriter.atomic(code, Op.ATOMIC_LOAD, code.load(self._shadow)))
            self._barriers.append((Site(BARRIER, rewriter.places[barrier]), count := rewriter.private()))
            code.increment(count)
            code.increment(self._epoch)
            for memory in ordered:
                code.do(Op.STORE, memory.orders[-1].visible, code.load(self._epoch))
                code.do(Op.STORE, memory.orders[-1].peers, code.number(1))
                code.do(Op.STORE, memory.stored_words, code.number(0))

        rewriter.replace(barrier, None, barrier, [], body)

    def _leave_barrier(self, code: Function) -> None:
        counter = code.load(self._latest_counter)
        is_counted = code.test(Op.I_NOT_EQUAL, counter, code.number(0))
        change = code.select(is_counted, code.number(LARGEST_UINT), code.number(0))
        self._rewriter.atomic(code, Op.ATOMIC_I_ADD, counter, change)

    def _start(self, code: Function) -> None:
        def number(place: Sequence[int], sizes: Sequence[int]) -> int:
            row = code.add(place[1], code.compute(Op.I_MUL, sizes[1], place[2]))
            return code.add(place[0], code.compute(Op.I_MUL, sizes[0], row))

        given, own = self._rewriter.input, code.built_in(BuiltIn.WORKGROUP_ID)
        in_part, (thread,) = number(own, code.built_in(BuiltIn.WORKGROUPS)), code.built_in(BuiltIn.LOCAL_INDEX, 1)
        start = code.add(given(code, "shadow start"), code.compute(Op.I_MUL, in_part, given(code, "shadow words")))
        code.do(Op.STORE, self._shadow, start)
        code.do(Op.STORE, self.shared_start, code.add(start, code.number(len(self._barriers) + bool(self._barriers))))
        code.do(Op.STORE, self._thread, thread)
        whole = [code.add(each, given(code, "first group", axis)) for axis, each in enumerate(own)]
        group, stride = number(whole, [given(code, "groups", axis) for axis in range(2)]), given(code, "group stride")
        in_dispatch = code.add(code.compute(Op.I_MUL, group, stride), thread)
        code.do(Op.STORE, self._dispatch.thread, code.bits(in_dispatch, 0, self._dispatch.bits.thread))
        if self._has_barriers:
            code.do(Op.STORE, self._dispatch.peers, stride)

    def _end(self, code: Function) -> None:
        """Each thread swaps its count of each barrier for that of the thread that ended before it."""
        if not self._barriers:
            return
        rewriter, bits = self._rewriter, self._bits.thread
        self._leave_barrier(code)
        for at, (site, counter) in enumerate(self._barriers, 1):
            count = code.bits(code.load(counter), 0, 31 - bits)
            own = code.add(code.number(2**31), code.scaled(count, 2**bits), code.load(self._thread))
            last = rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.add(code.load(self._shadow), code.number(at)), own)
            theirs = code.bits(last, bits, 31 - bits)
            is_fine = code.any(code.test(Op.I_EQUAL, last, code.number(0)), code.test(Op.I_EQUAL, theirs, count))
            rewriter.remember(
                code, is_fine, code.number(Rank.BARRIER), rewriter.site(site), [count, code.bits(last, 0, bits), theirs]
            )
        with code.when(code.test(Op.U_GREATER_THAN_EQUAL, code.load(self._epoch), code.number(2**self._bits.epoch))):
            rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.number(OUT_OF_EPOCHS), code.number(1))


def _needs_value(access: Access) -> bool:
    """Whether its memory must have been written. An atomic AND is how a part of a word is first written."""
    return access.action != WRITES and access.instruction.op not in (Op.ATOMIC_EXCHANGE, Op.ATOMIC_AND)


def _kinds(group: Sequence[Access]) -> dict[Instruction, tuple[int, set[int]]]:
    """Each one's kind, with all those of the group. A loop of compare-and-swap starts from a load that may be stale."""
    ops = {each.instruction.op for each in group}
    atomic = {*ATOMICS, *[Op.LOAD] * (Op.ATOMIC_COMPARE_EXCHANGE in ops)}
    kinds = [ATOMIC if each.instruction.op in atomic else READ if each.action == READS else WRITE for each in group]
    every = set(kinds)
    return {each.instruction: (kind, every) for each, kind in zip(group, kinds, strict=True)}


def _handovers(rewriter: Rewriter, groups: Sequence[Sequence[Access]]) -> set[Instruction]:
    """The atomics on buffers whose results are used, if the kernel has a fence for the whole device."""
    module, accesses = rewriter.module, (each for group in groups for each in group)
    atomics = [each for each in accesses if each.instruction.op in ATOMICS and each.storage != Storage.WORKGROUP]
    barriers = (each.words[-2:] for each in module.code if each.op in (Op.MEMORY_BARRIER, Op.CONTROL_BARRIER))
    fences = [(scope, semantics, _BUFFER_MEMORY) for scope, semantics in barriers]
    fences += [(each.operands[0], each.operands[1], _ORDERINGS) for each in atomics]
    wide = (Scope.DEVICE, Scope.QUEUE_FAMILY)
    if not any(module.constant(scope) in wide and (module.constant(own) or 0) & bits for scope, own, bits in fences):
        return set()
    counts = mentions(module)
    return {each.instruction for each in atomics if each.result_type and counts[each.instruction.words[1]] > 1}
