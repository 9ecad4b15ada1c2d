"""A model that ran before `convert` runs after it, and gives the same."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import hostrt
import hostrt.torch as ht
from tests.torch.strides import assert_strides_are_kept
from tests.torch.test_pooling import SHAPES, EveryLayer, random, with_gradient
from tests.torch.test_transforms import CAPTURES

pytestmark = pytest.mark.usefixtures("one_dev")


def converted(model):
    return ht.convert(copy.deepcopy(model))


INPUTS = {
    "uint8": lambda x: (9 * x.abs()).to(torch.uint8),
    "int64": lambda x: (9 * x).long() + 2**60,
    "float64": lambda x: x.double() / 3,
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 9, torch.quint8),
    "mkldnn": lambda x: x.to_mkldnn(),
    "subclass": lambda x: TwoTensor(x, -x),
}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("kind", INPUTS)
def test_an_input_that_hostrt_does_not_compute(kind):
    model, x = nn.MaxPool2d(2), INPUTS[kind](random(*SHAPES[2]).detach())
    result, expected = converted(model)(x), model(x)
    assert (type(result), result.dtype, result.layout) == (type(expected), expected.dtype, expected.layout)
    assert torch.equal(result.to_dense(), expected.to_dense())


def test_a_subclass_is_compiled():
    model, x = nn.Sequential(nn.AvgPool2d(2)), INPUTS["subclass"](random(*SHAPES[2]).detach())
    graphs = []
    compiled = torch.compile(converted(model), fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    assert torch.equal(compiled(x), model(x))
    assert "hostrt" not in graphs[0].code


def test_only_a_converted_layer_leaves_work_to_pytorch(dev):
    x = random(*SHAPES[2], dtype=torch.float64)
    assert_close(with_gradient(converted(EveryLayer()), x), with_gradient(EveryLayer(), x), rtol=0, atol=0)
    assert not dev.reached
    converted(nn.MaxPool2d(2))(input=x.float())
    assert dev.reached
    with pytest.raises(hostrt.ArgumentError, match="must have dtype"):
        ht.MaxPool2d(2)(x)


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d((2,), [], (0,)),
        nn.MaxPool2d(np.int64(2), torch.tensor(2)),
        nn.MaxPool2d((torch.tensor(2), np.int32(2))),
        nn.MaxPool2d(torch.Size([2, 2]), dilation=(1,)),
        nn.AvgPool2d(2, divisor_override=-3),
        nn.AvgPool2d(2, divisor_override=torch.tensor(3)),
        nn.AdaptiveAvgPool2d(0),
        nn.AdaptiveAvgPool2d([None, np.int64(3)]),
        nn.LPPool2d(torch.tensor(2.0), 2),
        nn.LPPool2d(np.float32(2), 2),
    ],
    ids=range(10),
)
def test_odd_arguments(layer):
    x = random(*SHAPES[2])
    assert_close(converted(layer)(x), layer(x))


@pytest.mark.parametrize("rank", SHAPES)
def test_a_result_can_be_viewed_as_before(rank):
    assert_strides_are_kept(rank, "cpu")


@pytest.mark.parametrize("capture", CAPTURES)
@pytest.mark.parametrize("kind", ["float64", "channels last"])
def test_it_is_still_captured(capture, kind):
    model, x = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(3)), random(*SHAPES[2]).detach()
    x = x.double() if kind == "float64" else x.contiguous(memory_format=torch.channels_last)
    assert_close(CAPTURES[capture](converted(model), x)(x.cos()), model(x.cos()))


def test_scripting_compiles_pytorchs_layers_and_leaves_the_model():
    model, x = (
        converted(nn.Sequential(nn.MaxPool2d(2), nn.LPPool2d(2.0, 2), nn.AdaptiveAvgPool2d(1))),
        random(*SHAPES[2]),
    )
    torch.jit.save(torch.jit.script(model), file := io.BytesIO())
    assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(x), model(x))
    assert type(model[0]) is ht.MaxPool2d


def test_fx_still_leaves_hooks_untraced():
    model, seen, x = nn.Sequential(nn.MaxPool2d(2)), [], random(*SHAPES[2])
    model[0].register_forward_hook(lambda _, __, result: seen.append(result.max().item()))
    torch.fx.symbolic_trace(ht.convert(model))(x)
    assert seen == [x[:, :, :8].max().item()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_it_still_exports_to_onnx(tmp_path, dynamo):
    import onnxruntime

    model, x = converted(nn.Sequential(nn.MaxPool2d(2))).eval(), random(*SHAPES[2]).detach()
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=dynamo, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(torch.tensor(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]), model(x))


def test_reverting_leaves_nothing_behind():
    assert vars(ht.revert(converted(layer := nn.MaxPool2d(2)))) == vars(layer)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_every_tensor_stays_resizable(dtype):
    x = random(*SHAPES[2], dtype=dtype)
    values, indices = ht.max_pool2d(x, 2, return_indices=True)
    result = ht.max_unpool2d(values, indices, 2)
    result.backward(upstream := torch.ones_like(result))
    assert all(each.untyped_storage().resizable() for each in (x, x.grad, values, indices, result, upstream))
