"""The codes of a layer's latest training calls, since activation checkpointing repeats a call after its update."""

import math
from collections import deque
from dataclasses import dataclass, field
from functools import lru_cache
from threading import get_ident
from typing import NoReturn
from weakref import WeakSet

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from hostrt.integers import ceil_div
from hostrt.torch import library
from hostrt.torch.errors import UnsupportedError

# A layer keeps the codes of as many calls as fit in this many bytes, within these bounds.
MAX_BYTES, MIN_CALLS, MAX_CALLS = 2**25, 2, 64
# A call is known by about this many values of its input. A GPU need not recompute them bit for bit.
SAMPLE_SIZE, TOLERANCE = 1024, 1e-3
# If it did not, the calls that are within this factor of the nearest may as well be the one.
SLACK = 4


@dataclass(eq=False)
class _Run:
    """Where in autograd's graph a call was made, or repeated. Each thread numbers its own nodes."""

    thread: int = field(default_factory=get_ident)
    next_node: int = field(default_factory=library.next_node)
    is_in_function: bool = field(default_factory=library.is_in_function)
    position: tuple[int, int] = field(default_factory=library.backward_position)


@dataclass(eq=False)
class _Call:
    shape: torch.Size
    sample: Tensor
    codebooks: Tensor | None  # which the oldest call gives up, while it marks where the history starts
    without_gradients: bool = field(default_factory=library.is_under_no_grad)
    first: _Run = field(default_factory=_Run)
    repeats: WeakSet[_Run] = field(default_factory=WeakSet)  # in the backward passes that are under way


_calls = WeakIdKeyDictionary()


def remember(owner: Tensor, rows: Tensor, codebooks: Tensor) -> None:
    """`owner` is a buffer of the layer."""
    most = min(max(MAX_BYTES // codebooks.nbytes, MIN_CALLS), MAX_CALLS)
    calls = _calls.setdefault(owner, deque(maxlen=most + 1))
    calls.append(_Call(rows.shape, _sample(rows), codebooks.clone()))
    if len(calls) > most:
        calls[0].codebooks = None


def recall(owner: Tensor, rows: Tensor) -> Tensor | None:
    """Those of the call that this one repeats, or None for a new call, which a gradient's hook makes."""
    calls, now = list(_calls.get(owner, ())), _Run()
    kept = sum(each.codebooks is not None for each in calls)
    if not (equal := _with_rows(calls, rows)):
        if library.is_under_no_grad():
            return None
        _refuse(f"on rows that none of its last {kept} calls had")
    is_second = any(run.position == now.position for each in equal for run in each.repeats)
    found = equal if is_second else _placed(equal, calls[0], now) or equal
    codebooks = [each.codebooks for each in found if each.codebooks is not None]
    if len(codebooks) < len(found):
        _refuse(f"and has the codes only of its last {kept} calls")
    if not all(each.equal(codebooks[0]) for each in codebooks[1:]):
        _refuse("twice on the same rows" if is_second else "on rows that several calls with different codes had")
    library.hold_during_backward(now)
    for each in found:
        each.repeats.add(now)
    return codebooks[0].clone()


def _with_rows(calls: list[_Call], rows: Tensor) -> list[_Call]:
    """Those whose input is nearest, if it is near. A call under `no_grad` is repeated under it."""
    sample, alike = _sample(rows), [each for each in calls if each.shape == rows.shape]
    samples = torch.stack([sample, *(each.sample.to(sample.device) for each in alike)]).cpu()  # in one wait
    samples = samples.nan_to_num(0, 0, 0).double()
    gaps = (samples[1:] - samples[0]).norm(dim=1).tolist()
    widest = min(SLACK * min(gaps, default=math.inf), TOLERANCE * float(samples[0].norm()))
    equal = [each for each, gap in zip(alike, gaps, strict=True) if gap <= widest]
    mode = library.is_under_no_grad()
    return [each for each in equal if each.first.is_in_function or each.without_gradients == mode] or equal


def _placed(equal: list[_Call], oldest: _Call, now: _Run) -> list[_Call]:
    """The calls that may lie in the checkpoint of the node that is asking, or none if their places do not tell."""
    this_pass, node = now.position
    runs = {run: each for each in equal for run in (each.first, *each.repeats) if run.position[0] != this_pass}
    if any(run.position[0] >= 0 for run in runs):  # a reentrant checkpoint's own pass, over the nodes of its repeat
        runs = {run: each for run, each in runs.items() if run.thread == now.thread}
    if len(threads := {run.thread for run in runs}) > 1:
        return []
    if own := [each for run, each in runs.items() if run.is_in_function and run.next_node == node + 1]:
        return own  # a Function's node comes before all that its forward does
    if oldest.codebooks is None and oldest.first.thread in threads and oldest.first.next_node > node:
        return [oldest]
    ordered, found = sorted(runs, key=lambda run: run.next_node), []
    if library.has_saved_tensor_hooks():  # any node of a non-reentrant checkpoint may be the one that asks
        found += [run for run in ordered if run.next_node <= node][-1:]
    if library.may_be_at_checkpoint():  # Functions within a reentrant one take numbers too
        found += [run for run in ordered if run.next_node > node and run.is_in_function][:1]
    return [runs[run] for run in found]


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
