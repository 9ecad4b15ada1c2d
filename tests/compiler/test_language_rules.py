"""What HLSL and GLSL define, and their compilers here would not do unaided."""

from pathlib import Path

import numpy as np
import pytest

import hostrt
from tests.snippets import outputs, snippet

pytestmark = pytest.mark.filterwarnings("error")
ENTRY = "[numthreads(1, 1, 1)] void main"
ROWS, COLUMNS = "#pragma pack_matrix(row_major)\n", "#pragma pack_matrix(column_major)\n"


def compiled(folder, files, **options):
    for name, text in files.items():
        (folder / name).write_text(text)
    name = next(iter(files))
    return hostrt.compile(folder / name, **options).find(Path(name).stem)


def test_the_order_of_each_matrix_in_a_buffer(dev, tmp_path):
    members = f"""float2x2 a; row_major float2x2 b;
        #if 0
        {ROWS}
        #endif
        float2x2 c;
        #include "rows.h"
        float2x2 d; column_major float2x2 e; matrix<float, 2, 2> f; MATRIX g; Early h; float2x2 i[1];
        {COLUMNS} float2x2 j;"""
    reads = ", ".join(f"s[0].{name}[0][1]" for name in [*"abcdefgh", "i[0]", "j"])
    text = f"""#define MATRIX float2x2
        typedef float2x2 Early; struct S {{ {members} }};
        StructuredBuffer<S> s; StructuredBuffer<float2x2> m; RWStructuredBuffer<float> result;
        {ROWS} StructuredBuffer<float2x2> n;
        float corner(float2x2 x) {{ matrix unit = 1; return mul(x, float2x2(1, 0, 0, 1))[0][1] * unit[3][3]; }}
        {ENTRY}() {{
            float all[] = {{{reads}, corner(m[0]), corner(n[0])}};
            for (int at = 0; at < 12; at++) result[at] = all[at];
        }}"""
    kernel = compiled(tmp_path, {"k.hlsl": text, "rows.h": " # pragma pack_matrix ( row_major ) // all\r\n"})
    one, ten = (dev.tensor(np.tile(np.float32([1, 2, 3, 4]), count)) for count in (1, 10))
    assert outputs(dev, kernel, 12, s=ten, m=one, n=one) == [3, 2, 3, 2, 3, 2, 2, 3, 2, 3, 3, 2]


@pytest.mark.parametrize(("pragma", "offsets"), [("", (0, 16, 32)), (ROWS, (0, 4, 8))], ids=["default", "rows"])
def test_the_order_of_matrices_in_blocks(dev, pragma, offsets):
    text = f"""{pragma} cbuffer C {{ float4x3 a; }}; struct P {{ float4x3 b; }}; [[vk::push_constant]] P p;
        RWStructuredBuffer<float> result; {ENTRY}() {{ result[0] = a[0][1]; result[1] = p.b[3][2]; }}"""
    kernel, values = hostrt.kernel(text, language="hlsl"), np.arange(12).reshape(4, 3)
    assert [each.offsets[:3] for each in kernel.scalars] == [offsets] * 2
    assert outputs(dev, kernel, 2, a=values, b=values) == [1, 11]


@pytest.mark.parametrize(
    ("declarations", "value"),
    [
        ("StructuredBuffer<int2x2> m;", "m[0]"),
        ("struct S { int2x2 a[1]; }; StructuredBuffer<S> m;", "m[0].a[0]"),
        ("ByteAddressBuffer m;", "m.Load<int2x2>(0)"),
        ("typedef int2x2 M; struct S { M a; }; ByteAddressBuffer m;", "m.Load<S>(0).a"),
    ],
)
def test_matrices_of_integers_are_taken_only_by_rows(dev, declarations, value):
    text = f"\n{declarations} RWStructuredBuffer<int> result; {ENTRY}() {{ result[0] = {value}[0][1]; }}"
    with pytest.raises(hostrt.CompileError, match=r"<text>:2: error: .*mark them row_major"):
        hostrt.kernel(text, language="hlsl")
    kernel = hostrt.kernel(ROWS + text, language="hlsl")
    assert outputs(dev, kernel, 1, "i32", m=dev.tensor([1, 2, 3, 4], "i32")) == [2]


def test_the_pragma_in_a_file_of_other_habits(dev):
    text = f"""// Lines end in carriage returns, and a variable is named as a type is.
        {ROWS} StructuredBuffer<matrix<float, 2, 2> > matrix; RWStructuredBuffer<float> result;
        struct S {{ row_major float2x2 a; }}; void double_it(inout float2x2 a) {{ a *= 2; }}
        {ENTRY}() {{ S s; s.a = matrix[0]; double_it(s.a); result[0] = s.a[0][1]; }}"""
    kernel = hostrt.kernel(text.replace("\n", "\r"), language="hlsl")
    assert outputs(dev, kernel, 1, matrix=dev.tensor([1, 2, 3, 4], "f32")) == [4]


def test_an_unknown_order_is_an_error():
    with pytest.raises(hostrt.CompileError, match=r"(?s)<text>:2:.*pack_matrix takes \(row_major\)"):
        hostrt.kernel(f"\n#pragma pack_matrix(diagonal)\n{ENTRY}() {{}}", language="hlsl")


@pytest.mark.parametrize("language", ["slang", "hlsl"])
def test_a_values_type_decides_how_an_atomic_compares(dev, language):
    text = f"""RWByteAddressBuffer words; {ENTRY}(uniform int three) {{
        int old; uint bits;
        words.InterlockedMax(0, three, old); words.InterlockedMin(4, three); words.InterlockedMax(8, -2, bits);
        words.InterlockedMin(12, uint(three), old); words.InterlockedMin(16, 3); words.Store(20, old + bits);
    }}"""
    words = dev.tensor(np.full(6, -5, "i4"))
    dev.dispatch(hostrt.kernel(text, language=language), 1, words=words, three=3)
    assert words.numpy().tolist() == [3, -5, -2, 3, 3, -10]


def test_precise_arithmetic_is_done_as_written(dev):
    body = "precise float sum = a + b; precise float lost = b - (sum - a), gone = (b + 1e8) - 1e8;"
    body += "result[0] = lost; result[1] = gone;"
    kernel = snippet("RWStructuredBuffer<float> result;", body, "uniform float a, uniform float b")
    assert outputs(dev, kernel, 2, a=1e8, b=1) == [1, 0]
    assert ":4" in kernel.lines


@pytest.mark.parametrize(("name", "dtype"), [("half", "f2"), ("float", "f4"), ("double", "f8")])
def test_nan_and_infinity_are_told_by_their_bits(dev, name, dtype):
    values = np.array([np.nan, -np.inf, np.inf, 0, np.finfo(dtype).max, np.inf], dtype)
    values.view(dtype.replace("f", "u"))[-1] += 1
    body = f"let v = x[id.x]; result[id.x] = int(isnan({name}2(0, v)).y) + 2 * int(isinf(v)) + 4 * int(v != v);"
    kernel = snippet(f"StructuredBuffer<{name}> x; RWStructuredBuffer<int> result;", body)
    assert outputs(dev, kernel, 6, "i32", 6, x=dev.tensor(values, dtype)) == [5, 2, 2, 0, 0, 5]
    assert not {4 << 16 | 156, 4 << 16 | 157} & set(np.frombuffer(kernel.spirv, "u4").tolist())  # OpIsNan, OpIsInf


def glsl(lines):
    return f"#version 450\n{lines}\nlayout(binding = 0) buffer result {{ float x; }}; void main() {{ x = VALUE; }}"


def test_glsl_includes_follow_the_preprocessor(dev, tmp_path):
    lines = """#ifdef OTHER
        #include "missing.h"
        #include "broken.h"
        #include "once.h"
        #endif
        /* #include "missing.h" */ // and \\
        #include "missing.h"
        #define NAME "once.h"
        #include NAME /* a comment
            of two lines */
        #include \\
            <once.h>
        #include "again.h"
        #define VALUE (once + first + second)"""
    files = {
        "k.comp": glsl(lines),
        "broken.h": "#endif /*",
        "once.h": '#pragma once\n#include "once.h"\nconst float once = 1;',
        "again.h": "#if 0\n#pragma once\n#endif\n#ifndef AGAIN\n#define AGAIN\nconst float first = 10;\n"
        '#include "again.h"\n#else\nconst float second = 100;\n#endif',
    }
    assert outputs(dev, compiled(tmp_path, files), 1) == [111]
    assert outputs(dev, compiled(tmp_path, files | {"once.h": "#define once 2"}), 1) == [112]
    with pytest.raises(hostrt.CompileError, match=r'k.comp:3: error: cannot open the include file "missing.h"'):
        compiled(tmp_path, files, defines={"OTHER": 1})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('#include "loop.h"', "loop.h:1: error: includes nest more than 64 deep"),
        ("#include UNDEFINED", "k.comp:2: error: #include takes"),
        ('#if 0\n#include "loop.h"\n#endif\n/*\n*/ float a = oops;', "k.comp:6: error: .*oops"),
    ],
)
def test_a_fault_near_a_glsl_include_has_its_line(tmp_path, lines, message):
    with pytest.raises(hostrt.CompileError, match=message):
        compiled(tmp_path, {"k.comp": glsl(lines), "loop.h": '#include "loop.h"'})


@pytest.mark.parametrize("test", ["p != end", "p < end"])
def test_a_loop_from_one_pointer_argument_to_another_is_refused(test):
    with pytest.raises(hostrt.CompileError, match=r"<text>:4: error: the pointers 'start' and 'end' are compared"):
        snippet("", f"for (float* p = start; {test}; p++) *p = 1;", "uniform float* start, uniform float* end")


def test_a_pointer_that_is_only_compared_has_an_address(dev):
    body = "if (flag != nullptr && flag != result) for (float* p = result; p != result + 2; p++) *p = 1;"
    assert outputs(dev, snippet("", body, "uniform float* result, uniform float* flag"), 3, flag=dev.zeros(1)) == [
        1,
        1,
        0,
    ]
