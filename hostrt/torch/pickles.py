"""Pickles name only `hostrt.torch`, so that its files can move. Those of version 0.1 name the files."""

import sys
from types import ModuleType

import torch

# The modules that those pickles name, and how the names of what each of them had begin.
_OLD_MODULES = {
    "functional": ("adaptive_", "avg_", "lp_", "max_"),
    "kernels": ("operator",),
    "modules": ("Adaptive", "Avg", "LP", "Max"),
    "plain": ("PlainQuantizer", "Quantized"),
    "quantize": ("ResidualVQ", "VectorQuantize"),
}


def publish(package: ModuleType) -> None:
    """Make the package the home of its public names, and let the old modules lead to them."""
    for stem, beginnings in _OLD_MODULES.items():
        path = f"{package.__name__}.{stem}"
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(package).setdefault(stem, module)
        for name in (each for each in package.__all__ if each.startswith(beginnings)):
            setattr(module, name, member := getattr(package, name))
            member.__module__ = package.__name__
            if isinstance(member, type):  # a caller who allows the class for `weights_only` allows only its new name
                torch.serialization.add_safe_globals([(member, f"{path}.{name}")])
