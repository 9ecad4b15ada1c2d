"""The codes of a layer's latest training calls, since activation checkpointing repeats a call after its update."""

import math
from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hostrt.integers import ceil_div
from hostrt.torch.errors import UnsupportedError
from hostrt.torch.library import backward_position, forward_position, is_under_no_grad

# A layer keeps the codes of as many calls as fit in this many bytes, within these bounds.
MAX_BYTES, MIN_CALLS, MAX_CALLS = 2**25, 2, 64
# A call is known by about this many values of its input. A GPU need not recompute them bit for bit.
SAMPLE_SIZE, TOLERANCE = 1024, 1e-3


@dataclass
class _Call:
    shape: torch.Size
    sample: Tensor
    codebooks: Tensor
    without_gradients: bool
    position: int  # among autograd's nodes
    repeated_in: int = -1  # the last backward pass to ask for it
    repeated_for: int = -1  # and its node


_calls = WeakIdKeyDictionary()


def remember(owner: Tensor, rows: Tensor, codebooks: Tensor) -> None:
    """`owner` is a buffer of the layer."""
    most = min(max(MAX_BYTES // codebooks.nbytes, MIN_CALLS), MAX_CALLS)
    calls = _calls.setdefault(owner, deque(maxlen=most))
    calls.append(_Call(rows.shape, _sample(rows), codebooks.clone(), is_under_no_grad(), forward_position()))


def recall(owner: Tensor, rows: Tensor) -> Tensor | None:
    """Those of the call with the nearest input, or None for a new call, which a gradient's hook makes.

    A backward pass meets checkpoints from the latest back, and so takes calls with equal inputs in that order.
    Those that came after the node that is asking are in no checkpoint that it still has to meet.
    """
    sample, (this_pass, node), without_gradients = _sample(rows), backward_position(), is_under_no_grad()
    calls: list[_Call] = list(reversed(_calls.get(owner, ())))
    alike = [each for each in calls if each.shape == rows.shape]
    samples = torch.stack([sample, *(each.sample.to(sample.device) for each in alike)]).cpu()  # in one wait
    samples = samples.nan_to_num(0, 0, 0).double()
    sample, gaps = samples[0], list(zip((samples[1:] - samples[0]).norm(dim=1).tolist(), alike, strict=True))
    least = min((gap for gap, _ in gaps), default=math.inf)
    if least > TOLERANCE * sample.norm():
        if without_gradients:
            return None
        _refuse(f"on rows that none of its last {len(calls)} calls had")
    equal = [each for gap, each in gaps if gap == least]
    call = min(
        equal,
        key=lambda each: (
            each.repeated_in == this_pass,
            each.without_gradients != without_gradients,
            each.position > node,
        ),
    )
    if any(each is not call and (each.repeated_in, each.repeated_for) == (this_pass, node) for each in equal):
        _refuse("twice on the same rows")
    call.repeated_in, call.repeated_for = this_pass, node
    return call.codebooks.clone()


def _refuse(how: str) -> NoReturn:
    raise UnsupportedError(
        f"a quantizer in training mode was called during a backward pass, {how}, so it cannot tell which call to "
        "repeat; keep it outside activation checkpointing"
    )


def _sample(rows: Tensor) -> Tensor:
    """A fixed random projection, so that every value and its place count."""
    flat = (rows if rows.is_cuda else rows.cpu()).reshape(-1)
    width = max(ceil_div(len(flat), SAMPLE_SIZE), 1)
    flat = F.pad(flat, (0, -len(flat) % width)) if len(flat) % width else flat
    return (flat.view(-1, width) * _weights(width, flat.device)).nansum(1)


@lru_cache(maxsize=16)
def _weights(width: int, device: torch.device) -> Tensor:
    """Made on the device, as an upload would wait for it."""
    return torch.randn(width, dtype=torch.float32, device=device, generator=torch.Generator(device).manual_seed(0))
