"""Numbering a buffer's bytes in locations: the largest pieces that every access covers whole."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hostrt.integers import ceil_div
from hostrt.spirv.accesses import MATRIX_OPS, READS, Access, used_components
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.explicit_layout import Place, Runs
from hostrt.spirv.guards.locations import covered
from hostrt.spirv.guards.matrices import Footprint
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import NEVER_WRITTEN, Rank, Strict
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction

# An access with more gaps than this is taken to cover them.
MAX_RUNS = 16


class Cover(NamedTuple):
    """The bytes of one access, from where its pointer leads."""

    runs: Runs
    grain: int  # the bytes of a location
    can_race: bool


class Target(NamedTuple):
    """Values: the buffer's window, the byte at which an access starts, and the buffer's binding or pointer's number."""

    window: Sequence[int]
    byte: int
    number: int


class BufferLocations:
    """The host gives each buffer a window: its first location that has a shadow, how many do, and where those start."""

    def __init__(self, rewriter: Rewriter, places: Sequence[tuple[Access, int | str, Place]], strict: Strict) -> None:
        """Each access comes with its binding, or POINTER."""
        self._rewriter, self._components, elements = rewriter, used_components(rewriter.module), dict(strict.watched)
        self.covers: dict[Instruction, Cover] = {}
        self.groups: list[list[Access]] = []
        self._layouts: dict[int | str, tuple[int, bool]] = {}
        for keys in [set(elements)] if strict.aliased else [{key} for key in elements]:
            own = [(each, self._as_used(each, place)) for each, key, place in places if key in keys]
            element = min(elements[key] for key in keys)
            if not own:
                continue
            grain = math.gcd(strict.aliased, *(self._grain(access, place, element) for access, place in own))
            written = [place for access, place in own if access.action != READS]
            if any(place.size < grain for place in written):  # a narrow load cannot be told from its neighbours' stores
                own = [(access, place) for access, place in own if access.action != READS or place.size >= grain]
            self.covers |= {access.instruction: Cover(place.runs, grain, bool(written)) for access, place in own}
            self.groups += [[access for access, _ in own]] * bool(written)
            self._layouts |= dict.fromkeys(keys, (grain, bool(written)))

    def layouts(self, races: Races) -> dict[int | str, tuple[int, int]]:
        """The bytes of each buffer's locations, and the words of their shadows."""
        return {key: (grain, races.buffer_words if can_race else 1) for key, (grain, can_race) in self._layouts.items()}

    def sites(self, races: Races, access: Access) -> tuple[list[int], object]:
        """The constant for an access's marks, if it has any, and all that those depend on."""
        if (cover := self.covers.get(access.instruction)) is None:
            return [], None
        return [races.short_site(access) if cover.can_race else self._rewriter.number(0)], (
            cover,
            races.informs(access),
        )

    def mark(
        self,
        code: Function,
        races: Races,
        access: Access,
        values: Sequence[int],
        target: Target,
        area: Footprint | None,
    ) -> None:
        """`values` are as for `Races.mark`."""
        rewriter, (runs, grain, can_race) = self._rewriter, self.covers[access.instruction]
        (skipped, count, start), words = target.window, races.buffer_words if can_race else 1
        first = code.compute(Op.I_SUB, code.compute(Op.U_DIV, target.byte, code.number(grain)), skipped)
        spans = [(begin // grain, ceil_div(end, grain)) for begin, end in runs]
        has_gaps, whole = len(spans) > MAX_RUNS, (0, max((end for _, end in spans), default=0))

        def locations() -> Iterator[tuple[int, int, list[int]]]:
            for each in covered(code, first, [whole] if has_gaps else spans, area, grain):
                details = [code.scaled(code.add(each, skipped), grain), target.number]
                yield each, code.test(Op.U_LESS_THAN, each, count), details

        def shadows() -> Iterator[tuple[int, list[int]]]:
            for location, is_watched, details in locations():
                with code.when(is_watched):
                    yield code.add(start, code.scaled(location, words)), details

        if can_race:
            extent = code.add(start, code.scaled(first, words)), code.number(whole[1] * words)
            races.mark(code, access, values, shadows(), extent, may_be_unwritten=not has_gaps)
        elif not has_gaps:
            for location, is_watched, details in locations():
                state = code.load(rewriter.word(code, code.add(start, code.index_if(is_watched, location))))
                is_fine = code.none(code.all(is_watched, code.test(Op.I_EQUAL, state, code.number(NEVER_WRITTEN))))
                rewriter.remember(code, is_fine, code.number(Rank.UNWRITTEN), values[0], [state, *details])

    def _as_used(self, access: Access, place: Place) -> Place:
        """Slang loads a whole vector for any of its components."""
        if (used := self._components.get(access.instruction)) is None or len(place.runs) > 1:
            return place
        size = self._scalar_bytes(access)
        return place._replace(runs=tuple((at * size, at * size + size) for at in used))

    def _grain(self, access: Access, place: Place, element: int) -> int:
        """Narrow elements are told apart only if the tensor is of such, since a kernel may serve any dtype."""
        if place.shift:
            return math.gcd(place.offset, *place.strides[:-1], max(place.size, element))
        is_anywhere = access.storage == Storage.PHYSICAL_STORAGE_BUFFER or access.instruction.op in MATRIX_OPS
        edges = (edge for run in place.runs for edge in run)
        return math.gcd(place.offset, *place.strides, *edges, self._scalar_bytes(access) if is_anywhere else 0)

    def _scalar_bytes(self, access: Access) -> int:
        """Of its number or its vector's numbers, and otherwise a word's."""
        kind = self._rewriter.module.target(access.pointer_type)
        if kind.op == Op.TYPE_VECTOR:
            kind = self._rewriter.module.definitions[kind.words[1]]
        return kind.words[1] // 8 if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT) else 4
