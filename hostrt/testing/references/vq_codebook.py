"""Plain references for the kernels that pick rows, and that step a `Codebook`."""

import numpy as np

from hostrt.operators.arguments import Array
from hostrt.testing.references.vq_training import unit_rows


def picks(matrix: Array, priorities: Array, wanted: int, most: int, barred: Array | None = None) -> Array:
    best: dict[tuple[float, ...], int] = {}
    for row in np.argsort(-priorities, kind="stable"):
        if len(best) >= min(wanted, most) or not priorities[row] > 0:
            break
        best.setdefault(tuple(matrix[row].tolist()), int(row))
    refused = set() if barred is None else set(map(tuple, barred.tolist()))
    found = [-1 if values in refused else row for values, row in best.items()]
    return np.array(found + [-1] * (most - len(found)), np.int32)


def as_codes(rows: Array, code_length: float) -> Array:
    return unit_rows(rows) * code_length if code_length else rows.astype(np.float64)


def dead(state: dict[str, Array], dead_threshold: float, grace_steps: int) -> Array:
    sizes, ages = state["cluster_size"].astype(np.float64), state["ages"]
    return np.asarray((ages == -1) | ((sizes < dead_threshold * sizes.mean()) & (ages >= grace_steps)))


def priorities(distances: Array, seed: int, steps: int) -> Array:
    """Each row's priority: its distance over an exponential variate, from a hash of the seed, the step and the row."""

    def scrambled(word: int) -> int:
        word %= 2**32
        word = (word ^ word >> 16) * 0x85EBCA6B % 2**32
        word = (word ^ word >> 13) * 0xC2B2AE35 % 2**32
        return word ^ word >> 16

    low, high = np.random.SeedSequence(seed).generate_state(2).tolist()
    stream = scrambled(scrambled(low + steps) + (steps >> 32))
    words = [scrambled(scrambled(row + stream) ^ scrambled(high + stream)) for row in range(len(distances))]
    return np.asarray(distances / -np.log1p(-(np.array(words) + 0.5) / 2**32))


def step(
    state: dict[str, Array], is_dead: Array, counts: Array, sums: Array, offers: Array, decay: float, code_length: float
) -> dict[str, Array]:
    """The next state. `offers` are distinct rows that equal no code, with the best first."""
    sizes = decay * state["cluster_size"].astype(np.float64) + (1 - decay) * counts
    embed_sum = decay * state["embed_sum"].astype(np.float64) + (1 - decay) * sums
    means = as_codes(embed_sum / np.maximum(sizes, 1e-30)[:, None], code_length)
    codes, unborn = np.where(counts[:, None] > 0, means, state["codes"]), state["ages"] == -1
    ages, revivals = np.where(unborn, -1, state["ages"] + 1), int(state["revivals"])
    for code, row in zip(np.flatnonzero(is_dead & (counts == 0)), offers, strict=False):
        codes[code], embed_sum[code], sizes[code], ages[code] = row, (1 - decay) * row, 1 - decay, 0
        revivals += not unborn[code]
    codes[ages == -1] = codes[0]
    counters = {"steps": state["steps"] + 1, "revivals": np.array(revivals)}
    return {"codes": codes, "embed_sum": embed_sum, "cluster_size": sizes, "ages": ages, **counters}
