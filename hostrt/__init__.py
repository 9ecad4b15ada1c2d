"""Compile Slang kernels to SPIR-V, and run them by name on any Vulkan device."""

import importlib
import os
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType

from hostrt import ops as ops
from hostrt.errors import ArgumentError as ArgumentError
from hostrt.errors import CompileError as CompileError
from hostrt.errors import DeviceError as DeviceError
from hostrt.errors import DeviceLostError as DeviceLostError
from hostrt.errors import Error as Error
from hostrt.errors import KernelAssertionError as KernelAssertionError
from hostrt.errors import KernelFaultError as KernelFaultError
from hostrt.errors import KernelNotFoundError as KernelNotFoundError
from hostrt.errors import OutOfBoundsError as OutOfBoundsError
from hostrt.errors import OutOfMemoryError as OutOfMemoryError
from hostrt.errors import RaceError as RaceError
from hostrt.errors import RegistryError as RegistryError
from hostrt.functions import Function as Function
from hostrt.operators import operator as operator
from hostrt.registry import Kernel as Kernel
from hostrt.registry import Registry as Registry
from hostrt.runtime import Device as Device
from hostrt.runtime import Graph as Graph
from hostrt.runtime import Profile as Profile
from hostrt.runtime import Sampler as Sampler
from hostrt.runtime import Tensor as Tensor
from hostrt.runtime import Texture as Texture
from hostrt.runtime import Variable as Variable
from hostrt.runtime import default_device as default_device
from hostrt.runtime.binding.aliasing import aliased as aliased

__version__ = "0.2.0"


def compile(
    source: str | os.PathLike[str],
    *,
    include: Sequence[str | os.PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    flags: Sequence[str] = (),
    conformances: Mapping[str, Sequence[str]] | None = None,
) -> Registry:
    """Compile a Slang, HLSL, GLSL or SPIR-V file, or a folder of Slang files, to a Registry. It needs no device.

    - `include` lists folders to search for imports and includes.
    - `defines` gives macros, which may have parameters: `{"TILE": 16, "twice(x)": "(2 * (x))"}`. Imported files see
      them too. A define that names an `extern` constant or type gives that its value instead.
    - `flags` are those of `slangc`, as a list or as one string: `["-fvk-use-scalar-layout", "-O3"]`. A flag that
      changes the layout of buffers or matrices also changes `Kernel.dtype_of` and the packing of scalars. Under
      `-msvc-style-bitfield-packing`, pass the word that holds the bit fields, since they are not arguments of their
      own. Flags that choose what is read or written, such as `-o` and `-target`, are refused. `-g` changes nothing: a
      kernel always keeps its line numbers, and no other debug information. GLSL takes only `-I`, `-D` and `-profile
      spirv_1_N`.
    - `conformances` lists the types that a value of an interface may have at run time: `{"IStep": ["Twice",
      "Negate"]}`. They are numbered from 0 in that order. In a folder, each file gets the conformances whose types it
      has, and a name that no file has is an error.

    Every function with `[shader("compute")]` or `[numthreads]` becomes a kernel, also inside a namespace. Other stages
    are skipped, and a generic entry point needs `hostrt.kernel`. To compile a function that has neither attribute, pass
    `flags=["-entry", "blur"]`. Its workgroup is then one thread.

    A folder is searched for `.slang` files at any depth, except in hidden folders, linked folders and Python
    environments. Give a fragment that is only for `#include` another suffix, such as `.slangh`. Sources may be UTF-8,
    UTF-16 or UTF-32, and bytes of another encoding are harmless in comments.

    An import is looked for beside the importing file, then in the folder being compiled, in `include`, among the
    modules that ship with Slang (`slang.neural`, `glsl`), and last among hostrt's own. A source wins over a
    `.slang-module` further down that list.

    The result is cached on disk. A file is compiled again only when its content, an import's content, the file that an
    import means, an option or the compiler changes. Its warnings appear every time. A CompileError gives `file:line`,
    and for an imported file also the kernel that imported it.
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
    """Compile one Kernel from source text, or from the bytes of a SPIR-V module. It needs no device.

    - `name` picks the entry point. That function then needs no attribute, and without `[numthreads]` its workgroup is
      one thread.
    - `language` is "slang", "hlsl" or "glsl".
    - `types` specializes a generic entry point, as in `("half", "4")`.

    Imports are looked for in the current folder, then in `include`. The other options are those of `hostrt.compile`.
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
    """Make an operator that applies a plain Slang function to each element of arrays, broadcast as in NumPy.

    `source` is text or a file's path, and `name` picks among its functions. A name such as "twice<half>" also fixes a
    generic function's types. `include` and `defines` are as for `hostrt.compile`. Errors name the line of your text.

    `help(hostrt.Function)` says what each kind of parameter takes.
    """
    from hostrt.compiler import FunctionSource

    try:
        own = FunctionSource(source, name, include, defines)
    except CompileError as error:
        raise error.with_traceback(None) from None
    for warning in own.warnings:
        warnings.warn(warning, stacklevel=2)
    return Function(own)


__all__ = [name for name, each in dict(globals()).items() if getattr(each, "__module__", "").startswith("hostrt")]
__all__ += ["ops"]


def __getattr__(name: str) -> ModuleType:
    if name in ("kompute", "nn", "vq"):
        return importlib.import_module(f"hostrt.{name}")
    raise AttributeError(f"module 'hostrt' has no attribute {name!r}")
