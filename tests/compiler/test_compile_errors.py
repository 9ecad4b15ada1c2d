"""Each fault in a source is reported with its file, line and cause."""

import re

import pytest

import hostrt
from hostrt.cli import main
from hostrt.compiler.frontend.slang import Slang
from tests.environments import run_python

TEMPLATE = """import attributes;
struct Push {{
    uint first_index; uint second_index; uint count; float factor; uint2 size;
    {field}
}};
[[vk::push_constant]] Push push;
RWByteAddressBuffer buffers[];
{declaration}
{attribute}
[shader("compute")] [numthreads({threads}, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {{
    buffers[push.first_index].Store(0, push.count);
    {statement}
}}
"""
FIELD, DECLARATION, ATTRIBUTE, STATEMENT = 4, 8, 9, 13


def source(field="", declaration="", attribute="", statement="", threads=1):
    return TEMPLATE.format(**locals())


def reading(declaration, value):
    return source(declaration=declaration, statement=f"buffers[push.second_index].Store(0, {value});")


FAULTS = {
    "syntax": (source(statement="uint x = ;"), STATEMENT, "syntax error"),
    "undefined": (source(statement="oops();"), STATEMENT, "undefined identifier"),
    "no_module": (source(declaration="import nowhere;"), DECLARATION, "cannot open file 'nowhere.slang'"),
    "recursion": (reading("uint f(uint n) { return n > 0 ? f(n - 1) : 0; }", "f(id.x)"), DECLARATION, "recursion"),
    "status": (source(attribute='[status("beta")]'), ATTRIBUTE, "unknown status 'beta'; use one of experimental"),
    "empty_name": (source(attribute='[kernel_name("")]'), ATTRIBUTE, "cannot be empty"),
    "two_grids": (source(attribute='[grid("1")] [grid("2")]'), ATTRIBUTE, "'main' has two different grid attributes"),
    "no_constant": (source(attribute='[constants("tile")]'), ATTRIBUTE, "'tile' is not a specialization constant"),
    "grid_syntax": (source(attribute='[grid("count *")]'), ATTRIBUTE, "bad grid expression 'count *': it ends too"),
    "grid_name": (source(attribute='[grid("cuont")]'), ATTRIBUTE, "Did you mean 'count'?"),
    "grid_float": (source(attribute='[grid("factor")]'), ATTRIBUTE, "'factor' is not an integer argument"),
    "grid_python": (source(attribute="[grid(\"__import__('os')\")]"), ATTRIBUTE, "unknown function '__import__'"),
    "grid_axes": (source(attribute='[grid("1, 1, 1, 1")]'), ATTRIBUTE, "at most 3"),
    "grid_component": (source(attribute='[grid("size.z")]'), ATTRIBUTE, "'size' has 2 components"),
    "grid_fold": (source(attribute='[grid("fold(count)")]', threads=48), ATTRIBUTE, "a power of two"),
    "grid_constant": (
        source(declaration="[SpecializationConstant] const uint tile = 4;", attribute='[grid("tile")]'),
        ATTRIBUTE,
        "never reads the constant 'tile'",
    ),
    "buffer_count": (source(field='[buffer("f32", "rows")] uint x_index;'), FIELD, "bad buffer expression 'rows'"),
    "buffer_type": (source(field='[buffer("float", "1")] uint x_index;'), FIELD, "unknown element type 'float'"),
    "namesakes": (source(field="uint first;"), FIELD, "two arguments are both passed as 'first'"),
    "samples": (
        reading("Texture2DMS<uint> photo;", "photo.Load(id.xy, 0)"),
        DECLARATION,
        "it is a multisampled texture",
    ),
    "grid_of_buffers": (reading("Texture2D<uint> more[2][2];", "more[1][0][id.xy]"), DECLARATION, "an array of arrays"),
    "links": (
        reading("struct Link { uint* next; }; RWStructuredBuffer<Link> links;", "*links[0].next++"),
        DECLARATION,
        "cannot bind 'links': it holds pointers that are followed, so it cannot be written",
    ),
    "shape_name": (source(field='[shape("rows")] uint x_index;'), FIELD, "bad shape expression 'rows'"),
    "tune": (reading('[tune("1, x")] [SpecializationConstant] const uint n = 1;', "n"), DECLARATION, "tune"),
    "stored_address": (reading("StructuredBuffer<uint64_t> at;", "*(uint*)at[0]"), STATEMENT, "comes from no argument"),
    "small_float": (reading("uniform BFloat16 gain;", "uint(float(gain))"), DECLARATION, "it is bf16; pass a float"),
    "same_id": (
        reading("[vk::constant_id(1)] const uint a = 1; [vk::constant_id(1)] const uint b = 2;", "a + b"),
        DECLARATION,
        "'a' and 'b' share the id 1",
    ),
    "slot_sum": (
        source(field='[buffer("f32", "1")] uint x_index;', statement="buffers[push.x_index + 1].Store(0, 1);"),
        FIELD,
        "has no effect on 'x_index', a number; an array takes a list, and has no slots, if any index of it is computed",
    ),
    "open_choice": (
        source(declaration="RWByteAddressBuffer one;", statement="(id.x > 0 ? one : buffers[id.y]).Store(4, 1);"),
        7,
        "cannot bind 'buffers': a condition picks between it and another buffer",
    ),
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """What one build says about every fault, each in a file with a BOM and CRLF."""
    folder = tmp_path_factory.mktemp("faults") / "my café"
    folder.mkdir()
    for name, (text, _, _) in FAULTS.items():
        (folder / f"{name}.slang").write_text(text, "utf-8-sig", newline="\r\n")
    result = run_python("-m", "hostrt", "compile", folder, "-o", folder / "build")
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert not (folder / "build" / "registry.json").exists()
    return result.stderr


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_its_file_line_and_cause(report, name):
    _, line, cause = FAULTS[name]
    found = re.findall(rf"^/.*/my café/{name}\.slang:(\d+):.*?(error.*)", report, re.MULTILINE)
    assert found, report
    assert int(found[0][0]) == line
    assert cause in found[0][1]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (source(attribute='[kernel_name("a")]'), r"b.slang:11: error: duplicate kernel a \(generic, any\).*a.slang:11"),
        (
            source(attribute='[kernel_name("a")] [variant("wide")]', field="uint extra;"),
            r"b.slang:11: error: .* must take the same buffers and scalars, but only one has extra",
        ),
        # Being imported must not excuse a kernel's own fault.
        ('import a;\n[shader("compute")] [numthreads(1, 1, 1)] void b() {}', "a.slang:9: error: unknown status"),
    ],
)
def test_faults_between_files(tmp_path, second, message):
    (tmp_path / "a.slang").write_text(source(attribute='[status("beta")]' if "status" in message else ""))
    (tmp_path / "b.slang").write_text(second)
    with pytest.raises(hostrt.CompileError, match=message):
        hostrt.compile(tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.slang", "missing.slang: no such file or folder"),
        ("bare", "holds no .slang file"),
        ("helper.slang", "helper.slang:1: error: no compute entry point"),
        ("helper.slang -I missing", "missing is not a folder"),
        ("helper.slang -D 1=2", "define '1' is not a macro name"),
        ("helper.slang -o helper.slang", "cannot build in helper.slang"),
    ],
)
def test_a_mistaken_command(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bare").mkdir()
    (tmp_path / "helper.slang").write_text("void help() {}")
    assert main(["compile", *words.split()]) == 1
    assert message in capsys.readouterr().err


def test_a_compiler_that_dies_is_an_error_and_the_next_file_compiles(tmp_path):
    slang = Slang()
    slang.source = tmp_path / "a.slang"
    slang.source.write_text('[shader("compute")] [numthreads(1, 1, 1)] void main() {}')
    try:
        slang.open("slang", [])
        slang._worker.kill()
        with pytest.raises(hostrt.CompileError, match=r"a.slang:1: error: the Slang compiler crashed"):
            slang.open("slang", [])
        slang.open("slang", [])
        assert slang.generate(0).spirv
    finally:
        slang.close()
