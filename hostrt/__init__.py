"""Compile Slang kernels to SPIR-V, and run them by name on any Vulkan device."""

import importlib
import os
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType

from hostrt import ops
from hostrt.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    DeviceLostError,
    Error,
    KernelAssertionError,
    KernelFaultError,
    KernelNotFoundError,
    OutOfBoundsError,
    OutOfMemoryError,
    RaceError,
    RegistryError,
)
from hostrt.functions import Function
from hostrt.operators import operator
from hostrt.registry import Kernel, Registry
from hostrt.runtime import Device, Graph, Profile, Sampler, Tensor, Texture, Variable, default_device
from hostrt.runtime.binding.aliasing import aliased

__version__ = "0.2.0"
__all__ = [
    "ArgumentError",
    "CompileError",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "Error",
    "Function",
    "Graph",
    "Kernel",
    "KernelAssertionError",
    "KernelFaultError",
    "KernelNotFoundError",
    "OutOfBoundsError",
    "OutOfMemoryError",
    "Profile",
    "RaceError",
    "Registry",
    "RegistryError",
    "Sampler",
    "Tensor",
    "Texture",
    "Variable",
    "aliased",
    "compile",
    "default_device",
    "function",
    "kernel",
    "operator",
    "ops",
]


def compile(
    source: str | os.PathLike[str],
    *,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    flags: Sequence[str] = (),
    conformances: Mapping[str, Sequence[str]] | None = None,
) -> Registry:
    """Compile a Slang, HLSL, GLSL or SPIR-V file, or a folder of Slang files. The result is cached on disk, by content.

    `include` lists folders to search for imports, and `defines` gives preprocessor macros. `flags` go to Slang, as in
    `["-fvk-use-scalar-layout"]`. `conformances` lists the types that an interface's values may have at run time, as in
    `{"IStep": ["Twice", "Negate"]}`, and their order gives their numbers.
    """
    from hostrt.compiler import SourceTree, compile_cached

    try:
        build = compile_cached(SourceTree(source, include, defines, flags, conformances))
    except CompileError as error:  # the fault is in the shader, so the compiler's own frames are only noise
        raise error.with_traceback(None) from None
    for warning in build.warnings:
        warnings.warn(warning, stacklevel=2)
    return build.registry


def kernel(
    text: str | bytes,
    name: str | None = None,
    *,
    language: str = "slang",
    types: Sequence[str] = (),
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    flags: Sequence[str] = (),
    conformances: Mapping[str, Sequence[str]] | None = None,
) -> Kernel:
    """Compile one kernel from source text, or from the bytes of a SPIR-V module.

    `name` picks the entry point, which then needs no attribute. `language` is "slang", "hlsl" or "glsl". `types`
    specializes a generic entry point, as in `("half",)`. Imports are looked for in the current folder, then in
    `include`. The other options are those of `compile`.
    """
    from hostrt.compiler import SourceTree, compile_text

    try:
        unit = compile_text(text, name, language, types, SourceTree(".", include, defines, flags, conformances))
    except CompileError as error:
        raise error.with_traceback(None) from None
    for warning in unit.warnings:
        warnings.warn(warning, stacklevel=2)
    return unit.kernels[0]


def function(
    source: str | os.PathLike[str],
    name: str | None = None,
    *,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
) -> Function:
    """Make an operator of a plain Slang function, which applies it to each element of arrays, broadcast as in NumPy.

    `source` is text or a file's path, and `name` picks among its functions. `include` and `defines` are as for
    `compile`. Its kernels are compiled when they are first needed, and cached on disk.
    """
    from hostrt.compiler import FunctionSource

    try:
        own = FunctionSource(source, name, include, defines)
    except CompileError as error:
        raise error.with_traceback(None) from None
    for warning in own.warnings:
        warnings.warn(warning, stacklevel=2)
    return Function(own)


def __getattr__(name: str) -> ModuleType:
    if name in ("kompute", "nn", "vq"):
        return importlib.import_module(f"hostrt.{name}")
    raise AttributeError(f"module 'hostrt' has no attribute {name!r}")
