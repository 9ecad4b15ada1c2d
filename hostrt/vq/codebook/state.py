"""All that updates change in a `Codebook`, as the host and the device each lay it out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.runtime import Device, Tensor
from hostrt.runtime.snapshot import Snapshot
from hostrt.vq.frames import PLAIN, Frame
from hostrt.vq.model import stored_array

# The age of a code that has not yet had a row of its own to start from.
UNBORN = -1

_CODES, _EMBED_SUM, _LEDGER = _PARTS = range(3)
# A ledger is words: a header, then a record for each code, as shaders/ml/vq/codebook/ledger.slang has them.
_HEADER = np.dtype([("of_step", "u4", 2), ("dropped", "u4"), ("unused", "u4"), ("steps", "i8"), ("revivals", "i8")])
_RECORD = np.dtype([("cluster_size", "f4"), ("rank", "u4"), ("ages", "i8")])
_HEADER_WORDS, _RECORD_WORDS = _HEADER.itemsize // 4, _RECORD.itemsize // 4


class State:
    """The state between two steps. Its values never change, so whoever holds one has a whole state.

    Its codes and their sums are in `frame`.
    """

    def __init__(
        self, parts: Sequence[Tensor] | Sequence[Array], is_started: bool, frame: Frame, reported: int = 0
    ) -> None:
        self._snapshot, self.is_started, self.frame = Snapshot(parts), is_started, frame
        self._reported = reported  # of the dropped steps that the ledger counts

    @classmethod
    def of(cls, arrays: Mapping[str, Any]) -> "State":
        """From what `arrays` gives, which it takes over."""
        ledger = np.zeros(ledger_words(len(arrays["codes"])), np.uint32)
        for name, field in _fields(ledger).items():
            field[...] = arrays[name]
        codes, frame = arrays["codes"], PLAIN
        if "offset" in arrays:
            frame = Frame(arrays["offset"], int(arrays["exponent"]))
            # The framed codes have digits that float64 may not, but a caller may have set the others.
            codes = np.where(
                frame.restored(arrays["framed_codes"]) == codes, arrays["framed_codes"], frame.rounded(codes)
            )
        return cls([codes, arrays["embed_sum"], ledger], bool(arrays["steps"]), frame)

    @classmethod
    def blank(cls, num_codes: int, code_dim: int) -> "State":
        matrices = {name: np.zeros((num_codes, code_dim), np.float32) for name in ("codes", "embed_sum")}
        return cls.of(matrices | {"cluster_size": 0, "ages": UNBORN, "steps": 0, "revivals": 0})

    @classmethod
    def checked(cls, arrays: Mapping[str, Any], num_codes: int, code_dim: int) -> "State":
        """From a copy of a caller's arrays."""
        kinds: dict[str, tuple[Any, tuple[int, ...]]] = {
            "codes": (np.float32, (num_codes, code_dim)),
            "embed_sum": (np.float32, (num_codes, code_dim)),
            "cluster_size": (np.float32, (num_codes,)),
            "ages": (np.int64, (num_codes,)),
            "steps": (np.int64, ()),
            "revivals": (np.int64, ()),
        }
        if arrays.keys() & {"offset", "exponent", "framed_codes"}:
            kinds |= {"codes": (np.float64, (num_codes, code_dim)), "framed_codes": kinds["codes"]}
            kinds |= {"offset": (np.float64, (code_dim,)), "exponent": (np.int16, ())}
        try:
            loaded = {name: stored_array(arrays, name, *kind) for name, kind in kinds.items()}
        except ArgumentError as error:
            raise ArgumentError(f"Codebook: {error}") from None
        for name in ("cluster_size", "steps", "revivals"):
            if loaded[name].min() < 0:
                raise ArgumentError(f"Codebook: {name} must not be negative, got {loaded[name].min()}")
        if loaded["ages"].min() < UNBORN:
            raise ArgumentError(f"Codebook: ages must be at least {UNBORN}, got {loaded['ages'].min()}")
        return cls.of(loaded)

    def in_frame(self, frame: Frame) -> "State":
        """The same values, as those of another frame."""
        return State([self._snapshot.array(part) for part in _PARTS], self.is_started, frame)

    def followed_by(self, tensors: Sequence[Tensor]) -> "State":
        """The state that a step made from this one's `tensors`."""
        return State(tensors, True, self.frame, self._reported)

    def tensors(self, device: Device) -> list[Tensor]:
        """The codes, their running sums and the ledger."""
        return [self._snapshot.tensor(part, device) for part in _PARTS]

    def codes_on(self, device: Device) -> Tensor:
        return self._snapshot.tensor(_CODES, device)

    def framed_codes(self) -> Array:
        return self._snapshot.array(_CODES)

    def codes(self) -> Array:
        """Read-only. They are float64 if there is a frame."""
        if self.frame.is_plain:
            return self.framed_codes()
        codes = self.frame.restored(self.framed_codes())
        codes.flags.writeable = False
        return codes

    def counts(self) -> dict[str, Array]:
        """`cluster_size`, `ages`, `steps` and `revivals`, read-only."""
        return _fields(self._snapshot.array(_LEDGER))

    def arrays(self) -> dict[str, Array]:
        """A copy of it all."""
        views = {"codes": self.codes(), "embed_sum": self._snapshot.array(_EMBED_SUM), **self.counts()}
        if not self.frame.is_plain:
            offset = np.zeros(views["codes"].shape[1]) if self.frame.offset is None else self.frame.offset
            views |= {"framed_codes": self.framed_codes(), "offset": offset}
            views["exponent"] = np.array(self.frame.exponent, np.int16)
        return {name: view.copy() for name, view in views.items()}

    def take_dropped(self) -> int:
        """How many steps have overflowed since this was last asked."""
        dropped = int(self._snapshot.array(_LEDGER)[:_HEADER_WORDS].view(_HEADER)["dropped"][0])
        unreported, self._reported = dropped - self._reported, dropped
        return unreported


def ledger_words(num_codes: int) -> int:
    return _HEADER_WORDS + _RECORD_WORDS * num_codes


def overflow_error(earlier: int = 0) -> ArgumentError:
    """For this call's batch, or for some `earlier` ones."""
    message = "Codebook: the batch's sums must fit in float32, got an overflow; scale it down"
    if earlier:
        message += f". That was in {earlier:,} of the earlier updates on Tensors, which changed nothing"
    return ArgumentError(message)


def _fields(ledger: Array) -> dict[str, Array]:
    header, records = ledger[:_HEADER_WORDS].view(_HEADER).reshape(()), ledger[_HEADER_WORDS:].view(_RECORD)
    return {name: records[name] for name in ("cluster_size", "ages")} | {
        name: header[name] for name in ("steps", "revivals")
    }
