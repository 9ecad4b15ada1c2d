"""How attributes decide which arguments a kernel takes."""

import dataclasses

import numpy as np
import pytest

import hostrt
from hostrt import nn
from hostrt.cli import main
from tests.snippets import snippet

SOURCE = """import attributes;
[buffer("float32", "1")] RWStructuredBuffer<float> values;
struct Push { [bounds("0", "0.1")] float share; };
[[vk::push_constant]] Push push;
[bounds("1", "4")] [SpecializationConstant] const uint times = 2;
[SpecializationConstant] const uint width = 3;
[SpecializationConstant] const bool doubled = true;

[kernel_name("set")] [dtype("float32")] [constants("times")] [grid("1")]
[shader("compute")] [numthreads(width, 1, 1)]
void set(uint thread : SV_GroupIndex) { if (thread == 2) values[0] = times * width * (doubled ? 2 : 1) + push.share; }

[grid("fold(1)")] [shader("compute")] [numthreads(times, 1, 1)]
void folded() { values[0] = 1; }

[requires("gpu")] [requires("Int64, subgroup_size=32")] [shader("compute")] [numthreads(1, 1, 1)]
void needy() { values[0] = 1; }
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attributes")
    (folder / "set.slang").write_text(SOURCE)
    assert main(["compile", str(folder / "set.slang"), "-o", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def kernel(folder):
    return hostrt.Registry.load(folder).find("set")


def test_numpy_type_names_mean_the_short_ones(kernel):
    assert (kernel.dtype, kernel.buffers[0].types) == ("f32", ("f32",))


def test_repeated_requirements_add_up(folder):
    assert set(hostrt.Registry.load(folder).find("needy").requires) == {"gpu", "Int64", "subgroup_size=32"}


def test_constants_that_are_not_listed_keep_their_defaults(dev, kernel):
    values = dev.empty(1)
    dev.dispatch(kernel, values=values, share=0, times=4)
    assert values.numpy().item() == 24
    with pytest.raises(hostrt.ArgumentError, match=r"unknown argument 'width'; it takes values, share, times\."):
        dev.dispatch(kernel, values=values, share=0, width=4)


def test_a_constant_cannot_break_a_folded_grid(dev, folder):
    with pytest.raises(hostrt.ArgumentError, match=r"folded: .*a power of two, not 3 x 1 x 1"):
        dev.dispatch(hostrt.Registry.load(folder).find("folded"), values=dev.empty(1), share=0, times=3)


def test_public_kernels_have_no_tuning_arguments():
    public = {each.name: each.constants for each in hostrt.Registry.builtin() if each.status != "internal"}
    assert public == {"max_pool_2d": (), "max_pool_2d_backward": (), "vq_ema_update": ()}


def test_a_constant_has_bounds(dev, kernel, folder, capsys):
    with pytest.raises(hostrt.ArgumentError, match="set: times must be from 1 to 4, got 5"):
        dev.dispatch(kernel, values=dev.empty(1), share=0, times=5)
    main(["show", "set", "--registry", str(folder)])
    assert "default 2, from 1 to 4" in capsys.readouterr().out


def test_a_bound_is_compared_as_the_kernel_sees_it(dev, kernel):
    values, bound = dev.empty(1), np.float32(0.1)
    dev.dispatch(kernel, values=values, share=bound)
    assert values.numpy().item() == 12 + bound
    with pytest.raises(hostrt.ArgumentError, match=r"share must be from 0 to 0\.1"):
        dev.dispatch(kernel, values=values, share=np.nextafter(bound, 1))


def test_a_layout_taken_from_strides_reaches_only_a_kernel_that_expects_it(dev, kernel):
    photo = np.ones((1, 4, 6, 3), np.float32).transpose(0, 3, 1, 2)
    kept = dev.tensor(photo)
    second = snippet("RWStructuredBuffer<float> values;", "values[1] = 5;")
    for tensor in (kept, nn.max_pool2d(kept, 2), nn.max_pool2d(kept, 2)):  # the second call is remembered
        dev.dispatch(second, 1, values=tensor)
        assert (tensor.layout, tensor.numpy()[0, 0, 0, 1], tensor.numpy()[0, 1, 0, 0]) == ("channels_last", 5, 1)
    asked = dev.tensor(photo, layout="channels_last")
    for taker, tensor in ((kernel, asked), (dataclasses.replace(kernel, layout="any"), kept)):
        dev.dispatch(taker, values=tensor, share=0)
        assert tensor.numpy()[0, 0, 0, 0] == 12
