"""`hostrt compile`."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from hostrt.cli.options import Commands, add_command, add_source_options, registry_files, source_options
from hostrt.compiler import SHADER_DIRECTORY, Build, SourceTree, build
from hostrt.compiler.depfile import depfile
from hostrt.compiler.header import c_header
from hostrt.compiler.sources import LANGUAGES
from hostrt.compiler.watch import watch
from hostrt.errors import ArgumentError, CompileError
from hostrt.files import check_apart, write_atomically
from hostrt.registry.catalog import BUILTIN_DIRECTORY
from hostrt.registry.store import INDEX_NAME


def register(commands: Commands) -> None:
    parser = add_command(commands, "compile", run)
    parser.add_argument(
        "source", type=Path, metavar="SRC", nargs="?", help="a source file or a folder; default: the built-in shaders"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="default: build, or for the built-in shaders their own registry",
    )
    add_source_options(parser)
    parser.add_argument("--header", type=Path, metavar="FILE", help="also write the kernels as a C header")
    parser.add_argument(
        "--depfile",
        type=Path,
        metavar="FILE",
        help="list the sources, imports and source folders of the header, or else of registry.json, for Make or Ninja",
    )
    parser.add_argument("--watch", action="store_true", help="compile again after each change, until interrupted")


def run(options: Namespace) -> None:
    """Compile a file or a folder of kernels to SPIR-V and a registry.json.

    After an error, the last good registry stays as it was. help(hostrt.compile) in Python has more on the options.
    """
    source = options.source or SHADER_DIRECTORY
    output = options.output or (Path("build") if options.source else BUILTIN_DIRECTORY)
    extras = [path for path in (options.header, options.depfile) if path]
    if any(path.resolve().suffix.lower() in (".slang", *LANGUAGES) or path.is_dir() for path in extras):
        raise ArgumentError("compile: --header and --depfile must be files of their own, and not Slang sources")
    compile_once = partial(_compile, source, output, options)
    if not options.watch:
        compile_once()
    elif not source.exists():
        raise CompileError(f"{source}: no such file or folder")
    else:
        for outcome in watch(compile_once, source, options.include):
            if isinstance(outcome, CompileError):
                print(outcome, file=sys.stderr, flush=True)
            print(f"watching {source} for changes; Ctrl-C stops", flush=True)


def _compile(source: Path, output: Path, options: Namespace) -> Build:
    def check_inputs(inputs: list[Path]) -> None:
        check_apart([*registry_files(output), *filter(None, (options.header, options.depfile))], inputs)

    check_inputs([source] if source.is_file() else [])
    result = build(SourceTree(source, **source_options(options)), output, check_inputs)
    if options.header:
        _update(options.header, c_header(result.registry).encode())
    if options.depfile:
        target = options.header or output / INDEX_NAME
        _update(options.depfile, depfile(target, source, result.dependencies))
        target.touch()  # or a change that left it the same would have Make build it for ever
    for warning in result.warnings:
        print(warning, file=sys.stderr)
    work = f"files compiled: {len(result.compiled)}" if result.compiled else "up to date"
    print(f"{len(result.registry)} kernel{'s' * (len(result.registry) != 1)} in {output} ({work})")
    return result


def _update(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
