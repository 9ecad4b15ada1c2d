"""An attribute of hostrt's that would have no effect is an error, and other warnings outlast the cache."""

import shutil

import pytest

import hostrt
from hostrt.cli import main

ENTRY = '[shader("compute")] [numthreads(1, 1, 1)]'
IMPORT, MAIN = "import attributes;", f"{ENTRY} void main() {{}}"
NO_EFFECT = "has no effect"
# Each fault is on the second line.
FAULTS = {
    "swapped": (IMPORT, '[shpae("1")] StructuredBuffer<float> x;', MAIN, "'shpae'. Did you mean 'shape'"),
    "short": (IMPORT, '[gird("1")]', MAIN, "Did you mean 'grid'"),
    "case": (IMPORT, '[KernelName("a")]', MAIN, "Did you mean 'kernel_name'"),
    "scoped": (IMPORT, '[[hostrt::grid("1")]]', MAIN, "Did you mean 'grid'"),
    "bare": (IMPORT, "[overwrite] RWStructuredBuffer<float> x;", MAIN, "Did you mean 'overwrites'"),
    "slangs": ("", '[shader("compute")] [numthread(64, 1, 1)]', "void main() {}", "Did you mean 'numthreads'"),
    "unimported": ("", '[grid("1")]', MAIN, "needs `import attributes;`"),
    "silenced": ("#pragma warning(disable: 31000)", '[grid("1")]', MAIN, "needs `import attributes;`"),
    "domain": ("", '[domain("image")]', MAIN, "import attributes;"),
    "helper": (IMPORT, '[grid("1")] void help() {}', MAIN, NO_EFFECT),
    "parameter": (IMPORT, 'void help([bounds("0", "1")] float x) {}', MAIN, NO_EFFECT),
    "local": (f"{IMPORT} {ENTRY} void main() {{", '[bounds("0", "1")] float x = 0;', "}", NO_EFFECT),
    "static": (IMPORT, '[tune("1, 2")] static const uint tile = 1;', MAIN, NO_EFFECT),
    "shared": (IMPORT, '[shape("4")] groupshared float tile[4];', MAIN, NO_EFFECT),
    "tuned_uniform": (IMPORT, '[tune("1, 2")] uniform uint tile;', MAIN, NO_EFFECT),
    "bounded_buffer": (IMPORT, '[bounds("0", "1")] StructuredBuffer<float> x;', MAIN, NO_EFFECT),
    "read_only": (IMPORT, "[overwrites] StructuredBuffer<float> x;", MAIN, NO_EFFECT),
    "work": (IMPORT, '[work("1")] void help() {}', MAIN, NO_EFFECT),
    "element": (IMPORT, 'struct S { [bounds("0", "1")] float a; };', f"StructuredBuffer<S> x; {MAIN}", NO_EFFECT),
    "struct": (f"{IMPORT} struct S {{ float a; }};", '[bounds("0", "1")] uniform S s;', MAIN, NO_EFFECT),
    "thread": (f"{IMPORT} {ENTRY} void main(", '[bounds("0", "1")] uint3 id : SV_DispatchThreadID', ") {}", NO_EFFECT),
    "number": (
        f"{IMPORT} {ENTRY} void main(RWStructuredBuffer<uint> y,",
        '[shape("2")] uniform uint n',
        ") { y[0] = n; }",
        NO_EFFECT,
    ),
    "requirement": (
        IMPORT,
        '[requires("subgroup=32")]',
        MAIN,
        "requirement 'subgroup=32'. Did you mean 'subgroup_size",
    ),
    "odd_size": (IMPORT, '[requires("subgroup_size=24")]', MAIN, "a power of two"),
    "two_sizes": (IMPORT, '[requires("subgroup_size>=8, subgroup_size=32")]', MAIN, "one subgroup size"),
    "initializer": (
        f"[SpecializationConstant] const int N = 2; {ENTRY} void main(RWStructuredBuffer<float> y) {{",
        "float tile[N][N] = {};",
        "int at = int(y[0]); tile[at][at] = 1; y[0] = tile[1][at]; }",
        "fill it in a loop",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_its_line_and_cause(name):
    *lines, cause = FAULTS[name]
    with pytest.raises(hostrt.CompileError, match=f"^<text>:2: error: .*{cause}"):
        hostrt.kernel("\n".join(lines))


@pytest.mark.parametrize(("name", "use"), [("a.slang", "import data;"), ("a.hlsl", '#include "data.slang"')])
def test_a_fault_in_another_file(tmp_path, name, use):
    (tmp_path / "data.slang").write_text(f'{IMPORT}\n\n[shap("1")] public StructuredBuffer<float> x;')
    (tmp_path / name).write_text(f"{use}\n{MAIN}")
    with pytest.raises(hostrt.CompileError, match=r"data.slang:3: error: .*Did you mean 'shape'"):
        hostrt.compile(tmp_path / name)


def test_what_only_looks_like_a_fault(recwarn):
    text = f"""{IMPORT}
        #if 0
        [grid("1")] void skipped() {{}} [shpae("1")] float x;
        #endif
        #define KERNEL {ENTRY}
        struct Unused {{ [shape("1")] uint x_index; }};
        struct Both {{ [bounds("0", "1")] float a; }};
        StructuredBuffer<Both> items; uniform Both one;
        [grid("2")] [requires("ScalarBlockLayout")] KERNEL void main([shape("1")] RWStructuredBuffer<float> y) {{
            uint shape = 0; y[shape] = items[0].a + one.a;  // [tune("1")]
        }}"""
    assert (hostrt.kernel(text).grid, len(recwarn)) == ("2", 0)


def test_an_authors_own_attribute_may_share_a_name_with_ours():
    declaration = "[__AttributeUsage(_AttributeTargets.Var)] struct statusAttribute { int value; };"
    assert hostrt.kernel(f"{declaration} [status(1)] uniform float x; {MAIN}").status == "experimental"


def test_another_tools_attributes_are_warned_of_each_time(tmp_path, capsys):
    (folder := tmp_path / "first").mkdir()
    (folder / "a.slang").write_text(f'[Tooltip("a")] [[engine::shape("b")]] {MAIN}')
    for _ in range(2):
        with pytest.warns(UserWarning, match=r"(?s)first.a.slang:1.*'Tooltip'.*'engine_shape'"):
            hostrt.compile(folder)
    assert main(["compile", str(folder), "-o", str(tmp_path / "out")]) == 0
    first = capsys.readouterr().err
    shutil.move(folder, tmp_path / "second")
    assert main(["compile", str(tmp_path / "second"), "-o", str(tmp_path / "out")]) == 0
    output = capsys.readouterr()
    assert ("up to date" in output.out, "'Tooltip'" in first) == (True, True)
    assert output.err == first.replace("first", "second")
