"""Finding races on shared memory, and reads of it before any write, in whatever order the threads run.

A thread's epoch counts the barriers that it has passed. Each access leaves a mark on its location: from the high bits,
the epoch, the kind of access, the thread and the site. Two words of the location's shadow keep the largest mark, one of
them with the thread's bits inverted. So they hold the highest and the lowest thread among the strongest accesses of the
latest epoch, and of two accesses that conflict, the later finds a thread other than its own in one of them.

Accesses of one kind do not conflict. A thread that uses a location in two ways, or a store of a second value, leaves an
exclusive mark, which conflicts with any. A third word holds a hash of the last value stored.
"""

from collections.abc import Sequence

from hostrt.spirv.accesses import READS, WRITES, Access
from hostrt.spirv.builder import LARGEST_UINT, Function
from hostrt.spirv.codes import ATOMIC_UPDATES, BuiltIn, Op, Scope, Storage
from hostrt.spirv.guards.locations import Locations
from hostrt.spirv.guards.matrices import Footprint
from hostrt.spirv.guards.report import BARRIER, COUNTERS, OUT_OF_EPOCHS, WAITING, Rank, Shadow, Site
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction

MAX_SITE_BITS, MAX_EPOCH_BITS, MAX_UNROLLED_LOCATIONS = 7, 16, 8
_READ, _ATOMIC, _WRITE, _EXCLUSIVE = range(4)
_ATOMICS = (Op.ATOMIC_LOAD, Op.ATOMIC_STORE, *ATOMIC_UPDATES)
_ACQUIRE_RELEASE, _ORDERINGS, _BUFFER_MEMORY, _WORKGROUP_MEMORY = 0x8, 0x1E, 0x40, 0x100
_GOLDEN_RATIO = 0x9E3779B1


class Races:
    """Also finds the barriers that only some threads of a workgroup reach."""

    def __init__(self, rewriter: Rewriter, locations: Locations, accesses: Sequence[Access], thread_bits: int) -> None:
        self._rewriter, self._locations, self._thread_bits = rewriter, locations, thread_bits
        shared = [each for each in accesses if each.storage == Storage.WORKGROUP]
        self._has_atomics = {each.root for each in shared if each.instruction.op in _ATOMICS}
        sites = {(rewriter.places[each.instruction], each.action) for each in shared}
        self._site_bits = min(len(sites).bit_length(), MAX_SITE_BITS)
        self._kind_shift = self._site_bits + thread_bits
        self._epoch_bits = min(30 - self._kind_shift, MAX_EPOCH_BITS)
        self._sites: dict[Site, int] = {}
        self._barriers: list[tuple[Site, int]] = []  # each one's site, and a thread's count of it
        self._epoch = rewriter.private(1)
        self._thread, self._shadow, self._first_location = (rewriter.private() for _ in range(3))
        # Threads whose numbers differ only below this have met at a subgroup barrier in this epoch.
        self._peers = rewriter.private(1)
        # The locations of a thread's last store in this epoch. It may read those even if others store the same.
        self._stored, self._stored_count = rewriter.private(), rewriter.private()
        self._latest_counter = rewriter.private()  # the word that counts this thread, from its first barrier
        rewriter.starts.append(self._start)
        rewriter.ends.append(self._end)

    @property
    def shadow(self) -> Shadow:
        sizes = (self._locations.fewest_bytes, self._site_bits, self._thread_bits, 2**self._epoch_bits - 1)
        return Shadow(tuple(site for site, _ in self._barriers), *sizes, tuple(self._sites))

    def sites(self, site: Site) -> list[int]:
        """Constants for a shared access: that of its faults, and that of its marks, which is zero past the limit."""
        key = site._replace(subject="")
        if len(self._sites) + 1 < 2**self._site_bits:
            self._sites.setdefault(key, len(self._sites) + 1)
        return [self._rewriter.site(site), self._rewriter.number(self._sites.get(key, 0))]

    def mark(
        self,
        code: Function,
        access: Access,
        chain: Sequence[int],
        operands: Sequence[int],
        area: Footprint | None,
        values: Sequence[int],
    ) -> None:
        """`values` are the two of `sites`, then indices for a report. `area` is that of a cooperative matrix."""
        locations, first = self._locations, self._locations.first(code, access, chain)
        stored = self._hash(code, operands[0]) if access.instruction.op == Op.STORE else code.load(self._thread)
        if area:  # its subgroup shares the locations out
            nbytes = locations.location_bytes(access)
            size = code.number(nbytes)
            width = code.compute(Op.U_DIV, code.add(area.line_bytes, code.number(nbytes - 1)), size)
            (lane,), (lanes,) = code.built_in(BuiltIn.LANE, 1), code.built_in(BuiltIn.SUBGROUP_SIZE, 1)
            self._rewriter.module.change_capabilities(added=["GroupNonUniform"])
            with code.repeat(lane, code.compute(Op.I_MUL, area.lines, width), lanes) as at:
                line, pitch = code.compute(Op.U_DIV, at, width), code.compute(Op.U_DIV, area.pitch, size)
                start = code.add(first, code.compute(Op.I_MUL, line, pitch))
                self._mark(code, access, code.add(start, code.compute(Op.U_MOD, at, width)), stored, values)
        elif (count := locations.fixed_count(access)) is not None and count <= MAX_UNROLLED_LOCATIONS:
            for at in range(count):
                self._mark(code, access, code.add(first, code.number(at)), stored, values)
        else:
            with code.repeat(code.number(0), locations.count(code, access), code.number(1)) as at:
                self._mark(code, access, code.add(first, at), stored, values)
        if access.instruction.op == Op.STORE:
            code.do(Op.STORE, self._stored, first)
            code.do(Op.STORE, self._stored_count, locations.count(code, access))

    def watch_barriers(self, instructions: Sequence[Instruction]) -> None:
        """A barrier orders shared memory if it names that, or if the kernel has a memory barrier that does."""
        constant = self._rewriter.module.constant
        fences = (constant(each.words[1]) or 0 for each in instructions if each.op == Op.MEMORY_BARRIER)
        has_fence = any(semantics & _WORKGROUP_MEMORY for semantics in fences)
        for each in instructions:
            if each.op == Op.CONTROL_BARRIER:
                scope, _, semantics = (constant(word) or 0 for word in each.words)
                self._watch_barrier(each, scope, semantics, has_fence or bool(semantics & _WORKGROUP_MEMORY))

    def _watch_barrier(self, barrier: Instruction, scope: int, semantics: int, orders: bool) -> None:
        rewriter, words = self._rewriter, list(barrier.words)

        def body(code: Function, _: list[int]) -> None:
            if scope != Scope.WORKGROUP:
                code.do(Op.CONTROL_BARRIER, *words)
                if orders:
                    rewriter.module.change_capabilities(added=["GroupNonUniform"])
                    code.do(Op.STORE, self._peers, code.built_in(BuiltIn.SUBGROUP_SIZE, 1)[0])
                return
            memory = words[1] if semantics else code.number(Scope.WORKGROUP)
            with_shadow = semantics & ~_ORDERINGS | _ACQUIRE_RELEASE | _BUFFER_MEMORY
            counter = code.number(WAITING + len(self._barriers) % (COUNTERS - WAITING))
            self._leave_barrier(code)
            code.do(Op.STORE, self._latest_counter, counter)
            rewriter.atomic(code, Op.ATOMIC_I_ADD, counter, code.number(1))
            code.do(Op.CONTROL_BARRIER, words[0], memory, code.number(with_shadow))
            self._barriers.append((Site(BARRIER, rewriter.places[barrier]), count := rewriter.private()))
            code.increment(count)
            if orders:
                code.increment(self._epoch)
                code.do(Op.STORE, self._peers, code.number(1))
                code.do(Op.STORE, self._stored_count, code.number(0))

        rewriter.replace(barrier, None, barrier, [], body)

    def _leave_barrier(self, code: Function) -> None:
        counter = code.load(self._latest_counter)
        is_counted = code.test(Op.I_NOT_EQUAL, counter, code.number(0))
        change = code.select(is_counted, code.number(LARGEST_UINT), code.number(0))
        self._rewriter.atomic(code, Op.ATOMIC_I_ADD, counter, change)

    def _mark(self, code: Function, access: Access, location: int, stored: int, values: Sequence[int]) -> None:
        rewriter, op, (site, short_site, *indices) = self._rewriter, access.instruction.op, values
        kind = _ATOMIC if op in _ATOMICS else _READ if access.action == READS else _WRITE
        epoch, thread, epoch_shift = code.load(self._epoch), code.load(self._thread), 32 - self._epoch_bits
        highest = code.add(code.load(self._first_location), code.scaled(location, 3))
        is_active = code.test(Op.U_LESS_THAN, epoch, code.number(2**self._epoch_bits))
        if kind == _READ:
            offset = code.compute(Op.I_SUB, location, code.load(self._stored))
            is_active = code.all(is_active, code.test(Op.U_GREATER_THAN_EQUAL, offset, code.load(self._stored_count)))
        stamp = code.scaled(epoch, 2**epoch_shift)

        def is_recent(mark: int) -> int:
            return code.test(Op.I_EQUAL, code.bits(mark, epoch_shift, self._epoch_bits), epoch)

        def is_others(mark: int) -> int:
            difference = code.compute(Op.BITWISE_XOR, code.bits(mark, self._site_bits, self._thread_bits), thread)
            return code.test(Op.U_GREATER_THAN_EQUAL, difference, code.load(self._peers))

        def differs(mark: int, kind: int) -> int:
            return code.test(Op.I_NOT_EQUAL, code.bits(mark, self._kind_shift, 2), kind)

        own_kind = code.number(kind)
        if kind != _READ or access.root in self._has_atomics:
            seen = rewriter.atomic(code, Op.ATOMIC_LOAD, highest)
            is_second = code.all(is_recent(seen), code.test(Op.LOGICAL_NOT, is_others(seen)), differs(seen, own_kind))
            if kind == _WRITE:
                tag = code.add(stamp, code.bits(stored, self._epoch_bits, epoch_shift))
                last = rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.add(highest, code.number(2)), tag)
                is_second = code.any(is_second, code.all(is_recent(last), code.test(Op.I_NOT_EQUAL, last, tag)))
            own_kind = code.select(is_second, code.number(_EXCLUSIVE), own_kind)
        mark = code.add(
            stamp, code.scaled(own_kind, 2**self._kind_shift), code.scaled(thread, 2**self._site_bits), short_site
        )
        is_exclusive, olds, conflicts = code.test(Op.I_EQUAL, own_kind, code.number(_EXCLUSIVE)), [], []
        for word, flip in enumerate((0, (2**self._thread_bits - 1) << self._site_bits)):
            new = code.select(is_active, code.compute(Op.BITWISE_XOR, mark, code.number(flip)), code.number(0))
            old = rewriter.atomic(code, Op.ATOMIC_U_MAX, code.add(highest, code.number(word)), new)
            olds.append(old := code.compute(Op.BITWISE_XOR, old, code.number(flip)))
            conflicts.append(code.all(is_recent(old), is_others(old), code.any(is_exclusive, differs(old, own_kind))))
        is_fault = is_race = code.any(*conflicts)
        has_initializer = len(rewriter.module.definitions[access.root].words) > 3
        if access.action != WRITES and op != Op.ATOMIC_EXCHANGE and not has_initializer:
            is_fault = code.any(is_race, code.test(Op.I_EQUAL, olds[0], code.number(0)))
        rank = code.select(is_race, code.number(Rank.RACE), code.number(Rank.UNWRITTEN))
        is_fine = code.test(Op.LOGICAL_NOT, code.all(is_active, is_fault))
        rewriter.remember(code, is_fine, rank, site, [code.select(conflicts[0], *olds), *indices])

    def _hash(self, code: Function, value: int) -> int:
        result = code.number(0)
        for word in code.words_of(value, self._rewriter.types[value]):
            mixed = code.scaled(code.compute(Op.BITWISE_XOR, result, word), _GOLDEN_RATIO)
            result = code.scaled(code.compute(Op.BITWISE_XOR, mixed, code.bits(mixed, 15, 17)), _GOLDEN_RATIO)
        return result

    def _start(self, code: Function) -> None:
        (x, y, z), (width, height, _) = code.built_in(BuiltIn.WORKGROUP_ID), code.built_in(BuiltIn.WORKGROUPS)
        group = code.add(x, code.compute(Op.I_MUL, width, code.add(y, code.compute(Op.I_MUL, height, z))))
        first, words = self._rewriter.input(code, "shadow start"), self._rewriter.input(code, "shadow words")
        start = code.add(first, code.compute(Op.I_MUL, group, words))
        code.do(Op.STORE, self._shadow, start)
        code.do(Op.STORE, self._first_location, code.add(start, code.number(len(self._barriers))))
        code.do(Op.STORE, self._thread, code.built_in(BuiltIn.LOCAL_INDEX, 1)[0])

    def _end(self, code: Function) -> None:
        """Each thread swaps its count of each barrier for that of the thread that ended before it."""
        rewriter, bits = self._rewriter, self._thread_bits
        self._leave_barrier(code)
        for at, (site, counter) in enumerate(self._barriers):
            count = code.bits(code.load(counter), 0, 31 - bits)
            own = code.add(code.number(2**31), code.scaled(count, 2**bits), code.load(self._thread))
            last = rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.add(code.load(self._shadow), code.number(at)), own)
            theirs = code.bits(last, bits, 31 - bits)
            is_fine = code.any(code.test(Op.I_EQUAL, last, code.number(0)), code.test(Op.I_EQUAL, theirs, count))
            rewriter.remember(
                code, is_fine, code.number(Rank.BARRIER), rewriter.site(site), [count, code.bits(last, 0, bits), theirs]
            )
        with code.when(code.test(Op.U_GREATER_THAN_EQUAL, code.load(self._epoch), code.number(2**self._epoch_bits))):
            rewriter.atomic(code, Op.ATOMIC_EXCHANGE, code.number(OUT_OF_EPOCHS), code.number(1))
