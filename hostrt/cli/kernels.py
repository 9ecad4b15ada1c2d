"""`hostrt kernels` and `hostrt show`."""

import json
import textwrap
from argparse import Namespace

from hostrt.cli.options import Commands, add_command, add_registry_option, chosen_registry, narrowed
from hostrt.registry import Buffer, Constant, Kernel, Scalar, store
from hostrt.registry.expression import evaluate
from hostrt.tables import printable, table


def register(commands: Commands) -> None:
    listing = add_command(commands, "kernels", list_kernels)
    listing.add_argument("--domain", help="list only this domain")
    showing = add_command(commands, "show", show)
    showing.add_argument("name", metavar="NAME")
    showing.add_argument("--variant", help="show only this variant")
    showing.add_argument("--dtype", help="show only this dtype")
    for parser in (listing, showing):
        add_registry_option(parser)
        parser.add_argument("--json", action="store_true", help="print the records as a JSON list")


def list_kernels(options: Namespace) -> None:
    """List the kernels of a registry."""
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
    """Show a kernel's arguments, launch size and needs."""
    kernels = list(narrowed(chosen_registry(options), options))
    if options.json:
        print(json.dumps([store.describe(kernel) for kernel in kernels], indent=1))
    else:
        print("\n\n".join(map(_describe, kernels)))


def _describe(kernel: Kernel) -> str:
    facts = {
        "domain": kernel.domain,
        "status": kernel.status,
        "priority": kernel.priority,
        "layout": kernel.layout,
        "tune family": kernel.tune_family,
        "source": f"{kernel.source}, {kernel.entry_point}",
        "grid": kernel.grid or "none: pass the threads to dispatch",
        "workgroup": " x ".join(kernel.workgroup),
        "shared memory": f"{evaluate(kernel.shared_bytes, kernel.defaults)} bytes",
        "needs": ", ".join((*kernel.capabilities, *kernel.requires)) or "Vulkan 1.1",
    }
    rows = [(each.name, _access(each), "|".join(each.types) or "any", each.count or "") for each in kernel.buffers]
    rows += [
        (each.name, "scalar", each.type, _with_bounds([f"{len(each.offsets)} values"] * (len(each.offsets) > 1), each))
        for each in kernel.scalars
    ]
    rows += [
        (each.name, "constant", each.type, _with_bounds([f"default {each.default}"], each))
        for each in kernel.constants
        if each.id is not None
    ]
    lines = [printable(f"{name + ':':15}{value}") for name, value in facts.items() if value is not None]
    lines += ["", table(("argument", "kind", "type", "size"), rows)]
    return printable(kernel.label) + "\n" + textwrap.indent("\n".join(lines), "  ")


def _with_bounds(facts: list[str], argument: Scalar | Constant) -> str:
    return ", ".join([*facts, "from {} to {}".format(*argument.bounds)] if argument.bounds else facts)


def _access(buffer: Buffer) -> str:
    uses = ", ".join(["read"] * buffer.reads + ["written"] * buffer.writes)
    return "buffer, unused" if buffer.binding is None else f"buffer, {uses or 'length only'}"
