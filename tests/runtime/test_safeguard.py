"""On a software driver, a user's kernel raises where the driver would crash or cut a loop short."""

from dataclasses import replace

import numpy as np
import pytest

import hostrt
from hostrt.runtime.debug import safeguard
from tests.environments import newer_lavapipe, run_script
from tests.runtime.support import inner
from tests.snippets import snippet

Y = "RWStructuredBuffer<float> y;"
FAR = 400_000_000
# The declarations, the body, and words of the error.
WILD = {
    "buffer": (Y, "y[n] = 1;", f"writes y[{FAR}]"),
    "pointer": ("uniform float* y;", "y[n] = 1;", f"writes y[{FAR}]"),
    "null": ("uniform float* y;", "y[0] = *(float*)uint64_t(n >> 30);", "beyond the tensors"),
    "shared": (Y + "groupshared float s[4];", "s[n] = 1; GroupMemoryBarrierWithGroupSync(); y[0] = s[0];", "s has 4"),
    "constant": (Y + "static const float table[4] = {1, 5, 3, 9};", "y[0] = table[n];", "has 4 elements"),
    "passed on": (Y, "y[0] = modf(y[1] + 1.5, y[n]);", f"y[{FAR}]"),
    "endless search": (Y, "uint at = 0; while (y[at] != n) at++; y[0] = at;", "reads y[4]"),
}


@pytest.fixture
def software(fresh):
    if fresh.info.kind != "software":
        pytest.skip("a GPU runs kernels unguarded")
    return fresh


def raises_once(device, name):
    declarations, body, words = WILD[name]
    y = device.zeros(4)
    device.dispatch(snippet(declarations, body, "uniform uint n"), 1, y=y, n=FAR)
    with pytest.raises(hostrt.OutOfBoundsError) as caught:
        y.numpy()
    assert words in str(caught.value)
    device.wait()


def store():
    return snippet(Y, "y[n] += 1;", "uniform uint n")


@pytest.mark.parametrize("name", WILD)
def test_a_wild_access_raises(software, name):
    raises_once(software, name)


def test_they_raise_on_the_newer_lavapipe_too():
    code = """
        import hostrt
        from tests.runtime.test_safeguard import WILD, raises_once
        with hostrt.Device("vulkan", checked=False) as device:
            print(len([raises_once(device, name) for name in WILD]))
    """
    assert run_script(code, newer_lavapipe()).split() == [str(len(WILD))]


def test_a_texel_outside_raises(software):
    software.dispatch(snippet("RWTexture2D<float> image;", "image[id.xy] = 1;"), 3, image=software.texture([[0.0, 0]]))
    with pytest.raises(hostrt.OutOfBoundsError, match=r"image\[2, 0\]"):
        software.wait()


@pytest.mark.parametrize("checked", [False, True])
def test_a_long_loop_is_whole_or_raises(backend, checked):
    total = snippet("StructuredBuffer<float> x;" + Y, "for (uint i = 0; i < n; i++) y[0] += x[i];", "uniform uint n")
    with hostrt.Device(backend, checked=checked) as device:
        x, y, turns = device.tensor(np.ones(100_000, "f4")), device.zeros(1), device.zeros(2, "u32")
        device.dispatch("count_iterations", result=turns, iterations=x.size)
        is_cut = turns.numpy()[0] < x.size  # which a built-in kernel does not raise
        device.dispatch(total, 1, x=x, y=y, n=60_000)
        assert y.item() == 60_000
        device.dispatch(total, 1, x=x, y=y, n=x.size)
        if is_cut:
            with pytest.raises(hostrt.DeviceError, match="cut the loops"):
                y.item()
        else:
            assert y.item() == 160_000


def test_variables_that_would_overflow_the_stack_are_refused(software):
    kernel = snippet(
        Y + "[SpecializationConstant] const uint size = 4;",
        "float own[2 * size]; own[n] = 3; GroupMemoryBarrierWithGroupSync(); y[0] = own[uint(y[1])];",
        "uniform uint n",
    )
    y = software.zeros(2)
    with pytest.raises(hostrt.DeviceError, match=r"take 2,000,\d+ bytes in each thread"):
        software.dispatch(kernel, 1, y=y, n=0, size=250_000)
    software.dispatch(kernel, 1, y=y, n=0)
    assert y.numpy().tolist() == [3, 0]


def test_a_replay_raises_and_the_next_is_clean(software):
    y = software.zeros(4)
    with software.capture() as graph:
        software.dispatch(store(), 1, y=y, n=hostrt.Variable("n", 0))
    software.wait()
    graph.replay(n=FAR)
    graph.replay(n=1)
    with pytest.raises(hostrt.OutOfBoundsError):
        software.wait()
    graph.replay()
    assert (y.numpy().tolist(), software.statistics()["sequences"]) == ([1, 2, 0, 0], 1)


def test_a_fault_outlasts_many_later_dispatches(software, monkeypatch):
    monkeypatch.setattr(safeguard, "MAX_REPORTS", 2)
    for size in range(1, 9):
        software.dispatch(store(), 1, y=software.zeros(size), n=1)
    with pytest.raises(hostrt.OutOfBoundsError, match="y has 1 float32 element"):
        software.wait()


def test_a_kernel_with_no_binding_to_spare_is_guarded_too(software):
    software.info = inner(software).info = replace(software.info, max_bindings=1)
    whole = software.zeros(68)
    with software.capture() as graph:
        software.dispatch(store(), 1, y=whole[64:], n=2)
    graph.replay()
    software.dispatch(store(), 1, y=whole[64:], n=4)
    with pytest.raises(hostrt.OutOfBoundsError, match=r"y\[4\]"):
        software.wait()
    assert whole.numpy().tolist() == [0] * 66 + [2, 0]


def test_a_copy_of_a_built_in_kernel_is_not_trusted(software):
    fill = hostrt.Registry.builtin().find("fill_words")
    copy = replace(fill, buffers=tuple(replace(each, count=None) for each in fill.buffers))
    software.dispatch(copy, result=software.zeros(4, "u32"), count=5, value=1)
    with pytest.raises(hostrt.OutOfBoundsError):
        software.wait()


def test_printf_and_assert_stay_off(software, capsys):
    y = software.zeros(1)
    software.dispatch(snippet("import debug;" + Y, 'printf("noise"); assert(y[0] > 0); y[0] = 2;'), 1, y=y)
    assert (y.item(), capsys.readouterr().out) == (2, "")
