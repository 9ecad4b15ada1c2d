"""The exponential moving average that trains a codebook."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import ceil_div
from hostrt.ops.arguments import Operand, device_of, int32_indices
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.spec import CONTIGUOUS
from hostrt.vq.data import arguments as parameters
from hostrt.vq.data.arguments import Array, as_rows, check_codebook_shape, code_numbers, floats, reshaped
from hostrt.vq.data.batches import as_float32, batch_rows
from hostrt.vq.training.statistics import Statistics, gather

# Up to here one dispatch beats five or more, though it reads every index for every code.
MAX_ROWS_IN_ONE_PASS = 512
MAX_CODES_IN_ONE_PASS = 1024
MAX_LANES = 64

_WORD = 2**32


def ema_update(
    latent: Any,
    indices: Any,
    embed_sum: Any,
    cluster_size: Any,
    *,
    decay: float,
    epsilon: float = 1e-5,
    dead_threshold: float = 0.0,
    seed: int = 0,
    normalize: bool = False,
) -> tuple[Any, Any, Any]:
    """Blend a batch into a codebook's running state: `(codebook, embed_sum, cluster_size)`, in float32.

    `latent` is (..., D) and `indices` (...). A row whose index is out of range adds nothing. Each
    code is its running sum over `max(running count, epsilon)`, scaled to a root mean square of 1 if
    `normalize`. One whose count is below `dead_threshold` restarts from a row that `seed` picks.
    No input is written, and the same inputs give the same bits.
    """
    operator = "ema_update"
    rule = _rule(operator, decay, epsilon, dead_threshold, seed, normalize)
    state = _state(operator, embed_sum, cluster_size)
    num_codes, code_dim = state["embed_sum"].shape
    latent = floats(operator, "latent", latent)
    rows = _some_rows(operator, latent, code_dim)
    indices = reshaped(code_numbers(operator, "indices", indices, latent.shape[:-1]), (len(rows),))
    operands = {"latent": rows, "indices": indices, **state}
    device = device_of(operator, **operands)
    if len(rows) <= batch_rows(device, code_dim):
        rows = as_float32(device, rows)
    if len(rows) <= MAX_ROWS_IN_ONE_PASS and num_codes <= MAX_CODES_IN_ONE_PASS:
        batch = {"latent": as_float32(device, rows), "indices": int32_indices(device, indices, CONTIGUOUS)}
        results = _step(device, "vq_ema_update", state, rows=len(rows), **batch, **rule)
    else:
        results = _apply(device, gather(device, num_codes, rows, indices), rows, state, rule)
    return _like(operands, results)


def apply_statistics(
    statistics: Statistics,
    embed_sum: Any,
    cluster_size: Any,
    *,
    decay: float,
    epsilon: float = 1e-5,
    dead_threshold: float = 0.0,
    seed: int = 0,
    normalize: bool = False,
    latent: Any = None,
) -> tuple[Any, Any, Any]:
    """The second half of `ema_update`, given what `gather_statistics` found in one batch or several.

    `latent` holds the rows that dead codes restart from, and is needed if `dead_threshold` is above 0.
    """
    operator = "apply_statistics"
    rule = _rule(operator, decay, epsilon, dead_threshold, seed, normalize)
    state = _state(operator, embed_sum, cluster_size)
    shape = state["embed_sum"].shape
    if not (isinstance(statistics, tuple | list) and len(statistics) == len(Statistics._fields)):
        raise ArgumentError(f"{operator}: statistics must be (counts, sums), got {type(statistics).__name__}")
    counts, sums = floats(operator, "counts", statistics[0], shape[:1]), floats(operator, "sums", statistics[1], shape)
    if latent is not None:
        rows = _some_rows(operator, floats(operator, "latent", latent), shape[1])
    elif dead_threshold > 0:
        raise ArgumentError(f"{operator}: latent must hold rows to revive from if dead_threshold is above 0, got None")
    else:
        rows = np.empty((0, shape[1]), np.float32)
    operands = {"counts": counts, "sums": sums, "latent": rows, **state}
    device = device_of(operator, **operands)
    return _like(operands, _apply(device, Statistics(counts, sums), rows, state, rule))


def _rule(operator: str, decay: Any, epsilon: Any, dead_threshold: Any, seed: Any, normalize: Any) -> dict[str, Any]:
    return {
        "decay": parameters.real(operator, "decay", decay, 0, 1),
        "epsilon": parameters.real(operator, "epsilon", epsilon, 0),
        "dead_threshold": parameters.real(operator, "dead_threshold", dead_threshold),
        "seed": parameters.integer(operator, "seed", seed, 0, parameters.MAX_SEED),
        "normalize": parameters.flag(operator, "normalize", normalize),
    }


def _state(operator: str, embed_sum: Any, cluster_size: Any) -> dict[str, Operand]:
    sums = floats(operator, "embed_sum", embed_sum)
    num_codes, _ = check_codebook_shape(operator, "embed_sum", sums.shape)
    return {"embed_sum": sums, "cluster_size": floats(operator, "cluster_size", cluster_size, (num_codes,))}


def _some_rows(operator: str, latent: Operand, code_dim: int) -> Operand:
    if not latent.size:
        raise ArgumentError(f"{operator}: latent must have one or more rows of {code_dim}, got shape {latent.shape}")
    return as_rows(operator, "latent", latent, code_dim)


def _apply(
    device: Device, statistics: Statistics, latent: Operand, state: dict[str, Operand], rule: dict[str, Any]
) -> list[Tensor]:
    num_codes, code_dim = state["embed_sum"].shape
    rows = len(latent)
    # The rows of an array may not fit on the device, so only the one for each code is sent.
    picked = not isinstance(latent, Tensor) and rows > 0
    if picked:
        latent, rows = np.asarray(latent)[_revival_rows(num_codes, rule["seed"], rows)], num_codes
    sums = as_float32(device, statistics.sums)
    return _step(
        device,
        "vq_apply_statistics",
        state,
        counts=as_float32(device, statistics.counts),
        sums=sums,
        latent=as_float32(device, latent) if rows else sums,
        rows=rows,
        picked=picked,
        lanes=min(MAX_LANES, 1 << (ceil_div(code_dim, 4) - 1).bit_length()),
        **rule,
    )


def _revival_rows(num_codes: int, seed: int, rows: int) -> Array:
    """The shaders' `revival_row` of every code."""
    mixed = np.arange(1, num_codes + 1, dtype=np.uint32) * np.uint32(2654435761)
    mixed ^= np.uint32((seed * 2246822519 % _WORD) ^ (seed >> 15))
    mixed = (mixed ^ (mixed >> 13)) * np.uint32(3266489917)
    return (mixed ^ (mixed >> 16)).astype(np.int64) % rows


def _step(device: Device, kernel: str, state: dict[str, Operand], **arguments: Any) -> list[Tensor]:
    num_codes, code_dim = shape = state["embed_sum"].shape
    codebook, embed_sum, cluster_size = device.empty(shape), device.empty(shape), device.empty(num_codes)
    device.dispatch(
        builtin(kernel),
        embed_sum_input=as_float32(device, state["embed_sum"]),
        cluster_size_input=as_float32(device, state["cluster_size"]),
        codebook_output=codebook,
        embed_sum_output=embed_sum,
        cluster_size_output=cluster_size,
        code_dim=code_dim,
        num_codes=num_codes,
        **arguments,
    )
    return [codebook, embed_sum, cluster_size]


def _like(operands: dict[str, Operand], results: list[Tensor]) -> tuple[Any, Any, Any]:
    """Tensors if any operand was one, and arrays if not."""
    on_device = any(isinstance(each, Tensor) for each in operands.values())
    codebook, embed_sum, cluster_size = (each if on_device else each.numpy() for each in results)
    return codebook, embed_sum, cluster_size
