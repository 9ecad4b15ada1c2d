"""The exponential moving average that trains a codebook."""

from typing import Any

import numpy as np

from hostrt.errors import ArgumentError
from hostrt.ops.arguments import Array, Operand, device_of, flag, integer, real
from hostrt.ops.batches import batch_rows
from hostrt.ops.calls import on_one_device, run
from hostrt.ops.copy import narrowed, resident, widened
from hostrt.ops.cuda import takes_cuda
from hostrt.ops.kernels import builtin
from hostrt.runtime import Device, Tensor
from hostrt.runtime.plan import Builder, Slot
from hostrt.vq.arguments import MAX_SEED, as_rows, check_codebook_shape, code_numbers, reals, reshaped
from hostrt.vq.mapping import in_float32
from hostrt.vq.matrices import threads_per_row
from hostrt.vq.statistics import Statistics, gather, sum_by_code

# Up to here one dispatch beats five or more, though it reads every index for every code.
MAX_ROWS_IN_ONE_PASS = 512
MAX_CODES_IN_ONE_PASS = 1024

_WORD = 2**32
# A seed or a decay may change on every step, so a plan is made with these, and each call puts its own in.
_ANY_RULE = dict.fromkeys(("decay", "epsilon", "dead_threshold", "seed", "normalize"), 0)


@takes_cuda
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
    if on_one_device(given := (latent, indices, embed_sum, cluster_size)):
        return run(_plan_update, given, (), rule)  # type: ignore[no-any-return]
    operands = in_float32("ema_update", _update_operands(*given))
    device, (rows, indices, *state) = device_of("ema_update", **operands), operands.values()
    if isinstance(rows, Tensor) or len(rows) <= batch_rows(device.info, rows.shape[1]):
        return _like(operands, run(_plan_update, [resident(device, each) for each in operands.values()], (), rule))
    return _like(operands, _apply(device, [*gather(device, len(state[0]), rows, indices), *state], rows, rule))


@takes_cuda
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
    if not (isinstance(statistics, tuple | list) and len(statistics) == len(Statistics._fields)):
        raise ArgumentError(f"{operator}: statistics must be (counts, sums), got {type(statistics).__name__}")
    if latent is None and dead_threshold > 0:
        raise ArgumentError(f"{operator}: latent must hold rows to revive from if dead_threshold is above 0, got None")
    if on_one_device(given := (*statistics, embed_sum, cluster_size, *([] if latent is None else [latent]))):
        return run(_plan_apply, given, (), rule | {"picked": False})  # type: ignore[no-any-return]
    operands = in_float32(operator, _apply_operands(*given))
    return _like(
        operands, _apply(device_of(operator, **operands), [*operands.values()][:4], operands.get("latent"), rule)
    )


def _rule(operator: str, decay: Any, epsilon: Any, dead_threshold: Any, seed: Any, normalize: Any) -> dict[str, Any]:
    return {
        "decay": real(operator, "decay", decay, 0, 1),
        "epsilon": real(operator, "epsilon", epsilon, 0),
        "dead_threshold": real(operator, "dead_threshold", dead_threshold),
        "seed": integer(operator, "seed", seed, 0, MAX_SEED),
        "normalize": flag(operator, "normalize", normalize),
    }


def _state(operator: str, embed_sum: Any, cluster_size: Any) -> dict[str, Any]:
    sums = reals(operator, "embed_sum", embed_sum)
    num_codes, _ = check_codebook_shape(operator, "embed_sum", sums.shape)
    return {"embed_sum": sums, "cluster_size": reals(operator, "cluster_size", cluster_size, (num_codes,))}


def _some_rows(operator: str, latent: Any, code_dim: int) -> Any:
    if not latent.size:
        raise ArgumentError(f"{operator}: latent must have one or more rows of {code_dim}, got shape {latent.shape}")
    return as_rows(operator, "latent", latent, code_dim)


def _update_operands(latent: Any, indices: Any, embed_sum: Any, cluster_size: Any) -> dict[str, Any]:
    operator = "ema_update"
    state, latent = _state(operator, embed_sum, cluster_size), reals(operator, "latent", latent)
    rows = _some_rows(operator, latent, state["embed_sum"].shape[1])
    indices = reshaped(code_numbers(operator, "indices", indices, latent.shape[:-1]), rows.shape[:1])
    return {"latent": rows, "indices": indices, **state}


def _apply_operands(counts: Any, sums: Any, embed_sum: Any, sizes: Any, *latent: Any) -> dict[str, Any]:
    operator = "apply_statistics"
    state = _state(operator, embed_sum, sizes)
    shape = state["embed_sum"].shape
    operands = {"counts": reals(operator, "counts", counts, shape[:1]), "sums": reals(operator, "sums", sums, shape)}
    rows = {"latent": _some_rows(operator, reals(operator, "latent", latent[0]), shape[1])} if latent else {}
    return operands | state | rows


def _apply(device: Device, operands: list[Operand], latent: Operand | None, rule: dict[str, Any]) -> Any:
    # The rows of an array may not fit on the device, so only the one for each code is sent.
    picked = not isinstance(latent, Tensor | None)
    if not isinstance(latent, Tensor | None):
        latent = latent[_revival_rows(len(operands[0]), rule["seed"], len(latent))]
    tensors = [resident(device, each) for each in (*operands, latent) if each is not None]
    return run(_plan_apply, tensors, (), rule | {"picked": picked})


def _revival_rows(num_codes: int, seed: int, rows: int) -> Array:
    """The shaders' `revival_row` of every code."""
    mixed = np.arange(1, num_codes + 1, dtype=np.uint32) * np.uint32(2654435761)
    mixed ^= np.uint32((seed * 2246822519 % _WORD) ^ (seed >> 15))
    mixed = (mixed ^ (mixed >> 13)) * np.uint32(3266489917)
    return (mixed ^ (mixed >> 16)).astype(np.int64) % rows


def _plan_update(plan: Builder, *given: Slot) -> tuple[Slot, ...]:
    latent, indices, *state = _update_operands(*given).values()
    latent, rows = widened(plan, latent), latent.shape[0]
    if rows <= MAX_ROWS_IN_ONE_PASS and state[1].size <= MAX_CODES_IN_ONE_PASS:
        return _add_step(plan, "vq_ema_update", *state, latent=latent, indices=narrowed(plan, indices), rows=rows)
    return _plan_apply(plan, *sum_by_code(latent, indices, state[1].size), *state, latent)


def _plan_apply(plan: Builder, *given: Slot) -> tuple[Slot, ...]:
    counts, sums, embed_sum, cluster_size, *latent = (widened(plan, each) for each in _apply_operands(*given).values())
    batch = {"counts": counts, "sums": sums, "latent": [*latent, sums][0], "rows": sum(x.shape[0] for x in latent)}
    lanes = threads_per_row(sums.shape[1])
    return _add_step(plan, "vq_apply_statistics", embed_sum, cluster_size, **batch, picked=False, lanes=lanes)


def _add_step(plan: Builder, kernel: str, embed_sum: Slot, cluster_size: Slot, **arguments: Any) -> tuple[Slot, ...]:
    num_codes, code_dim = shape = embed_sum.shape
    results = plan.empty(shape), plan.empty(shape), plan.empty(num_codes)
    arguments |= dict(zip(("codebook_output", "embed_sum_output", "cluster_size_output"), results, strict=True))
    arguments |= {"embed_sum_input": widened(plan, embed_sum), "cluster_size_input": widened(plan, cluster_size)}
    plan.dispatch(builtin(kernel), code_dim=code_dim, num_codes=num_codes, **_ANY_RULE, **arguments)
    return results


def _like(operands: dict[str, Operand], results: tuple[Tensor, ...]) -> tuple[Any, Any, Any]:
    """Tensors if any operand was one, and arrays if not."""
    on_device = any(isinstance(each, Tensor) for each in operands.values())
    codebook, embed_sum, cluster_size = (each if on_device else each.numpy() for each in results)
    return codebook, embed_sum, cluster_size
