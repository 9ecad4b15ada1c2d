"""Kernels from text, GLSL, HLSL and SPIR-V, and the kinds of entry point."""

import subprocess
from contextlib import closing

import numpy as np
import pytest

import hostrt
from hostrt.compiler.frontend.slang import Slang
from tests.snippets import outputs

ENTRY = '[shader("compute")] [numthreads(1, 1, 1)]'
RESULT = "RWStructuredBuffer<float> result;"
GLSL = """#version 450
layout(local_size_x_id = 3) in;
layout(constant_id = 7) const float bias = 0.5;
layout(binding = 4) readonly buffer Source { float values[]; } source;
layout(set = 1, binding = 0) buffer Result { float totals[]; };
layout(binding = 1) uniform Params { mat2 turn; } params;
layout(push_constant) uniform Push { float gain; };
void main() {
    uint at = gl_GlobalInvocationID.x;
    totals[at] = source.values[at] * gain + bias + (params.turn * vec2(0, 1)).x;
}
"""
HLSL = """StructuredBuffer<float> source : register(t0);
RWStructuredBuffer<float> Result : register(u0);
cbuffer params : register(b0) { float2x2 turn; float gain; };
[shader("compute")] [numthreads(1, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) { Result[id.x] = source[id.x] * gain + 0.5 + mul(turn, float2(0, 1)).x; }
"""


@pytest.fixture(scope="module")
def glsl():
    return hostrt.kernel(GLSL, language="glsl")


def assert_scales(dev, kernel):
    result = dev.zeros(2)
    dev.dispatch(kernel, 2, source=dev.tensor([1, 2], "f32"), Result=result, gain=10, turn=[[0, 100], [0, 0]])
    assert result.numpy().tolist() == [110.5, 120.5]


def test_glsl(dev, glsl):
    assert_scales(dev, glsl)
    assert [each.name for each in glsl.buffers] == ["source", "Result"]
    assert glsl.defaults["bias"] == 0.5


@pytest.fixture(scope="module")
def spirv():
    """As glslang writes it."""
    with closing(Slang()) as slang:
        return slang.compile_glsl(GLSL).spirv


def test_spirv_in_either_byte_order(dev, spirv):
    assert_scales(dev, hostrt.kernel(spirv))
    assert hostrt.kernel(np.frombuffer(spirv, "u4").byteswap().tobytes()) == hostrt.kernel(spirv)


def test_spirv_with_no_names(dev):
    text = "#version 450\nlayout(binding = 0) buffer A { uint a[]; }; void main() { a[0] = 7; }"
    named = hostrt.kernel(text, language="glsl").spirv
    stripped = subprocess.run(
        ["spirv-opt", "--strip-debug", "-", "-o", "-"], input=named, capture_output=True, check=True
    )
    dev.dispatch(hostrt.kernel(stripped.stdout), 1, binding_0=(result := dev.zeros(1, "u32")))
    assert result.item() == 7


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [("scale.comp", GLSL, "utf-16"), ("scale.comp.GLSL", GLSL, "utf-8-sig"), ("scale.HLSL", HLSL, "cp1252")],
    ids=["comp", "glsl", "hlsl"],
)
def test_files_go_by_their_suffix(dev, tmp_path, name, text, encoding):
    (tmp_path / name).write_text(f"// café\n{text}", encoding, newline="\r\n")
    assert_scales(dev, hostrt.compile(tmp_path / name).find("scale"))


def test_a_spirv_file_and_a_folder_that_ignores_it(tmp_path, spirv):
    (tmp_path / "scale.comp.spv").write_bytes(spirv)
    (tmp_path / "other.slang").write_text(f"{ENTRY} void main() {{}}")
    assert [each.name for each in hostrt.compile(tmp_path / "scale.comp.spv")] == ["scale"]
    assert [each.name for each in hostrt.compile(tmp_path)] == ["other"]


def test_glsl_includes_and_defines(dev, tmp_path):
    (tmp_path / "term.h").write_text("#pragma once\nconst float term = TERM;")
    (tmp_path / "a.comp").write_text(
        '#version 450\n#include "term.h"\n#include "term.h"\n'
        "layout(binding = 0) buffer result { float x; }; void main() { x = term; }"
    )
    assert outputs(dev, hostrt.compile(tmp_path / "a.comp", defines={"TERM": 3}).find("a"), 1) == [3]
    (tmp_path / "term.h").write_text("\nconst float term = oops;")
    with pytest.raises(hostrt.CompileError, match=r"term.h:2: error: .*oops"):
        hostrt.compile(tmp_path / "a.comp", defines={"TERM": 3})


def test_glsl_images(dev):
    text = """#version 450
        layout(binding = 0) uniform sampler2D photo; layout(binding = 1, r32f) uniform writeonly image2D result;
        void main() { imageStore(result, ivec2(0), texture(photo, vec2(0.5))); }"""
    result = dev.empty_texture((1, 1), "r32f")
    dev.dispatch(hostrt.kernel(text, language="glsl"), 1, photo=dev.texture([[1.0, 3.0]]), result=result)
    assert result.numpy().tolist() == [[2]]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (f"namespace tools {{ {ENTRY} void one() {{ result[0] = 1; }} }}", "one"),
        (f"{ENTRY} void step() {{ result[0] = 1; }} {ENTRY} void transpose() {{ result[0] = 2; }}", "step"),
        (
            f'[shader("fragment")] float4 shade() : SV_Target {{ return 0; }} {ENTRY} void one() {{ result[0] = 1; }}',
            None,
        ),
        (f"import glsl; {ENTRY} void main() {{ result[0] = 2 * fract(1.5); }}", None),
    ],
    ids=["namespace", "built-in", "fragment", "glsl"],
)
def test_kinds_of_entry_point(dev, text, name):
    assert outputs(dev, hostrt.kernel(RESULT + text, name), 1) == [1]


def test_a_generic_entry_point(dev):
    text = f"{ENTRY} void fill<T : IArithmetic, let N : int>(RWStructuredBuffer<T> result) {{ result[0] = T(N); }}"
    assert outputs(dev, hostrt.kernel(text, types=("half", "3")), 2, "f16") == [3, 0]
    with pytest.raises(hostrt.ArgumentError, match="'fill' has 2 generic parameters, and 0 types were given"):
        hostrt.kernel(text)


def test_a_source_beside_its_importer_wins_over_a_binary_module_elsewhere(dev, tmp_path):
    (stale := tmp_path / "stale").mkdir()
    (stale / "term.slang-module").write_bytes(b"RIFF from an older compiler")
    (tmp_path / "term.slang").write_text("public static const float term = 2;")
    (tmp_path / "a.slang").write_text(f"import term; {RESULT} {ENTRY} void main() {{ result[0] = term; }}")
    assert outputs(dev, hostrt.compile(tmp_path / "a.slang", include=[stale]).find("a"), 1) == [2]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((f"{ENTRY}\nvoid main() {{ oops(); }}",), hostrt.CompileError, "<text>:2:.*undefined identifier"),
        (("void help() {}",), hostrt.CompileError, "no compute entry point"),
        (("void blur() {}", "blurr"), hostrt.CompileError, "and no function 'blurr'"),
        ((f"{ENTRY} void a() {{}} {ENTRY} void b() {{}}",), hostrt.ArgumentError, "pick one of the entry points a, b"),
        ((f"{ENTRY} void blur() {{}}", "blurr"), hostrt.KernelNotFoundError, "Did you mean 'blur'"),
        ((b"not SPIR-V",), hostrt.CompileError, "not a SPIR-V binary"),
        ((b"\x03\x02\x23\x07" + bytes(range(60)),), hostrt.CompileError, "the SPIR-V is not valid"),
        ((None,), hostrt.ArgumentError, "text must be source text or SPIR-V bytes"),
    ],
)
def test_a_bad_text(arguments, error, message):
    with pytest.raises(error, match=message):
        hostrt.kernel(*arguments)


@pytest.mark.parametrize(
    ("declarations", "name"),
    [("", "local_size_x"), ("layout(constant_id = 0) const uint BLOCK = 2; shared float spare[BLOCK];", "BLOCK")],
)
def test_a_glsl_workgroup_that_a_constant_sizes(dev, declarations, name):
    text = f"""#version 450
        {declarations} layout(local_size_x_id = 0) in; shared float tile[gl_WorkGroupSize.x];
        layout(binding = 0) buffer result {{ float values[]; }};
        void main() {{
            uint at = gl_LocalInvocationIndex; tile[at] = at; barrier(); values[at] = tile[gl_WorkGroupSize.x - 1 - at];
        }}"""
    assert outputs(dev, hostrt.kernel(text, language="glsl"), 3, **{name: 3}) == [2, 1, 0]
