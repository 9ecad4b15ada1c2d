"""`vq.Codebook` keeps its state on the device: what that saves, and what it must not cost."""

import copy
import itertools
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import hostrt
from hostrt import vq
from hostrt.compare import assert_matches
from hostrt.operators import batches
from hostrt.runtime.queue import Observer
from tests.vq.codebook.test_codebook import HASTY, bits
from tests.vq.samples import noise

KINDS = pytest.mark.parametrize("options", [{}, {"normalize": True}, {"metric": "cosine"}], ids=str)
HUGE = np.full((20, 8), 3e38, np.float32)


class Traffic(Observer):
    def __init__(self):
        self.accesses, self.uploads, self.plans = [], [], []

    def accessing(self, action):
        self.accesses.append(action)

    def started(self, run):
        self.plans.append(run.plan)


@contextmanager
def watched(device):
    traffic, upload = Traffic(), device.queue.upload
    device.queue.watch(traffic)
    device.queue.upload = lambda storage, data: (traffic.uploads.append(data.size), upload(storage, data))
    try:
        yield traffic
    finally:
        traffic.active = False
        del device.queue.upload


def drifting(step, rows=40):
    """Batches that leave most codes behind every third step."""
    return noise(rows, seed=step) + 9 * noise(1, seed=step // 3)


def trained(steps, place=np.asarray, codebook=None, **options):
    codebook = codebook or vq.Codebook(8, 8, **HASTY, **options)
    for step in steps:
        codebook.update(place(drifting(step)))
    return codebook


@KINDS
@pytest.mark.parametrize("masking", ["none", "array", "tensor"])
def test_update_and_encode_read_nothing_and_upload_no_state(dev, options, masking):
    codebook, kept = vq.Codebook(8, 8, **HASTY, **options), np.arange(40) % 5 > 0
    mask = {"none": None, "array": kept, "tensor": dev.tensor(kept)}[masking]
    first, *others = (dev.tensor(drifting(step)) for step in range(12))
    for _ in range(3):  # an operator may trace a call only when it comes again
        codebook.update(first, mask)
        codebook.encode(first, mask)
    with watched(dev) as traffic:
        for batch in others:
            codebook.update(batch, mask)
            codebook.encode(batch, mask)
    assert traffic.accesses == ["Codebook.update"] * 11  # which is only for a capture to refuse
    assert traffic.uploads == [kept.nbytes] * 22 * (masking == "array")
    assert (len(traffic.plans), len(set(traffic.plans))) == (22, 2)
    assert (codebook.steps, codebook.revivals > 0) == (14, True)


def test_each_part_is_read_once_for_each_update(dev):
    codebook = trained(range(2), dev.tensor)
    with watched(dev) as traffic:
        codebook.decode(codebook.encode(dev.tensor(drifting(0))))
        assert not traffic.accesses
        assert (codebook.steps, codebook.usage > 0, codebook.revivals, len(traffic.accesses)) == (2, True, 0, 5)
        before, copies = (
            codebook.codes,
            [copy.copy(codebook), copy.deepcopy(codebook), pickle.loads(pickle.dumps(codebook))],
        )
        assert all(bits(each) == bits(codebook) for each in copies)
        assert len(traffic.accesses) == 7
    trained([2], dev.tensor, codebook)
    assert (codebook.steps, np.array_equal(codebook.codes, before)) == (3, False)
    assert all(np.array_equal(each.codes, before) for each in copies)
    assert all(bits(trained([2], dev.tensor, each)) == bits(codebook) for each in copies)


def test_a_loaded_codebook_uploads_its_codes_once(dev):
    codebook, x = copy.copy(trained(range(2))), dev.tensor(drifting(0))
    with watched(dev) as traffic:
        assert_matches(codebook.encode(x), codebook.encode(x).numpy())
    assert traffic.uploads == [codebook.codes.nbytes]


@KINDS
@pytest.mark.parametrize("decay", [0, 0.5])
def test_update_is_gather_then_apply_on_arrays_and_tensors(dev, options, decay):
    on_tensors, on_arrays, in_halves = (vq.Codebook(16, 8, **HASTY | {"decay": decay}, **options) for _ in range(3))
    for step in range(12):
        x = np.tile(drifting(step, rows=3 + step), (2, 1))
        indices, summary = in_halves.gather(dev.tensor(x) if step % 2 else x)
        in_halves.apply(summary)
        found = on_arrays.update(x)
        assert_matches(on_tensors.update(dev.tensor(x)), found)
        assert_matches(indices, found if step else np.full_like(found, -1))
        assert bits(on_tensors) == bits(on_arrays) == bits(in_halves)
        born = on_tensors.codes[on_tensors.state_dict()["ages"] >= 0]
        assert len(np.unique(born, axis=0)) == len(born)
    assert on_tensors.revivals


def test_a_streamed_batch_revives_from_the_same_rows(dev, monkeypatch):
    whole = trained(range(3))
    streamed, x = copy.copy(whole), np.round(drifting(30, rows=200))  # integers add up alike in any order
    for _ in range(4):
        expected = whole.update(x)
        with monkeypatch.context() as patch:
            patch.setattr(batches, "MAX_BATCH_BYTES", 64 * 32)
            assert_matches(streamed.update(x), expected)
    assert whole.revivals > 3
    assert bits(streamed) == bits(whole)


def test_rows_are_drawn_in_proportion_to_their_squared_distance(dev):
    codebook, x = vq.Codebook(2, 1), dev.tensor(np.float32([[1], [2], [-3], [0]]))
    codebook.update([[0.0]])
    state, drawn = codebook.state_dict(), []
    for steps in range(1, 281):
        codebook.load_state_dict(state | {"steps": np.array(steps)})
        codebook.update(x)
        drawn.append(codebook.codes[1, 0])
    assert [drawn.count(value) for value in (1, 2, -3)] == pytest.approx([20, 80, 180], abs=20)
    assert 0 not in drawn


@pytest.mark.parametrize("options", [{"normalize": True}, {"metric": "cosine"}], ids=str)
def test_rows_of_few_directions_cause_no_churn(dev, options):
    x = np.concatenate([noise(3) * scale for scale in (1, 2, 4, 0)])
    codebook = vq.Codebook(8, 8, **HASTY, **options)
    for _ in range(12):
        codebook.update(dev.tensor(x))
    assert (codebook.revivals, codebook.usage) == (0, 3 / 8)


@pytest.mark.parametrize(
    "read", [lambda each: each.codes, lambda each: each.usage, pickle.dumps, lambda each: each.update(drifting(9))]
)
def test_the_overflow_of_a_tensor_drops_its_step_and_is_raised_by_the_next_read(dev, read):
    codebook = trained(range(4), dev.tensor)
    for step in (4, 5):
        codebook.update(dev.tensor(HUGE))
        trained([step], dev.tensor, codebook)
    with pytest.raises(hostrt.ArgumentError, match=r"scale it down\. That was in 2 of the earlier updates"):
        read(codebook)
    assert bits(trained([6], dev.tensor, codebook)) == bits(trained(range(7)))


def test_the_overflow_of_the_first_batch_is_raised_at_once(dev):
    codebook = vq.Codebook(2, 8, decay=0.5)
    with pytest.raises(hostrt.ArgumentError, match="scale it down"):
        codebook.update(dev.tensor(HUGE))
    assert bits(codebook) == bits(vq.Codebook(2, 8))


def test_a_tensor_with_no_usable_row_does_not_count(dev):
    codebook = trained(range(5), dev.tensor)
    before, x = bits(codebook), drifting(0)
    for batch, mask in ((x[:0], None), (x * np.nan, None), (x, dev.zeros(40, bool))):
        assert codebook.update(dev.tensor(batch), mask).numpy().tolist() == [-1] * len(batch)
    assert bits(codebook) == before


def test_it_outlives_its_device_and_moves_between_devices(dev, backend, tmp_path):
    with hostrt.Device(backend) as other:
        codebook = trained(range(3), other.tensor)
        assert_matches(
            codebook.encode(dev.tensor(drifting(0)), other.tensor(np.ones(40))), codebook.encode(drifting(0))
        )
        trained([3], dev.tensor, codebook)
        trained([4, 5], other.tensor, codebook)
        spoilt = trained([0], other.tensor)
        spoilt.update(other.tensor(HUGE))
    codebook.save(tmp_path / "codes")
    assert bits(vq.load(tmp_path / "codes")) == bits(trained(range(6)))
    assert bits(trained([6], dev.tensor, codebook)) == bits(trained(range(7)))
    with pytest.raises(hostrt.ArgumentError, match="scale it down"):
        spoilt.state_dict()
    assert spoilt.steps == 1


def test_a_device_that_closes_under_a_training_thread_leaves_every_finished_step(dev, backend):
    other, warm, done = hostrt.Device(backend), threading.Event(), [0]
    codebook = trained([0], other.tensor)

    def train():
        for step in itertools.count(1):
            done.append(trained([step], other.tensor, codebook) and step)
            if step == 3:
                warm.set()

    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(train)
        assert warm.wait(60)
        other.close()
        with pytest.raises(hostrt.DeviceError, match="closed"):
            training.result()
    assert bits(codebook) == bits(trained(done))


def test_threads_lose_no_update(dev):
    codebook, x = trained([0]), dev.tensor(drifting(1))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: (codebook.update(x), codebook.codes), range(30)))
    assert bits(codebook) == bits(trained([0] + [1] * 30))


@pytest.mark.parametrize("on_device", [False, True])
def test_ctrl_c_at_any_call_leaves_the_old_or_the_new_state(dev, on_device):
    x, old = drifting(6), trained(range(6))
    batch, states, seen = dev.tensor(x) if on_device else x, [bits(old), bits(trained(range(7)))], set()

    def interrupt(frame, event, _):
        if event != "c_call" and "vq/codebook/" in frame.f_code.co_filename and next(calls) == point:
            raise KeyboardInterrupt

    for point in itertools.count():  # noqa: B007 - `interrupt` reads it
        codebook, calls = copy.copy(old), itertools.count()
        sys.setprofile(interrupt)
        try:
            codebook.update(batch)
            break
        except KeyboardInterrupt:
            seen.add(states.index(bits(codebook)))
        finally:
            sys.setprofile(None)
    assert seen == {0, 1}


def test_a_capture_refuses_update_and_takes_encode(dev):
    codebook, x = trained(range(2), dev.tensor), dev.tensor(drifting(0))
    with dev.capture() as graph:
        indices = codebook.encode(x)
        with pytest.raises(hostrt.Error, match=r"Codebook\.update is not allowed during capture"):
            codebook.update(x)
    x.copy_from(drifting(7))
    graph.replay()
    assert_matches(indices, codebook.encode(drifting(7)))
    assert codebook.steps == 2


def test_bad_summaries_masks_and_states_are_named(dev):
    codebook, x = trained(range(2)), dev.tensor(drifting(0))
    before, summary = bits(codebook), codebook.gather(x)[1]
    offer = {"candidates": np.full((1, 8), np.nan), "priorities": np.ones(1)}
    for call, words in [
        (lambda: codebook.apply(summary._replace(counts=-summary.counts)), "counts must be 0 or more"),
        (lambda: codebook.apply(summary._replace(**offer)), "candidates must be finite"),
        (lambda: codebook.apply(*[summary._replace(sums=HUGE[:8])] * 2), "scale it down"),
        (lambda: codebook.update(x, dev.zeros(39, bool)), r"mask must be booleans of shape \(40,\)"),
        (lambda: codebook.encode(dev.zeros((4, 7))), r"x must have shape \(rows, 8\)"),
        (lambda: codebook.update(dev.zeros((4, 8), np.int32)), "batch must have dtype float32"),
        (
            lambda: codebook.load_state_dict(codebook.state_dict() | {"ages": np.full(8, -2)}),
            "ages must be at least -1",
        ),
    ]:
        with pytest.raises(hostrt.ArgumentError, match=f"Codebook: .*{words}"):
            call()
    assert bits(codebook) == before
