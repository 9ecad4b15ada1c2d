"""Options that several commands share."""

import os
import re
from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias

from hostrt import backends
from hostrt.errors import ArgumentError
from hostrt.files import check_apart
from hostrt.registry import Registry
from hostrt.registry.catalog import BUILTIN_DIRECTORY
from hostrt.registry.store import INDEX_NAME

Commands: TypeAlias = "_SubParsersAction[ArgumentParser]"


def add_command(commands: Commands, name: str, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    """Add a command that `run`'s docstring describes."""
    parser = commands.add_parser(name, help=(run.__doc__ or "").partition("\n")[0], description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_device_options(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=backends.NAMES, help="default: HOSTRT_BACKEND, else kompute if installed")
    parser.add_argument("--device", help="an index or part of a name; default: HOSTRT_DEVICE, else the best")


def add_registry_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--registry", type=Path, metavar="DIR", help="what `hostrt compile` wrote; default: the built-in kernels"
    )


def chosen_registry(options: Namespace) -> Registry:
    return Registry.load(options.registry) if options.registry else Registry.builtin()


def narrowed(registry: Registry, options: Namespace) -> Registry:
    """The kernels that the name, `--variant` and `--dtype` leave."""
    picked = registry.find(options.name, options.variant, options.dtype)
    return Registry(
        kernel
        for kernel in registry.variants(options.name)
        if options.variant in (None, kernel.variant) and (options.dtype is None or kernel.dtype == picked.dtype)
    )


def add_source_options(parser: ArgumentParser) -> None:
    repeatable = partial(parser.add_argument, action="append", default=[])
    repeatable("-I", "--include", type=Path, metavar="DIR", help="a folder to search for imports; repeatable")
    repeatable(
        "-D", "--define", metavar="NAME[=VALUE]", help="a macro, 1 by default, which may have parameters; repeatable"
    )
    repeatable("--flags", metavar="FLAGS", help='for Slang, as in --flags="-O3 -fp-mode precise"; repeatable')
    repeatable(
        "--conformance",
        metavar="INTERFACE=TYPE,...",
        help="the types that an interface's values may have at run time, numbered from 0; repeatable",
    )


def source_options(options: Namespace) -> dict[str, object]:
    """As `hostrt.compile` takes them."""
    defines = {name: value if sign else "1" for name, sign, value in (each.partition("=") for each in options.define)}
    conformances: dict[str, list[str]] = {}
    for interface, _, types in (each.partition("=") for each in options.conformance):
        # A comma between angle brackets is part of a generic type.
        names = (each.strip() for each in re.findall(r"(?:[^,<]|<(?:[^<>]|<[^<>]*>)*>)+", types))
        conformances.setdefault(interface.strip(), []).extend(names)
        if not types:
            raise ArgumentError(f"--conformance takes INTERFACE=TYPE,..., as in IStep=Twice,Negate, got {interface!r}")
    flags = " ".join(options.flags)
    return {"include": options.include, "defines": defines, "flags": flags, "conformances": conformances}


def registry_files(folder: Path) -> list[Path]:
    """Those that loading a registry reads, and that building one there may replace or remove."""
    return [folder / INDEX_NAME, *folder.glob(f"*.{'[0-9a-f]' * 16}.spv")]


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or that would change an input."""
    for output in outputs:
        if output.exists() and not output.is_file():
            raise ArgumentError(f"the output must be a regular file, but {output} is not")
        folder = Path(os.path.realpath(output)).parent if output.is_symlink() else output.parent
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ArgumentError(f"cannot write {output}: the folder {folder} is missing or read-only")
    check_apart(outputs, [*inputs, *registry_files(BUILTIN_DIRECTORY)])
