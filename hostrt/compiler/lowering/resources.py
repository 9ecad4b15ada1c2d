"""Giving every buffer, texture and sampler of a kernel a binding of its own, since not every device indexes arrays."""

from dataclasses import dataclass, field
from enum import Enum
from functools import partial

from hostrt.compiler.lowering.block_flow import BlockFlow, Field
from hostrt.compiler.lowering.layouts import scalar_type
from hostrt.compiler.lowering.reflection import COUNTER, ENTRY, SAMPLER, Interface, Path
from hostrt.compiler.problem import KernelError
from hostrt.registry.kernel import COMBINED, IMAGE, STORAGE, TEXEL_BUFFER, TEXTURE
from hostrt.spirv.codes import ACCESS_CHAINS, Decoration, Op, Storage
from hostrt.spirv.entry_points import RESOURCE_STORAGE, unused_variables
from hostrt.spirv.module import Instruction, Module
from hostrt.spirv.picks import add_selector
from hostrt.spirv.rebinding import move_to_buffer

BLOCK = "block"
_ARRAYS = (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY)
_PASSING = (Op.FUNCTION_CALL, Op.PHI, Op.SELECT)
_BINDING = (Decoration.DESCRIPTOR_SET, Decoration.BINDING)
_USES = (Decoration.NON_WRITABLE, Decoration.RESTRICT, Decoration.ALIASED)
_GLOBAL_SCOPES = ("globalParams", "$Globals")  # Slang's and DXC's blocks of global uniforms
_SHAPES, _BUFFER = {4: "a rectangle texture", 6: "a subpass input"}, 5
_TEXTURE_KINDS = {0: "1d", 1: "2d", 2: "3d", 3: "cube", _BUFFER: TEXEL_BUFFER}  # by SPIR-V's Dim
_HEAP = "__slang_resource_heap"  # the name of each array that a `DescriptorHandle` indexes
_HEAP_NAMES = {STORAGE: "buffer", TEXTURE: "texture", IMAGE: "rw_texture", COMBINED: "combined", SAMPLER: SAMPLER}


class Picking(Enum):
    """How a kernel may pick among its resources at run time."""

    NEVER = 0
    BY_SLOTS = 1  # where each index of an array is a field of a block, and otherwise from a list
    FROM_LISTS = 2


class DynamicSlotError(KernelError):
    """A resource is reached in a way that inlining or unrolling may remove, or that needs other Picking."""


@dataclass(eq=False)
class Usage:
    """A resource, and the variables, one per element type, through which a kernel reaches it.

    A *pick* is the usage of a picked variable, which reaches any of its `members`.
    """

    kind: str
    path: Path  # of the variable, or of the array that it came from
    variables: list[int] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    reads: bool = False
    writes: bool = False
    atomic: bool = False
    derives_level: bool = False
    samplers: list["Usage"] = field(default_factory=list)
    is_open: bool = False  # whether it stands for each item of a list of any length
    members: list["Usage"] = field(default_factory=list)
    store: Instruction | None = None  # to a pick's selector


class Resources:
    """A module's resources, once each array is split into a variable for each slot, constant or pick.

    `unused` are those that no instruction names. They are taken out of the module.
    """

    def __init__(self, module: Module, interface: Interface, picking: Picking) -> None:
        self.module, self._interface, self._picking = module, interface, picking
        self.picks: list[Usage] = []
        self.lengths: dict[Usage, int | None] = {}  # of the arrays
        self.named: dict[Path, Usage] = {}
        self.slots: dict[Field, Usage] = {}
        self.unused: dict[Path, str] = {}
        self._arrays: dict[int, Usage] = {}
        self._sort_variables()
        pushes = module.variables(Storage.PUSH_CONSTANT)
        self.push = Usage(BLOCK, self._path(pushes[0]), pushes[:1]) if pushes else None
        for variable in pushes[1:]:  # Vulkan allows a kernel one
            move_to_buffer(module, variable)
            self.named[self._path(variable)] = Usage(BLOCK, self._path(variable), [variable])
        blocks = (usage.variables[0] for usage in self.named.values() if usage.kind == BLOCK)
        self.flow = BlockFlow(module, {*blocks, *pushes})
        self._split_arrays()

    @property
    def usages(self) -> list[Usage]:
        return [*self.named.values(), *self.slots.values(), *self.picks]

    def add_pick(self, like: Usage, variable: int, members: list[Usage], index: int) -> Usage:
        """`variable` is an array or another that gives its type. The caller puts its `store` in the code."""
        own = self._declare_element(variable)
        store = Instruction(Op.STORE, [add_selector(self.module, own), index])
        self.picks.append(Usage(like.kind, like.path, [own], members=members, store=store))
        return self.picks[-1]

    def bind(self, group: list[Usage], first: int) -> None:
        """Put resources at consecutive bindings of set 0, and tell the driver how their variables are used."""
        module, is_written = self.module, any(usage.writes for usage in group)
        picked = {pick.variables[0] for pick in self.picks}
        bindings = {own: first + at * (own not in picked) for at, usage in enumerate(group) for own in usage.variables}
        module.drop(Op.DECORATE, where=lambda words: words[0] in bindings and words[1] in _BINDING + _USES)
        for variable, binding in bindings.items():
            module.bind(variable, binding)
            if is_written:
                # Written memory is passed only once unless a dispatch says otherwise, so only these can alias it.
                module.decorate(variable, Decoration.ALIASED if len(bindings) > 1 else Decoration.RESTRICT)
            elif group[0].kind in (STORAGE, IMAGE, BLOCK):
                module.decorate(variable, Decoration.NON_WRITABLE)

    def _sort_variables(self) -> None:
        module, unused, arrays = self.module, unused_variables(self.module), dict[Path, Usage]()
        variables, firsts = module.variables(*RESOURCE_STORAGE), dict[tuple[int, ...], Path]()
        # glslang declares them in the order of their first use.
        variables = variables if module.is_from_slang else sorted(variables, key=partial(_binding, module))
        for variable in variables:
            kind = self._kind(variable, is_used=variable not in unused)
            path, is_array = self._path(variable, kind), module.pointee(variable).op in _ARRAYS
            if variable in unused:
                self.unused[path] = kind
                continue
            # Slang's variables for one buffer share its name. GLSL's blocks can share a binding instead.
            names = self._interface.namesakes.get(key := (is_array, *_binding(module, variable)), [])
            path = firsts.setdefault(key, path) if kind == STORAGE and names else path
            usage = Usage(kind, path, aliases=[name for name in names if name != "_".join(path)] * (kind == STORAGE))
            usage = (arrays if is_array else self.named).setdefault(path, usage)
            if is_array:
                self._arrays[variable] = usage
                self.lengths[usage] = _length(module, variable)
            else:
                usage.variables.append(variable)
        taken = {(alias,) for usage in (*arrays.values(), *self.named.values()) for alias in usage.aliases}
        self.unused = {path: kind for path, kind in self.unused.items() if path not in taken}
        module.remove(unused)
        # Constant buffers become storage buffers, whose rules of layout allow all that theirs do.
        for each in module.declarations:
            at = {Op.TYPE_POINTER.value: 1, Op.VARIABLE.value: 2}.get(each.op)
            if at and each.words[at] == Storage.UNIFORM:
                each.words[at] = Storage.STORAGE_BUFFER
        for each in module.decorated(Decoration.BUFFER_BLOCK):
            each.words[1] = Decoration.BLOCK

    def _path(self, variable: int, kind: str = "") -> Path:
        module, (first, *rest) = self.module, _name(self.module, variable).split(".")
        if first == _HEAP and kind:
            item = image_type(module, _item(module, variable))
            traits = [texture_kind(item), scalar_type(module, item.words[1])] if item.op == Op.TYPE_IMAGE else []
            return ("_".join([_HEAP_NAMES[kind], *(each for each in traits if each not in ("2d", "f32")), "heap"]),)
        rest = [each for each in rest if each != "hostrt_values"]  # the one member of a DiffBuffer
        path = tuple(rest) if first in _GLOBAL_SCOPES else (first, *rest)
        has_counter = (*path[:-1], COUNTER) in self._interface.resources and path[:-1] in self._interface.resources
        return path[:-1] if has_counter and path[-1] != COUNTER else path

    def _kind(self, variable: int, *, is_used: bool) -> str:
        module, what = self.module, "an acceleration structure, or an array of arrays"
        item = _item(module, variable)
        if item.op == Op.TYPE_STRUCT:
            is_legacy = Decoration.BUFFER_BLOCK in module.decorations(item.words[0])
            is_storage = is_legacy or module.definitions[variable].words[2] == Storage.STORAGE_BUFFER
            is_open = item is not module.pointee(variable) and not _length(module, variable)
            return STORAGE if is_storage or is_open else BLOCK
        if item.op == Op.TYPE_SAMPLER:
            return SAMPLER
        if item.op in (Op.TYPE_IMAGE, Op.TYPE_SAMPLED_IMAGE):
            _, texel, shape, _, _, multisampled, sampled, *_ = image_type(module, item).words
            number = module.definitions[texel]
            is_odd = number.words[1] not in ((32, 64) if number.op == Op.TYPE_INT else (32,))
            flaws = {"a multisampled texture": multisampled, f"a texture of {number.words[1]}-bit numbers": is_odd}
            what = _SHAPES.get(shape) or next((name for name, has in flaws.items() if has), "")
            if not what and shape == _BUFFER:  # which takes a Tensor, and no sampler
                return STORAGE if not is_used else IMAGE if sampled == 2 else TEXTURE
            if not what:
                return COMBINED if item.op == Op.TYPE_SAMPLED_IMAGE else IMAGE if sampled == 2 else TEXTURE
        if is_used:
            raise unbindable(self._path(variable), f"it is {what}")
        return ""

    def _split_arrays(self) -> None:
        module, split, code = self.module, dict[tuple[int, Usage], int](), list[Instruction]()
        chains = [
            each for each in module.code if each.op in (*ACCESS_CHAINS, Op.LOAD) and each.words[2] in self._arrays
        ]
        indices = {chain: self._index(chain) for chain in chains}
        origins = {chain: self.flow.origins(index) for chain, index in indices.items()}
        lists = self._lists(origins)
        handles: dict[int, int] = {}  # a chain to a texture is left with no index, which crashes Mesa 26
        for each in module.code:
            if each.op in (Op.LOAD, Op.COPY_OBJECT, Op.IMAGE_TEXEL_POINTER):
                each.words[2] = handles.get(each.words[2], each.words[2])
            if each in indices:
                array, whole = each.words[2], self._arrays[each.words[2]]
                usages = self._reached(whole, indices[each], origins[each], whole in lists)
                if len(usages) > 1 or usages[0].is_open:
                    if self._picking == Picking.NEVER:
                        raise DynamicSlotError(f"{whole.path[-1]!r} is indexed at run time")
                    pick = self.add_pick(whole, array, usages, indices[each])
                    assert pick.store
                    variable, pick.store.line = pick.variables[0], each.line
                    code.append(pick.store)
                elif not (variable := split.get((array, usages[0]), 0)):
                    usages[0].variables.append(variable := self._declare_element(array))
                    split[array, usages[0]] = variable
                each.words[2:4] = [variable]
                if whole.kind not in (STORAGE, BLOCK):
                    handles[each.words[1]] = variable
            code.append(each)
        module.code = code
        passed = {word for each in code if each.op in _PASSING for word in each.words[2:]}
        types = {module.pointee(array).words[0] for array in self._arrays}
        pointers = {each.words[0] for each in module.find(Op.TYPE_POINTER) if each.words[2] in types}
        module.remove(self._arrays.keys() | types | pointers | handles.keys() - passed)

    def _index(self, chain: Instruction) -> int:
        if chain.op == Op.LOAD or not chain.words[3:]:
            name = self._arrays[chain.words[2]].path[-1]
            raise DynamicSlotError(
                f"{name!r} is copied as a whole; index it instead", place=place_of(self.module, chain)
            )
        return chain.words[3]

    def _lists(self, origins: dict[Instruction, set[Field | int]]) -> set[Usage]:
        """The arrays that take a list. The indices of the others are slots, or constants within a fixed length."""
        lists, indexed = set[Usage](), dict[Field, set[Usage]]()
        for chain, own in origins.items():
            whole = self._arrays[chain.words[2]]
            if self.lengths[whole] is not None and self.module.constant(chain.words[3]) is not None:
                continue
            has_no_slots = whole.kind == BLOCK or (whole.path in self._interface.marks and not self.lengths[whole])
            if self._picking == Picking.FROM_LISTS or has_no_slots or not own or any(isinstance(at, int) for at in own):
                lists.add(whole)
            for origin in (origin for origin in own if not isinstance(origin, int)):
                indexed.setdefault(origin, set()).add(whole)
        # A field is a slot for all the arrays that it indexes, or for none.
        lists.update(*(arrays for arrays in indexed.values() if len({each.kind for each in arrays}) > 1))
        while more := [arrays for arrays in indexed.values() if arrays & lists and arrays - lists]:
            lists.update(*more)
        return lists

    def _reached(self, whole: Usage, index: int, origins: set[Field | int], is_list: bool) -> list[Usage]:
        length, constant = self.lengths[whole], self.module.constant(index)
        if is_list and not length:
            return [self.named.setdefault(whole.path, Usage(whole.kind, whole.path, [], whole.aliases, is_open=True))]
        if is_list or constant is not None:
            numbers = range(length or 0) if constant is None else [constant]
            return [self.named.setdefault((*whole.path, str(at)), item_of(whole, at)) for at in numbers]
        slots = sorted(origin for origin in origins if not isinstance(origin, int))
        return [self.slots.setdefault(slot, Usage(whole.kind, whole.path)) for slot in slots]

    def _declare_element(self, array: int) -> int:
        variable = self.module.add_variable(_item(self.module, array).words[0], self.module.definitions[array].words[2])
        for decoration, operands in self.module.decorations(array).items():
            self.module.decorate(variable, decoration, *operands)
        return variable


def namesakes(module: Module) -> dict[tuple[int, ...], list[str]]:
    """The names of the blocks at each binding, by whether they are arrays and by that binding."""
    names: dict[tuple[int, ...], list[str]] = {}
    for variable in module.variables(Storage.UNIFORM, Storage.STORAGE_BUFFER) if not module.is_from_slang else ():
        key = module.pointee(variable).op in _ARRAYS, *_binding(module, variable)
        names.setdefault(key, []).append(_name(module, variable).replace(".", "_"))
    return names


def _binding(module: Module, variable: int) -> tuple[int, ...]:
    decorations = module.decorations(variable)
    return tuple(decorations.get(each, [-1])[0] for each in _BINDING)


def _name(module: Module, variable: int) -> str:
    group, binding = _binding(module, variable)
    unnamed = "push" if binding < 0 else f"set_{group}_" * (group > 0) + f"binding_{binding}"
    return module.name(variable) or module.name(_item(module, variable).words[0]) or unnamed


def _item(module: Module, variable: int) -> Instruction:
    kind = module.pointee(variable)
    return module.definitions[kind.words[1]] if kind.op in _ARRAYS else kind


def _length(module: Module, array: int) -> int | None:
    """None if it is open, and zero if it is specialized."""
    kind = module.pointee(array)
    return module.constant(kind.words[2]) or 0 if kind.op == Op.TYPE_ARRAY else None


def item_of(array: Usage, index: int) -> Usage:
    return Usage(array.kind, array.path, aliases=[f"{alias}_{index}" for alias in array.aliases])


def texture_kind(image: Instruction) -> str:
    return _TEXTURE_KINDS[image.words[2]] + "_array" * image.words[4]


def image_type(module: Module, kind: Instruction) -> Instruction:
    return module.definitions[kind.words[1]] if kind.op == Op.TYPE_SAMPLED_IMAGE else kind


def unbindable(path: Path, why: str) -> KernelError:
    name = ".".join(part for part in path if part != ENTRY)
    return KernelError(f"cannot bind {name!r}: {why}", near=name.partition(".")[0])


def place_of(module: Module, instruction: Instruction) -> tuple[str, int] | None:
    """The file and line of an instruction, if the module has line numbers."""
    return (module.strings()[instruction.line[0]], instruction.line[1]) if instruction.line else None
