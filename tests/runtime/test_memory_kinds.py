"""Append and consume buffers, null pointers, addresses as numbers, arrays as elements, and GLSL's shared bindings."""

from functools import cache

import numpy as np
import pytest

import hostrt
from tests.environments import ROOT
from tests.snippets import snippet

pytestmark = pytest.mark.contract


@cache
def compiled():
    return hostrt.compile(ROOT / "tests" / "kernels" / "bindless" / "memory.slang")


def kernel(name):
    return compiled().find(name)


def test_an_append_buffer_comes_with_its_counter(dev):
    odd, counter = dev.call(kernel("keep_odd"), count=7)
    assert (sorted(odd.tolist()), counter.tolist(), counter.dtype) == ([0, 0, 0, 0, 1, 3, 5], [3], np.uint32)
    dev.dispatch(kernel("keep_odd"), odd=odd, odd_counter=counter)
    assert (sorted(odd.tolist()), counter.item()) == ([0, 1, 1, 3, 3, 5, 5], 6)


def test_a_consume_buffer_needs_its_counter(dev):
    counter = np.array([3])
    assert sorted(kernel("pop")(stack=[1, 2, 3, 4], stack_counter=counter, count=2)) == [2, 3]
    assert counter == 1
    with pytest.raises(hostrt.ArgumentError, match="missing argument stack_counter"):
        kernel("pop")(stack=[1, 2], count=2)


def test_null_pointers(dev):
    assert dev.call(kernel("local_null"), count=1).item() == 1
    copy = dev.zeros(2)
    assert kernel("optional")(bias=None, copy=copy, count=2).tolist() == [-1, -1]
    assert kernel("optional")(bias=[3, 4], copy=None, count=2).tolist() == [3, 4]
    assert dev.call(kernel("optional"), bias=None, copy=None, count=1).item() == -1
    assert copy.tolist() == [5, 5]


@pytest.mark.parametrize("checked", [False, "strict"])
def test_following_a_null_pointer_is_a_fault(checked):
    with hostrt.Device("vulkan", checked=checked) as dev:
        if not checked and dev.info.kind != "software":
            pytest.skip("only a software driver has the safeguard")
        with pytest.raises(hostrt.OutOfBoundsError, match="reads through a null pointer"):
            dev.call(kernel("careless"), bias=None, count=1).numpy()
        dev.dispatch(snippet("", "*only = 1;", "uniform float* only"), 1, only=None)
        with pytest.raises(hostrt.OutOfBoundsError, match="writes through a null pointer"):
            dev.wait()


def test_a_kernel_whose_only_pointer_is_null(dev):
    kernel, target = snippet("", "if (only != nullptr) *only += 1;", "uniform float* only"), dev.zeros(1)
    for only in (None, target, None):
        dev.dispatch(kernel, 1, only=only)
    assert target.item() == 1


def test_addresses_as_numbers(dev):
    source, target = dev.tensor([1, 2, 3], "f32"), dev.zeros(2)
    dev.dispatch(kernel("by_address"), source=source[1:], target=target, gain=10, count=2)
    assert target.tolist() == [20, 30]
    assert {each.name for each in kernel("by_address").buffers if each.writes} == {"target"}
    assert [kernel("with_offset")(base=source, offset=at, count=1).item() for at in (0, 4, 8, 4)] == [1, 2, 3, 2]
    assert kernel("addresses")(tensors=[target, source], count=2).tolist() == [20, 1]
    with pytest.raises(hostrt.ArgumentError, match="source is an address, so it takes a Tensor, or None"):
        kernel("by_address")(source=4096, target=target, gain=1, count=1)
    with pytest.raises(hostrt.ArgumentError, match="is an address, so it takes a Tensor"):
        kernel("with_offset")(base=4096, offset=0, count=1)


def test_addresses_in_glsl(dev):
    text = """#version 450
        #extension GL_EXT_buffer_reference : require
        #extension GL_EXT_buffer_reference_uvec2 : require
        #extension GL_ARB_gpu_shader_int64 : require
        layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float v[]; };
        layout(push_constant) uniform Push { uint64_t source; uvec2 target; };
        float second(uint64_t address) { return Floats(address + 4).v[0]; }
        void main() { Floats(target).v[0] = second(source); }"""
    target = dev.zeros(1)
    dev.dispatch(hostrt.kernel(text, language="glsl"), 1, source=dev.tensor([1, 2], "f32"), target=target)
    assert target.item() == 2


def test_an_element_that_is_an_array_of_structs(dev):
    swap = kernel("swap_items")
    pairs = dev.tensor([[(1, 2), (3, 4)], [(5, 6), (7, 8)]], swap.dtype_of("pairs"))
    dev.dispatch(swap, pairs=pairs)
    assert pairs.tolist() == [[(3, 4), (1, 2)], [(7, 8), (5, 6)]]
    array = np.array([[(1, 2), (3, 4)]], [("a", "f8"), ("b", "i8")])
    swap(pairs=array)
    assert array.tolist() == [[(3, 4), (1, 2)]]
    assert dev.call(swap, count=3).shape == (3, 2)
    with pytest.raises(hostrt.ArgumentError, match="pairs has elements of 2 structs, which"):
        dev.dispatch(swap, pairs=pairs.reshape(-1)[:3])
    with pytest.raises(hostrt.ArgumentError, match="pairs has structs of 8 bytes, but b is i32 at byte 4"):
        dev.dispatch(swap, pairs=dev.zeros((1, 2), [("a", "f4"), ("b", "f4")]))


def test_any_name_of_glsl_blocks_that_share_a_binding(dev):
    text = """#version 450
        layout(binding = 0) buffer Unused { vec4 quads[]; };
        layout(binding = 0) buffer Floats { float v[]; } floats;
        layout(binding = 0) buffer Words { uint v[]; } words;
        void main() { words.v[1] = floatBitsToUint(floats.v[0]); }"""
    copying = hostrt.kernel(text, language="glsl")
    for name in ("Unused", "floats", "words"):
        dev.dispatch(copying, 1, **{name: (values := dev.tensor([7, 0], "f32"))})
        assert values.tolist() == [7, 7]


def test_an_append_past_the_end_names_its_line():
    kernel = snippet("AppendStructuredBuffer<float> values;", "values.Append(1);\n\nvalues.Append(2);")
    with hostrt.Device("vulkan", checked=True) as dev:
        dev.dispatch(kernel, 1, values=dev.zeros(1), values_counter=dev.zeros(1, "u32"))
        with pytest.raises(hostrt.OutOfBoundsError, match=r"writes values\[1\].*<text>:6"):
            dev.wait()


@pytest.mark.parametrize("length", ["", "2"])
def test_a_nested_list_of_tensors(dev, length):
    kernel = snippet(f"RWStructuredBuffer<float> parts[{length}];", "parts[id.x][0] = 1;")
    with pytest.raises(hostrt.ArgumentError, match=r"parts must be (a )?flat"):
        dev.dispatch(kernel, 2, parts=[[dev.zeros(1)], [dev.zeros(1)]])
