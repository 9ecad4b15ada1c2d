"""Checks of the kernels that pick rows, and that step a `Codebook`."""

from itertools import product
from typing import Any

import numpy as np

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators.arguments import Array
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.references import vq_codebook as reference
from hostrt.testing.references.vq_training import gather_statistics, unit_rows
from hostrt.vq.candidates import pick_rows
from hostrt.vq.codebook.step import Rule, follow

# Rows, D and codes: the least; odd sizes; more codes than rows, and than one round of the ranking; wide rows.
_STEP_SHAPES = ((1, 1, 1), (301, 7, 37), (150, 8, 2500), (40, 1030, 9))


def pick(device: Device, matrix: Array, priorities: Array, wanted: int, most: int, *barred: Array) -> Any:
    """`pick_rows`, on arrays."""
    return pick_rows(device.tensor(matrix), priorities, np.array([wanted], np.uint32), most, *barred)


# The least; one tile; one merge; two.
@check((1, 1, 1), (301, 7, 400), (5003, 8, 1500), (40_001, 5, 70))
def _vq_picks(device: Device, rows: int, code_dim: int, most: int) -> None:
    random = np.random.default_rng(rows)
    # Few values, so that rows repeat, priorities tie, and zeros have both signs.
    matrix = random.choice(np.array([0.0, -0.0, 1.0, -2.5], np.float32), (rows, code_dim))
    priorities = random.integers(-20, 100, rows).astype(np.float32)
    priorities[5::31], priorities[7::97] = np.nan, np.inf
    for wanted, *barred in ((0,), (1,), (most // 2, matrix[::50]), (most + 9,)):
        expected = reference.picks(matrix, priorities, wanted, most, *barred)
        assert_matches(pick(device, matrix, priorities, wanted, most, *barred), expected, name=f"{wanted} picks")


def _worn_state(num_codes: int, code_dim: int, code_length: float) -> dict[str, Array]:
    """Codes that are starved, young or unborn, and counts that are about to carry into their second word."""
    random = np.random.default_rng(num_codes)
    codes = reference.as_codes(random.standard_normal((num_codes, code_dim)), code_length).astype(np.float32)
    sizes = random.choice(np.array([2**-10, 4], np.float32), num_codes)
    ages = random.choice([3, 2**32 - 1, 2**32 + 4], num_codes)
    codes[4::5], sizes[4::5], ages[4::5] = codes[0], 0, -1
    counters = {"steps": np.array(2**32 - 1), "revivals": np.array(2**32 - 2)}
    return {"codes": codes, "embed_sum": codes * sizes[:, None], "cluster_size": sizes, "ages": ages, **counters}


@check(*product(_STEP_SHAPES, ({}, {"normalize": True}, {"metric": "cosine"})))
def _vq_codebook_step(device: Device, shape: tuple[int, int, int], options: dict[str, Any]) -> None:
    rows, code_dim, num_codes = shape
    code_length = code_dim**0.5 if "normalize" in options else float("metric" in options)
    state, random = _worn_state(num_codes, code_dim, code_length), np.random.default_rng(rows)
    codebook = vq.Codebook(num_codes, code_dim, seed=2**40, decay=0.75, dead_threshold=0.25, grace_steps=5, **options)
    codebook.load_state_dict(state)
    # Around two codes, so that the others are idle.
    x = np.float32(state["codes"][random.integers(-1, 1, rows)] + 0.1 * random.standard_normal((rows, code_dim)))
    batch, mask = np.array(x), np.arange(rows) % 7 != 3
    batch[5::11, -1] = np.nan
    indices = np.where(mask, vq.assign(batch, state["codes"], metric=codebook.metric), -1)
    values = unit_rows(batch) if "metric" in options else batch
    counts, sums = gather_statistics(values, indices, num_codes)
    distances = np.square(values - state["codes"][indices], dtype=np.float64).sum(axis=1)
    priorities = reference.priorities(np.where(indices >= 0, distances, 0), codebook.seed, int(state["steps"]))
    is_dead = reference.dead(state, codebook.dead_threshold, codebook.grace_steps)
    picks = reference.picks(batch, priorities, int(is_dead.sum()), num_codes)
    offers = reference.as_codes(batch[picks[picks >= 0]], code_length)

    summary = codebook.gather(device.tensor(batch), mask)[1]
    assert_matches(summary.priorities, priorities[picks[picks >= 0]], name="priorities", rtol=1e-3)
    assert_matches(codebook.update(device.tensor(batch), mask), indices, name="indices")
    expected = reference.step(state, is_dead, counts, sums, offers, codebook.decay, code_length)
    for name, actual in codebook.state_dict().items():
        assert_matches(actual, expected[name], name=name)


@check()
def _vq_mask_indices(device: Device) -> None:
    codebook, shape = vq.Codebook(1, 1), (3, 5, 7)
    codebook.load_state_dict(_worn_state(1, 1, 0))
    kept, x = np.random.default_rng(0).random(shape) < 0.5, device.zeros((*shape, 1))
    # Each value has only its top or its bottom bit, and a float's zero has its sign.
    values = {"bool": 1, "int8": -(2**7), "int16": -(2**15), "int32": -(2**31), "int64": -(2**63), "uint64": 1}
    for dtype, value in (values | {"float16": 2.0**-24, "float32": 2.0**-149, "float64": 2.0}).items():
        for layout in ("contiguous", "channels_last"):
            mask = device.tensor(np.where(kept, np.array(value, dtype), np.array(-0.0).astype(dtype)), layout=layout)
            assert_matches(codebook.encode(x, mask), np.where(kept, 0, -1), name=f"a {layout} mask of {dtype}")


@check(((301, 7), 2**33, False), ((301, 7), 0, False), ((9, 1028), 2**33, True))
def _vq_codebook_follow(device: Device, shape: tuple[int, int], steps: int, normalize: bool) -> None:
    """Every third code is nudged and every third is replaced. Before the first step, all count as replaced."""
    random, weight = np.random.default_rng(shape), 5.0
    codes, ages = random.standard_normal(shape, np.float32), random.integers(2**40, size=shape[0])
    sizes = (10 ** random.uniform(-21, 21, shape[0])).astype(np.float32)
    sums = codes * sizes[:, None] * np.float32(0.5 if normalize else 1)
    kinds = np.arange(shape[0]) % 3 if steps else np.full(shape[0], 2)
    codes[kinds == 1, 0] += 0.01
    codes[kinds == 2] *= -1
    state = tuple(map(device.tensor, (codes, sums, sizes, ages, np.array(steps), np.array(7))))
    followed = follow(state, Rule(0, 0.5, 0, 0, normalize, "l2"), weight)
    sizes = np.where(kinds == 2, np.maximum(sizes * (steps > 0), weight), sizes).astype(np.float32)
    assert_matches(followed.cluster_size, sizes, name="cluster_size", rtol=0, atol=0)
    assert_matches(followed.ages, ages * (kinds < 2), name="ages")
    assert_matches(followed.embed_sum, np.where(kinds[:, None] > 0, codes * sizes[:, None], sums), name="sums", atol=0)
