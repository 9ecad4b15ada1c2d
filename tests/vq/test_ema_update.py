"""`vq.ema_update`, its two halves, the kernel `vq_ema_update`, and `vq.lookup`."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.testing.checks.vq_training import ema_inputs, in_halves, in_one_dispatch
from hostrt.testing.references import vq_training as reference
from tests.environments import ROOT

CASES = json.loads((ROOT / "tests" / "cases" / "vq_ema_update.json").read_text())
RULE = {"decay": 0.75, "epsilon": 1e-5, "dead_threshold": 0.5, "seed": 3_000_000_000, "normalize": False}


def on_arrays(dev, *inputs, **rule):
    return vq.ema_update(*inputs, **rule)


def assert_all_match(actual, expected, **tolerances):
    for name, got, wanted in zip(("codebook", "embed_sum", "cluster_size"), actual, expected, strict=True):
        assert_matches(got, wanted, name=name, **tolerances)


@pytest.mark.parametrize("run", [on_arrays, in_halves, in_one_dispatch])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(dev, case, run):
    given, rule = case["inputs"], {name: case["params"][name] for name in RULE}
    inputs = [
        np.array(given["latent"], np.float32).reshape(-1, case["params"]["code_dim"]),
        np.array(given["indices"], np.int32),
        np.array(given["embed_sum"], np.float32),
        np.array(given["cluster_size"], np.float32),
    ]
    if "error" in case:
        with pytest.raises(hostrt.ArgumentError, match=case["error"]):
            run(dev, *inputs, **rule)
        return
    expected = [case["expected"][name] for name in ("codebook", "embed_sum", "cluster_size")]
    assert_all_match(run(dev, *inputs, **rule), expected, atol=case["params"].get("atol"))
    assert_all_match(reference.ema_update(*inputs, **rule), expected)


@settings(max_examples=25)
@given(rows=st.integers(1, 3000), code_dim=st.integers(1, 70), num_codes=st.integers(1, 600), normalize=st.booleans())
def test_any_shape_matches_the_reference(dev, rows, code_dim, num_codes, normalize):
    inputs, rule = ema_inputs(rows, code_dim, num_codes), RULE | {"normalize": normalize}
    # Normalizing a short code magnifies its rounding.
    assert_all_match(vq.ema_update(*inputs, **rule), reference.ema_update(*inputs, **rule), atol=1e-5)


@pytest.mark.parametrize(("rows", "code_dim"), [(32_768, 3), (600, 4096)])
def test_the_kernel_is_right_at_its_limits_when_one_code_takes_every_row(dev, rows, code_dim):
    inputs = ema_inputs(rows, code_dim, 2)
    inputs[0], inputs[1] = np.nan_to_num(inputs[0]), np.ones(rows, np.int32)
    assert_all_match(in_one_dispatch(dev, *inputs, **RULE), reference.ema_update(*inputs, **RULE))


def test_the_kernel_refuses_rows_past_its_limit(dev):
    with pytest.raises(hostrt.ArgumentError, match="vq_ema_update: rows must be from 1 to 32768, got 32769"):
        in_one_dispatch(dev, *ema_inputs(32_769, 1, 2), **RULE)


def test_a_million_rows_of_one_code_sum_accurately(dev):
    latent = np.random.default_rng(0).random((1_100_000, 2), np.float32) + 100
    counts, sums = vq.gather_statistics(latent, np.full(len(latent), 2), 3)
    assert counts.tolist() == [0, 0, len(latent)]
    assert_matches(sums[2], latent.sum(axis=0, dtype=np.float64), rtol=2e-7)


def test_a_large_codebook_is_updated(dev):
    inputs = ema_inputs(9000, 256, 8192)
    assert_all_match(vq.ema_update(*inputs, **RULE), reference.ema_update(*inputs, **RULE))


@pytest.mark.parametrize("rows", [400, 40_000])
def test_runs_give_the_same_bits_and_write_no_input(dev, rows):
    arrays = ema_inputs(rows, 12, 300)
    arrays[0] *= 10.0 ** np.random.default_rng(0).integers(-4, 5, (rows, 1))
    tensors = [dev.tensor(each) for each in arrays]
    runs = {b"".join(each.numpy().tobytes() for each in vq.ema_update(*tensors, **RULE)) for _ in range(3)}
    assert len(runs) == 1
    assert all(tensor.numpy().tobytes() == array.tobytes() for tensor, array in zip(tensors, arrays, strict=True))


@pytest.mark.parametrize("rows", [100, 2000])
def test_a_graph_replays_an_update_on_new_data(dev, rows):
    latent, indices, *state = ema_inputs(rows, 4, 300)
    tensors = [dev.tensor(each) for each in (latent, indices.astype(np.int64), *state)]
    with dev.capture() as graph:
        results = vq.ema_update(*tensors, **RULE)
    moved = np.where(indices < 0, indices, indices // 2).astype(np.int64)
    tensors[1].copy_from(moved)
    graph.replay()
    assert_all_match(results, reference.ema_update(latent, moved, *state, **RULE))


def test_statistics_of_several_batches_merge(dev):
    latent, indices, *state = inputs = ema_inputs(900, 6, 400)
    merged = sum(vq.gather_statistics(latent[part::3], indices[part::3], 400) for part in range(3))
    merged += vq.gather_statistics(latent[:0], indices[:0], 400)
    assert_all_match(vq.apply_statistics(merged, *state, latent=latent, **RULE), reference.ema_update(*inputs, **RULE))
    assert_all_match(vq.apply_statistics(merged, *state, decay=0.5), reference.ema_update(*inputs, decay=0.5))


def test_arrays_larger_than_a_batch_stream_through(dev, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 2**14)
    inputs = ema_inputs(2100, 8, 700)
    assert_all_match(vq.ema_update(*inputs, **RULE), reference.ema_update(*inputs, **RULE))
    assert_matches(vq.lookup(inputs[2], inputs[1]), reference.lookup(inputs[2], inputs[1]))


@pytest.mark.parametrize("nbytes", [2**14, 2**20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_in_a_file_update_averages_on_the_device(dev, monkeypatch, tmp_path, dtype, nbytes):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", nbytes)
    latent, indices, *averages = inputs = ema_inputs(2100, 8, 700)
    np.save(tmp_path / "x.npy", latent.astype(dtype))
    results = vq.ema_update(vq.open(tmp_path / "x.npy"), indices.astype(np.int16), *map(dev.tensor, averages), **RULE)
    assert all(isinstance(each, hostrt.Tensor) for each in results)
    assert_all_match(results, reference.ema_update(*inputs, **RULE))


def test_leading_axes_strides_byte_order_and_wide_indices(dev):
    latent, indices, *state = inputs = ema_inputs(60, 3, 4)
    awkward = np.asfortranarray(latent.reshape(5, 12, 3)).astype(">f4")
    wide = np.where(indices < 0, 2**32, indices.astype(np.int64)).reshape(5, 12)
    assert_all_match(vq.ema_update(awkward, wide, *state, **RULE), reference.ema_update(*inputs, **RULE))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"decay": float("nan")}, "decay must be a number from 0 to 1, got nan"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"seed": 2**32}, "seed must be an integer from 0 to 4,294,967,295"),
        ({"normalize": "no"}, "normalize must be True or False"),
        ({"latent": np.zeros((10, 4), np.float32)}, r"latent must have shape \(rows, 3\), got \(10, 4\)"),
        ({"latent": np.zeros((10, 3), complex)}, "latent must hold real numbers"),
        ({"indices": np.zeros(9, int)}, r"indices must have shape \(10,\), got \(9,\)"),
        ({"indices": np.zeros(10)}, "indices must have dtype int32 or int64"),
        ({"cluster_size": np.zeros(5, np.float32)}, r"cluster_size must have shape \(4,\)"),
        ({"embed_sum": np.zeros((0, 3), np.float32)}, r"embed_sum must have shape \(codes, D\)"),
    ],
)
def test_bad_arguments_are_named(change, words):
    arguments = dict(zip(("latent", "indices", "embed_sum", "cluster_size"), ema_inputs(10, 3, 4), strict=True))
    with pytest.raises(hostrt.ArgumentError, match=f"ema_update: {words}"):
        vq.ema_update(**arguments | RULE | change)


def test_reviving_from_statistics_needs_rows():
    _, _, embed_sum, cluster_size = ema_inputs(10, 3, 4)
    with pytest.raises(hostrt.ArgumentError, match="latent must hold rows to revive from"):
        vq.apply_statistics((cluster_size, embed_sum), embed_sum, cluster_size, **RULE)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3, 5)])
def test_lookup_keeps_shapes_and_bits(dev, dtype, shape):
    codebook = np.array([[np.nan, -0.0, 1], [np.inf, 1e-7, -2]], dtype)
    indices = np.random.default_rng(0).integers(-1, 3, shape)
    expected = reference.lookup(codebook, np.asarray(indices))
    on_device = vq.lookup(dev.tensor(codebook), dev.tensor(indices))
    assert isinstance(on_device, hostrt.Tensor)
    for actual in (vq.lookup(codebook, indices), on_device.numpy(), vq.lookup(codebook, dev.tensor(indices)).numpy()):
        assert (actual.shape, actual.dtype, actual.tobytes()) == (expected.shape, expected.dtype, expected.tobytes())


@pytest.mark.parametrize("rows", [1, 600])
def test_no_code_is_revived_from_a_row_with_nan(dev, rows):
    latent, state = np.float32([[1] * 7 + [np.nan]] * rows), (np.full((2, 8), 6, np.float32), np.float32([2, 2]))
    codebook, _, sizes = vq.ema_update(latent, [-1] * rows, *state, decay=0.5, dead_threshold=5)
    assert (codebook.tolist(), sizes.tolist()) == ([[3] * 8] * 2, [1, 1])
