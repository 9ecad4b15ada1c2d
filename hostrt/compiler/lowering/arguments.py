"""A kernel's arguments: what its source declares, joined with what its SPIR-V uses."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from hostrt.compiler.lowering import marks
from hostrt.compiler.lowering.block_flow import Field
from hostrt.compiler.lowering.layouts import Layouts, annotated, needs_scalar_layout, scalar_type
from hostrt.compiler.lowering.naming import Candidate, choose_names, joined, qualified
from hostrt.compiler.lowering.picks import number_picks
from hostrt.compiler.lowering.reflection import COUNTER, ENTRY, SAMPLER, Attributes, DeclaredResource, Interface, Path
from hostrt.compiler.lowering.resources import (
    BLOCK,
    DynamicSlotError,
    Picking,
    Resources,
    Usage,
    image_type,
    item_of,
    texture_kind,
    unbindable,
)
from hostrt.compiler.lowering.usage import Addresses, find_resource_accesses
from hostrt.compiler.problem import KernelError
from hostrt.integers import round_up
from hostrt.registry.expression import ExpressionError, parse
from hostrt.registry.kernel import COMBINED, POINTER, STORAGE, Block, Buffer, Sampler, Scalar, TextureUse
from hostrt.registry.layout import MATRIX, SMALL_FLOATS, Layout
from hostrt.spirv.module import Module
from hostrt.spirv.rebinding import set_image_formats
from hostrt.texture_formats import FORMATS, KINDS, SPIRV_FORMATS, default_format

SLOT_SUFFIX = "_index"
_OF_TENSORS = {"buffer", "shape", "overwrites"}


@dataclass
class _Argument:
    """A resource or pointer, which has a usage, or else a value."""

    candidate: Candidate
    marks: Attributes
    position: int  # among the declarations
    usage: Usage | None = None
    field: Layout | None = None  # in a block
    block: int | None = None
    names: tuple[str, ...] = ()


class Arguments:
    """Lowers a module's resources, and describes each argument. `taken` are the names of its constants."""

    def __init__(
        self, module: Module, interface: Interface, taken: Collection[str], dtype: str, picking: Picking
    ) -> None:
        self._module, self._interface, self._dtype = module, interface, dtype
        self._resources, self._layouts = Resources(module, interface, picking), Layouts(module)
        self._groups = {} if picking == Picking.NEVER else number_picks(module, self._resources)
        self._addresses, self._elements_of = Addresses(module, self._resources.flow), cache(self._layouts.elements)
        self._read = self._resources.flow.read_fields()
        self._found: list[_Argument] = []
        self._pointers: dict[Field, Usage] = {}
        self._bindings: dict[Usage, int] = {}
        self._used_layouts: list[Layout] = []
        self.push_size = 0
        find_resource_accesses(module, self._resources.usages)
        blocks = self._add_blocks()
        self._add_resources()
        for each, names in zip(self._found, choose_names([each.candidate for each in self._found], taken), strict=True):
            each.names = names
        found = [each for each in self._found if each.names]
        self._names = {each.usage: each.names[0] for each in found}
        buffers = [(each, each.usage) for each in found if each.usage and each.usage.kind != SAMPLER]
        buffers.sort(key=lambda pair: pair[0].position)
        pointed = self._add_held_pointers([usage for _, usage in buffers])
        self._addresses.find_accesses(self._pointers, self._layouts.held, may_guess=picking != Picking.NEVER)
        self._is_followed = [usage.reads or usage.writes for usage in pointed]
        self.targets = tuple(self._target(*each) for each in pointed.items()) * any(self._is_followed)
        self.scalars = tuple(self._scalar(each, each.field) for each in found if each.field and not each.usage)
        self._scalar_names = {alias for each in self.scalars for alias in (each.name, *each.aliases)}
        self.buffers = tuple(self._buffer(each, usage, taken) for each, usage in buffers)
        self.blocks = tuple(Block(joined(path), self._bind(usage), size) for path, usage, size in blocks)
        self.samplers = tuple(self._samplers(found))
        firsts = {group[0]: 0 if group[0].is_open else len(group) for group in self._groups.values()}
        self.arrays = tuple(sorted((self._bindings[first], length) for first, length in firsts.items()))
        self.needs_scalar_layout = any(map(needs_scalar_layout, self._used_layouts))

    def _add_blocks(self) -> list[tuple[Path, Usage, int]]:
        """The members of the push constants, then those of each other block."""
        interface, resources = self._interface, self._resources
        push, declared = resources.push, interface.push_blocks
        if push is None and ((ENTRY,) in declared or len(declared) == 1):
            push = Usage(BLOCK, declared[-1])
        if push:
            self.push_size = self._add_members(push.path, push, None)
        used = {path: usage for path, usage in resources.named.items() if usage.kind == BLOCK}
        unused = (path for path, layout in interface.blocks.items() if isinstance(layout, Layout))
        arrays = {whole.path: (whole, length) for whole, length in resources.lengths.items()}
        usages = {path: Usage(BLOCK, path) for path in unused if path not in declared and path not in arrays}
        for whole, length in (pair for pair in arrays.values() if pair[0].kind == BLOCK):
            usages |= {(*whole.path, str(index)): item_of(whole, index) for index in range(length or 0)}
        blocks = enumerate((usages | used).items())
        return [(path, usage, self._add_members(path, usage, number)) for number, (path, usage) in blocks]

    def _add_members(self, holder: Path, block: Usage, number: int | None) -> int:
        """`holder` is the block's path, with its index if it is in an array."""
        layout, variable = self._interface.blocks.get(block.path), next(iter(block.variables), 0)
        if isinstance(layout, KernelError):
            raise layout
        if variable:
            layout = annotated(self._layouts.of_block(variable), layout)
            self._used_layouts.append(layout)
        assert layout is not None
        for path, member in layout.leaves(holder):
            if variable and holder != block.path:  # whose reads are not followed
                self._read.add((variable, member.offset))
            if not member.extent:
                raise unbindable(path, "it is an array whose length is not fixed")
            declared = tuple(part for part in path if not part.isdecimal())
            own, handle = self._interface.marks.get(declared, {}), self._interface.handles.get(declared)
            slots, first = self._resources.slots, (variable, member.offset)
            if handle and (first in slots or first not in self._read):
                self._add_field(block, number, path, Layout("", "u32", member.offset), own, Usage(handle, ()))
                if (variable, member.offset + 4) in slots:
                    sampler = (*path[:-1], f"{path[-1]}_{SAMPLER}")
                    self._add_field(block, number, sampler, Layout("", "u32", member.offset + 4), {})
                continue
            for place, field in self._with_slots_apart(variable, path, member):
                self._add_field(block, number, place, field, own)
        return round_up(layout.extent, 4)

    def _with_slots_apart(self, variable: int, path: Path, field: Layout) -> Iterator[tuple[Path, Layout]]:
        """Turn a vector or array that holds slots or addresses into one field per component: `name_0`, `name_1`."""
        fields = [(variable, offset) for offset in field.offsets()]
        has_addresses = field.item_bytes == 8 and not self._addresses.numbers.isdisjoint(fields)
        if len(fields) == 1 or (self._resources.slots.keys().isdisjoint(fields) and not has_addresses):
            yield path, field
            return
        for index, each in enumerate(fields):
            suffix = SLOT_SUFFIX * (not has_addresses and (each in self._resources.slots or each not in self._read))
            yield (*path[:-1], f"{path[-1].removesuffix(SLOT_SUFFIX)}_{index}{suffix}"), Layout("", field.type, each[1])

    def _add_field(
        self, block: Usage, number: int | None, path: Path, field: Layout, own: Attributes, unused: Usage | None = None
    ) -> None:
        """`unused` is what a handle stands for, if it is no slot."""
        variable, is_push, position = next(iter(block.variables), 0), number is None, self._interface.position(path)
        is_read = not self._read.isdisjoint((variable, offset) for offset in field.offsets())
        usage = self._resources.slots.get((variable, field.offset), unused)
        is_named_as_slot = is_push and field.type == "u32" and path[-1].endswith(SLOT_SUFFIX)
        if field.type == POINTER or (field.extent == 8 and (variable, field.offset) in self._addresses.numbers):
            usage = self._pointers[variable, field.offset] = Usage(POINTER, path)
        elif (is_named_as_slot or own.keys() & _OF_TENSORS) and len(field.offsets()) == 1 and not is_read:
            usage = usage or Usage(STORAGE, ())
        if usage and usage.kind != POINTER:
            path = (*path[:-1], path[-1].removesuffix(SLOT_SUFFIX) or path[-1])
        within = path[len(block.path) :]
        short = joined(within if within and not within[0].isdecimal() else path)
        is_pushed = is_push or block.path in self._interface.push_blocks
        candidate = Candidate(path, short, is_pushed, is_read or is_push)
        self._found.append(_Argument(candidate, own, position, usage, field, number))

    def _add_resources(self) -> None:
        resources, declared = self._resources, self._interface.resources
        used = {path: usage for path, usage in resources.named.items() if usage.kind != BLOCK}
        usages = {path: Usage(each.kind, path) for path, each in declared.items() if each.length is None}
        arrays = {path: (Usage(each.kind, path), each.length) for path, each in declared.items()}
        arrays |= {whole.path: (whole, length) for whole, length in resources.lengths.items()}
        of_slots = {each.path for each in resources.slots.values()} - {each.path for each in used.values()}
        for whole, length in (pair for path, pair in arrays.items() if path not in of_slots and pair[0].kind != BLOCK):
            usages |= {(*whole.path, str(index)): item_of(whole, index) for index in range(length or 0)}
        usages |= used
        if not declared:
            unused = ((path, kind) for path, kind in resources.unused.items() if kind not in ("", BLOCK))
            usages |= {path: Usage(kind, path) for path, kind in unused if path not in usages}
        order = {path: at for at, path in enumerate(declared)}
        for path, usage in sorted(usages.items(), key=lambda pair: order.get(pair[1].path, 0)):
            is_counter = usage.path[-1] == COUNTER and usage.path[:-1] in declared
            short, own = joined(path[len(usage.path) - 1 - is_counter :]), self._interface.marks.get(usage.path, {})
            if path != usage.path and 0 < (depth := declared[usage.path].depth if usage.path in declared else 0) < len(
                usage.path
            ):
                usage.aliases.append(joined((*path[:depth], path[-1], *usage.path[depth:])))  # as a list of dicts gives
            candidate = Candidate(path, short, usage.kind == STORAGE, bool(usage.variables))
            self._found.append(_Argument(candidate, own, self._interface.position(path), usage))

    def _bind(self, usage: Usage) -> int | None:
        if usage.variables and usage not in self._bindings:
            group, first = self._groups.get(usage, [usage]), len(self._bindings)
            self._bindings |= {each: binding for binding, each in enumerate(group, first)}
            self._resources.bind(group, first)
        return self._bindings.get(usage)

    def _scalar(self, argument: _Argument, field: Layout) -> Scalar:
        (name, *aliases), columns = argument.names, field.shape[-1] if field.rank == MATRIX else None
        bounds, required = marks.bounds(name, argument.marks), argument.candidate.required
        if (ignored := argument.marks.keys() & _OF_TENSORS) and len(field.offsets()) == 1:
            why = "; an array takes a list, and has no slots, if any index of it is computed" * bool(self._groups)
            raise KernelError(f"the attribute {min(ignored)!r} has no effect on {name!r}, a number{why}", near=name)
        offsets = tuple(field.offsets())
        return Scalar(name, field.type, offsets, bounds, argument.block, tuple(aliases), columns, field.bits, required)

    def _buffer(self, argument: _Argument, usage: Usage, constants: Collection[str]) -> Buffer:
        (name, *aliases), field, path = argument.names, argument.field, argument.candidate.path
        if "bounds" in argument.marks and field and usage.variables:
            raise KernelError(f"the attribute 'bounds' has no effect on {name!r}, a slot", near=path[-1] + SLOT_SUFFIX)
        declared = self._interface.resources.get(usage.path, DeclaredResource(usage.kind))
        has_elements = usage.kind in (STORAGE, POINTER)
        elements = self._elements(usage, field, declared) if has_elements else None
        is_slot = field is not None and usage.kind != POINTER
        types, count = marks.buffer(argument.marks, None if is_slot else elements, self._dtype)
        texts = [count, *argument.marks.get("shape", [None])]
        names = {*constants, *(each.name for each in self.scalars)}
        count, shape = (text and qualified(str(text), path[:-1], names, self._scalar_names) for text in texts)
        if field is None and not usage.variables:  # it may belong to another entry point, with other scalars
            count, shape = None, shape if shape is not None and self._can_evaluate(shape) else None
        return Buffer(
            name,
            self._bind(usage),
            field.offset if field else None,
            usage.reads,
            usage.writes,
            types,
            count or None,
            usage.kind,
            argument.block,
            (*aliases, *usage.aliases),
            shape,
            elements,
            self._texture(usage, declared) if usage.variables and not has_elements else None,
            usage.writes and "overwrites" in argument.marks,
            is_differentiable=declared.is_differentiable,
            number=self._number_type(usage, field),
        )

    def _number_type(self, usage: Usage, field: Layout | None) -> str | None:
        """That of a field which may turn out to be an offset, and no address."""
        if field and any(self._pointers.get(each) is usage for each in self._addresses.doubtful):
            return "i64" if field.type == "i64" else "u64"
        return None

    def _can_evaluate(self, text: str) -> bool:
        integers = {name for each in self.scalars if each.type[0] != "f" for name in (each.name, *each.aliases)}
        try:
            return all(name in integers for name, _ in parse(text).names)
        except ExpressionError:
            return True  # so that it is reported

    def _elements(self, usage: Usage, field: Layout | None, declared: DeclaredResource) -> Layout | None:
        if field and usage.kind == POINTER:
            layouts = list(field.members)
        elif usage.variables:
            if declared.has_integer_columns:
                raise unbindable(usage.path, "Slang stores matrices of integers only by rows; mark them row_major")
            types = {self._module.pointee(each).words[0]: each for each in usage.variables}
            layouts = [annotated(self._elements_of(each), declared.elements) for each in types.values()]
            self._used_layouts += layouts
            if declared.elements is None and any("ByteAddressBuffer" in self._module.name(each) for each in types):
                return None  # that of a handle, which has no declaration
        else:
            return declared.elements and _with_numbers(declared.elements) if declared.is_typed else None
        if len(layouts) == 1 and declared.is_typed and usage not in self._groups:
            return self._table_or_numbers(usage, layouts[0])
        if any(map(self._is_table, layouts)):
            raise unbindable(usage.path, "it holds pointers that are followed, so it must be one buffer of one type")
        return _with_numbers(layouts[0]) if len(layouts) == 1 and declared.is_typed else None

    def _add_held_pointers(self, usages: list[Usage]) -> dict[Usage, Layout]:
        """One stands for all that a member holds, in any buffer. Gives each with what it points to."""
        for variable in (variable for usage in usages if usage.kind == STORAGE for variable in usage.variables):
            self._elements_of(variable)
        held, pointed = self._layouts.held, dict[Usage, Layout]()
        while len(pointed) < len(held):  # since what one points to may hold more
            key = list(held)[len(pointed)]
            self._pointers[key] = Usage(POINTER, ((key[1] >= 0 and self._module.name(*key)) or "a table's pointer",))
            pointed[self._pointers[key]] = self._layouts.pointed_to(held[key])
        return pointed

    def _target(self, usage: Usage, elements: Layout) -> Buffer:
        """One that is never followed takes any tensor, and still gets its address."""
        own = self._table_or_numbers(usage, elements) if usage.reads or usage.writes else None
        self._used_layouts += [own] if own else []
        return Buffer("", None, None, usage.reads or not usage.writes, usage.writes, (), None, POINTER, elements=own)

    def _is_table(self, layout: Layout) -> bool:
        is_followed = layout.target is not None and self._is_followed[layout.target]
        return is_followed or any(map(self._is_table, layout.members))

    def _table_or_numbers(self, usage: Usage, elements: Layout) -> Layout:
        """Pointers that the kernel never follows are numbers to the host."""
        if not (self._is_table(elements) and (usage.reads or usage.writes)):
            return _with_numbers(elements)
        if usage.writes or any(leaf.type in SMALL_FLOATS for _, leaf in elements.item().leaves()):
            why = (
                "it cannot be written; keep what changes" if usage.writes else "it cannot hold bf16 or fp8; keep those"
            )
            error = unbindable(usage.path, f"it holds pointers that are followed, so {why} behind one of them")
            raise DynamicSlotError(str(error), near=error.near)  # inlining may show that it is not written
        return elements

    def _texture(self, usage: Usage, declared: DeclaredResource) -> TextureUse:
        image = image_type(self._module, self._module.pointee(usage.variables[0]))
        texel, number = image.words[1], image.words[7]
        seen_as, stated = scalar_type(self._module, texel), SPIRV_FORMATS[number] if number < len(SPIRV_FORMATS) else ""
        counts = [len(declared.elements.item().offsets())] if declared.elements else []
        channels = min(counts + [FORMATS[each].channels for each in FORMATS.keys() & {stated}], default=0)
        samplers = dict.fromkeys(self._names[each] for each in usage.samplers)
        name = str(
            stated
            if stated in FORMATS
            else default_format(seen_as, 1 if usage.atomic or "64" in seen_as else channels or 4)
        )
        if usage.atomic and not stated:  # which SPIR-V requires, and Slang leaves out for floats
            set_image_formats(self._module, {self._bindings[usage]: name})
        kind = texture_kind(image)
        axes = len(KINDS.get(kind, "W"))
        return TextureUse(axes, seen_as, name, tuple(samplers), usage.atomic, kind, channels, usage.derives_level)

    def _samplers(self, found: list[_Argument]) -> Iterator[Sampler]:
        for each in found:
            (name, *aliases), offset = each.names, each.field.offset if each.field else None
            if each.usage and each.usage.kind == SAMPLER:
                binding = self._bind(each.usage)
                yield Sampler(name, binding, offset, each.block, binding is not None, (*aliases, *each.usage.aliases))
            elif each.usage and each.usage.kind == COMBINED:
                name, *aliases = (f"{alias}_{SAMPLER}" for alias in (*each.names, *each.usage.aliases))
                yield Sampler(name, self._bindings.get(each.usage), None, None, False, tuple(aliases))


def _with_numbers(layout: Layout) -> Layout:
    """In place of its pointers."""
    if layout.type == POINTER:
        return replace(layout, type="u64", members=(), target=None)
    return replace(layout, members=tuple(map(_with_numbers, layout.members)))
