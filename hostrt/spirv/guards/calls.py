"""Putting a kernel's `printf` and `assert` back."""

from collections.abc import Sequence

from hostrt.spirv.builder import Function
from hostrt.spirv.codes import Op
from hostrt.spirv.guards.report import ASSERT, LOG_START, LOG_WORDS, PRINT, PRINT_CALLS, PRINTED_WORDS, Site
from hostrt.spirv.guards.rewriter import Rewriter
from hostrt.spirv.module import Instruction


def add_assert(rewriter: Rewriter, before: Instruction, place: str, condition: int) -> None:
    values = [rewriter.site(Site(ASSERT, place)), condition]
    rewriter.insert(before, ASSERT, values, lambda code, given: rewriter.check(code, given[1], given[0]))


def add_printf(rewriter: Rewriter, before: Instruction, place: str, text: str, arguments: Sequence[int]) -> None:
    """An entry of the log is its site plus one, the thread's x, y and z, and the words of its arguments."""

    def body(code: Function, values: list[int]) -> None:
        words = [code.add(values[0], code.number(1)), *rewriter.thread(code)]
        words += [word for each in values[1:] for word in code.words_of(each, rewriter.types[each])]
        rewriter.atomic(code, Op.ATOMIC_I_ADD, code.number(PRINT_CALLS), code.number(1))
        # Once the log is full its count stands still, and so cannot wrap round.
        used = rewriter.atomic(code, Op.ATOMIC_LOAD, code.number(PRINTED_WORDS))
        with code.when(code.test(Op.U_LESS_THAN, used, code.number(LOG_WORDS))):
            start = rewriter.atomic(code, Op.ATOMIC_I_ADD, code.number(PRINTED_WORDS), code.number(len(words)))
            end = code.add(start, code.number(len(words)))
            with code.when(code.test(Op.U_LESS_THAN_EQUAL, end, code.number(LOG_WORDS))):
                for at, word in enumerate(words, LOG_START):
                    code.do(Op.STORE, rewriter.word(code, code.add(start, code.number(at))), word)

    shape = tuple(_described(rewriter, rewriter.types[each]) for each in arguments)
    rewriter.insert(before, PRINT, [rewriter.site(Site(PRINT, place, "", text, shape)), *arguments], body)


def _described(rewriter: Rewriter, type_id: int) -> str:
    """The `struct` codes of a value's words, as `words_of` makes them."""
    definitions = rewriter.module.definitions
    kind = definitions[type_id]
    if kind.op in (Op.TYPE_INT, Op.TYPE_FLOAT):
        codes = "fd" if kind.op == Op.TYPE_FLOAT else "iq" if kind.words[2] else "IQ"
        return codes[kind.words[1] == 64]
    if kind.op in (Op.TYPE_BOOL, Op.TYPE_POINTER):
        return "I" if kind.op == Op.TYPE_BOOL else "Q"
    return "".join(_described(rewriter, part) for part in rewriter.module.parts(kind))
