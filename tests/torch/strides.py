"""A check of converted layers that the CPU's and CUDA's tests share."""

import copy

import torch
from torch import nn

import hostrt.torch as ht

SHAPES = {1: (2, 3, 11), 2: (2, 3, 9, 8), 3: (2, 2, 5, 6, 4)}
LAYERS = {"MaxPool": [2], "AvgPool": [2], "LPPool": [2, 2], "AdaptiveMaxPool": [3], "AdaptiveAvgPool": [3]}


def assert_strides_are_kept(rank, place):
    def check(layer, *given):
        ours, theirs = ht.convert(copy.deepcopy(layer))(*given), layer(*given)
        long = [axis for axis, size in enumerate(theirs.shape) if size > 1]
        assert [ours.stride(axis) for axis in long] == [theirs.stride(axis) for axis in long], (
            layer,
            given[0].stride(),
        )

    last = torch.ones(SHAPES[rank], device=place, requires_grad=True).movedim(1, -1).contiguous().movedim(-1, 1)
    for name, arguments in LAYERS.items():
        for x in (last, last.detach(), last[..., 1:]):
            check(getattr(nn, f"{name}{rank}d")(*arguments), x)
    check(getattr(nn, f"MaxUnpool{rank}d")(2), *getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)(last))
