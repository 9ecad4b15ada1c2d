"""Guards for `groupshared`, static and local variables, whose types give their lengths."""

from collections.abc import Sequence
from functools import partial

from hostrt.spirv.accesses import MATRIX_OPS, Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.guards.locations import Locations
from hostrt.spirv.guards.matrices import Footprint, footprint
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import ARRAY, DETAILS, MARK_WORDS, Site
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.module import Instruction

_WRAPPER_MEMBER = "data"  # of the struct that Slang puts around an array that has a layout


class ArrayGuards:
    def __init__(self, rewriter: Rewriter, locations: Locations, races: Races | None) -> None:
        self._rewriter, self._module, self._locations, self._races = rewriter, rewriter.module, locations, races

    def guard(self, access: Access) -> None:
        rewriter, op = self._rewriter, access.instruction.op
        axes = list(self._module.indexed_types(rewriter.types[access.root], access.chain))
        races = self._races if access.storage == Storage.WORKGROUP else None
        indexed = [(index, kind) for index, kind in axes if kind.op != Op.TYPE_STRUCT]
        doubtful = [at for at, axis in enumerate(indexed) if not self._is_surely_inside(*axis)]
        if not (doubtful or races or op in MATRIX_OPS):
            return
        is_global = self._module.definitions[access.root].op == Op.VARIABLE and access.storage != Storage.FUNCTION
        place, name = rewriter.places[access.instruction], self._name(access.root, axes)
        shape = tuple(index if kind.op == Op.TYPE_STRUCT else None for index, kind in axes)
        sites = [rewriter.site(Site(ARRAY, place, access.action, name)), *([races.short_site(access)] if races else [])]

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            root = access.root if is_global else values[-1]
            indices = [code.as_word(each, rewriter.types[each]) for each in values[len(sites) :][: len(indexed)]]
            inside = self._check(code, values[0], [(indices[at], indexed[at][1], at) for at in doubtful])
            remaining = (code.index_if(inside, each) if at in doubtful else each for at, each in enumerate(indices))
            chain = [member or next(remaining) for member in shape]
            area = None
            if op in MATRIX_OPS and access.storage == Storage.WORKGROUP:
                area = footprint(rewriter, code, access, operands, self._locations.item_bytes(access))
                last, length = self._locations.last_item(code, access, chain, area)
                fits = code.test(Op.U_LESS_THAN, last, length)
                rewriter.check(code, fits, values[0], last, length, code.number(0))
                inside = code.all(inside, fits)

            def pointer() -> int:
                if races:
                    self._mark(code, races, access, [*values[:2], *operands], chain, area, indices[: DETAILS - 1])
                return code.value(Op.ACCESS_CHAIN, access.pointer_type, root, *chain)

            return inside, pointer

        values = [*sites, *(index for index, _ in indexed), *[access.root] * (not is_global)]
        used = tuple(self._locations.components.get(access.instruction, ()) if races else ())
        rewriter.guard(access, (is_global and access.root, shape, tuple(doubtful), used), values, body)

    def _mark(
        self,
        code: Function,
        races: Races,
        access: Access,
        values: Sequence[int],
        chain: Sequence[int],
        area: Footprint | None,
        indices: Sequence[int],
    ) -> None:
        def shadow(location: int) -> int:
            return code.add(code.load(races.shared_start), code.scaled(location, MARK_WORDS))

        locations, first = self._locations, self._locations.first(code, access, chain)
        extent = shadow(first), code.scaled(locations.count(code, access), MARK_WORDS)
        shadows = ((shadow(each), indices) for each in locations.covered(code, access, first, area))
        has_initializer = len(self._module.definitions[access.root].words) > 3
        races.mark(code, access, values, shadows, extent, may_be_unwritten=not has_initializer)

    def _check(self, code: Function, site: int, doubtful: Sequence[tuple[int, Instruction, int]]) -> int:
        """The details of a fault are the index, the length, and which of the chain's indices it is."""
        inside, details = code.all(), [code.number(0)] * 3
        for index, kind, number in reversed(doubtful):
            fits = code.test(Op.U_LESS_THAN, index, length := self._locations.length(code, kind))
            details = [*map(partial(code.select, fits), details, (index, length, code.number(number)))]
            inside = code.all(inside, fits)
        if doubtful:
            self._rewriter.check(code, inside, site, *details)
        return inside

    def _is_surely_inside(self, value: int, kind: Instruction) -> bool:
        if kind.op == Op.TYPE_COOPERATIVE_MATRIX:  # only the driver knows how many a thread holds
            return True
        index = self._module.constant(value)
        length = self._module.constant(kind.words[2]) if kind.op == Op.TYPE_ARRAY else kind.words[2]
        return index is not None and index < (length or 0)

    def _name(self, root: int, axes: Sequence[tuple[int, Instruction]]) -> str:
        name = self._module.name(root) or "an unnamed array"
        for index, kind in axes:
            if kind.op == Op.TYPE_STRUCT:
                member = self._module.name(kind.words[0], self._module.constant(index) or 0)
                name += f".{member}" if member != _WRAPPER_MEMBER or len(kind.words) > 2 else ""
            else:
                name += "[{}]"
        return name
