"""A quantizing layer's options and tensors, under assignments, casts, the meta device and sharding."""

import copy
import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close

import hostrt
import hostrt.torch as ht
from hostrt import vq
from hostrt.torch import ResidualVQ, VectorQuantize
from tests.environments import run_python
from tests.torch.layers import LAYERS, started
from tests.torch.test_quantize import assert_same_state, random

pytestmark = pytest.mark.usefixtures("one_dev")

BASE = {"decay": 0.5, "grace_steps": 1, "dead_threshold": 0.5}
# For each option, another value and a wrong one.
CHANGES = {
    "freeze": (True, "yes"),
    "layout": ("image", "nchw"),
    "metric": ("cosine", "dot"),
    "rotation_trick": (True, 2),
    "commitment_weight": (1.0, -1),
    "dropout": (1.0, 2),
    "seed": (5, -1),
    "decay": (0.9, 1),
    "dead_threshold": (0.0, 2),
    "grace_steps": (99, 0.5),
    "normalize": (True, None),
}
OF_PROCESSES = {"synchronize": "no", "process_group": "world"}
FIXED = {"num_stages": 3, "num_codes": 9, "code_dim": 2, "dim": 5, "heads": 2, "learnable": True, "shared": True}


def outcome(layer):
    torch.manual_seed(0)
    x = (random(6, 4, 4, seed=1) + 3).requires_grad_()
    results = [layer(x * (1 + turn)) for turn in range(3)]
    gradient = torch.autograd.grad(sum(each.quantized.sum() + each.loss for each in results), x)
    return results, gradient, layer.codes


def test_every_option_is_tried():
    parameters = {
        name for each in (VectorQuantize, ResidualVQ, vq.Codebook) for name in inspect.signature(each).parameters
    }
    assert parameters - {"options"} == {*CHANGES, *OF_PROCESSES, *FIXED}


@pytest.mark.parametrize("name", CHANGES)
def test_an_option_that_is_set_later_is_as_the_constructors(name):
    (value, wrong), codes = CHANGES[name], random(2, 8, 4)
    layer, unchanged = (ResidualVQ.from_codes(codes, **BASE) for _ in range(2))
    setattr(layer, name, value)
    with pytest.raises(hostrt.ArgumentError, match=name):
        setattr(layer, name, wrong)
    assert getattr(layer, name) == getattr(copy.deepcopy(layer), name) == value
    assert_close(result := outcome(layer), outcome(ResidualVQ.from_codes(codes, **BASE | {name: value})))
    with pytest.raises(AssertionError):
        assert_close(result, outcome(unchanged))


def test_an_option_that_cannot_change_is_refused():
    layer = ResidualVQ(2, 8, 4)
    for name, value in (FIXED | OF_PROCESSES).items():
        setattr(layer, name, before := getattr(layer, name))
        with pytest.raises(hostrt.ArgumentError, match=f"{name} (cannot change|must be)"):
            setattr(layer, name, value)
        assert getattr(layer, name) == before
    with pytest.raises(hostrt.ArgumentError, match="shared codes cannot"):
        ResidualVQ(2, 8, 4, shared=True).normalize = True


def test_a_compiled_layer_follows_its_options():
    torch.compiler.reset()
    layer, twin, x = started("plain"), started("plain"), random(40, 4, seed=3)
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    for name, value in (("freeze", False), ("decay", 0.5), ("freeze", True)):
        for each in (layer, twin):
            setattr(each, name, value)
        assert_close((compiled(x), layer.codes), (twin(x), twin.codes))


def test_freezing_learnable_codes_stops_their_optimizer():
    layer = VectorQuantize.from_codes(codes := random(8, 4), learnable=True)
    optimizer, x = torch.optim.AdamW(layer.parameters()), random(40, 4, seed=1).requires_grad_()
    layer(x).loss.backward()
    for is_frozen in (True, False):
        layer.freeze = is_frozen
        optimizer.zero_grad(set_to_none=False)
        layer(x).loss.backward()
        optimizer.step()
        assert torch.equal(layer.codes, codes) == is_frozen


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_from_the_meta_device_is_as_a_new_one(kind):
    with torch.device("meta"):
        layer = LAYERS[kind]()
        assert layer(torch.empty(5, 4)).quantized.shape == (5, 4)
    for each in layer.to_empty(device="cpu").state_dict().values():
        each.fill_(7)
    torch.manual_seed(0)
    layer.reset_parameters()
    layer(random(5, 20, 4))
    assert_same_state(layer.state_dict(), started(kind).state_dict())


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_a_reset_gives_back_the_codes_that_a_layer_was_made_from(place):
    codes = random(8, 4)
    with torch.device(place):
        layers = [VectorQuantize.from_codes(each, freeze=True) for each in (codes, codes.numpy())]
    for layer in layers:
        layer.to_empty(device="cpu").reset_parameters()
        assert torch.equal(layer.codes, codes)


def test_codes_that_float32_cannot_tell_apart_are_refused():
    codes = np.arange(8.0).reshape(4, 2)
    assert_close(VectorQuantize.from_codes(codes + 0.1).codes, torch.tensor(codes + 0.1).float())
    with pytest.raises(hostrt.ArgumentError, match="equal in float32"):
        VectorQuantize.from_codes(codes + 1e9)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("way", ["to", "type", "data"])
def test_a_cast_loses_nothing(way, dtype):
    layer, twin, x = started("residual"), started("residual"), random(9, 4, seed=2).to(dtype)
    if way == "data":  # as FullyShardedDataParallel does
        for each in filter(torch.is_floating_point, layer.buffers()):
            each.data = each.to(dtype)
    else:
        getattr(layer, way)(dtype)
    assert_close(layer.eval()(x), twin.eval()(x), rtol=0, atol=0)
    assert_same_state(layer.state_dict(), twin.state_dict())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_codes_of_any_dtype_may_be_assigned(dtype):
    layer, twin, codes, x = started("plain"), started("plain"), random(8, 4, seed=4).to(dtype), random(40, 4)
    layer.codes, twin.codes = codes, codes.float()
    assert_close((layer(x), layer.codes), (twin(x), twin.codes))


def test_codes_that_are_a_temporary_copy_are_refused():
    layer = VectorQuantize(8, 4, learnable=True)
    parametrize.register_parametrization(layer, "codes", nn.Tanh())
    with pytest.raises(NotImplementedError, match="temporary copy"):
        layer(random(40, 4))
    assert layer.steps == 0


def test_a_hook_runs_once_under_fx():
    model, x = nn.Sequential(started("plain").eval()), random(9, 4)
    model[0].register_forward_hook(lambda _, __, result: 2 * result.quantized)
    assert_close(torch.fx.symbolic_trace(model)(x), model(x))


@pytest.mark.parametrize("kind", LAYERS)
def test_every_tensor_stays_resizable(kind):
    layer, x, mask = LAYERS[kind](), random(40, 4).requires_grad_(), torch.ones(40, dtype=torch.bool)
    results = [each for mode in (True, True, False) for each in layer.train(mode)(x, mask)]
    results[-1].backward()
    layer.codebook()
    tensors = [x, x.grad, mask, *results, layer.decode(results[-2]), *layer.state_dict().values()]
    assert all(each.untyped_storage().resizable() for each in tensors)


def test_sharded_layers_train_as_whole_ones_over_gloo(tmp_path):
    def run(rank):
        env = {"HOSTRT_BACKEND": "vulkan", "GLOO_SOCKET_IFNAME": "lo"}
        return run_python("-m", "tests.torch.sharded", rank, tmp_path, env=env, timeout=300)

    with ThreadPoolExecutor(2) as pool:
        ended = list(pool.map(run, range(2)))
    assert [each.returncode for each in ended] == [0, 0], "".join(each.stderr for each in ended)


def test_a_reverted_layer_has_its_options_too():
    layer = ht.revert(started("plain"))
    layer.decay = 0.5
    assert ht.convert(layer).codebook().decay == 0.5
