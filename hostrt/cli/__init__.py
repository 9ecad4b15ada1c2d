"""The `hostrt` command. Each module adds its subcommands with a `register` function."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

import hostrt

_MODULES = ("new", "compile", "run", "tune", "kernels", "check", "bench", "demo", "vq", "doctor", "setup")
_SHARING = {"show": "kernels"}  # commands that are in another's module
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    parser = argparse.ArgumentParser(prog="hostrt", description=hostrt.__doc__)
    parser.add_argument("--version", action="version", version=f"hostrt {hostrt.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else ""
    # A command loads only its own module, and so only what it needs.
    for name in [name for name in _MODULES if name == _SHARING.get(command, command)] or _MODULES:
        importlib.import_module(f"hostrt.cli.{name}").register(commands)
    options, rest = parser.parse_known_args(arguments or ["--help"])
    # argparse takes a list of positional arguments only up to the next option.
    if "assignments" in options and not any(word.startswith("-") for word in rest):
        options.assignments = [*options.assignments, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = int(options.run(options) or 0)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except hostrt.CompileError as error:  # it starts with the file and line, as editors expect
        print(error, file=sys.stderr)
        return 1
    except (hostrt.Error, OSError) as error:
        print(f"hostrt: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
