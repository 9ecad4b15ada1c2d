"""The codes of a layer's latest training calls, since activation checkpointing repeats a call after its update."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hostrt.integers import ceil_div
from hostrt.torch.errors import UnsupportedError
from hostrt.torch.library import backward_position, is_in_function, is_under_no_grad, may_be_at_checkpoint, next_node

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
    next_node: int
    functions: set[int]  # the latest node, each time that it ran in the forward of an autograd Function
    repeats: dict[int, int] = field(default_factory=dict)  # each backward pass that asked for it, and its node

    def is_after(self, node: int) -> bool:
        """Whether it surely is. A Function's own node comes before all that its forward does."""
        return self.next_node > node and not (self.functions and may_be_at_checkpoint())


_calls = WeakIdKeyDictionary()


def remember(owner: Tensor, rows: Tensor, codebooks: Tensor) -> None:
    """`owner` is a buffer of the layer."""
    most = min(max(MAX_BYTES // codebooks.nbytes, MIN_CALLS), MAX_CALLS)
    calls = _calls.setdefault(owner, deque(maxlen=most))
    calls.append(_Call(rows.shape, _sample(rows), codebooks.clone(), is_under_no_grad(), next_node(), _function_node()))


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
            this_pass in each.repeats,
            each.without_gradients != without_gradients,
            node not in each.functions,
            each.is_after(node),
        ),
    )
    if any(each is not call and each.repeats.get(this_pass) == node for each in equal):
        _refuse("twice on the same rows")
    call.repeats[this_pass] = node
    call.functions |= _function_node()  # an inner checkpoint repeats it again
    return call.codebooks.clone()


def _function_node() -> set[int]:
    return {next_node() - 1} if is_in_function() else set()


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
