"""Guards for storage buffers and for pointers. A store outside is dropped, and a load gives zero."""

from functools import partial

from hostrt.spirv.accesses import MATRIX_OPS, Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.explicit_layout import follow, size_of
from hostrt.spirv.guards.matrices import footprint
from hostrt.spirv.guards.report import BUFFER, MATRIX, POINTER, Site
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.narrow import narrow_elements


class BufferGuards:
    def __init__(self, rewriter: Rewriter, pointers: int) -> None:
        self._rewriter, self._pointers = rewriter, pointers
        self._variables = rewriter.module.variables(Storage.STORAGE_BUFFER)
        self._narrow = narrow_elements(rewriter.module)

    def guard_buffer(self, access: Access) -> None:
        rewriter, op = self._rewriter, access.instruction.op
        if access.root not in self._variables:  # a function's parameter, which was checked at the call
            return
        place, indices = follow(rewriter.module, access.root, access.chain)
        shift = 0  # which turns the index of a narrow element into that of its word
        if indices and indices[-1] in self._narrow and not place.members[-1] and place.size == place.strides[-1] == 4:
            indices[-1], shift = self._narrow[indices[-1]]
            place = place._replace(strides=(*place.strides[:-1], 4 >> shift), size=4 >> shift)
        binding, strides = rewriter.module.decorations(access.root)[Decoration.BINDING][0], place.strides

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            words = [code.as_word(each, rewriter.types[each]) for each in values[1:]]
            # The access ends `reach` bytes after the start of the item that its first index picks.
            (index, stride), *inner = [*zip(words, strides, strict=True)] or [(code.number(0), 1)]
            reach = code.saturating_add(code.number(place.offset), self._size(code, access, operands, place.size))
            for inner_index, inner_stride in inner:
                reach = code.saturating_add(reach, code.saturating_multiply(inner_index, code.number(inner_stride)))
            length = _usable(code, rewriter.input(code, "length", binding), place.size)
            last = code.compute(Op.U_DIV, code.compute(Op.I_SUB, length, reach), code.number(stride))
            inside = code.all(
                code.test(Op.U_LESS_THAN_EQUAL, reach, length), code.test(Op.U_LESS_THAN_EQUAL, index, last)
            )
            rewriter.check(code, inside, values[0], index, reach)

            def pointer() -> int:
                remaining = (code.index_if(inside, each) for each in words)
                chain = [member or next(remaining) for member in place.members]
                if shift:
                    chain[-1] = code.compute(Op.SHIFT_RIGHT_LOGICAL, chain[-1], code.number(shift))
                return code.value(Op.ACCESS_CHAIN, access.pointer_type, access.root, *chain)

            return inside, pointer

        kind, shape = MATRIX if op in MATRIX_OPS else BUFFER, (strides[0] if strides else 1, place.size)
        site = rewriter.site(Site(kind, rewriter.places[access.instruction], access.action, binding, shape))
        rewriter.guard(access, (access.root, place, shift), [site, *indices], body)

    def guard_pointer(self, access: Access) -> None:
        """Translates an address, since checked mode makes them up so that each shows which argument it came from."""
        rewriter, module = self._rewriter, self._rewriter.module
        size = size_of(module, module.target(access.pointer_type))
        pair = module.intern(Op.TYPE_VECTOR, rewriter.uint, 2)

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            low, high = code.words_of(values[1], pair)
            nbytes, zero, one = self._size(code, access, operands, size), code.number(0), code.number(1)
            inside, base_high, base_low, offset = code.test(Op.LOGICAL_NOT, code.all()), zero, zero, zero
            for number in range(self._pointers):
                length, *base, seen_high, seen_low = (rewriter.input(code, "pointer", number, at) for at in range(5))
                if not number:  # see `Function.index_if`
                    base_high, base_low = base
                own = code.compute(Op.I_SUB, low, seen_low)
                borrow = code.select(code.test(Op.U_LESS_THAN, low, seen_low), one, zero)
                is_it = code.all(
                    code.test(Op.I_EQUAL, high, code.add(seen_high, borrow)),
                    code.test(Op.U_LESS_THAN_EQUAL, code.saturating_add(own, nbytes), _usable(code, length, size)),
                )
                pick = partial(code.select, is_it)
                base_high, base_low, offset = map(pick, (*base, own), (base_high, base_low, offset))
                inside = code.any(inside, is_it)
            rewriter.check(code, inside, values[0], low, high)
            real_low = code.add(base_low, offset)
            carry = code.select(code.test(Op.U_LESS_THAN, real_low, offset), one, zero)
            real = code.value(Op.COMPOSITE_CONSTRUCT, pair, real_low, code.add(base_high, carry))
            return inside, lambda: code.value(Op.BITCAST, access.pointer_type, real)

        site = rewriter.site(Site(POINTER, rewriter.places[access.instruction], access.action, shape=(1, size)))
        address = rewriter.compute_before(access.instruction, Op.BITCAST, pair, access.pointer)
        rewriter.guard(access, POINTER, [site, address], body)

    def _size(self, code: Function, access: Access, operands: list[int], item_bytes: int) -> int:
        if access.instruction.op in MATRIX_OPS:
            return footprint(self._rewriter, code, access, operands, item_bytes).reach(code)
        return code.number(item_bytes)


def _usable(code: Function, length: int, size: int) -> int:
    """The last word of a narrow tensor may be used as a whole."""
    if size % 4:
        return length
    return code.compute(Op.BITWISE_AND, code.add(length, code.number(3)), code.number(2**32 - 4))
