"""What is known of a layer's state on a card without reading it, so that a training step need not wait."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hostrt.vq.codebook.state import overflow_error


class QueuedSteps:
    """`counts` are the buffers after the codes and their sums. A fault in those two shows as an overflow."""

    def __init__(self) -> None:
        self._expected: list[tuple[int, int]] | None = None
        self._outcomes: deque[tuple[torch.cuda.Event, Tensor]] = deque()

    def is_sound(self, counts: Sequence[Tensor]) -> bool:
        """Whether they are as the last step left them. Raises, once, if a step is seen to have failed."""
        expected, self._expected, failed = self._expected, None, 0
        while self._outcomes and self._outcomes[0][0].query():
            failed += bool(self._outcomes.popleft()[1].any())
        if failed:
            raise overflow_error(failed)
        return expected is not None and expected == _versions(counts, 0)

    def note_repeat(self) -> None:
        """A checkpoint's repeated call is about to write each of them back as it is."""
        self._expected = self._expected and [(address, version + 1) for address, version in self._expected]

    def note_step(self, counts: Sequence[Tensor], overflowed: Tensor) -> None:
        """The layer is about to write each of them once."""
        if not overflowed.is_cuda:
            if overflowed.any():
                raise overflow_error()
            return
        event, flags = torch.cuda.Event(), overflowed.to("cpu", non_blocking=True)
        event.record(torch.cuda.current_stream(overflowed.device))
        self._outcomes.append((event, flags))
        self._expected = _versions(counts, 1)


_of_layers = WeakIdKeyDictionary()


def queued_steps_of(owner: Tensor) -> QueuedSteps:
    """`owner` is a buffer of the layer."""
    queued: QueuedSteps = _of_layers.get(owner) or _of_layers.setdefault(owner, QueuedSteps())
    return queued


def _versions(tensors: Sequence[Tensor], later: int) -> list[tuple[int, int]] | None:
    if any(each.is_inference() for each in tensors):  # which count no writes
        return None
    return [(each.data_ptr(), each._version + later) for each in tensors]
