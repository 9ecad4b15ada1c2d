"""Ctrl-C, and a device that is lost."""

import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt.backends.vulkan import provider, stream
from hostrt.backends.vulkan.api import lib, vk
from hostrt.runtime import device as device_module
from tests.environments import run_script
from tests.runtime.support import PATIENCE_S, Driver, add, held_back, inner, mix, open_device, stalled, words

pytestmark = pytest.mark.contract


@pytest.fixture(autouse=True)
def _ctrl_c_raises():
    """A process that was started in the background ignores it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def press_ctrl_c_when_waiting(monkeypatch):
    timers = []

    def wait_for_fences(*arguments):
        if arguments[-1] and not timers:
            timers.append(threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)))
            timers[0].start()
        return lib.vkWaitForFences(*arguments)

    monkeypatch.setattr(stream, "lib", Driver(vkWaitForFences=wait_for_fences))


@pytest.mark.parametrize("staged", [False, True])
def test_ctrl_c_ends_a_wait_and_the_work_still_finishes(backend, staged, monkeypatch):
    with open_device(backend, staged) as device:
        result = mix(device.tensor(words(8)))
        with stalled(device):
            result = mix(result)
            for wait in (device.wait, result.numpy):
                press_ctrl_c_when_waiting(monkeypatch)
                with pytest.raises(KeyboardInterrupt):
                    wait()
        assert_array_equal(result, mix(mix(words(8))))


def test_an_interrupted_profile_does_not_spoil_the_next(vulkan, monkeypatch):
    tensor = vulkan.tensor(words(8))
    add(tensor, 1)
    with stalled(vulkan):
        press_ctrl_c_when_waiting(monkeypatch)
        with pytest.raises(KeyboardInterrupt), vulkan.profile():
            add(tensor, 1)
    with vulkan.profile() as profile:
        mix(tensor)
    assert [event.kernel.name for event in profile.events] == ["mix"]


@pytest.mark.parametrize("block", ["profile", "capture"])
def test_ctrl_c_at_any_point_of_a_block_leaves_it_closed(fresh, block):
    tensor = fresh.tensor(words(8))
    add(tensor, 1)
    for point in itertools.count():
        try:
            interrupt_at(point)
            with getattr(fresh, block)():
                add(tensor, 1)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        with fresh.profile() as profile:
            mix(tensor).numpy()
        assert "mix" in [event.kernel.name for event in profile.events]
    assert point > 20


def interrupt_at(point):
    """Raise KeyboardInterrupt where Python may: as a function starts, or as a call into C returns."""
    points = itertools.count()

    def hook(frame, event, _):
        is_ours = frame.f_globals["__name__"].startswith("hostrt.")
        is_swallowed = frame.f_code.co_name in ("__del__", "<genexpr>")  # by Python, as it finalizes them
        if event in ("call", "c_return") and is_ours and not is_swallowed and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(hook)


def test_ctrl_c_at_any_point_loses_no_earlier_work(each_path):
    total, source = each_path.zeros(8, "u32"), each_path.tensor(words(8))
    with each_path.capture() as graph:
        replayed = mix(source)

    def turn():
        source.copy_from(words(8))
        mix(mix(source))
        hostrt.nn.lp_pool1d(source.view((1, 8), "f32"), 2, 2)  # a plan of several steps
        graph.replay()
        mix(replayed).numpy()

    turn()
    with ThreadPoolExecutor(1) as other:
        for point in itertools.count():
            add(total, 1)
            try:
                interrupt_at(point)
                turn()
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            add(total, 1)
            assert other.submit(total.numpy).result(PATIENCE_S)[0] == 2 * point + 2
    assert point > 100
    assert_array_equal(mix(replayed), mix(mix(words(8))))


def test_after_ctrl_c_at_any_point_of_a_wait_the_next_still_waits(fresh):
    tensor, stream_ = fresh.zeros(8, "u32"), inner(fresh)._stream
    for point in itertools.count():
        with held_back(fresh):
            add(tensor, 1)
            try:
                interrupt_at(point)
                fresh.wait()
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.setprofile(None)
            fresh.wait()
        assert stream_.completed == stream_.clock
        assert len(stream_._spare) == len(stream_._batches)
    assert point > 20


def test_ctrl_c_while_objects_are_made_leaves_none_to_outlive_the_device(backend):
    run_script(f"""
        import sys, hostrt

        def interrupt_after(name):
            def hook(frame, event, _):
                is_provider = frame.f_globals["__name__"].endswith(".provider")
                if event == "return" and frame.f_code.co_name == name and is_provider:
                    raise KeyboardInterrupt
            sys.setprofile(hook)

        for name in ("slab", "compile", "begin"):
            try:
                with hostrt.Device({backend!r}) as device:
                    interrupt_after(name)
                    device.zeros(8)
                sys.exit(f"{{name}} was not reached")
            except KeyboardInterrupt:
                pass
    """)


@pytest.mark.parametrize(
    ("function", "result"),
    [
        ("vkWaitForFences", vk.VK_ERROR_DEVICE_LOST),
        ("vkQueueSubmit", vk.VK_ERROR_DEVICE_LOST),
        # The batch is dropped, so nothing after it could be trusted.
        ("vkQueueSubmit", vk.VK_ERROR_OUT_OF_DEVICE_MEMORY),
        ("vkEndCommandBuffer", vk.VK_ERROR_OUT_OF_HOST_MEMORY),
    ],
)
def test_a_lost_device_is_reported_from_then_on(vulkan, monkeypatch, function, result):
    tensor = vulkan.zeros(8, "u32")
    with vulkan.capture() as graph:
        add(tensor, 1)
    vulkan.wait()
    with monkeypatch.context() as patch:
        for module in (stream, provider):
            patch.setattr(module, "lib", Driver(**{function: lambda *_: result, "vkGetFenceStatus": lambda *_: 1}))
        with pytest.raises(hostrt.DeviceLostError, match=r"the device was lost while .* Open a new Device"):
            mix(tensor).numpy()
    for use in (tensor.numpy, vulkan.wait, graph.replay, lambda: add(tensor, 1)):
        with pytest.raises(hostrt.DeviceLostError):
            use()


def test_a_loss_in_the_background_reaches_the_next_caller(vulkan, monkeypatch):
    tensor, failed = vulkan.tensor(words(8)), threading.Event()
    monkeypatch.setattr(stream, "lib", Driver(vkQueueSubmit=lambda *_: failed.set() or vk.VK_ERROR_DEVICE_LOST))
    with held_back(vulkan):
        add(tensor, 1)
    assert failed.wait(PATIENCE_S)
    with pytest.raises(hostrt.DeviceLostError, match="submitting work"):
        tensor.numpy()


def test_a_lost_default_device_is_replaced(backend, monkeypatch):
    monkeypatch.setattr(device_module, "_defaults", {})
    monkeypatch.setenv("HOSTRT_BACKEND", backend)
    image, lost = np.ones((1, 1, 2, 2), np.float32), hostrt.default_device()
    with monkeypatch.context() as patch:
        patch.setattr(stream, "lib", Driver(vkQueueSubmit=lambda *_: vk.VK_ERROR_DEVICE_LOST))
        with pytest.raises(hostrt.DeviceLostError):
            hostrt.nn.max_pool2d(image, 2)
    with pytest.raises(hostrt.DeviceLostError):
        lost.zeros(1).numpy()
    assert hostrt.nn.max_pool2d(image, 2) == 1
