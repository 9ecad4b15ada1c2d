"""Compile Slang kernels to SPIR-V, and run them by name on any Vulkan device."""

import importlib
import os
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType

from hostrt.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    DeviceLostError,
    Error,
    KernelNotFoundError,
    OutOfBoundsError,
    OutOfMemoryError,
    RegistryError,
)
from hostrt.registry import Kernel, Registry
from hostrt.runtime import Device, Graph, Profile, Tensor, default_device

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "CompileError",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "Graph",
    "Kernel",
    "KernelNotFoundError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Profile",
    "Registry",
    "RegistryError",
    "Tensor",
    "compile",
    "default_device",
]


def compile(
    source: str | os.PathLike[str],
    *,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
) -> Registry:
    """Compile a Slang file, or a folder of them. The result is cached on disk, by content.

    `include` lists folders to search for imports, and `defines` gives preprocessor macros.
    """
    from hostrt.compiler import compile_cached

    try:
        build = compile_cached(source, [include] if isinstance(include, str | os.PathLike) else include, defines)
    except CompileError as error:  # the fault is in the shader, so the compiler's own frames are only noise
        raise error.with_traceback(None) from None
    for warning in build.warnings:
        warnings.warn(warning, stacklevel=2)
    return build.registry


def __getattr__(name: str) -> ModuleType:
    if name in ("nn", "vq"):
        return importlib.import_module(f"hostrt.{name}")
    raise AttributeError(f"module 'hostrt' has no attribute {name!r}")
