import pickle

import numpy as np
import pytest

import hostrt
from hostrt.runtime.debug.guarded import instrumented
from hostrt.runtime.debug.safeguard import CHECKS
from hostrt.spirv.guards import Checks
from hostrt.spirv.guards.report import Seat, Strict
from tests.environments import ROOT, newer_lavapipe, run_script, validation, validation_messages
from tests.spirv_tools import assert_valid

SOURCE = ROOT / "tests" / "kernels" / "checked"


@pytest.fixture(scope="module")
def faulty():
    return hostrt.compile(SOURCE)


@pytest.fixture(scope="module")
def checked(backend, faulty):
    with hostrt.Device(backend, registry=faulty, checked=True) as device:
        yield device


def fault_of(device, kernel, threads=1, **arguments):
    device.dispatch(kernel, threads, **arguments)
    try:
        device.wait()
    except hostrt.OutOfBoundsError as error:
        return error
    return None


def move(device, kernel, read, write, size=10, dtype="float32"):
    source, result = device.tensor(np.ones(size, dtype)), device.zeros(size, dtype)
    return fault_of(device, kernel, source=source, result=result, read=read, write=write), result.numpy()


@pytest.mark.parametrize(
    ("kernel", "dtype", "size", "last_good", "first_bad", "reported"),
    [
        ("move_f32", "float32", 10, 9, 10, 10),
        ("move_f32", "float32", 10, 0, 2**30, 2**30),  # its byte offset wraps to zero
        ("move_raw", "uint32", 10, 9, 10, 10),
        ("move_raw", "float16", 5, 2, 3, 6),  # the last word may be used whole
        ("move_raw", "int64", 3, 5, 6, 3),
        ("move_x4", "float32", 10, 4, 8, 10),
        ("move_u8", "uint8", 5, 4, 5, 5),
        ("move_u8", "uint8", 5, 4, 7, 7),
        ("move_u8", "uint8", 8, 7, 101, 101),
        ("move_f16", "float16", 5, 4, 5, 5),
        ("move_bf16", "bf16", 3, 2, 3, 3),
        ("move_in_function", "float32", 10, 9, 10, 10),
    ],
)
def test_the_first_element_outside_is_stopped(checked, kernel, dtype, size, last_good, first_bad, reported):
    dtype = checked.empty(0, dtype).dtype
    error, result = move(checked, kernel, last_good, last_good, size, dtype)
    assert error is None
    assert result.any() or dtype == np.int64

    error, result = move(checked, kernel, first_bad, 0, size, dtype)
    assert (error.kernel, error.argument, error.index, error.length) == (kernel, "source", reported, size)
    assert "reads" in str(error)
    assert not result.any()

    error, result = move(checked, kernel, 0, first_bad, size, dtype)
    assert (error.argument, error.index, error.length) == ("result", reported, size)
    assert not result.any()


def test_the_message_names_everything(checked):
    source, result = checked.zeros(100), checked.zeros(70)
    error = fault_of(checked, "copy_unguarded", 70, source=source, result=result)
    assert str(error) == (
        "copy_unguarded (generic, any): thread (70, 0, 0) writes result[70], out of bounds: "
        "result has 70 float32 elements; 58 threads went out of bounds (storage.slang:20, near bindings.slang:12)"
    )
    assert __file__ in error.__notes__[0]
    assert pickle.loads(pickle.dumps(error)).thread == (70, 0, 0)


def test_more_faults_than_the_report_holds(checked):
    error = fault_of(checked, "copy_unguarded", 6400, source=checked.zeros(1), result=checked.zeros(6400))
    assert error.thread == (error.index, 0, 0)
    assert "6399 threads" in str(error)


def test_a_negative_index_is_shown_as_one(checked):
    error, _ = move(checked, "move_f32", 2**32 - 1, 0)
    assert "source[4294967295]" in str(error)
    assert "is -1" in str(error)


def test_a_constant_index_in_the_last_word(checked):
    assert fault_of(checked, "store_sixth_byte", result=checked.zeros(6, "uint8")) is None
    assert fault_of(checked, "store_sixth_byte", result=checked.zeros(5, "uint8")).index == 5


def test_an_empty_tensor_has_no_element(checked):
    error = fault_of(checked, "move_f32", source=checked.zeros(0), result=checked.zeros(1), read=0, write=0)
    assert (error.index, error.length) == (0, 0)


def test_atomics(checked):
    result = checked.zeros(4, "uint32")
    assert fault_of(checked, "count", 8, result=result, write=3) is None
    error = fault_of(checked, "count", 8, result=result, write=4)
    assert "updates result[4]" in str(error)
    assert result.numpy().tolist() == [0, 0, 0, 8]


@pytest.mark.filterwarnings("ignore:.*does not fill")
def test_structs_with_an_inner_index(checked):
    def fault(size, item, field):
        return fault_of(
            checked, "pick_field", items=checked.zeros(size), picked=checked.zeros(1), item=item, field=field
        )

    assert fault(16, 1, 2) is None
    assert fault(8, 1, 2).index == 14
    assert fault(16, 2, 0).index == 20
    assert fault(16, 0, 12).index == 16
    assert fault(16, 0, 2**30).index > 2**29  # its byte offset wraps to zero


def test_a_fault_beside_barriers_and_loops_leaves_the_rest_right(checked):
    source, result = checked.tensor(np.arange(250, dtype=np.float32)), checked.empty(1)
    error = fault_of(checked, "sum_tiles", 64, source=source, result=result, read=256, write=0)
    assert (error.thread, error.index) == ((58, 0, 0), 250)
    assert result.numpy()[0] == np.arange(250).sum()


def test_checking_adds_no_loop_iterations(checked):
    result = checked.empty(1)
    checked.dispatch("sum_alone", 1, source=checked.tensor(np.ones(65_000, "f4")), result=result, read=65_000, write=0)
    assert result.numpy()[0] == 65_000


def test_threads_on_three_axes(checked):
    error = fault_of(checked, "store_by_position", (4, 4, 4), result=checked.zeros(63))
    assert (error.thread, error.index) == ((3, 3, 3), 63)


def test_the_first_fault_is_raised_once_by_a_read_of_any_tensor(checked):
    source, result, bystander = checked.zeros(4), checked.zeros(4), checked.zeros(4)
    checked.dispatch("move_f32", 1, source=source, result=result, read=5, write=0)
    checked.dispatch("move_f32", 1, source=source, result=result, read=6, write=0)
    with pytest.raises(hostrt.Error, match=r"source\[5\]"):
        bystander.numpy()
    assert not bystander.numpy().any()


def test_leaving_a_with_block_raises_a_fault_that_nothing_read(backend, faulty):
    with pytest.raises(hostrt.OutOfBoundsError), hostrt.Device(backend, registry=faulty, checked=True) as device:
        device.dispatch("store_sixth_byte", 1, result=device.zeros(1, "uint8"))


def test_a_replay_is_checked_against_its_new_data(checked):
    source, result = checked.tensor(np.array([1, 7], np.uint32)), checked.zeros(1, "uint32")
    with checked.capture() as graph:
        checked.empty(3)
        checked.dispatch("follow", 1, source=source, result=result)
    assert len(graph) == 1
    graph.replay()
    assert result.numpy()[0] == 7
    source.copy_from(np.array([2, 7], np.uint32))
    graph.replay()
    with pytest.raises(hostrt.OutOfBoundsError, match=r"source\[2\]"):
        checked.wait()


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_empty_floats_are_nan_even_in_reused_memory(checked, dtype):
    checked.zeros(7, dtype)
    assert np.isnan(checked.empty(7, dtype).numpy()).all()


def test_empty_indices_are_out_of_range(checked):
    assert (checked.empty(3, "int32").numpy() < -100_000).all()


@pytest.mark.parametrize(("setting", "expected"), [("1", True), ("0", False), ("", False)])
def test_the_environment_sets_the_default(monkeypatch, setting, expected):
    monkeypatch.setenv("HOSTRT_CHECKED", setting)
    with hostrt.Device("vulkan") as default, hostrt.Device("vulkan", checked=not expected) as explicit:
        assert (default.checked, explicit.checked) == (expected, not expected)
        assert hostrt.default_device().checked == expected


def test_an_unchecked_device_runs_the_kernel_as_compiled(faulty):
    kernel = faulty.find("store_sixth_byte")
    with hostrt.Device("vulkan", checked=False) as device:
        (step,) = device.plans.for_dispatch(kernel, 1, {"result": device.empty(8, "uint8")})[1].steps
        assert step.program.spirv is kernel.spirv
        assert device.queue.observers == []


@pytest.mark.parametrize(
    "checks",
    [
        pytest.param(Checks(), marks=pytest.mark.exhaustive),
        pytest.param(CHECKS, marks=pytest.mark.exhaustive),
        Checks(watches_loops=True, strict=Strict(watched=((0, 4), (1, 1), (2, 2), (3, 4), ("pointer", 4)))),
    ],
    ids=["checked", "safeguard", "strict"],
)
def test_instrumented_modules_are_valid(faulty, checks):
    for kernel in (*faulty, *hostrt.Registry.builtin()):
        assert_valid(kernel, instrumented(kernel, kernel.spirv, Seat(kernel.bindings), checks).spirv)


def test_a_matrix_is_checked_over_its_whole_footprint(faulty, tmp_path):
    output = run_script(
        f"""
        import numpy as np, hostrt
        from tests.runtime.test_checked_mode import fault_of
        dev = hostrt.Device("vulkan", registry=hostrt.compile({str(SOURCE)!r}), checked=True)
        def run(halves, floats, start=8, stride=16):
            result = dev.zeros(floats)
            source = dev.tensor(np.ones(halves, np.float16))
            return fault_of(dev, "multiply", 8, source=source, result=result, read=start, write=stride), result.numpy()
        error, result = run(128, 120)
        assert error is None and result.sum() == 64 * 8, error
        error, result = run(127, 120)
        assert (error.argument, error.index, error.length) == ("source", 127, 127), error
        assert "a matrix spans elements 8 to 127" in str(error) and not result.any()
        error, result = run(128, 119)
        assert (error.argument, error.index) == ("result", 119) and not result.any(), error
        assert run(128, 120, stride=2**30)[0].argument == "result"
        error = fault_of(dev, "move_half", source=dev.zeros(5, "f16"), result=dev.zeros(5, "f16"), read=4, write=5)
        assert (error.argument, error.index) == ("result", 5), error
        dev.close()
        """,
        env=newer_lavapipe() | validation(tmp_path),
    )
    assert validation_messages(output) == []


@pytest.mark.contract
def test_checked_mode_passes_validation_and_loads_no_compiler(backend, tmp_path):
    output = run_script(
        f"""
        import sys, hostrt
        with hostrt.Device({backend!r}, checked=True) as dev:
            source, result = dev.zeros(9, "uint32"), dev.empty(9, "uint32")
            with dev.capture() as graph:
                dev.dispatch("copy_words", source=source, result=result, count=9)
            graph.replay()
            assert not result.numpy().any()
        assert "hostrt.compiler" not in sys.modules
        """,
        env=validation(tmp_path),
    )
    assert validation_messages(output) == []
