"""`hostrt.aliased`, and the check that no other argument overlaps one that is written."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from hostrt.backends.protocol import DeviceInfo
from hostrt.errors import ArgumentError, type_name
from hostrt.runtime.spec import CONTIGUOUS, Shaped
from hostrt.runtime.views import overlap, share_elements

# Among flattened arguments, the key of the `meant_overlaps`.
ALIASED = "hostrt.aliased"
_FEW_USES = 16


@dataclass(frozen=True, eq=False)
class Aliased:
    tensor: Shaped


class Use(NamedTuple):
    """An input of a dispatch, and the argument that it is."""

    role: int
    name: str
    writes: bool
    is_aliased: bool
    is_copied: bool  # whether the kernel is given a copy of it


def aliased(tensor: Any) -> Any:
    """Mark a Tensor or a Texture, or a list of them, as an argument that is meant to overlap others of its dispatch.

    Both names then reach the same memory, and the driver is told so. It works in operators and graphs too.

    Any view can be passed twice. Views that overlap only in part cannot be copied for the kernel, so each must be
    contiguous, start at a multiple of `device.info.offset_alignment` bytes, and be whole 4-byte words if it is written.
    On the Kompute backend, neither of them can be a pointer or a texel buffer.
    """
    if isinstance(tensor, list | tuple):
        return [aliased(each) for each in tensor]
    if not isinstance(tensor, Shaped | Aliased):
        raise ArgumentError(
            f"aliased: it takes a Tensor or a Texture, or a list of them, got {type_name(tensor)}; "
            "dev.tensor(array) makes one"
        )
    return tensor if isinstance(tensor, Aliased) else Aliased(tensor)


def meant_overlaps(arguments: Mapping[str, Any], marked: Collection[str]) -> tuple[tuple[str, str], ...]:
    """Each marked argument that shares its storage, and any that has the same bytes as one.

    Each comes with the first that has those bytes, whose role it takes. So a copy of that serves them all.
    """
    storages: dict[int, dict[object, list[str]]] = {}
    for name, each in arguments.items():
        if isinstance(each, Shaped):
            place = each.offset or 0, each.nbytes if each.layout == CONTIGUOUS else each.spec
            storages.setdefault(id(getattr(each, "storage", each)), {}).setdefault(place, []).append(name)
    shared = (names for places in storages.values() for names in places.values() if len(places) + len(names) > 2)
    return tuple((name, names[0]) for names in shared if any(each in marked for each in names) for name in names)


def check_overlaps(kernel: str, uses: Sequence[Use], tensors: Sequence[Any], info: DeviceInfo) -> None:
    for first, second in combinations(uses, 2) if len(uses) <= _FEW_USES else _neighbours(uses, tensors):
        if not (first.writes or second.writes) or first.role == second.role:
            continue
        one, other = tensors[first.role], tensors[second.role]
        is_strided = one.spec.walk or other.spec.walk
        if not (one is other or (overlap(one, other) and (not is_strided or share_elements(one, other)))):
            continue
        if not (first.is_aliased or second.is_aliased):
            is_same = (one.start, one.nbytes) == (other.start, other.nbytes)
            raise ArgumentError(
                f"{kernel}: {first.name} and {second.name} {'are the same tensor' if is_same else 'overlap'}, "
                "and one is written; pass separate tensors, or mark one with hostrt.aliased if that is meant"
            )
        for use, tensor in ((first, one), (second, other)):
            is_ragged = tensor.offset is not None and use.writes and tensor.nbytes % 4
            if use.is_copied or is_ragged or (tensor.offset or 0) % info.offset_alignment:
                raise ArgumentError(
                    f"{kernel}: {first.name} and {second.name} overlap in part, but the kernel could only be given a "
                    f"copy of {use.name}. Pass the same view as both, or contiguous buffers of whole words that "
                    f"start at multiples of {info.offset_alignment} bytes"
                )


def _neighbours(uses: Sequence[Use], tensors: Sequence[Any]) -> Iterator[tuple[Use, Use]]:
    """The pairs that may overlap, which are few in a long list of views."""
    storages: dict[int, list[Use]] = {}
    for use in sorted(uses, key=lambda use: tensors[use.role].offset or 0):
        storages.setdefault(id(tensors[use.role].storage), []).append(use)
    for own in (own for own in storages.values() if any(use.writes for use in own)):
        for at, first in enumerate(own):
            one = tensors[first.role]
            for later in range(at + 1, len(own)):
                if not one.spec.walk and (tensors[own[later].role].offset or 0) > (one.offset or 0) + one.nbytes:
                    break
                yield first, own[later]
