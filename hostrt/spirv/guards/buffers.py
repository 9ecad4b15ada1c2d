"""Guards for storage buffers and for pointers. A store outside is dropped, and a load gives zero."""

from hostrt.spirv.accesses import MATRIX_OPS, Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Decoration, Op
from hostrt.spirv.explicit_layout import ExplicitLayout, Index, Place
from hostrt.spirv.guards.matrices import footprint
from hostrt.spirv.guards.report import BUFFER, MATRIX, POINTER, POINTER_SPACING, Site
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.narrow import narrow_elements

_HIGH_SPACING = POINTER_SPACING >> 32


class BufferGuards:
    def __init__(self, rewriter: Rewriter, pointers: int) -> None:
        self._rewriter, self._pointers = rewriter, pointers
        self._narrow, self._layout = narrow_elements(rewriter.module), ExplicitLayout(rewriter.module)

    def guard_buffer(self, access: Access) -> None:
        rewriter, op = self._rewriter, access.instruction.op
        place, indices = self._layout.follow(access.root, access.chain)
        if indices and indices[-1] in self._narrow and place.size == place.steps[-1].stride == 4:
            indices[-1], shift = self._narrow[indices[-1]]
            place = Place((*place.steps[:-1], Index(None, 4 >> shift, shift)), place.offset, 4 >> shift)
        binding = rewriter.module.decorations(access.root)[Decoration.BINDING][0]
        strides = [step.stride for step in place.steps if step.member is None]

        def body(code: Function, values: list[int], operands: list[int]) -> int | None:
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
            return code.only_if(
                inside,
                op,
                access.result_type,
                lambda: [_chain(code, access, place, words), *operands, *access.literals],
            )

        kind, shape = MATRIX if op in MATRIX_OPS else BUFFER, (strides[0] if strides else 1, place.size)
        site = rewriter.site(Site(kind, rewriter.places[access.instruction], access.action, binding, shape))
        rewriter.guard(access, (access.root, place), [site, *indices], body)

    def guard_pointer(self, access: Access) -> None:
        """The kernel's addresses are made up, so that each shows which argument it came from. This translates one."""
        rewriter, module, op = self._rewriter, self._rewriter.module, access.instruction.op
        size = self._layout.size(module.definitions[module.definitions[access.pointer_type].words[2]])
        pair = module.intern(Op.TYPE_VECTOR, rewriter.uint, 2)

        def body(code: Function, values: list[int], operands: list[int]) -> int | None:
            low, high = code.words_of(values[1], pair)
            length, base_low, base_high = [code.number(0)] * 3
            for number in range(self._pointers):
                is_it = code.test(Op.I_EQUAL, high, code.number((number + 1) * _HIGH_SPACING))
                length, base_low, base_high = (
                    code.select(is_it, rewriter.input(code, "pointer", number, part), otherwise)
                    for part, otherwise in enumerate((length, base_low, base_high))
                )
            reach = code.saturating_add(low, self._size(code, access, operands, size))
            inside = code.test(Op.U_LESS_THAN_EQUAL, reach, _usable(code, length, size))
            rewriter.check(code, inside, values[0], low, high)
            real_low = code.add(base_low, low)
            carry = code.select(code.test(Op.U_LESS_THAN, real_low, low), code.number(1), code.number(0))
            real = code.value(Op.COMPOSITE_CONSTRUCT, pair, real_low, code.add(base_high, carry))
            pointer = code.value(Op.BITCAST, access.pointer_type, real)
            return code.only_if(inside, op, access.result_type, lambda: [pointer, *operands, *access.literals])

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


def _chain(code: Function, access: Access, place: Place, indices: list[int]) -> int:
    chain, remaining = [], iter(indices)
    for step in place.steps:
        index = next(remaining) if step.member is None else code.number(step.member)
        chain.append(code.compute(Op.SHIFT_RIGHT_LOGICAL, index, code.number(step.shift)) if step.shift else index)
    return code.value(Op.ACCESS_CHAIN, access.pointer_type, access.root, *chain)
