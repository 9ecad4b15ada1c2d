"""Compiling one source into its kernels."""

import re
from array import array
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from hostrt.compiler.frontend import attributes, dialect
from hostrt.compiler.frontend.glsl import GlslCompiler
from hostrt.compiler.frontend.slang import GenericError, Output, Slang
from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.lowering.floats import forbid_contraction
from hostrt.compiler.lowering.record import make_kernel
from hostrt.compiler.lowering.reflection import Interface, entry_points, read_interface
from hostrt.compiler.lowering.resources import DynamicSlotError
from hostrt.compiler.problem import KernelError, explained, file_named, locate, without_comments
from hostrt.compiler.sources import LANGUAGES, SPIRV, SourceTree
from hostrt.errors import ArgumentError, CompileError, KernelNotFoundError, suggest
from hostrt.registry.kernel import Kernel
from hostrt.spirv.entry_points import compute_entry_points, keep_entry_point, remove_instruction_sets
from hostrt.spirv.module import Module
from hostrt.tables import printable

# Each call of a function, or turn of a loop, may name another slot. Slang leaves these two hints to the driver.
_INLINE_EVERYTHING = "-Dnoinline=ForceInline"
_UNROLL_EVERYTHING = "-Dunroll=ForceUnroll"
# Slang drops `precise`, so the optimizer must wait until the arithmetic has been marked.
_AS_WRITTEN = ("-O0", "-fp-mode", "precise")
_COLUMN_MAJOR = "-matrix-layout-column-major"
_TEXT = Path("<text>")
_MAGIC = b"\x03\x02\x23\x07"


class UnreadableFileError(CompileError):
    """The compiler rejects the file as a whole, as it may one that is only made to be included."""


def compile_file(slang: Slang, path: Path, name: str, tree: SourceTree) -> "Unit":
    """Compile every compute entry point of `path`, which the records will call `name`."""
    unit, generics = Unit(slang, path, name, LANGUAGES.get(PurePosixPath(name).suffix.lower(), "slang"), tree), []
    for number, (function, _) in unit.entry_points.items():
        try:
            unit.add_kernel(number)
        except GenericError:
            remedy = f"{function!r} is generic; compile it with hostrt.kernel(text, types=...)"
            generics.append(f"{locate(unit.files.texts, function)}: warning: {remedy}")
    if generics and not unit.kernels and not tree.source.is_dir():
        raise CompileError("\n".join(generics).replace(": warning: ", ": error: "))
    unit.warnings += generics
    return unit


def compile_text(text: object, name: object, language: object, types: object, tree: SourceTree) -> "Unit":
    """Compile one entry point of a text, or of SPIR-V. The arguments are those of `hostrt.kernel`."""
    if not isinstance(text, str | bytes | bytearray | memoryview):
        raise ArgumentError(
            f"kernel: text must be source text or SPIR-V bytes, got {type(text).__name__}; hostrt.compile takes a path"
        )
    if not isinstance(name, str | None):
        raise ArgumentError(f"kernel: name must be an entry point's name, got {name!r}")
    if language not in ("slang", "hlsl", "glsl"):
        raise ArgumentError(f"kernel: language must be 'slang', 'hlsl' or 'glsl', got {language!r}")
    if not (isinstance(types, tuple | list) and all(isinstance(each, str) for each in types)):
        raise ArgumentError(f"kernel: types must be a tuple of Slang types or values, as in ('half',), got {types!r}")
    with closing(Slang()) as slang:
        unit = Unit(slang, _TEXT, "kernel", str(language) if isinstance(text, str) else SPIRV, tree, text)
        number = unit.pick(name)
        try:
            unit.add_kernel(number, types)
        except GenericError as error:
            raise ArgumentError(f"kernel: {unit.entry_points[number][0]!r} {error}") from None
    return unit


class Unit:
    """A source that has been checked as a whole, the files that it read, and the kernels and warnings that it gave."""

    def __init__(self, slang: Slang, path: Path, name: str, language: str, tree: SourceTree, text: Any = None) -> None:
        """`text` stands in for the file: a string, or the bytes of SPIR-V."""
        self.files = files = SourceFiles({path: text} if isinstance(text, str) else None)
        self.kernels, self.warnings, self._spirv = list[Kernel](), list[str](), b""
        self._slang, self._name, self._language, self._tree = slang, name, language, tree
        self._more_flags: Sequence[str] | None = None  # of the file that Slang has open
        slang.source, slang.files = path, files
        try:
            if language == SPIRV:
                files.texts[path] = ""
                self._spirv = _little_endian(path, bytes(text or files.data(path) or b""))
                if complaint := slang.validate(self._spirv):
                    raise CompileError(f"{path}:1: error: the SPIR-V is not valid: {complaint}")
            elif language == "glsl":
                self._spirv = self._noted(GlslCompiler(slang, tree).compile()).spirv
            else:
                output = self._noted(self._open_adapted())
                attributes.check_spelling(output.warnings)
                attributes.check_places(files.texts | files.changed, output.reflection, self._warnings_with)
                self.entry_points = entry_points(output.reflection)
        except CompileError as error:
            raise UnreadableFileError(str(explained(error, files.texts))) from None
        if self._spirv:
            self.entry_points = {at: (each, None) for at, each in enumerate(compute_entry_points(Module(self._spirv)))}

    def pick(self, name: str | None) -> int:
        """The entry point with this function's name or `kernel_name`, or the only one."""
        if not self.entry_points:
            raise CompileError(
                f'{self._slang.source}:1: error: no compute entry point; mark one with [shader("compute")]'
            )
        known = [function for function, _ in self.entry_points.values()]
        bare = name and name.replace("::", ".").rpartition(".")[2]
        matches = [
            at for at, (function, label) in self.entry_points.items() if name in (None, label) or bare == function
        ]
        if not matches:
            raise KernelNotFoundError(
                f"kernel: no entry point is named {name!r}; there are {', '.join(known)}.{suggest(str(name), known)}"
            )
        if len(matches) > 1:
            raise ArgumentError(f"kernel: name must pick one of the entry points {', '.join(known)}, got {name!r}")
        return matches[0]

    def add_kernel(self, number: int, types: Sequence[str] = ()) -> None:
        function, texts = self.entry_points[number][0], self.files.texts
        try:
            kernel = self._from_spirv(number, types) if self._spirv else self._from_slang(number, types)
            if complaint := self._slang.validate(kernel.spirv):
                raise KernelError(f"the SPIR-V of {function!r} is not valid: {complaint}")
        except KernelError as error:
            raise error.located(texts, function) from None
        except CompileError as error:
            raise error if isinstance(error, GenericError) else explained(error, texts, function) from None
        self.kernels.append(kernel)

    def _open(self, *flags: str) -> Output:
        self._more_flags, own = flags, [dialect.FLAG, *[_COLUMN_MAJOR] * (self._language == "hlsl")]
        return self._slang.open(self._language, [*self._tree.flags, *own, *flags])

    def _open_adapted(self) -> Output:
        """The first reading finds the files. Where they need changes, its errors may come from the lack of those."""
        files = self.files
        try:
            output = self._open()
        except CompileError:
            if not dialect.adapted(files.texts):
                raise
        files.changed = dialect.adapted(files.texts)
        if self._language == "hlsl":
            dialect.check_raw_matrices(files.texts | files.changed)
        return self._open() if files.changed else output

    def _warnings_with(self, texts: dict[Path, str]) -> str:
        kept, self.files.changed = self.files.changed, self.files.changed | texts
        try:
            return self._open().warnings
        finally:
            self.files.changed, self._more_flags = kept, None

    def _file_name(self, identity: str) -> tuple[str, bool]:
        """A name that is the same wherever the tree lies."""
        path = file_named(self.files.texts, identity)
        name = self._tree.portable_name(path).partition(":")[2] if self.files.hashes.get(path) else path.name
        return printable(name), path.parent == self._tree.search_paths[-1]

    def _noted(self, output: Output) -> Output:
        # Generating code repeats the warnings about the file as a whole.
        if output.warnings and not any(output.warnings in known for known in self.warnings):
            self.warnings.append(output.warnings)
        return output

    def _from_spirv(self, number: int, types: Sequence[str]) -> Kernel:
        if types:
            raise GenericError(f"has no generic parameters, and {len(types)} types were given")
        module = Module(self._spirv)
        remove_instruction_sets(module, "NonSemantic.Shader.DebugInfo")
        keep_entry_point(module, number)
        with suppress(DynamicSlotError):
            return self._lowered(number, Module(bytes(module)))
        return self._lowered(number, Module(self._slang.optimize(bytes(module))))

    def _lowered(self, number: int, module: Module, interface: Interface | None = None) -> Kernel:
        return make_kernel(module, interface, self._name, self.entry_points[number][0], self._file_name)

    def _from_slang(self, number: int, types: Sequence[str]) -> Kernel:
        texts = self.files.texts.values()
        is_precise = any(re.search(r"\bprecise\s+\w", without_comments(each)) for each in texts)

        def attempt(*flags: str) -> Kernel:
            if (wanted := (*flags, *_AS_WRITTEN * is_precise)) != self._more_flags:
                self._open(*wanted)
            output = self._slang.generate(number, types)
            module = Module(output.spirv)
            if is_precise:
                forbid_contraction(module)
                module = Module(self._slang.optimize(bytes(module)))
            kernel = self._lowered(number, module, read_interface(output.reflection, texts))
            if not flags:
                self._noted(output)
            return kernel

        with suppress(DynamicSlotError):
            return attempt()
        try:
            return attempt(_INLINE_EVERYTHING)
        except DynamicSlotError:
            with suppress(DynamicSlotError, CompileError):  # a loop may have no constant bound
                return attempt(_INLINE_EVERYTHING, _UNROLL_EVERYTHING)
            raise


def _little_endian(path: Path, data: bytes) -> bytes:
    """A module's words in the order that Vulkan takes. SPIR-V may be stored in either."""
    if len(data) % 4 or len(data) < 20 or data[:4] not in (_MAGIC, _MAGIC[::-1]):
        raise CompileError(f"{path}:1: error: this is not a SPIR-V binary, which is whole words after a magic number")
    words = array("I", data)
    if data[:4] != _MAGIC:
        words.byteswap()
    return words.tobytes()
