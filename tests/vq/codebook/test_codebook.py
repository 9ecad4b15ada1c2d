"""`vq.Codebook`."""

import pickle

import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from tests.vq.samples import blobs, error_of, noise, squared_distances

# Codes die within a few steps.
HASTY = {"decay": 0.5, "dead_threshold": 0.2, "grace_steps": 3}


def bits(codebook):
    return {name: array.tobytes() for name, array in codebook.state_dict().items()}


def is_among(rows, pool):
    return (squared_distances(rows, pool).min(axis=1) < 1e-10).all()


def test_it_starts_from_the_data_and_reports_its_use(dev):
    x = blobs()[0] + 1000
    codebook = vq.Codebook(6, 5)
    assert (codebook.steps, codebook.usage, codebook.perplexity) == (0, 0, 0)
    with pytest.raises(vq.NotFittedError, match="call update first"):
        codebook.encode(x)
    indices = codebook.update(x)
    assert_matches(indices, squared_distances(x, codebook.codes).argmin(axis=1))
    assert error_of(codebook, x) < 0.01
    assert (codebook.steps, codebook.usage, codebook.revivals) == (1, 1, 0)
    assert 5.5 < codebook.perplexity <= 6


def test_a_step_is_the_moving_average(dev):
    codebook = vq.Codebook(2, 1, decay=0.75)
    codebook.update([[0.0], [0.0], [10.0]])
    assert codebook.update([[3.0], [3.0], [17.0]]).tolist() == [0, 0, 1]
    assert_matches(codebook.codes, [[3 / 1.75], [(0.75 * 10 + 17) / 1.75]])


def test_batches_smaller_than_the_codebook_fill_it_without_revivals(dev):
    codebook = vq.Codebook(32, 8)
    for step in range(8):
        codebook.update(noise(5, seed=step))
    assert len(np.unique(codebook.codes, axis=0)) == 32
    assert (codebook.usage, codebook.revivals) == (1, 0)


def test_idle_codes_stay_put_even_after_their_counts_underflow(dev):
    x, owners, _ = blobs()
    codebook = vq.Codebook(6, 5, decay=0.001, dead_threshold=0)
    busy = codebook.update(x)[owners == 0][0]
    before = codebook.codes
    for _ in range(20):
        codebook.update(x[owners == 0])
    assert_matches(np.delete(codebook.codes, busy, axis=0), np.delete(before, busy, axis=0), rtol=0, atol=0)
    assert codebook.usage == pytest.approx(1 / 6)
    codebook.update(x)
    assert error_of(codebook, x) < 0.01


def test_dead_codes_wait_out_their_grace_then_follow_the_data(dev):
    codebook = vq.Codebook(8, 8, **HASTY | {"grace_steps": 7})
    codebook.update(noise(200))
    revivals = []
    for step in range(12):
        codebook.update(noise(200, seed=step) + 50)
        revivals.append(codebook.revivals)
    assert revivals[:7] == [0] * 7
    assert revivals[-1] >= 6
    assert len(np.unique(codebook.encode(noise(200) + 50))) == 8


@pytest.mark.parametrize("normalize", [False, True])
def test_revival_uses_distinct_unmasked_finite_rows(dev, normalize):
    codebook = vq.Codebook(8, 8, normalize=normalize, **HASTY)
    codebook.update(noise(100))
    good = noise(12, seed=1) / 4 + 20
    batch = np.concatenate([np.repeat(good, 10, axis=0), noise(50) - 900, np.full((50, 8), np.nan), np.zeros((9, 8))])
    mask = (np.arange(len(batch)) < 120) | (np.arange(len(batch)) >= 170)
    while not codebook.revivals:
        before, indices = codebook.codes, codebook.update(batch, mask)
        assert codebook.steps < 10
    assert ((indices == -1) == (~mask | np.isnan(batch[:, 0]))).all()
    revived = codebook.codes[codebook.state_dict()["ages"] == 0]
    assert len(np.unique(revived, axis=0)) == len(revived) == codebook.revivals > 2
    if normalize:
        assert is_among(revived, good / np.sqrt(np.mean(good**2, axis=1, keepdims=True)))
        assert_matches(np.mean(np.concatenate([before, codebook.codes]) ** 2, axis=1), np.ones(16))
    else:
        assert is_among(revived, np.concatenate([good, np.zeros((1, 8))]))


def test_few_distinct_rows_cause_no_churn(dev):
    x, codebook = np.repeat(noise(3), 11, axis=0), vq.Codebook(8, 8, **HASTY)
    for _ in range(15):
        codebook.update(x)
    assert (codebook.revivals, codebook.usage) == (0, 3 / 8)
    assert error_of(codebook, x) < 1e-12


def test_masked_rows_change_nothing(dev):
    plain, masked = vq.Codebook(4, 8), vq.Codebook(4, 8)
    mask = np.arange(60).reshape(3, 20) < 45
    masked.update(np.full((3, 20, 8), np.nan))
    for step in range(3):
        x = noise(60, seed=step)
        plain.update(x[:45])
        x[45:] = 1e30
        indices = masked.update(x.reshape(3, 20, 8), mask)
        masked.update(x, np.zeros(60, bool))
        masked.update(x[:0])
    assert ((indices >= 0) == mask).all()
    assert bits(masked) == bits(plain)


def test_tensors_and_pieces_train_alike(dev, monkeypatch):
    on_arrays, on_tensors = vq.Codebook(5, 8), vq.Codebook(5, 8)
    for step in range(3):
        x, mask = noise(120, seed=step).astype(np.float16), np.arange(120) % 3 > 0
        indices = on_tensors.update(dev.tensor(x), dev.tensor(mask))
        assert_matches(indices.numpy(), on_arrays.update(x, mask))
        monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 60 * 32)
    assert_matches(on_tensors.codes, on_arrays.codes)
    assert_matches(on_tensors.decode(indices).numpy(), np.where(mask[:, None], on_tensors.codes[indices.numpy()], 0))


def test_replicas_that_exchange_summaries_stay_identical(dev):
    replicas = [vq.Codebook(8, 8, **HASTY) for _ in range(2)]
    for step in range(10):
        batches = [noise(40, seed=2 * step + rank) + 50 * (step > 0) * (rank + 1) for rank in range(2)]
        summaries = [replica.gather(batch)[1] for replica, batch in zip(replicas, batches, strict=True)]
        for replica in replicas:
            replica.apply(*pickle.loads(pickle.dumps(summaries)))
        assert bits(replicas[0]) == bits(replicas[1])
    assert replicas[0].revivals > 3
    assert all(error_of(replicas[0], batch) < 2 for batch in batches)


@pytest.mark.parametrize("pause", [0, 1, 4])
def test_it_resumes_bit_for_bit(dev, tmp_path, pause):
    def run(codebook, steps):
        for step in steps:
            codebook.update(noise(6, seed=step) + 9 * (step // 3))
        return codebook

    settings = {"seed": 2**40, **HASTY}
    whole, paused = run(vq.Codebook(8, 8, **settings), range(10)), run(vq.Codebook(8, 8, **settings), range(pause))
    paused.save(tmp_path / "codebook")
    copy = vq.Codebook(8, 8, **settings)
    copy.load_state_dict(paused.state_dict())
    assert whole.revivals
    assert (
        bits(run(vq.load(tmp_path / "codebook"), range(pause, 10))) == bits(whole) == bits(run(copy, range(pause, 10)))
    )


def test_a_refused_call_loses_nothing(dev):
    codebook = vq.Codebook(2, 8)
    codebook.update(noise(20))
    before = bits(codebook)
    for call, words in [
        (lambda: codebook.update(noise(20, 7)), r"batch must have shape \(rows, 8\), got \(20, 7\)"),
        (lambda: codebook.update(noise(20), np.ones(19, bool)), r"mask must be booleans of shape \(20,\)"),
        (lambda: codebook.update(np.full((20, 8), 3e38)), "scale it down"),
        (lambda: codebook.apply(vq.Codebook(3, 8).gather(noise(20))[1]), "counts, sums and candidates must be"),
        (lambda: codebook.apply(noise(20)), "summaries that gather gives"),
        (lambda: codebook.load_state_dict(vq.Codebook(3, 8).state_dict()), r"codes must be float32 of shape \(2, 8\)"),
        (lambda: codebook.load_state_dict({}), "must hold 'codes'"),
        (lambda: codebook.decode([2]), "indices must be from -1 to 1"),
        (lambda: vq.Codebook(0, 8), "num_codes must be"),
        (lambda: vq.Codebook(2, 8, decay=1), "decay must be below 1"),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"Codebook: .*{words}"):
            call()
    with pytest.raises(ValueError, match="read-only"):
        codebook.codes[0] = 0
    assert bits(codebook) == before
