"""Quantizing layers under capture, compilation, checkpointing and `torch.func`."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from hostrt.torch import VectorQuantize
from hostrt.torch.library import ops
from hostrt.torch.quantize import history
from tests.torch.layers import LAYERS, Tokenizer, started
from tests.torch.test_quantize import random
from tests.torch.test_transforms import CAPTURES

pytestmark = pytest.mark.usefixtures("one_dev")


@pytest.mark.parametrize("kind", ["all options", "residual"])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_tokenizer_reads_its_input(capture, kind):
    model, x = Tokenizer(started(kind)).eval(), random(2, 9, 4, seed=2)
    assert_close(CAPTURES[capture](model, random(2, 9, 4, seed=1))(x), model(x))


def test_other_sizes_than_the_examples():
    model, example, x = Tokenizer(started("shared")).eval(), random(2, 9, 4), random(3, 5, 4)
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length")}
    for captured in (
        torch.export.export(model, (example,), dynamic_shapes=(axes,)).module(),
        CAPTURES["trace"](model, example),
    ):
        assert_close(captured(x), model(x))
    torch.compiler.reset()
    assert_close(torch.compile(model, fullgraph=True, dynamic=True, backend="eager")(x), model(x))
    layer = started("plain").eval()
    assert_close(torch.jit.trace(layer, example)(x[0]), layer(x[0]))


def trains_as(call, kind, calls=2):
    """The gradients and the state after a step through `call` equal those of plain calls."""
    results = []
    for run in (call, lambda layer: layer):
        layer, x = started(kind), random(6, 5, 4, seed=3).requires_grad_()
        outputs = [run(layer)(x * (1 + turn)) for turn in range(calls)]
        sum(quantized.pow(3).sum() + loss for quantized, _, loss in outputs).backward()
        results.append(([each.grad for each in (x, *layer.parameters())], dict(layer.state_dict())))
    assert_close(*results)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_updates_once(kind, reentrant):
    trains_as(lambda layer: lambda x: checkpoint(lambda x: tuple(layer(x)), x, use_reentrant=reentrant), kind)


@pytest.mark.parametrize("kind", ["all options", "residual"])
def test_compiled_training(kind):
    torch.compiler.reset()
    trains_as(lambda layer: torch.compile(layer, fullgraph=True, backend="aot_eager"), kind)


def test_a_checkpoint_of_a_compiled_layer():
    def call(layer):
        return lambda x: checkpoint(torch.compile(layer, backend="aot_eager"), x, use_reentrant=False)

    torch.compiler.reset()
    trains_as(call, "plain")


def test_a_checkpoint_is_told_from_calls_like_it():
    def gradient(call):
        layer, rows = started("plain"), F.one_hot(torch.arange(4096) % 4).float()
        x, other = rows.clone().requires_grad_(), rows.roll(1, 0).requires_grad_()
        losses = [call(lambda each: layer(each).loss, each) for each in (x, other)]
        with torch.no_grad():
            layer(x)
        return torch.autograd.grad(losses[0], x)

    expected = gradient(lambda function, x: function(x))
    assert_close(gradient(lambda *call: checkpoint(*call, use_reentrant=False)), expected, rtol=0, atol=0)


class Twice(torch.autograd.Function):
    """Its backward reads a saved tensor, which is what makes a non-reentrant checkpoint run again."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(torch.full_like(x, 2))
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]


def gradient_of_equal_calls(pattern, reentrant, used=slice(None), layer=None):
    """Each letter is a way to make the call. With `reentrant` None, there are no checkpoints."""
    layer, x = layer or started("plain"), (random(40, 4, seed=3) + 2).requires_grad_()
    layer.decay = 0.1

    def kept(function, reentrant=reentrant):
        return function if reentrant is None else partial(checkpoint, function, use_reentrant=reentrant)

    def plain(x):
        return layer(x).loss

    ways = {
        "p": plain,
        "c": kept(plain),
        "n": kept(kept(plain)),
        "m": kept(kept(plain, None if reentrant is None else not reentrant)),
        "f": kept(lambda x: plain(Twice.apply(x) / 2)),
        "e": kept(lambda x: Twice.apply(plain(x))),
        "2": kept(lambda x: plain(x) + plain(x)),
        "C": lambda x: torch.compile(layer, backend="aot_eager")(x).loss,
        "o": lambda x: plain(x + 1),
        "i": lambda x: torch.inference_mode()(plain)(x).item(),
    }
    sum([3**at * ways[each](x) for at, each in enumerate(pattern)][used]).backward()
    return x.grad


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("pattern", ["cp", "pc", "cpc", "ccp", "np", "nnp", "pnc", "ffp", "fC", "ep", "Ce", "cip"])
def test_equal_calls_in_and_outside_checkpoints(pattern, reentrant):
    assert_close(gradient_of_equal_calls(pattern, reentrant), gradient_of_equal_calls(pattern, None))


@pytest.mark.parametrize(("pattern", "reentrant"), [("ff", True), ("cc", True), ("cc", False), ("mp", True)])
def test_an_equal_call_that_the_backward_pass_leaves_out(pattern, reentrant):
    assert_close(*(gradient_of_equal_calls(pattern, each, slice(1)) for each in (reentrant, None)))


def test_a_checkpoint_that_ends_in_a_function_before_an_equal_compiled_call():
    with pytest.raises(NotImplementedError, match="rows that several calls with different codes had"):
        gradient_of_equal_calls("eC", False)
    assert_close(gradient_of_equal_calls("eC", True), gradient_of_equal_calls("eC", None))


@pytest.mark.parametrize("pattern", ["eC", "2"])
def test_equal_calls_need_no_telling_apart_if_their_codes_are_equal(pattern):
    layer = VectorQuantize(8, 4, learnable=True, dead_threshold=0)
    layer(random(100, 4))
    assert_close(*(gradient_of_equal_calls(pattern, each, layer=layer) for each in (False, None)))


@pytest.mark.parametrize(("pattern", "reentrant"), [("cpp", False), ("copp", False), ("foff", True), ("2o", False)])
def test_an_equal_call_never_stands_in_for_one_that_is_forgotten(monkeypatch, pattern, reentrant):
    monkeypatch.setattr(history, "MAX_CALLS", 2)
    with pytest.raises(NotImplementedError, match="only of its last 2 calls"):
        gradient_of_equal_calls(pattern, reentrant, slice(1))


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("pattern", ["c", "f", "e", "n"])
def test_training_on_one_batch_outlasts_the_history(monkeypatch, pattern, reentrant):
    monkeypatch.setattr(history, "MAX_CALLS", 2)
    ours, plain = started("plain"), started("plain")
    for _ in range(4):
        expected = gradient_of_equal_calls(pattern, None, layer=plain)
        assert_close(gradient_of_equal_calls(pattern, reentrant, layer=ours), expected)


def test_an_equal_compiled_call_after_a_checkpoint():
    def gradient(call):
        layer, x = started("plain"), (random(40, 4, seed=3) + 2).requires_grad_()
        compiled = torch.compile(layer, backend="aot_eager")
        (call(lambda x: compiled(x).loss.sin(), x) + compiled(x).loss).backward()
        return x.grad

    torch.compiler.reset()
    assert_close(gradient(partial(checkpoint, use_reentrant=False)), gradient(lambda f, x: f(x)), rtol=0, atol=0)


def test_equal_calls_in_one_checkpoint_are_refused():
    layer, x = started("plain"), random(9, 4).requires_grad_()
    with pytest.raises(NotImplementedError, match="twice on the same rows"):
        checkpoint(lambda x: layer(x).loss + layer(x).loss, x, use_reentrant=False).backward()


def test_a_hook_may_quantize_a_gradient():
    layer, x, gradient = started("plain"), random(9, 4).requires_grad_(), random(9, 4, seed=5)
    x.register_hook(lambda each: layer(each).quantized)
    x.backward(gradient)
    assert_close((x.grad, int(layer.steps)), (started("plain")(gradient).quantized, 2))


def test_a_call_that_cannot_be_repeated_is_refused():
    layer, x = started("plain"), random(9, 4).requires_grad_()
    result = checkpoint(lambda x: layer(x + torch.rand(4)).loss, x, use_reentrant=False, preserve_rng_state=False)
    with pytest.raises(NotImplementedError, match="outside activation checkpointing"):
        result.backward()


@pytest.mark.parametrize("kind", LAYERS)
def test_func_transforms(kind):
    layer, x = started(kind).eval(), random(3, 5, 4)
    assert_close(func.vmap(lambda x: layer(x)[:2])(x), layer(x)[:2])
    assert_close(func.vmap(layer.decode)(layer(x).indices), layer(x).quantized)
    expected = torch.autograd.functional.jacobian(lambda x: layer(x)[::2], x)
    for transform in (func.jacrev, func.jacfwd):
        assert_close(transform(lambda x: layer(x)[::2])(x), expected)
    with pytest.raises(NotImplementedError, match="call eval"):
        func.vmap(layer.train(), randomness="same")(x)


def test_an_ensemble_under_vmap():
    layers, x = [VectorQuantize.from_codes(random(8, 4, seed=seed)).eval() for seed in range(2)], random(9, 4)
    found = func.vmap(lambda state: func.functional_call(layers[0], state, x).indices)(
        func.stack_module_state(layers)[1]
    )
    assert_close(found, torch.stack([each(x).indices for each in layers]))


def test_opcheck():
    layer, rows, depths = started("residual"), random(6, 1, 4), torch.arange(6)[:, None] % 4
    state = list(layer.state_dict().values())
    for operator, arguments in (
        (ops.vq_search, (rows, depths, layer.codes, 3, "l2")),
        (ops.vq_step, (rows, depths, *state, 3, layer.rule(), None)),
        (ops.vq_checked_indices, (depths.int(), 8, "layer")),
    ):
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}
