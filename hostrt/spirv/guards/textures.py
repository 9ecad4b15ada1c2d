"""Guards for the texels that a kernel names by their coordinates, and for levels. Sampling cannot leave a texture."""

import struct
from functools import partial
from itertools import zip_longest

from hostrt.spirv.accesses import READS, WRITES, Access, UntraceableAccessError
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op
from hostrt.spirv.guards.report import TEXTURE, Site
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.module import Instruction

_LOD, _OFFSETS = 2, 8 | 16  # image operands
_HIGHEST_LEVEL = 2**16  # that is reported as it is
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
            return self._check(code, variable, values[0], code.number(0), values[1:]), pointer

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
            has_level = bool(mask and mask[0] & _LOD)
            level = self._word(code, operands[0]) if has_level else code.number(0)
            offset = operands[has_level:][:1] if mask and mask[0] & _OFFSETS else []

            def words() -> list[int]:
                handle = variable
                for step, kind in steps:
                    handle = code.value(step, kind, handle)
                return [handle, *values[1 : 2 + is_write], *mask, *operands]

            return code.only_if(
                self._check(code, variable, values[0], level, [values[1], *offset]), op, result_type, words
            )

        site = self._site(instruction, WRITES if is_write else READS, variable)
        values = [site, coordinate, *texel, *(each for each in extras if not rewriter.is_constant(each))]
        rewriter.replace(instruction, result_type, (op, variable, steps, *mask, fixed), values, body)

    def guard_level(self, instruction: Instruction, *, of_samples: bool) -> None:
        """That whose size is asked for, or that is sampled. A sampler clamps its level, which does no harm."""
        op, words = instruction.op, instruction.words
        is_sample = op == Op.IMAGE_SAMPLE_EXPLICIT_LOD and of_samples and bool(words[4] & _LOD)
        if not (is_sample or op == Op.IMAGE_QUERY_SIZE_LOD):
            return
        level, (variable, _) = words[5 if is_sample else 3], self._source(words[2])

        def body(code: Function, values: list[int]) -> None:
            number = self._whole_level(code, values[1]) if is_sample else self._word(code, values[1])
            self._check(code, variable, values[0], number, [])

        if self._rewriter.module.constant(level) != 0:
            site = self._site(instruction, "samples" if is_sample else "measures", variable)
            self._rewriter.insert(instruction, (op, variable), [site, level], body)

    def _whole_level(self, code: Function, level: int) -> int:
        def reaches(bound: int) -> int:
            (bits,) = struct.unpack("<I", struct.pack("<f", bound))
            constant = code.module.intern(Op.CONSTANT, self._rewriter.types[level], bits)
            return code.test(Op.F_ORD_GREATER_THAN_EQUAL, level, constant)

        whole = code.select(reaches(1), code.compute(Op.CONVERT_F_TO_U, level), code.number(0))
        return code.select(reaches(_HIGHEST_LEVEL), code.number(_HIGHEST_LEVEL), whole)

    def _word(self, code: Function, integer: int) -> int:
        return code.as_word(integer, self._rewriter.types[integer])

    def _source(self, handle: int) -> tuple[int, tuple[tuple[int, int], ...]]:
        """The variable behind a handle, and the ops and types that make such a handle from it."""
        steps: list[tuple[int, int]] = []
        while maker := self._makers.get(handle):
            handle = maker.words[2]
            if maker.op == Op.SAMPLED_IMAGE:  # which the last step took apart again
                del steps[-1:]
            elif maker.op in (Op.LOAD, Op.IMAGE):
                steps.append((maker.op, maker.words[0]))
        return handle, tuple(reversed(steps))

    def _site(self, instruction: Instruction, action: str, variable: int) -> int:
        if Decoration.BINDING not in self._rewriter.module.decorations(variable):
            raise UntraceableAccessError("it passes a texture to a function that is not inlined")
        return self._rewriter.site_of(instruction, variable, Site(TEXTURE, self._rewriter.places[instruction], action))

    def _check(self, code: Function, variable: int, site: int, level: int, terms: list[int]) -> int:
        """`terms` are the coordinate and any offset, which has no layer."""
        rewriter, zero = self._rewriter, code.number(0)
        parts = zip_longest(*(code.words_of(each, rewriter.types[each]) for each in terms), fillvalue=zero)
        place = [code.add(*each) for each in parts][:3]
        conditions = [code.test(Op.U_LESS_THAN, level, rewriter.input_of(code, variable, "levels"))]
        for axis, at in enumerate(place):
            size = rewriter.input_of(code, variable, "size", axis)
            if level != zero:
                halvings = code.compute(Op.I_MUL, level, rewriter.input_of(code, variable, "is halved", axis))
                size = code.compute(Op.SHIFT_RIGHT_LOGICAL, size, code.index_if(conditions[0], halvings))
            conditions.append(code.any(code.test(Op.U_LESS_THAN, at, size), code.test(Op.I_EQUAL, at, zero)))
        inside = code.all(*conditions)
        rewriter.check(code, inside, site, level, *place)
        return inside
