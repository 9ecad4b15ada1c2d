import collections
import copy
import os
import pickle

import pytest
import skimage.data
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import hostrt
import hostrt.torch as ht
from hostrt.torch.library import ops
from tests.environments import run_script

SHAPES = {1: (2, 3, 11), 2: (2, 3, 9, 8), 3: (2, 2, 5, 6, 4)}
# Each family's layer, and arguments that both its function and its layer take.
FAMILIES = {
    "max_pool": ("MaxPool", {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    "avg_pool": ("AvgPool", {"kernel_size": 3, "stride": 2, "padding": 1, "count_include_pad": False}),
    "adaptive_max_pool": ("AdaptiveMaxPool", {"output_size": 3}),
    "adaptive_avg_pool": ("AdaptiveAvgPool", {"output_size": 3}),
    "lp_pool": ("LPPool", {"norm_type": 2, "kernel_size": 2}),
}
WINDOW = ([3, 3], [2, 2], [1, 1], "", [1, 1], True)
NORM = (2.0, [2, 2], [2, 2], False)


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype).requires_grad_()


def with_gradient(function, x):
    result = function(x)
    return result, *torch.autograd.grad(result, x, random(*result.shape, dtype=result.dtype))


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_functions_and_layers_match_pytorch(dev, family, rank):
    (layer, options), x = FAMILIES[family], random(*SHAPES[rank])
    expected = with_gradient(lambda x: getattr(F, f"{family}{rank}d")(x, **options), x)
    assert_close(with_gradient(lambda x: getattr(ht, f"{family}{rank}d")(x, **options), x), expected)
    assert_close(with_gradient(getattr(ht, f"{layer}{rank}d")(**options), x), expected)
    assert dev.reached


@pytest.mark.parametrize("rank", SHAPES)
def test_indices_and_unpooling_match_pytorch(dev, rank):
    def round_trip(layers):
        x = random(*SHAPES[rank])
        values, indices = getattr(layers, f"MaxPool{rank}d")(2, return_indices=True)(x)
        unpool = getattr(layers, f"MaxUnpool{rank}d")(2)
        return indices, unpool(values, indices).shape, with_gradient(lambda _: unpool(values, indices, x.shape), x)

    assert_close(round_trip(ht), round_trip(nn))


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x.half(),
        lambda x: x.bfloat16(),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.transpose(2, 3),
        lambda x: x[:1].expand(3, -1, -1, -1),
        lambda x: x[0],
        lambda x: x[:0],
    ],
    ids=["f16", "bf16", "channels_last", "transposed", "expanded", "unbatched", "empty"],
)
def test_dtypes_and_strides(dev, prepare):
    x = prepare(random(*SHAPES[2]))
    got, expected = (with_gradient(lambda x, each=each: each.max_pool2d(x, 2), x) for each in (ht, F))
    assert_close(got, expected)
    assert got[0].is_contiguous() == expected[0].is_contiguous()


def test_what_hostrt_adds_to_pytorchs_arguments(one_dev):
    x = random(*SHAPES[2])
    expected = with_gradient(lambda x: F.max_pool2d(F.pad(x, (0, 1, 1, 1), value=-torch.inf), 3, 2), x)
    for padding in ("same", [1, (0, 1)]):
        assert_close(with_gradient(lambda x, padding=padding: ht.max_pool2d(x, 3, 2, padding), x), expected)
    assert_close(ht.avg_pool1d(x[0], 2, 1, dilation=2), (x[0, ..., 2:] + x[0, ..., :-2]) / 2)
    assert_close(ht.adaptive_avg_pool2d(x, (None, 1)), x.mean(3, keepdim=True))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_gradient_penalty_can_be_differentiated(one_dev, family):
    def second_gradient(functions):
        x = random(*SHAPES[2])
        pooled = getattr(functions, f"{family}2d")(x, **FAMILIES[family][1])
        (gradient,) = torch.autograd.grad(pooled.square().sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), x)

    assert_close(second_gradient(ht), second_gradient(F), rtol=1e-4, atol=1e-4)


def operator_samples():
    x, shape = random(*SHAPES[2]), list(SHAPES[2])
    last = x.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    indices, bins = F.max_pool2d(x, 3, 2, 1, 1, True, True)[1].int(), F.adaptive_max_pool2d(x, 3, True)[1].int()
    halves = F.max_pool2d(x, 2, return_indices=True)[1]
    return [
        ("max_pool", (x, True, *WINDOW)),
        ("max_pool", (last, False, *WINDOW)),
        ("max_pool_backward", (random(*indices.shape), indices, shape, *WINDOW)),
        ("avg_pool", (last, False, None, *WINDOW)),
        ("avg_pool_backward", (random(*indices.shape), shape, False, None, *WINDOW)),
        ("adaptive_max_pool", (x, True, [3, 3])),
        ("adaptive_max_pool_backward", (random(*bins.shape), bins, shape, [3, 3])),
        ("adaptive_avg_pool", (x, [9, 8])),
        ("adaptive_avg_pool_backward", (random(*bins.shape), shape, 2)),
        ("lp_pool", (x, *NORM)),
        ("lp_pool_backward", (random(*halves.shape), x, *NORM)),
        ("max_unpool", (random(*halves.shape), halves, [2, 2], [2, 2], [0, 0], [9, 8])),
        ("max_unpool_backward", (x, halves, 2)),
    ]


@pytest.mark.parametrize(("name", "arguments"), operator_samples(), ids=lambda each: each if type(each) is str else "")
def test_opcheck(one_dev, name, arguments):
    assert set(torch.library.opcheck(getattr(ops, name).default, arguments).values()) == {"SUCCESS"}


def test_opcheck_covers_every_operator():
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("hostrt::")}
    pooling = {name for name in registered if "pool" in name}
    assert pooling == {f"hostrt::{name}" for name, _ in operator_samples()}


class EveryLayer(nn.Module):
    def __init__(self, size=None):
        super().__init__()
        self.size = size
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
        self.branches = nn.ModuleList(getattr(nn, f"{layer}2d")(**options) for layer, options in FAMILIES.values())

    def forward(self, x):
        values, indices = self.pool(x)
        parts = [self.unpool(values, indices, self.size or x.shape), *(branch(x) for branch in self.branches)]
        return torch.cat([part.flatten(1) for part in parts], 1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiling_has_no_graph_break(one_dev, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(ht.convert(EveryLayer()), fullgraph=True, dynamic=dynamic, backend="aot_eager")
    x = random(*SHAPES[2])
    assert_close(with_gradient(compiled, x), with_gradient(EveryLayer(), x))
    if dynamic:
        x = random(4, 3, 11, 10)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_close(with_gradient(compiled, x), with_gradient(EveryLayer(), x))


def test_convert_keeps_all_else_about_a_model(one_dev):
    class Custom(nn.MaxPool2d):
        pass

    shared, calls = nn.AvgPool2d(2), []
    shared.register_forward_hook(lambda *_: calls.append(1))
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sequential(shared, shared), Custom(1)).eval()
    x, keys = random(*SHAPES[2]), list(model.state_dict())
    expected = model(x)
    assert ht.convert(ht.convert(model)) is model
    assert (type(model[1][0]), type(model[2]), shared.training) == (ht.AvgPool2d, Custom, False)
    assert_close(model(x), expected)
    assert (len(calls), list(model.state_dict())) == (4, keys)
    assert type(pickle.loads(pickle.dumps(ht.convert(nn.MaxPool1d(2))))) is ht.MaxPool1d
    assert pickle.loads(pickle.dumps(ht.max_pool2d)) is ht.max_pool2d


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ht.max_pool2d(x.double(), 2), "max_pool2d: input must have dtype float32, .* got torch.float64"),
        (lambda x: ht.max_pool2d(x.detach().numpy(), 2), "must be a torch.Tensor"),
        (lambda x: ht.avg_pool1d(x, 2), "avg_pool1d: input must have 2 or 3 axes"),
        (lambda x: ht.max_pool2d(x, (2, 2, 2)), "kernel_size must be an integer or 2"),
        (lambda x: ht.max_pool2d(x, 20), "kernel_size"),
        (lambda x: ht.max_pool2d(x, 2, padding=2), "padding must be at most half"),
        (lambda x: ht.adaptive_avg_pool2d(x, (1, 2, 3)), "output_size"),
        (lambda x: ht.adaptive_max_pool2d(x, 2.5), "output_size must be an integer"),
        (lambda x: ht.lp_pool2d(x, "2", 2), "norm_type must be a number"),
        (lambda x: ht.avg_pool2d(x, 2, divisor_override=2.5), "divisor_override must be an integer"),
        (lambda x: ht.max_unpool2d(x, [0], 2), "indices must be a torch.Tensor"),
        (lambda x: ht.convert(x), "must be a torch.nn.Module"),
    ],
)
def test_bad_arguments(one_dev, call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call(random(*SHAPES[2]))


def test_pytorch_is_optional():
    output = run_script("""
        import sys, hostrt, hostrt.nn, hostrt.vq
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            import hostrt.torch
        except ImportError as error:
            print(error)
    """)
    assert "pip install torch" in output


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut[: 2 * (stride > 1)])

    def forward(self, x):
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


@pytest.fixture(scope="module")
def resnet18():
    """timm's weights in a plain module, since importing timm would need torchvision."""
    try:
        weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot download the weights: {error}")
    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act1": nn.ReLU()}
    layers["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), 1):
        layers[f"layer{stage}"] = nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
    layers |= {"global_pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    model = nn.Sequential(collections.OrderedDict(layers))
    model.load_state_dict(weights)
    return model.eval()


def test_a_pretrained_resnet_keeps_its_logits_and_gradients(dev, resnet18):
    photo = torch.tensor(skimage.data.chelsea()).permute(2, 0, 1)[None, :, :, 75:375] / 255
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = ((F.interpolate(photo, 224, mode="bilinear", antialias=True) - mean) / deviation).requires_grad_()
    logits, gradient = with_gradient(ht.convert(copy.deepcopy(resnet18)), x)
    assert_close((logits, gradient), with_gradient(resnet18, x), rtol=1e-4, atol=1e-5)
    assert logits.argmax() in range(281, 286)  # ImageNet's five house cats
    assert len(dev.reached) >= 4  # both layers, forward and backward
