"""Plans: one cache for each device, and what goes into one submission."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn, vq
from hostrt.backends import protocol
from hostrt.backends.vulkan import stream
from hostrt.compare import assert_matches
from hostrt.operators import planned
from hostrt.registry.kernel import DTYPES
from hostrt.runtime import plan
from hostrt.runtime.queue import Observer
from hostrt.testing.references import vq_training as reference
from tests.environments import run_script
from tests.runtime.support import add, counting, held_back, inner, open_device, stalled

pytestmark = pytest.mark.contract

X, CODES = (np.random.default_rng(seed).standard_normal((1024, 16), np.float32) for seed in range(2))


def runs_on(device):
    """A list that gains each plan that the device runs."""
    plans, observer = [], Observer()
    observer.started = lambda run: plans.append(run.plan)
    device.queue.watch(observer)
    return plans


def test_a_repeated_call_is_one_run_and_plans_nothing(fresh, monkeypatch):
    x, codes, image, sizes = (fresh.tensor(each) for each in (X, CODES, X.reshape(2, 8, 32, 32), X[:, 0]))
    indices, (pooled, winners) = vq.assign(x, codes), nn.max_pool2d(image, 2, return_indices=True)
    statistics = vq.gather_statistics(x, indices, 1024)
    calls = [
        lambda: vq.assign(x, codes, return_distances=True),
        lambda: vq.lookup(codes, indices),
        lambda: vq.ema_update(x, indices, codes, sizes, decay=0.5),
        lambda: vq.gather_statistics(x, indices, 1024),
        lambda: vq.apply_statistics(statistics, codes, sizes, decay=0.5),
        lambda: nn.lp_pool2d(image, 2, [3, 3]),
        lambda: nn.max_unpool2d(pooled, winners, 2),
        lambda: nn.max_pool2d_backward(pooled, image.shape, indices=winners, kernel_size=2),
    ]
    plans = runs_on(fresh)
    for _ in range(2):
        for call in calls:
            call()
        monkeypatch.setattr(plan, "Builder", None)
    assert len(plans) == 2 * len(calls)
    assert [each.allocations for each in plans[: len(calls)]] == [each.allocations for each in plans[len(calls) :]]
    assert max(len(each.steps) for each in plans) >= 8


def test_a_device_never_gets_the_plan_of_another():
    with open_device("vulkan") as large, open_device("vulkan") as small:
        small.info = dataclasses.replace(small.info, max_workgroup_threads=256, max_workgroup=(256, 256, 64))
        widest = []
        for device in (large, small):
            plans = runs_on(device)
            gradient = nn.adaptive_avg_pool2d_backward(device.tensor(np.ones((64, 128, 1, 1), "f")), (64, 128, 8, 8))
            assert (gradient.numpy() == 1 / 64).all()
            widest.append(plans[0].steps[0].groups)
    assert widest[0] != widest[1]


def test_what_is_equal_to_a_cached_argument_is_still_checked(fresh):
    x = fresh.zeros((1, 1, 4, 4))
    for good, bad in (((2,), (2.0,)), (((2, 2),), ((2, 2.0),)), ((1,), (True,))):
        nn.max_pool2d(x, *good)
        with pytest.raises(hostrt.ArgumentError, match="kernel_size must hold integers"):
            nn.max_pool2d(x, *bad)
    for make in (fresh.empty, fresh.zeros, x.view):
        make((2, 8))
        with pytest.raises(hostrt.ArgumentError, match="shape must be"):
            make((2.0, 8))


def test_a_number_that_prints_like_a_cached_one_is_not_taken_for_it(fresh):
    result, two = fresh.empty(1, "u32"), DTYPES["bf16"].type(2)
    fresh.dispatch("fill_words", result=result, count=1, value=2)
    with pytest.raises(hostrt.ArgumentError, match="value must be an integer"):
        fresh.dispatch("fill_words", result=result, count=1, value=two)


@pytest.mark.parametrize("rows", [8, 1024])
def test_a_new_seed_or_decay_needs_no_new_trace(fresh, rows, monkeypatch):
    inputs = X[:rows], np.zeros(rows, np.int32), CODES[:4], np.zeros(4, np.float32)
    tensors = [fresh.tensor(each) for each in inputs]
    for seed, decay in enumerate((0.9, np.float16(0.9), 0.5, 0.25, 1, 0.75)):
        rule = {"decay": decay, "epsilon": 1e-5, "dead_threshold": 0.1, "seed": seed, "normalize": seed == 0}
        expected = reference.ema_update(*inputs, **rule | {"decay": float(decay)})
        for actual, wanted in zip(vq.ema_update(*tensors, **rule), expected, strict=True):
            assert_matches(actual, wanted, atol=1e-5)
        if seed == 2:  # the second of a kind shows which numbers change
            monkeypatch.setattr(planned, "trace", lambda *_, **__: pytest.fail("it was traced"))


def test_an_argument_that_changes_in_place_is_read_again(fresh):
    x, size = fresh.zeros((1, 1, 6, 6)), np.array([2, 2])
    assert nn.max_pool2d(x, size).shape == (1, 1, 3, 3)
    size[:] = 3
    assert nn.max_pool2d(x, size).shape == (1, 1, 2, 2)


def test_no_submission_holds_more_than_the_limit_even_in_a_graph(backend, monkeypatch):
    limit, blocks = 256 * 1024 * (16 + 16), 4
    monkeypatch.setattr(protocol, "SMALL_DEVICE_WORK", limit)
    monkeypatch.setattr(protocol, "WORK_PER_CARD_BYTE", 0)
    with open_device(backend) as device:
        x, codes = device.tensor(X), device.tensor(CODES)
        with held_back(device), counting(device) as growth, device.capture() as graph:
            indices = vq.assign(x, codes)
            vq.assign(x, codes)
        assert_array_equal(indices, np.square(X[:, None] - CODES, dtype=float).sum(2).argmin(1))
        with counting(device) as replayed:
            graph.replay()
        heavy = sum(2 * step.work >= limit for step in graph._steps)
    assert heavy == 2 * 2 * blocks
    assert min(growth["submissions"] + 1, replayed["submissions"]) >= heavy


def test_work_worth_starting_goes_to_an_idle_device_at_once(fresh, monkeypatch):
    monkeypatch.setattr(stream, "PATIENCE_S", 1000)
    small, large = fresh.zeros(8, "u32"), fresh.zeros(inner(fresh)._stream.enough_work // 4, "u32")

    def submissions(tensor):
        with counting(fresh) as growth:
            add(tensor, 1)
        return growth["submissions"]

    fresh.wait()
    with fresh.queue.guard.lock:  # which keeps the flusher out
        assert (submissions(small), submissions(large)) == (0, 1)
    with stalled(fresh), fresh.queue.guard.lock:
        submissions(large)
        assert submissions(large) == 0


def test_bfloat16_is_imported_only_when_it_is_used():
    output = run_script("""
        import sys, hostrt, hostrt.cli
        from hostrt import nn, vq

        dev = hostrt.Device()
        nn.max_pool1d(dev.zeros((1, 4), "float16"), 2).numpy()
        vq.assign(dev.zeros((2, 4)), dev.zeros((2, 4))).numpy()
        print("ml_dtypes" in sys.modules, dev.zeros(1, "bfloat16").dtype, dev.empty(1, "bf16").dtype)
    """)
    assert output == "False bfloat16 bfloat16\n"
