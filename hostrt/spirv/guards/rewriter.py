"""What every kind of guard needs: the report, each thread's fault, and turning instructions into calls."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from hostrt.spirv.accesses import Access
from hostrt.spirv.builder import Function
from hostrt.spirv.codes import EXECUTION_MODES, BuiltIn, Decoration, Op, Scope, Storage
from hostrt.spirv.guards.report import COUNTERS, DETAILS, FAULT_WORDS, PICK, Rank, Row, Seat, Site
from hostrt.spirv.module import Instruction, Module
from hostrt.spirv.picks import Arrays, Uses, first_bindings, selectors_of

# Writes the body of a function, given its values, and gives its result.
Body = Callable[[Function, list[int]], int | None]
# Whether an access may happen, and what then writes the code for its pointer.
Verdict = tuple[int, Callable[[], int]]
AccessBody = Callable[[Function, list[int], list[int]], Verdict]

_VULKAN_MEMORY_MODEL, _RANK_SHIFT = 3, 24


class Rewriter:
    """Each guard is a call, so the kernel's own blocks, loops and barriers stay as they were.

    A thread remembers its first fault of the highest rank, carries on, and files that when it ends.
    """

    def __init__(
        self,
        module: Module,
        seat: Seat,
        places: dict[Instruction, str],
        max_faults: int,
        inputs_start: int,
        arrays: Arrays,
    ) -> None:
        self.module, self.places, self._max_faults, self._inputs_start = module, places, max_faults, inputs_start
        self.uint, self.number, self.types = module.uint, module.number, module.value_types()
        self.sites: dict[Site, int] = {}
        self.inputs: dict[Hashable, int] = {}  # each with the variable that holds it, unless it is a Row
        self.firsts, self._lengths, self._selectors = first_bindings(arrays), dict(arrays), selectors_of(module)
        self._tables: dict[Hashable, int] = {}  # where each starts among the inputs
        # These write what runs before the kernel, and after it.
        self.starts: list[Callable[[Function], None]] = []
        self.ends: list[Callable[[Function], None]] = []
        self._functions: dict[Hashable, Function] = {}
        self._inserted: dict[Instruction, list[Instruction]] = {}
        self._fault = [self.private() for _ in range(1 + DETAILS)]
        self.fault = self._fault[0]  # zero until the thread has one
        self._report, self._report_start = self._declare_report(seat.binding), seat.start
        # Under the Vulkan memory model, device scope needs a feature of its own.
        model = module.find(Op.MEMORY_MODEL)[0].words[1]
        self._scope = Scope.QUEUE_FAMILY if model == _VULKAN_MEMORY_MODEL else Scope.DEVICE

    def private(self, initial: int = 0) -> int:
        """A new word of each thread's."""
        variable = self.module.add_variable(self.uint, Storage.PRIVATE, self.number(initial))
        self.types[variable] = self.module.definitions[variable].words[0]
        return variable

    def input(self, code: Function, *key: Hashable) -> int:
        """A word that the host provides under this key."""
        if key not in self.inputs:
            self.inputs[key] = self.private()
        return code.load(self.inputs[key])

    def site(self, site: Site) -> int:
        """A constant that stands for a site."""
        return self.number(self.sites.setdefault(site, len(self.sites)))

    def binding(self, variable: int) -> int:
        """Of a picked variable, the first."""
        return self.module.decorations(variable)[Decoration.BINDING][0]

    def bound_to(self, code: Function, variable: int) -> int:
        """The binding that a variable stands for now, as a value."""
        first = code.number(self.binding(variable))
        return code.add(first, code.load(self._selectors[variable])) if variable in self._selectors else first

    def input_of(self, code: Function, variable: int, name: str, *rest: int) -> int:
        """An input of the binding that a variable stands for. Past an array's end it is zero, which nothing fits."""
        first = self.binding(variable)
        if variable not in self._selectors:
            return self.input(code, name, first, *rest)
        keys = [(name, first + at, *rest) for at in range(self._lengths[first])]
        return self.row(code, keys, code.load(self._selectors[variable]))

    def row(self, code: Function, keys: Sequence[Hashable], index: int) -> int:
        """The input under one of these keys, by a value. It is zero just past their end."""
        if (table := tuple(keys)) not in self._tables:
            self._tables[table] = self._inputs_start + len(self.inputs)
            self.inputs |= {Row(key, len(self._tables)): 0 for key in (*keys, None)}
        return code.load(self.word(code, code.add(code.number(self._tables[table]), index)))

    def site_of(self, instruction: Instruction, variable: int, site: Site) -> int:
        """A value that stands for a site whose subject is the binding that a variable stands for."""
        if variable not in self._selectors:
            return self.site(site._replace(subject=self.binding(variable)))
        first = self.binding(variable)
        own, *_ = [
            self.sites.setdefault(site._replace(subject=first + at, is_picked=True), len(self.sites))
            for at in range(self._lengths[first])
        ]
        index = self.compute_before(instruction, Op.LOAD, self.uint, self._selectors[variable])
        return self.compute_before(instruction, Op.I_ADD, self.uint, self.number(own), index)

    def guard_picks(self) -> None:
        """Check a selector wherever its variable is used. One past its array is set to the length of that."""
        for user, variables in Uses(self.module, self._selectors).users.items() if self._selectors else ():
            for variable in variables:
                site = self.site(Site(PICK, self.places[user], "picks", self.binding(variable)))
                self.insert(user, (PICK, variable), [site], partial(self._check_pick, variable))
            if user.op == Op.ARRAY_LENGTH:  # for which lavapipe gives every thread the answer for one
                body = partial(self._picked_length, variables[0], user.words[3])
                self.replace(user, self.uint, (user.op, *variables), [], body)

    def _picked_length(self, variable: int, member: int, code: Function, _: list[int]) -> int:
        module, block = self.module, self.module.pointee(variable).words
        (stride,), start = (
            module.decorations(block[1 + member])[Decoration.ARRAY_STRIDE],
            module.member_offset(block[0], member),
        )
        nbytes, start = self.input_of(code, variable, "length"), code.number(start)
        rest = code.index_if(code.test(Op.U_LESS_THAN, start, nbytes), code.compute(Op.I_SUB, nbytes, start))
        return code.compute(Op.U_DIV, rest, code.number(stride))

    def _check_pick(self, variable: int, code: Function, values: list[int]) -> None:
        index, length = code.load(self._selectors[variable]), code.number(self._lengths[self.binding(variable)])
        self.check(code, inside := code.test(Op.U_LESS_THAN, index, length), values[0], index)
        code.do(Op.STORE, self._selectors[variable], code.select(inside, index, length))

    def word(self, code: Function, index: int) -> int:
        """A pointer into the report."""
        pointer = self.module.intern(Op.TYPE_POINTER, Storage.STORAGE_BUFFER, self.uint)
        index = code.add(index, code.number(self._report_start)) if self._report_start else index
        return code.value(Op.ACCESS_CHAIN, pointer, self._report, code.number(0), index)

    def atomic(self, code: Function, op: int, index: int, *values: int) -> int:
        return code.compute(op, self.word(code, index), code.number(self._scope), code.number(0), *values)

    def replace(
        self, instruction: Instruction, result_type: int | None, key: Hashable, values: Sequence[int], body: Body
    ) -> None:
        """Make an instruction a call. Those with one key, whose values have the same types, share a function."""
        call = self._call(result_type, key, values, body)
        if result_type:
            call.words[1] = instruction.words[1]
        instruction.op, instruction.words = call.op, call.words

    def insert(self, before: Instruction, key: Hashable, values: Sequence[int], body: Body) -> None:
        self._inserted.setdefault(before, []).append(self._call(None, key, values, body))

    def compute_before(self, instruction: Instruction, op: int, result_type: int, *operands: int) -> int:
        result = self.module.new_id()
        self._inserted.setdefault(instruction, []).append(Instruction(op, [result_type, result, *operands]))
        self.types[result] = result_type
        return result

    def guard(self, access: Access, key: Hashable, values: Sequence[int], body: AccessBody) -> None:
        """As `replace`. Those of the access's operands that are constants stay so, as scopes and layouts must."""
        op, fixed = access.instruction.op, tuple(each if self.is_constant(each) else None for each in access.operands)
        passed = [each for each, constant in zip(access.operands, fixed, strict=True) if constant is None]

        def with_operands(code: Function, parameters: list[int]) -> int | None:
            rest = iter(parameters[len(values) :])
            operands = [each or next(rest) for each in fixed]
            inside, pointer = body(code, parameters[: len(values)], operands)
            return code.only_if(inside, op, access.result_type, lambda: [pointer(), *operands, *access.literals])

        whole = (key, op, access.pointer_type, fixed, access.literals)
        self.replace(access.instruction, access.result_type, whole, [*values, *passed], with_operands)

    def is_constant(self, value: int) -> bool:
        definition = self.module.definitions.get(value)
        return definition is not None and Op.CONSTANT_TRUE <= definition.op <= Op.SPEC_CONSTANT_OP

    def remember(self, code: Function, is_fine: int, rank: int, site: int, details: Sequence[int] = ()) -> None:
        """All are values. Selecting compiles much faster than branching."""
        lowest, known = code.compute(Op.SHIFT_LEFT_LOGICAL, rank, code.number(_RANK_SHIFT)), code.load(self._fault[0])
        keep = code.test(Op.LOGICAL_OR, is_fine, code.test(Op.U_GREATER_THAN_EQUAL, known, lowest))
        for variable, new in zip(self._fault, [code.compute(Op.BITWISE_OR, lowest, site), *details], strict=False):
            code.do(Op.STORE, variable, code.select(keep, code.load(variable), new))

    def check(self, code: Function, is_fine: int, site: int, *details: int) -> None:
        """Remember a bad access, or a failed assert."""
        self.remember(code, is_fine, code.number(Rank.ACCESS), site, details)

    def thread(self, code: Function) -> list[int]:
        """SV_DispatchThreadID, in the whole of a dispatch that may be run in parts."""
        own = code.built_in(BuiltIn.GLOBAL_INVOCATION_ID)
        return [code.add(each, self.input(code, "first thread", axis)) for axis, each in enumerate(own)]

    def finish(self) -> None:
        """Start at a new function, which reads the inputs, calls the kernel and files any fault."""
        module, code = self.module, Function(self.module)
        start = len(module.code)
        for write in self.starts:
            write(code)
        code.value(Op.FUNCTION_CALL, code.result_type, module.entry_point.words[1])
        for write in self.ends:
            write(code)
        self._file_fault(code)
        code.finish()
        end = len(module.code)
        for at, variable in enumerate(self.inputs.values(), self._inputs_start):  # which are only now all known
            if variable:
                code.do(Op.STORE, variable, code.load(self.word(code, code.number(at))))
        module.code[start:] = module.code[end:] + module.code[start:end]
        module.code[:] = [each for own in module.code for each in (*self._inserted.get(own, ()), own)]
        module.entry_point.words[1] = code.id
        for each in module.find(*EXECUTION_MODES):
            each.words[0] = code.id

    def _call(self, result_type: int | None, key: Hashable, values: Sequence[int], body: Body) -> Instruction:
        types = tuple(self.types.get(each) or self.module.definitions[each].words[0] for each in values)
        if (key, result_type, types) not in self._functions:
            code = self._functions[key, result_type, types] = Function(self.module, result_type, types)
            self.types |= zip(code.parameters, types, strict=True)
            code.finish(body(code, code.parameters))
        code = self._functions[key, result_type, types]
        return Instruction(Op.FUNCTION_CALL, [code.result_type, self.module.new_id(), code.id, *values])

    def _file_fault(self, code: Function) -> None:
        first, *details = map(code.load, self._fault)
        with code.when(code.test(Op.I_NOT_EQUAL, first, code.number(0))):
            rank, site = code.bits(first, _RANK_SHIFT, 8), code.bits(first, 0, _RANK_SHIFT)
            entry = self.atomic(code, Op.ATOMIC_I_ADD, rank, code.number(1))
            with code.when(code.test(Op.U_LESS_THAN, entry, code.number(self._max_faults))):
                record = code.add(code.scaled(code.compute(Op.I_SUB, rank, code.number(1)), self._max_faults), entry)
                for field, value in enumerate([site, *details, *self.thread(code)], COUNTERS):
                    index = code.add(code.scaled(record, FAULT_WORDS), code.number(field))
                    code.do(Op.STORE, self.word(code, index), value)

    def _declare_report(self, binding: int) -> int:
        module = self.module
        words = module.declare(Op.TYPE_RUNTIME_ARRAY, self.uint)
        block = module.declare(Op.TYPE_STRUCT, words)
        report = module.add_variable(block, Storage.STORAGE_BUFFER)
        module.decorate(words, Decoration.ARRAY_STRIDE, 4)
        module.decorate(block, Decoration.BLOCK)
        module.annotations.append(Instruction(Op.MEMBER_DECORATE, [block, 0, Decoration.OFFSET, 0]))
        module.bind(report, binding)
        if module.header[1] < 0x10300:
            module.add_extension("SPV_KHR_storage_buffer_storage_class")
        return report
