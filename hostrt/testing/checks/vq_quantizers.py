"""Checks of the quantizers' kernels."""

import numpy as np

from hostrt.compare import assert_matches
from hostrt.runtime import Device
from hostrt.testing.checks.check import check
from hostrt.testing.checks.vq_assign import awkward_data
from hostrt.testing.references import vq_search as reference
from hostrt.testing.references.vq_quantizers import beam_errors, fields_of, least_scalar_errors, scalar_rows
from hostrt.vq.kmeans.shards import LocalShards
from hostrt.vq.nearest.compact import compact_tensor
from hostrt.vq.quantizers.codebook_codecs import ProductCodec, ResidualCodec
from hostrt.vq.quantizers.scalar_codec import ScalarCodec
from hostrt.vq.quantizers.subspaces import Options, fit_subspaces, nearest_in_subspaces


@check(("uint8", 4, True), ("int16", 3, True), ("int64", 5, False), ("uint32", 8, False), ("uint4", 4, True))
def _vq_decoding(device: Device, dtype: str, code_dim: int, side_by_side: bool) -> None:
    rng, num_codes = np.random.default_rng(0), 15 if dtype == "uint4" else 200
    codebooks = rng.standard_normal((3, num_codes, code_dim), np.float32)
    codec = ProductCodec(codebooks) if side_by_side else ResidualCodec(codebooks)
    indices, form = rng.integers(-1, num_codes, (331, 3), np.int32), codec.format_of("check", dtype)
    packed = compact_tensor("check", device.tensor(indices), form.dtype, False, form.bits)
    if dtype == "uint4":
        assert_matches(fields_of(packed.numpy(), 4, 4), np.pad(indices & 15, ((0, 0), (0, 1))), name="packed indices")
    else:
        assert_matches(packed.numpy(), indices.astype(dtype), name="packed indices")
    rows = codec.reader("check", "codes", packed).decode(device, packed)
    assert_matches(rows, reference.decode(codebooks, indices, side_by_side), rtol=0, atol=0)


@check((1, 70), (3, 67), (8, 5))
def _vq_scalar_codes(device: Device, bits: int, code_dim: int) -> None:
    rng = np.random.default_rng(0)
    mean, x = rng.standard_normal(code_dim, np.float32), rng.standard_normal((131, code_dim), np.float32)
    rotation = np.linalg.qr(rng.standard_normal((code_dim, code_dim)))[0].astype(np.float32)
    x[0], x[1, -1], x[2, 0] = mean, np.nan, -np.inf
    codec = ScalarCodec(mean, rotation, bits)
    codes = codec.packed(device.tensor(x))
    rows = scalar_rows(codes.numpy(), mean, rotation, bits)
    assert_matches(rows[:3], [mean, mean * np.nan, mean * np.nan], name="special rows", rtol=0, atol=0)
    assert_matches(codec.unpacked(codes), np.nan_to_num(rows), name="decoded rows", atol=1e-5)
    ratio = np.square(rows - x)[3:].sum() / least_scalar_errors(x[3:], mean, rotation, bits).sum()
    # With few columns, many steps find a lucky one.
    if not ratio < (1.02 if code_dim > 64 else 3):
        raise AssertionError(f"the error is {ratio} times the least")


@check((4, 300, 5), (7, 3, 5))
def _vq_beams(device: Device, code_dim: int, num_codes: int, beam_size: int) -> None:
    rng = np.random.default_rng(0)
    x, codebooks = (rng.standard_normal((*size, code_dim), np.float32) for size in ((131,), (3, num_codes)))
    x[0, -1] = np.inf
    with device.as_default():
        indices = np.asarray(ResidualCodec(codebooks, beam_size).indices(device.tensor(x)))
    assert_matches(indices[0], [-1] * 3, name="indices of a row with inf")
    errors = np.square(reference.decode(codebooks, indices, False) - x)[1:].sum(axis=1)
    assert_matches(errors, beam_errors(x[1:], codebooks, beam_size), name="errors", atol=1e-5)


@check((3, 4, 139, "f32"), (2, 3, 21, "f16"), (2, 14, 37, "bf16"))
def _vq_assign_subspaces(device: Device, parts: int, width: int, num_codes: int, dtype: str) -> None:
    x, codes = awkward_data(531, width, num_codes, num_codes // 8, dtype)
    columns = [np.roll(x, part, axis=0) for part in range(parts)]
    codebooks = np.stack([np.roll(codes, 3 * part, axis=0) for part in range(parts)]).astype(np.float32)
    labels = nearest_in_subspaces(device.tensor(np.hstack(columns)), device.tensor(codebooks)).numpy()
    for own, codebook, found in zip(columns, codebooks, labels.T, strict=True):
        reference.assert_nearest(own, codebook, "l2", found)


@check((4, False), (3, True))
def _vq_fit_subspaces(device: Device, width: int, weighted: bool) -> None:
    """Clusters of very unequal size, of which only a good start finds all."""
    rng = np.random.default_rng(0)
    owners = np.stack([rng.permutation(np.repeat(np.arange(5), [2000, 200, 20, 2, 1])) for _ in range(3)], axis=1)
    x = (100 * rng.permutation(5)[owners, None] + 0.01 * rng.standard_normal((*owners.shape, width))).astype(np.float32)
    weights = rng.uniform(0.5, 1, len(x)).astype(np.float32) if weighted else None
    shards = LocalShards([device.tensor(x.reshape(len(x), -1))], weights)
    found = fit_subspaces("check", shards, (3, 5, width), [1, 2, 3], Options(4, 0.0, None), "k-means++") or []
    for own, labels, result in zip(x.transpose(1, 0, 2), owners.T, found, strict=True):
        shares = np.eye(5)[labels].T * (1 if weights is None else weights)
        means = shares @ own / shares.sum(axis=1, keepdims=True)
        order, expected = np.argsort(result.centers[:, 0]), np.argsort(means[:, 0])
        assert_matches(result.centers[order], means[expected], name="centers", rtol=2e-7, atol=1e-9)
        assert_matches(result.sizes[order], shares.sum(axis=1)[expected], name="sizes", rtol=1e-5)
        inertia = shares.sum(axis=0) @ np.square(own - means[labels]).sum(axis=1)
        assert_matches([result.inertia, result.iterations], [inertia, 2], name="inertia and iterations", rtol=1e-3)
