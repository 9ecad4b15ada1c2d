"""Kernel records for tests that need no compiler."""

from dataclasses import replace

from hostrt.registry import Registry, store


def kernel_like(original="fill_words", /, **changes):
    """A built-in kernel's record, with some fields changed."""
    return replace(Registry.builtin().find(original), **changes)


def save(folder, kernels):
    store.write(folder, store.Contents(kernels, {}))
    return folder
