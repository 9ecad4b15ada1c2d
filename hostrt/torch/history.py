"""The codes of a layer's latest training calls, since activation checkpointing repeats a call after its update."""

from collections import deque
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hostrt.torch.errors import UnsupportedError
from hostrt.torch.library import backward_pass

# A layer keeps the codes of as many calls as fit in this many bytes, within these bounds.
MAX_BYTES, MIN_CALLS, MAX_CALLS = 2**25, 2, 64
# A call is known by about this many values of its input. A GPU need not recompute them bit for bit.
SAMPLE_SIZE, TOLERANCE = 1024, 1e-3


@dataclass
class _Call:
    shape: torch.Size
    sample: Tensor
    codebooks: Tensor
    repeated_in: int = -1  # the last backward pass to ask for it


_calls = WeakIdKeyDictionary()


def remember(owner: Tensor, rows: Tensor, codebooks: Tensor) -> None:
    """`owner` is a buffer of the layer."""
    most = min(max(MAX_BYTES // codebooks.nbytes, MIN_CALLS), MAX_CALLS)
    calls = _calls.setdefault(owner, deque(maxlen=most))
    calls.append(_Call(rows.shape, _sample(rows), codebooks.clone()))


def recall(owner: Tensor, rows: Tensor) -> Tensor:
    """Those of the call with the nearest input. A backward pass meets equal ones from the latest back."""
    sample, this_pass = _sample(rows), backward_pass()
    calls: list[_Call] = list(reversed(_calls.get(owner, ())))
    gaps = [(float((each.sample - sample).norm()), each) for each in calls if each.shape == rows.shape]
    near = [(gap, each) for gap, each in gaps if gap <= TOLERANCE * sample.norm()]
    if not near:
        raise UnsupportedError(
            "a quantizer in training mode was called during a backward pass, on rows that none of its last "
            f"{len(calls)} calls had, so it cannot repeat that call; keep it outside activation checkpointing"
        )
    _, call = min(near, key=lambda pair: (pair[0], pair[1].repeated_in == this_pass))
    call.repeated_in = this_pass
    return call.codebooks.clone()


def _sample(rows: Tensor) -> Tensor:
    """Sums of runs of the values, so that every value counts."""
    flat = rows.reshape(-1)
    width = max(len(flat) // SAMPLE_SIZE, 1)
    whole = len(flat) // width * width
    return torch.cat([flat[:whole].view(-1, width).sum(1), flat[whole:].sum()[None]]).nan_to_num(0, 0, 0).double()
