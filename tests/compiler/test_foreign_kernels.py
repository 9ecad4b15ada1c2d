"""Kernels that were not written for hostrt compile unchanged, and give the right results."""

import json

import numpy as np
import pytest

import hostrt
from hostrt.compiler import SourceTree, compile_cached
from hostrt.registry import store
from hostrt.registry.expression import evaluate
from hostrt.runtime.debug.guarded import instrumented
from hostrt.spirv.guards import Checks
from hostrt.spirv.guards.report import Seat
from tests.environments import ROOT
from tests.spirv_tools import assert_valid

FOLDER = ROOT / "tests" / "kernels" / "foreign"


@pytest.fixture(scope="module")
def foreign():
    options = {"include": [FOLDER / "include"], "defines": {"BASE": "(2 + 5)", "SWITCH": True}}
    assert compile_cached(SourceTree(FOLDER / "kernels", **options)).warnings == []
    return hostrt.compile(FOLDER / "kernels", **options)  # read back from the cache


def uses(kernel):
    return {each.name: "r" * each.reads + "w" * each.writes for each in kernel.bound_buffers}


def words(dev, *values):
    return dev.tensor(np.uint32(values))


def test_all_output_is_valid(foreign):
    for kernel in (*foreign, *hostrt.Registry.builtin()):
        assert_valid(kernel, kernel.spirv)
    for kernel in foreign:
        assert_valid(kernel, instrumented(kernel, kernel.spirv, Seat(kernel.bindings), Checks()).spirv)
        assert kernel.capabilities == ()


def test_a_kernel_without_attributes_gets_the_defaults(foreign):
    kernel = foreign.find("ordinary")
    assert (kernel.domain, kernel.variant, kernel.dtype, kernel.status) == ("user", "generic", "any", "experimental")
    assert (kernel.source, kernel.entry_point, kernel.grid, kernel.priority) == ("ordinary.slang", "main", None, 0)
    assert "not_a_kernel" not in foreign


@pytest.mark.parametrize(
    "name", ["direct", "helpers", "locals", "carried_by_a_loop", "held_in_a_static", "not_inlined"]
)
def test_slots_are_found_by_data_flow(dev, foreign, name):
    kernel, result = foreign.find(name), dev.empty(3, "u32")
    assert uses(kernel) == {"src": "r", "dst": "w"}
    dev.dispatch(kernel, 3, src=words(dev, 5, 6, 9), dst=result, bump=100)
    assert result.numpy().tolist() == [105, 106, 109]


def test_an_unused_slot_is_optional_and_left_alone(dev, foreign):
    spare, result = words(dev, 7), dev.empty(1, "u32")
    dev.dispatch(foreign.find("direct"), 1, src=words(dev, 1), dst=result, spare=spare, bump=1)
    assert (result.numpy(), spare.numpy()) == (2, 7)


def test_atomics_and_an_index_that_is_a_number(dev, foreign):
    kernel, values = foreign.find("atomics"), np.random.default_rng(0).integers(0, 1000, 256, np.uint32)
    assert uses(kernel) == {"first": "r", "second": "rw", "result": "rw"}
    counts, peak = dev.zeros(7, "u32"), dev.zeros(1, "u32")
    dev.dispatch(kernel, 256, first=dev.tensor(values), second=peak, result=counts, row_index=7)
    assert counts.numpy().tolist() == np.bincount(values % 7).tolist()
    assert peak.numpy() == values.max()


def test_one_slot_read_as_several_types(dev, foreign):
    result = dev.empty(4, "u32")
    first = dev.tensor(np.arange(1, 9, dtype=np.float32))
    dev.dispatch(foreign.find("several_types"), 1, first=first, result=result, row_index=1)
    total, exponent = np.float32(2 + 8).view(np.uint32), 127
    assert result.numpy().tolist() == [total, exponent, exponent, total]


@pytest.mark.parametrize(("row", "expected"), [(0, 11), (1, 22)])
def test_a_branch_can_choose_between_slots(dev, foreign, row, expected):
    result = dev.empty(1, "u32")
    dev.dispatch(foreign.find("branches"), 1, first=words(dev, 11), second=words(dev, 22), result=result, row_index=row)
    assert result.numpy() == expected


def test_a_slots_buffer_has_its_tensors_length(dev, foreign):
    kernel, result = foreign.find("length_only"), dev.empty(1, "u32")
    assert uses(kernel) == {"first": "", "result": "w"}
    dev.dispatch(kernel, 1, first=dev.zeros(300, "u8"), result=result, row_index=0)
    assert result.numpy() == 300
    with pytest.raises(hostrt.ArgumentError, match="first has 301 bytes, which GetDimensions cannot count"):
        dev.dispatch(kernel, 1, first=dev.zeros(301, "u8"), result=result, row_index=0)


def test_24_slots_in_an_array_and_a_vector(dev, foreign):
    kernel, result = foreign.find("many"), dev.empty(23, "u32")
    assert len(kernel.bound_buffers) == 24
    terms = {f"terms_{term}": words(dev, 100 + term) for term in range(22)}
    dev.dispatch(kernel, 1, **terms, rest_0=words(dev, 0, 122), rest_1=result, rest_2=1)
    assert result.numpy().tolist() == list(range(100, 123))


def test_ordinary_bindings_and_a_padded_push_block(dev, foreign):
    kernel, result = foreign.find("ordinary"), dev.empty(4)
    assert uses(kernel) == {"source": "r", "result": "w"}
    scalars = {"negate": True, "weights": (1, 2, 3), "window_origin": (4, -5), "window_gain": 0.5, "taps": (6, 7)}
    dev.dispatch(kernel, 1, source=dev.tensor(np.float32([8])), result=result, **scalars)
    assert result.numpy().tolist() == [-8, 3, -2.5, 7]
    with pytest.raises(hostrt.ArgumentError, match="source must have dtype float32"):
        dev.dispatch(kernel, 1, source=words(dev, 8), result=result, **scalars)


def test_uniform_parameters_of_the_entry_point(dev, foreign):
    result = dev.zeros(3)
    dev.dispatch(foreign.find("parameters"), 1, result=result, pair_0=1, pair_1=2.5)
    assert result.numpy().tolist() == [0, 2.5, 0]


def test_include_paths_and_defines(dev, foreign):
    result = dev.zeros(2, "u32")
    dev.dispatch(foreign.find("options"), 1, result=result)
    assert result.numpy().tolist() == [21, 1]


@pytest.mark.parametrize(
    ("constants", "expected"),
    [
        ({}, [-2, -1, 0, 1, 9, 9]),
        ({"unread": 5, "lowest": -0.5}, [-0.5, -0.5, 0, 1, 9, 9]),
        ({"width": 5, "reverse": True, "shift": -1}, [3, 2, 1, 0, -1, 9]),
    ],
)
def test_specialization_constants(dev, foreign, constants, expected):
    result = dev.tensor(np.full(6, 9, np.float32))
    dev.dispatch(foreign.find("specialized"), 1, result=result, **constants)
    assert result.numpy().tolist() == expected


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"width": 0}, "empty axis"),
        ({"width": 2**20}, "4,194,336 bytes of shared memory"),
        ({"shift": 0}, "shared memory is undefined"),
        ({"shift": 1}, "shared memory would be -48 bytes"),
    ],
)
def test_constants_that_no_driver_could_take_are_refused(dev, foreign, constants, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        dev.dispatch(foreign.find("specialized"), 1, result=dev.empty(6), **constants)


@pytest.mark.parametrize(
    ("kind", "length", "expected"),
    [
        ("uint", "(1 - c) * n + 1", [9, 1]),
        ("int", "(1 - c) * n + 1", [9, 1]),
        ("uint", "(n - 3 * c) / 2", [4, 2]),
        ("uint", "n - c > 7 ? 6 : 3", [6, 3]),
        ("uint", "~(c - n)", [7, 6]),
        ("uint64_t", "uint((1 - c) * n + 1)", [9, 1]),
    ],
)
def test_a_shared_size_wraps_as_its_type_does(dev, kind, length, expected):
    kernel = hostrt.kernel(
        f"""[SpecializationConstant] const {kind} c = 0; [SpecializationConstant] const {kind} n = 8;
        groupshared uint tile[{length}]; RWStructuredBuffer<uint> result;
        [shader("compute")] [numthreads(1, 1, 1)] void main(uint lane : SV_GroupIndex) {{
            tile[lane] = 7; GroupMemoryBarrierWithGroupSync(); result[0] = tile[0];
        }}"""
    )
    assert [evaluate(kernel.shared_bytes, {"c": c, "n": 8}) // 4 for c in (0, 1)] == expected
    if kind == "uint":
        dev.dispatch(kernel, 1, result=(result := dev.empty(1, np.uint32)), c=1)
        assert result.numpy().tolist() == [7]


def test_an_infinite_default_is_stored_as_standard_json(foreign):
    kernel = foreign.find("specialized")
    assert kernel.defaults == {"width": 4, "lowest": -np.inf, "reverse": False, "shift": -2}
    assert '"default": "-inf"' in json.dumps(store.describe(kernel), allow_nan=False)
