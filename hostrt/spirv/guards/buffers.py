"""Guards for storage buffers and for pointers. A store outside is dropped, and a load gives zero."""

from collections.abc import Sequence

from hostrt.spirv.accesses import MATRIX_OPS, Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.explicit_layout import Place, follow, runs_of
from hostrt.spirv.guards.buffer_locations import BufferLocations, Target
from hostrt.spirv.guards.matrices import Footprint, footprint
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import BUFFER, MATRIX, POINTER, Site
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.narrow import narrow_elements

_ANYWHERE, _FEW_POINTERS = Storage.PHYSICAL_STORAGE_BUFFER, 4


class BufferGuards:
    def __init__(self, rewriter: Rewriter, pointers: int) -> None:
        self._rewriter, self._pointers = rewriter, pointers
        self._variables = rewriter.module.variables(Storage.STORAGE_BUFFER)
        self._narrow = narrow_elements(rewriter.module)
        self.watch: tuple[BufferLocations, Races] | None = None  # in strict mode

    def places(self, accesses: Sequence[Access]) -> list[tuple[Access, int | str, Place]]:
        """Those that reach buffers, each with its binding or POINTER."""
        own = (each for each in accesses if each.root in self._variables or each.storage == _ANYWHERE)
        return [(each, *self._locate(each)[:2]) for each in own]

    def guard_buffer(self, access: Access) -> None:
        rewriter, op = self._rewriter, access.instruction.op
        if access.root not in self._variables:  # a function's parameter, which was checked at the call
            return
        _, place, indices = self._locate(access)
        kind, shape = MATRIX if op in MATRIX_OPS else BUFFER, (place.strides[0] if place.strides else 1, place.size)
        sites, manner = self._sites(access, Site(kind, rewriter.places[access.instruction], access.action, shape=shape))

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            words = [code.as_word(each, rewriter.types[each]) for each in values[len(sites) :]]
            # The access starts `within` bytes after the start of the item that its first index picks.
            (index, stride), *inner = [*zip(words, place.strides, strict=True)] or [(code.number(0), 1)]
            within, (area, nbytes) = code.number(place.offset), self._extent(code, access, operands, place.size)
            for inner_index, inner_stride in inner:
                within = code.saturating_add(within, code.saturating_multiply(inner_index, code.number(inner_stride)))
            reach = code.saturating_add(within, nbytes)
            length = _usable(code, rewriter.input_of(code, access.root, "length"), place.size)
            last = code.compute(Op.U_DIV, code.compute(Op.I_SUB, length, reach), code.number(stride))
            inside = code.all(
                code.test(Op.U_LESS_THAN_EQUAL, reach, length), code.test(Op.U_LESS_THAN_EQUAL, index, last)
            )
            rewriter.check(code, inside, values[0], index, reach)

            def pointer() -> int:
                if manner:
                    window = [rewriter.input_of(code, access.root, "window", at) for at in range(3)]
                    target = Target(
                        window, code.add(code.scaled(index, stride), within), rewriter.bound_to(code, access.root)
                    )
                    self._mark(code, access, [*values[:2], *operands], target, area)
                remaining = (code.index_if(inside, each) for each in words)
                chain = [member or next(remaining) for member in place.members]
                if place.shift:
                    chain[-1] = code.compute(Op.SHIFT_RIGHT_LOGICAL, chain[-1], code.number(place.shift))
                return code.value(Op.ACCESS_CHAIN, access.pointer_type, access.root, *chain)

            return inside, pointer

        rewriter.guard(access, (access.root, place, manner), [*sites, *indices], body)

    def guard_pointer(self, access: Access) -> None:
        """Translates an address, since checked mode makes them up so that each shows which argument it came from."""
        rewriter, size = self._rewriter, self._locate(access)[1].size
        pair = rewriter.module.intern(Op.TYPE_VECTOR, rewriter.uint, 2)
        sites, manner = self._sites(
            access, Site(POINTER, rewriter.places[access.instruction], access.action, shape=(1, size))
        )

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            low, high = code.words_of(values[-1], pair)
            (area, nbytes), zero, one = self._extent(code, access, operands, size), code.number(0), code.number(1)
            number = self._nearest_pointer(code, low, high)
            length, base_high, base_low, seen_high, seen_low = (
                self._of(code, number, ("pointer",), at) for at in range(5)
            )
            window = [self._of(code, number, ("window", POINTER), at) for at in range(3 * bool(manner))]
            own = code.compute(Op.I_SUB, low, seen_low)
            borrow = code.select(code.test(Op.U_LESS_THAN, low, seen_low), one, zero)
            inside = code.all(
                code.test(Op.I_EQUAL, high, code.add(seen_high, borrow)),
                code.test(Op.U_LESS_THAN_EQUAL, code.saturating_add(own, nbytes), _usable(code, length, size)),
            )
            rewriter.check(code, inside, values[0], low, high)
            offset = code.index_if(inside, own)
            # Before the branch, within which a compiler would drop the selections that keep the address safe.
            real_low = code.add(base_low, offset)
            carry = code.select(code.test(Op.U_LESS_THAN, real_low, offset), one, zero)
            real = code.value(Op.COMPOSITE_CONSTRUCT, pair, real_low, code.add(base_high, carry))

            def pointer() -> int:
                if manner:
                    self._mark(code, access, [*values[:2], *operands], Target(window, offset, number), area)
                return code.value(Op.BITCAST, access.pointer_type, real)

            return inside, pointer

        address = rewriter.compute_before(access.instruction, Op.BITCAST, pair, access.pointer)
        rewriter.guard(access, (POINTER, manner), [*sites, address], body)

    def _nearest_pointer(self, code: Function, low: int, high: int) -> int:
        """The number of the one argument that can hold an address, by a binary search among their starts."""
        place, last = code.number(0), code.number(max(self._pointers - 1, 0))
        for level in reversed(range(max(self._pointers - 1, 0).bit_length())):
            further = code.add(place, code.number(2**level))
            further = code.select(code.test(Op.U_LESS_THAN, further, last), further, last)
            start_high, start_low = (self._of(code, further, ("ordered",), at) for at in (1, 2))
            is_low_enough = code.all(
                code.test(Op.I_EQUAL, start_high, high), code.test(Op.U_LESS_THAN_EQUAL, start_low, low)
            )
            place = code.select(code.any(code.test(Op.U_LESS_THAN, start_high, high), is_low_enough), further, place)
        return self._of(code, place, ("ordered",), 0)

    def _of(self, code: Function, number: int, name: tuple[str, ...], part: int) -> int:
        """An input that each pointer has. Choosing among a few is quicker than a load."""
        rewriter, keys = self._rewriter, [(*name, each, part) for each in range(self._pointers)]
        if len(keys) > _FEW_POINTERS:
            return rewriter.row(code, keys, number)
        found = code.number(0)
        for at, key in enumerate(keys):
            found = code.select(code.test(Op.I_EQUAL, number, code.number(at)), rewriter.input(code, *key), found)
        return found

    def _locate(self, access: Access) -> tuple[int | str, Place, list[int]]:
        """Its binding, the first of that one's array, or POINTER. Then its place, and the indices that lead there."""
        module = self._rewriter.module
        if access.storage == _ANYWHERE:
            return POINTER, Place((), (), 0, runs_of(module, module.target(access.pointer_type))), []
        place, indices = follow(module, access.root, access.chain)
        if indices and indices[-1] in self._narrow and not place.members[-1] and place.size == place.strides[-1] == 4:
            indices[-1], shift = self._narrow[indices[-1]]
            place = place._replace(strides=(*place.strides[:-1], 4 >> shift), runs=((0, 4 >> shift),), shift=shift)
        binding = self._rewriter.binding(access.root)
        return self._rewriter.firsts.get(binding, binding), place, indices

    def _sites(self, access: Access, site: Site) -> tuple[list[int], object]:
        """The constants for its faults and for any marks. Also all that its marks depend on, or None if it has none."""
        rewriter = self._rewriter
        own = rewriter.site(site) if site.kind == POINTER else rewriter.site_of(access.instruction, access.root, site)
        short, manner = self.watch[0].sites(self.watch[1], access) if self.watch else ([], None)
        return [own, *short], manner

    def _mark(self, code: Function, access: Access, values: list[int], target: Target, area: Footprint | None) -> None:
        assert self.watch
        self.watch[0].mark(code, self.watch[1], access, values, target, area)

    def _extent(self, code: Function, access: Access, operands: list[int], size: int) -> tuple[Footprint | None, int]:
        """A cooperative matrix's footprint, and the bytes from the access's start to its end."""
        if access.instruction.op in MATRIX_OPS:
            return (area := footprint(self._rewriter, code, access, operands, size)), area.reach(code)
        return None, code.number(size)


def _usable(code: Function, length: int, size: int) -> int:
    """The last word of a narrow tensor may be used as a whole."""
    if size % 4:
        return length
    return code.compute(Op.BITWISE_AND, code.add(length, code.number(3)), code.number(2**32 - 4))
