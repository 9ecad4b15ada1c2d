"""The exponential moving average that trains a codebook."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.operators import operator
from hostrt.operators.arguments import Array, device_of, flag, integer, real
from hostrt.operators.batches import batch_rows
from hostrt.operators.conversions import narrowed
from hostrt.operators.kernels import builtin
from hostrt.operators.transfers import widened
from hostrt.runtime import Tensor
from hostrt.vq.arguments import MAX_SEED, check_codebook_shape, check_width, is_on_device
from hostrt.vq.matrices import threads_per_row
from hostrt.vq.operands import Operands, check_rounding, checked, flattened, for_kernels, named
from hostrt.vq.statistics import Statistics, streamed_statistics, sum_by_code

# Up to here one dispatch beats five or more, though it reads every index for every code.
MAX_ROWS_IN_ONE_PASS = 512
MAX_CODES_IN_ONE_PASS = 1024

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
    rule = _rule("ema_update", decay, epsilon, dead_threshold, seed, normalize)
    if type(latent) is type(indices) is type(embed_sum) is type(cluster_size) is Tensor:
        return _update(latent, indices, embed_sum, cluster_size, **rule)  # type: ignore[no-any-return]
    batch, averages = _checked_update(latent, indices, embed_sum, cluster_size)
    check_rounding("ema_update", batch | averages)
    if not any(map(is_on_device, batch.values())):
        device, (rows, code_dim) = device_of("ema_update", **averages), flattened(batch)["latent"].shape
        if rows > batch_rows(device.info, code_dim):
            statistics = streamed_statistics(device, len(averages["embed_sum"]), batch)
            return _apply_to_any(statistics._asdict() | averages | {"latent": batch["latent"]}, rule)
    return _update(**for_kernels(batch | averages), **rule)  # type: ignore[no-any-return]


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
    check_rounding(name, operands := _checked_apply(*given))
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


def _checked_averages(name: str, embed_sum: Any, cluster_size: Any) -> Operands:
    averages = checked(name, embed_sum=embed_sum)
    num_codes, _ = check_codebook_shape(name, "embed_sum", tuple(averages["embed_sum"].shape))
    return averages | checked(name, (num_codes,), cluster_size=cluster_size)


def _checked_rows(name: str, latent: Any, code_dim: int) -> Operands:
    shape = tuple((rows := checked(name, latent=latent))["latent"].shape)
    if 0 in shape:
        raise ArgumentError(f"{name}: latent must have one or more rows of {code_dim}, got shape {shape}")
    check_width(name, "latent", shape, code_dim)
    return rows


def _checked_update(latent: Any, indices: Any, embed_sum: Any, cluster_size: Any) -> tuple[Operands, Operands]:
    averages = _checked_averages("ema_update", embed_sum, cluster_size)
    rows = _checked_rows("ema_update", latent, averages["embed_sum"].shape[1])
    return rows | checked("ema_update", tuple(rows["latent"].shape[:-1]), indices=indices), averages


def _checked_apply(counts: Any, sums: Any, embed_sum: Any, cluster_size: Any, latent: Any) -> Operands:
    name = "apply_statistics"
    shape = tuple((averages := _checked_averages(name, embed_sum, cluster_size))["embed_sum"].shape)
    operands = checked(name, shape[:1], counts=counts) | checked(name, shape, sums=sums) | averages
    return operands if latent is None else operands | _checked_rows(name, latent, shape[1])


def _apply_to_any(operands: Operands, rule: dict[str, Any]) -> tuple[Any, Any, Any]:
    # The rows of an array may not fit on the device, so only the one for each code is sent.
    if picked := "latent" in operands and not is_on_device(operands["latent"]):
        rows = flattened({"latent": operands["latent"]})["latent"]
        operands["latent"] = rows[_revival_rows(len(operands["sums"]), rule["seed"], len(rows))]
    return _apply(**for_kernels(operands), picked=picked, **rule)  # type: ignore[no-any-return]


def _revival_rows(num_codes: int, seed: int, rows: int) -> Array:
    """The shaders' `revival_row` of every code."""
    mixed = np.arange(1, num_codes + 1, dtype=np.uint32) * np.uint32(2654435761)
    mixed ^= np.uint32((seed * 2246822519 % _WORD) ^ (seed >> 15))
    mixed = (mixed ^ (mixed >> 13)) * np.uint32(3266489917)
    return (mixed ^ (mixed >> 16)).astype(np.int64) % rows


@operator
@named("ema_update")
def _update(latent: Tensor, indices: Tensor, embed_sum: Tensor, cluster_size: Tensor, **rule: float) -> Any:
    latent, indices = flattened(_checked_update(latent, indices, embed_sum, cluster_size)[0]).values()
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


@operator
@named("apply_statistics")
def _apply(
    counts: Tensor, sums: Tensor, embed_sum: Tensor, cluster_size: Tensor, latent: Tensor | None = None, **rule: float
) -> Any:
    _checked_apply(counts, sums, embed_sum, cluster_size, latent)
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
