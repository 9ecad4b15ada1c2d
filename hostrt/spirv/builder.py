"""Writing new functions into a module."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hostrt.spirv.codes import Op
from hostrt.spirv.module import Instruction, Module

LARGEST_UINT = 2**32 - 1


class Function:
    """Appends a function to a module, one instruction at a time. Values are known by their ids."""

    def __init__(self, module: Module, result_type: int | None = None, parameter_types: Sequence[int] = ()) -> None:
        self.module = module
        self.uint, self.bool = module.intern(Op.TYPE_INT, 32, 0), module.intern(Op.TYPE_BOOL)
        self.result_type = result_type or module.intern(Op.TYPE_VOID)
        signature = module.intern(Op.TYPE_FUNCTION, self.result_type, *parameter_types)
        self.id = self.value(Op.FUNCTION, self.result_type, 0, signature)
        self.parameters = [self.value(Op.FUNCTION_PARAMETER, each) for each in parameter_types]
        self._start_block(module.new_id())

    def do(self, op: int, *operands: int) -> None:
        self.module.code.append(Instruction(op, list(operands)))

    def value(self, op: int, result_type: int, *operands: int) -> int:
        result = self.module.new_id()
        self.do(op, result_type, result, *operands)
        return result

    def number(self, value: int) -> int:
        return self.module.intern(Op.CONSTANT, self.uint, value)

    def compute(self, op: int, *operands: int) -> int:
        """An operation that gives an unsigned word."""
        return self.value(op, self.uint, *operands)

    def test(self, op: int, *operands: int) -> int:
        """An operation that gives a bool."""
        return self.value(op, self.bool, *operands)

    def as_word(self, value: int, integer_type: int) -> int:
        """An integer of any type as an unsigned word. One that does not fit becomes the largest."""
        bits = self.module.definitions[integer_type].words[1]
        if bits == 32:
            return value if integer_type == self.uint else self.compute(Op.BITCAST, value)
        word = self.compute(Op.U_CONVERT, value)
        if bits < 32:
            return word
        fits = self.test(Op.U_LESS_THAN, value, self.module.intern(Op.CONSTANT, integer_type, LARGEST_UINT, 0))
        return self.compute(Op.SELECT, fits, word, self.number(LARGEST_UINT))

    def saturating_add(self, left: int, right: int) -> int:
        total = self.compute(Op.I_ADD, left, right)
        return self.compute(Op.SELECT, self.test(Op.U_LESS_THAN, total, left), self.number(LARGEST_UINT), total)

    def saturating_multiply(self, value: int, factor: int) -> int:
        is_zero = self.test(Op.I_EQUAL, factor, self.number(0))
        divisor = self.compute(Op.SELECT, is_zero, self.number(1), factor)
        fits = self.test(Op.U_LESS_THAN_EQUAL, value, self.compute(Op.U_DIV, self.number(LARGEST_UINT), divisor))
        return self.compute(Op.SELECT, fits, self.compute(Op.I_MUL, value, factor), self.number(LARGEST_UINT))

    @contextmanager
    def when(self, condition: int) -> Iterator[None]:
        """The instructions of the block run only if `condition` holds."""
        inside, after = self.module.new_id(), self.module.new_id()
        self.do(Op.SELECTION_MERGE, after, 0)
        self.do(Op.BRANCH_CONDITIONAL, condition, inside, after)
        self._start_block(inside)
        yield
        self.do(Op.BRANCH, after)
        self._start_block(after)

    def finish(self, result: int | None = None) -> int:
        """End the function, and give its id."""
        if result is None:
            self.do(Op.RETURN)
        else:
            self.do(Op.RETURN_VALUE, result)
        self.do(Op.FUNCTION_END)
        return self.id

    def _start_block(self, label: int) -> None:
        self.block = label
        self.do(Op.LABEL, label)
