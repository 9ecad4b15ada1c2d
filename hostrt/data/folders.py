"""Which files of a folder hold its rows, and in which order."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hostrt.data.formats import safetensors
from hostrt.data.formats.file import DataFile
from hostrt.data.formats.suffixes import FOREIGN_ARRAYS, OF_NEIGHBOURS, SUFFIXES, suffix_by_content
from hostrt.errors import ArgumentError

ADVICE = "move it, or give vq.open a list of the files to read"
# Under these a file is taken by its first bytes. Hive gives its parts no suffix.
_LOOSE_SUFFIXES = ("", ".pq", ".parq")
_NUMBER = re.compile(r"([0-9]+)")


def walk(folder: Path) -> Iterator[Path]:
    """The folder and all that is below it, links followed, in the order of their numbers. Hidden names are left out."""
    seen: dict[str, Path] = {}
    pending = [folder]
    while pending:
        yield (path := pending.pop())
        if path.is_dir():
            if (other := seen.setdefault(os.path.realpath(path), path)) is not path:
                raise ArgumentError(f"{path} is the same folder as {other}, whose rows would come twice; {ADVICE}")
            pending += reversed(_in_order([each for each in path.iterdir() if not each.name.startswith(".")]))


def data_paths(path: Path) -> list[Path]:
    """The files that hold a folder's rows, or the one file."""
    if not path.is_dir():
        return [path]
    shards, others = list[Path](), list[Path]()
    for each in walk(path):
        suffix = each.suffix.lower()
        if each.is_dir():
            # Spark and Delta Lake keep unfinished parts there, or the list of the parts that no longer count.
            if each != path and each.name in ("_temporary", "_delta_log") and any(map(Path.is_file, walk(each))):
                raise ArgumentError(f"{each} shows that not every file of {path} holds current rows; {ADVICE}")
        elif suffix not in SUFFIXES:
            if not each.name.startswith("_"):  # such as Parquet's _metadata
                is_shard = suffix in _LOOSE_SUFFIXES and each.is_file() and suffix_by_content(each)
                (shards if is_shard else others).append(each)
        elif not (suffix == ".safetensors" and safetensors.is_model(DataFile.at(each))):
            shards.append(each)
    if not shards:
        raise ArgumentError(f"the folder {path} has no .npy file, and no data in {', '.join(SUFFIXES[1:])}")
    if 0 < len(numbers := [each for each in shards if each.suffix.lower() in OF_NEIGHBOURS]) < len(shards):
        raise ArgumentError(f"{numbers[0]} may hold the numbers of true neighbours, and not more rows; {ADVICE}")
    _check_none_left_out(shards, others)
    return shards


def _check_none_left_out(shards: list[Path], others: list[Path]) -> None:
    """Refuse a file that looks like more rows. One with the very name of a shard, such as 7.json, describes it."""
    stems = {(each.parent, _stem(each)) for each in shards}
    series = {(folder, _NUMBER.sub("0", stem)) for folder, stem in stems if _NUMBER.search(stem)}
    for each in others:
        stem = _stem(each)
        is_in_series = (each.parent, _NUMBER.sub("0", stem)) in series
        if (each.parent, stem) not in stems and (is_in_series or _holds_arrays(each)):
            raise ArgumentError(
                f"{each} looks like more rows, but its name ends in none of {', '.join(SUFFIXES)}; {ADVICE}"
            )


def _holds_arrays(path: Path) -> bool:
    if any(suffix.lower() in SUFFIXES + FOREIGN_ARRAYS for suffix in path.suffixes):
        return True
    # A broken link may stand for a folder that is not mounted.
    return bool(suffix_by_content(path)) if path.is_file() else not path.exists()


def _stem(path: Path) -> str:
    """The name without its suffixes. A number after a dot is part of it."""
    return re.sub(r"(\.[a-z][a-z0-9]*)+$", "", path.name.lower())


def _in_order(paths: list[Path]) -> list[Path]:
    stems = {path: (path.stem if path.suffix.lower() in SUFFIXES else path.name).lower() for path in paths}
    named = [stem for path, stem in stems.items() if path.suffix.lower() in SUFFIXES or path.is_dir()]
    start = len(os.path.commonprefix(named))  # noqa: RUF071 - these are names, not paths
    if len(set(map(len, named))) == 1 and all(re.fullmatch("[0-9a-f]*", stem[start:]) for stem in named):
        return sorted(paths, key=lambda path: (stems[path], path.name))  # padded numbers, which may be hexadecimal

    def by_numbers(path: Path) -> tuple[list[int | str], str]:
        return [int(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(stems[path]))], path.name

    return sorted(paths, key=by_numbers)
