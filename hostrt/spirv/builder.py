"""Writing new code into a module."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from hostrt.spirv.codes import Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module

LARGEST_UINT = 2**32 - 1


class Code:
    """Appends to a module's code, one instruction at a time. Values are known by their ids."""

    def __init__(self, module: Module) -> None:
        self.module, self.number = module, module.number
        self.uint, self.bool = module.uint, module.intern(Op.TYPE_BOOL)

    def start_block(self, label: int) -> None:
        self.block = label
        self.do(Op.LABEL, label)

    def do(self, op: int, *operands: int) -> None:
        self.module.code.append(Instruction(op, list(operands)))

    def value(self, op: int, result_type: int, *operands: int) -> int:
        result = self.module.new_id()
        self.do(op, result_type, result, *operands)
        return result

    def compute(self, op: int, *operands: int) -> int:
        """An operation that gives an unsigned word."""
        return self.value(op, self.uint, *operands)

    def test(self, op: int, *operands: int) -> int:
        """An operation that gives a bool."""
        return self.value(op, self.bool, *operands)

    def load(self, pointer: int) -> int:
        return self.compute(Op.LOAD, pointer)

    def increment(self, pointer: int) -> None:
        self.do(Op.STORE, pointer, self.add(self.load(pointer), self.number(1)))

    def built_in(self, number: int, components: int = 3) -> list[int]:
        """The components of a built-in input, which a module may declare only once."""
        module = self.module
        if (variable := module.built_in(number)) is None:
            kind = module.intern(Op.TYPE_VECTOR, self.uint, components) if components > 1 else self.uint
            module.decorate(variable := module.add_variable(kind, Storage.INPUT), Decoration.BUILT_IN, number)
        kind = module.pointee(variable).words[0]
        return self.words_of(self.value(Op.LOAD, kind, variable), kind)

    def add(self, *terms: int) -> int:
        return reduce(partial(self.compute, Op.I_ADD), terms)

    def scaled(self, value: int, factor: int) -> int:
        """`factor` is a number, and not a value. So are `shift` and `width` of `bits`."""
        return self.compute(Op.I_MUL, value, self.number(factor))

    def bits(self, value: int, shift: int, width: int) -> int:
        shifted = self.compute(Op.SHIFT_RIGHT_LOGICAL, value, self.number(shift))
        return self.compute(Op.BITWISE_AND, shifted, self.number(2**width - 1))

    def select(self, condition: int, chosen: int, otherwise: int) -> int:
        return self.compute(Op.SELECT, condition, chosen, otherwise)

    def index_if(self, condition: int, index: int) -> int:
        """The index, or zero. lavapipe may make a load that is the same for all threads though they all skip it."""
        return self.select(condition, index, self.number(0))

    def all(self, *conditions: int) -> int:
        conditions = conditions or (self.module.intern(Op.CONSTANT_TRUE, self.bool),)
        return reduce(partial(self.test, Op.LOGICAL_AND), conditions)

    def any(self, *conditions: int) -> int:
        return reduce(partial(self.test, Op.LOGICAL_OR), conditions)

    def none(self, *conditions: int) -> int:
        return self.test(Op.LOGICAL_NOT, self.any(*conditions))

    def words_of(self, value: int, type_id: int) -> list[int]:
        """The bits of its numbers, with narrow ones widened to a word."""
        module, kind = self.module, self.module.definitions[type_id]
        if kind.op == Op.TYPE_BOOL:
            return [self.select(value, self.number(1), self.number(0))]
        if kind.op not in (Op.TYPE_INT, Op.TYPE_FLOAT, Op.TYPE_POINTER):
            parts = [
                (self.value(Op.COMPOSITE_EXTRACT, part, value, at), part) for at, part in enumerate(module.parts(kind))
            ]
            return [word for part in parts for word in self.words_of(*part)]
        if kind.op == Op.TYPE_POINTER or kind.words[1] == 64:
            pair = module.intern(Op.TYPE_VECTOR, self.uint, 2)
            return self.words_of(self.value(Op.BITCAST, pair, value), pair)
        if kind.words[1] < 32 and kind.op == Op.TYPE_INT:
            return [self.compute(Op.S_CONVERT if kind.words[2] else Op.U_CONVERT, value)]
        if kind.words[1] < 32:
            value = self.value(Op.F_CONVERT, module.intern(Op.TYPE_FLOAT, 32), value)
        return [value if type_id == self.uint else self.compute(Op.BITCAST, value)]

    def as_word(self, value: int, integer_type: int) -> int:
        """An integer of any type as an unsigned word. One that does not fit becomes the largest."""
        bits = self.module.definitions[integer_type].words[1]
        if bits == 32:
            return value if integer_type == self.uint else self.compute(Op.BITCAST, value)
        word = self.compute(Op.U_CONVERT, value)
        if bits < 32:
            return word
        fits = self.test(Op.U_LESS_THAN, value, self.module.intern(Op.CONSTANT, integer_type, LARGEST_UINT, 0))
        return self.select(fits, word, self.number(LARGEST_UINT))

    def saturating_add(self, left: int, right: int) -> int:
        total = self.compute(Op.I_ADD, left, right)
        return self.select(self.test(Op.U_LESS_THAN, total, left), self.number(LARGEST_UINT), total)

    def saturating_multiply(self, value: int, factor: int) -> int:
        is_zero = self.test(Op.I_EQUAL, factor, self.number(0))
        divisor = self.select(is_zero, self.number(1), factor)
        fits = self.test(Op.U_LESS_THAN_EQUAL, value, self.compute(Op.U_DIV, self.number(LARGEST_UINT), divisor))
        return self.select(fits, self.compute(Op.I_MUL, value, factor), self.number(LARGEST_UINT))

    @contextmanager
    def when(self, condition: int) -> Iterator[None]:
        """The instructions of the block run only if `condition` holds."""
        inside, after = self.module.new_id(), self.module.new_id()
        self.do(Op.SELECTION_MERGE, after, 0)
        self.do(Op.BRANCH_CONDITIONAL, condition, inside, after)
        self.start_block(inside)
        yield
        self.do(Op.BRANCH, after)
        self.start_block(after)

    def only_if(
        self, condition: int, op: int, result_type: int | None, operands: Callable[[], list[int]]
    ) -> int | None:
        """An instruction, with the code for its operands, that is skipped and gives zero unless `condition` holds."""
        before, zero = self.block, self._zero(result_type) if result_type else 0
        with self.when(condition):
            words, done = operands(), self.block
            if result_type:
                result = self.value(op, result_type, *words)
            else:
                self.do(op, *words)
        return self.value(Op.PHI, result_type, result, done, zero, before) if result_type else None

    @contextmanager
    def repeat(self, start: int, end: int, step: int) -> Iterator[int]:
        """The instructions of the block run for each value of a range."""
        before, (header, inside, again, after, following) = self.block, (self.module.new_id() for _ in range(5))
        self.do(Op.BRANCH, header)
        self.start_block(header)
        at = self.compute(Op.PHI, start, before, following, again)
        goes_on = self.test(Op.U_LESS_THAN, at, end)
        self.do(Op.LOOP_MERGE, after, again, 0)
        self.do(Op.BRANCH_CONDITIONAL, goes_on, inside, after)
        self.start_block(inside)
        yield at
        self.do(Op.BRANCH, again)
        self.start_block(again)
        self.do(Op.I_ADD, self.uint, following, at, step)
        self.do(Op.BRANCH, header)
        self.start_block(after)

    def _zero(self, type_id: int) -> int:
        kind = self.module.definitions[type_id]
        if kind.op == Op.TYPE_COOPERATIVE_MATRIX:
            return self.value(Op.COMPOSITE_CONSTRUCT, type_id, self._zero(kind.words[1]))
        return self.module.intern(Op.CONSTANT_NULL, type_id) if self._has_null(kind) else self.value(Op.UNDEF, type_id)

    def _has_null(self, kind: Instruction) -> bool:
        parts = (self.module.definitions[part] for part in set(self.module.parts(kind)))
        return kind.op != Op.TYPE_POINTER and all(map(self._has_null, parts))


class Function(Code):
    """A new function."""

    def __init__(self, module: Module, result_type: int | None = None, parameter_types: Sequence[int] = ()) -> None:
        super().__init__(module)
        self.result_type = result_type or module.intern(Op.TYPE_VOID)
        signature = module.intern(Op.TYPE_FUNCTION, self.result_type, *parameter_types)
        self.id = self.value(Op.FUNCTION, self.result_type, 0, signature)
        self.parameters = [self.value(Op.FUNCTION_PARAMETER, each) for each in parameter_types]
        self.start_block(module.new_id())

    def finish(self, result: int | None = None) -> int:
        """End the function, and give its id."""
        if result is None:
            self.do(Op.RETURN)
        else:
            self.do(Op.RETURN_VALUE, result)
        self.do(Op.FUNCTION_END)
        return self.id
