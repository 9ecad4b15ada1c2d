"""All that updates change in a codebook."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators.arguments import Array
from hostrt.runtime import Device, Tensor
from hostrt.runtime.snapshot import Snapshot
from hostrt.vq.frames import PLAIN, Frame
from hostrt.vq.model import stored_array

# The age of a code that has not yet had a row of its own to start from.
UNBORN = -1


class CodebookState(NamedTuple):
    """As the kernels, a `state_dict` and a layer's buffers all have it. The first three are float32, the rest int64."""

    codes: Any  # (num_codes, code_dim)
    embed_sum: Any  # (num_codes, code_dim)
    cluster_size: Any  # (num_codes,)
    ages: Any  # (num_codes,)
    steps: Any  # ()
    revivals: Any  # ()


_DTYPES = CodebookState(*[np.float32] * 3, *[np.int64] * 3)
_PARTS = {name: at for at, name in enumerate((*CodebookState._fields, "dropped"))}


class KeptState:
    """A `Codebook`'s state between two steps, on a device or not. It never changes, so whoever holds one has it whole.

    Its parts are those of a CodebookState, whose codes and sums are in `frame`, and a count of steps that overflowed.
    """

    def __init__(
        self, parts: Sequence[Tensor] | Sequence[Array], is_started: bool, frame: Frame, reported: int = 0
    ) -> None:
        self._snapshot, self.is_started, self.frame = Snapshot(parts), is_started, frame
        self._reported = reported  # of the steps that overflowed

    @classmethod
    def of(cls, state: CodebookState, frame: Frame = PLAIN) -> "KeptState":
        """From arrays, which it takes over."""
        return cls([*map(np.asarray, state, _DTYPES), np.zeros((), np.int32)], bool(state.steps), frame)

    @classmethod
    def blank(cls, num_codes: int, code_dim: int) -> "KeptState":
        zeros = np.zeros((num_codes, code_dim), np.float32)
        return cls.of(CodebookState(zeros, zeros, np.zeros(num_codes), np.full(num_codes, UNBORN), 0, 0))

    @classmethod
    def restored(cls, arrays: Mapping[str, Any]) -> "KeptState":
        """From what `arrays` gives, which it takes over."""
        state = CodebookState(*(arrays[name] for name in CodebookState._fields))
        if "offset" not in arrays:
            return cls.of(state)
        frame, framed = Frame(arrays["offset"], int(arrays["exponent"])), arrays["framed_codes"]
        # The framed codes have digits that float64 may not, but a caller may have set the others.
        codes = np.where(frame.restored(framed) == state.codes, framed, frame.rounded(state.codes))
        return cls.of(state._replace(codes=codes), frame)

    @classmethod
    def checked(cls, arrays: Mapping[str, Any], num_codes: int, code_dim: int) -> "KeptState":
        """From a copy of a caller's arrays."""
        matrix = num_codes, code_dim
        shapes = matrix, matrix, (num_codes,), (num_codes,), (), ()
        kinds = dict(zip(CodebookState._fields, zip(_DTYPES, shapes, strict=True), strict=True))
        if arrays.keys() & {"offset", "exponent", "framed_codes"}:
            kinds |= {"codes": (np.float64, matrix), "framed_codes": kinds["codes"]}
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
        return cls.restored(loaded)

    def followed_by(self, state: CodebookState, dropped: Tensor) -> "KeptState":
        """What a step made from this one's `tensors`."""
        return KeptState([*state, dropped], True, self.frame, self._reported)

    def tensors(self, device: Device) -> tuple[CodebookState, Tensor]:
        """The state and the count of dropped steps."""
        *state, dropped = [self._snapshot.tensor(part, device) for part in _PARTS.values()]
        return CodebookState(*state), dropped

    def codes_on(self, device: Device) -> Tensor:
        return self._snapshot.tensor(_PARTS["codes"], device)

    def array(self, name: str) -> Array:
        """One part, read-only and in the frame."""
        return self._snapshot.array(_PARTS[name])

    def codes(self) -> Array:
        """Read-only. They are float64 if there is a frame."""
        codes = self.array("codes") if self.frame.is_plain else self.frame.restored(self.array("codes"))
        codes.flags.writeable = False
        return codes

    def arrays(self) -> dict[str, Array]:
        """A copy of it all."""
        views = {name: self.array(name) for name in CodebookState._fields} | {"codes": self.codes()}
        if not self.frame.is_plain:
            offset = np.zeros(views["codes"].shape[1]) if self.frame.offset is None else self.frame.offset
            views |= {"framed_codes": self.array("codes"), "offset": offset}
            views["exponent"] = np.array(self.frame.exponent, np.int16)
        return {name: view.copy() for name, view in views.items()}

    def take_dropped(self) -> int:
        """How many steps have overflowed since this was last asked."""
        dropped = int(self.array("dropped"))
        unreported, self._reported = dropped - self._reported, dropped
        return unreported


def overflow_error(earlier: int = 0) -> ArgumentError:
    """For this call's batch, or for some `earlier` ones."""
    message = "Codebook: the batch's sums must fit in float32, got an overflow; scale it down"
    if earlier:
        message += f". That was in {earlier:,} of the earlier updates on Tensors, which changed nothing"
    return ArgumentError(message)
