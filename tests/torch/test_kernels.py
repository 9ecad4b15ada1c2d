"""`hostrt.torch.operator`."""

import pickle
import re

import numpy as np
import pytest
import torch
from torch import func, nn
from torch.testing import assert_close

import hostrt
from hostrt.torch import operator
from tests.environments import ROOT, run_example
from tests.torch.test_quantize import random
from tests.torch.test_transforms import CAPTURES

pytestmark = pytest.mark.usefixtures("one_dev")


@pytest.fixture(scope="module")
def find():
    return hostrt.compile(ROOT / "tests" / "kernels" / "operators").find


@pytest.fixture
def square(find):
    return operator(find("square"), backward=find("square_backward"))


@pytest.fixture
def place(find):
    return operator(find("place"), backward=find("place_backward"))


def test_a_kernel_with_its_gradient(dev, square):
    x = random(70, 3).T.requires_grad_()
    y = square(source=x, gain=2.0)
    assert_close((y, *torch.autograd.grad(y.sum(), x)), (2 * x**2, 4 * x))
    assert dev.reached


def test_several_buffers_vectors_matrices_and_constants(place):
    points, weights, order = random(5, 3).requires_grad_(), random(5, seed=1).requires_grad_(), torch.arange(5).flip(0)
    moved, powers = place(points, weights, order, shift=(1, 2, 3), mixing=[0, 1, 2, 3], base=3.0)
    expected = points[order] + torch.tensor([1, 2, 3]) + 2, 3**weights
    assert_close((moved, powers[:5]), expected)
    assert powers.shape == (6,)
    gradients = [torch.autograd.grad(each.sum(), weights, retain_graph=True) for each in (powers, expected[1])]
    assert_close(*gradients)
    assert_close(torch.autograd.grad(moved[0].sum(), points)[0], (order == 0)[:, None].expand(5, 3).float())


def test_opcheck(square, place):
    arguments = random(5, 3).requires_grad_(), random(5).requires_grad_(), torch.arange(5), [1, 2, 3], [0, 1, 2, 3]
    assert set(torch.library.opcheck(place, arguments).values()) == {"SUCCESS"}
    named = {"source": random(4, 3).requires_grad_(), "gain": 2.0}
    assert set(torch.library.opcheck(square, (), named).values()) == {"SUCCESS"}


@pytest.mark.parametrize("capture", CAPTURES)
def test_capturing(square, capture):
    class Model(nn.Module):
        def forward(self, x):
            return square(source=x, gain=2.0)

    x = random(4, 3, seed=1).requires_grad_()
    y = CAPTURES[capture](Model(), random(4, 3))(x)
    assert_close((y, *torch.autograd.grad(y.sum(), x)), (2 * x**2, 4 * x))


def test_shapes_stay_dynamic(square):
    compiled = torch.compile(lambda x: square(x, 2.0), fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(random(4, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(compiled(x := random(7, 5)), 2 * x**2)


def test_transforms_and_autocast(square):
    x = random(2, 4, 3)
    assert_close(func.vmap(func.grad(lambda x: square(x, 1.0).sum()))(x), 2 * x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(square(x[0].bfloat16(), 1.0), x[0].bfloat16().float() ** 2)


def test_a_missing_derivative_is_never_zero(find, square):
    x = random(4, 3).requires_grad_()
    with pytest.raises(NotImplementedError, match="no backward kernel"):
        operator(find("square"))(x, 1.0).sum().backward()
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        func.jvp(lambda x: square(x, 1.0), (x,), (x,))
    with pytest.raises(NotImplementedError, match="no second one"):
        torch.autograd.grad(square(x, 1.0).sum(), x, create_graph=True)[0].sum().backward()
    partly = operator(find("place"), backward=find("place_weights_backward"))
    with pytest.raises(NotImplementedError, match="writes no points_gradient"):
        partly(x, x[:, 0], torch.arange(4), [0] * 3, [0] * 4)[0].sum().backward()


def test_the_same_kernels_are_the_same_operator(find, square):
    assert operator(find("square"), find("square_backward")) is square
    assert pickle.loads(pickle.dumps(square)) is square


def test_integers_for_a_buffer_of_floats(place):
    points = random(5, 3).requires_grad_()
    place(points, torch.arange(5), torch.arange(5), [0, 0, 0], [0, 0, 0, 0])[0].sum().backward()
    assert_close(points.grad, torch.ones(5, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda find, square: operator("square"), "it takes a Kernel"),
        (lambda find, square: operator(find("gridless")), "needs a grid"),
        (lambda find, square: operator(find("square"), find("place")), "must write the gradient .* source_gradient"),
        (lambda find, square: operator(find("square"), find("needy_backward")), "takes bias, which is none of"),
        (lambda find, square: square(torch.ones(2, 2).double(), 1.0), "source must have dtype torch.float32"),
        (lambda find, square: square(torch.ones(2, 2), torch.tensor(1.0)), "gain takes numbers"),
        (lambda find, square: square(torch.ones(2), 1.0), r"source must have shape \(rows, columns\)"),
        (lambda find, square: square(torch.ones(2, 2), 1.0, rows=3), "source must have shape"),
    ],
)
def test_bad_arguments(find, square, call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call(find, square)


SHARING = """import attributes;
    [shape("n")] StructuredBuffer<float> a;    [shape("n")] RWStructuredBuffer<float> a_gradient;
    [shape("n")] RWStructuredBuffer<float> b;  [shape("n")] StructuredBuffer<float> b_gradient;
    [shape("n")] StructuredBuffer<uint> counts;
    uniform uint n;  uniform int first;  uniform bool is_on;
    [grid("n")] [shader("compute")] [numthreads(1, 1, 1)]
    void there(uint3 id : SV_DispatchThreadID) { if (is_on && id.x >= first) b[id.x] = counts[id.x] * a[id.x]; }
    [grid("n")] [shader("compute")] [numthreads(1, 1, 1)]
    void back(uint3 id : SV_DispatchThreadID) {
        if (is_on && id.x >= first) a_gradient[id.x] = counts[id.x] * b_gradient[id.x];
    }"""


@pytest.fixture(scope="module")
def scale():
    scale = operator(hostrt.kernel(SHARING, "there"), backward=hostrt.kernel(SHARING, "back"))
    return lambda **given: scale(**{"a": torch.ones(4), "counts": torch.arange(4), "first": 0, "is_on": True} | given)


def test_kernels_that_share_their_buffers_and_leave_some_elements(scale):
    for first, expected in ((0, [1, 2, 3, 4]), (0, [1, 2, 3, 4]), (2, [0, 0, 3, 4]), (4, [0] * 4)):
        a = torch.ones(4, requires_grad=True)
        b = scale(a=a, counts=(counts := torch.arange(1, 5)), first=first)
        b.relu_().sum().backward()
        assert b.tolist() == a.grad.tolist() == expected
        assert all(each.untyped_storage().resizable() for each in (a, a.grad, b, counts))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64], ids=str)
def test_integers_reach_a_buffer_of_floats_as_their_values(scale, dtype):
    assert scale(a=torch.tensor([1, 1, 0, 1], dtype=dtype)).tolist() == [0, 1, 0, 3]


@pytest.mark.parametrize(
    "given",
    [
        {"a": torch.full((4,), 2**24 + 1)},
        {"a": torch.ones(4, dtype=torch.float64)},
        {"a": torch.ones(4).to_sparse()},
        {"counts": torch.full((4,), 2**32)},
        {"counts": torch.full((4,), 0.5, dtype=torch.float64)},
        {"counts": torch.full((4,), -1)},
        {"counts": torch.full((4,), -1, dtype=torch.int32)},
        *({"counts": torch.ones(4, dtype=each)} for each in (torch.bool, torch.uint8, torch.int16, torch.float32)),
        {"first": np.float32(1.5)},
        {"is_on": 0.5},
        {"is_on": None},
    ],
)
def test_nothing_is_narrowed_or_reinterpreted_even_under_autocast(scale, given):
    with torch.autocast("cpu"), pytest.raises(hostrt.ArgumentError, match=rf"there: .*\b{next(iter(given))}\b"):
        scale(**given)


@pytest.mark.skipif(not hasattr(torch.Tag, "cudagraph_unsafe"), reason="this PyTorch has no such tag")
def test_every_operator_is_kept_out_of_cuda_graphs(square):
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("hostrt::")]
    assert {square.name(), "hostrt::vq_step", "hostrt::max_pool"} <= set(names)
    for name in names:
        assert torch.Tag.cudagraph_unsafe in getattr(torch.ops.hostrt, name.removeprefix("hostrt::")).default.tags


def test_the_picture_example_learns(tmp_path):
    output = run_example("fit_picture.py", "--steps", 25, "--output", tmp_path / "fit.png")
    first, last = map(float, re.findall(r"([\d.]+) dB", output))
    assert last > first + 5
    assert (tmp_path / "fit.png").exists()
