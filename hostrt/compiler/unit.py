"""Compiling one source into its kernels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from hostrt.compiler.frontend import attributes, dialect
from hostrt.compiler.frontend.glsl import GlslCompiler
from hostrt.compiler.frontend.slang import CrashError, GenericError, Output, Slang
from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.gradients import backward
from hostrt.compiler.gradients.stores import drop_plain_stores, name_saved_values
from hostrt.compiler.lowering.debug_info import place_appends
from hostrt.compiler.lowering.floats import forbid_contraction
from hostrt.compiler.lowering.record import make_kernel
from hostrt.compiler.lowering.reflection import Interface, entry_points, read_interface
from hostrt.compiler.lowering.resources import DynamicSlotError, Picking, namesakes
from hostrt.compiler.problem import KernelError, explained, file_named, locate, without_comments
from hostrt.compiler.sources import LANGUAGES, SPIRV, SourceTree
from hostrt.errors import ArgumentError, CompileError, KernelNotFoundError, suggest
from hostrt.registry.kernel import Kernel
from hostrt.registry.store import SPIRV_MAGIC
from hostrt.spirv.accesses import find_accesses
from hostrt.spirv.codes import Op, Storage
from hostrt.spirv.entry_points import compute_entry_points, keep_entry_point, remove_instruction_sets
from hostrt.spirv.module import Module
from hostrt.spirv.versions import FLOOR, at_the_floor, version_wanted, without_old_forms
from hostrt.tables import printable

# Each call of a function, or turn of a loop, may name another slot. Slang leaves these two hints to the driver.
_INLINE_EVERYTHING = "-Dnoinline=ForceInline"
_UNROLL_EVERYTHING = "-Dunroll=ForceUnroll"
# Slang drops `precise`, so the optimizer must wait until the arithmetic has been marked.
_AS_WRITTEN = ("-O0", "-fp-mode", "precise")
_COLUMN_MAJOR = "-matrix-layout-column-major"
# For SPIR-V 1.3, Slang makes plain loads and stores of these, and crashes on an exchange whose result is used.
_ATOMIC_ACCESS = re.compile(r"\bAtomic\s*<|InterlockedExchange|[aA]tomic_?(?i:exchange|load|store)")
_PRECISE = re.compile(r"\bprecise\s+\w")
_TEXT = Path("<text>")


class UnreadableFileError(CompileError):
    """The compiler rejects the file as a whole, as it may one that is only made to be included."""


class _InvalidError(KernelError):
    """The validator rejects a kernel."""


def no_entry_point(path: Path, name: str | None = None) -> CompileError:
    named = f", and no function {name!r} that could be one" * bool(name)
    return CompileError(f'{path}:1: error: no compute entry point{named}; mark one with [shader("compute")]')


def compile_file(slang: Slang, path: Path, name: str, tree: SourceTree) -> "Unit":
    """Compile every compute entry point of `path`, which the records will call `name`."""
    unit, generics = Unit(slang, path, name, LANGUAGES.get(PurePosixPath(name).suffix.lower(), "slang"), tree), []
    if not tree.source.is_dir():
        tree.options.check_conformances(path, unit.types)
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
    if language not in ("slang", "hlsl", "glsl", "wgsl"):
        raise ArgumentError(f"kernel: language must be 'slang', 'hlsl' or 'glsl', got {language!r}")
    if not (isinstance(types, tuple | list) and all(isinstance(each, str) for each in types)):
        raise ArgumentError(f"kernel: types must be a tuple of Slang types or values, as in ('half',), got {types!r}")
    with closing(Slang()) as slang:
        try:
            unit = Unit(slang, _TEXT, "kernel", str(language) if isinstance(text, str) else SPIRV, tree, text, name)
        except UnreadableFileError as error:
            raise CompileError(str(error)) from None
        number = unit.pick(name)
        tree.options.check_conformances(_TEXT, unit.types)
        try:
            unit.add_kernel(number, types)
        except GenericError as error:
            raise ArgumentError(f"kernel: {unit.entry_points[number][0]!r} {error}") from None
    return unit


class Unit:
    """A source that has been checked as a whole, the files that it read, and the kernels and warnings that it gave."""

    def __init__(
        self, slang: Slang, path: Path, name: str, language: str, tree: SourceTree, text: Any = None, entry: Any = None
    ) -> None:
        """`text` stands in for the file: a string, or the bytes of SPIR-V. The function `entry` needs no attribute."""
        options = tree.options
        # Slang's flag defines only macros that have no parameters.
        definitions = options.definitions(each for each in options.macros if "(" in each)
        self.files = files = SourceFiles({path: text} if isinstance(text, str) else None, definitions)
        self.kernels, self.warnings, self._spirv = list[Kernel](), list[str](), b""
        self.entry_points: dict[int, tuple[str, str | None]] = {}
        self.types: set[str] = set()  # those that it has of the conformances' types and interfaces
        self._slang, self._name, self._language, self._tree = slang, name, language, tree
        self._flags = [part for folder in tree.search_paths for part in ("-I", str(folder))]
        self._flags += [f"-D{macro}={value}" for macro, value in options.macros.items() if "(" not in macro]
        self._flags += [dialect.FLAG, *[_COLUMN_MAJOR] * (language == "hlsl"), *options.flags]
        self._more_flags: Sequence[str] | None = None  # of the file that Slang has open
        slang.source, slang.files = path, files
        if language == "wgsl":
            raise CompileError(f"{path}:1: error: hostrt does not compile WGSL; convert it to SPIR-V first, with naga")
        if language in (SPIRV, "glsl") and options.flags:
            raise ArgumentError(f"compile: {' '.join(options.flags)} would go to Slang, which does not compile {path}")
        try:
            if language == SPIRV:
                files.texts[path] = ""
                self._spirv = _little_endian(path, bytes(text or files.data(path) or b""))
                if complaint := slang.validate(self._spirv):
                    raise CompileError(f"{path}:1: error: the SPIR-V is not valid: {complaint}")
            elif language == "glsl":
                self._spirv = self._noted(GlslCompiler(slang, tree).compile()).spirv
            else:
                self._read_slang(entry)
        except CompileError as error:
            raise UnreadableFileError(explained(error, files.texts, entry or "")) from None
        if self._spirv:
            self.entry_points = {at: (each, None) for at, each in enumerate(compute_entry_points(Module(self._spirv)))}

    def pick(self, name: str | None) -> int:
        """The entry point with this function's name or `kernel_name`, or the only one."""
        if not self.entry_points:
            raise no_entry_point(self._slang.source, name)
        known, matches = [function for function, _ in self.entry_points.values()], self._matches(name)
        if not matches:
            raise KernelNotFoundError(
                f"kernel: no entry point is named {name!r}; there are {', '.join(known)}.{suggest(str(name), known)}"
            )
        if len(matches) > 1:
            raise ArgumentError(f"kernel: name must pick one of the entry points {', '.join(known)}, got {name!r}")
        return matches[0]

    def add_kernel(self, number: int, types: Sequence[str] = ()) -> None:
        with self._explaining(number):
            kernel = self._from_spirv(number, types) if self._spirv else self._from_slang(number, types)
            if self._tree.search_paths[-1] / backward.MODULE in self.files.texts:
                entry = self._entry(number, types)
                if "differentiable" in entry["signature"]["modifiers"]:
                    derivation = self._derivation(kernel, entry, entry["name"])
                    if derivation.has_gradients:
                        kernel = replace(kernel, backward_kernels=self._derived(derivation))
            self.kernels.append(kernel)

    def add_backward(self, number: int, forward: Kernel, function: str) -> None:
        """Add the variants of an entry point that itself takes the derivative of a function, which `forward` calls."""
        with self._explaining(number):
            self.kernels += self._derived(self._derivation(forward, self._entry(number, ()), function))

    @contextmanager
    def _explaining(self, number: int) -> Iterator[None]:
        try:
            yield
        except GenericError:
            raise
        except (KernelError, CompileError) as error:
            raise CompileError(explained(error, self.files.texts, self.entry_points[number][0])) from None

    def _entry(self, number: int, types: Sequence[str]) -> dict[str, Any]:
        if self._more_flags is None:
            self._open()
        entry, names = self._reflection["entryPoints"][number], self._slang.functions(None)["names"]
        call = next((each for each in names if each.rpartition("::")[2] == entry["name"]), entry["name"])
        call += f"<{', '.join(types)}>" * bool(types)
        return {
            **entry,
            "call": call,
            "signature": {"modifiers": []} | (self._slang.functions(call)["signature"] or {}),
        }

    @property
    def own_texts(self) -> dict[Path, str]:
        """Those of the user's files that it read."""
        core, texts = self._tree.search_paths[-1], self.files.texts | self.files.changed
        return {path: text for path, text in texts.items() if path.parent != core}

    def _derivation(self, forward: Kernel, entry: dict[str, Any], function: str) -> backward.Derivation:
        return backward.Derivation(forward, self.own_texts, self._reflection, entry, self._slang.describe, function)

    def _derived(self, derivation: backward.Derivation) -> tuple[Kernel, ...]:
        files, module = self.files, self._tree.search_paths[-1] / backward.MODULE
        kept, kernels = (files.changed, self._flags, self.entry_points, self.warnings), []
        # A function that was made an entry point by a flag could not be differentiated.
        flags = re.sub(r"\0-(entry|stage)\0[^\0]*", "", "\0".join(self._flags)).split("\0")
        try:
            self._flags, self.entry_points, self.warnings = flags, {0: (backward.ENTRY_POINT, None)}, []
            for variant, macros in backward.VARIANTS.items():
                start = f"{derivation.macros}{macros}#line 1\n"
                files.changed = kept[0] | derivation.texts() | {module: start + (files.text(module) or "")}
                self._more_flags = None
                kernels.append(derivation.record(self._from_slang(0, ()), variant))
        except CompileError as error:
            raise derivation.placed(error) from None
        finally:
            (files.changed, self._flags, self.entry_points, self.warnings), self._more_flags = kept, None
        return tuple(kernels)

    def _matches(self, name: str | None) -> list[int]:
        bare = name and name.replace("::", ".").rpartition(".")[2]
        return [at for at, (function, label) in self.entry_points.items() if name in (None, label) or bare == function]

    def _read_slang(self, entry: str | None) -> None:
        output = self._noted(self._open_adapted())
        self.entry_points = entry_points(output.reflection)
        has_stage = entry in (each["name"] for each in output.reflection.get("entryPoints", ()))
        if entry and re.fullmatch(r"[\w:.]+", entry) and not (has_stage or self._matches(entry)):
            flags = ["-entry", entry, "-stage", "compute"]
            try:
                output = self._open(*flags)
                self._flags, self.entry_points = self._flags + flags, entry_points(output.reflection)
            except CompileError as error:
                if "no function found" not in str(error):
                    raise
                self._open()
        self._reflection = output.reflection
        if names := {name for each in self._tree.options.conformances for name in each[:2]}:
            self.types = self._slang.find_types(names)
        attributes.check_spelling(output.warnings)
        attributes.check_places(self.files.texts | self.files.changed, output.reflection, self._warnings_with)

    def _open(self, *flags: str) -> Output:
        self._more_flags = flags
        return self._slang.open(self._language, [*self._flags, *flags])

    def _open_adapted(self) -> Output:
        """The first reading finds the files. Where they need changes, its errors may come from the lack of those."""
        files, macros, failure = self.files, self._tree.options.macros, None
        try:
            output = self._open()
        except CompileError as error:
            failure = error
        linked = {name: macros[name] for name in dialect.externs(files.texts.values()) & macros.keys()}
        if flags := {f"-D{name}={value}" for name, value in linked.items()}.intersection(self._flags):
            self._flags = [each for each in self._flags if each not in flags]
            return self._open_adapted()
        files.changed = dialect.adapted(files.texts, linked)
        if failure and not files.changed:
            raise failure
        if [each for each in self._flags if each.startswith("-matrix-layout-")][-1:] == [_COLUMN_MAJOR]:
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
        module = _with_only(without_old_forms(self._spirv), number)
        # The optimizer drops unused blocks, with their names.
        spirv, interface = bytes(module), Interface(namesakes=namesakes(module), is_reflected=False)
        with suppress(DynamicSlotError):
            return self._lowered(number, spirv, interface, Picking.NEVER)
        spirv = self._slang.optimize(spirv)
        with suppress(DynamicSlotError):
            return self._lowered(number, spirv, interface, Picking.NEVER)
        return self._lowered(number, spirv, interface, Picking.BY_SLOTS)

    def _lowered(self, number: int, spirv: bytes, interface: Interface, picking: Picking) -> Kernel:
        function = self.entry_points[number][0]
        module = Module(spirv)
        if function == backward.ENTRY_POINT:
            module = Module(self._slang.optimize(bytes(module))) if drop_plain_stores(module) else module
            name_saved_values(module)
        place_appends(module, self.files.texts)
        kernel = make_kernel(module, interface, self._name, function, self._file_name, picking)
        if complaint := self._slang.validate(kernel.spirv):
            raise _InvalidError(f"the SPIR-V of {function!r} is not valid: {complaint}")
        # Unless an attribute says that they are slots, its indices may be meant as places in lists.
        is_marked = any(each.types or each.count or each.shape for each in kernel.buffers if each in kernel.slots)
        if kernel.slots and not is_marked:
            with suppress(KernelError):
                return replace(kernel, listed=self._lowered(number, spirv, interface, Picking.FROM_LISTS))
        return kernel

    def _from_slang(self, number: int, types: Sequence[str]) -> Kernel:
        """In the oldest version of SPIR-V that will do."""
        least = self._tree.options.spirv_version
        if least == FLOOR and self._mentions(_ATOMIC_ACCESS):
            kernel = self._from_version(number, types, FLOOR + 1)
            accesses = (each for each in find_accesses(Module(kernel.spirv)) if each.storage == Storage.STORAGE_BUFFER)
            if any(Op.ATOMIC_LOAD <= each.instruction.op <= Op.ATOMIC_EXCHANGE for each in accesses):
                return self._at_the_floor(kernel)
        return self._from_version(number, types, least)

    def _at_the_floor(self, kernel: Kernel) -> Kernel:
        """If that is valid."""
        older, listed = at_the_floor(kernel.spirv), kernel.listed and self._at_the_floor(kernel.listed)
        return kernel if self._slang.validate(older) else replace(kernel, spirv=older, listed=listed)

    def _from_version(self, number: int, types: Sequence[str], version: int) -> Kernel:
        """Or a later one. Slang does not always notice that it needs that."""
        try:
            return self._in_version(number, types, version)
        except (CrashError, _InvalidError) as error:
            self._more_flags, later = None, max(FLOOR + 1, version_wanted(str(error)))
            if later > version:
                with suppress(CrashError, _InvalidError):
                    return self._from_version(number, types, later)
            raise

    def _in_version(self, number: int, types: Sequence[str], version: int) -> Kernel:
        options, is_precise = self._tree.options, self._mentions(_PRECISE)
        common = [*_AS_WRITTEN * is_precise, *["-capability", f"spirv_1_{version}"] * (version > FLOOR)]
        conformances = [each for each in options.conformances if self.types.issuperset(each[:2])]
        # The texts give the bit fields as Slang packs them by default.
        texts = [] if "-msvc-style-bitfield-packing" in options.flags else self.files.texts.values()

        @cache
        def generated(*flags: str) -> tuple[bytes, Interface]:
            if (wanted := (*flags, *common)) != self._more_flags:
                self._open(*wanted)
            output = self._slang.generate(number, types, conformances)
            spirv = bytes(_with_only(without_old_forms(output.spirv), 0)) if options.flags else output.spirv
            if is_precise:
                forbid_contraction(module := Module(spirv))
                spirv = self._slang.optimize(bytes(module))
            if not flags:
                self._noted(output)
            return spirv, read_interface(output.reflection, texts)

        with suppress(DynamicSlotError):
            return self._lowered(number, *generated(), Picking.NEVER)
        inlined = [_INLINE_EVERYTHING] * self._mentions(re.compile("noinline"))
        with suppress(DynamicSlotError):
            return self._lowered(number, *generated(*inlined), Picking.NEVER)
        if self._mentions(re.compile("unroll")):
            with suppress(DynamicSlotError, CompileError):  # a loop may have no constant bound
                return self._lowered(number, *generated(*inlined, _UNROLL_EVERYTHING), Picking.NEVER)
        return self._lowered(number, *generated(*inlined), Picking.BY_SLOTS)

    def _mentions(self, pattern: re.Pattern[str]) -> bool:
        gradients = self._tree.search_paths[-1] / backward.MODULE  # whose exchange works in any version
        texts = (text for path, text in self.files.texts.items() if path != gradients)
        return any(pattern.search(each) and pattern.search(without_comments(each)) for each in texts)


def _with_only(module: Module, entry_point: int) -> Module:
    remove_instruction_sets(module, "NonSemantic.Shader.DebugInfo")
    keep_entry_point(module, entry_point)
    return module


def _little_endian(path: Path, data: bytes) -> bytes:
    """A module's words in the order that Vulkan takes. SPIR-V may be stored in either."""
    if len(data) % 4 or len(data) < 20 or data[:4] not in (SPIRV_MAGIC, SPIRV_MAGIC[::-1]):
        raise CompileError(f"{path}:1: error: this is not a SPIR-V binary, which is whole words after a magic number")
    return data if data[:4] == SPIRV_MAGIC else np.frombuffer(data, np.uint32).byteswap().tobytes()
