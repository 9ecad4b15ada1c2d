"""`revert`, and export to ONNX."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hostrt.torch as ht
from hostrt.torch import ResidualVQ, VectorQuantize
from tests.torch.layers import LAYERS, Tokenizer, started
from tests.torch.test_quantize import assert_same_state, random

pytestmark = pytest.mark.usefixtures("one_dev")


@pytest.mark.parametrize("kind", LAYERS)
def test_reverting_keeps_the_results_and_can_be_undone(kind):
    model, x = nn.Sequential(ht.AvgPool1d(2), Tokenizer(layer := started(kind))).eval(), random(2, 9, 8)
    expected, state, original = model(x), copy.deepcopy(model.state_dict()), type(layer)
    assert ht.revert(model) is model
    assert "hostrt" not in str(torch.export.export(model, (x,)).graph)
    assert_close(pickle.loads(pickle.dumps(model))(x), expected)
    assert_same_state(model.state_dict(), state)
    assert [type(each) for each in (ht.convert(model)[0], layer)] == [ht.AvgPool1d, original]


def test_a_reverted_model_runs_in_onnx(tmp_path):
    import onnxruntime

    model, x = nn.Sequential(ht.MaxPool1d(2), Tokenizer(ResidualVQ(2, 8, 3, dim=4, metric="cosine"))), random(3, 20, 8)
    model(x)
    expected = model.eval()(x[1:])
    axes = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(ht.revert(model), (x,), tmp_path / "model.onnx", dynamo=True, dynamic_shapes=axes, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(tuple(map(torch.tensor, session.run(None, {session.get_inputs()[0].name: x[1:].numpy()}))), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_reverted_layer_runs_in_onnx_by_tracing(tmp_path):
    import onnxruntime

    layer, x = VectorQuantize(8, 2, heads=2, layout="image"), random(3, 4, 5, 5)
    layer(x)
    torch.onnx.export(ht.revert(layer).eval(), (x,), tmp_path / "model.onnx", dynamo=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    results = session.run(None, {session.get_inputs()[0].name: 2 * x.numpy()})
    assert_close(tuple(map(torch.tensor, results)), tuple(layer(2 * x)))


def test_what_cannot_be_reverted_changes_nothing():
    model = nn.Sequential(ht.MaxPool2d(2), ht.MaxPool2d(2, padding="same"))
    with pytest.raises(NotImplementedError, match="revert: 1 has the padding 'same'"):
        ht.revert(model)
    assert type(model[0]) is ht.MaxPool2d


def test_a_reverted_quantizer_refuses_a_training_call_that_it_cannot_learn_from():
    layer, x = ht.revert(started("plain")), random(9, 4)
    with pytest.raises(NotImplementedError, match="cannot learn by moving averages; call eval"):
        layer(x)
    with pytest.raises(NotImplementedError, match="cannot start its codes"):
        ht.revert(VectorQuantize(8, 4, learnable=True))(x)
    layer.freeze = True
    assert_close(layer(x), started("plain").eval()(x))
    learnable = ht.revert(started("all options"))
    learnable(x).loss.backward()
    assert learnable.codes.grad.any()
