"""The names that a kernel's arguments go by."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hostrt.compiler.lowering.reflection import ENTRY, Path
from hostrt.compiler.problem import KernelError


class Candidate(NamedTuple):
    """An argument that is yet to be named. `short` leaves out the block or struct that holds it."""

    path: Path
    short: str
    prefers_short: bool
    required: bool

    @property
    def full(self) -> str:
        return joined(self.path)


def joined(path: Path) -> str:
    return "_".join(part for part in path if part != ENTRY)


def choose_names(candidates: Sequence[Candidate], taken: Collection[str]) -> list[tuple[str, ...]]:
    """Each one's name, then its other name if that is free. One that is optional, and whose name is not, gets none."""
    counts = Counter(each.short if each.prefers_short else each.full for each in candidates if each.required)
    counts.update(taken)
    names = [
        each.short if each.prefers_short and counts[each.short] <= each.required else each.full for each in candidates
    ]
    owners = dict.fromkeys(taken, -1)
    for at in sorted(range(len(names)), key=lambda at: not candidates[at].required):
        if owners.setdefault(names[at], at) != at and candidates[at].required:
            short = candidates[at].short
            raise KernelError(f"two arguments are both passed as {short!r}; rename one", near=short)
    others = [each.full if name == each.short else each.short for name, each in zip(names, candidates, strict=True)]
    counts = Counter([*others, *owners])
    return [
        () if owners[name] != at else (name, other) if counts[other] == 1 else (name,)
        for at, (name, other) in enumerate(zip(names, others, strict=True))
    ]


def qualified(expression: str, holder: Path, names: Collection[str], siblings: Collection[str]) -> str:
    """An expression on a member of `holder`, with each name that is not one of `names` taken as another member's."""

    def resolve(match: re.Match[str]) -> str:
        sibling = joined((*holder, match[0]))
        return sibling if match[0] not in names and sibling in siblings else match[0]

    return re.sub(r"(?<![\w.])[^\W\d]\w*", resolve, expression)
