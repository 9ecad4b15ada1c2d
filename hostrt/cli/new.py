"""`hostrt new`."""

import importlib.util
import re
import shlex
from argparse import Namespace
from pathlib import Path
from string import Template

from hostrt.cli.options import Commands, add_command
from hostrt.compiler import SHADER_DIRECTORY
from hostrt.errors import ArgumentError
from hostrt.files import write_atomically

_STARTER = Path(__file__).with_name("starter")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")


def register(commands: Commands) -> None:
    parser = add_command(commands, "new", run)
    parser.add_argument("name", metavar="NAME", help="the kernel's name, such as softmax")
    parser.add_argument("-o", "--output", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    parser.add_argument("--differentiable", action="store_true", help="with gradients, and a test of them")


def run(options: Namespace) -> None:
    """Write a starter kernel, NAME.slang, and its test, test_NAME.py. It never overwrites a file."""
    name = options.name
    if not _NAME.fullmatch(name):
        raise ArgumentError(f"new: NAME must be a letter and up to 99 letters, digits or underscores, got {name!r}")
    if (SHADER_DIRECTORY / "core" / f"{name.lower()}.slang").exists():
        raise ArgumentError(f"new: NAME must not be {name!r}, which would hide hostrt's own module of that name")
    kernel, test = options.output / f"{name}.slang", options.output / f"test_{name}.py"
    for path in (kernel, test):
        if path.exists() or path.is_symlink():
            raise ArgumentError(f"new: {path} already exists, so nothing was written")
    options.output.mkdir(parents=True, exist_ok=True)
    prefix = "differentiable_" * options.differentiable
    for path, template in ((kernel, f"{prefix}kernel.slang.in"), (test, f"{prefix}test.py.in")):
        write_atomically(path, Template((_STARTER / template).read_text()).substitute(name=name).encode())
    print(f"wrote {kernel} and {test}; run the test with: python -m pytest {shlex.quote(str(test))}")
    if not importlib.util.find_spec("pytest"):
        print("pytest is not installed, so first run: python -m pip install pytest")
