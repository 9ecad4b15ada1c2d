"""Giving every buffer, texture and sampler of a kernel a binding of its own, since Kompute binds no arrays of them."""

from dataclasses import dataclass, field

from hostrt.compiler.lowering.block_flow import BlockFlow, Field
from hostrt.compiler.lowering.reflection import ENTRY, SAMPLER, Path
from hostrt.compiler.problem import KernelError
from hostrt.registry.kernel import COMBINED, IMAGE, STORAGE, TEXTURE
from hostrt.spirv.codes import ACCESS_CHAINS, Decoration, Op, Storage
from hostrt.spirv.entry_points import RESOURCE_STORAGE, unused_variables
from hostrt.spirv.module import Instruction, Module
from hostrt.spirv.rebinding import move_to_buffer

BLOCK = "block"
_ARRAYS = (Op.TYPE_ARRAY, Op.TYPE_RUNTIME_ARRAY)
_PASSING = (Op.FUNCTION_CALL, Op.PHI, Op.SELECT)
_BINDING = (Decoration.DESCRIPTOR_SET, Decoration.BINDING)
_USES = (Decoration.NON_WRITABLE, Decoration.RESTRICT, Decoration.ALIASED)
_GLOBAL_SCOPES = ("globalParams", "$Globals")  # Slang's and DXC's blocks of global uniforms
_SHAPES, _BUFFER = {4: "a rectangle texture", 6: "a subpass input"}, 5


class DynamicSlotError(KernelError):
    """A resource is reached by something other than one name or one field of a block."""


@dataclass(eq=False)
class Usage:
    """A resource, and the variables, one per element type, through which a kernel reaches it."""

    kind: str
    path: Path  # of the variable, or of the array that it came from
    variables: list[int] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    reads: bool = False
    writes: bool = False
    atomic: bool = False
    derives_level: bool = False
    samplers: list["Usage"] = field(default_factory=list)


class Resources:
    """A module's resources, once each array is split into a variable for each slot or constant that indexes it.

    `unused` are those that no instruction names. They are taken out of the module.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.named: dict[Path, Usage] = {}
        self.slots: dict[Field, Usage] = {}
        self.unused: dict[Path, str] = {}
        self._arrays: dict[int, Usage] = {}
        self._by_binding: dict[tuple[int, ...], Usage] = {}
        self._sort_variables()
        pushes = module.variables(Storage.PUSH_CONSTANT)
        self.push = Usage(BLOCK, self._path(pushes[0]), pushes[:1]) if pushes else None
        for variable in pushes[1:]:  # Vulkan allows a kernel one
            move_to_buffer(module, variable)
            self.named[self._path(variable)] = Usage(BLOCK, self._path(variable), [variable])
        blocks = (usage.variables[0] for usage in self.named.values() if usage.kind == BLOCK)
        self.flow = BlockFlow(module, {*blocks, *pushes})
        self._split_arrays()

    def bind(self, usage: Usage, binding: int) -> None:
        """Put a resource's variables at `binding` of set 0, and tell the driver how they are used."""
        module = self.module
        module.drop(Op.DECORATE, where=lambda words: words[0] in usage.variables and words[1] in _BINDING + _USES)
        for variable in usage.variables:
            module.bind(variable, binding)
            if usage.writes:
                # The runtime refuses written memory that is passed twice, so only its own variables can alias it.
                module.decorate(variable, Decoration.ALIASED if len(usage.variables) > 1 else Decoration.RESTRICT)
            elif usage.kind in (STORAGE, IMAGE, BLOCK):
                module.decorate(variable, Decoration.NON_WRITABLE)

    def _sort_variables(self) -> None:
        module, unused = self.module, unused_variables(self.module)
        variables = module.variables(*RESOURCE_STORAGE)
        # glslang declares them in the order of their first use.
        for variable in variables if module.is_from_slang else sorted(variables, key=self._binding):
            path, kind = self._path(variable), self._kind(variable, is_used=variable not in unused)
            if variable in unused:
                self.unused[path] = kind
            elif module.pointee(variable).op in _ARRAYS:
                self._arrays[variable] = Usage(kind, path)
            else:
                self._usage(variable, kind, path).variables.append(variable)
        module.remove(unused)
        # Constant buffers become storage buffers, whose rules of layout allow all that theirs do.
        for each in module.declarations:
            at = {Op.TYPE_POINTER.value: 1, Op.VARIABLE.value: 2}.get(each.op)
            if at and each.words[at] == Storage.UNIFORM:
                each.words[at] = Storage.STORAGE_BUFFER
        for each in module.decorated(Decoration.BUFFER_BLOCK):
            each.words[1] = Decoration.BLOCK

    def _usage(self, variable: int, kind: str, path: Path) -> Usage:
        """Slang's variables for one buffer share its name. GLSL's blocks can share a binding instead."""
        if path not in self.named:
            usage = Usage(kind, path)
            if kind == STORAGE and not self.module.is_from_slang:
                usage = self._by_binding.setdefault(self._binding(variable), usage)
            if usage.variables:
                usage.aliases.append("_".join(path))
                return usage
            self.named[path] = usage
        return self.named[path]

    def _binding(self, variable: int) -> tuple[int, ...]:
        decorations = self.module.decorations(variable)
        return tuple(decorations.get(each, [-1])[0] for each in _BINDING)

    def _path(self, variable: int) -> Path:
        module, (group, binding) = self.module, self._binding(variable)
        unnamed = "push" if binding < 0 else f"set_{group}_" * (group > 0) + f"binding_{binding}"
        first, *rest = (module.name(variable) or module.name(self._item(variable).words[0]) or unnamed).split(".")
        rest = [each for each in rest if each != "hostrt_values"]  # the one member of a DiffBuffer
        return tuple(rest) if first in _GLOBAL_SCOPES else (first, *rest)

    def _item(self, variable: int) -> Instruction:
        kind = self.module.pointee(variable)
        return self.module.definitions[kind.words[1]] if kind.op in _ARRAYS else kind

    def _kind(self, variable: int, *, is_used: bool) -> str:
        module, item, what = self.module, self._item(variable), "an acceleration structure, or an array of arrays"
        if item.op == Op.TYPE_STRUCT:
            is_legacy = Decoration.BUFFER_BLOCK in module.decorations(item.words[0])
            if is_legacy or module.definitions[variable].words[2] == Storage.STORAGE_BUFFER:
                return STORAGE
            if item is module.pointee(variable):
                return BLOCK
            what = "an array of constant buffers"
        elif item.op == Op.TYPE_SAMPLER:
            return SAMPLER
        elif item.op in (Op.TYPE_IMAGE, Op.TYPE_SAMPLED_IMAGE):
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
        module, split = self.module, dict[tuple[int, Usage], int]()
        handles: dict[int, int] = {}  # a chain to a texture is left with no index, which crashes Mesa 26
        for instruction in module.code:
            if instruction.op in (Op.LOAD, Op.COPY_OBJECT, Op.IMAGE_TEXEL_POINTER):
                instruction.words[2] = handles.get(instruction.words[2], instruction.words[2])
            if instruction.op in (*ACCESS_CHAINS, Op.LOAD) and instruction.words[2] in self._arrays:
                array = instruction.words[2]
                usage = self._indexed(array, instruction)
                if (array, usage) not in split:
                    split[array, usage] = self._declare_element(array)
                    usage.variables.append(split[array, usage])
                instruction.words[2:4] = [split[array, usage]]
                if usage.kind != STORAGE:
                    handles[instruction.words[1]] = split[array, usage]
        passed = {word for each in module.code if each.op in _PASSING for word in each.words[2:]}
        types = {module.pointee(array).words[0] for array in self._arrays}
        pointers = {each.words[0] for each in module.find(Op.TYPE_POINTER) if each.words[2] in types}
        module.remove(self._arrays.keys() | types | pointers | handles.keys() - passed)

    def _indexed(self, array: int, chain: Instruction) -> Usage:
        module, whole = self.module, self._arrays[array]
        index = chain.words[3] if chain.op != Op.LOAD and len(chain.words) > 3 else 0
        constant, slot = module.constant(index), self.flow.origin(index)
        if slot is not None:
            return self.slots.setdefault(slot, Usage(whole.kind, whole.path))
        if constant is not None and module.pointee(array).op == Op.TYPE_ARRAY:
            return self.named.setdefault((*whole.path, str(constant)), Usage(whole.kind, whole.path))
        how = "a slot picked at run time" if constant is None else f"the constant {constant}"
        remedy = (
            "a constant, or one push-constant field, unchanged. Mark a loop over them [unroll], or write it out"
            if module.pointee(array).op == Op.TYPE_ARRAY
            else "one push-constant field, unchanged. To choose between buffers, branch and name one field in each arm"
        )
        cause = f"{whole.path[-1]!r} is indexed by {how}; each index must be {remedy}"
        raise DynamicSlotError(cause, near=whole.path[-1], place=place_of(module, chain))

    def _declare_element(self, array: int) -> int:
        variable = self.module.add_variable(self._item(array).words[0], self.module.definitions[array].words[2])
        for decoration, operands in self.module.decorations(array).items():
            self.module.decorate(variable, decoration, *operands)
        return variable


def image_type(module: Module, kind: Instruction) -> Instruction:
    return module.definitions[kind.words[1]] if kind.op == Op.TYPE_SAMPLED_IMAGE else kind


def unbindable(path: Path, why: str) -> KernelError:
    name = ".".join(part for part in path if part != ENTRY)
    return KernelError(f"cannot bind {name!r}: {why}", near=name.partition(".")[0])


def place_of(module: Module, instruction: Instruction) -> tuple[str, int] | None:
    """The file and line of an instruction, if the module has line numbers."""
    return (module.strings()[instruction.line[0]], instruction.line[1]) if instruction.line else None
