"""Threads, closing, forking and leaving: each ends in a result or an error, and never in a crash."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt.backends.vulkan import stream
from hostrt.backends.vulkan.api import lib
from tests.environments import run_python, run_script, validation
from tests.runtime.support import PATIENCE_S, Driver, add, inner, mix, open_device, words
from tests.runtime.workload import random_program

pytestmark = pytest.mark.contract


@pytest.fixture
def _restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("_restless_threads")
def test_threads_share_a_device(each_path):
    total = each_path.zeros(8, "u32")

    def work(seed):
        for _ in range(100):
            add(total, 1)
        random_program(each_path, seed, steps=80)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert total.numpy().tolist() == [400] * 8


@pytest.mark.usefixtures("_restless_threads")
def test_closing_under_busy_threads_stops_them_with_an_error(fresh):
    started = threading.Barrier(4, timeout=PATIENCE_S)

    def work():
        tensor = fresh.tensor(words(1000))
        mix(tensor).numpy()
        started.wait()
        while True:
            mix(tensor).numpy()

    with ThreadPoolExecutor(3) as threads:
        busy = [threads.submit(work) for _ in range(3)]
        started.wait()
        fresh.close()
    assert [str(each.exception()) for each in busy] == ["the device is closed"] * 3


def test_every_use_after_close_is_an_error(fresh):
    tensor = fresh.tensor(words(8))
    with fresh.capture() as graph:
        add(tensor, 1)
    array = tensor.numpy()
    add(tensor, 1)
    fresh.close()
    fresh.close()
    for use in (
        tensor.numpy,
        graph.replay,
        fresh.wait,
        fresh.statistics,
        fresh.capture().__enter__,
        fresh.profile().__enter__,
        lambda: fresh.empty(1),
        lambda: fresh.tensor(array),
        lambda: tensor.copy_from(array),
        lambda: add(tensor, 1),
    ):
        with pytest.raises(hostrt.DeviceError, match="the device is closed"):
            use()
    assert tensor.shape == (8,)
    assert_array_equal(array, words(8) + 1)


def flushers():
    return {thread for thread in threading.enumerate() if thread.name == "hostrt-flush"}


def test_a_device_lives_as_long_as_its_tensors_and_no_longer(backend):
    before = flushers()
    tensor = open_device(backend).tensor(words(8))
    link, threads = tensor.device.queue.guard, flushers() - before
    gc.collect()
    assert_array_equal(mix(tensor), mix(words(8)))
    del tensor
    assert link.refusal == "the device is closed"
    for thread in threads:
        thread.join(PATIENCE_S)
    assert flushers() <= before


def test_a_close_from_inside_a_call_frees_nothing_under_it(monkeypatch):
    """As a signal handler does during a wait, or a finalizer during a flush."""
    before, events = flushers(), []
    device = open_device("vulkan")
    (flusher,) = flushers() - before

    def wait_for_fences(*arguments):
        device.close()
        assert not events
        return lib.vkWaitForFences(*arguments)

    monkeypatch.setattr(stream.Stream, "poll", lambda self: None)
    result = mix(device.tensor(words(8)))
    close = inner(device).close
    monkeypatch.setattr(inner(device), "close", lambda: events.append("freed") or close())
    monkeypatch.setattr(stream, "lib", Driver(vkWaitForFences=wait_for_fences))
    assert_array_equal(result, mix(words(8)))
    flusher.join(PATIENCE_S)
    assert events == ["freed"]
    with pytest.raises(hostrt.DeviceError, match="closed"):
        result.numpy()


def test_a_forked_child_gets_errors_and_leaves_the_parent_whole(backend):
    output = run_script(
        """
        import gc, os, signal, sys, threading, hostrt
        from tests.runtime.support import PATIENCE_S, add, open_device, words

        device = open_device(None)
        tensor = device.tensor(words(8))
        with device.capture() as graph:
            add(tensor, 1)
        holding, forked = threading.Event(), threading.Event()

        def hold_the_locks():
            with device.queue.guard.lock, hostrt.runtime.device._defaults_lock:
                holding.set()
                forked.wait()

        threading.Thread(target=hold_the_locks).start()
        holding.wait()
        if os.fork() == 0:
            signal.alarm(PATIENCE_S)
            for use in (tensor.numpy, graph.replay, device.wait, hostrt.Device, hostrt.default_device):
                try:
                    use()
                except hostrt.DeviceError as error:
                    print(error)
            device.close()
            del device, tensor, graph, use
            gc.collect()
            sys.exit()
        forked.set()
        assert os.wait()[1] == 0
        graph.replay()
        assert (tensor.numpy() == words(8) + 2).all()
        """,
        {"HOSTRT_BACKEND": backend},
    )
    assert output.count("forked from one that opened a Device: start it with the 'spawn' method") == 5


EXIT = """
import atexit, gc, itertools, sys, threading
import hostrt
from tests.runtime.support import add, mix, open_device, words

def owners():
    device = open_device(sys.argv[1])
    tensor = device.tensor(words(8))
    with device.capture() as graph:
        add(tensor, 1)
    graph.replay()
    add(tensor, 1)
    return {"device": device, "tensor": tensor.view((2, 4)), "graph": graph}

for order in itertools.permutations(["device", "tensor", "graph"]):
    held = owners()
    if order[0] == "tensor":
        held["device"].close()
    for name in order:
        del held[name]
cycle = owners()
cycle["itself"] = cycle
del cycle
gc.collect()

class Late:
    def __del__(self, closed=hostrt.DeviceError):
        try:
            self.held["tensor"].numpy()
        except closed:
            pass

def keep_busy(tensor):
    try:
        while True:
            mix(tensor).numpy()
    except hostrt.DeviceError:
        pass

late, large = Late(), words(2**21)
late.held = owners() | {"cycle": late}
threading.Thread(target=keep_busy, args=[owners()["tensor"]], daemon=True).start()
atexit.register(lambda: print((late.held["device"].tensor(large).numpy() == large).all()))
"""


def test_exit_handlers_can_use_a_device_whenever_they_were_registered(backend):
    code = f"""
        import atexit
        atexit.register(lambda: print(state.numpy().tolist()))
        import hostrt
        atexit.register(lambda: state.copy_from(state.numpy() + 1))
        state = hostrt.Device({backend!r}).tensor([1, 2], "f32")
    """
    assert run_script(code) == "[2.0, 3.0]\n"


def test_exit_is_clean_in_any_order_of_collection(backend, tmp_path):
    # The layer reports any object that is leaked, or freed while in use.
    result = run_python("-c", EXIT, backend, env=validation(tmp_path), timeout=4 * PATIENCE_S)
    assert (result.returncode, result.stdout, result.stderr) == (0, "True\n", "")
