"""Each version of SPIR-V is taken, and a source is compiled to the oldest that will do."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import hostrt
from hostrt.spirv.codes import Op
from hostrt.spirv.module import Module
from tests.snippets import snippet
from tests.spirv_tools import assert_valid

ENTRY = '[shader("compute")] [numthreads(1, 1, 1)]'
# y.second = gain * 6. Before 1.3 a buffer is a BufferBlock, and from 1.4 on the entry point lists every global.
ASSEMBLY = """
    OpCapability Shader
    OpMemoryModel Logical GLSL450
    OpEntryPoint GLCompute %main "main" {interface}
    OpExecutionMode %main LocalSize 1 1 1
    OpName %y "y"
    OpMemberName %Params 0 "gain"
    OpName %params "params"
    OpDecorate %Block {block}
    OpDecorate %Params Block
    OpDecorate %first Offset 0
    %first = OpDecorationGroup
    OpGroupMemberDecorate %first %Block 0 %Params 0
    OpMemberDecorate %Block 1 Offset 4
    OpDecorate %set DescriptorSet 0
    %set = OpDecorationGroup
    OpGroupDecorate %set %y %params
    OpDecorate %y Binding 0
    OpDecorate %params Binding 1
    %void = OpTypeVoid
    %function = OpTypeFunction %void
    %int = OpTypeInt 32 1
    %Block = OpTypeStruct %int %int
    %Params = OpTypeStruct %int
    %to_block = OpTypePointer {storage} %Block
    %to_int = OpTypePointer {storage} %int
    %to_params = OpTypePointer Uniform %Params
    %y = OpVariable %to_block {storage}
    %params = OpVariable %to_params Uniform
    %one = OpConstant %int 1
    %six = OpConstant %int 6
    %main = OpFunction %void None %function
    %start = OpLabel
    %all = OpLoad %Params %params
    %gain = OpCompositeExtract %int %all 0
    %product = OpIMul %int %gain %six
    %at = OpAccessChain %to_int %y %one
    OpStore %at %product
    OpReturn
    OpFunctionEnd"""


@pytest.mark.parametrize("minor", range(7))
def test_each_version_as_input(dev, minor):
    block, storage = ("BufferBlock", "Uniform") if minor < 3 else ("Block", "StorageBuffer")
    text = ASSEMBLY.format(block=block, storage=storage, interface="%y %params" * (minor > 3))
    command = ["spirv-as", "--target-env", f"spv1.{minor}", "-o", "-", "-"]
    kernel = hostrt.kernel(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    assert kernel.spirv_version == (1, max(minor, 3))
    assert_valid(kernel, kernel.spirv)
    dev.dispatch(kernel, 1, y=(y := dev.zeros(2, "i32")), gain=7)
    assert y.numpy().tolist() == [0, 42]


def test_the_built_in_kernels_stay_on_the_floor():
    assert {each.spirv_version for each in hostrt.Registry.builtin() if not each.requires} == {(1, 3)}


@pytest.mark.parametrize(
    ("declaration", "body", "atomics"),
    [
        ("RWStructuredBuffer<Atomic<int>>", "y[1].store(y[0].exchange(4));", [Op.ATOMIC_EXCHANGE, Op.ATOMIC_STORE]),
        ("RWStructuredBuffer<Atomic<int>>", "y[1] = y[0].load(); y[0] = 4;", [Op.ATOMIC_LOAD, *[Op.ATOMIC_STORE] * 2]),
        ("RWStructuredBuffer<int>", "int old; InterlockedExchange(y[0], 4, old); y[1] = old;", [Op.ATOMIC_EXCHANGE]),
    ],
)
def test_atomic_accesses_stay_atomic_on_the_floor(dev, declaration, body, atomics):
    kernel = hostrt.kernel(f"{declaration} y; {ENTRY} void main() {{ {body} }}")
    assert [each.op for each in Module(kernel.spirv).code if Op.ATOMIC_LOAD <= each.op <= Op.ATOMIC_XOR] == atomics
    assert kernel.spirv_version == (1, 3)
    assert_valid(kernel, kernel.spirv)
    dev.dispatch(kernel, 1, y=(y := dev.tensor(np.int32([7, 0]))))
    assert y.numpy().tolist() == [4, 7]


def test_slang_gets_a_later_version_where_it_writes_an_instruction_of_one(dev):
    """A selection between structs came with 1.4."""
    kernel = hostrt.kernel(f"""RWStructuredBuffer<Atomic<int>> y; struct Pair {{ int a, b; }};
        StructuredBuffer<Pair> pairs;
        {ENTRY} void main(uniform int at) {{ y[0].store(select(at > 0, pairs[at], pairs[0]).b); }}""")
    assert kernel.spirv_version == (1, 4)
    dev.dispatch(kernel, 1, y=(y := dev.zeros(1, "i32")), at=1, pairs=dev.tensor([[0, 1], [2, 5]], "i32"))
    assert y.item() == 5


@pytest.mark.parametrize(
    ("extensions", "code", "minor"),
    [
        ("EXT_shared_memory_block", "shared Words { uint word; }; void main() { word = 3; y[0] = word; }", 4),
        (
            "EXT_shader_explicit_arithmetic_types",
            "layout(constant_id = 0) const uint8_t tiny = uint8_t(3); void main() { y[0] = uint(tiny); }",
            4,
        ),
        ("KHR_shader_subgroup_ballot", "void main() { y[0] = subgroupBroadcast(y[1], y[2]); }", 5),
        (
            "KHR_cooperative_matrix KHR_memory_scope_semantics NV_cooperative_matrix2",
            """uint add(const in uint a, const in uint b) { return a + b; }
            void main() {
                coopmat<uint, gl_ScopeSubgroup, 8, 8, gl_MatrixUseAccumulator> terms, sums;
                coopMatLoad(terms, y, 0, 8, 0);
                coopMatReduceNV(sums, terms, gl_CooperativeMatrixReduceRowNV, add);
                coopMatStore(sums, y, 0, 8, 0);
            }""",
            6,
        ),
    ],
)
def test_glsl_gets_the_version_that_it_needs(extensions, code, minor):
    lines = ["#version 450", *(f"#extension GL_{name} : require" for name in extensions.split())]
    kernel = hostrt.kernel("\n".join([*lines, "layout(binding = 0) buffer Y { uint y[]; };", code]), language="glsl")
    assert kernel.spirv_version == (1, minor)


def test_a_device_without_the_version_refuses_by_name():
    text = f"RWStructuredBuffer<int> y; {ENTRY} void main() {{ y[0] = 1; }}"
    kernel = hostrt.kernel(text, flags=["-profile", "spirv_1_5"])
    with hostrt.Device() as older:
        older.info = replace(older.info, spirv_version=(1, 3))
        with pytest.raises(hostrt.DeviceError, match=r"it needs SPIR-V 1\.5"):
            hostrt.Registry([kernel]).find("kernel", target=older.info)


@pytest.fixture(scope="module")
def constants():
    """Slang widens `tiny` in a way that takes SPIR-V 1.4, and does not notice."""
    return hostrt.kernel(f"""import attributes;
        [shape("6")] RWStructuredBuffer<double> y;
        [SpecializationConstant] [tune("1, 255")] const uint8_t tiny = 200;
        [SpecializationConstant] const int16_t small = -3;
        [SpecializationConstant] const uint usual = 7;
        [SpecializationConstant] const half narrow = 1.5h;
        [SpecializationConstant] const int64_t large = -5;
        [SpecializationConstant] const double wide = 0.1l;
        {ENTRY} void main() {{
            y[0] = uint(tiny) + 1; y[1] = small; y[2] = usual; y[3] = float(narrow); y[4] = double(large); y[5] = wide;
        }}""")


def test_specialization_constants_of_every_width(dev, constants):
    assert dev.call(constants, 1).numpy().tolist() == [201, -3, 7, 1.5, -5, 0.1]
    given = {"tiny": 255, "small": -32768, "usual": 9, "narrow": -0.25, "large": 2**40 + 1, "wide": 1e300}
    assert dev.call(constants, 1, **given).numpy().tolist() == [256, *list(given.values())[1:]]
    with pytest.raises(hostrt.ArgumentError, match="tiny must be an integer in the range of u8"):
        dev.call(constants, 1, tiny=256)


def test_one_condition_selects_vectors_in_the_oldest_version(dev):
    kernel = snippet("RWStructuredBuffer<float2> result;", "result[id.x] = select(id.x > 0, result[2], float2(1, 2));")
    assert kernel.spirv_version == (1, 3)
    dev.dispatch(kernel, 2, result=(result := dev.tensor([0, 0, 0, 0, 3, 4], "f32")))
    assert result.tolist() == [1, 2, 3, 4, 3, 4]
