"""Guards for the texels that a kernel names by their coordinates. Sampling cannot leave a texture."""

from functools import partial

from hostrt.spirv.accesses import READS, WRITES, Access, UntraceableAccessError
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op
from hostrt.spirv.guards.report import TEXTURE, Site
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.module import Instruction

_LOD, _OFFSETS = 2, 8 | 16  # image operands
_MAKERS = (*DERIVED_POINTERS, Op.LOAD, Op.IMAGE, Op.SAMPLED_IMAGE, Op.IMAGE_TEXEL_POINTER)


class TextureGuards:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        makers = (each for each in rewriter.module.code if each.op in _MAKERS)
        self._makers = {each.words[1]: Instruction(each.op, [*each.words]) for each in makers}

    def guard_atomic(self, access: Access) -> None:
        kind, _, image, coordinate, sample = self._makers[access.root].words
        variable, _ = self._source(image)

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            pointer = partial(code.value, Op.IMAGE_TEXEL_POINTER, kind, variable, values[1], sample)
            return self._check(code, variable, values), pointer

        site = self._site(access.instruction, access.action, variable)
        self._rewriter.guard(access, variable, [site, coordinate], body)

    def guard_texel(self, instruction: Instruction) -> None:
        if instruction.op not in (Op.IMAGE_FETCH, Op.IMAGE_READ, Op.IMAGE_WRITE):
            return
        rewriter, op, is_write = self._rewriter, instruction.op, instruction.op == Op.IMAGE_WRITE
        result_type = None if is_write else instruction.words[0]
        image, coordinate, *rest = instruction.words[0 if is_write else 2 :]
        texel, mask, extras = rest[:is_write], rest[is_write : is_write + 1], rest[is_write + 1 :]
        variable, steps = self._source(image)
        fixed = tuple(each if rewriter.is_constant(each) else None for each in extras)

        def body(code: Function, values: list[int]) -> int | None:
            passed = iter(values[2 + is_write :])
            operands = [each or next(passed) for each in fixed]
            offset = operands[bool(mask[0] & _LOD) :][:1] if mask and mask[0] & _OFFSETS else []

            def words() -> list[int]:
                handle = variable
                for step, kind in steps:
                    handle = code.value(step, kind, handle)
                return [handle, *values[1 : 2 + is_write], *mask, *operands]

            return code.only_if(self._check(code, variable, [*values[:2], *offset]), op, result_type, words)

        site = self._site(instruction, WRITES if is_write else READS, variable)
        values = [site, coordinate, *texel, *(each for each in extras if not rewriter.is_constant(each))]
        rewriter.replace(instruction, result_type, (op, variable, steps, *mask, fixed), values, body)

    def _source(self, handle: int) -> tuple[int, tuple[tuple[int, int], ...]]:
        """The variable behind a handle, and the ops and types that make such a handle from it."""
        steps: list[tuple[int, int]] = []
        while maker := self._makers.get(handle):
            handle = maker.words[2]
            if maker.op == Op.SAMPLED_IMAGE:  # which the last step took apart again
                steps.pop()
            elif maker.op in (Op.LOAD, Op.IMAGE):
                steps.append((maker.op, maker.words[0]))
        return handle, tuple(reversed(steps))

    def _binding(self, variable: int) -> int:
        if (binding := self._rewriter.module.decorations(variable).get(Decoration.BINDING)) is None:
            raise UntraceableAccessError("it passes a texture to a function that is not inlined")
        return binding[0]

    def _site(self, instruction: Instruction, action: str, variable: int) -> int:
        return self._rewriter.site(Site(TEXTURE, self._rewriter.places[instruction], action, self._binding(variable)))

    def _check(self, code: Function, variable: int, values: list[int]) -> int:
        """`values` are the site, the coordinate, and any offset."""
        rewriter, (site, *terms) = self._rewriter, values
        parts = zip(*(code.words_of(each, rewriter.types[each]) for each in terms), strict=False)
        place = [code.add(*each) if len(each) > 1 else each[0] for each in parts][:3]
        sizes = (rewriter.input(code, "size", self._binding(variable), axis) for axis in range(len(place)))
        inside = code.all(*(code.test(Op.U_LESS_THAN, at, size) for at, size in zip(place, sizes, strict=True)))
        rewriter.check(code, inside, site, *place)
        return inside
