"""Races, barriers that some threads miss, and loops that the driver cuts short."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import Registry
from hostrt.runtime.debug import checked_step, guarded
from hostrt.spirv.codes import Op
from hostrt.spirv.guards import races
from hostrt.spirv.module import Module
from hostrt.testing import check_kernel
from hostrt.testing.checks import CHECKS
from tests.environments import newer_lavapipe, run_script, validation, validation_messages
from tests.snippets import snippet

SHARED = """RWStructuredBuffer<float> result; groupshared float tile[64]; groupshared uint count;
    groupshared float4 quads[4]; struct Pair { float first; uint2 second[2]; }; groupshared Pair pairs[2];"""
SYNC = "GroupMemoryBarrierWithGroupSync();"
# The compiler drops stores that nothing reads.
USED = f"{SYNC} result[lane] += tile[lane] + count + length(quads[lane % 4]) + pairs[lane % 2].second[lane % 2].y;"
CLEARED = f"tile[lane] = 0; count = 0; quads[lane % 4] = 0; pairs[lane % 2] = {{}}; {SYNC}\n"


@pytest.fixture(scope="module")
def strict(backend):
    with hostrt.Device(backend, checked="strict") as device:
        yield device


def error_of(device, body, threads=64, **arguments):
    kernel = snippet(SHARED, body, ", ".join(f"uniform uint {name}" for name in arguments), threads=64)
    device.dispatch(kernel, threads, result=device.zeros(max(threads, 64)), **arguments)
    try:
        device.wait()
    except hostrt.Error as error:
        return error
    return None


def test_a_missing_barrier_is_reported_in_full(strict):
    error = error_of(strict, "tile[lane] = lane;\nif (lane == 3) result[0] = tile[40];", 128)
    assert isinstance(error, hostrt.RaceError)
    assert (error.kernel, error.variable, sorted(error.threads)) == ("kernel", "tile", [(3, 0, 0), (40, 0, 0)])
    assert "groupshared tile[40]" in str(error)
    assert "<text>:4" in str(error)
    assert "<text>:5" in str(error)


@pytest.mark.parametrize(("a", "b"), [(0, 63), (63, 0), (1, 2), (2, 1)])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("tile[5] = 1;", "result[0] = tile[5];"),
        ("tile[5] = 1;", "tile[5] = 2;"),
        ("tile[5] += 1;", "tile[5] = 1;"),
        ("tile[5] = 2; result[0] = tile[a]; tile[5] = 1;", "tile[5] = 1;"),
        ("InterlockedAdd(count, 1);", "count = 1;"),
        ("InterlockedAdd(count, 1); result[0] = count;", "InterlockedAdd(count, 1);"),
        ("result[0] = count; InterlockedAdd(count, 1);", "InterlockedAdd(count, 1);"),
        ("quads[1].z = 1;", "result[0] = length(quads[1]);"),
        ("pairs[1].second[1].y = 1;", "pairs[0] = pairs[1];"),
    ],
)
def test_a_race_is_found_whichever_thread_runs_first(strict, first, second, a, b):
    error = error_of(strict, f"{CLEARED} if (lane == a) {{ {first} }} if (lane == b) {{ {second} }} {USED}", a=a, b=b)
    assert isinstance(error, hostrt.RaceError)
    assert {thread[0] for thread in error.threads} == {a, b}


@pytest.mark.parametrize("writer", [0, 31, 63])
def test_a_writer_that_is_one_of_many_readers(strict, writer):
    body = f"{CLEARED} result[lane] = tile[0]; if (lane == writer) tile[0] = 1;"
    assert "a race" in str(error_of(strict, body, writer=writer))


@pytest.mark.parametrize(
    "body",
    [
        "InterlockedAdd(count, lane); InterlockedMax(count, 3);",
        f"count = 7; {SYNC} result[lane] = count;",
        "tile[0] = 7; result[lane] = tile[0];",
        "tile[lane] += 1; result[lane] = tile[lane] + count;",
        "if (lane < 16) quads[lane / 4][lane % 4] = lane;",
        "tile[lane] = 1; GroupMemoryBarrierWithWaveSync(); result[lane] = tile[lane ^ 1];",
        f"for (uint turn = 0; turn < 9; turn++) {{ float x = tile[63 - lane]; {SYNC} tile[lane] = x + 1; {SYNC} }}",
    ],
    ids=["atomics", "same value", "own value", "own location", "components", "subgroup", "loop"],
)
def test_what_is_no_race(strict, body):
    assert (
        error_of(strict, f"{CLEARED} result[lane] = 0; {body} {USED}".replace("result[lane]", "result[id.x]"), 256)
        is None
    )


@pytest.mark.parametrize(
    "barrier", ["DeviceMemoryBarrierWithGroupSync", "GroupMemoryBarrierWithWaveSync", "GroupMemoryBarrier"]
)
def test_a_barrier_that_does_not_order_these_threads(strict, barrier):
    assert "a race" in str(error_of(strict, f"tile[lane] = 1; {barrier}(); result[lane] = tile[63 - lane];"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"if (lane < 63) tile[lane] = 1; {SYNC} result[lane] = tile[lane];", "(63, 0, 0) reads groupshared tile[63]"),
        ("result[0] = 0; InterlockedAdd(count, 1);", "updates groupshared count at <text>:4"),
        (f"if (id.x < 64) tile[lane] = 1; {SYNC} result[lane] = tile[lane];", "(64, 0, 0) reads groupshared tile[0]"),
    ],
)
def test_a_read_before_any_write(strict, body, message):
    error = error_of(strict, body, 128)
    assert isinstance(error, hostrt.RaceError)
    assert message in str(error)
    assert str(error).endswith("before any thread has written it")


@pytest.mark.parametrize(
    "body",
    [
        f"if (lane >= 60) return;\n{SYNC}",
        f"if (lane < 32) {{\n{SYNC} }} else {{ result[1] = 1; {SYNC} }}",
        f"for (uint at = lane; at < 100; at += 64)\n{SYNC}",
    ],
)
def test_a_barrier_that_some_threads_miss(strict, body):
    error = error_of(strict, f"result[lane] = 1; {body}")
    assert isinstance(error, hostrt.RaceError)
    assert "not all threads of a workgroup reach the barrier at <text>:5" in str(error)


def test_the_same_on_a_driver_that_abandons_the_threads_at_a_barrier(tmp_path):
    code = f"""
        import hostrt
        from tests.runtime.test_strict_mode import error_of
        with hostrt.Device("vulkan", checked="strict") as device:
            print(error_of(device, "result[lane] = 1; for (uint at = lane; at < 100; at += 64) {SYNC}"))
            print(error_of(device, "tile[lane] = 1; result[lane] = tile[0];"))
    """
    output = run_script(code, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert "not all threads of a workgroup reach the barrier at <text>:4" in output
    assert "a race" in output


def test_a_loop_is_whole_or_reported(strict):
    body = "uint x = 1; for (uint at = 0; at < 3; at++)\nfor (uint turn = 0; turn < turns; turn++) x += x % 2 + 2;\n"
    kernel, result = snippet(SHARED, body + "result[0] = x;", "uniform uint turns"), strict.zeros(1)
    with hostrt.Device(strict.backend, checked=False) as plain:
        plain.dispatch("count_iterations", result=(turns := plain.zeros(2, "u32")), iterations=90_000)
        is_cut = turns.numpy()[0] < 90_000
    strict.dispatch(kernel, 1, result=result, turns=20_000)
    assert result.item() == 120_002
    strict.dispatch(kernel, 1, result=result, turns=30_000)
    if is_cut:
        with pytest.raises(hostrt.DeviceError, match=r"cut the loops of thread \(0, 0, 0\) short.*at <text>:5"):
            strict.wait()
    else:
        assert result.item() == 180_002


def test_a_dispatch_in_parts_is_the_same_dispatch(strict, monkeypatch):
    monkeypatch.setattr(checked_step, "MAX_SHADOW_WORDS", 100)
    kernel = snippet(
        "import glsl; RWStructuredBuffer<uint> result; groupshared uint tile[4];",
        f"uint at = (id.z * gl_NumWorkGroups.y + id.y) * 12 + id.x; tile[lane] = at; if (at / 4 != odd) {SYNC}"
        "result[at] = tile[3 - lane] + 1000 * group.y;",
        "uint3 group : SV_GroupID, uniform uint odd",
        threads=4,
    )
    result = strict.zeros((2, 5, 3, 4), "u32")
    with strict.profile() as profile:
        strict.dispatch(kernel, (12, 5, 2), result=result, odd=99)
    assert len(profile.events) == 1
    assert_array_equal(
        result.numpy(), np.arange(120).reshape(2, 5, 3, 4)[..., ::-1] + 1000 * np.arange(5)[:, None, None]
    )
    strict.dispatch(kernel, strict.tensor([12, 5, 2], "u32"), result=result, odd=29)
    with pytest.raises(hostrt.RaceError, match=r"thread \(8, 4, 1\)"):
        strict.wait()


def test_it_says_when_a_kernel_has_too_many_barriers_to_follow(strict, monkeypatch):
    monkeypatch.setattr(races, "MAX_EPOCH_BITS", 3)
    body = f"for (uint turn = 0; turn < turns; turn++) {{ tile[lane] = turn; {SYNC} result[lane] = tile[1]; {SYNC} }}"
    with pytest.warns(UserWarning, match="races were looked for only up to a thread's barrier 6"):
        assert error_of(strict, body, turns=20) is None


def test_check_kernel_reports_a_race(strict):
    kernel = snippet(SHARED, "tile[lane] = 1; result[lane] = tile[0];", threads=64)
    with pytest.raises(AssertionError, match="a race"):
        check_kernel(strict, "kernel", lambda: np.ones(64), {}, registry=Registry([kernel]), threads=64)


@pytest.mark.hostrt_strict
def test_the_fixture_can_be_strict(device):
    assert device.checked == "strict"


def run_check(device, name):
    (check,) = (each for each in CHECKS if each.name == name)
    with device.as_default():
        check.run(device)
    device.wait()


# Those that are quick to compile. `make exhaustive` runs every check.
@pytest.mark.parametrize(
    "check",
    [
        "copy_strided uint8",
        "gather_and_scatter",
        "max_pool f32[7, 61, 21, 28] contiguous (3, 2, 1, 1)",
        "max_pool f32[3, 132, 23, 30] channels_last to 4",
        "avg_pool f32[1, 3, 301, 307] contiguous to 1",
        "vq_decoding ('uint8', 4, True)",
        "vq_ema_in_halves ((301, 7, 5), True)",
        "vq_ema_update ((301, 7, 5), True)",
        "vq_merge_costs (37, 5)",
        "vq_lloyd (7, False, False)",
        "vq_picks (5003, 8, 1500)",
    ],
)
def test_built_in_kernels_have_no_fault(strict, check):
    run_check(strict, check)


@pytest.mark.parametrize(
    ("name", "check", "barriers"),
    [
        ("vq_count_digits", "vq_ema_in_halves ((301, 7, 5), True)", 2),
        ("sort_count_digits", "sort ((2, 9001), 'float32')", 2),
        ("vq_transfer_rows", "vq_lloyd (7, False, False)", 2),
        ("vq_compare_clusters", "vq_merge_costs (200, 36)", 5),
    ],
)
def test_each_barrier_of_a_built_in_kernel_is_missed(monkeypatch, name, check, barriers):
    def instrumented(kernel, spirv, *rest, real=guarded.instrumented):
        """The barrier becomes a fence, so that the positions of the kernel's lines still hold."""
        if kernel.name == name:
            module = Module(spirv)
            found = [each for each in module.code if each.op == Op.CONTROL_BARRIER]
            assert len(found) == barriers
            found[number].op, found[number].words = Op.MEMORY_BARRIER, found[number].words[1:]
            spirv = bytes(module)
        return real(kernel, spirv, *rest)

    monkeypatch.setattr(guarded, "instrumented", instrumented)
    with hostrt.Device("vulkan", checked="strict") as device:
        for number in range(barriers):  # noqa: B007 - `instrumented` reads it
            with pytest.raises(hostrt.RaceError, match=name):
                run_check(device, check)
