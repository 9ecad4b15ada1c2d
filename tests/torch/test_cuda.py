"""CUDA tensors, which stay on the card with `vulkan` and cross the host with Kompute. Run with `pytest -m cuda`."""

import copy
import gc
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import hostrt
import hostrt.torch as ht
from hostrt import vq
from hostrt.runtime.device import device_beside
from tests.gradients.test_functions import function
from tests.gradients.test_kernels import find
from tests.torch.strides import assert_strides_are_kept

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs PyTorch with CUDA")]

# Cycles for which a stream is held up, so that work which is not ordered after it would come first.
DELAY = 200_000_000


@pytest.fixture(scope="module")
def shared():
    device = device_beside(torch.device("cuda", 0))
    if device.cuda_ordinal is None:
        pytest.skip("the default device shares no memory with CUDA")
    return device


@pytest.fixture
def no_transfers(shared, monkeypatch):
    """Call it, and any later wait for the card, or copy through the host, fails."""

    def forbid():
        backend = shared.queue.guard.backend
        for name in ("download", "start_download", "wait"):
            monkeypatch.setattr(backend, name, lambda *_, name=name: pytest.fail(f"the host did a {name}"))
        torch.cuda.set_sync_debug_mode("error")

    yield forbid
    torch.cuda.set_sync_debug_mode("default")


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def same(actual, expected):
    torch.testing.assert_close(actual.cpu(), torch.as_tensor(expected).cpu(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2, 3, 5)], ids=str)
def test_a_tensor_goes_there_and_back(device, dtype, shape):
    source = (random(*shape).abs() * 9).to(dtype).cuda()
    same(torch.from_dlpack(device.tensor(source)), source)


def test_strides_signs_and_casts_are_honoured(device):
    source = random(2, 3, 4, 5).cuda()
    for each in (source[:, 1:, ::2], source.transpose(0, 3), torch.complex(source, source).conj().imag):
        np.testing.assert_array_equal(device.tensor(each).numpy(), each.resolve_neg().cpu())
    last = device.tensor(source.contiguous(memory_format=torch.channels_last))
    assert last.layout == "channels_last"
    same(torch.from_dlpack(last), source)
    same(torch.from_dlpack(device.tensor(source.requires_grad_(), "f16")), source.detach().half())
    (target := device.zeros((3, 2, 3, 4, 5)))[1].copy_from(source)
    same(torch.from_dlpack(target[1]), source.detach())


def test_what_no_tensor_can_hold_is_refused(device):
    for source in (torch.ones(2, dtype=torch.complex64), torch.eye(2).to_sparse()):
        with pytest.raises(hostrt.errors.ArgumentError, match="tensor: "):
            device.tensor(source.cuda())


def test_the_default_device_is_the_same_card(shared):
    assert shared.info.uuid.hex() == str(torch.cuda.get_device_properties(0).uuid).replace("-", "")


def test_a_view_and_its_tensor_see_each_other_in_the_order_of_the_calls(shared):
    tensor = shared.zeros((1, 1, 2, 2))
    view = torch.from_dlpack(tensor)
    assert view.data_ptr() == torch.from_dlpack(tensor).data_ptr()
    for turn in (1.0, 2.0):
        torch.cuda._sleep(DELAY)
        view.fill_(turn)
        assert hostrt.nn.max_pool2d(tensor, 2).item() == turn
        torch.cuda._sleep(DELAY)
        before = view.clone()
        tensor.copy_from(np.full(tensor.shape, -turn, np.float32))
        assert (before.unique().item(), view.unique().item()) == (turn, -turn)


def test_memory_is_reused_only_after_a_dropped_views_work(shared):
    view = torch.from_dlpack(shared.tensor(np.ones(12345, np.float32)))
    torch.cuda._sleep(DELAY)
    total = view.sum()
    del view
    created = shared.statistics()["buffers_created"]
    for _ in range(4):
        shared.zeros(12345).numpy()
    assert total.item() == 12345
    assert shared.statistics()["buffers_created"] <= created + 1
    assert not shared.queue.observers


def test_a_view_outlives_its_device(shared):
    with hostrt.Device("vulkan", shared.info.index) as other:
        view = torch.from_dlpack(other.tensor(np.arange(5, dtype=np.float32)))
    gc.collect()
    same(view.add_(1), torch.arange(1.0, 6))


def test_each_stream_orders_its_own_calls(shared):
    codes, streams, results = torch.arange(64.0).view(64, 1).cuda(), [torch.cuda.Stream() for _ in range(2)], []
    torch.cuda.synchronize()
    for turn in range(6):
        with torch.cuda.stream(streams[turn % 2]):
            torch.cuda._sleep(DELAY // 10 * (turn % 2))
            results.append(vq.assign(torch.full((999, 1), turn + 0.25, device="cuda"), codes).clone())
    torch.cuda.synchronize()
    assert [each.unique().item() for each in results] == list(range(6))


def test_the_vq_functions_give_cuda_tensors(device):
    def results(x, codes):
        indices = vq.assign(x, codes)
        statistics = vq.gather_statistics(x, indices, 40)
        state = vq.ema_update(x, indices, codes, statistics.counts, decay=0.9)
        blended = vq.apply_statistics(statistics, codes, cluster_size=statistics.counts, decay=0.9)
        book = vq.Codebook(8, 12)
        learned = book.update(x), book.update(x, mask=x[:, 0] > 0), book.decode(book.encode(x))
        return indices, vq.lookup(codes, indices), *vq.search(x, codes, 3), *statistics, *state, *blended, *learned

    given = random(500, 12), random(40, 12, seed=1)
    with device.as_default():
        on_card, on_host = results(*(each.cuda() for each in given)), results(*(each.numpy() for each in given))
        fits = [vq.KMeans(5, random_state=0).fit(each) for each in (given[0].cuda(), given[0].numpy())]
        np.testing.assert_array_equal(fits[0].predict(given[0].cuda()), fits[1].labels_)
    for actual, expected in zip(on_card, on_host, strict=True):
        assert actual.is_cuda
        same(actual, expected)
    np.testing.assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
def test_pooling_and_its_gradients(device, order):
    def outcome(module):
        x = random(2, 4, 9, 8).cuda().contiguous(memory_format=order).requires_grad_()
        pooled, indices = module.max_pool2d(x, 2, return_indices=True)
        result = module.avg_pool2d(module.max_unpool2d(pooled, indices, 2), 2)
        return result, indices, *torch.autograd.grad(result.square().sum(), x)

    with device.as_default():
        torch.testing.assert_close(outcome(ht), outcome(F))


def test_an_operator_of_your_own(shared, no_transfers):
    # The built-in kernels need no compiler, which a machine with a GPU may lack.
    unit_rows, source = ht.operator(hostrt.Registry.builtin().find("vq_unit_rows")), random(99, 7).cuda()
    no_transfers()
    result = unit_rows(source=source, lanes=2)
    torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result, F.normalize(source))


LAYERS = {
    "plain": lambda: ht.VectorQuantize(32, 8, grace_steps=1, dead_threshold=0.5),
    "heads": lambda: ht.VectorQuantize(32, 4, heads=2, normalize=True),
    "residual": lambda: ht.ResidualVQ(3, 16, 8),
    "shared": lambda: ht.ResidualVQ(3, 16, 8, shared=True),
    "cosine": lambda: ht.ResidualVQ(2, 16, 8, metric="cosine"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_learns_as_it_does_on_the_cpu(device, name):
    layers = {"cpu": (layer := LAYERS[name]()), "cuda": copy.deepcopy(layer).cuda()}
    with device.as_default():
        for turn in range(8):
            x, results = random(4, 50, 8, seed=turn), []
            for place, layer in layers.items():
                if turn == 5:
                    layer.codes.data[..., 0, :] = layer.codes[..., 1, :].flip(-1)
                results.append(layer.train(turn < 7)(x.to(place), (x[..., 0] < 1).to(place) if turn > 1 else None))
            torch.testing.assert_close(*results, check_device=False)
    torch.testing.assert_close(*(each.state_dict() for each in layers.values()), check_device=False)


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_makes_one_round_trip_and_no_wait(shared, name, no_transfers, monkeypatch):
    layer, x = LAYERS[name]().cuda(), random(200, 8).cuda().requires_grad_()
    for _ in range(3):
        layer(x)
    link, returns = shared.queue.guard.backend.cuda_link(), []
    hand_over = link.hand_over
    monkeypatch.setattr(link, "hand_over", lambda *a, **k: (returns.append(k["with_contents"]), hand_over(*a, **k)))
    no_transfers()
    layer(x).loss.backward()
    layer.eval()(x)
    assert returns == [False, True] * 2


def test_an_overflow_changes_nothing_and_is_raised_by_a_later_step(shared):
    layer, x = ht.VectorQuantize(4, 8).cuda(), random(200, 8).cuda()
    layer(x), layer(x)
    before = copy.deepcopy(layer.state_dict())
    layer(torch.full_like(x, 3e38))
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(hostrt.errors.ArgumentError, match="overflow"):
        layer(x)
    layer(x)
    assert layer.steps == 3


def test_a_loaded_state_is_checked_and_a_blank_one_starts_again(shared):
    layer, x = ht.VectorQuantize(4, 8).cuda(), random(200, 8).cuda()
    blank, first = copy.deepcopy(layer.state_dict()), layer(x)
    layer(x), layer(x)
    layer.load_state_dict(blank)
    same(layer(x).quantized, first.quantized)
    layer(x), layer.cluster_size.fill_(-1), layer.embed_sum.copy_(-layer.codes)
    with pytest.raises(hostrt.errors.ArgumentError, match="cluster_size must not be negative"):
        layer(x)


@pytest.mark.parametrize("how", ["compile", "checkpoint", "autocast"])
def test_other_ways_to_call_a_layer(shared, how):
    def called(layer, x):
        with torch.autocast("cuda", enabled=how == "autocast"):
            return checkpoint(layer, x, use_reentrant=False) if how == "checkpoint" else layer(x)

    plain, other, x = ht.VectorQuantize(8, 8).cuda(), ht.VectorQuantize(8, 8).cuda(), random(99, 8).cuda()
    call = torch.compile(called, fullgraph=True) if how == "compile" else called
    for turn in range(3):
        rows = (x + turn).requires_grad_()
        torch.testing.assert_close(*(torch.autograd.grad(each.loss, rows) for each in (call(other, rows), plain(rows))))
    torch.testing.assert_close(other.state_dict(), plain.state_dict())


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_the_capture_of_a_cuda_graph_is_refused(shared):
    x = random(9, 4).cuda()
    vq.assign(x, x)
    with pytest.raises(hostrt.Error, match="CUDA graph"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        vq.assign(x, x)
    same(vq.assign(x, x), torch.arange(9, dtype=torch.int32))


def test_the_compilers_cuda_graphs_leave_the_operators_out(shared):
    torch.compiler.reset()
    model = torch.nn.Sequential(torch.nn.Tanh(), ht.MaxPool1d(2), ht.VectorQuantize.from_codes(random(8, 4))).cuda()
    compiled = torch.compile(model.eval(), mode="reduce-overhead")
    with torch.no_grad():
        for seed in range(4):
            x = random(9, 8, seed=seed).cuda()
            torch.testing.assert_close(compiled(x), model(x))


def test_a_converted_layer_may_be_in_a_cuda_graph(shared):
    layer, x = ht.convert(torch.nn.MaxPool2d(2)), random(2, 3, 8, 8).cuda()
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = layer(x)
    x.neg_()
    graph.replay()
    same(result, F.max_pool2d(x, 2))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_converted_layers_result_can_be_viewed_as_before(shared, rank):
    assert_strides_are_kept(rank, "cuda")


def test_a_layer_from_the_meta_device_survives_casts_and_follows_its_options(shared, no_transfers):
    with torch.device("meta"):
        layer = ht.VectorQuantize(32, 8)
    layer.to_empty(device="cuda").reset_parameters()
    twin, x = ht.VectorQuantize(32, 8).cuda(), random(200, 8).cuda()
    for turn in range(6):
        if turn == 3:
            layer.codes.data, layer.embed_sum.data = layer.codes.bfloat16(), layer.embed_sum.bfloat16()
            layer.decay = twin.decay = 0.5
        torch.testing.assert_close(layer(x + turn), twin(x + turn), rtol=0, atol=0)
    no_transfers()
    assert all(each.untyped_storage().resizable() for each in (x, *layer(x), *layer.buffers()))


def test_a_failed_cuda_kernel_hangs_nothing(shared):
    program = f"""
import torch, hostrt
device, x = hostrt.Device("vulkan", {shared.info.index}), torch.ones(4, device="cuda")
wrong, view = torch.tensor([9], device="cuda"), torch.from_dlpack(device.tensor(x))
x[wrong - 9], torch.cuda.synchronize(), torch.cuda._sleep({10 * DELAY}), x[wrong]
try:
    device.tensor(x).numpy()
except hostrt.errors.DeviceError as error:
    print(error)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=True)
    assert "CUDA" in ended.stdout


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_derived_gradients(mode):
    smooth, blend = hostrt.torch.operator(find("smooth")), hostrt.torch.operator(function("blend"))

    def loss(x):
        return blend(smooth(source=2 * x, weights=x[:3], gain=2.0)[0].view(-1, 3), x[:3], 0.5).sin().sum()

    run = torch.compile(loss, mode=mode, fullgraph=True) if mode else loss
    for _ in range(3):  # a CUDA graph is recorded after a warm-up
        x = torch.rand(30, requires_grad=True)
        own = x.detach().cuda().requires_grad_()
        run(own).backward()
        loss(x).backward()
        torch.testing.assert_close(own.grad.cpu(), x.grad, rtol=1e-3, atol=1e-3)
