"""`hostrt kernels` and `hostrt show`."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Iterator

from hostrt.cli.options import Commands, add_command, add_registry_option, chosen_registry, narrowed
from hostrt.registry import Buffer, Constant, Kernel, Scalar, store
from hostrt.registry.expression import evaluate
from hostrt.registry.kernel import POINTER
from hostrt.registry.layout import STRUCT, Layout
from hostrt.runtime.binding.names import field_name
from hostrt.tables import printable, table
from hostrt.texture_formats import kind_text


def register(commands: Commands) -> None:
    listing = add_command(commands, "kernels", list_kernels)
    listing.add_argument("--domain", help="list only this domain")
    showing = add_command(commands, "show", show)
    showing.add_argument("name", metavar="NAME", help="the kernel's name")
    showing.add_argument("--variant", help="show only this variant")
    showing.add_argument("--dtype", help="show only this dtype")
    for parser in (listing, showing):
        add_registry_option(parser)
        parser.add_argument("--json", action="store_true", help="print the records as a JSON list")


def list_kernels(options: Namespace) -> None:
    """List the kernels of a registry, with their domain, variant, dtype, status and source."""
    registry = chosen_registry(options)
    kernels = [kernel for kernel in registry if options.domain in (None, kernel.domain)]
    if options.json:
        print(json.dumps([store.describe(kernel) for kernel in kernels], indent=1))
    elif kernels:
        rows = [(k.name, k.domain, k.variant, k.dtype, k.status, k.source) for k in kernels]
        print(table(("name", "domain", "variant", "dtype", "status", "source"), rows))
    else:
        domains = ", ".join(sorted({kernel.domain for kernel in registry}))
        print(printable(f"no kernel has the domain {options.domain!r}; there are {domains}"))


def show(options: Namespace) -> None:
    """Show a kernel's arguments, the layouts of its buffers, its launch size and its needs."""
    kernels = list(narrowed(chosen_registry(options), options))
    if options.json:
        print(json.dumps([store.describe(kernel) for kernel in kernels], indent=1))
    else:
        print("\n\n".join(map(_describe, kernels)))


def _newer_spirv(kernel: Kernel) -> list[str]:
    return ["SPIR-V {}.{}".format(*kernel.spirv_version)] * (kernel.spirv_version > (1, 3))


def _describe(kernel: Kernel) -> str:
    facts = {
        "domain": kernel.domain,
        "status": kernel.status,
        "priority": kernel.priority,
        "layout": kernel.layout,
        "tune family": kernel.tune_family,
        "source": f"{kernel.source}, {kernel.entry_point}",
        "grid": kernel.grid or "none: pass the threads to dispatch",
        "backward": ", ".join(each.variant for each in kernel.backward_kernels) or None,
        "workgroup": " x ".join(kernel.workgroup),
        "shared memory": f"{evaluate(kernel.shared_bytes, kernel.defaults)} bytes",
        "needs": ", ".join((*_newer_spirv(kernel), *kernel.capabilities, *kernel.requires)) or "Vulkan 1.1",
    }
    lists = {each.name: "list, each a " for each in kernel.lists}
    rows = [(each.name, lists.get(each.name, "") + _access(each), _type(each), _size(each)) for each in kernel.buffers]
    rows += [
        (each.name, lists.get(each.name, "") + "sampler" + ", optional" * (not each.required), "", "")
        for each in kernel.samplers
    ]
    for each in kernel.scalars:
        kind, count = "scalar" + ", optional" * (not each.required), len(each.offsets)
        size = [f"{count // each.columns} x {each.columns}"] if each.columns else [f"{count} values"] * (count > 1)
        bits = [
            (field_name(each.name, bit), kind, "i" if bit.signed else "u", f"{bit.width} bits") for bit in each.bits
        ]
        rows += bits or [(each.name, kind, each.type, _with_bounds(size, each))]
    rows += [
        (each.name, "constant", each.type, _with_bounds([f"default {each.default}", *_tuned(each)], each))
        for each in kernel.constants
        if each.id is not None
    ]
    lines = [printable(f"{name + ':':15}{value}") for name, value in facts.items() if value is not None]
    lines += ["", table(("argument", "kind", "type", "size"), rows)]
    for name, elements in ((each.name, each.elements) for each in kernel.buffers if each.elements):
        if elements.type == STRUCT or elements.strides[0] > elements.item_bytes:
            lines += ["", printable(f"each element of {name} has {elements.strides[0]} bytes:")]
            lines.append(table(("offset", "member", "type", "strides"), list(_members(elements.item()))))
    return printable(kernel.label) + "\n" + textwrap.indent("\n".join(lines), "  ")


def _with_bounds(facts: list[str], argument: Scalar | Constant) -> str:
    return ", ".join([*facts, "from {} to {}".format(*argument.bounds)] if argument.bounds else facts)


def _tuned(constant: Constant) -> list[str]:
    return [f"tuned among {' '.join(map(str, constant.tune))}"] * bool(constant.tune)


def _access(buffer: Buffer) -> str:
    uses = ", ".join(["read"] * buffer.reads + ["overwritten" if buffer.overwrites else "written"] * buffer.writes)
    uses += ", differentiable" * (buffer.is_differentiable and bool(uses))
    kind = "texture" if buffer.is_texture else "pointer" if buffer.kind == POINTER else "buffer"
    return f"{kind}, {uses or 'length only'}" if buffer.required else f"{kind}, unused"


def _type(buffer: Buffer) -> str:
    if buffer.texture:
        return f"{'texels' if buffer.texels else kind_text(buffer.texture.kind)}, seen as {buffer.texture.seen_as}"
    if buffer.elements and (buffer.elements.shape[1:] or not buffer.types):
        return _with_axes(buffer.elements.item())
    return "|".join(buffer.types) or "any"


def _size(buffer: Buffer) -> str:
    return ", at least ".join(filter(None, [f"({buffer.shape})" * (buffer.shape is not None), buffer.count]))


def _with_axes(layout: Layout) -> str:
    return layout.type + "".join(f"[{length or ''}]" for length in layout.shape)


def _members(layout: Layout, name: str = "", start: int = 0) -> Iterator[tuple[int, str, str, str]]:
    """Those of an array of structs are shown for its first item."""
    offset = start + layout.offset
    for bit in layout.bits:
        yield offset, name.rpartition("$")[0] + bit.name, f"bits {bit.shift} to {bit.shift + bit.width - 1}", ""
    if not layout.bits and (layout.type != STRUCT or layout.shape):
        yield offset, name, _with_axes(layout), ", ".join(map(str, layout.strides))
    for member in layout.members:
        yield from _members(member, f"{name}{'[0]' * len(layout.shape)}.{member.name}".lstrip("."), offset)
