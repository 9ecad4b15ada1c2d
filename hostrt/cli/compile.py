"""`hostrt compile`."""

import sys
from argparse import Namespace
from pathlib import Path

from hostrt.cli.options import Commands, add_command, add_source_options, chosen_defines
from hostrt.registry.catalog import BUILTIN_DIRECTORY


def register(commands: Commands) -> None:
    parser = add_command(commands, "compile", run)
    parser.add_argument(
        "source", type=Path, metavar="SRC", nargs="?", help="a .slang file or a folder; default: the built-in shaders"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="default: build, or for the built-in shaders their own registry",
    )
    add_source_options(parser)


def run(options: Namespace) -> None:
    """Compile Slang kernels to SPIR-V and a registry.json."""
    from hostrt.compiler import SHADER_DIRECTORY, build

    output = options.output or (Path("build") if options.source else BUILTIN_DIRECTORY)
    result = build(options.source or SHADER_DIRECTORY, output, options.include, chosen_defines(options))
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    work = f"files compiled: {len(result.compiled)}" if result.compiled else "up to date"
    print(f"{len(result.registry)} kernel{'s' * (len(result.registry) != 1)} in {output} ({work})")
