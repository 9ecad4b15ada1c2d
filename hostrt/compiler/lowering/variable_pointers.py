"""Removing SPIR-V's variable pointers, so that each access names its variable, as every other pass needs.

A pointer into a buffer or into shared memory that is chosen, kept or moved at run time becomes an array of words: the
number of its *route*, which is a variable and the members that lead on from it, and then its indices, the last first.
An access through one calls a function that switches among the routes that the pointer may have.
"""

from collections import defaultdict

from hostrt.compiler.lowering.resources import DynamicSlotError, place_of
from hostrt.spirv.accesses import POINTER_OPERANDS, Access, find_accesses
from hostrt.spirv.builder import Code, Function
from hostrt.spirv.codes import DERIVED_POINTERS, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module

_Route = tuple[int | None, ...]  # a variable, then for each step the constant that picks a member, or None

_STEPS = (*DERIVED_POINTERS, Op.PTR_ACCESS_CHAIN)
_VARYING = (Op.PHI, Op.SELECT, Op.LOAD, Op.PTR_ACCESS_CHAIN, Op.CONSTANT_NULL, Op.UNDEF)
_COMPARISONS = (Op.PTR_EQUAL, Op.PTR_NOT_EQUAL, Op.PTR_DIFF)


def remove_variable_pointers(module: Module) -> None:
    """A mere choice among whole buffers is left for `picks`."""
    storages = (Storage.STORAGE_BUFFER, Storage.WORKGROUP)
    kinds = {each.words[0] for each in module.find(Op.TYPE_POINTER) if each.words[1] in storages}
    types = module.value_types()
    varying = [each for each in module if each.op in _VARYING and each.words[0] in kinds]
    is_needed = any(each.op in _COMPARISONS and types[each.words[2]] in kinds for each in module.code) or any(
        each.op == Op.CONSTANT_NULL or not _is_buffer(module, each.words[0]) for each in varying if each.op != Op.UNDEF
    )
    if is_needed:
        _Remover(module, {value: kind for value, kind in types.items() if kind in kinds}, varying).rewrite()


def _is_buffer(module: Module, pointer_type: int) -> bool:
    return Decoration.BLOCK in module.decorations(module.target(pointer_type).words[0])


class _Remover:
    def __init__(self, module: Module, pointers: dict[int, int], varying: list[Instruction]) -> None:
        """`pointers` gives the type of each."""
        self._module, self._pointers, self._types = module, pointers, module.value_types()
        self._varying = {each.words[1] for each in varying}
        self._routes = defaultdict[int, set[_Route]](set)  # by value, and those that are kept in variables by type
        for variable in pointers.keys() & module.variables(Storage.STORAGE_BUFFER, Storage.WORKGROUP):
            self._routes[variable].add((variable,))
        while self._spread():
            pass
        routes = sorted({route for each in self._routes.values() for route in each}, key=repr)
        self._numbers = {route: number for number, route in enumerate(routes, 1)}  # null is 0
        self._length = max(map(len, routes), default=1) + 1
        self._code, length = Code(module), module.number(self._length)
        self._words = module.declare(Op.TYPE_ARRAY, module.uint, length)
        first = [module.definitions[each] for each in (module.uint, length, self._words)]
        module.declarations[:] = [*first, *(each for each in module.declarations if each not in first)]
        self._twins = {value: value if value in self._varying else module.new_id() for value in pointers}

    def rewrite(self) -> None:
        module, code, kinds = self._module, self._code, set(self._pointers.values())
        for access in [each for each in find_accesses(module) if each.pointer in self._varying]:
            self._call(access)
        for each in list(module.declarations):
            if each.op == Op.VARIABLE and each.words[1] in self._pointers:
                words = [code.number(self._numbers[each.words[1],]), *[code.number(0)] * (self._length - 1)]
                self._twins[each.words[1]] = module.declare(Op.CONSTANT_COMPOSITE, self._words, *words)
            elif each.op in _VARYING and each.words[0] in kinds:
                each.words[0] = self._words
            elif (
                each.op in (Op.TYPE_POINTER, Op.TYPE_ARRAY)
                and each.words[at := 1 + (each.op == Op.TYPE_POINTER)] in kinds
            ):
                each.words[at] = self._words
        old, module.code = module.code, []
        for each in old:
            self._rewrite(each)
        module.change_capabilities(removed=["VariablePointers", "VariablePointersStorageBuffer"])
        module.remove_extensions("SPV_KHR_variable_pointers")
        module.definitions = {each.result: each for each in module if each.result is not None}

    def _spread(self) -> bool:
        """Gives whether any pointer gained a route."""
        routes, before = self._routes, sum(map(len, self._routes.values()))
        for each in self._module.code:
            op, words = each.op, each.words
            if op == Op.STORE and words[1] in self._pointers:
                routes[self._pointers[words[1]]] |= routes[words[1]]
            elif len(words) < 2 or self._pointers.get(words[1]) != words[0]:
                continue
            elif op in _STEPS:
                steps = self._steps(each)
                routes[words[1]] |= {(*route, *steps) for route in routes[words[2]]}
                self._varying |= {words[1]} if words[2] in self._varying else set()
            elif op in _VARYING:
                sources = {Op.PHI: words[2::2], Op.SELECT: words[3:], Op.LOAD: words[:1]}.get(Op(op), [])
                routes[words[1]].update(*(routes[source] for source in sources))
            else:
                raise self._unfollowed(each)
        return sum(map(len, routes.values())) > before

    def _steps(self, chain: Instruction) -> _Route:
        indices = chain.words[3 + (chain.op == Op.PTR_ACCESS_CHAIN) :]
        steps = self._module.indexed_types(self._pointers[chain.words[2]], indices)
        return tuple(index if kind.op == Op.TYPE_STRUCT else None for index, kind in steps)

    def _rewrite(self, each: Instruction) -> None:
        code, op, words, twins = self._code, each.op, each.words, self._twins
        is_pointer = len(words) > 1 and self._pointers.get(words[1]) == words[0]
        if is_pointer and op in _STEPS:
            self._module.code += [each] * (words[1] not in self._varying)
            code.do(Op.COMPOSITE_CONSTRUCT, self._words, twins[words[1]], *self._stepped(each))
        elif is_pointer and op == Op.SELECT:
            pairs = zip(*map(self._parts, words[3:]), strict=True)
            code.do(Op.COMPOSITE_CONSTRUCT, self._words, words[1], *[code.select(words[2], *pair) for pair in pairs])
        elif op in _COMPARISONS and words[2] in twins:
            pairs = zip(*map(self._parts, words[2:]), strict=True)
            if op == Op.PTR_DIFF:
                is_word = self._module.definitions[words[0]].words[1] == 32
                code.do(Op.BITCAST if is_word else Op.S_CONVERT, *words[:2], code.compute(Op.I_SUB, *[*pairs][1]))
            else:
                is_same = code.all(*[code.test(Op.I_EQUAL, *pair) for pair in pairs])
                code.do(Op.COPY_OBJECT if op == Op.PTR_EQUAL else Op.LOGICAL_NOT, *words[:2], is_same)
        else:
            if is_pointer:
                words[0] = self._words
            if op == Op.PHI and is_pointer:
                words[2::2] = [twins[value] for value in words[2::2]]
            elif op == Op.STORE:
                words[1] = twins.get(words[1], words[1])
            elif not self._varying.isdisjoint(words[POINTER_OPERANDS.get(op, slice(0))]) and not self._is_own(each):
                raise self._unfollowed(each)
            self._module.code.append(each)

    def _is_own(self, each: Instruction) -> bool:
        return each.op == Op.FUNCTION_CALL and each.words[2] not in self._types

    def _parts(self, pointer: int) -> list[int]:
        return [self._code.compute(Op.COMPOSITE_EXTRACT, self._twins[pointer], at) for at in range(self._length)]

    def _stepped(self, chain: Instruction) -> list[int]:
        code, steps = self._code, self._steps(chain)
        number, *indices = self._parts(chain.words[2])
        added = [code.as_word(each, self._types[each]) for each in chain.words[3:]]
        if chain.op == Op.PTR_ACCESS_CHAIN:
            indices[0] = code.add(indices[0], added.pop(0))
        new = number
        for route in sorted(self._routes[chain.words[2]], key=repr) if steps else ():
            is_it = code.test(Op.I_EQUAL, number, code.number(self._numbers[route]))
            new = code.select(is_it, code.number(self._numbers[*route, *steps]), new)
        return [new, *reversed(added), *indices][: self._length]

    def _call(self, access: Access) -> None:
        """Through a null pointer, which is undefined, it takes the first route."""
        module, each, routes = self._module, access.instruction, sorted(self._routes[access.pointer], key=repr)
        if not routes:
            raise self._unfollowed(each)
        constants = {each.result for each in module.declarations}
        passed = list(dict.fromkeys(each for each in access.operands if each not in constants))
        code = Function(module, access.result_type, [self._words, *(self._types[each] for each in passed)])
        (pointer, *values), labels = code.parameters, [module.new_id() for _ in range(len(routes) + 1)]
        operands = [dict(zip(passed, values, strict=True)).get(each, each) for each in access.operands]
        number, *indices = (code.compute(Op.COMPOSITE_EXTRACT, pointer, at) for at in range(self._length))
        cases = [
            word for route, label in zip(routes[1:], labels[1:], strict=False) for word in (self._numbers[route], label)
        ]
        code.do(Op.SELECTION_MERGE, labels[-1], 0)
        code.do(Op.SWITCH, number, labels[0], *cases)
        arrivals: list[int] = []
        for (variable, *steps), label in zip(routes, labels, strict=False):
            code.start_block(label)
            chain = [member or indices[len(steps) - at] for at, member in enumerate(steps, 1)]
            target = code.value(Op.ACCESS_CHAIN, access.pointer_type, variable or 0, *chain)
            result = [access.result_type, module.new_id()] if access.result_type else []
            module.code.append(Instruction(each.op, [*result, target, *operands, *access.literals], each.line))
            arrivals += *result[1:], label
            code.do(Op.BRANCH, labels[-1])
        code.start_block(labels[-1])
        code.finish(access.result_type and code.value(Op.PHI, access.result_type, *arrivals))
        own = each.words[1] if access.result_type else module.new_id()
        each.op, each.words = Op.FUNCTION_CALL, [code.result_type, own, code.id, access.pointer, *passed]

    def _unfollowed(self, instruction: Instruction) -> DynamicSlotError:
        return DynamicSlotError(
            "a pointer into a buffer or into shared memory is used in a way that cannot be followed; use an index",
            place=place_of(self._module, instruction),
        )
