"""A call that differs from earlier ones in its numbers is planned by a formula, just as the full planning would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hostrt
from hostrt import nn, vq
from hostrt.runtime import plan_cache
from hostrt.runtime.plan import Role
from hostrt.runtime.spec import make_spec
from tests.operators.samples import axpy
from tests.snippets import snippet


def varied():
    return snippet(
        '[shape("size.y, size.x")] StructuredBuffer<float2> x; [buffer("u32", "2 * k")] StructuredBuffer<uint> table;'
        '[shape("size.y / k + 1")] RWStructuredBuffer<float> y; StructuredBuffer<half4> rest;'
        "uniform float2x2 turn; [SpecializationConstant] const uint tile = 1;",
        "y[0] = mul(turn, x[0]).x * gain + table[0] + tile + rest.getCount() + int(flag) + small;",
        'uniform uint2 size, uniform uint k, [bounds("0", "8")] uniform float gain,'
        "uniform bool flag, uniform int8_t small",
        '[grid("size.x * 20000 / tile, k")] [work("k * 1000000")]',
    )


def outcome(plans, arguments):
    try:
        _, plan, _ = plans.for_dispatch(varied(), None, arguments, True)
    except hostrt.Error as error:
        return str(error)
    return plan.segments, plan.allocations, plan.uploading, [(each.number, each.spec) for each in plan.outputs]


def tensor(dtype, *axes):
    return st.tuples(*axes).map(lambda shape: Role(0, make_spec(shape, dtype)))


def mostly(*values):
    return st.sampled_from([*[values[0]] * 6, *values])


@settings(max_examples=400)
@given(
    st.fixed_dictionaries(
        {
            "x": tensor("f32", st.integers(0, 9), mostly(2, 1, 3, 0, 4), mostly(2, 3)),
            "table": tensor("u32", mostly(9, 4, 1, 0)),
            "rest": tensor("f16", st.integers(0, 3), mostly(4, 3, 1)),
            "k": mostly(2, 1, 3, np.uint8(4), 0, -1, 2.0, True, 2**32),
            "gain": st.sampled_from([0.5, 1, 2.5, np.float32(3), -0.0, 7.0, 9.0, float("nan"), "1"]),
            "flag": mostly(True, False, 1, 2, np.True_),
            "small": mostly(-3, 127, 128),
            "turn": mostly([[1, 2], [3, 4]], np.eye(2), [1, 2, 3, 4], [[1, 2], [3, 1e300]], [{1: 1, 2: 2}, [3, 4]]),
            "tile": mostly(1, 2, 2.0, 0),
        }
    )
)
def test_it_plans_and_refuses_as_the_full_checks_do(shared_devices, arguments):
    plans = shared_devices("vulkan").plans
    assert outcome(plans, arguments) == outcome(plans.untuned(), arguments)


def test_new_scalars_sizes_and_views_skip_the_full_planning(fresh, monkeypatch):
    x, y, wanted = fresh.tensor(np.arange(400, dtype="f4")), fresh.zeros(400), np.zeros(400)
    for step in range(40):
        part = slice(64 * (step % 3), 200 + step)
        fresh.dispatch(axpy(), x=x[part], y=y[part], gain=step)
        wanted[part] += step * np.arange(400)[part]
        made = axpy()(x=x[part], gain=0.5 * step)
        assert made.numpy().tolist() == (0.5 * step * np.arange(400)[part]).tolist()
        if step == 8:
            monkeypatch.setattr(plan_cache, "plan_dispatch", lambda *_, **__: pytest.fail("it was planned in full"))
            pipelines = fresh.statistics()["pipelines_created"]
    assert (y.numpy().tolist(), fresh.statistics()["pipelines_created"]) == (wanted.tolist(), pipelines)


def test_a_new_value_in_a_constant_buffer_reaches_the_kernel(dev):
    kernel = snippet("uniform float gain; uniform float* y;", "y[id.x] += gain;")
    y = dev.zeros(8)
    for step in range(1, 7):
        dev.dispatch(kernel, step, y=y, gain=float(step))
        dev.dispatch(kernel, step, y=y, gain=10.0 * step)
    assert y.numpy().tolist() == [11 * sum(range(at + 1, 7)) for at in range(8)]


def test_an_operator_that_asks_for_a_type_gets_the_number(dev):
    def at_least_one(gain):
        return max(gain, 1.0) if type(gain) is float else 1.0

    scaled, x = hostrt.operator(lambda x, gain: axpy()(x=x, gain=at_least_one(gain))), dev.tensor([1], "f32")
    assert [scaled(x, gain).item() for gain in (0.25, 0.5, 3.0)] == [1, 1, 3]


class Planner:
    """A device that plans, with the limits of a real one, and runs nothing."""

    checked = False

    def __init__(self, plans):
        self.plans, self.info, self.queue = plans, plans.info, self

    def run(self, plan, storages):
        self.outcome = plan.segments, plan.allocations
        storages += [None] * len(plan.allocations)

    def planned(self, call, *sizes):
        def empty(*shape, dtype="f32", layout="contiguous"):
            return hostrt.Tensor(self, object(), make_spec(shape, dtype, layout))

        try:
            result = call(empty, *sizes)
        except hostrt.Error as error:
            return str(error)
        return self.outcome, [each.spec for each in (result if isinstance(result, tuple) else [result])]


CALLS = {
    "max": lambda empty, h, w: nn.max_pool2d(empty(4, 32, h, w), 3, 2, 1, ceil_mode=True),
    "argmax": lambda empty, h, w: nn.max_pool2d(empty(4, 8, h, w, layout="channels_last"), 9, 1, return_indices=True),
    "average": lambda empty, h, w: nn.avg_pool2d(empty(h % 3 + 1, 32, h, w, dtype="f16"), 7, 1, "same"),
    "bins": lambda empty, h, w: nn.adaptive_max_pool2d(empty(4, 32, h, w), 7),
    "backward": lambda empty, h, w: nn.adaptive_avg_pool2d_backward(empty(4, 32, 7, 7), (4, 32, h, w)),
    "assign": lambda empty, h, w: vq.assign(empty(h * w, 64), empty(512 + h % 2, 64)),
    "search": lambda empty, h, w: vq.search(empty(h, 32), empty(50 * w, 32), 5),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_built_in_operator_is_planned_as_by_a_trace(shared_devices, call):
    plans = shared_devices("vulkan").plans
    planner = Planner(plans.untuned())
    for sizes in np.random.default_rng(0).integers(1, 200, (80, 2)).tolist():
        assert planner.planned(call, *sizes) == Planner(plans.untuned()).planned(call, *sizes)


def test_a_scalar_is_checked_even_if_nothing_runs(fresh):
    x, y = fresh.zeros(0), fresh.zeros(0)
    for gain in range(1, 6):
        axpy()(x=x, y=y, gain=float(gain))
    with pytest.raises(hostrt.ArgumentError, match="gain must be a number in the range of f32"):
        axpy()(x=x, y=y, gain=1e300)
