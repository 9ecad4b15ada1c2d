"""Derived backward kernels, against PyTorch's autograd in float64."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import hostrt
from hostrt import ArgumentError, CompileError
from hostrt.compiler import SourceTree, build
from hostrt.testing import check_gradients

PATH = Path(__file__).with_name("kernels.slang")


@cache
def find(name):
    return hostrt.compile(PATH).find(name)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def autograd(function, gradient, **inputs):
    leaves = {name: torch.tensor(np.array(each, float), requires_grad=True) for name, each in inputs.items()}
    found = torch.autograd.grad(function(**leaves), [*leaves.values()], torch.tensor(np.array(gradient, float)))
    return {name: each.numpy() for name, each in zip(leaves, found, strict=True)}


def assert_gradients(found, expected, tolerance=1e-4):
    assert found.keys() == expected.keys()
    for name, each in expected.items():
        assert found[name].shape == each.shape
        np.testing.assert_allclose(np.asarray(found[name]), each, atol=tolerance * abs(each).max(), err_msg=name)


def smooth(source, weights):
    total = 1
    for at, weight in enumerate(weights):
        total = torch.sin(total + weight * source.roll(-at))
    return 2 * total


def kernel(body, declarations=""):
    """The body is on line 5."""
    return hostrt.kernel(f"""import attributes; import gradients;
        [shape("count")] DiffBuffer<float> source; [shape("count")] RWDiffBuffer<float> result;
        {declarations}
        [Differentiable] [grid("count")] [shader("compute")] [numthreads(4, 1, 1)]
        void main(uint3 id : SV_DispatchThreadID, uniform uint count) {{ {body} }}""")


@pytest.mark.parametrize("variant", [0, 1], ids=["float_atomics", "portable"])
@pytest.mark.parametrize("count", [100, 5003], ids=["added_at_once", "kept_by_threads"])
def test_neighbours_and_shared_weights(dev, variant, count):
    own = replace(find("smooth"), backward_kernels=find("smooth").backward_kernels[variant:])
    inputs, gradient = {"source": noise(count), "weights": noise(3, seed=1)}, noise(count, seed=2)
    tensors = {name: dev.tensor(each) for name, each in inputs.items()}
    found = own.backward(**tensors, gain=2, result_gradient=dev.tensor(gradient))
    assert_gradients(found, autograd(smooth, gradient, **inputs))


def test_the_portable_variant_needs_no_feature_and_neither_writes_an_output():
    fast, portable = find("smooth").backward_kernels
    assert "AtomicFloat32AddEXT" in fast.capabilities
    assert portable.capabilities == ()
    assert [each.name for each in portable.buffers if each.writes] == ["hostrt_sums_source", "hostrt_sums_weights"]


class TestOnOneBackend:
    def test_a_stored_registry_has_the_backward_kernel(self, dev, tmp_path):
        (path := tmp_path / "square.slang").write_text(
            PATH.read_text().partition("// Neighbours")[0]
            + """
            [Differentiable] [grid("count")] [shader("compute")] [numthreads(1, 1, 1)]
            void square(uint3 id : SV_DispatchThreadID, uniform uint count) {
                result[id.x] = source[id.x] * source[id.x];
            }"""
        )
        build(SourceTree(path), tmp_path / "out")
        square = hostrt.Registry.load(tmp_path / "out").find("square")
        assert square.backward(source=[1, 2], result_gradient=[1, 10])["source"].tolist() == [2, 40]
        assert square.backward(source=[], result_gradient=[])["source"].shape == (0,)

    def test_only_wanted_gradients_of_views_in_a_graph(self, dev):
        inputs, gradient = {"source": noise(20)[::2], "weights": noise(3, seed=1)}, noise(10, seed=2)
        given = {"source": dev.tensor(noise(20))[::2], "weights": dev.tensor(inputs["weights"])}
        given["result_gradient"] = dev.tensor(gradient)
        with dev.capture() as graph:
            found = find("smooth").backward(**given, gain=hostrt.Variable("gain", 1.0), wrt="source")
        graph.replay(gain=2.0)
        assert_gradients(found, {"source": autograd(smooth, gradient, **inputs)["source"]})

    def test_an_output_that_is_written_twice(self, dev):
        gradient = dev.tensor([1, 10], "f32")
        assert find("twice").backward(source=[-1, 2], result_gradient=gradient)["source"].tolist() == [3, 40]
        assert gradient.tolist() == [1, 10]

    def test_vectors_halves_matrices_and_structs(self, dev):
        blobs = np.zeros(
            2, [("colour", "f8", 3), ("gain", "f2"), ("label", "i4"), ("turn", "f4", (2, 3)), ("fixed", "f4")]
        )
        blobs["colour"], blobs["gain"], blobs["turn"] = noise(2, 3), [0.5, 2], noise(2, 2, 3, seed=1)
        given, gradient = {"points": noise(6, 3, seed=2), "scales": noise(6).astype("f2")}, noise(6, 3, seed=3)

        def shade(colour, gain, turn, points, scales):
            own = torch.arange(6) % 2
            return colour[own] * (gain[own] * scales)[:, None] * (turn[own] @ points[..., None])[:, [0, 1, 1], 0]

        found = find("shade").backward(blobs=blobs, **given, colours_gradient=gradient)
        own = found.pop("blobs")
        found |= {"colour": own["colour"], "gain": own["gain"], "turn": own["turn"]["columns"].swapaxes(1, 2)}
        expected = autograd(shade, gradient, **given, **{name: blobs[name] for name in ("colour", "gain", "turn")})
        assert_gradients(found, expected, 2e-3)
        assert found["scales"].dtype == np.float16
        assert own["label"].tolist() == own["fixed"].tolist() == [0, 0]
        check_gradients(find("shade"), blobs=blobs, **given)

    def test_a_constant_index_and_an_input_that_is_only_compared(self, dev):
        own = kernel("result[id.x] = other[0] > 0 ? 2 * source[40] : 0;", "DiffBuffer<float> other;")
        found = own.backward(source=np.ones(44), other=[1], result_gradient=np.ones(44))
        assert (found["source"].tolist(), found["other"].tolist()) == ([0] * 40 + [88, 0, 0, 0], [0])

    def test_a_tile_of_constants_in_shared_memory(self, dev):
        own = kernel(
            """float total = source[id.x];
            [MaxIters(2)] for (uint turn = 0; turn < count / 2; turn++) total *= no_diff swapped(id.x, id.x + turn + 1);
            result[id.x] = total;""",
            """groupshared float tile[4];
            float swapped(uint at, float value) {
                GroupMemoryBarrierWithGroupSync(); tile[at] = value; GroupMemoryBarrierWithGroupSync();
                return tile[3 - at];
            }""",
        )
        assert own.backward(source=[1] * 4, result_gradient=[1] * 4)["source"].tolist() == [20, 12, 6, 2]

    def test_helpers_and_structs_that_hold_only_constants(self, dev):
        own = kernel(
            """uint seed = id.x; float gain; draw(seed, gain);
            Own fixed = no_diff Own(source[id.x]);
            result[id.x] = source[id.x] * gain * fixed.v;""",
            "struct Own { float v; }; void draw(inout uint seed, out float gain) { gain = ++seed; }",
        )
        assert own.backward(source=[2] * 4, result_gradient=[1] * 4)["source"].tolist() == [2, 4, 6, 8]

    def test_bit_casts_that_lose_no_gradient(self, dev):
        own = kernel(
            "float x = source[id.x]; result[id.x] = flip(x) * no_diff asfloat(0x40000000 | asuint(x) & 0x80000000);",
            """[BackwardDerivative(flip_backward)] float flip(float x) { return asfloat(asuint(x) ^ 0x80000000); }
            void flip_backward(inout DifferentialPair<float> x, float term) { x = diffPair(x.p, -term); }""",
        )
        assert own.backward(source=[1, -1, 1, 1], result_gradient=[1] * 4)["source"].tolist() == [-2, 2, -2, -2]

    def test_powers_in_macros_and_beside_namesakes(self, dev):
        own = kernel(
            "float x = source[id.x]; result[id.x] = POWER(x, 2) + pow(1, 1) * x + distance * EIGHT * x + NORM;",
            """int pow(int a, int b) { return 100; } static const float distance = 10;
            #define POWER pow
            #define CUBE pow(2.0, 3.0)
            #define NORM length(float2(1e-6 * x, 0)) * 1e6
            static const float EIGHT = CUBE;""",
        )
        found = own.backward(source=[-3, -1, 1, 2], result_gradient=[1] * 4)["source"]
        np.testing.assert_allclose(found, [173, 177, 183, 185], rtol=1e-5)

    def test_check_gradients(self, dev):
        check_gradients(find("smooth"), source=noise(9), weights=noise(4, seed=1), gain=2)
        with pytest.raises(AssertionError, match=r"MaxIters.*out of bounds.*kernels.slang:20"):
            check_gradients(find("smooth"), source=noise(9), weights=noise(9, seed=1), gain=2)
        with pytest.raises(
            AssertionError, match=r"4 of the 4 gradients of source .* source\[0\] = .*finite differences"
        ):
            check_gradients(kernel("result[id.x] = source[id.x] * detach(source[id.x]);"), source=[1, 2, 3, 4])

    def test_strict_mode_finds_threads_that_store_the_same_value(self, dev):
        with pytest.raises(AssertionError, match=r"a race.*result_gradient\[0\].*<text>:5"):
            check_gradients(kernel("result[0] = source[1];"), source=[1, 2, 3, 4])

    def test_bad_arguments(self, dev):
        given = {"source": dev.zeros(4), "weights": dev.zeros(2), "gain": 1, "result_gradient": dev.zeros(4)}
        for change, message in [
            ({"result_gradient": dev.zeros(5)}, r"smooth.backward: \w+ must have shape \(count\)"),
            ({"result_gradient": None}, "result_gradient must be a Tensor"),
            ({"source": dev.zeros(4, "i32")}, "source must have dtype float32.*got int32"),
            ({"weights": None}, "missing argument weights"),
            ({"wrt": ["gain"]}, r"of 'gain' is wanted, but the arrays that have one are \(source, weights\)"),
        ]:
            with pytest.raises(ArgumentError, match=message):
                find("smooth").backward(**given | change)
        with pytest.raises(ArgumentError, match=r"no backward kernel.*\[Differentiable\]"):
            replace(find("smooth"), backward_kernels=()).backward(**given)


@pytest.mark.parametrize(
    ("body", "declarations", "line", "message"),
    [
        ("result[id.x] = source[0]; result[id.x] += source[1];", "", 5, "cannot read its output 'result'"),
        ("result[0] = source[0] * kept[0]++;", "RWStructuredBuffer<int> kept;", 5, "cannot read its output 'kept'"),
        ("tile[id.x] = source[id.x]; result[id.x] = tile[0];", "groupshared float tile[4];", 5, "derivative is lost"),
        ("tile[id.x] = 2; result[0] = source[0] * tile[0];", "groupshared float tile[4];", 5, "the groupshared 'tile'"),
        ("result[id.x] = get(id.x);", "float get(uint at) { return source[at]; }", 3, "'get' is not [Differentiable]"),
        ("put(result);", "void put(RWDiffBuffer<float> own) { own[0] = 1; }", 3, "'put' is not [Differentiable]"),
        ("for (uint at = 0; at < count; at++) result[at] = source[at];", "", 5, "loop in differentiable function"),
        ("result[0] = both[0][0];", "DiffBuffer<float> both[2];", 3, "must be a global or a parameter of its own"),
        ("Own own; result[0] = own.v;", "struct Own { property float v { get { return source[0]; } } };", 3, "'v' is"),
        ("result[0] = at(source);", "typealias B = DiffBuffer<float>; float at(B b) { return b[0]; }", 3, "'at' is"),
        ("var x = diffPair(source[0]); bwd_diff(sin)(x, 1); result[0] = x.d;", "", 5, "no second derivative"),
        (
            "result[0] = fwd_diff(f)(diffPair(1.0, 1.0)).d;",
            "[Differentiable] float f(float x) { return x * source[0]; }",
            3,
            "second derivative of 'f'",
        ),
        ("float a = source[0]; f(a); result[0] = a;", "void f(inout float a) { a *= a; }", 5, "'f', which is not"),
        ("float b; f(source[0], b); result[0] = b;", "void f(float a, out float b) { b = a; }", 5, "'f', which is"),
        (
            "Own own = { 1 }; own.scale(source[0]); result[0] = own.v;",
            "struct Own : IDifferentiable { float v; [mutating] void scale(float a) { v *= a; } };",
            5,
            "'scale', which is not [Differentiable]",
        ),
        ("Own own = { source[0] }; result[0] = own.v;", "struct Own { float v; };", 5, "is not IDifferentiable"),
        ("result[0] = f(source[0]).v;", "struct Own { float v; }; Own f(float a) { return { a }; }", 5, "'f', which"),
        ("result[0] = first * source[1];", "static float first = source[0];", 3, "an initializer"),
        ("let f = (uint at) => source[at]; result[0] = f(0);", "", 5, "a lambda"),
        ("result[0] = source[0]; no_diff clear();", "void clear() { result[0] = 0; }", 3, "miss this store"),
        (
            "Own own; result[0] = use(own);",
            "interface I { float f(); } struct Own : I { [Differentiable] float f() { return source[0]; } };"
            "[Differentiable] float use<T : I>(T own) { return own.f(); }",
            3,
            "in its interface",
        ),
        ("result[0] = asfloat(asuint(source[0]) ^ 1u << 31);", "", 5, "bits and back through 'asfloat'"),
        ("result[0] = f16tof32(f32tof16(source[0]));", "", 5, "bits and back through 'f16tof32'"),
        ("result[0] = bit_cast<float>(bit_cast<int>(source[0]));", "", 5, "bits and back through 'bit_cast'"),
        (
            "result[0] = b(a(source[0]));",
            "uint a(float x) { return asuint(x); } float b(uint x) { return asfloat(x); }",
            3,
            "bits",
        ),
        ("result[0] = BOTH(source[0]);", "\n#define BACK asfloat\n#define BOTH(x) BACK(asint(x))", 7, "through 'BOTH'"),
        ("\nresult[0] = source[0] % 2;", "", 6, "`%` of floats; use fmod"),
        (
            "float y = 0; switch (id.x) { case 0: y += source[0];\ncase 1: y += source[1]; break; } result[0] = y;",
            "",
            6,
            "a case runs on into the next",
        ),
        (
            "float y = 0; uint at = id.x;\n"
            "[MaxIters(4)] do { y += source[at] * y; at++; } while (at < count); result[0] = y;",
            "",
            6,
            "a `do` or `for` loop",
        ),
    ],
    ids=range(29),
)
def test_a_gradient_that_would_be_lost_is_an_error_at_its_line(body, declarations, line, message):
    with pytest.raises(CompileError, match=rf"<text>:{line}:.*{re.escape(message)}"):
        kernel(body, declarations)
