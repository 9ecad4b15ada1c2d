"""The options of `VectorQuantize` and `ResidualVQ`, and codes from elsewhere."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from torch import func, nn
from torch.testing import assert_close

import hostrt
import hostrt.torch as ht
from hostrt.operators import batches
from hostrt.torch import ResidualVQ, VectorQuantize
from tests.environments import ROOT, run_example
from tests.torch.layers import LAYERS, started
from tests.torch.test_quantize import assert_same_state, random

pytestmark = pytest.mark.usefixtures("one_dev")


def tokens(x, codebooks):
    """By brute force in float64."""
    left, found = x.double(), []
    for codes in codebooks.double():
        found.append((left[..., None, :] - codes).square().sum(-1).argmin(-1))
        left = left - codes[found[-1]]
    return torch.stack(found, -1)


def test_cosine_goes_by_direction():
    layer = VectorQuantize.from_codes(codes := random(8, 4), metric="cosine", commitment_weight=1).eval()
    x = random(50, 4, seed=1) * torch.logspace(-25, 25, 50)[:, None]
    quantized, indices, loss = layer(x)
    rows = F.normalize(x.double(), eps=0)
    assert_close(indices, (rows @ F.normalize(codes).double().T).argmax(1))
    assert_close(quantized, F.normalize(codes)[indices])
    assert_close(loss, (rows.float() - quantized).square().mean())


def test_projections_and_heads():
    layer, x = VectorQuantize(8, 2, dim=5, heads=3, layout="image"), random(2, 5, 4, 6)
    mask = x[:, 0] > 0
    layer(x)
    quantized, indices, _ = layer.eval()(torch.where(mask[:, None], x, torch.nan), mask)
    rows = layer.project_in(x.movedim(1, -1)).unflatten(-1, (3, 2))
    assert_close(indices, torch.where(mask[..., None], tokens(rows, layer.codes[None])[..., 0], -1))
    expected = layer.project_out(layer.codes[indices].flatten(-2)) * mask[..., None]
    assert_close((quantized, layer.decode(indices)), (expected.movedim(-1, 1),) * 2)
    quantized.square().sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in layer.parameters())


def test_the_rotation_trick_turns_the_gradient():
    layer, x = VectorQuantize.from_codes(random(8, 4), freeze=True, rotation_trick=True), random(4, seed=2)
    code, jacobian = layer(x).quantized, func.jacrev(lambda x: layer(x).quantized)(x)
    assert any(torch.equal(code, each) for each in layer.codes)
    assert_close(jacobian @ x, code)
    assert_close(jacobian @ jacobian.T, torch.eye(4) * (code.norm() / x.norm()) ** 2)
    assert jacobian.det() > 0
    assert_close(func.jacrev(lambda x: layer(x).quantized)(torch.zeros(4)), torch.eye(4))


def test_learnable_codes_follow_their_gradient_alone():
    layer, x = VectorQuantize(8, 4, learnable=True), random(200, 4)
    layer(x)
    before = layer.codes.detach().clone()
    _, indices, loss = layer(x + 1)
    loss.backward()
    assert torch.equal(layer.codes, before)
    expected = torch.zeros(8, 4).index_add(0, indices, 2 * (before[indices] - x - 1) / x.numel())
    assert_close(layer.codes.grad, expected)
    assert [name for name, _ in layer.half().named_parameters()] == ["codes"]
    assert layer.codes.dtype == layer.codes.grad.dtype == torch.float32


def test_a_dead_learnable_code_is_revived():
    codes = torch.cat([random(3, 4), torch.full((1, 4), 99)])
    layer = VectorQuantize.from_codes(codes, learnable=True, decay=0.1, grace_steps=2)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    for seed in range(6):
        optimizer.zero_grad()
        (layer(random(60, 4, seed=seed)).loss + layer(random(9, 4)).loss).backward()
        optimizer.step()
    assert (layer.revivals, layer.codes.abs().max() < 9) == (1, True)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("was_trained", [False, True])
@pytest.mark.parametrize("way", ["load", "copy"])
def test_codes_that_are_set_survive_training(way, was_trained, metric):
    codes, layer = F.normalize(random(16, 8)), VectorQuantize(16, 8, decay=0.99, metric=metric)
    for seed in range(was_trained):
        layer(random(99, 8, seed=seed + 5) + 3)
    layer.load_state_dict({"codes": codes}, strict=False) if way == "load" else layer.codes.copy_(codes)
    assert layer(codes.repeat(10, 1) + 0.05).indices.tolist() == list(range(16)) * 10
    assert 0 < (layer.codes - codes).abs().max() < 0.01


def test_frozen_codes_never_change():
    layer = VectorQuantize.from_codes(codes := random(8, 4).numpy(), freeze=True)
    before = copy.deepcopy(layer.state_dict())
    layer(x := random(30, 4, seed=1))
    assert_same_state(layer.state_dict(), before)
    assert layer.codebook().encode(x.numpy()).tolist() == tokens(x, torch.tensor(codes)[None])[:, 0].tolist()


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_checkpoint_in_half_precision(dtype, assign):
    layer, resumed, x = VectorQuantize(4, 4, decay=0.5), VectorQuantize(4, 4, decay=0.5), random(4000, 4) + 300
    layer(x)
    layer.steps += 10**6
    resumed.load_state_dict({name: each.to(dtype) for name, each in layer.state_dict().items()}, assign=assign)
    assert (resumed.codes.dtype, resumed.steps > 60_000) == (torch.float32, True)
    assert resumed(x).loss.isfinite()
    assert_close(resumed.codes, layer.codes, rtol=0.01, atol=0)


def test_decode_has_the_models_dtype():
    for kind in LAYERS:
        layer = started(kind).eval().bfloat16()
        quantized, indices, _ = layer(random(5, 4).bfloat16())
        assert_close(layer.decode(indices), quantized)


def test_autocast_does_not_blur_the_search():
    layer, x = VectorQuantize.from_codes(random(64, 4) + 100, freeze=True), random(99, 4, seed=1) + 100
    with torch.autocast("cpu", torch.bfloat16):
        found = [each(x).indices for each in (layer, ht.revert(copy.deepcopy(layer)))]
    assert_close(found, [tokens(x, layer.codes[None])[:, 0]] * 2)


def test_what_the_first_release_stored():
    state, layer, x, expected = torch.load(ROOT / "tests" / "stored" / "quantize_092f308.pt", weights_only=False)
    fresh = VectorQuantize(8, 4, layout="image", decay=0.9)
    fresh.load_state_dict(state)
    assert list(fresh.state_dict()) == list(state)
    for each in (layer, fresh):
        assert_close((*each(x), each.codes), expected)


def test_what_the_second_release_stored():
    state, x, expected = torch.load(ROOT / "tests" / "stored" / "residual_8e87bc1.pt")
    layer = ResidualVQ(2, 8, 4, dim=6, metric="cosine", seed=1)
    layer.load_state_dict(state)
    assert list(layer.state_dict()) == list(state)
    assert_close((*layer(x), layer.codes), expected)


def test_residual_stages(dev):
    codes = random(3, 16, 4) * torch.tensor([1, 0.5, 0.2])[:, None, None]
    layer, x = ResidualVQ.from_codes(codes, commitment_weight=1).eval(), random(2, 30, 4, seed=1).requires_grad_()
    quantized, indices, loss = layer(x)
    assert_close(indices, tokens(x, codes))
    sums = codes[torch.arange(3), indices].cumsum(-2)
    assert_close((quantized, loss), (sums[..., -1, :], (x[..., None, :] - sums).square().mean()))
    assert torch.equal(layer.decode(indices), quantized)
    assert torch.equal(layer.decode(indices[..., :2]), layer(x, stages=2).quantized)
    assert_close(torch.autograd.grad(quantized.sum(), x)[0], torch.ones_like(x))


def test_stages_learn_as_a_chain_of_layers_does():
    layer, chain = ResidualVQ(2, 8, 4, seed=5), [VectorQuantize(8, 4, seed=5 + at) for at in range(2)]
    for seed in range(3):
        indices = layer(left := random(70, 4, seed=seed)).indices
        for stage, each in enumerate(chain):
            quantized, expected, _ = each(left)
            assert torch.equal(indices[:, stage], expected)
            left = left - quantized
    assert_close(layer.codes, torch.stack([each.codes for each in chain]))
    assert layer.codebook(1).perplexity == chain[1].codebook().perplexity


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"metric": "cosine"}], ids=str)
def test_each_stage_lowers_the_error(options):
    layer, x = ResidualVQ(3, 32, 4, decay=0.5, **options), random(600, 4)
    for _ in range(4):
        layer(x)
    assert layer.steps.tolist() == [4] * (1 if layer.shared else 3)
    target = F.normalize(x) if layer.metric == "cosine" else x
    errors = [F.mse_loss(layer.eval()(x, stages=stages).quantized, target) for stages in (1, 2, 3)]
    assert errors[2] < 0.8 * errors[1] < 0.64 * errors[0]


def test_dropout_cuts_whole_examples_short():
    layer, x = ResidualVQ.from_codes(random(4, 8, 4), dropout=0.5, freeze=True), random(400, 3, 4)
    torch.manual_seed(0)
    quantized, indices, _ = layer(x)
    depths = (indices >= 0).sum(-1)
    assert torch.equal(indices, torch.where(torch.arange(4) < depths[..., None], layer.eval()(x).indices, -1))
    assert (depths == depths[:, :1]).all()
    assert_close(depths[:, 0].bincount() / 400, torch.tensor([0, 1, 1, 1, 5]) / 8, rtol=0, atol=0.06)
    assert torch.equal(layer.decode(indices), quantized)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_options_may_change_between_calls(is_compiled):
    torch.compiler.reset()
    layer, expected, x = VectorQuantize(8, 4, decay=0.9), VectorQuantize(8, 4, decay=0.5), random(40, 4)
    call = torch.compile(layer, backend="eager") if is_compiled else layer
    call(x)
    expected.load_state_dict(layer.state_dict())
    layer.options["decay"] = 0.5
    assert_close(call(2 * x), expected(2 * x))
    assert_same_state(layer.state_dict(), expected.state_dict())


def test_assigned_codes_are_checked_and_scaled():
    layer, codes, x = VectorQuantize(8, 4, metric="cosine").eval(), 5 * random(8, 4), random(9, 4, seed=1)
    layer.codes = codes
    assert_close(layer(x), VectorQuantize.from_codes(codes, metric="cosine").eval()(x))
    layer.codes = codes[:5]
    with pytest.raises(hostrt.ArgumentError, match=r"codes must have the shape \(8, 4\)"):
        layer(x)


def test_learnable_codes_may_be_in_a_loss_before_the_call():
    layer = VectorQuantize.from_codes(random(8, 4), learnable=True)
    penalty = layer.codes.square().sum()
    layer(random(90, 4))
    assert_close(torch.autograd.grad(penalty, layer.codes)[0], 2 * random(8, 4))


def test_a_subclass_may_use_the_names_of_options():
    class Own(VectorQuantize):
        def freeze(self):
            return self.eval()

    layer = Own(8, 4)
    layer.dropout = nn.Dropout()
    assert (layer(random(90, 4)).indices >= 0).all()
    assert (int(layer.freeze().steps), type(layer.dropout)) == (1, nn.Dropout)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VectorQuantize(8, 4, heads=0), "heads must be an integer"),
        (lambda: VectorQuantize(8, 4, metric="dot"), "metric"),
        (lambda: VectorQuantize(8, 4, heads=2)(torch.ones(3, 4)), r"shape \(..., 8\)"),
        (lambda: VectorQuantize(8, 4, heads=2).decode(torch.zeros(3).long()), r"shape \(..., 2\)"),
        (lambda: VectorQuantize(8, 4).decode(torch.zeros(3)), "indices must be integers"),
        (lambda: VectorQuantize.from_codes(torch.ones(2, 3, 4)), r"shape \(K, D\)"),
        (lambda: VectorQuantize.from_codes([[1e300]]), "finite"),
        (lambda: ResidualVQ(0, 8, 4), "num_stages"),
        (lambda: ResidualVQ(2, 8, 4, dropout=2), "dropout"),
        (lambda: ResidualVQ(2, 8, 4, shared=True, metric="cosine"), "shared codes cannot"),
        (lambda: ResidualVQ(2, 8, 4)(torch.ones(4), stages=3), "from 1 to 2 stages"),
        (lambda: ResidualVQ(2, 8, 4).decode(torch.zeros(5, 3).long()), "from 1 to 2 stages, got 3"),
        (lambda: ResidualVQ.from_codes(random(2, 3, 4), shared=True), "the same codes"),
        (lambda: ResidualVQ.from_codes([torch.ones(2, 3), torch.ones(3, 3)]), "one shape"),
        (lambda: torch.fx.symbolic_trace(VectorQuantize(8, 4)), "a module that holds it"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call()


def test_mimis_codebooks_give_the_tokens_of_float64():
    try:
        hf_hub_download("kyutai/mimi", "model.safetensors")
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot download the weights: {error}")
    output = run_example("mimi_tokens.py", "--seconds", 2)
    assert "25 frames of 32 tokens" in output
    assert "differ from float64's: 0" in output


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"metric": "cosine"}], ids=str)
def test_rows_that_stream_train_as_those_that_fit(one_dev, monkeypatch, options):
    whole, x = ResidualVQ(2, 8, 4, **options), random(100, 4, seed=1)
    whole(random(100, 4))
    streamed, mask = copy.deepcopy(whole), x[:, 0] < 1
    expected = whole(x, mask), whole.eval()(x, mask)
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 1024)
    assert_close((streamed(x, mask), streamed.eval()(x, mask)), expected)
    assert_close(streamed.state_dict(), whole.state_dict())


def test_codes_that_were_set_count_as_a_step_in_stages_that_are_left_out(one_dev):
    layer = ResidualVQ.from_codes(random(3, 8, 4))
    layer(random(20, 4), stages=1)
    assert layer.steps.tolist() == [2, 1, 1]
