"""The exponential moving average that trains a codebook, whole and in its two halves."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.integers import spans
from hostrt.operators import operator
from hostrt.operators.arguments import LARGEST_FLOAT, Array, device_of, flag, integer, real
from hostrt.operators.batches import batch_rows
from hostrt.operators.kernels import builtin
from hostrt.operators.kinds import is_on_device
from hostrt.operators.transfers import int32_indices, narrowed, widened
from hostrt.runtime import Device, Tensor, default_device
from hostrt.runtime.dlpack import is_cuda_tensor
from hostrt.vq import arguments
from hostrt.vq.arguments import MAX_CODE_DIM, MAX_CODES, MAX_SEED, as_matrix, is_float, reshaped
from hostrt.vq.frames import PLAIN, SMALLEST_MAGNITUDE, is_wide, resolves
from hostrt.vq.matrices import blocks_of, threads_per_row
from hostrt.vq.statistics import Statistics, sum_by_code

# Up to here one dispatch beats five or more, though it reads every index for every code.
MAX_ROWS_IN_ONE_PASS = 512
MAX_CODES_IN_ONE_PASS = 1024

# By the names of their parameters.
Operands = dict[str, Any]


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

    `latent` is (..., D) and `indices` (...). No input is written, and the same inputs give the same bits. Code k has a
    running sum m = `embed_sum[k]` and a running count n = `cluster_size[k]`. Over the rows whose index is k:

    1. n = decay * n + (1 - decay) * (number of rows), and m = decay * m + (1 - decay) * (sum of rows).
    2. code = m / max(n, epsilon).
    3. With `normalize`, the code (not m) is divided by its root mean square, if that exceeds epsilon.
    4. If n < dead_threshold, the code is revived: code = m = latent[h mod rows], unnormalized, and n = 1.

    In wrapping 32-bit arithmetic, h is:

        h = ((k + 1) * 2654435761) xor (seed * 2246822519) xor (seed >> 15)
        h = (h xor (h >> 13)) * 3266489917
        h = h xor (h >> 16)

    A row whose index is out of range adds nothing, even if it holds NaN, but step 4 may pick any row. If that one holds
    NaN or inf, the code is not revived in this step. Zero rows, or a decay outside [0, 1], is refused.
    """
    rule = _rule("ema_update", decay, epsilon, dead_threshold, seed, normalize)
    if type(latent) is type(indices) is type(embed_sum) is type(cluster_size) is Tensor:
        return _update(latent, indices, embed_sum, cluster_size, **rule)  # type: ignore[no-any-return]
    operands = _checked("ema_update", embed_sum=embed_sum, cluster_size=cluster_size, latent=latent, indices=indices)
    _check_rounding("ema_update", operands)
    batch = {name: operands[name] for name in ("latent", "indices")}
    if not any(map(is_on_device, batch.values())):
        device, (num_codes, code_dim) = device_of("ema_update", **operands), operands["embed_sum"].shape
        if batch["indices"].size > batch_rows(device.info, code_dim):
            del operands["indices"]
            return _apply_to_any(_streamed_statistics(device, num_codes, batch)._asdict() | operands, rule)
    return _update(**_for_kernels(operands), **rule)  # type: ignore[no-any-return]


def gather_statistics(latent: Any, indices: Any, num_codes: int, *, weights: Any = None) -> Statistics:
    """Count and sum the rows of `latent` (..., D) by their `indices` (...), in float32.

    `weights` (...) scale each row and its count. A row adds nothing, even if it holds NaN, where its
    index is out of range or its weight is zero.
    """
    name = "gather_statistics"
    num_codes = integer(name, "num_codes", num_codes, 1, MAX_CODES)
    if type(latent) is type(indices) is Tensor and (weights is None or type(weights) is Tensor):
        return _gather(num_codes, latent, indices, weights)  # type: ignore[no-any-return]
    _check_rounding(name, batch := _checked(name, "weights", latent=latent, indices=indices, weights=weights))
    if not any(map(is_on_device, batch.values())):
        return _streamed_statistics(default_device(), num_codes, batch)
    return _gather(num_codes, **_for_kernels(batch))  # type: ignore[no-any-return]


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
    name = "apply_statistics"
    rule = _rule(name, decay, epsilon, dead_threshold, seed, normalize)
    if not (isinstance(statistics, tuple | list) and len(statistics) == len(Statistics._fields)):
        raise ArgumentError(f"{name}: statistics must be (counts, sums), got {type(statistics).__name__}")
    if latent is None and dead_threshold > 0:
        raise ArgumentError(f"{name}: latent must hold rows to revive from if dead_threshold is above 0, got None")
    given = *statistics, embed_sum, cluster_size, latent
    if all(type(each) is Tensor for each in given[: 4 + (latent is not None)]):
        return _apply(*given, **rule)  # type: ignore[no-any-return]
    _check_rounding(name, operands := _checked_apply(*given))
    return _apply_to_any(operands, rule)


def _rule(name: str, decay: Any, epsilon: Any, dead_threshold: Any, seed: Any, normalize: Any) -> dict[str, Any]:
    """The kernels' scalars. The operators only hand them on, so a new value needs no new trace."""
    return {
        "decay": real(name, "decay", decay, 0, 1),
        "epsilon": real(name, "epsilon", epsilon, 0),
        "dead_threshold": real(name, "dead_threshold", dead_threshold),
        "seed": integer(name, "seed", seed, 0, MAX_SEED),
        "normalize": flag(name, "normalize", normalize),
    }


def _checked(operator: str, optional: str | None = None, **given: Any) -> Operands:
    """`embed_sum` and `latent` settle the shapes of those that follow. The `optional` one is left out if it is None.

    A CUDA tensor stays as it is, and is checked once the operator has made a Tensor of it.
    """
    operands, shapes = Operands(), dict[str, arguments.Shape]()
    for name, value in given.items():
        if value is None and name == optional:
            continue
        check = arguments.code_numbers if name == "indices" else arguments.reals
        operands[name] = value if is_cuda_tensor(value) else check(operator, name, value, shapes.get(name))
        shape = tuple(operands[name].shape)
        if name == "embed_sum":
            arguments.check_codebook_shape(operator, name, shape)
            shapes |= {"cluster_size": shape[:1], "counts": shape[:1], "sums": shape, "latent": shape[1]}
        elif name == "latent":
            if (code_dim := shapes.get(name)) and 0 in shape:
                raise ArgumentError(f"{operator}: latent must have one or more rows of {code_dim}, got shape {shape}")
            if not code_dim and (len(shape) < 2 or not 1 <= shape[-1] <= MAX_CODE_DIM):
                raise ArgumentError(
                    f"{operator}: latent must have shape (rows, D), with D from 1 to {MAX_CODE_DIM:,}, got {shape}"
                )
            shapes |= {"indices": shape[:-1], "weights": shape[:-1]}
    return operands


def _checked_apply(counts: Any, sums: Any, embed_sum: Any, cluster_size: Any, latent: Any) -> Operands:
    averages = {"embed_sum": embed_sum, "cluster_size": cluster_size}
    return _checked("apply_statistics", "latent", **averages, latent=latent, counts=counts, sums=sums)


def _for_kernels(operands: Operands) -> Operands:
    """With each array in a dtype that the kernels read."""
    results = dict(operands)
    for name, value in operands.items():
        if not (is_on_device(value) or is_float(value)):
            with np.errstate(over="ignore"):  # in a row that has no code
                results[name] = int32_indices(np.asarray(value)) if name == "indices" else np.asarray(value, np.float32)
    return results


def _check_rounding(operator: str, operands: Operands) -> None:
    """Arrays of any real dtype are rounded to the float32 of the results. Refuse those that it cannot resolve."""
    for name, value in reversed(operands.items()):  # rows before the averages of them
        if name == "indices" or is_on_device(value) or not is_wide(value):
            continue
        is_matrix, indices = value.ndim > 1 and name != "weights", operands.get("indices") if name == "latent" else None
        rows = as_matrix(value) if is_matrix else np.asarray(value).reshape(-1, 1)
        if indices is not None:
            indices = reshaped(np.asarray(indices.cpu() if is_cuda_tensor(indices) else indices), rows.shape[:1])
        largest, totals = 0.0, np.zeros((2, 2))
        for span in blocks_of(rows):
            block = np.asarray(rows[span], np.float64)
            own = np.where(np.isfinite(block).all(axis=1), 0 if indices is None else indices[span].astype(np.int64), -1)
            largest = max(largest, np.abs(block[own >= 0]).max(initial=0))
            if largest <= LARGEST_FLOAT and is_matrix:
                totals += [PLAIN.rounding(block, each, None) for each in (np.minimum(own, 0), own)]
        if largest > LARGEST_FLOAT or 0 < largest < SMALLEST_MAGNITUDE or not all(resolves(*each) for each in totals):
            raise ArgumentError(
                f"{operator}: float32 cannot resolve {name}, whose values reach {largest:.3g}, and the results are "
                "float32; subtract the rows' offset and scale them, or use vq.Codebook, which does"
            )


def _flattened(latent: Any, **others: Any) -> Operands:
    """`latent` as a matrix, and the others, which have a value for each of its rows, as vectors."""
    latent = as_matrix(latent)
    return {"latent": latent} | {name: reshaped(each, latent.shape[:1]) for name, each in others.items()}


def _streamed_statistics(device: Device, num_codes: int, batch: Operands) -> Statistics:
    """Those of checked arrays of any size, as arrays."""
    batch = _flattened(**batch)
    rows, code_dim = batch["latent"].shape
    cuts = spans(max(rows, 1), batch_rows(device.info, code_dim))
    parts = ({name: each[span] for name, each in batch.items()} for span in cuts)
    with device.as_default(), np.errstate(over="ignore", invalid="ignore"):
        return sum(_gather(num_codes, **_for_kernels(part)) for part in parts)  # type: ignore[return-value]


def _apply_to_any(operands: Operands, rule: dict[str, Any]) -> tuple[Any, Any, Any]:
    # The rows of an array may not fit on the device, so only the one for each code is sent.
    if picked := "latent" in operands and not is_on_device(operands["latent"]):
        rows = as_matrix(operands["latent"])
        operands["latent"] = rows[_revival_rows(len(operands["sums"]), rule["seed"], len(rows))]
    return _apply(**_for_kernels(operands), picked=picked, **rule)  # type: ignore[no-any-return]


def _revival_rows(num_codes: int, seed: int, rows: int) -> Array:
    """The shaders' `revival_row` of every code."""
    mixed = np.arange(1, num_codes + 1, dtype=np.uint32) * np.uint32(2654435761)
    mixed ^= np.uint32((seed * 2246822519 % 2**32) ^ (seed >> 15))
    mixed = (mixed ^ (mixed >> 13)) * np.uint32(3266489917)
    return (mixed ^ (mixed >> 16)).astype(np.int64) % rows


def _updated(latent: Tensor, indices: Tensor, embed_sum: Tensor, cluster_size: Tensor, **rule: float) -> Any:
    given = _checked("ema_update", embed_sum=embed_sum, cluster_size=cluster_size, latent=latent, indices=indices)
    latent, indices = _flattened(given["latent"], indices=given["indices"]).values()
    latent, (rows, code_dim), num_codes = widened(latent), latent.shape, len(embed_sum)
    if rows > MAX_ROWS_IN_ONE_PASS or num_codes > MAX_CODES_IN_ONE_PASS:
        counts, sums = sum_by_code(latent, indices, num_codes)
        return _apply(counts, sums, embed_sum, cluster_size, latent, **rule)
    codebook, sums, sizes = map(latent.device.empty, (embed_sum.shape, embed_sum.shape, num_codes))
    builtin("vq_ema_update")(
        latent=latent,
        indices=narrowed(indices),
        embed_sum_input=widened(embed_sum),
        cluster_size_input=widened(cluster_size),
        codebook_output=codebook,
        embed_sum_output=sums,
        cluster_size_output=sizes,
        rows=rows,
        code_dim=code_dim,
        num_codes=num_codes,
        **rule,
    )
    return codebook, sums, sizes


def _applied(
    counts: Tensor, sums: Tensor, embed_sum: Tensor, cluster_size: Tensor, latent: Tensor | None = None, **rule: float
) -> Any:
    latent = _checked_apply(counts, sums, embed_sum, cluster_size, latent).get("latent")
    sums, code_dim = widened(sums), sums.shape[1]
    embed_sum, cluster_size, codebook = builtin("vq_apply_statistics")(
        counts=widened(counts),
        sums=sums,
        embed_sum_input=widened(embed_sum),
        cluster_size_input=widened(cluster_size),
        latent=sums if latent is None else widened(latent),
        rows=0 if latent is None else latent.size // code_dim,
        lanes=threads_per_row(code_dim),
        **{"picked": False} | rule,
    )
    return codebook, embed_sum, cluster_size


def _gathered(num_codes: int, latent: Tensor, indices: Tensor, weights: Tensor | None = None) -> Statistics:
    batch = _checked("gather_statistics", "weights", latent=latent, indices=indices, weights=weights)
    return sum_by_code(num_codes=num_codes, **_flattened(**batch))


_updated.__name__, _gathered.__name__, _applied.__name__ = "ema_update", "gather_statistics", "apply_statistics"
_update, _gather, _apply = operator(_updated), operator(_gathered), operator(_applied)  # with those names for errors
