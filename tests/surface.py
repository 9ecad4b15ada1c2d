"""hostrt's public surface as plain data. Run as a script, it prints that of whichever hostrt is on the path."""

import argparse
import importlib
import inspect
import json
from contextlib import suppress
from unittest import mock

import hostrt
from hostrt import cli

MODULES = ("", ".nn", ".vq", ".testing", ".torch", ".torch.functional", ".errors", ".testing.plugin")


def parameters(function):
    """Each parameter's name, kind and default."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, None if each.default is each.empty else repr(each.default)] for each in found]


def is_ours(value):
    return (getattr(getattr(value, "fget", value), "__module__", None) or "").startswith("hostrt")


def names(is_member=is_ours):
    """The parameters of each public name, or None if it is not called."""
    found = {}
    for module in (importlib.import_module(f"hostrt{suffix}") for suffix in MODULES):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for name in (each for each in getattr(module, "__all__", own) if each[0] != "_"):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = (
                parameters(value) if module is not hostrt or name not in ("Graph", "Profile", "Tensor") else None
            )
            for member, inner in inspect.getmembers(value, is_member) if inspect.isclass(value) else ():
                if member[0] != "_":
                    found[f"{path}.{member}"] = parameters(inner)
    return found


def flags():
    """Each command's options, and its positional arguments."""
    parsers, found = [], {}

    def note(parser, *_):
        parsers.append(parser)
        raise SystemExit

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", note), suppress(SystemExit):
        cli.main([])
    for parser in parsers:
        found[parser.prog] = [name for action in parser._actions for name in action.option_strings or [action.dest]]
        for action in parser._actions:
            parsers += action.choices.values() if isinstance(action, argparse._SubParsersAction) else ()
    return found


def kernels():
    """The arguments of each stable kernel."""
    return {
        kernel.label: [each.name for each in (*kernel.buffers, *kernel.scalars, *kernel.constants)]
        for kernel in hostrt.Registry.builtin()
        if kernel.status == "stable"
    }


if __name__ == "__main__":
    sections = []
    for part in (names, flags, kernels):
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part().items())
        sections.append(f'"{part.__name__}": {{\n{lines}\n}}')
    print("{" + ",\n".join(sections) + "}")
