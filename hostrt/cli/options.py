"""Options that several commands share."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hostrt import backends
from hostrt.registry import Registry

if TYPE_CHECKING:
    Commands = _SubParsersAction[ArgumentParser]
else:
    Commands = _SubParsersAction


def add_command(commands: Commands, name: str, run: Callable[[Namespace], int | None]) -> ArgumentParser:
    """Add a command that `run`'s docstring describes."""
    parser = commands.add_parser(name, help=(run.__doc__ or "").partition("\n")[0], description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def add_device_options(parser: ArgumentParser) -> None:
    parser.add_argument("--backend", choices=backends.NAMES, help="default: HOSTRT_BACKEND, else kompute if installed")
    parser.add_argument("--device", help="an index or part of a name; default: HOSTRT_DEVICE, else the best")


def add_registry_option(parser: ArgumentParser) -> None:
    parser.add_argument("--registry", type=Path, metavar="DIR", help="default: the built-in kernels")


def chosen_registry(options: Namespace) -> Registry:
    return Registry.load(options.registry) if options.registry else Registry.builtin()


def add_source_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-I", "--include", action="append", default=[], type=Path, metavar="DIR", help="a folder to search for imports"
    )
    parser.add_argument(
        "-D", "--define", action="append", default=[], metavar="NAME[=VALUE]", help="a preprocessor macro"
    )


def chosen_defines(options: Namespace) -> dict[str, str]:
    return {name: value if sign else "1" for name, sign, value in (each.partition("=") for each in options.define)}
