"""What `dispatch` accepts, and how it refuses the rest."""

import dataclasses
import struct

import numpy as np
import pytest

import hostrt
from tests.runtime.support import KERNELS, counting, mix, open_device, words

ECHO = {"natural": 1, "whole": 2, "real": 3.0, "pair": (4, 5), "flag": False, "share": 0.25}
LEFT_OUT = object()


def refusal(device, *positional, error=hostrt.ArgumentError, **arguments):
    """The message for a dispatch that must be refused each time, before any device work."""
    device.wait()
    with counting(device) as growth:
        for _ in range(2):
            with pytest.raises(error) as caught:
                device.dispatch(*positional, **{k: v for k, v in arguments.items() if v is not LEFT_OUT})
        device.wait()
    assert growth["submissions"] == growth["pipelines_created"] == 0
    assert caught.value.__context__ is None, "the traceback would show an unrelated exception first"
    return str(caught.value)


def echo(device, **changes):
    result = device.empty(11, "u32")
    device.dispatch("echo", result=result, **ECHO | changes)
    return struct.unpack("<IifIIIfifII", result.numpy().tobytes())


def test_errors_about_arguments_are_value_errors():
    errors = [getattr(hostrt, name) for name in hostrt.__all__ if name.endswith("Error")]
    assert all(issubclass(each, hostrt.Error) for each in errors)
    assert {each for each in errors if issubclass(each, ValueError)} == {
        hostrt.ArgumentError,
        hostrt.KernelNotFoundError,
    }


def test_scalars_and_constants_of_mixed_types_arrive_intact(plain):
    assert echo(plain) == (1, 2, 3.0, 4, 5, 0, 0.25, -2, 0.5, 1, 77)
    extremes = {"natural": 2**32 - 1, "whole": -(2**31), "real": -np.inf, "pair": [0, 2**31], "flag": True, "share": 1}
    constants = {"fixed_whole": 9, "fixed_real": -1.5, "fixed_flag": False}
    assert echo(plain, **extremes, **constants) == (2**32 - 1, -(2**31), -np.inf, 0, 2**31, 1, 1.0, 9, -1.5, 0, 77)
    from_numpy = {"natural": np.int64(1), "whole": np.array(2), "real": np.float16(3), "pair": np.array([4, 5])}
    assert echo(plain, **from_numpy, flag=np.False_) == echo(plain)


def test_equal_values_are_not_mistaken_for_each_other(plain):
    assert [np.signbit(echo(plain, real=zero)[2]) for zero in (0.0, -0.0, 0)] == [False, True, False]
    echo(plain, natural=1)
    assert "got 1.0" in refusal(plain, "echo", result=plain.empty(11, "u32"), **ECHO | {"natural": 1.0})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"natural": -1}, "natural must be an integer in the range of u32, 0 to 4294967295, got -1"),
        ({"natural": 2**32}, "natural must be an integer in the range of u32, 0 to 4294967295, got 4294967296"),
        ({"whole": 2**31}, "whole must be an integer in the range of i32, -2147483648 to 2147483647, got 2147483648"),
        ({"whole": "2"}, "whole must be an integer in the range of i32, -2147483648 to 2147483647, got '2'"),
        ({"real": 1e39}, "real must be a number in the range of f32, got 1e+39"),
        ({"real": None}, "real must be a number in the range of f32, got None"),
        ({"real": 1j}, "real must be a number in the range of f32, got 1j"),
        ({"flag": 2}, "flag must be a bool, got 2"),
        ({"pair": 4}, "pair must be 2 numbers, got 4"),
        ({"pair": (1, 2, 3)}, "pair must be 2 numbers, got (1, 2, 3)"),
        ({"pair": (1, -2)}, "pair must be an integer in the range of u32, 0 to 4294967295, got -2"),
        ({"share": 1.5}, "share must be from 0 to 1, got 1.5"),
        ({"share": np.nan}, "share must be from 0 to 1, got nan"),
        ({"fixed_flag": 0.5}, "fixed_flag must be a bool, got 0.5"),
        ({"real": LEFT_OUT, "result": LEFT_OUT}, "missing argument result, real"),
        ({"result": np.zeros(11, np.uint32)}, "result must be a Tensor, got ndarray; dev.tensor(array) makes one"),
        ({"result": None}, "result must be a Tensor, got NoneType; dev.tensor(array) makes one"),
    ],
)
def test_a_bad_argument_is_named_with_what_was_expected(plain, changes, message):
    assert refusal(plain, "echo", **{"result": plain.empty(11, "u32")} | ECHO | changes) == f"echo: {message}"


def test_unknown_names_get_suggestions(plain):
    assert refusal(plain, "mix", cuont=1) == (
        "mix: unknown argument 'cuont'; it takes source, result, count, term, factor. Did you mean 'count'?"
    )
    assert "Pass threads by position" in refusal(plain, "mix", threads=1)
    for typo, name in (("meassure", "measure"), ("max_pool2d", "max_pool_2d")):
        assert f"Did you mean {name!r}" in refusal(plain, typo, error=hostrt.KernelNotFoundError)
    assert refusal(plain, ["mix"]) == "dispatch: kernel must be a name or a Kernel, got list"


def test_tensors_are_checked_even_after_a_like_dispatch_passed(plain, fresh):
    same = "source and result are the same tensor, and one is written; pass separate tensors"
    same += ", or mark one with hostrt.aliased if that is meant"
    source, result = plain.zeros(8, "u32"), plain.empty(8, "u32")
    mix(source, result=result)
    for bad, message in (
        (plain.empty(8, "f32"), "source must have dtype uint32 (u32), got float32"),
        (plain.empty(7, "u32"), "source must have at least 8 elements (count), got 7: it is too short"),
        (fresh.empty(8, "u32"), f"source must be on this Device, got a tensor of another device, {fresh!r}"),
        (result, same),
        (result.view((2, 4)), same),
    ):
        assert refusal(plain, "mix", source=bad, result=result, count=8, term=0) == f"mix: {message}"


def test_a_longer_tensor_is_accepted_and_one_may_be_read_twice(plain):
    data = words(9)
    source, result = plain.tensor(data), plain.zeros(12, "u32")
    plain.dispatch("mix", source=source, result=result, count=8, term=0)
    assert result.numpy().tolist() == [*mix(data[:8]), 0, 0, 0, 0]
    plain.dispatch("measure", 1, result=result, first=source, second=source)
    assert result.numpy()[:2].tolist() == [36, 36]


def test_an_unused_slot_is_optional_but_checked(plain):
    assert echo(plain, unused=None) == echo(plain, unused=plain.empty(4)) == echo(plain)
    message = refusal(plain, "echo", result=plain.empty(11, "u32"), unused=plain.empty(3), **ECHO)
    assert "unused must have at least 4 elements" in message


def test_an_nchw_kernel_gets_a_channels_last_tensor_in_its_own_order(plain):
    kernel = dataclasses.replace(hostrt.compile(KERNELS).find("add"), layout="nchw")
    result = plain.zeros((1, 2, 3), "u32", layout="channels_last")
    plain.dispatch(kernel, result=result, count=3, term=5)
    assert result.tolist() == [[[5, 5, 5], [0, 0, 0]]]


@pytest.mark.parametrize(
    ("threads", "constants", "expected"),
    [(3, {}, [4, 2, 1]), ((2, 3), {}, [2, 4, 1]), ([1, 1, np.int8(5)], {}, [2, 2, 5]), (6, {"width": 5}, [10, 2, 1])],
)
def test_threads_round_up_to_workgroups(plain, threads, constants, expected):
    result = plain.zeros(3, "u32")
    plain.dispatch("extent", threads, result=result, **constants)
    assert result.numpy().tolist() == expected


def test_threads_override_the_grid(plain):
    result = plain.zeros(100, "u32")
    plain.dispatch("add", 64, result=result, count=100, term=1)
    assert result.numpy().tolist() == [1] * 64 + [0] * 36


def test_an_empty_launch_does_nothing(plain):
    result, empty = plain.zeros(3, "u32"), plain.empty(0, "u32")
    for threads in (0, (4, 0), (2**40, 1, 0)):
        plain.dispatch("extent", threads, result=result)
    assert mix(empty).numpy().shape == (0,)
    assert not result.numpy().any()


def test_bad_launches_are_refused(plain):
    result = plain.empty(3, "u32")
    assert "extent: it has no grid attribute, so pass the threads" in refusal(plain, "extent", result=result)
    for threads in (-1, 1.0, (), (1, 1, 1, 1), "8", (1, None)):
        assert refusal(plain, "extent", threads, result=result) == (
            f"extent: threads must be one to three integers, none negative, got {threads!r}"
        )
    limit = plain.info.max_groups[2]
    message = refusal(plain, "extent", (1, 1, limit + 1), result=result)
    assert f"need {limit + 1} groups on axis z, and the device's limit is {limit}" in message
    message = refusal(plain, "extent", 1, result=result, width=4096)
    assert f"8,192 threads in a workgroup, and the device's limit is {plain.info.max_workgroup_threads:,}" in message
    assert "empty axis" in refusal(plain, "extent", 1, result=result, width=0)


def test_a_kernel_beyond_the_device_is_refused(fresh):
    fresh.info = dataclasses.replace(fresh.info, max_bindings=1)
    message = "it needs 2 buffers, and the device's limit is 1"
    arguments = {"source": fresh.empty(1, "u32"), "result": fresh.empty(1, "u32"), "count": 1, "term": 0}
    for kernel in ("mix", hostrt.compile(KERNELS).find("mix")):
        assert message in refusal(fresh, kernel, error=hostrt.DeviceError, **arguments)


def test_the_tensors_choose_the_dtype(plain):
    for dtype, expected in (("float32", 5), ("int32", 6)):
        result = plain.empty(1, dtype)
        plain.dispatch("typed", result=result)
        assert result.numpy() == expected
    message = refusal(plain, "typed", result=plain.empty(1, "u32"))
    assert message == "typed: it exists for dtype f32, i32, got result of dtype uint32"


def test_own_kernels_shadow_built_in_names_but_not_the_operators(backend):
    impostor = dataclasses.replace(hostrt.compile(KERNELS).find("add"), name="fill_words")
    with open_device(backend, registry=hostrt.Registry([impostor])) as device:
        source, result = device.zeros(4, "u32"), device.empty(4, "u32")
        device.dispatch("fill_words", result=source, count=4, term=7)
        device.dispatch("copy_words", source=source, result=result, count=4)
        assert result.numpy().tolist() == [7] * 4
