"""Compiling one source file into its kernels."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hostrt.compiler.lowering import DynamicSlotError
from hostrt.compiler.problem import KernelError, locate
from hostrt.compiler.record import make_kernel
from hostrt.compiler.reflection import entry_points
from hostrt.compiler.slang import Slang
from hostrt.compiler.text import check_encoding
from hostrt.errors import CompileError
from hostrt.registry.kernel import Kernel
from hostrt.registry.needs import REQUIREMENT
from hostrt.spirv.codes import CAPABILITIES

# Each call of a function, or turn of a loop, may name another slot. Slang leaves these two hints to the driver.
_INLINE_EVERYTHING = "-Dnoinline=ForceInline"
_UNROLL_EVERYTHING = "-Dunroll=ForceUnroll"
_WITH_LINE_NUMBERS = "-g1"


class UnreadableFileError(CompileError):
    """Slang rejects the file as a whole, as it may one that is only made to be included."""


@dataclass(frozen=True)
class Unit:
    """The kernels of one file, every file that they were made from, and any warnings."""

    kernels: list[Kernel]
    files: list[Path]
    warnings: list[str]


def compile_file(slang: Slang, path: Path, name: str, flags: list[str]) -> Unit:
    """Compile every compute entry point of `path`, which the records will call `name`."""
    check_encoding(path)
    try:
        overview = slang.reflect(path, flags)
    except CompileError as error:
        raise UnreadableFileError(str(error)) from None
    files = list(dict.fromkeys([path, *overview.files]))
    for dependency in files[1:]:
        check_encoding(dependency)
    kernels, warnings = [], [overview.warnings]
    for entry_point in entry_points(overview.reflection):
        try:
            kernel, warning = _compile_entry_point(slang, path, name, entry_point, flags)
        except KernelError as error:
            raise error.located(files, entry_point) from None
        kernels.append(kernel)
        warnings.append(warning)
        warnings += [
            f"{locate(files, entry_point, 'requires')}: warning: no device meets the unknown requirement {term!r}"
            for term in kernel.requires
            if not REQUIREMENT.fullmatch(term) and term not in CAPABILITIES.values()
        ]
    return Unit(kernels, files, [warning for warning in dict.fromkeys(warnings) if warning])


def _compile_entry_point(slang: Slang, path: Path, name: str, entry_point: str, flags: list[str]) -> tuple[Kernel, str]:
    output = slang.generate(path, entry_point, flags)
    try:
        kernel = make_kernel(output, name, entry_point)
    except DynamicSlotError:
        kernel = _compile_flattened(slang, path, name, entry_point, [*flags, _INLINE_EVERYTHING])
    if complaint := slang.validate(path, kernel.spirv):
        raise KernelError(f"the SPIR-V of {entry_point!r} is not valid: {complaint}")
    return kernel, output.warnings


def _compile_flattened(slang: Slang, path: Path, name: str, entry_point: str, flags: list[str]) -> Kernel:
    def attempt(*more_flags: str) -> Kernel:
        return make_kernel(slang.generate(path, entry_point, [*flags, *more_flags]), name, entry_point)

    try:
        return attempt()
    except DynamicSlotError:
        with suppress(DynamicSlotError, CompileError):  # a loop may have no constant bound
            return attempt(_UNROLL_EVERYTHING)
        attempt(_WITH_LINE_NUMBERS)  # raises the same fault, with its line
        raise
