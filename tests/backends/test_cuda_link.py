"""The ordering of shared buffers, with slow threads in place of CUDA's streams. tests/torch/test_cuda.py has a card."""

import copy
import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import hostrt
import hostrt.torch
from hostrt.backends.vulkan import backend as vulkan_backend
from hostrt.backends.vulkan import cuda_link as link
from hostrt.backends.vulkan.api import ffi, lib, struct
from hostrt.runtime import cuda
from hostrt.runtime.cuda_views import cuda_view
from hostrt.torch.quantize import learning


class Streams:
    """A `driver.Context` whose semaphores are the Vulkan device's own, and whose addresses are the host's."""

    is_broken = is_recording = False
    delay_s = 0.02

    def __init__(self):
        self._threads = {number: ThreadPoolExecutor(1) for number in (1, 2)}

    def queue(self, stream, function, *arguments):
        def slowly():
            time.sleep(self.delay_s)
            return self.is_broken or function(*arguments)

        return self._threads[stream].submit(slowly)

    def copy(self, pieces, stream, pads):
        for target, source, nbytes in pieces:
            self.queue(stream, ctypes.memmove, target, source, nbytes)
            self.queue(stream, ctypes.memset, target + nbytes, 0, -nbytes % 4 * pads)

    def is_capturing(self, stream):
        return self.is_recording

    def has_failed(self):
        return self.is_broken

    def finish(self):
        for thread in self._threads.values():
            thread.submit(id, 0).result()
        return not self.is_broken


class Timeline:
    def __init__(self, streams, exported):
        self._streams, (self._device, self._handle) = streams, exported

    def wait(self, value, stream):
        handles, values = ffi.new("VkSemaphore[]", [self._handle]), ffi.new("uint64_t[]", [value])
        request = struct("VkSemaphoreWaitInfo", semaphoreCount=1, pSemaphores=handles, pValues=values)
        self._streams.queue(stream, lambda *_: lib.vkWaitSemaphores(self._device, request, 10**10), handles, values)

    def signal(self, value, stream):
        request = struct("VkSemaphoreSignalInfo", semaphore=self._handle, value=value)
        self._streams.queue(stream, lib.vkSignalSemaphore, self._device, request)

    def destroy(self):
        pass


@pytest.fixture
def streams():
    return Streams()


@pytest.fixture
def linked(streams, monkeypatch):
    create = link.create
    monkeypatch.setattr(
        link, "create", lambda *given, pNext: (setattr(pNext, "pNext", ffi.NULL), create(*given, pNext=pNext))[1]
    )
    monkeypatch.setattr(link, "_exported", lambda device, _, request: (device, request.semaphore))
    monkeypatch.setattr(link, "Context", lambda _: streams)
    monkeypatch.setattr(link, "Timeline", Timeline)
    monkeypatch.setattr(
        link.CudaLink, "mapping", lambda _, buffer: SimpleNamespace(address=buffer.slab.host.ctypes.data)
    )
    with hostrt.Device("vulkan") as device:
        if device.info.kind != "software":
            pytest.skip("the stand-in needs memory that the host can reach")
        monkeypatch.setattr(vulkan_backend, "card_uuids", lambda: (device.info.uuid,))
        with monkeypatch.context() as patches:
            patches.setattr(device.queue.guard.backend._provider, "exports_slabs", True)
            assert device.cuda_ordinal == 0
        yield device


def view_of(tensor, stream=1):
    return cuda_view(tensor.device.queue, tensor.storage, tensor, stream)


def test_both_sides_see_each_others_work_in_the_order_of_the_calls(linked, streams):
    tensor, seen = linked.zeros((2, 1, 2, 2)), []
    views = {1: view_of(tensor), 2: view_of(tensor[1], 2)}
    for turn, stream in enumerate((1, 2, 2, 1), 1):
        streams.queue(stream, views[stream].fill, turn)
        pooled = hostrt.nn.max_pool2d(tensor, 2)
        seen.append(streams.queue(stream, np.ndarray.max, views[stream]))
        tensor.copy_from(np.full(tensor.shape, -turn, np.float32) if turn % 2 else linked.zeros(tensor.shape))
        seen.append(streams.queue(3 - stream, np.ndarray.max, views[3 - stream]))
        assert pooled.numpy()[1].item() == turn
        seen[-1].result()  # nothing else keeps the next turn's stream behind this one
    assert [each.result() for each in seen] == [1, -1, 2, 0, 3, -3, 4, 0]


def test_a_view_has_its_tensors_layout(linked, streams):
    array = np.arange(24, dtype=np.float16).reshape(2, 3, 4)
    view = view_of(linked.tensor(array, layout="channels_last"))
    np.testing.assert_array_equal(streams.queue(1, view.copy).result(), array)


def test_memory_is_reused_only_after_the_work_on_a_dropped_view(linked, streams):
    view, seen = view_of(linked.tensor(np.ones(999, np.float32))), np.zeros(999, np.float32)
    streams.copy([(seen.ctypes.data, view.ctypes.data, seen.nbytes)], 1, pads=False)
    del view
    for _ in range(4):
        linked.zeros(999).numpy()
    streams.finish()
    assert seen.sum() == 999
    assert linked.statistics()["buffers_created"] == 2
    assert not linked.queue.observers


@pytest.fixture
def pretend_cuda(linked, streams, monkeypatch):
    """Call it, and CPU tensors pass for CUDA tensors. Gives a list that gains "in" or "out" at each crossing."""
    crossings, transfer, streams.delay_s = [], cuda._copy, 0

    def copied(*given, inward):
        crossings.append("in" if inward else "out")
        transfer(*given, inward=inward)
        streams.finish()

    def pretend():
        for module in (cuda, learning):
            monkeypatch.setattr(module, "shares", lambda *_: True)
        monkeypatch.setattr(cuda, "_copy", copied)
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 1, raising=False)
        monkeypatch.setattr(torch.cuda, "current_stream", id)
        monkeypatch.setattr(torch.cuda, "Event", lambda: SimpleNamespace(record=id, query=lambda: True))
        return crossings

    with linked.as_default():
        yield pretend


@pytest.mark.parametrize("options", [{}, {"shared": True}, {"metric": "cosine"}])
def test_a_replayed_step_is_the_step_that_crosses_the_host(linked, pretend_cuda, monkeypatch, options):
    torch.manual_seed(0)
    batches, layer, replays = torch.randn(9, 200, 8), hostrt.torch.ResidualVQ(2, 16, 8, seed=0, **options), []

    def train(layer):
        for turn, x in enumerate(batches):
            layer.codes.data[:, 0] *= -1 if turn == 5 else 1
            yield layer.train(turn < 7)(x, x[:, 0] < 1), copy.deepcopy(layer.state_dict())

    expected, replay = list(train(copy.deepcopy(layer))), linked.queue.runner.replay
    crossings = pretend_cuda()
    monkeypatch.setattr(linked.queue.runner, "replay", lambda recording: replays.append(replay(recording)))
    torch.testing.assert_close(list(train(layer)), expected, rtol=0, atol=0)
    assert crossings == ["in", "out"] * 8  # the first step starts the codes from arrays
    assert len(replays) >= 4


def test_a_queued_steps_overflow_is_raised_by_the_next(pretend_cuda):
    layer, x = hostrt.torch.VectorQuantize(4, 8), torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    pretend_cuda()
    layer(x), layer(x)
    before = copy.deepcopy(layer.state_dict())
    layer(torch.full_like(x, 3e38))
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(hostrt.ArgumentError, match="overflow"):
        layer(x)
    layer(x)
    assert layer.steps == 3


def test_a_codebook_gives_cuda_tensors_and_keeps_its_state(pretend_cuda):
    def results(x):
        book = hostrt.vq.Codebook(4, 8)
        return book.update(x), book.update(x, mask=x[:, 0] > 0), book.decode(book.encode(x)), book.codes

    x = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    expected, crossings = results(x.numpy()), pretend_cuda()
    actual = results(x)
    assert [type(each) for each in actual] == [torch.Tensor] * 3 + [np.ndarray]
    assert all(map(np.array_equal, actual, expected))
    assert crossings == ["in", "out"] * 4


def test_an_operator_crosses_once_and_writes_cuda_tensors_back(pretend_cuda):
    @hostrt.operator
    def add(*terms: hostrt.Tensor, total=None):
        result = hostrt.ops.add(*terms)
        if total is not None:
            total.copy_from(total + result)
        return {"sum": result}

    x, total, crossings = torch.arange(3.0), torch.zeros(3), pretend_cuda()
    for options in ({}, {"total": total}) * 3:
        assert add(x, x, **options)["sum"].tolist() == [0, 2, 4]
    assert total.tolist() == [0, 6, 12]
    assert crossings == ["in", "out"] * 6


def test_nothing_is_queued_into_a_cuda_graph(linked, streams):
    tensor = linked.zeros(3)
    view, streams.is_recording = view_of(tensor), True
    with pytest.raises(hostrt.Error, match="CUDA graph"):
        tensor.numpy()
    streams.is_recording = False
    streams.queue(1, view.fill, 5)
    assert tensor.numpy().tolist() == [5] * 3


def test_a_failed_stream_is_a_lost_device_and_no_hang(linked, streams):
    tensor = linked.zeros(3)
    view, streams.is_broken = view_of(tensor), True
    with pytest.raises(hostrt.errors.DeviceLostError, match="a CUDA kernel failed"):
        tensor.numpy()
    del view


def test_without_sharing_dlpack_gives_a_copy_on_the_host(dev):
    if dev.cuda_ordinal is not None:
        pytest.skip("this device shares its memory")
    tensor = dev.tensor(array := np.arange(6).reshape(2, 3))
    np.testing.assert_array_equal(np.from_dlpack(tensor[1]), array[1])
    with pytest.raises(BufferError, match="needs a copy"):
        tensor.__dlpack__(copy=False)
    with pytest.raises(BufferError, match=r"to device \(2, 0\)"):
        tensor.__dlpack__(dl_device=(2, 0))


def test_dlpack_gives_a_versioned_capsule_to_one_who_asks(dev):
    tensor = dev.tensor(np.float32([1, 2]))
    copied = np.from_dlpack(tensor, device="cpu", copy=True)
    copied += 1
    assert (copied.tolist(), tensor.tolist()) == ([2, 3], [1, 2])
    for version, name in [(None, '"dltensor"'), ((0, 8), '"dltensor"'), ((1, 0), '"dltensor_versioned"')]:
        capsule = tensor.astype("bf16").__dlpack__(max_version=version, dl_device=(1, 0))
        assert name in repr(capsule)
        assert torch.equal(torch.from_dlpack(capsule), torch.tensor([1, 2], dtype=torch.bfloat16))
