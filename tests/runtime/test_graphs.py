"""Capturing dispatches, and replaying them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn, vq
from hostrt.backends.protocol import STEPS_PER_SUBMISSION
from hostrt.backends.vulkan import pipelines, pool
from tests.runtime.support import add, counting, inner, mix, stalled, words
from tests.snippets import snippet

pytestmark = pytest.mark.contract


def test_capture_runs_the_work_and_replay_follows_new_input(each_path):
    source = each_path.tensor(words(99))
    with each_path.capture() as graph:
        result = mix(mix(source, 1), 2)
    assert len(graph) == 2
    assert_array_equal(result, mix(mix(words(99), 1), 2))
    copies = []
    for seed in range(1, 5):
        source.copy_from(words(99, seed))
        graph.replay()
        copies.append(mix(result))
    assert_array_equal(copies, [mix(mix(mix(words(99, seed), 1), 2)) for seed in range(1, 5)])


def test_a_long_graph_replays_without_making_anything(plain):
    total = plain.zeros(4, "u32")
    with plain.capture() as graph:
        for term in range(300):
            add(total, term)
    plain.wait()
    with counting(plain) as growth:
        graph.replay()
        graph.replay()
    assert total.numpy().tolist() == [3 * sum(range(300))] * 4
    assert (growth["buffers_created"], growth["pipelines_created"]) == (0, 0)
    assert growth["submissions"] == pytest.approx(2 * 300 / STEPS_PER_SUBMISSION, abs=2)


def test_a_graph_owns_its_temporaries_until_it_is_dropped(fresh):
    with fresh.capture() as graph:
        temporary = mix(fresh.tensor(words(16)))
        result = mix(temporary)
    del temporary
    others = [fresh.zeros(16, "u32") for _ in range(4)]
    result.copy_from(words(16))
    graph.replay()
    assert_array_equal(result, mix(mix(words(16))))
    assert not np.any(others)
    del graph
    with counting(fresh) as growth:
        others += [fresh.empty(16, "u32"), fresh.empty(16, "u32")]
    assert growth["buffers_created"] == 0


def test_scalars_are_frozen(plain):
    total, term = plain.zeros(1, "u32"), np.array(1)
    with plain.capture() as graph:
        add(total, term)
    term[...] = 100
    add(total, term)
    graph.replay()
    assert total.numpy() == 102


def test_zeros_is_replayed_and_an_upload_is_not(plain):
    with plain.capture() as graph:
        zeroed, uploaded = plain.zeros(1, "u32"), plain.tensor(np.uint32([0]))
        add(zeroed, 1)
        add(uploaded, 1)
    graph.replay()
    assert (zeroed.numpy(), uploaded.numpy()) == (1, 2)


def test_operators_replay(plain):
    rng = np.random.default_rng(0)
    image, codes = plain.zeros((1, 6, 4, 4)), rng.standard_normal((9, 4), np.float32)
    with plain.capture() as graph:
        pooled, indices = nn.max_pool2d(image, 2, return_indices=True)
        gradient = nn.max_pool2d_backward(pooled, image.shape, indices, 2)
        labels = vq.assign(pooled.view((6, 4)), codes)
        sizes = vq.ema_update(pooled.view((6, 4)), labels, plain.zeros((9, 4)), plain.zeros(9), decay=0.5)[2]
    for _ in range(2):
        data = rng.standard_normal(image.shape, np.float32)
        image.copy_from(data)
        graph.replay()
        expected = data.reshape(1, 6, 2, 2, 2, 2).max((3, 5))
        nearest = ((expected.reshape(6, 1, 4) - codes) ** 2).sum(2).argmin(1)
        assert_array_equal(gradient, np.where(data == expected.repeat(2, 2).repeat(2, 3), data, 0))
        assert_array_equal(labels, nearest)
        assert_array_equal(sizes, np.bincount(nearest, minlength=9) / 2)


def test_host_access_is_refused_during_capture(plain):
    tensor = plain.zeros(1, "u32")
    with plain.as_default(), plain.capture() as graph:
        for action, call in (
            ("reading a tensor on the host", tensor.numpy),
            ("reading a tensor on the host", lambda: np.asarray(tensor)),
            ("copy_from", lambda: tensor.copy_from(np.uint32([5]))),
            ("wait", plain.wait),
            ("capture", plain.capture().__enter__),
            ("reading a tensor on the host", lambda: nn.max_pool2d(np.ones((1, 1, 2, 2), np.float32), 2)),
        ):
            with pytest.raises(hostrt.Error, match=f"^{action} is not allowed during capture"):
                call()
        with pytest.raises(hostrt.Error, match="capture is still open"):
            graph.replay()
    assert tensor.numpy() == 0


def test_a_failed_capture_leaves_no_graph_and_a_working_device(plain):
    tensor = plain.zeros(1, "u32")
    with pytest.raises(hostrt.ArgumentError), plain.capture() as graph:  # noqa: PT012
        add(tensor, 1)
        add(tensor, -1)
    with pytest.raises(hostrt.Error, match="ended in an error"):
        graph.replay()
    assert tensor.numpy() == 1


def test_graphs_may_be_empty_or_hold_a_replay(plain):
    total = plain.zeros(1, "u32")
    with plain.capture() as nothing:
        add(plain.empty(0, "u32"), 1)
    with plain.capture() as once:
        add(total, 1)
    with plain.capture() as twice:
        for graph in (once, nothing, once):
            graph.replay()
    nothing.replay()
    twice.replay()
    assert (len(nothing), len(twice), total.numpy()) == (0, 2, 5)


def test_another_threads_work_is_not_captured(plain):
    mine, theirs = plain.zeros(1, "u32"), plain.zeros(1, "u32")
    with ThreadPoolExecutor(1) as other, plain.capture() as graph:
        add(mine, 1)
        assert other.submit(lambda: add(theirs, 1) or theirs.numpy()).result() == 1
    graph.replay()
    assert (mine.numpy(), theirs.numpy()) == (2, 1)


def test_a_graph_outlives_the_caches(fresh, monkeypatch):
    monkeypatch.setattr(pipelines, "MAX_PIPELINES", 4)
    total, scratch = fresh.zeros(1, "u32"), fresh.empty(1, "u32")
    with fresh.capture() as graph:
        add(total, 1)
    graph.replay()
    for factor in range(8):
        fresh.dispatch("mix", source=total, result=scratch, count=1, term=0, factor=factor)
        assert scratch.numpy() == 2 * factor
    gc.collect()
    graph.replay()
    assert total.numpy() == 3
    assert fresh.statistics()["pipelines"] <= 4


def test_a_dropped_graph_is_freed_only_after_its_replay(fresh, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE_BUFFERS", 0)
    source = fresh.tensor(words(16))
    with fresh.capture() as graph:
        result = mix(mix(source))
    source.copy_from(words(16, seed=1))
    with stalled(fresh):
        graph.replay()
        del graph, source
        others = [fresh.tensor(words(15)) for _ in range(3)]
        assert len(inner(fresh)._recordings) == 1
    assert_array_equal(result, mix(mix(words(16, seed=1))))
    assert_array_equal(others, [words(15)] * 3)
    assert not inner(fresh)._recordings


def test_a_graph_keeps_the_values_that_its_lists_and_arrays_had(dev):
    add = snippet("RWStructuredBuffer<float> y;", "y[0] = at[0].x + at[0].y + at[1].x;", "uniform float2x2 at")
    outputs, at = [dev.zeros(1), dev.zeros(1)], [[hostrt.Variable("x", 1.0), 0.0], np.zeros(2)]
    with dev.capture() as graph:
        for number, y in enumerate(outputs, 1):
            at[0][1], at[1][0] = 10.0 * number, 100.0 * number
            dev.dispatch(add, 1, y=y, at=at)
    at[0][1] = -1.0
    graph.replay(x=2.0)
    assert [y.item() for y in outputs] == [112, 222]
