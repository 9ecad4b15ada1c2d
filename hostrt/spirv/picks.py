"""Resources that a kernel picks at run time.

A record's SPIR-V has no array of resources. A *picked* variable stands for any of some consecutive bindings, and is
decorated with the first. Its *selector*, a private word, says which. So all other passes see plain variables, and only
`realize` has to know whether a device can index descriptors.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from hostrt.spirv.accesses import COOPERATIVE_POINTERS, POINTER_OPERANDS
from hostrt.spirv.builder import Code
from hostrt.spirv.codes import DERIVED_POINTERS, FIRST_EXTENSION_OP, HANDLE_TYPES, Decoration, Op, Storage
from hostrt.spirv.module import Instruction, Module, decode_string, encode_string

# The first binding of each range that is picked from, and its length.
Arrays = tuple[tuple[int, int], ...]

_MARK = "hostrt_selector_of_"
_MAKERS = (*DERIVED_POINTERS, Op.PTR_ACCESS_CHAIN, Op.IMAGE_TEXEL_POINTER, Op.SAMPLED_IMAGE, Op.IMAGE)
_IMAGE_USES = (*range(Op.IMAGE_SAMPLE_IMPLICIT_LOD, 108), *range(305, 316), 320)  # the later ones are sparse
_OPERANDS = (
    POINTER_OPERANDS
    | dict.fromkeys(_IMAGE_USES, slice(2, 3))
    | {Op.IMAGE_WRITE: slice(0, 1), Op.SAMPLED_IMAGE: slice(2, 4)}
)
_TEXEL_BUFFER, _STORAGE_IMAGE = 5, 2


def add_selector(module: Module, variable: int) -> int:
    selector = module.add_variable(module.uint, Storage.PRIVATE)
    module.debug.append(Instruction(Op.NAME, [selector, *encode_string(f"{_MARK}{variable}")]))
    return selector


def selectors_of(module: Module) -> dict[int, int]:
    """That of each picked variable."""
    names = ((each.words[0], decode_string(each.words[1:])) for each in module.find(Op.NAME))
    return {int(name.removeprefix(_MARK)): selector for selector, name in names if name.startswith(_MARK)}


def first_bindings(arrays: Arrays) -> dict[int, int]:
    """For each binding in a range, the first of that range."""
    return {binding: first for first, length in arrays for binding in range(first, first + length)}


def with_their_arrays(bindings: Iterable[int], arrays: Arrays) -> frozenset[int]:
    own, ranges = frozenset(bindings), (range(first, first + length) for first, length in arrays)
    return own.union(*(each for each in ranges if not own.isdisjoint(each)))


class Uses:
    """What is made from some variables, and the instructions that use that."""

    def __init__(self, module: Module, variables: Collection[int]) -> None:
        self.makers: dict[int, Instruction] = {}
        self.users: dict[Instruction, list[int]] = {}  # each with the variables that it reaches
        self._roots = {variable: [variable] for variable in variables}
        for each in module.code:
            if roots := [root for at in self.operands(each) for root in self._roots[each.words[at]]]:
                if each.op in _MAKERS or (each.op == Op.LOAD and module.definitions[each.words[0]].op in HANDLE_TYPES):
                    self.makers[each.words[1]], self._roots[each.words[1]] = each, roots
                else:
                    self.users[each] = list(dict.fromkeys(roots))

    def operands(self, instruction: Instruction) -> Iterator[int]:
        """The places of those among its words."""
        op, words = instruction.op, instruction.words
        places: Collection[int] = range(len(words))[_OPERANDS.get(op, slice(None if op >= FIRST_EXTENSION_OP else 0))]
        if op in COOPERATIVE_POINTERS:
            places = {at for group in COOPERATIVE_POINTERS[op] for at in group}
        return (at for at in places if words[at] in self._roots)


def realize(spirv: bytes, arrays: Arrays, capabilities: Collection[str]) -> tuple[bytes, Arrays]:
    """Make each range an array of descriptors if a device can index that, and otherwise switch among its bindings.

    Also gives the ranges that became arrays. An index past the end of a range picks its last binding.
    """
    return _Realizer(Module(spirv), arrays, capabilities).finish()


class _Realizer:
    def __init__(self, module: Module, arrays: Arrays, capabilities: Collection[str]) -> None:
        self._module, self._lengths, self._selectors = module, dict(arrays), selectors_of(module)
        self._code, self._types, firsts = Code(module), module.value_types(), first_bindings(arrays)
        bindings = {each.words[0]: each.words[2] for each in module.decorated(Decoration.BINDING)}
        needs = {bindings[variable]: _needs(module, variable) for variable in self._selectors}
        self._indexed = {first for first, own in needs.items() if all(each in capabilities for each in own)}
        if self._indexed:
            module.change_capabilities(added=[each for first in self._indexed for each in needs[first]])
            module.add_extension("SPV_EXT_descriptor_indexing")
        # The variables to replace, each with its range and its own place in that.
        self._places = {
            variable: (firsts[binding], binding - firsts[binding])
            for variable, binding in bindings.items()
            if variable in self._selectors or firsts.get(binding) in self._indexed
        }
        self._uses, self._declared = Uses(module, self._places), cache(self._declare)
        self._kinds = {variable: _kind(module, variable) for variable in self._places}

    def finish(self) -> tuple[bytes, Arrays]:
        module, code, uses = self._module, self._code, self._uses
        starts = [at for at, each in enumerate(module.code) if each.op == Op.LABEL]
        parts = [module.code[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
        module.code, ends, made = parts[0], dict[int, int](), set(uses.makers.values())
        phis = [each for part in parts for each in part if each.op == Op.PHI]
        for label, *block in parts[1:]:
            code.start_block(label.words[0])
            is_cut = any(self._places[root][0] not in self._indexed for at in block for root in uses.users.get(at, ()))
            for each in self._after_header(block) if is_cut else block:
                if each in uses.users:
                    if self._use(each, uses.users[each], {}):
                        module.code[-1].words[1] = each.words[1]
                elif each not in made:
                    module.code.append(each)
            ends[label.words[0]] = code.block
        for each in phis:
            each.words[3::2] = [ends[parent] for parent in each.words[3::2]]
        module.remove({*self._places, *uses.makers})
        return bytes(module), tuple((first, self._lengths[first]) for first in sorted(self._indexed))

    def _after_header(self, block: list[Instruction]) -> list[Instruction]:
        """A loop's header cannot be cut, so it keeps only its phis. Gives the rest."""
        code = self._code
        if (merge := next((each for each in block if each.op == Op.LOOP_MERGE), None)) is None:
            return block
        body = self._module.new_id()
        merge.words[1] = body if merge.words[1] == code.block else merge.words[1]
        self._module.code += [*(each for each in block if each.op == Op.PHI), merge]
        code.do(Op.BRANCH, body)
        code.start_block(body)
        return [each for each in block if each.op not in (Op.PHI, Op.LOOP_MERGE)]

    def _use(self, user: Instruction, roots: list[int], chosen: Mapping[int, int]) -> int | None:
        """Write it, with a choice for each of these variables too. Gives its result, which the last instruction has."""
        module, code = self._module, self._code
        has_result = self._types.get(user.words[1]) == user.words[0]
        if not roots:
            return self._copy(user, chosen, has_result)
        (root, *rest), (first, place) = roots, self._places[roots[0]]
        index = code.load(self._selectors[root]) if root in self._selectors else code.number(place)
        last, kind = self._lengths[first] - 1, self._kinds[root]
        if first in self._indexed:
            if root in self._selectors:
                index = code.select(code.test(Op.U_LESS_THAN, index, code.number(last)), index, code.number(last))
                module.decorate(index, Decoration.NON_UNIFORM)
            pointer = code.value(Op.ACCESS_CHAIN, kind[0], self._declared(kind, first, last + 1), index)
            module.decorate(pointer, Decoration.NON_UNIFORM)
            return self._use(user, rest, {**chosen, root: pointer})
        *cases, after = (module.new_id() for _ in range(last + 2))
        code.do(Op.SELECTION_MERGE, after, 0)
        code.do(Op.SWITCH, index, cases[-1], *(word for case in enumerate(cases[:-1]) for word in case))
        arrivals: list[int] = []
        for at, case in enumerate(cases):
            code.start_block(case)
            arrivals += self._use(user, rest, {**chosen, root: self._declared(kind, first + at, 0)}) or 0, code.block
            code.do(Op.BRANCH, after)
        code.start_block(after)
        has_value = has_result and module.definitions[user.words[0]].op != Op.TYPE_VOID
        return code.value(Op.PHI, user.words[0], *arrivals) if has_value else None

    def _copy(self, instruction: Instruction, chosen: Mapping[int, int], has_result: bool) -> int | None:
        words, is_indexed = list(instruction.words), any(self._places[root][0] in self._indexed for root in chosen)
        for at in self._uses.operands(instruction):
            while (maker := self._uses.makers.get(words[at])) and maker.op in DERIVED_POINTERS and not maker.words[3:]:
                words[at] = maker.words[2]
            words[at] = (maker and self._copy(maker, chosen, True)) or chosen[words[at]]
            if maker and is_indexed:
                self._module.decorate(words[at], Decoration.NON_UNIFORM)
        if has_result:
            return self._code.value(instruction.op, words[0], *words[2:])
        self._code.do(instruction.op, *words)
        return None

    def _declare(self, kind: tuple[int, tuple[tuple[int, ...], ...]], binding: int, length: int) -> int:
        module, (pointer_type, decorations) = self._module, kind
        _, storage, item = module.definitions[pointer_type].words
        whole = module.declare(Op.TYPE_ARRAY, item, module.number(length)) if length else item
        module.decorate(variable := module.add_variable(whole, storage), Decoration.BINDING, binding)
        for decoration in decorations:
            module.decorate(variable, *decoration)
        return variable


def _kind(module: Module, variable: int) -> tuple[int, tuple[tuple[int, ...], ...]]:
    """Its type, and its decorations but the binding."""
    own = module.decorations(variable).items()
    return module.definitions[variable].words[0], tuple((key, *rest) for key, rest in own if key != Decoration.BINDING)


def _needs(module: Module, variable: int) -> list[str]:
    """The capabilities with which each thread may index an array of such variables in its own way."""
    item = module.pointee(variable)
    name = "StorageBuffer" if item.op == Op.TYPE_STRUCT else "SampledImage"
    if item.op == Op.TYPE_IMAGE:
        names = (
            ("UniformTexelBuffer", "StorageTexelBuffer") if item.words[2] == _TEXEL_BUFFER else (name, "StorageImage")
        )
        name = names[item.words[6] == _STORAGE_IMAGE]
    return ["ShaderNonUniform", f"{name}ArrayDynamicIndexing", f"{name}ArrayNonUniformIndexing"]
