"""Building a registry from a source tree, compiling only what changed."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from filelock import FileLock

from hostrt.compiler.frontend.slang import Slang
from hostrt.compiler.frontend.text import SourceFiles
from hostrt.compiler.problem import locate
from hostrt.compiler.sources import SourceTree, StrPath
from hostrt.compiler.unit import Unit, UnreadableFileError, compile_file
from hostrt.errors import CompileError, RegistryError
from hostrt.files import cache_directory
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


def compile_cached(
    source: StrPath, include: Sequence[StrPath] = (), defines: Mapping[str, object] | None = None
) -> Build:
    """Build into a folder of the user's cache that belongs to this source and these options.

    The cache only saves time, so one that is damaged, full or read-only fails nothing.
    """
    tree = SourceTree(source, include, defines or {})
    key = hashlib.sha256(repr((store.VERSION, str(tree.source), tree.name, tree.flags)).encode()).hexdigest()
    folder = cache_directory() / "registries" / key[:24]
    try:
        files = tree.files()
        with ExitStack() as held:
            previous, is_kept = store.Contents([], {}), False
            with suppress(OSError, RegistryError):
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / _LOCK_NAME))
                is_kept = True
                previous = store.read(folder)
            done, contents = _update(tree, files, previous)
            if is_kept:
                with suppress(OSError):
                    store.write(folder, contents)
            return done
    except OSError as error:
        raise CompileError(f"cannot compile {tree.source}: {error}") from None


def build(
    source: StrPath,
    output: StrPath,
    include: Sequence[StrPath] = (),
    defines: Mapping[str, object] | None = None,
    check_inputs: Callable[[list[Path]], None] = lambda _: None,
) -> Build:
    """Bring the registry in `output` up to date with `source`, or leave it as it was and raise.

    `check_inputs` is given the files that were read, before any is written.
    """
    tree, directory = SourceTree(source, include, defines or {}), Path(output)
    try:
        files = tree.files()
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / _LOCK_NAME):
            done, contents = _update(tree, files, _previous(directory))
            check_inputs(done.dependencies)
            store.write(directory, contents)
            return done
    except OSError as error:
        raise CompileError(f"cannot build in {directory}: {error}") from None


def _update(tree: SourceTree, files: dict[str, Path], previous: store.Contents) -> tuple[Build, store.Contents]:
    started = time.time_ns()
    notes = {
        name: note
        for name, note in previous.sources.items()
        if name in files and note["fingerprint"] == tree.fingerprint([*note["dependencies"], *note.get("absent", ())])
    }
    kernels = [kernel for kernel in previous.kernels if kernel.source in notes]
    stale = {name: path for name, path in files.items() if name not in notes}
    outcomes = _compile_all(stale, tree)
    units = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Unit)}
    for name, unit in units.items():
        notes[name] = _note(tree, unit, started)
        kernels += unit.kernels
    dependencies = {tree.path(each) for note in notes.values() for each in note["dependencies"]}
    # A fragment that is made to be included need not compile alone.
    failures = [
        str(outcome)
        for name, outcome in outcomes.items()
        if name not in units and not (isinstance(outcome, UnreadableFileError) and files[name] in dependencies)
    ]
    if failures:
        raise CompileError("\n".join(dict.fromkeys(failures)))
    if not kernels:
        raise CompileError(f'{tree.source}:1: error: no compute entry point; mark one with [shader("compute")]')
    registry = Registry(kernels)
    _check_namesakes(registry, files)
    contents = store.Contents(list(registry), dict(sorted(notes.items())))
    warnings = dict.fromkeys(tree.with_folders(each) for note in contents.sources.values() for each in note["warnings"])
    return Build(registry, list(units), sorted(dependencies), list(warnings)), contents


def _previous(directory: Path) -> store.Contents:
    try:
        return store.read(directory)
    except store.ForeignRegistryError as error:
        raise RegistryError(f"{error}; it is left as it is, so remove it or build elsewhere") from None
    except RegistryError:
        return store.Contents([], {})


def _note(tree: SourceTree, unit: Unit, started: int) -> dict[str, Any]:
    found, absent = (sorted(set(map(tree.portable_name, paths))) for paths in (unit.files.found, unit.files.absent))
    fingerprint = tree.fingerprint([*found, *absent])
    # A file saved during the build may differ from what Slang read, so it must not count as built.
    edited = any(not path.exists() or started < path.stat().st_mtime_ns <= time.time_ns() for path in unit.files.found)
    edited |= any(path.is_file() for path in unit.files.absent)
    warnings = list(map(tree.without_folders, unit.warnings))
    return {"dependencies": found, "absent": absent, "fingerprint": "" if edited else fingerprint, "warnings": warnings}


def _compile_all(files: dict[str, Path], tree: SourceTree) -> dict[str, Unit | CompileError]:
    compilers = [Slang() for _ in range(max(1, min(len(files), os.cpu_count() or 1, MAX_WORKERS)))]
    idle: SimpleQueue[Slang] = SimpleQueue()
    for slang in compilers:
        idle.put(slang)

    def attempt(name: str) -> Unit | CompileError:
        slang = idle.get()
        try:
            return compile_file(slang, files[name], name, tree)
        except CompileError as error:
            return error
        finally:
            idle.put(slang)

    pool = ThreadPoolExecutor(len(compilers))
    try:
        return dict(zip(files, pool.map(attempt, files), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for slang in compilers:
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
