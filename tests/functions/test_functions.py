"""hostrt.function, against NumPy."""

import pickle
import re
from functools import cache

import dask.array
import numpy as np
import pytest

import hostrt
from hostrt import ArgumentError, CompileError
from hostrt.compiler.frontend.slang import Slang

TEXT = """
struct Particle { float3 position; float2x2 turn; bool is_alive; int age; };
struct Look { StructuredBuffer<float> table; float gain; };
enum Mode : uint { Keep, Negate };
uniform float bias;

float mix(float a, float b, float t = 0.25, float gain = 2) { return gain * lerp(a, b, t); }
float3 blend(float3 a, float3 b, float t) { return lerp(a, b, t); }
float2 apply(float2x3 m, float3 v) { return mul(m, v); }
int split(float x, out float fraction, out bool is_low) { fraction = frac(x); is_low = x < 0; return int(floor(x)); }
void add(inout float total, float term) { total += term; }
void swap(inout float a, inout float b) { float kept = a; a = b; b = kept; }
Particle older(Particle p, float seconds) { p.position.xy += seconds * p.turn[1]; p.is_alive = ++p.age < 3; return p; }
void age(inout Particle p) { p.age++; }
float pick(StructuredBuffer<float> table, int index) { return table[index]; }
float look(Look look, int index) { return look.gain * look.table[index]; }
void tally(RWStructuredBuffer<uint> counts, uint bin) { InterlockedAdd(counts[bin], 1); }
float shade(Sampler2D<float> photo, float2 at) { return photo.SampleLevel(at, 0); }
float biased(float x, Mode mode, float lambda = 1) { return lambda * (mode == Mode.Negate ? -x : x) + bias; }
void positive(float x, out float y) { if (x > 0) y = x; }
T step<T : IArithmetic>(T x, T y) { return x * y; }
float distance(float x, float y) { return x + y; }
T twice<T : IArithmetic>(T x, T y) { return x + x - y; }
T total<T : __BuiltinFloatingPointType, let N : int>(T values[N]) {
    T sum = T(0);
    for (int at = 0; at < N; at++) sum += values[at];
    return sum;
}
"""


@cache
def function(name):
    return hostrt.function(TEXT, name)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def assert_close(result, expected):
    result = np.asarray(result)
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_vectors_take_the_last_axis_and_the_others_broadcast(dev):
    left, right = noise(5, 7, 3), noise(3, seed=1)
    expected = 0.75 * left + 0.25 * right
    array = function("blend")(left, right, 0.25)
    tensor = function("blend")(dev.tensor(left), t=0.25, b=dev.tensor(right))
    assert (type(array), type(tensor)) == (np.ndarray, hostrt.Tensor)
    assert_close([array, tensor.numpy()], [expected] * 2)


class TestOnOneBackend:
    def test_strided_operands_take_one_kernel_and_no_copy(self, dev):
        a, b = noise(9, 6, 5), noise(11, seed=1)
        views = dev.tensor(a).transpose(2, 0, 1)[::-1, 1:, None], dev.tensor(b)[1:7]
        with dev.capture() as graph:
            result = function("mix")(*views)
        assert len(graph) == 1
        graph.replay()
        assert_close(result, 1.5 * a.transpose(2, 0, 1)[::-1, 1:, None] + 0.5 * b[1:7])

    @pytest.mark.parametrize("shapes", [((), ()), ((0, 3), (3,)), ((1027,), (1027,)), ((2, 1) * 3, (1, 2) * 3)])
    def test_shapes(self, dev, shapes):
        a, b = noise(*shapes[0]), noise(*shapes[1], seed=1)
        assert_close(function("mix")(dev.tensor(a), dev.tensor(b)), 1.5 * a + 0.5 * b)

    def test_matrices_and_their_strides(self, dev):
        m, v = noise(4, 3, 2), noise(3, 4, seed=1)
        result = function("apply")(dev.tensor(m).transpose(0, 2, 1), dev.tensor(v).T)
        assert_close(result, np.einsum("nji,jn->ni", m, v))

    def test_defaults(self, dev):
        a = dev.tensor(noise(5))
        assert_close(function("mix")(a, a, gain=3), 3 * noise(5))
        with pytest.raises(ArgumentError, match="mix: missing argument b"):
            function("mix")(a)

    def test_new_numbers_compile_and_trace_nothing(self, dev, monkeypatch):
        blend, x = function("blend"), dev.tensor(noise(50, 3))
        for at in range(3):
            blend(x[: 40 + at], (1.0 + at, 2.0, 3.0), 0.1 + at)
        monkeypatch.setattr("hostrt.functions.function.Call", None)
        before = dev.statistics()["pipelines_created"]
        assert_close(blend(x[:39], (5.0, 2.0, 3.0), 0.5), (noise(50, 3)[:39] + np.array([5, 2, 3])) / 2)
        assert dev.statistics()["pipelines_created"] == before

    def test_a_variable_changes_in_a_replay(self, dev):
        x = dev.tensor(noise(4, 3))
        with dev.capture() as graph:
            result = function("blend")(x, 0, hostrt.Variable("t", 0.0))
        graph.replay(t=0.75)
        assert_close(result, noise(4, 3) / 4)

    def test_out_parameters_are_further_results(self, dev):
        whole, fraction, is_negative = function("split")([1.25, -0.5, 3])
        assert (whole.dtype, fraction.dtype, is_negative.dtype) == (np.int32, np.float32, bool)
        assert (whole.tolist(), fraction.tolist(), is_negative.tolist()) == ([1, -1, 3], [0.25, 0.5, 0], [0, 1, 0])
        own = dev.zeros(3)
        function("split")(dev.tensor([1.25, -0.5, 3], "f32"), fraction=own)
        assert own.tolist() == [0.25, 0.5, 0]

    def test_an_out_parameter_that_is_not_set_is_zero(self, dev):
        assert function("positive")([-1, 2, -3]).tolist() == [0, 2, 0]

    def test_inout_changes_arrays_and_overlapping_views_in_place(self, dev):
        add, array = function("add"), np.arange(8.0)
        assert add(array, [1] * 8) is None
        assert array.tolist() == list(range(1, 9))
        x, expected = dev.tensor(noise(64)), noise(64)
        for first, second in [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[:]), (np.s_[::2], np.s_[1::2])]:
            add(x[first], x[second])
            expected[first] += expected[second].copy()
        assert_close(x, expected)

    def test_structs(self, dev):
        packed = [("age", "i8"), ("is_alive", "?"), ("position", "f8", 3), ("turn", "f4", (2, 2))]
        particles = np.array([(age, True, (1, 2, 3), [[0, 0], [1, -1]]) for age in (0, 5)], packed)
        older = function("older")
        result = older(particles, 2)
        assert result["position"].tolist() == [[3, 0, 3]] * 2
        assert (result["age"].tolist(), result["is_alive"].tolist()) == ([1, 6], [1, 0])
        kernel = hostrt.kernel(
            TEXT + 'RWStructuredBuffer<Particle> all; [shader("compute")] [numthreads(1, 1, 1)] '
            "void main() { all[0].age = 1; }"
        )
        assert result.dtype == older.dtype_of("p") == older.dtype_of("result") == kernel.dtype_of("all")
        function("age")(particles)
        assert particles["age"].tolist() == [1, 6]
        fields = {"position": (1, 2, 3), "turn": np.eye(2), "is_alive": True, "age": dev.tensor([0, 5], "i32")}
        assert older(fields, 2).numpy()["position"].tolist() == [[1, 4, 3]] * 2
        with pytest.raises(ArgumentError, match=r"p is a Particle, but its position\[0\] is float64.*dtype_of\('p'\)"):
            older(dev.tensor(particles), 2)

    def test_buffers_and_textures_are_passed_whole(self, dev):
        assert function("pick")([10, 20, 30], [[2, 0]]).tolist() == [[30, 10]]
        assert function("look")({"table": np.arange(3.0), "gain": 2}, [2, 1]).tolist() == [4, 2]
        counts = dev.zeros(3, "u32")
        function("tally")(counts, [2, 2, 0, 2, 0])
        assert counts.tolist() == [2, 0, 3]
        photo = np.array([[0, 1], [2, 3]], np.float32)
        assert_close(function("shade")(dev.texture(photo), [[0.75, 0.25], [0.25, 0.75]]), [1, 2])

    def test_enums_globals_and_python_s_keywords(self, dev):
        assert function("biased")([1, 2], [0, 1], bias=10, **{"lambda": 3}).tolist() == [13, 4]

    @pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u2", "i8"])
    def test_a_generic_function_takes_its_types_from_the_arguments(self, dev, dtype):
        x, y = np.arange(7).astype(dtype), np.arange(7)[::-1].astype(dtype)
        result = function("twice")(dev.tensor(x), y.tolist() if dtype != "u2" else y).numpy()
        assert result.dtype == dtype
        assert result.tolist() == (x + x - y).tolist()

    @pytest.mark.parametrize(("name", "result"), [("step", 6), ("distance", 5)])
    def test_its_name_may_be_one_of_slang_s(self, dev, name, result):
        assert function(name)([2.0], 3).tolist() == [result]

    def test_generic_sizes_and_bounds(self, dev):
        assert (result := function("total")([[1, 2, 3], [4, 5, 6]])).tolist() == [6, 15]
        assert result.dtype == np.float32
        with pytest.raises(ArgumentError, match=r"total<int, 2>, which does not fit <T : __BuiltinFloat"):
            function("total")(dev.zeros((1, 2), "i32"))

    def test_it_nests_in_operators_and_takes_dask_arrays(self, dev):
        @hostrt.operator(rows="x", part_bytes=64)
        def twice_mixed(x):
            return function("mix")(function("mix")(x, x), x)

        assert_close(twice_mixed(noise(50).astype(float)), 3.5 * noise(50))
        lazy = function("blend")(dask.array.from_array(noise(6, 3), (4, 3)), noise(3), 0.25)
        assert_close(lazy.compute(scheduler="synchronous"), 0.75 * noise(6, 3) + 0.25 * noise(3))

    def test_an_operator_that_takes_one_is_traced_once(self, dev):
        traces = []
        applied = hostrt.operator(lambda own, x: traces.append(x) or own(x, x))
        assert [applied(function("mix"), dev.ones(1)).item() for _ in range(2)] == [2, 2]
        assert len(traces) == 1

    def test_it_can_be_pickled(self, dev):
        assert pickle.loads(pickle.dumps(function("mix")))([1], [1]).tolist() == [2]

    def test_an_argument_arrives_with_its_values_or_is_refused(self, dev):
        x, three = dev.zeros(4), dev.zeros((4, 3))
        for name, arguments, named, message in [
            ("mix", (dev.zeros(4, "i32"), x), {}, r"mix: a must have dtype float32, got int32; .*astype"),
            ("mix", (x, dev.zeros(3)), {}, r"shapes \(4,\) and \(3,\) cannot be broadcast"),
            ("mix", (x, x, 1, 2, 3), {}, r"takes the arguments \(a, b, t, gain\), got 5"),
            ("mix", (x, x), {"a": 1}, "a is given twice"),
            ("mix", (x, x), {"gian": 1}, "unknown argument 'gian'.*Did you mean 'gain'"),
            ("mix", (np.array([1e300]), [1]), {}, "a has float64 values that do not fit float32"),
            ("pick", ([1], [0.5]), {}, "index has float64 values that do not fit int32"),
            ("blend", (three, (1, 2, 3), "1"), {}, "t must be a number"),
            ("blend", (three, x, 1), {}, r"b is a vector<float,3>, so it must have the shape \(..., 3\), got \(4,\)"),
            ("add", (1.0, x), {}, "total is written, so it must be a Tensor"),
            ("add", (x[:1], x), {}, r"total is written, so it must have an element for each of the \(4,\)"),
            ("swap", (x[1:], x[:-1]), {}, "a and b overlap, and both are written"),
            ("look", ({"table": x}, 0), {}, "look lacks its field 'gain'"),
        ]:
            with pytest.raises(ArgumentError, match=message):
                function(name)(*arguments, **named)

    def test_a_file_is_cached_until_it_or_an_import_changes(self, dev, tmp_path, monkeypatch):
        (library := tmp_path / "library").mkdir()
        (library / "shift.slang").write_text("public static const float SHIFT = 1;")
        (path := tmp_path / "f.slang").write_text(
            "import shift;\r\nfloat f(float x) { return GAIN * x + SHIFT; }", "utf-16"
        )

        def result(gain):
            return hostrt.function(str(path), include=[library], defines={"GAIN": gain})([1]).tolist()

        assert result(2) == [3]
        with monkeypatch.context() as patch:
            patch.setattr(Slang, "open", None)
            assert result(2) == [3]
        (library / "shift.slang").write_text("public static const float SHIFT = 5;")
        assert result(2) == [7]

    def test_errors_point_into_the_text(self, dev):
        with pytest.raises(CompileError, match=r"<text>:2:\d+: error.*undefined identifier"):
            hostrt.function("float f(float x) {\n    return y;\n}")
        with pytest.raises(CompileError, match=re.escape("<text>:2: error")):
            hostrt.function("\ndouble f(double x) { return sin(x); }")([1])
        with pytest.raises(hostrt.OutOfBoundsError, match="<text>:15"):
            function("pick")([1, 2], [[2, 0]])


@pytest.mark.parametrize(
    ("source", "name", "error", "message"),
    [
        (TEXT, None, ArgumentError, "name must pick one of the functions mix, blend"),
        (TEXT, "blnd", hostrt.KernelNotFoundError, "no function is named 'blnd'.*Did you mean 'blend'"),
        ("int f(int x) { return x; } float f(float x) { return x; }", None, ArgumentError, "'f' is overloaded"),
        ("struct A { int a; };", None, CompileError, "no function"),
        ("missing.slang", None, CompileError, "no such file"),
        (3, None, ArgumentError, "source must be Slang text or a file's path, got int"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_source_that_names_no_one_function(source, name, error, message):
    with pytest.raises(error, match=message):
        hostrt.function(source, name)
