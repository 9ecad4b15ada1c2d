"""Each way that PyTorch can call a pooling layer gives PyTorch's answer."""

import io
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hostrt
import hostrt.torch as ht
from tests.torch.test_pooling import FAMILIES, SHAPES, EveryLayer, random, with_gradient

pytestmark = pytest.mark.usefixtures("one_dev")

CALLS = {name: lambda m, x, name=name: getattr(m, f"{name}2d")(x, **FAMILIES[name][1]) for name in FAMILIES} | {
    "lp_pool 3 ceil": lambda m, x: m.lp_pool2d(x.abs() + 0.5, 3, 3, 2, True),
    "lp_pool inf": lambda m, x: F.max_pool2d(x.abs(), 2) if m is F else m.lp_pool2d(x, torch.inf, 2),
    "max_unpool": lambda m, x: m.max_unpool2d(*m.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[-2:]),
}


def cubed(f):
    return lambda x: f(x).pow(3).sum()


def dual_tangent(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))).tangent


def gradient_of(f):
    return lambda x: torch.autograd.grad(f(x), x)[0]


WAYS = {
    "grad": lambda f, x: func.grad(cubed(f))(x),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),)),
    "dual tensors": dual_tangent,
    "forward over backward": lambda f, x: dual_tangent(gradient_of(cubed(f)), x.clone().requires_grad_()),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(cubed(f))(x),
    "jacfwd twice": lambda f, x: func.jacfwd(func.jacfwd(cubed(f)))(x),
    "jacrev twice": lambda f, x: func.jacrev(func.jacrev(cubed(f)))(x),
    "jacrev of jacfwd": lambda f, x: func.jacrev(func.jacfwd(cubed(f)))(x),
    "vmap": lambda f, x: func.vmap(f, 2, 1)(torch.stack([x, x.cos(), -x], 2)),
    "vmap without a batch": lambda f, x: func.vmap(f)(x),
    "gradients by example": lambda f, x: func.vmap(func.grad(cubed(f)))(torch.stack([x, x.cos()])),
    "vectorized jacobian": lambda f, x: torch.autograd.functional.jacobian(f, x, vectorize=True),
    "functionalize": lambda f, x: func.functionalize(f)(x),
    "lazy negation": lambda f, x: f(torch.complex(x, x).conj().imag),
    "inference mode": lambda f, x: torch.inference_mode()(f)(x),
    **{
        f"checkpoint {kind}": lambda f, x, kind=kind: backward(lambda x: checkpoint(f, x, use_reentrant=kind), x)
        for kind in (False, True)
    },
}


def backward(f, x):
    cubed(f)(x := x.clone().requires_grad_()).backward()
    return x.grad


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("way", WAYS)
def test_transforms(way, call):
    x = random(1, 2, 4, 5).detach()
    ours, theirs = (WAYS[way](lambda x, m=m: CALLS[call](m, x), x) for m in (ht, F))
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)


def test_a_compiled_tangent():
    def tangent(x, m):
        return func.jvp(lambda x: m.avg_pool2d(m.max_pool2d(x, 2), 2), (x,), (x + 1,))[1]

    x = random(*SHAPES[2]).detach()
    assert_close(torch.compile(tangent, fullgraph=True, backend="aot_eager")(x, ht), tangent(x, F))


def traced(model, x):
    with warnings.catch_warnings():
        warnings.simplefilter("error", torch.jit.TracerWarning)
        torch.jit.save(torch.jit.trace(model, x), file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def exported(model, x, strict=False):
    torch.export.save(torch.export.export(model, (x,), strict=strict), file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


CAPTURES = {
    "trace": traced,
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "export": exported,
    "strict export": lambda model, x: exported(model, x, strict=True),
    "compile": lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
}


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_model_reads_its_input(capture):
    example = random(*SHAPES[2]).detach()
    captured, x = CAPTURES[capture](ht.convert(EveryLayer(SHAPES[2])), example), example.cos().requires_grad_()
    assert_close(with_gradient(captured, x), with_gradient(EveryLayer(), x))
    if capture != "compile":
        assert_close(*(func.jvp(each, (x,), (example,)) for each in (captured, EveryLayer())))


def test_a_trace_refuses_another_window_than_it_fixed():
    with pytest.warns(torch.jit.TracerWarning, match="Python integer"):
        trace = torch.jit.trace(lambda x: ht.avg_pool2d(x, x.shape[2:]), torch.ones(1, 1, 4, 4), check_trace=False)
    torch.jit.save(trace, file := io.BytesIO())
    for each in (trace, torch.jit.load(io.BytesIO(file.getvalue()))):
        assert_close(each(x := random(2, 3, 4, 4)), x.mean((2, 3), keepdim=True))
        with pytest.raises(torch.jit.Error, match="fixed a pooling size at 4, got 6"):
            each(random(2, 3, 4, 6))


def test_a_trace_follows_an_axis_that_is_kept():
    x = random(2, 3, 5, 6)
    assert_close(traced(ht.AdaptiveAvgPool2d((None, 1)), random(1, 3, 4, 4))(x), x.mean(3, keepdim=True))


@pytest.mark.parametrize("rank", SHAPES)
def test_autocast_gives_pytorchs_dtypes(rank):
    def dtypes(m):
        with torch.autocast("cpu", torch.bfloat16):
            found = [getattr(m, f"{name}{rank}d")(x, **options) for name, (_, options) in FAMILIES.items()]
            values, indices = getattr(m, f"max_pool{rank}d")(x, 2, return_indices=True)
            return [each.dtype for each in (*found, values, getattr(m, f"max_unpool{rank}d")(values, indices, 2))]

    x = random(*SHAPES[rank], dtype=torch.bfloat16)
    assert dtypes(ht) == dtypes(F)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_lazy_negation_keeps_its_sign_in_hostrts_own_functions(one_dev, dtype):
    x = torch._neg_view(torch.tensor([[1, 2, 3, 4]], dtype=dtype))
    assert np.float32(one_dev.tensor(x).numpy()).tolist() == [[-1, -2, -3, -4]]
    assert np.float32(hostrt.nn.max_pool1d(x, 2)).tolist() == [[-1, -3]]


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.max_pool2d(x.numpy(), 2),
        lambda m, x: m.max_pool2d(x.bool(), 2),
        lambda m, x: m.max_pool2d(x.to_sparse(), 2),
        lambda m, x: m.max_pool2d(x[0, 0], 2),
        lambda m, x: m.avg_pool2d(x[0, 0], 2),
        lambda m, x: m.max_pool2d(x[:, :0], 2),
        lambda m, x: m.max_pool2d(x, (2, 2, 2)),
        lambda m, x: m.max_pool2d(x, 2.5),
        lambda m, x: m.max_pool2d(x, 0),
        lambda m, x: m.max_pool2d(x, 20),
        lambda m, x: m.max_pool2d(x, 2, 2, 2),
        lambda m, x: m.max_pool2d(x, 2, 2, "full"),
        lambda m, x: m.max_pool2d(x, 2, ceil_mode="yes"),
        lambda m, x: m.avg_pool2d(x, 2, divisor_override=0),
        lambda m, x: m.avg_pool2d(x, 2, divisor_override=2.5),
        lambda m, x: m.adaptive_avg_pool2d(x, -1),
        lambda m, x: m.adaptive_max_pool2d(x, 2.5),
        lambda m, x: m.lp_pool2d(x, 0, 2),
        lambda m, x: m.max_unpool2d(x, [0], 2),
        lambda m, x: m.max_unpool2d(x, x.long() + 999, 2),
        lambda m, x: m.max_unpool2d(x, x.long(), 2, output_size=(99, 99)),
    ],
)
def test_an_error_has_pytorchs_type(call):
    x = torch.ones(2, 3, 8, 8)
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError, ZeroDivisionError)) as theirs:
        call(F, x)
    with pytest.raises(hostrt.ArgumentError) as ours:
        call(ht, x)
    assert isinstance(ours.value, theirs.type)


@pytest.mark.parametrize("layer", [ht.MaxPool2d(2), ht.VectorQuantize(4, 2)], ids=type)
def test_scripting_is_refused(layer):
    with pytest.raises(NotImplementedError, match="cannot be scripted"):
        torch.jit.script(nn.Sequential(layer))
