"""An operator's function is traced into one plan, and gives what it gives when it is run as it is."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn
from tests.operators.samples import axpy, counted, expected, lowered, plans_run, row_max, shift, whole_numbers
from tests.snippets import snippet

X = whole_numbers(5)


def test_a_kernel_is_callable(dev):
    assert_array_equal(row_max(source=X), X.max(axis=1), strict=True)
    assert row_max(source=dev.tensor(X)).device is dev
    ones = snippet('[shape("4")] RWStructuredBuffer<float> y;', "y[id.x] = 1;")
    assert ones(3).numpy().tolist() == [1, 1, 1, 0]


def test_it_is_traced_once_and_is_one_plan(fresh):
    operator, runs = counted(lowered)
    x, plans = fresh.tensor(X), plans_run(fresh)
    for _ in range(3):
        assert_array_equal(operator(x, scale=2.0), expected(X, 2))
    assert (len(runs), [len(plan.steps) for plan in plans]) == (1, [2] * 3)
    assert (lowered.__name__, lowered.__doc__) == ("lowered", "Each row less its maximum.")


def test_a_number_that_only_kernels_take_needs_no_new_trace(dev):
    operator, runs = counted(lowered)
    x = dev.tensor(X)
    for scale in (1.0, 2.0, 3.0, 3.0, -0.5, 4.0, 1.0):
        assert_array_equal(operator(x, scale=scale), expected(X, scale))
    assert len(runs) == 3
    with pytest.raises(hostrt.ArgumentError, match="scale must be from -100 to 100, got 101"):
        operator(x, scale=101.0)


@pytest.mark.parametrize(
    "use",
    [
        lambda t: 2 * t,
        lambda t: 1.0 if t > 2 else -1.0,
        lambda t: float(np.sqrt(t * t)),
        lambda t: t if isinstance(t, float) else 0.0,
        lambda t: t if type(t) is float else 9.0,
        lambda t: t if type(t) is float else 1.0,
        lambda t: {1.0: 5.0}.get(t, 7.0),
        lambda t: float(f"{t}"),
    ],
)
def test_a_number_that_the_function_looks_at_is_traced_anew(dev, use):
    operator, x = hostrt.operator(lambda x, t: lowered(x, scale=use(t))), dev.tensor(X)
    for t in (2.0, 1.0, 3.0, 4.0, 5.0):
        assert_array_equal(operator(x, t), expected(X, use(t)))


def test_a_size_is_never_taken_for_a_plain_number(dev):
    fill = snippet(
        '[shape("n")] RWStructuredBuffer<uint> y;', "y[id.x] = k;", "uniform uint n, uniform uint k", '[grid("n")]'
    )
    operator = hostrt.operator(lambda n, k: fill(n=n, k=k))
    assert [operator(n, n + 4).numpy().tolist() for n in (1, 2, 3)] == [[5], [6, 6], [7, 7, 7]]


def test_views_the_device_and_other_operators(dev):
    @hostrt.operator
    def several(x, pair):
        total = x.device.zeros(3)
        for row in x[1:3]:
            x.device.dispatch(axpy(), x=row, y=total, gain=pair["gain"])
        dev.dispatch(axpy(), x=pair["bias"], y=total, gain=x.device.info.max_bindings > 0)
        copy = dev.empty(x.shape)
        copy.copy_from(lowered(x))
        return {"total": total, "rest": (nn.max_pool1d(copy.view((1, 15)), 5), x[4], len(x))}

    for start in (0, 1, 4):
        whole = whole_numbers(9)
        x, rows = dev.tensor(whole)[start : start + 5], whole[start : start + 5]
        results = several(x, {"gain": 2, "bias": dev.tensor(np.float32([1, 2, 3]))})
        assert_array_equal(results["total"], 2 * rows[1:3].sum(axis=0) + [1, 2, 3])
        pooled, last, count = results["rest"]
        assert_array_equal(pooled, expected(rows).reshape(1, 3, 5).max(axis=2))
        assert (last.numpy().tolist(), count) == (rows[4].tolist(), 5)


@pytest.mark.parametrize("read", [np.asarray, bool, hostrt.Tensor.item, lambda x: 0 in x, lambda x: x[0].numpy()])
def test_reading_a_stand_in_is_an_error(dev, read):
    with pytest.raises(hostrt.Error, match="values cannot be read inside an operator"):
        hostrt.operator(lambda x: read(x[1:2]))(dev.zeros(3))
    assert dev.zeros(1).item() == 0


def test_a_stand_in_that_is_kept_says_what_it_is(dev):
    kept = []
    hostrt.operator(lambda x: kept.append(x))(dev.tensor(X))
    with pytest.raises(hostrt.Error, match="was a stand-in while <lambda> was traced"):
        row_max(source=kept[0])


def test_tensors_and_arrays_from_outside_are_never_stale(dev):
    state = {"peaks": dev.zeros(5), "count": dev.zeros(5), "offsets": np.zeros(5)}

    @hostrt.operator
    def impure(x):
        axpy()(x=np.ones(5), y=state["count"], gain=1)
        return shift(source=shift(source=x, peaks=state["peaks"], scale=1), peaks=state["offsets"], scale=1)

    for step in range(3):
        state["peaks"], state["offsets"][:] = dev.tensor(np.full(5, step, "f4")), 10 * step
        assert_array_equal(impure(dev.tensor(X)), X - 11 * step)
    assert state["count"].numpy().tolist() == [3] * 5


def test_an_object_that_changes_is_read_again(dev):
    class Settings:
        scale = 1.0

    operator, settings, x = hostrt.operator(lambda x, own: lowered(x, scale=own.scale)), Settings(), dev.tensor(X)
    for settings.scale in (1.0, 2.0):
        assert_array_equal(operator(x, settings), expected(X, settings.scale))


def test_arguments_that_overlap_act_as_they_do_outside(dev):
    @hostrt.operator
    def into(x, out):
        out.copy_from(lowered(x))

    x = dev.tensor(X)
    into(x[:4], x[1:])
    assert_array_equal(x, [X[0], *expected(X[:4])])
    with pytest.raises(hostrt.ArgumentError, match="x and y are the same tensor"):
        hostrt.operator(lambda x, y: axpy()(x=x, y=y, gain=1))(x[0], x[0])


def test_scratch_is_used_again(fresh):
    @hostrt.operator
    def chain(x):
        steps = [x]
        for number in range(12):
            steps.append(lowered(steps[-1][: len(x) - number], scale=-1.0))
        return steps[-1], steps[3]

    x = wanted = whole_numbers(200, 128)
    plans, results = plans_run(fresh), chain(fresh.tensor(x))
    for number in range(12):
        wanted = expected(wanted[: 200 - number], -1)
        if number in (2, 11):
            assert_array_equal(results[number == 2], wanted)
    assert sum(nbytes >= x.nbytes // 2 for nbytes, *_ in plans[0].allocations) == 4


def test_a_long_plan_is_replayed(fresh):
    @hostrt.operator
    def many(x, y):
        for _ in range(20):
            axpy()(x=x, y=y, gain=1)

    x, y = fresh.tensor(X[0]), fresh.zeros(3)
    for _ in range(4):
        many(x, y)
    assert (fresh.statistics()["sequences"], y.numpy().tolist()) == (1, (80 * X[0]).tolist())


def test_in_a_capture_with_a_variable(dev):
    x = dev.tensor(X)
    with dev.capture() as graph:
        y = lowered(x, scale=hostrt.Variable("scale", 1.0))
    x.copy_from(-X)
    graph.replay(scale=3.0)
    assert_array_equal(y, expected(-X, 3))


def test_textures(dev):
    invert = snippet(
        '[shape("h, w")] Texture2D<float> photo; [shape("h, w")] RWTexture2D<float> result;',
        "result[id.xy] = -photo[id.xy];",
        "uniform uint h, uniform uint w",
        '[grid("w, h")]',
    )
    thrice = hostrt.operator(lambda photo: invert(photo=invert(photo=invert(photo=photo))))
    assert_array_equal(thrice(dev.texture(X)), -X)


def test_tensors_of_two_devices_are_refused(dev, fresh):
    with pytest.raises(hostrt.ArgumentError, match="y must be on the device of x"):
        hostrt.operator(lambda x, y: axpy()(x=x, y=y, gain=1))(dev.zeros(2), fresh.zeros(2))


def test_bad_declarations():
    with pytest.raises(hostrt.ArgumentError, match=r"rows must name parameters of <lambda> \(x\), got 'y'"):
        hostrt.operator(rows="y")(lambda x: x)
    with pytest.raises(hostrt.ArgumentError, match="it takes a function"):
        hostrt.operator("x")


def test_a_dataclass_is_read_again_when_what_is_no_field_changes(dev):
    @dataclasses.dataclass
    class Layer:
        def __post_init__(self):
            self.scale = 1.0

        @hostrt.operator
        def forward(self, x):
            return lowered(x, scale=self.scale)

    layer, x = Layer(), whole_numbers(2)
    for layer.scale in (1.0, 2.0):
        assert_array_equal(layer.forward(dev.tensor(x)), expected(x, layer.scale))


def test_scratch_is_poisoned_in_checked_mode():
    @hostrt.operator
    def reads_empty(x):
        lowered(lowered(x))
        return row_max(source=x), shift(source=x.device.empty(x.shape), peaks=x.device.zeros(len(x)), scale=1)

    with hostrt.Device("vulkan", checked=True) as device:
        assert np.isnan(reads_empty(device.tensor(whole_numbers(64, 512)))[1]).all()


@pytest.mark.parametrize("wrap", [lambda function: function, hostrt.operator])
def test_a_kernel_with_no_input_runs_on_the_operator_s_device(fresh, wrap):
    kernel = snippet('[shape("n")] RWStructuredBuffer<float> y;', "y[id.x] = id.x;", "uniform uint n", '[grid("n")]')
    ramp, outside = wrap(lambda count: kernel(n=count)), fresh.zeros(3)
    traced, runs = counted(lambda y: axpy()(x=ramp(len(y)), y=y, gain=2))
    eager = hostrt.operator(lambda y: axpy()(x=ramp(len(y)), y=outside, gain=1))
    y = fresh.zeros(3)
    with hostrt.Device("vulkan") as other, other.as_default():
        for function in (traced, traced, eager):
            function(y)
        like = hostrt.operator(lambda x: ramp(len(x)))
        assert all(like(fresh.zeros(count)).device is fresh for count in range(1, 40))
    assert (y.numpy().tolist(), outside.numpy().tolist(), len(runs)) == ([0, 4, 8], [0, 1, 2], 1)


def test_the_empty_result_of_a_kernel_is_no_data(dev):
    with pytest.raises(hostrt.ArgumentError, match=r"x is \(\), which is what a kernel returns"):
        axpy()(x=axpy()(x=dev.ones(2), y=dev.ones(2), gain=1.0), gain=1.0)


def test_a_buffer_by_position_is_told_its_name(dev):
    with pytest.raises(hostrt.ArgumentError, match="only threads go by position"):
        axpy()(dev.zeros(3), dev.zeros(3), 2.0)
    for x in (np.ones(3), dev.zeros(3)):
        with pytest.raises(hostrt.ArgumentError, match=r"pass buffers by name: kernel\(x=\.\.\., y=\.\.\.\)"):
            axpy()(x, gain=1)


def test_new_sizes_need_no_new_trace(fresh):
    operator, runs = counted(lambda x: shift(source=x, peaks=row_max(source=x), scale=1 / x.shape[0]))
    whole, plans = fresh.tensor(x := whole_numbers(90)), plans_run(fresh)
    for rows in range(65, 85):
        assert_array_equal(operator(whole[:rows]), expected(x[:rows], np.float32(1 / rows)))
    assert (len(runs), {len(plan.steps) for plan in plans}) == (3, {2})


def test_rows_that_name_no_parameter_are_explained():
    with pytest.raises(hostrt.ArgumentError, match="write one that calls the kernel"):
        hostrt.operator(rows="x")(axpy())
    for rows in (None, 0):
        with pytest.raises(hostrt.ArgumentError, match=f"rows must name parameters .* got {rows}"):
            hostrt.operator(rows=rows)(lambda x: x)


def test_a_type_that_a_method_asks_for_gives_no_wrong_plan(dev):
    class Limits:
        def applied(self, scale):
            return scale if type(scale) is float else min(scale, 5.0)

    operator, x = hostrt.operator(lambda x, scale: lowered(x, scale=Limits().applied(scale))), dev.tensor(X)
    for scale in (1.0, 2.0, 3.0, 4.0, 9.0):
        assert_array_equal(operator(x, scale), expected(X, scale))


def test_a_number_that_the_function_stored_is_a_number(dev):
    stored, x = [], dev.tensor(X)
    operator = hostrt.operator(lambda x, scale: stored.append(scale) or lowered(x, scale=scale))
    operator(x, 1.0), operator(x, 2.0)
    assert_array_equal(lowered(X, scale=stored[-1]), expected(X, 2), strict=True)


def test_a_function_with_state_of_its_own_runs_once_a_call(dev):
    class Clock:
        ticks = 0

        @hostrt.operator
        def step(self, x):
            self.ticks += 1
            return x * self.ticks

    clock = Clock()
    assert [clock.step(each).item() for each in (np.ones(1, "f4"), dev.ones(1), np.ones(1, "f4"))] == [1, 2, 3]


def test_changing_an_argument_that_is_keyed_by_value_is_refused(dev):
    @dataclasses.dataclass
    class Simulation:
        time: float = 0.0

    def advance(x, simulation):
        simulation.time += 1
        return x * simulation.time

    for function, arguments in (
        (advance, (dev.ones(1), Simulation())),
        (lambda state: state.update(u=state["u"] * 2), ({"u": dev.ones(1)},)),
        (lambda pair: pair.reverse(), ([np.ones(1), np.ones(1)],)),
    ):
        with pytest.raises(hostrt.ArgumentError, match="changed a list, a dict or a dataclass"):
            hostrt.operator(function)(*arguments)


@pytest.mark.parametrize("use", [bool, lambda gain: gain == 0, lambda gain: gain / 2, lambda gain: gain > 1])
def test_python_cannot_compute_with_a_variable(dev, use):
    with pytest.raises(hostrt.ArgumentError, match="Variable 'gain' changes in a replay"):
        hostrt.operator(lambda x, gain: x * use(gain))(dev.ones(1), hostrt.Variable("gain", 0.0))
