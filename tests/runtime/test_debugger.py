"""What checked mode guards besides buffers, and `printf` and `assert`."""

import numpy as np
import pytest

import hostrt
from hostrt.runtime.debug import checked as checking
from hostrt.spirv.module import Module
from tests.snippets import outputs, snippet
from tests.spirv_tools import assert_valid

pytestmark = pytest.mark.contract

RESULT = "RWStructuredBuffer<float> result;"


@pytest.fixture(scope="module", params=[True, "strict"])
def checked(backend, request):
    with hostrt.Device(backend, checked=request.param) as device:
        yield device


def fault_of(device, kernel, threads=1, error=hostrt.OutOfBoundsError, **arguments):
    device.dispatch(kernel, threads, **arguments)
    with pytest.raises(error) as caught:
        device.wait()
    return caught.value


def test_a_groupshared_overrun(checked):
    kernel = snippet(
        RESULT + "groupshared float tile[64];",
        "tile[id.x] = 1;\nGroupMemoryBarrierWithGroupSync();\nresult[id.x] = 2 + (id.x < 64 ? tile[lane] - 1 : 0);",
        threads=64,
    )
    error = fault_of(checked, kernel, 65536, result=(result := checked.zeros(65536)))
    assert (error.argument, error.length, error.place, error.index) == ("tile", 64, "<text>:4", error.thread[0])
    assert "tile has 64 elements; 65472 threads went out of bounds (<text>:4)" in str(error)
    assert (result.numpy() == 2).all()


@pytest.mark.parametrize(
    ("declarations", "body", "message"),
    [
        (
            "",
            "float own[3] = {1, 2, 3}; own[at - 3] = 7; result[0] = own[at];",
            "reads own[3], out of bounds: own has 3",
        ),
        ("static float2 kept[4];", "kept[at][at] = 1; result[0] = kept[0].x;", "writes kept[...][3]"),
        (
            "struct Row { int tag; float cells[2]; }; groupshared Row rows[4];",
            "rows[at].cells[0] = 1; result[0] = rows[at].cells[at - 4];",
            "rows[...].cells has 2 elements; as a signed index that is -1",
        ),
        (
            "[SpecializationConstant] const uint size = 3; groupshared uint bins[size];",
            "InterlockedAdd(bins[at], 1);",
            "updates bins[3], out of bounds: bins has 3 elements",
        ),
        (
            "[noinline] void put(inout float row[2], uint at) { row[at] = 1; }",
            "float own[2] = {}; put(own, at); result[0] = own[0];",
            "writes row[3]",
        ),
    ],
    ids=["local", "static", "member", "specialized", "parameter"],
)
def test_arrays(checked, declarations, body, message):
    kernel, result = snippet(RESULT + declarations, f"result[0] = 0; {body}", "uniform uint at"), checked.empty(1)
    assert message in str(fault_of(checked, kernel, result=result, at=3))
    assert result.item() == 0


@pytest.mark.parametrize("start", [0, 1, 64])
def test_a_view_is_guarded_at_its_own_end(checked, start):
    tensor = checked.zeros(80)
    error = fault_of(checked, snippet(RESULT, "result[id.x] = 1;"), 4, result=tensor[start : start + 3])
    assert (error.index, error.length, tensor.numpy().sum()) == (3, 3, 3)


@pytest.mark.parametrize("index", [4, -1, 2**30])
@pytest.mark.parametrize("place", ["parameters", "global"])
def test_a_pointer_stays_in_its_own_tensor(checked, index, place):
    both = "uniform float* source, uniform float* result, uniform int at"
    declared, parameters = (f"{both};".replace(",", ";"), "") if place == "global" else ("", both)
    kernel = snippet(declared, "result[0] = source[3]; result[at] = 9;", parameters)
    tensor = checked.tensor(np.arange(192), "f32")
    error = fault_of(checked, kernel, source=tensor[:64], result=tensor[64:68], at=index)
    assert (error.argument, error.index, error.length) == ("result", index, 4)
    assert tensor.numpy()[63:69].tolist() == [63, 3, 65, 66, 67, 68]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "picture[id.xy] = 1 + photo[id.xy + uint2(3, 1)];",
            "reads photo[3, 1], out of bounds: photo has 3 x 2 texels",
        ),
        ("picture[id.xy] = 1 + photo.Load(int3(0), int2(0, -1));", "reads photo[0, -1]"),
        ("picture[id.xy] = 1 + both.Load(int3(0, 2, 0));", "reads both[0, 2]"),
        ("picture[id.xy] = 1; picture[id.xy + 1] = 2;", "writes picture[1, 1]"),
        ("picture[id.xy] = 1; InterlockedAdd(picture[id.xy + 1], 2);", "updates picture[1, 1]"),
    ],
)
def test_textures(checked, body, message):
    kernel = snippet('Texture2D<uint> photo; Sampler2D<uint> both; [format("r32ui")] RWTexture2D<uint> picture;', body)
    photo, picture = checked.texture(np.full((2, 3), 5, "u4")), checked.empty_texture((1, 1), "r32ui")
    assert message in str(fault_of(checked, kernel, photo=photo, both=photo, picture=picture))
    assert picture.numpy().tolist() == [[1]]


def test_an_array_in_a_constant_buffer(checked):
    kernel = snippet(RESULT + "uniform float table[2];", "result[0] = table[id.x];")
    assert "thread (2, 0, 0) reads" in str(fault_of(checked, kernel, 3, result=checked.zeros(1), table=[1, 2]))


def asserting():
    return snippet("import debug;" + RESULT, "result[id.x] = 1;\nassert(id.x < limit);", "uniform uint limit")


def test_assert(checked):
    assert outputs(checked, asserting(), 3, "f32", 3, limit=3) == [1, 1, 1]
    error = fault_of(checked, asserting(), 5, hostrt.KernelAssertionError, result=checked.zeros(5), limit=3)
    assert str(error).endswith("thread (3, 0, 0) fails the assert at <text>:5; it failed in 2 threads")


def test_printf_is_in_thread_order_at_the_next_wait(checked, capsys):
    kernel = snippet("", r'printf("%u:", id.x + 100 * id.y); printf("%u ", lane);', threads=4)
    checked.dispatch(kernel, (100, 2))
    assert capsys.readouterr().out == ""
    checked.wait()
    assert capsys.readouterr().out == "".join(f"{at}:{at % 4} " for at in range(200))


def test_printf_formats(checked, capsys):
    body = r"""printf("%d %5.2f|%-4x|%v3u %lu %f %u%% é %s %d\n", -n, n / 2.0, 85 * n, id + n, uint64_t(n) << 40,
        half(n), n > 1);"""
    checked.dispatch(snippet("", body, "uniform int n"), 1, n=3)
    checked.wait()
    assert capsys.readouterr().out == f"-3  1.50|ff  |3, 3, 3 {3 << 40} 3.000000 1% é %s %d\n"


def test_printf_is_bounded_and_says_so(checked, capsys):
    for _ in range(2):
        checked.dispatch(snippet("", r'printf("%u\n", id.x);', threads=64), 64_000)
    checked.wait()
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(lines) == checking.MAX_PRINTS
    assert lines == sorted(lines, key=int)
    assert last == "hostrt: the output was cut, and 118,000 printf calls are not shown"


def test_glsl_has_lines_and_printf(checked, capsys):
    text = r"""#version 450
        #extension GL_EXT_debug_printf : enable
        shared float tile[2];
        layout(push_constant) uniform Push { uint at; };
        void main() { debugPrintfEXT("at %u\n", at);
            tile[at] = 1; }"""
    assert fault_of(checked, hostrt.kernel(text, language="glsl"), at=2).place == "<text>:6"
    assert capsys.readouterr().out == "at 2\n"


def test_a_stored_registry_keeps_its_lines_and_calls(checked, tmp_path, capsys):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "Noisy.slang").write_text(
        'import debug;\n[shader("compute")] [numthreads(1, 1, 1)]\nvoid main() {\nprintf("hello");\nassert(false); }'
    )
    hostrt.compile(tmp_path)
    error = fault_of(checked, hostrt.compile(tmp_path).find("Noisy"), error=hostrt.KernelAssertionError)
    assert (error.place, capsys.readouterr().out) == ("kernels/Noisy.slang:5", "hello")


def test_unchecked_they_leave_nothing_in_the_module(plain, capsys):
    kernel = snippet("import debug;" + RESULT, r'result[0] = 1; printf("%u\n", id.x); assert(id.x > 0);')
    assert outputs(plain, kernel, 1) == [1]
    assert capsys.readouterr().out == ""
    assert b"NonSemantic" not in kernel.spirv
    assert b"non_semantic" not in kernel.spirv
    assert not Module(kernel.spirv).strings()
    assert_valid(kernel, kernel.spirv)
