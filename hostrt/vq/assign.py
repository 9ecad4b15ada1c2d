"""Exact nearest-code assignment: checking the arguments, and streaming arrays through the device."""

import math
from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.runtime.operands import builtin, device_of, float_type, operand
from hostrt.runtime.tensor import Tensor

METRICS = ("l2", "cosine", "dot")
FORMATS = ("f32", "f16", "bf16")


def assign(x: Any, codebook: Any, *, metric: str = "l2", return_distances: bool = False) -> Any:
    """The int32 index of the nearest code for each row of `x`, and with `return_distances` its float32 distance.

    A row with NaN or inf gets index -1 and distance NaN.
    """
    x, codebook = operand("assign", "x", x), operand("assign", "codebook", codebook)
    formats = float_type("assign", "x", x), float_type("assign", "codebook", codebook)
    if metric not in METRICS:
        raise ArgumentError(f"assign: metric must be one of {METRICS}, got {metric!r}")
    if codebook.ndim != 2 or 0 in codebook.shape or x.ndim < 2 or x.shape[-1] != codebook.shape[1]:
        raise ArgumentError(f"assign: codebook must be [codes, D] for x [..., D], got {codebook.shape} and {x.shape}")
    device = device_of("assign", x=x, codebook=codebook)
    on_device = isinstance(x, Tensor) or isinstance(codebook, Tensor)
    x, codebook = (v if isinstance(v, Tensor) else device.tensor(v, layout="contiguous") for v in (x, codebook))
    (num_codes, code_dim), rows = codebook.shape, math.prod(x.shape[:-1])
    indices = device.empty(x.shape[:-1], np.int32)
    distances = device.empty(x.shape[:-1] if return_distances else 1)
    team_size = 1 if num_codes * (code_dim + 20) <= 2**16 else 128
    piece = num_codes if team_size == 1 else 128 * (2**15 // (code_dim + 20))
    standing, unused = device.empty(3 * rows if piece < num_codes else 1, np.uint32), device.empty(4, np.uint32)
    for first in range(0, num_codes, piece):
        device.dispatch(
            builtin("vq_assign_settle"),
            x=x,
            codebook=codebook,
            shortlists=unused,
            standing=standing,
            indices=indices,
            distances=distances,
            first_row=0,
            rows=rows,
            first_code=first,
            num_codes=min(piece, num_codes - first),
            first_index=first,
            code_dim=code_dim,
            columns=1,
            group_size=1,
            rows_per_workgroup=128 // team_size,
            team_size=team_size,
            shortlisted=0,
            merging=int(piece < num_codes),
            with_distances=int(return_distances),
            metric=METRICS.index(metric),
            row_format=FORMATS.index(formats[0]),
            code_format=FORMATS.index(formats[1]),
            aligned=code_dim % 4 == 0,
        )
    results = [each if on_device else each.numpy() for each in (indices, distances)[: 1 + return_distances]]
    return tuple(results) if return_distances else results[0]
