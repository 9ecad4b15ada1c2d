"""Flags, conformances, macros and entry points, and what an error says of an import."""

import pytest

import hostrt
from hostrt.cli import main

ENTRY = '[shader("compute")] [numthreads(1, 1, 1)]'
RESULT = 'import attributes; [shape("2")] RWStructuredBuffer<float> y;'
LAYOUTS = f"""{RESULT}
struct Item {{ float mass; float3 speed; float2x3 turn; float last; }};
StructuredBuffer<Item> items;
StructuredBuffer<Item> unused;
StructuredBuffer<float3> points;
cbuffer Params {{ float first; float3 shift; float taps[2]; float2x3 mix; }};
{ENTRY} void main() {{
    y[0] = items[1].speed.z + items[1].turn[0][2] + items[1].last + points[1].y;
    y[1] = first + shift.z + taps[1] + mix[1][0];
}}"""
STEPS = f"""{RESULT}
interface IStep {{ float go(float x); }};
struct Twice : IStep {{ float go(float x) {{ return 2 * x; }} }};
struct Add<let A : int, let B : int> : IStep {{ float go(float x) {{ return x + A + B; }} }};
struct Other {{ }};
{ENTRY} void steps(uint3 id : SV_DispatchThreadID) {{ y[id.x] = createDynamicObject<IStep>(id.x, 0).go(5); }}"""


def answer(kernel, threads=1, **arguments):
    return hostrt.default_device().call(kernel, threads, **arguments).numpy().tolist()


@pytest.mark.parametrize(
    ("flags", "item_bytes"),
    [
        ([], 80),
        (["-fvk-use-scalar-layout"], 44),
        ("-fvk-use-dx-layout", 44),
        (["-fvk-use-c-layout"], 44),
        (["-matrix-layout-column-major"], 64),
        (["-force-glsl-scalar-layout", "-matrix-layout-column-major"], 44),
    ],
)
def test_the_host_follows_a_layout_flag(flags, item_bytes):
    kernel, dev = hostrt.kernel(LAYOUTS, flags=flags), hostrt.default_device()
    assert kernel.dtype_of("items").itemsize == kernel.dtype_of("unused").itemsize == item_bytes
    item = (0, [0, 0, 1], [[0, 0, 20], [0, 0, 0]], 300)
    items = dev.tensor([(0, [0] * 3, [[0] * 3] * 2, 0), item], kernel.dtype_of("items"))
    points = dev.tensor([[0, 0, 0], [0, 4000, 0]], kernel.dtype_of("points"))
    scalars = {"first": 1, "shift": [0, 0, 20], "taps": [0, 300], "mix": [[0, 0, 0], [4000, 0, 0]]}
    assert answer(kernel, items=items, points=points, **scalars) == [4321, 4321]


@pytest.mark.parametrize("flags", ["-O0 -g2", "-g0 -O3", "-fvk-use-entrypoint-name -fspv-reflect", "-profile cs_6_5"])
def test_other_flags_change_no_argument(flags):
    kernel = hostrt.kernel(f"{RESULT} {ENTRY} void fill(uniform float value) {{ y[1] = value; }}", flags=flags)
    assert kernel.capabilities == ()
    assert answer(kernel, value=3) == [0, 3]


def test_bit_fields_that_are_packed_otherwise_are_not_misplaced():
    text = f"""{RESULT} struct Bits {{ uint low : 4; uint high : 4; }};
        {ENTRY} void main(uniform Bits bits) {{ y[0] = bits.low; }}"""
    assert answer(hostrt.kernel(text), bits_low=5, bits_high=0) == [5, 0]
    (word,) = hostrt.kernel(text, flags=["-msvc-style-bitfield-packing"]).scalars
    assert word.bits == ()


def test_each_option_is_in_the_key_of_the_cache(tmp_path, monkeypatch):
    (source := tmp_path / "steps.slang").write_text(STEPS)
    for types, expected in [(["Twice", "Add<1, 2>"], [10, 8]), (["Add<1, 2>", "Twice"], [8, 10])]:
        assert answer(hostrt.compile(source, conformances={"IStep": types}).find("steps"), 2) == expected
    source.write_text(f"import value; {RESULT} {ENTRY} void main() {{ y[0] = value() + MORE; }}")
    for number in (1, 2):
        (tmp_path / str(number) / "lib").mkdir(parents=True)
        (tmp_path / str(number) / "lib" / "value.slang").write_text(f"public float value() {{ return {number}; }}")
        monkeypatch.chdir(tmp_path / str(number))
        assert answer(hostrt.compile(source, flags=["-I", "lib", "-DMORE=10"]).find("steps")) == [10 + number, 0]


def test_the_command_line_takes_them_for_a_folder(tmp_path):
    (tmp_path / "steps.slang").write_text(STEPS)
    (tmp_path / "layouts.slang").write_text(LAYOUTS)
    command = ["compile", str(tmp_path), "-o", str(tmp_path / "out"), "--conformance", "IStep=Add<3, 4>,Twice"]
    for flags, item_bytes in [([], 80), (["--flags=-O1 -fvk-use-scalar-layout"], 44)]:
        assert main([*command, *flags]) == 0
        registry = hostrt.Registry.load(tmp_path / "out")
        assert registry.find("layouts").dtype_of("items").itemsize == item_bytes
        assert answer(registry.find("steps"), 2) == [12, 10]
    with pytest.raises(hostrt.CompileError, match="no type or interface is named 'Thrice'"):
        hostrt.compile(tmp_path, conformances={"IStep": ["Twice", "Thrice"]})


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"flags": ["-o", "out.spv"]}, hostrt.ArgumentError, "the flag -o is not allowed"),
        ({"flags": ["-target", "metal"]}, hostrt.ArgumentError, "the flag -target is not allowed"),
        ({"flags": [3]}, hostrt.ArgumentError, "flags must be a list of strings"),
        ({"flags": ["-O3", ""]}, hostrt.ArgumentError, "a flag is an empty string"),
        ({"flags": ["-profile"]}, hostrt.ArgumentError, "-profile needs a value"),
        ({"flags": ["-bogus"]}, hostrt.CompileError, "unknown command-line option '-bogus'"),
        ({"flags": ["-O3"], "language": "glsl"}, hostrt.ArgumentError, "-O3 would go to Slang"),
        ({"conformances": {"IStep": "Twice"}}, hostrt.ArgumentError, "must map each interface's name to a list"),
        ({"conformances": {"IStep": ["Twice", "Twice"]}}, hostrt.ArgumentError, "lists a type of IStep twice"),
        ({"conformances": {"IStop": ["Twice"]}}, hostrt.CompileError, "no type or interface is named 'IStop'"),
        ({"conformances": {"IStep": ["Other"]}}, hostrt.CompileError, "Other does not conform to IStep"),
        ({"defines": {"twice(x": "x"}}, hostrt.ArgumentError, "is not a macro name"),
        ({"name": "absent"}, hostrt.KernelNotFoundError, "no entry point is named 'absent'; there are steps"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        hostrt.kernel(STEPS, **options)


def test_an_entry_point_needs_no_attribute_if_it_is_named(tmp_path):
    text = f'{RESULT} [grid("2")] void count(uint3 id : SV_DispatchThreadID) {{ y[id.x] = id.x + 1; }}'
    assert answer(hostrt.kernel(text, "count"), None) == [1, 2]
    (tmp_path / "count.hlsl").write_text(text)
    assert answer(hostrt.compile(tmp_path / "count.hlsl", flags=["-entry", "count"]).find("count"), None) == [1, 2]


def test_a_macro_with_parameters(tmp_path):
    defines = {"twice(x)": "(2 *\n(x))", "first(a, b)": "a"}
    text = "#version 450\nlayout(binding = 0) buffer Y { float v[]; } y;\nvoid main() { y.v[0] = twice(1.5); }"
    hostrt.kernel(text, language="glsl", defines=defines)(1, y=(y := hostrt.default_device().zeros(1)))
    assert y.item() == 3
    (tmp_path / "lib.slang").write_text("module lib;\npublic float six() { return twice(3); }")
    text = f"import lib; {RESULT}\n{ENTRY} void main() {{\ny[0] = first(twice(six()), oops); }}"
    kernel = hostrt.kernel(text, defines=defines, include=[tmp_path])
    assert answer(kernel) == [12, 0]
    assert kernel.lines.endswith(" <text>:3")
    with pytest.raises(hostrt.CompileError, match=r"^<text>:3:\d+: error.*undefined identifier"):
        hostrt.kernel(text.replace("first", "max"), defines=defines, include=[tmp_path])


def test_a_module_that_ships_with_slang():
    text = f"import slang.neural; {RESULT} {ENTRY} void main() {{ y[0] = InlineVector<float, 2>(3.0)[1]; }}"
    assert answer(hostrt.kernel(text)) == [3, 0]


def test_wgsl_gets_one_line(tmp_path):
    (tmp_path / "a.WGSL").write_text("@compute @workgroup_size(1) fn main() {}")
    with pytest.raises(hostrt.CompileError, match=r"^\S+a.WGSL:1: error: .*WGSL; convert it to SPIR-V first.*\Z"):
        hostrt.compile(tmp_path / "a.WGSL")


@pytest.mark.parametrize("body", ["return oops;", 'static_assert(sizeof(T) == 1, "no"); return 1;'])
def test_an_error_in_an_import_names_the_kernel(tmp_path, body):
    (tmp_path / "lib.slang").write_text(f"\npublic float value<T>() {{ {body} }}")
    (source := tmp_path / "a.slang").write_text(
        f"import lib; {RESULT} {ENTRY} void blur() {{ y[0] = value<float>(); }}"
    )
    for attempt in (lambda: hostrt.compile(source), lambda: hostrt.kernel(source.read_text(), include=[tmp_path])):
        with pytest.raises(hostrt.CompileError, match=r"(?s)lib.slang:2:.*the kernel 'blur' in") as caught:
            attempt()
        assert caught.type is hostrt.CompileError


def test_defines_give_externs_their_values(dev):
    text = """interface IStep { static float of(float x); }
        struct Twice : IStep { static float of(float x) { return 2 * x; } }
        extern struct Step : IStep; extern static const uint THREADS;
        extern static const float DIVISOR = 1;
        RWStructuredBuffer<float> result;
        [shader("compute")] [numthreads(THREADS, 1, 1)]
        void main(uint id : SV_DispatchThreadID) { result[id] = Step.of(id / DIVISOR); }"""
    kernel, result = hostrt.kernel(text, defines={"Step": "Twice", "THREADS": 2, "DIVISOR": 4}), dev.zeros(3)
    dev.dispatch(kernel, 1, result=result)
    assert result.tolist() == [0, 0.5, 0]
