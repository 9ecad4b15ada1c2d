import copy
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import hostrt
from hostrt import vq
from hostrt.torch import VectorQuantize
from tests.environments import run_example, run_python
from tests.torch import replica
from tests.torch.replica import OPTIONS, STEPS, batch_of


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trained(**options):
    layer = VectorQuantize(8, 4, **options)
    for seed in range(2):
        layer(random(4, 4, 4, 4, seed=seed))
    return layer


def assert_same_state(one, other):
    assert_close(dict(one), dict(other), rtol=0, atol=0)


def test_the_result_is_the_nearest_code_from_before_the_update(dev):
    layer, x = trained(commitment_weight=0.5), random(3, 10, 4, seed=5).requires_grad_()
    codes = layer.codes.clone()
    quantized, indices, loss = layer(x)
    assert_close(indices, torch.cdist(x.double(), codes.double()).argmin(-1))
    assert torch.equal(quantized, codes[indices])
    assert not torch.equal(layer.codes, codes)
    assert_close(loss, 0.5 * (x - codes[indices]).square().mean())
    upstream = random(3, 10, 4, seed=6)
    assert torch.equal(torch.autograd.grad(quantized, x, upstream)[0], upstream)
    assert_close(torch.autograd.grad(loss, x)[0], (x - codes[indices]) / x.numel())


def test_it_learns_exactly_as_a_codebook_does(dev):
    layer, codebook = VectorQuantize(8, 4, seed=3, decay=0.8), vq.Codebook(8, 4, seed=3, decay=0.8)
    for seed in range(3):
        x = random(50, 4, seed=seed)
        np.testing.assert_array_equal(layer(x).indices, codebook.update(x.numpy()))
    assert_same_state(layer.state_dict(), {name: torch.tensor(each) for name, each in codebook.state_dict().items()})
    assert layer.codebook().perplexity == codebook.perplexity


def test_the_image_layout_is_the_sequence_layout_with_channels_first(dev):
    image, sequence, x = VectorQuantize(8, 4, layout="image"), VectorQuantize(8, 4), random(2, 4, 5, 3)
    (quantized, indices, loss), expected = image(x), sequence(x.permute(0, 2, 3, 1))
    assert_close((quantized.permute(0, 2, 3, 1), indices, loss), tuple(expected))
    assert torch.equal(image.decode(indices), quantized)


@pytest.mark.parametrize("training", [True, False])
def test_masked_rows_affect_nothing(dev, training):
    layer = trained().train(training)
    twin, mask = copy.deepcopy(layer), torch.arange(12).view(2, 6) % 3 > 0
    x = torch.where(mask[..., None], random(2, 6, 4, seed=7), torch.nan).requires_grad_()
    (quantized, indices, loss), expected = layer(x, mask), twin(x[mask])
    assert_close((quantized[mask], indices[mask], loss), tuple(expected))
    assert_close(layer.state_dict(), twin.state_dict())
    (gradient,) = torch.autograd.grad(quantized.sum() + loss, x)
    assert (indices[~mask] == -1).all()
    assert not quantized[~mask].any()
    assert not gradient[~mask].any()
    assert layer(x, torch.zeros_like(mask)).loss == 0


def test_a_nan_reaches_the_loss_but_not_the_codes(dev):
    layer, x = trained(), random(5, 4)
    x[2, 1] = torch.nan
    _, indices, loss = layer(x)
    assert indices[2] == -1
    assert loss.isnan()
    assert layer.codes.isfinite().all()


@pytest.mark.parametrize("make", [trained, lambda: VectorQuantize(8, 4)], ids=["trained", "new"])
def test_eval_mode_changes_nothing(dev, make):
    layer = make().eval()
    before = copy.deepcopy(layer.state_dict())
    for shape in [(6, 4), (4,), (0, 4)]:
        quantized, indices, loss = layer(random(*shape))
        assert torch.equal(quantized, layer.codes[indices])
        assert loss.isfinite()
    assert_same_state(layer.state_dict(), before)


def test_training_resumes_bit_for_bit_from_a_state_dict(dev):
    layer, resumed, file = trained(**OPTIONS), VectorQuantize(8, 4, **OPTIONS), io.BytesIO()
    torch.save(layer.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for step in range(6):
        x = random(30, 4, seed=step) + 9
        assert torch.equal(layer(x).indices, resumed(x).indices)
    assert layer.revivals > 0
    assert_same_state(layer.state_dict(), resumed.state_dict())


def test_half_precision_keeps_the_state_in_float32(dev):
    layer = trained()
    before = copy.deepcopy(layer.state_dict())
    assert_same_state(layer.bfloat16().state_dict(), before)
    quantized, _, loss = layer(random(9, 4).bfloat16())
    assert (quantized.dtype, loss.dtype) == (torch.bfloat16, torch.float32)


def test_it_trains_inside_a_compiled_model():
    layer = trained()
    twin, x = copy.deepcopy(layer), random(9, 4, seed=4).requires_grad_()
    assert_close(tuple(torch.compile(layer, backend="aot_eager", fullgraph=True)(x)), tuple(twin(x)))
    assert_same_state(layer.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VectorQuantize(8, 4, layout="nchw"), "layout must be 'sequence' or 'image'"),
        (lambda: VectorQuantize(0, 4), "num_codes"),
        (lambda: VectorQuantize(8, 4, commitment_weight=-1), "commitment_weight"),
        (lambda: VectorQuantize(8, 4)(torch.ones(2, 4, 3)), r"shape \(..., 4\), got \(2, 4, 3\)"),
        (lambda: VectorQuantize(8, 4, layout="image")(torch.ones(4)), r"shape \(N, 4, ...\)"),
        (lambda: VectorQuantize(8, 4)(torch.ones(2, 4, dtype=torch.int64)), "floating-point"),
        (lambda: VectorQuantize(8, 4)(torch.ones(2, 4), torch.ones(3)), r"mask must be a tensor of shape \(2,\)"),
        (lambda: VectorQuantize(8, 4).decode(torch.tensor([8])), "indices must be from -1 to 7, got 8"),
        (lambda: VectorQuantize(8, 4).decode([1]), "indices must be a torch.Tensor"),
        (lambda: VectorQuantize(8, 4, layout="image").decode(torch.tensor(1)), r"shape \(N, ...\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hostrt.ArgumentError, match=message):
        call()


def test_two_gloo_replicas_stay_bit_identical(one_dev, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with ThreadPoolExecutor(1) as pool:
        env = {"HOSTRT_BACKEND": "kompute"}
        other = pool.submit(run_python, "-m", "tests.torch.replica", 1, tmp_path, env=env, timeout=200)
        try:
            replica.main("0", tmp_path)
        finally:
            assert other.result().returncode == 0, other.result().stderr
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    codebook = vq.Codebook(8, 4, **OPTIONS)
    for step in range(STEPS):
        assert_same_state(first[step], second[step])
        codebook.apply(*(codebook.gather(*(each.numpy() for each in batch_of(rank, step)))[1] for rank in range(2)))
        np.testing.assert_array_equal(first[step]["codes"], codebook.codes)
    assert first[-1]["revivals"] > 0
    assert (first[-1]["codes"].mean(1) > 20).any()  # rows that only the second process saw


def test_the_vq_vae_example_learns_and_draws(one_dev, tmp_path):
    picture = tmp_path / "vq vae.png"
    output = run_example("vq_vae.py", "--steps", 25, "--output", picture)
    before, after = (float(line.split()[-2]) for line in output.splitlines() if "held-out" in line)
    assert after > before + 2
    assert np.asarray(Image.open(picture)).std() > 20


def test_the_input_may_be_changed_in_place_before_the_backward(one_dev):
    x = random(20, 4).requires_grad_()
    left = x.clone()
    result = VectorQuantize.from_codes(torch.eye(4), freeze=True)(left)
    left -= result.quantized.detach()
    result.loss.backward()
    assert_close(x.grad, 2 * 0.25 * left.detach() / x.numel())
