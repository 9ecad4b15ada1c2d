"""Building again whenever a source changes."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hostrt.compiler.build import Build
from hostrt.compiler.sources import slang_files
from hostrt.errors import CompileError

POLL_INTERVAL_S = 0.2
_PLACE = re.compile(r"^(.+?):\d+(?::\d+)?: ", re.MULTILINE)

Stamps = dict[Path, tuple[int, int, int]]


def watch(build: Callable[[], Build], source: Path, include: Sequence[Path] = ()) -> Iterator[Build | CompileError]:
    """Yield the outcome of `build`: at once, then after each change. It never ends."""
    known: set[Path] = set()

    def look() -> Stamps:
        """Of all that a build could pick up. Beside a single file, subfolders are not searched."""
        beside = () if source.is_dir() else source.resolve().parent.glob("*.slang")
        below = (path for root in (source, *include) for path in slang_files(root.resolve()))
        return _stamps({source.resolve(), *known, *beside, *below})

    while True:
        before = look()
        outcome: Build | CompileError
        try:
            outcome = build()
            known = set(outcome.dependencies)
        except CompileError as error:
            outcome = error
            known |= {Path(name) for name in _PLACE.findall(str(error))}
        # Stamps from before the build win, so that a file saved during it counts as changed.
        built = _stamps(known) | before
        known |= built.keys()
        yield outcome
        while look() == built:
            time.sleep(POLL_INTERVAL_S)


def _stamps(paths: Iterable[Path]) -> Stamps:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file():
                status = path.stat()
                stamps[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
    return stamps
