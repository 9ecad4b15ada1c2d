"""The gradients of functions, against PyTorch's autograd in float64."""

import random
from functools import cache

import numpy as np
import pytest
import torch

import hostrt
from hostrt import ArgumentError
from hostrt.testing import check_gradients
from tests.gradients.test_kernels import assert_gradients, autograd, noise

TEXT = """
import gradients;
struct Light : IDifferentiable { float3 colour; float power; int kind; };

[Differentiable] float3 blend(float3 a, float3 b, float t = 0.5) { return lerp(a, b, t * t); }
[Differentiable] float3 lit(Light light, no_diff float fade) { return light.colour * light.power * light.kind * fade; }
[Differentiable] void turn(inout float x, float y, out float product, out int whole) {
    product = x * y;
    whole = 1;
    x = sin(x);
}
[Differentiable] float pick(DiffBuffer<float> table, RWStructuredBuffer<uint> seen, int index, float x) {
    seen[index] = 1;
    return table[index] * x;
}
[Differentiable] T cube<T : __BuiltinFloatingPointType>(T x) { return x * x * x; }
DiffBuffer<float> weights;
[Differentiable] no_diff float weighted(float x, out float y) { y = weights[1] * x; return 1; }
float plain(float x) { return x; }
"""
# In Slang, and in PyTorch.
FORMS = [
    *((f"{name}({{}})",) * 2 for name in ("sin", "cos", "tanh", "atan", "abs")),
    *((f"({{}} {sign} {{}})",) * 2 for sign in "+-**"),
    ("({} / (2 + cos({})))",) * 2,
    ("sqrt(2 + sin({}))",) * 2,
    ("log(2 + sin({}))",) * 2,
    ("exp(sin({}))",) * 2,
    ("max({}, {})", "maximum({}, {})"),
    ("(x > 0.25 ? {} : {})", "where(x > 0.25, {}, {})"),
]


@cache
def function(name):
    return hostrt.function(TEXT, name)


def formula(rng, depth):
    if not depth:
        return (rng.choice("xyz"),) * 2
    forms = rng.choice(FORMS)
    parts = [formula(rng, depth - 1) for _ in range(forms[0].count("{}"))]
    return [form.format(*(part[at] for part in parts)) for at, form in enumerate(forms)]


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in range(2, 30))])
def test_random_formulas(dev, seed):
    slang, python = (f"{each} + x * y * z" for each in formula(random.Random(seed), 5))
    own = hostrt.function(f"[Differentiable] float f(float x, float y, float z) {{ return {slang}; }}")
    inputs, gradient = {"x": noise(7, 9), "y": noise(9, seed=1), "z": noise(7, 1, seed=2)}, noise(7, 9, seed=3)
    expected = autograd(lambda **leaves: eval(python, vars(torch) | leaves), gradient, **inputs)
    assert_gradients(own.backward(**inputs, result_gradient=gradient), expected, 1e-3)


@pytest.mark.parametrize("part_bytes", [2**27, 100])
def test_gradients_are_summed_over_broadcast_axes(replanned, dev, monkeypatch, part_bytes):
    monkeypatch.setattr("hostrt.functions.backward.MAX_PART_BYTES", part_bytes)
    inputs, gradient = {"a": noise(4, 5, 3), "b": noise(3, seed=1), "t": noise(5, seed=2)}, noise(4, 5, 3, seed=3)
    found = function("blend").backward(*map(dev.tensor, inputs.values()), result_gradient=dev.tensor(gradient))
    assert_gradients(found, autograd(lambda a, b, t: a + (b - a) * (t * t)[:, None], gradient, **inputs))


def test_an_argument_of_one_s_own_needs_one_kernel_and_numbers_get_no_gradient(dev):
    a = dev.tensor(noise(5, 3))
    with dev.capture() as graph:
        found = function("blend").backward(a, (1, 2, 3), result_gradient=a)
    assert len(graph) == 1
    graph.replay()
    assert_gradients(found, {"a": 0.75 * noise(5, 3)})


def test_structs(dev):
    light = np.array(((1, 2, 3), 2, 3), function("lit").dtype_of("light"))
    found = function("lit").backward(light, [1, 3], result_gradient=1)
    assert (found["light"]["colour"].tolist(), found["light"]["power"], found["light"]["kind"]) == ([24] * 3, 72, 0)
    found = function("lit").backward({"colour": (1, 2, 3), "power": dev.ones(2), "kind": 3}, 2, result_gradient=1)
    assert {name: each.tolist() for name, each in found["light"].items()} == {"power": [36, 36]}


def test_out_and_inout_parameters(dev):
    x = dev.zeros(1)
    found = function("turn").backward(x, [2], x_gradient=1, product_gradient=10, wrt="x")
    assert ({name: each.tolist() for name, each in found.items()}, x.tolist()) == ({"x": [21]}, [0])


def test_a_whole_buffer_has_a_gradient_and_none_is_written(dev):
    seen = dev.zeros(3, "u32")
    found = function("pick").backward([5, 6, 7], seen, [2, 0, 2], [1, 2, 3], result_gradient=1)
    assert (found["table"].tolist(), found["x"].tolist(), seen.tolist()) == ([2, 0, 4], [7, 5, 7], [0, 0, 0])


def test_a_global_buffer_and_a_result_with_no_gradient(dev):
    found = function("weighted").backward([1, 2], weights=[3, 4], y_gradient=1)
    assert (found["x"].tolist(), found["weights"].tolist()) == ([4, 4], [0, 3])


def test_a_generic_function_and_check_gradients(dev):
    assert function("cube").backward(np.array([2.0]), result_gradient=1)["x"].tolist() == [12]
    check_gradients(function("turn"), noise(3), y=noise(3, seed=1))


def test_powers_of_negative_and_tiny_numbers(dev):
    own = hostrt.function("""static const float GAIN = pow(2, 3);
        [Differentiable] float2 f(float2 x, float2 y) { return pow(x, 2) + GAIN * pow(abs(x), y); }""")
    inputs, gradient = {"x": np.float32([[-3, 2], [1e-8, 0]]), "y": np.float32([[1.5, 3], [1, 2]])}, noise(2, 2)
    expected = autograd(lambda x, y: x**2 + 8 * x.abs() ** y, gradient, **inputs)
    assert_gradients(own.backward(**inputs, result_gradient=gradient), expected)


def test_roots_of_tiny_numbers(dev):
    own = hostrt.function("""[Differentiable] float2 f(float2 x) {
        float2 tiny = 1e-5 * x;
        float length_of_all = length(tiny) + distance(tiny, float2(0, 1e-5)) + length(tiny.x);
        return 1e5 * (sqrt(tiny * tiny) + length_of_all) + normalize(tiny) * sqrt(4);
    }""")

    def formula(x):
        length, step = x.norm(dim=1, keepdim=True), x.new_tensor([0, 1])
        return x.abs() + length + (x - step).norm(dim=1, keepdim=True) + x[:, :1].abs() + 2 * x / length

    x, gradient = np.float32([[0.7, -2], [-0.1, 0.3]]), noise(2, 2)
    assert_gradients(own.backward(x, result_gradient=gradient), autograd(formula, gradient, x=x))


def test_a_helper_that_would_lose_a_gradient(dev):
    text = "void square(inout float x) { x *= x; }\n[Differentiable] float f(float x) { square(x); return x; }"
    with pytest.raises(hostrt.CompileError, match=r"<text>:2: .*'square', which is not \[Differentiable\]"):
        hostrt.function(text, "f").backward([1.0], result_gradient=1)


def test_bad_arguments(dev):
    with pytest.raises(ArgumentError, match=r"plain: it has no gradients; mark it \[Differentiable\]"):
        function("plain").backward([1], result_gradient=1)
    with pytest.raises(ArgumentError, match="missing argument result_gradient"):
        function("cube").backward([1.0])
    with pytest.raises(ArgumentError, match=r"result_gradient must have the shape of its result, \(1,\), got \(2,\)"):
        function("cube").backward([1.0], result_gradient=[1, 2])


def test_a_helper_in_an_imported_file_cannot_drop_a_gradient(dev, tmp_path):
    (tmp_path / "helpers.slang").write_text("public void square(inout float value) { value *= value; }")
    text = "import helpers; [Differentiable] float squared(float x) { square(x); return x; }"
    function = hostrt.function(text, "squared", include=[tmp_path])
    with pytest.raises(hostrt.CompileError, match="square"):
        function.backward(dev.ones(1), result_gradient=dev.ones(1))
