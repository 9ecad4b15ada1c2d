"""The Slang around a differentiable entry point that makes it a backward kernel, and the record of that."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hostrt.compiler.gradients.source import Source
from hostrt.compiler.gradients.stores import may_store_twice
from hostrt.compiler.problem import KernelError
from hostrt.errors import CompileError
from hostrt.registry.gradients import (
    CLEARS,
    COPIES,
    GRADIENT,
    KEEPS,
    KEPT,
    SUMS,
    WANTED,
    bytes_per_sum,
)
from hostrt.registry.kernel import Buffer, Kernel
from hostrt.registry.layout import BASE_STRUCT, Layout
from hostrt.registry.needs import MAXIMAL_RECONVERGENCE

Json = dict[str, Any]

ENTRY_POINT, MODULE = "hostrt_derived", "gradients.slang"
# In order of preference, with the macros of the module.
VARIANTS = {"float_atomics": "#define hostrt_float_atomics\n", "portable": ""}
_VALUES = "hostrt_values_"
_HALF, _FLOAT, _DOUBLE = 7, 8, 9  # as Slang numbers them
# Where Slang fails with no useful word: a piece of its message, a pattern for the cause in the source, and what to say.
_LIMITS = (
    (
        "Unhandled global inst",
        r"\bdo\b|\bfor\s*\((?!\s*\w+\s+\w+\s*=)",
        "a `do` or `for` loop whose counter is declared outside it and does not start at a constant; "
        "write a `while` loop",
    ),
    (
        "crashed",
        r"[;{}:](?![^;{}:]*\b(?:break|continue|return)\b)[^;{}:]*;[\s}]*\b(?:case|default)\b",
        "a `switch` in which a case runs on into the next; end each with `break`",
    ),
)


@dataclass
class _Differentiable:
    """A DiffBuffer or an RWDiffBuffer that the forward kernel has."""

    buffer: Buffer
    number: int
    element: str
    numbers: list[tuple[str, int]]  # those with a gradient: the path to each from an element, and its offset
    is_output: bool
    is_cleared: bool  # whether each element's gradient must be zeroed once it is taken


class Derivation:
    """Raises KernelError or CompileError where a gradient would be wrong."""

    def __init__(
        self,
        forward: Kernel,
        texts: Mapping[Path, str],
        reflection: Json,
        entry: Json,
        describe: Callable[[str], Json],
        function: str,
    ) -> None:
        """`entry` is an entry point's reflection, with its "call" and "signature".

        `function` is the one that is differentiated, and `describe` gives a type by its name.
        """
        self._forward, self._entry, self._texts, self._source = forward, entry, texts, Source(texts)
        self._parameters = list(zip(entry.get("parameters", ()), entry["signature"]["parameters"], strict=True))
        types = self._source.global_types() | {own["name"]: own["type"]["name"] for _, own in self._parameters}
        self._function, self._buffers = function, dict[str, _Differentiable]()
        for each in (*reflection.get("parameters", ()), *entry.get("parameters", ())):
            name, buffer = each["name"], forward.arguments.get(each["name"])
            is_declared = "isDifferentiable" in each["type"] and "DiffBuffer" in types.get(name, "")
            if not is_declared and "isDifferentiable" in str(each["type"]):
                raise KernelError(
                    f"a differentiable buffer must be a global or a parameter of its own, so declare {name!r} as "
                    "`DiffBuffer<T> name` or `RWDiffBuffer<T> name`, with no macro, array or struct",
                    near=name,
                )
            if is_declared and isinstance(buffer, Buffer) and buffer.required and buffer.elements:
                element = types[name].partition("<")[2].rpartition(">")[0].strip()
                numbers = list(_numbers(name, describe(element), buffer.elements.item(), "", 0))
                is_output = types[name].startswith("RW")
                is_cleared = buffer.writes and may_store_twice(forward.spirv, buffer.binding)
                self._buffers[name] = _Differentiable(
                    buffer, len(self._buffers), element, numbers, is_output, is_cleared
                )
        for buffer in forward.buffers:
            own = self._buffers.get(buffer.name)
            if buffer.reads and (buffer.writes or (own and own.is_output)) and "hostrt_" not in buffer.name:
                raise self._source.reading(
                    function,
                    buffer.name,
                    f"a differentiable kernel cannot read its output {buffer.name!r}, since the backward kernel does "
                    "not write it; keep the value in a variable",
                )
        self._source.check_calls(function)

    @property
    def has_gradients(self) -> bool:
        return {each.is_output for each in self._buffers.values()} == {False, True}

    @property
    def macros(self) -> str:
        """For the module."""
        stores_once = not any(each.is_cleared for each in self._buffers.values())
        return "#define hostrt_backward\n" + "#define hostrt_stores_once\n" * stores_once

    def placed(self, error: CompileError) -> Exception:
        """Slang's error about the backward kernel. One that is not at a line of the user's is about the entry point."""
        errors = re.findall(r"^(.*?):(\d+)(?::\d+)?: (?:\w+ )?error(?:\[\w+\])?: (.*)", str(error), re.MULTILINE)
        for path, line, cause in errors[:1]:
            if 1 < int(line) <= len(self._texts.get(Path(path), "").splitlines()):
                return CompileError(f"{path}:{line}: error: in the backward kernel: {cause}")
        for sign, pattern, cause in _LIMITS:
            if sign in str(error) and (place := self._source.place_of(self._function, pattern)):
                return CompileError(f"{place}: error: Slang cannot differentiate {cause}")
        return KernelError(f"Slang cannot derive the backward kernel: {errors[0][2] if errors else error}")

    def texts(self) -> dict[Path, str]:
        """The user's files. The first is the one that is compiled."""
        texts = self._source.for_backward({name: each.number for name, each in self._buffers.items()})
        # As a part of hostrt's module, a fault in it is reported with the user's last line before it.
        texts[next(iter(texts))] += "\n".join([f'\n\n#line 1 "{MODULE}"', *self._accessors(), *self._entry_point()])
        return texts

    def record(self, kernel: Kernel, variant: str, forward: Kernel | None = None) -> Kernel:
        """The lowered backward kernel, with the names and attributes of the forward one."""
        forward, buffers = forward or self._forward, dict[str, Buffer]()
        for each in kernel.buffers:
            name = each.name.removeprefix(_VALUES)
            model = forward.arguments.get(name)
            if isinstance(model, Buffer) and (name == each.name or name in self._buffers) and "hostrt_" not in name:
                if name in self._buffers and self._buffers[name].is_output:
                    each, name = replace(each, writes=self._buffers[name].is_cleared), name + GRADIENT
                elif model.writes or (name in buffers and not each.required):
                    continue
                each = replace(each, name=name, types=model.types, count=model.count, shape=model.shape)
                each = replace(each, elements=model.elements, aliases=model.aliases * (name == model.name))
            each = replace(each, types=("f32",), count="0", elements=None) if name.startswith(SUMS) else each
            buffers.pop(each.name, None)  # a backward kernel by hand may have the name, and order gives the bindings
            buffers[each.name] = each
        scalars = [
            replace(each, bounds=model.bounds, required=each.required or model.name in forward.sizing_names)
            if (model := next((own for own in forward.scalars if own.name == each.name), None))
            else each
            for each in kernel.scalars
            if "hostrt_number" not in each.name
        ]
        constants = [replace(each, default=forward.defaults.get(each.name, each.default)) for each in kernel.constants]
        attributes = ("domain", "dtype", "status", "layout", "entry_point", "grid", "work")
        return replace(
            kernel,
            **{name: getattr(forward, name) for name in attributes},
            name=f"{forward.name}.backward",
            variant=variant,
            # Threads add up their terms wherever the user's code has led them.
            requires=forward.requires + (MAXIMAL_RECONVERGENCE,) * (variant == "float_atomics"),
            buffers=tuple(buffers.values()),
            scalars=tuple(scalars),
            constants=tuple(constants),
            listed=kernel.listed and forward.listed and self.record(kernel.listed, variant, forward.listed),
        )

    def _accessors(self) -> Iterator[str]:
        loads, additions, takings, sizes = list[str](), list[str](), list[str](), list[str]()
        yield f"import gradients; [SpecializationConstant] const bool {CLEARS} = false;"
        for name, each in self._buffers.items():
            own, values = f"hostrt_Element_{name}", f"{_VALUES}{name}"
            yield f"typealias {own} = {each.element};"
            yield f"{'RW' * each.is_output}StructuredBuffer<{own}> {values};"
            test = f"if (Element is {own}) if (buffer == {each.number})"
            sizes.append(f"if (buffer == {each.number}) {values}.GetDimensions(found.x, found.y);")
            if each.is_output:
                copies = "".join(f"term{path} = value{path}; " for path, _ in each.numbers)
                # A thread's last store is the first to be undone, and is the only one that the output holds.
                clears = "".join(f"{values}[index]{path} = 0; " for path, _ in each.numbers)
                clears = clears if each.is_cleared else f"if ({CLEARS} && may_clear) {{ {clears}}} "
                takings.append(self._source.line_directive(self._function, name))  # for a report of a race
                takings.append(
                    f"{test} {{ let value = {values}[index]; var term = {own}.dzero(); {copies}{clears}"
                    "return reinterpret<Element.Differential>(term); }"
                )
                continue
            assert each.buffer.elements
            unit = bytes_per_sum(each.buffer.elements)
            yield f"hostrt_Sums {SUMS}{name}; static uint hostrt_start_{name};"
            yield f"[SpecializationConstant] const bool {WANTED}{name} = true;"
            loads.append(f"{test} return reinterpret<Element>({values}[index]);")
            yield f"[SpecializationConstant] const uint {KEPT}{name} = 0;"
            yield f"static hostrt_Kept hostrt_kept_{name};"
            stride = each.buffer.elements.strides[0] // unit
            terms = [(f"index * {stride} + {at // unit}", f"own{path}") for path, at in each.numbers]
            additions += [
                f"{test} if ({WANTED}{name}) {{ let own = reinterpret<{own}.Differential>(term);",
                f"if ({KEPT}{name} != 0) {{",
                *(f"hostrt_keep(hostrt_kept_{name}, {word}, {term});" for word, term in terms),
                "} else { bool is_shared = hostrt_is_shared(index);",
                *(
                    f"hostrt_add({SUMS}{name}, hostrt_start_{name} + {word}, {term}, is_shared);"
                    for word, term in terms
                ),
                "} }",
            ]
        generic = "<Element : IDifferentiable>(uint buffer, uint index"
        takings.append(f'#line 1 "{MODULE}"')
        yield "export struct hostrt_Buffers : hostrt_IBuffers {"
        yield from (f"static Element load{generic}) {{", *loads, "Element none; return none; }")
        yield from (f"static void add_gradient{generic}, Element.Differential term) {{", *additions, "}")
        yield f"static Element.Differential take_gradient{generic}, bool may_clear) {{"
        yield from (*takings, "return Element.dzero(); }")
        yield from ("static uint2 dimensions(uint buffer) { uint2 found = 0;", *sizes, "return found; }", "}")

    def _entry_point(self) -> Iterator[str]:
        declared, statements, passed = ["uint3 hostrt_group : SV_GroupID"], list[str](), list[str]()
        declared.append("uint hostrt_rank : SV_GroupIndex")
        threads, endings = " * ".join(f"({each})" for each in self._forward.workgroup), list[str]()
        is_derived = "differentiable" in self._entry["signature"]["modifiers"]
        for node, parameter in self._parameters:
            name, own = parameter["name"], parameter["type"]
            if "isDifferentiable" in node["type"]:
                number = self._buffers[name].number if name in self._buffers else len(self._buffers)
                passed.append(f"{own['name']}({number})")
                continue
            semantic = f" : {node['semanticName']}" if "semanticName" in node else ""
            declared.append(f"{'uniform ' * ('semanticName' not in str(node))}{own['name']} {name}{semantic}")
            if is_derived and "no_diff" not in parameter["modifiers"]:
                statements.append(f"var hostrt_pair_{name} = diffPair({name});")
                name = f"hostrt_pair_{name}"
            passed.append(name)
        for name in (name for name, each in self._buffers.items() if not each.is_output):
            declared.append(f"uniform uint2 {COPIES}{name}")
            copy = f"(hostrt_group.x + 17 * hostrt_group.y + 89 * hostrt_group.z & {COPIES}{name}.x - 1)"
            statements.append(f"hostrt_start_{name} = {copy} * {COPIES}{name}.y;")
            statements.append(f"hostrt_kept_{name} = {{}};")
            kept = f"{SUMS}{name}, hostrt_start_{name}, hostrt_kept_{name}, {KEPT}{name}"
            endings.append(f"hostrt_add_kept<hostrt_Tile>({kept}, hostrt_rank, {threads});")
        yield f"[SpecializationConstant] const uint {KEEPS} = 0;"
        yield f"groupshared float hostrt_tile[1 + {KEEPS} * hostrt_ROW * {threads}];"
        yield "struct hostrt_Tile : hostrt_ITile { static float load(uint at) { return hostrt_tile[at]; }"
        yield "static void store(uint at, float value) { hostrt_tile[at] = value; } }"
        call = f"bwd_diff(::{self._entry['call']})" if is_derived else self._entry["call"]
        yield f'[shader("compute")] [numthreads({", ".join(self._forward.workgroup)})]'
        yield f"void {ENTRY_POINT}({', '.join(declared)}) {{"
        yield from (*statements, f"{call}({', '.join(passed)});", *endings, "}")


def _numbers(name: str, own: Json, layout: Layout, path: str, start: int) -> Iterator[tuple[str, int]]:
    """Those of a type that have gradients. Only the forward kernel's `layout` knows where they lie."""
    while "element" in own:
        own = own["element"]
    if own.get("scalar") == _DOUBLE:
        raise KernelError(f"{name!r} holds doubles, and its gradients are summed as floats; use float", near=name)
    members = {each.name: each for each in layout.members}
    for index, offset in zip(itertools.product(*map(range, layout.shape)), layout.offsets(), strict=True):
        inner = path + "".join(f"[{at}]" for at in index)
        if own.get("scalar") in (_HALF, _FLOAT):
            yield inner, start + offset
        for field in own["fields"] if own.get("is_differentiable") else ():
            if "no_diff" not in field["modifiers"] and field["name"] in members:
                step = "" if field["name"] == BASE_STRUCT else f".{field['name']}"
                yield from _numbers(name, field["type"], members[field["name"]], inner + step, start + offset)
