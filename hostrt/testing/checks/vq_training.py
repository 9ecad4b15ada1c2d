"""Checks of the kernels that look up and train a codebook."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.references import vq_training as reference
from hostrt.vq.matrices import unit_rows
from hostrt.vq.nearest.distances import all_distances

# Rows, D and codes: the least; odd sizes; two sort digits; three; a row wider than a workgroup.
_SHAPES = ((1, 1, 1), (301, 7, 5), (20_011, 36, 300), (1500, 2, 70_001), (70, 1030, 3))
_EMA_CASES = [(shape, number % 2 == 1) for number, shape in enumerate(_SHAPES)]
_OUTPUTS = ("codebook", "embed_sum", "cluster_size")


def ema_inputs(rows: int, code_dim: int, num_codes: int) -> list[NDArray[Any]]:
    """A batch in which one code takes a third of the rows and some NaN rows have none, and a state."""
    random = np.random.default_rng(rows)
    latent = random.standard_normal((rows, code_dim), np.float32)
    indices = random.integers(num_codes, size=rows, dtype=np.int32)
    indices[random.random(rows) < 1 / 3] = num_codes // 2
    indices[5::17], indices[6::29] = -1, num_codes
    latent[5::17] = np.nan
    embed_sum = random.standard_normal((num_codes, code_dim), np.float32)
    return [latent, indices, embed_sum, random.integers(1, 17, num_codes).astype(np.float32) / 8]


def in_one_dispatch(device: Device, *inputs: NDArray[Any], **rule: Any) -> tuple[Any, ...]:
    """`vq.ema_update`, through the kernel `vq_ema_update`."""
    latent, indices, embed_sum, cluster_size = map(device.tensor, inputs)
    outputs = {
        f"{name}_output": device.empty(like.shape)
        for name, like in zip(_OUTPUTS, (embed_sum, embed_sum, cluster_size), strict=True)
    }
    state = {"embed_sum_input": embed_sum, "cluster_size_input": cluster_size, "codebook_input": embed_sum}
    sizes = {"rows": len(latent), "code_dim": embed_sum.shape[1], "num_codes": len(embed_sum)}
    device.dispatch("vq_ema_update", latent=latent, indices=indices, **state, **outputs, **sizes, **rule)
    return tuple(outputs.values())


def in_halves(device: Device, *inputs: NDArray[Any], **rule: Any) -> tuple[Any, ...]:
    """`vq.ema_update`, through its two halves."""
    latent, indices, embed_sum, cluster_size = map(device.tensor, inputs)
    statistics = vq.gather_statistics(latent, indices, len(embed_sum))
    return vq.apply_statistics(statistics, embed_sum, cluster_size, latent=latent, **rule)


@check(*_EMA_CASES)
def _vq_ema_in_halves(device: Device, shape: tuple[int, int, int], normalize: bool, run: Any = in_halves) -> None:
    inputs = ema_inputs(*shape)
    rule: Any = {"decay": 0.75, "epsilon": 1e-5, "dead_threshold": 0.5, "seed": 2**31 + 5, "normalize": normalize}
    results = zip(_OUTPUTS, run(device, *inputs, **rule), reference.ema_update(*inputs, **rule), strict=True)
    for name, actual, expected in results:
        assert_matches(actual, expected, name=name)


@check(*(case for case in _EMA_CASES if case[0][2] < 1000))
def _vq_ema_update(device: Device, shape: tuple[int, int, int], normalize: bool) -> None:
    _vq_ema_in_halves(device, shape, normalize, in_one_dispatch)


@check("f32", "f16", "bf16")
def _vq_lookup(device: Device, dtype: str) -> None:
    random = np.random.default_rng(0)
    for rows, code_dim in ((1, 1), (33, 7), (4099, 40)):
        codebook = random.standard_normal((11, code_dim)).astype(DTYPES[dtype])
        indices = random.integers(-1, 13, rows)
        assert_matches(vq.lookup(codebook, indices), reference.lookup(codebook, indices), rtol=0, atol=0)


@check("f32", "f16", "bf16")
def _vq_merged_statistics(device: Device, dtype: str) -> None:
    latent, indices, _, _ = ema_inputs(777, 5, 9)
    latent, weights = latent.astype(DTYPES[dtype]), np.arange(777, dtype=np.float32) % 3
    first, second = (
        vq.gather_statistics(device.tensor(latent[part]), indices[part], 9, weights=weights[part])
        for part in (slice(300), slice(300, None))
    )
    counts, sums = reference.gather_statistics(latent, indices, 9, weights)
    merged = first + second
    assert_matches(merged.counts, counts, name="counts")
    assert_matches(merged.sums, sums, name="sums", atol=1e-5)


@check(1, 7, 132)
def _vq_distances(device: Device, code_dim: int) -> None:
    x, codebook = np.split(100 + np.random.default_rng(0).standard_normal((320, code_dim), np.float32), [301])
    assert_matches(all_distances(x, codebook), reference.distances(x, codebook))


@check(1, 7, 132)
def _vq_unit_rows(device: Device, code_dim: int) -> None:
    random = np.random.default_rng(0)
    x = (random.standard_normal((301, code_dim)) * 10.0 ** random.integers(-42, 38, (301, 1))).astype(np.float32)
    x[1], x[2, -1], x[3, 0] = 0, np.nan, -np.inf
    assert_matches(unit_rows(device.tensor(x)), reference.unit_rows(x))
    codes = random.standard_normal((9, code_dim), np.float32)
    expected = 1 - reference.unit_rows(x) @ reference.unit_rows(codes).T
    assert_matches(all_distances(x, codes, cosine=True), expected, name="cosine", atol=1e-5)
