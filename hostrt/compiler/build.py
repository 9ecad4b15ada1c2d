"""Building a registry from a source tree, compiling only what changed."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from hostrt import cache
from hostrt.compiler.frontend.slang import Slang
from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.problem import locate
from hostrt.compiler.sources import SourceTree
from hostrt.compiler.unit import Unit, UnreadableFileError, compile_file, no_entry_point
from hostrt.errors import CompileError, RegistryError
from hostrt.registry import Kernel, Registry, store

MAX_WORKERS = 8
_LOCK_NAME = ".lock"


@dataclass(frozen=True)
class Build:
    """The outcome of a build."""

    registry: Registry
    compiled: list[str]  # the sources that were not up to date
    dependencies: list[Path]  # every file that the registry was made from
    warnings: list[str]
    contents: store.Contents


def compile_cached(tree: SourceTree) -> Build:
    """Build into a folder of the user's cache that belongs to this source and these options.

    The cache only saves time, so one that is damaged, full or read-only fails nothing.
    """
    key = hashlib.sha256(repr((store.VERSION, str(tree.source), tree.name, tree.options)).encode()).hexdigest()
    folder = cache.entry("registries", key)
    lock, previous = FileLock(folder / _LOCK_NAME), store.Contents([], {})
    with ExitStack() as held:
        with suppress(OSError, RegistryError):
            held.enter_context(lock)
            previous = store.read(folder)
        try:
            done = _update(tree, tree.files(), previous)
        except OSError as error:
            raise CompileError(f"cannot compile {tree.source}: {error}") from None
        if lock.is_locked:
            with suppress(OSError):
                store.write(folder, done.contents)
    if done.compiled:
        cache.trim(folder)
    return done


def compile_piece(tree: SourceTree, key: object, job: Callable[[Slang], tuple[Unit, Any]]) -> tuple[list[Kernel], Any]:
    """The kernels of the job's Unit, and its other result, which JSON can hold. Both are cached like a registry."""
    digest = hashlib.sha256(repr((store.VERSION, tree.search_paths, tree.fingerprint(), key)).encode()).hexdigest()
    folder = cache.entry("functions", digest)
    with suppress(OSError, RegistryError):
        if _is_current(tree, note := (found := store.read(folder)).sources[""]):
            return list(found.kernels), note["result"]
    with closing(Slang()) as slang:
        unit, result = job(slang)
    with suppress(OSError), FileLock(folder / _LOCK_NAME):
        store.write(folder, store.Contents(unit.kernels, {"": _note(tree, unit) | {"result": result}}))
    cache.trim(folder)
    return unit.kernels, result


def build(tree: SourceTree, directory: Path, check_inputs: Callable[[list[Path]], None] = lambda _: None) -> Build:
    """Bring the registry in `directory` up to date with its sources, or leave it as it was and raise.

    `check_inputs` is given the files that were read, before any is written.
    """
    try:
        files = tree.files()
        with FileLock(directory / _LOCK_NAME):  # which makes the folder
            done = _update(tree, files, _previous(directory))
            check_inputs(done.dependencies)
            store.write(directory, done.contents)
            return done
    except OSError as error:
        raise CompileError(f"cannot build in {directory}: {error}") from None


def _update(tree: SourceTree, files: dict[str, Path], previous: store.Contents) -> Build:
    notes = {name: note for name, note in previous.sources.items() if name in files and _is_current(tree, note)}
    kernels = [kernel for kernel in previous.kernels if kernel.source in notes]
    stale = {name: path for name, path in files.items() if name not in notes}
    outcomes = _compile_all(stale, tree)
    units = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Unit)}
    for name, unit in units.items():
        notes[name] = _note(tree, unit)
        kernels += unit.kernels
    dependencies = {tree.path(each) for note in notes.values() for each, digest in note["files"].items() if digest}
    # A fragment that is made to be included need not compile alone.
    failures = [
        str(outcome)
        for name, outcome in outcomes.items()
        if name not in units and not (isinstance(outcome, UnreadableFileError) and files[name] in dependencies)
    ]
    if failures:
        raise CompileError("\n".join(dict.fromkeys(failures)))
    if not kernels:
        raise no_entry_point(tree.source)
    tree.options.check_conformances(tree.source, [name for note in notes.values() for name in note["types"]])
    registry = Registry(kernels)
    _check_namesakes(registry, files)
    contents = store.Contents(list(registry), dict(sorted(notes.items())))
    warnings = dict.fromkeys(tree.with_folders(each) for note in contents.sources.values() for each in note["warnings"])
    return Build(registry, list(units), sorted(dependencies), list(warnings), contents)


def _previous(directory: Path) -> store.Contents:
    try:
        return store.read(directory)
    except store.ForeignRegistryError as error:
        raise RegistryError(f"{error}; it is left as it is, so remove it or build elsewhere") from None
    except RegistryError:
        return store.Contents([], {})


def _note(tree: SourceTree, unit: Unit) -> dict[str, Any]:
    """It has the hashes of what the compiler read, so a file saved during the build does not count as built."""
    hashes = {tree.portable_name(path): digest for path, digest in unit.files.hashes.items()}
    warnings = list(map(tree.without_folders, unit.warnings))
    return {
        "fingerprint": tree.fingerprint(),
        "files": dict(sorted(hashes.items())),
        "warnings": warnings,
        "types": sorted(unit.types),
    }


def _is_current(tree: SourceTree, note: dict[str, Any]) -> bool:
    return note["fingerprint"] == tree.fingerprint() and all(
        SourceFiles().digest(tree.path(name)) == digest for name, digest in note["files"].items()
    )


def _compile_all(files: dict[str, Path], tree: SourceTree) -> dict[str, Unit | CompileError]:
    compilers = defaultdict[int, Slang](Slang)  # one for each thread

    def attempt(name: str) -> Unit | CompileError:
        try:
            return compile_file(compilers[threading.get_ident()], files[name], name, tree)
        except CompileError as error:
            return error

    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_WORKERS))
    try:
        return dict(zip(files, pool.map(attempt, files), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for slang in list(compilers.values()):
            slang.close()


def _check_namesakes(registry: Registry, files: dict[str, Path]) -> None:
    """Kernels of one name must differ in variant or dtype, and take the same arguments."""

    def place(kernel: Kernel) -> str:
        return locate({files[kernel.source]: SourceFiles().text(files[kernel.source]) or ""}, kernel.entry_point)

    seen: dict[tuple[str, str, str], Kernel] = {}
    for kernel in registry:
        twin = seen.setdefault((kernel.name, kernel.variant, kernel.dtype), kernel)
        if twin is not kernel:
            raise CompileError(
                f"{place(kernel)}: error: duplicate kernel {kernel.label}, already defined at {place(twin)}; "
                "give one another name, variant or dtype"
            )
        first = registry.variants(kernel.name)[0]
        if differing := kernel.shared_names ^ first.shared_names:
            raise CompileError(
                f"{place(kernel)}: error: {kernel.label} and {first.label} at {place(first)} must take the same "
                f"buffers and scalars, but only one has {', '.join(sorted(differing))}"
            )
