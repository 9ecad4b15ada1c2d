"""Guards for the texels that a kernel names by their coordinates, and for levels. Sampling cannot leave a texture."""

import struct
from collections.abc import Sequence
from itertools import zip_longest

from hostrt.spirv.accesses import READS, WRITES, Access, UntraceableAccessError
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.explicit_layout import Place
from hostrt.spirv.guards.buffer_locations import BufferLocations, Target
from hostrt.spirv.guards.races import Races
from hostrt.spirv.guards.report import TEXTURE, Site, Strict
from hostrt.spirv.guards.rewriter import Rewriter, Verdict
from hostrt.spirv.module import Instruction

_LOD, _OFFSETS = 2, 8 | 16  # image operands
_HIGHEST_LEVEL = 2**16  # that is reported as it is
_TEXEL_OPS = (Op.IMAGE_FETCH, Op.IMAGE_READ, Op.IMAGE_WRITE)
_MAKERS = (*DERIVED_POINTERS, Op.LOAD, Op.IMAGE, Op.SAMPLED_IMAGE, Op.IMAGE_TEXEL_POINTER)


class TextureGuards:
    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self.watch: tuple[BufferLocations, Races] | None = None  # in strict mode
        makers = (each for each in rewriter.module.code if each.op in _MAKERS)
        self._makers = {each.words[1]: Instruction(each.op, [*each.words]) for each in makers}

    def places(self, accesses: Sequence[Access], strict: Strict) -> list[tuple[Access, int | str, Place]]:
        """Those that reach the texels of what is watched, as if that were a buffer of them."""
        rewriter, sizes, found = self._rewriter, dict(strict.watched), list[tuple[Access, int | str, Place]]()
        plain = (self._access(each) for each in rewriter.module.code if each.op in _TEXEL_OPS)
        for access in (*plain, *(each for each in accesses if each.storage == Storage.IMAGE)):
            (binding,) = rewriter.module.decorations(self._source(access.root)[0]).get(Decoration.BINDING, [-1])
            if size := sizes.get(first := rewriter.firsts.get(binding, binding)):
                found.append((access, first, Place((None,), (size,), 0, ((0, size),))))
        return found

    def guard_atomic(self, access: Access) -> None:
        kind, _, image, coordinate, sample = self._makers[access.root].words
        variable, _ = self._source(image)

        def body(code: Function, values: list[int], operands: list[int]) -> Verdict:
            def pointer() -> int:
                if manner:
                    self._mark(code, access, variable, [values[0], values[2], *operands], values[1:2])
                return code.value(Op.IMAGE_TEXEL_POINTER, kind, variable, values[1], sample)

            return self._check(code, variable, values[0], code.number(0), values[1:2]), pointer

        site, (short, manner) = self._site(access.instruction, access.action, variable), self._marks(access)
        self._rewriter.guard(access, (variable, manner), [site, coordinate, *short], body)

    def guard_texel(self, instruction: Instruction) -> None:
        if instruction.op not in _TEXEL_OPS:
            return
        rewriter, op, is_write = self._rewriter, instruction.op, instruction.op == Op.IMAGE_WRITE
        result_type = None if is_write else instruction.words[0]
        image, coordinate, *rest = instruction.words[0 if is_write else 2 :]
        texel, mask, extras = rest[:is_write], rest[is_write : is_write + 1], rest[is_write + 1 :]
        (variable, steps), (short, manner) = self._source(image), self._marks(access := self._access(instruction))
        fixed = tuple(each if rewriter.is_constant(each) else None for each in extras)

        def body(code: Function, values: list[int]) -> int | None:
            passed = iter(values[2 + is_write :])
            operands = [each or next(passed) for each in fixed]
            has_level = bool(mask and mask[0] & _LOD)
            level = self._word(code, operands[0]) if has_level else code.number(0)
            offset = operands[has_level:][:1] if mask and mask[0] & _OFFSETS else []

            def words() -> list[int]:
                if manner:
                    self._mark(code, access, variable, [values[0], values[-1], *values[2:]], [values[1], *offset])
                handle = variable
                for step, kind in steps:
                    handle = code.value(step, kind, handle)
                return [handle, *values[1 : 2 + is_write], *mask, *operands]

            return code.only_if(
                self._check(code, variable, values[0], level, [values[1], *offset]), op, result_type, words
            )

        site = self._site(instruction, WRITES if is_write else READS, variable)
        values = [site, coordinate, *texel, *(each for each in extras if not rewriter.is_constant(each)), *short]
        rewriter.replace(instruction, result_type, (op, variable, steps, *mask, fixed, manner), values, body)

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

    def _access(self, instruction: Instruction) -> Access:
        image = instruction.words[0 if instruction.op == Op.IMAGE_WRITE else 2]
        return Access(instruction, image, 0, Storage.IMAGE, image, (), [], ())

    def _marks(self, access: Access) -> tuple[list[int], object]:
        return self.watch[0].sites(self.watch[1], access) if self.watch else ([], None)

    def _mark(self, code: Function, access: Access, variable: int, values: list[int], terms: list[int]) -> None:
        """What is watched has one level."""
        assert self.watch
        rewriter, texel = self._rewriter, code.number(0)
        for axis, at in reversed(list(enumerate(self._place(code, terms)))):
            texel = code.add(code.compute(Op.I_MUL, texel, rewriter.input_of(code, variable, "size", axis)), at)
        byte = code.compute(Op.I_MUL, texel, rewriter.input_of(code, variable, "texel bytes"))
        window = [rewriter.input_of(code, variable, "window", at) for at in range(3)]
        self.watch[0].mark(
            code, self.watch[1], access, values, Target(window, byte, rewriter.bound_to(code, variable)), None
        )

    def _place(self, code: Function, terms: list[int]) -> list[int]:
        """`terms` are the coordinate and any offset, which has no layer."""
        words = (code.words_of(each, self._rewriter.types[each]) for each in terms)
        return [code.add(*each) for each in zip_longest(*words, fillvalue=code.number(0))][:3]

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
        rewriter, zero, place = self._rewriter, code.number(0), self._place(code, terms)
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
