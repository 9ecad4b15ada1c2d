"""What `fit` accepts: an array, a memory map, a Tensor, a Dask array, or a list of shards."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array
from hostrt.ops.copy import host_array
from hostrt.vq.data.arguments import (
    MAX_CODE_DIM,
    check_real_dtype,
    is_dask_array,
    is_host_matrix,
    reals,
    unmasked_chunks,
)
from hostrt.vq.data.offsets import Centring, find_centring
from hostrt.vq.data.shards import LocalShards, Prepare, Shards


class TrainingData:
    """Checked rows and their weights."""

    def __init__(self, operator: str, x: Any, sample_weight: Any = None) -> None:
        self._is_distributed = is_dask_array(x)
        if self._is_distributed:
            check_real_dtype(operator, "X", x.dtype)
            if np.isnan(x.size):
                raise ArgumentError(f"{operator}: X must have known chunk sizes; call X.compute_chunk_sizes()")
            parts = [x]
        elif isinstance(x, list | tuple) and x and all(is_host_matrix(each) for each in x):
            parts = [reals(operator, "X", each) for each in x]
        else:
            parts = [reals(operator, "X", x)]
        for part in parts:
            if part.ndim != 2 or not 1 <= part.shape[1] <= MAX_CODE_DIM:
                raise ArgumentError(
                    f"{operator}: X must have shape (rows, D), with D from 1 to {MAX_CODE_DIM:,}, got {part.shape}"
                )
            if part.shape[1] != parts[0].shape[1]:
                raise ArgumentError(f"{operator}: X must have {parts[0].shape[1]} columns throughout, got {part.shape}")
        self._parts = parts
        self.rows: int = sum(part.shape[0] for part in parts)
        self.code_dim: int = parts[0].shape[1]
        if not self.rows:
            raise ArgumentError(f"{operator}: X must have one or more rows, got shape {parts[0].shape}")
        # Weights are scaled to at most 1, which keeps their products within float32.
        self._weights, self.weight_scale = _scaled_weights(operator, sample_weight, self.rows)

    def centring(self) -> Centring:
        return find_centring(self._parts)

    def shards(self, prepare: Prepare | None = None, offset: Array | None = None) -> Shards:
        """The rows less `offset`, as float32, and then as `prepare` makes them."""
        if self._is_distributed:
            from hostrt.vq.data.distributed import DaskShards

            return DaskShards(self._parts[0] if offset is None else self._parts[0] - offset, self._weights, prepare)
        weights = self._weights
        return LocalShards(self._parts, None if weights is None else np.asarray(weights), prepare, offset=offset)


def _scaled_weights(operator: str, sample_weight: Any, rows: int) -> tuple[Array | None, float]:
    if sample_weight is None:
        return None, 1.0
    if is_dask_array(sample_weight):
        weights = unmasked_chunks(operator, "sample_weight", sample_weight)
        check_real_dtype(operator, "sample_weight", weights.dtype)
    else:
        weights = host_array(reals(operator, "sample_weight", sample_weight))
        weights = weights if weights.ndim else np.broadcast_to(weights, rows)
    if weights.shape != (rows,):
        raise ArgumentError(f"{operator}: sample_weight must have shape {(rows,)}, got {weights.shape}")
    lowest, highest = float(weights.min()), float(weights.max())
    if not (lowest >= 0 and 0 < highest < np.inf):
        raise ArgumentError(
            f"{operator}: sample_weight must be finite, not negative and not all zero, got {lowest:g} to {highest:g}"
        )
    # A power of two scales exactly.
    scale = 2.0 ** min(int(np.ceil(np.log2(highest))), 1023)
    return (weights.astype(np.float64) / scale).astype(np.float32), scale
