"""Differentiable kernels, functions and operators in PyTorch."""

import pytest
import torch

import hostrt.torch
from tests.gradients.test_functions import function
from tests.gradients.test_kernels import find, noise, smooth


def leaves(*shapes):
    return [torch.tensor(noise(*shape, seed=at), requires_grad=True) for at, shape in enumerate(shapes)]


@hostrt.operator
def scaled(x, y, gain=2.0):
    return gain * x * y, x > 0


@hostrt.operator
def scaled_backward(x, y, gain, result_gradient):
    return {"x": gain * y * result_gradient[0], "y": gain * x * result_gradient[0]}


def case(name):
    """An operator, what gives its arguments, their shapes, and the same in PyTorch."""
    if name == "kernel":
        own = hostrt.torch.operator(find("smooth"))
        return own, lambda x, w: {"source": x, "weights": w, "gain": 2.0}, [(9,), (3,)], smooth
    if name == "function":
        own = hostrt.torch.operator(function("blend"))
        return own, lambda a, b: {"a": a, "b": b, "t": 0.5}, [(4, 3), (3,)], lambda a, b: 0.75 * a + 0.25 * b
    own = hostrt.torch.operator(scaled, backward=scaled_backward)
    return own, lambda x, y: {"x": x, "y": y}, [(5,), (5,)], lambda x, y: 2 * x * y


def first(results):
    return results if isinstance(results, torch.Tensor) else results[0]


@pytest.mark.parametrize("name", ["kernel", "function", "operator"])
@pytest.mark.parametrize("mode", ["eager", "compiled", "autocast"])
def test_values_and_gradients(dev, name, mode):
    own, arguments, shapes, reference = case(name)

    def loss(*inputs):
        return first(own(**arguments(*inputs))).sin().sum()

    inputs = [each.detach().bfloat16().float().requires_grad_() for each in leaves(*shapes)]
    wide = [each.detach().double().requires_grad_() for each in inputs]
    with torch.autocast("cpu", enabled=mode == "autocast"):
        run = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True) if mode == "compiled" else loss
        found = run(*(each.bfloat16() if mode == "autocast" else each for each in inputs))
    expected, tolerance = reference(*wide).sin().sum(), 1e-2 if mode == "autocast" else 1e-4
    results = [[each, *torch.autograd.grad(each, own)] for each, own in ((found, inputs), (expected, wide))]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance, check_dtype=False)


@pytest.mark.parametrize("name", ["kernel", "function", "operator"])
def test_opcheck_and_a_second_derivative(dev, name):
    own, arguments, shapes, _ = case(name)
    torch.library.opcheck(own, (), arguments(*leaves(*shapes)))
    inputs = leaves(*shapes)
    (gradient,) = torch.autograd.grad(first(own(**arguments(*inputs))).sum(), inputs[:1], create_graph=True)
    with pytest.raises(NotImplementedError, match="no second one"):
        gradient.sum().backward()


def test_a_struct_is_a_dict_and_a_gradient_that_it_lacks_is_an_error(dev):
    lit, (power, fade) = hostrt.torch.operator(function("lit")), leaves((2,), ())
    light = {"colour": (1.0, 2.0, 3.0), "power": power, "kind": torch.tensor([1, 2])}
    lit(light, 2).sum().backward()
    assert power.grad.tolist() == [12, 24]
    with pytest.raises(RuntimeError, match="fade"):
        lit(light, fade).sum().backward()
    with pytest.raises(NotImplementedError, match=r"not \[Differentiable\]"):
        hostrt.torch.operator(function("plain"))(power).sum().backward()
    with pytest.raises(hostrt.ArgumentError, match="changes x in place"):
        hostrt.torch.operator(function("turn"))
