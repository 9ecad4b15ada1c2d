"""That the Kompute backend is made of Kompute's objects, and what is left of it without the extension."""

import types

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn
from hostrt.backends.kompute import extension
from hostrt.backends.kompute import unextended as unextended_module
from tests.environments import run_python
from tests.runtime.support import KERNELS, add, counting, held_back, inner, mix, open_device, words
from tests.runtime.workload import operators, random_program


def test_buffers_pipelines_and_commands_are_kp_objects():
    kp = extension.import_kp()
    with open_device("kompute") as device, held_back(device):
        tensor = mix(device.tensor(words(8)))
        stream = inner(device)._stream
        memory, sequence = tensor.storage.buffer.block.tensor, stream.open.commands._sequence
        assert (type(memory), memory.tensor_type()) == (kp.Tensor, kp.TensorTypes.storage)
        assert (type(sequence), sequence.is_recording()) == (kp.Sequence, True)
        assert type(stream.open.recorder._pipeline.destroy.__self__) is kp.Algorithm


def test_dependent_dispatches_share_a_submission(fresh):
    tensor, expected = fresh.tensor(words(8)), words(8)
    fresh.wait()
    with held_back(fresh), counting(fresh) as growth:
        for term in range(20):
            tensor, expected = mix(tensor, term), mix(expected, term)
        fresh.wait()
    assert (growth["submissions"], growth["barriers"]) == (1, 19)
    assert_array_equal(tensor, expected)


def test_new_tensors_and_sizes_compile_no_pipeline(fresh):
    kept = [nn.max_pool1d(fresh.tensor(np.ones((1, 1, 64 + 4 * size), "float32")), 2) for size in range(20)]
    assert kept[-1].numpy().sum() == 70
    assert fresh.statistics()["pipelines_created"] <= 2


def test_a_changed_source_is_another_module(monkeypatch, tmp_path):
    name = extension.module_name.__wrapped__
    original, source = name(), extension.SOURCE.read_bytes()
    monkeypatch.setattr(extension, "SOURCE", tmp_path / "extension.cpp")
    extension.SOURCE.write_bytes(source.replace(b"\n", b"\r\n"))
    assert name() == original
    extension.SOURCE.write_bytes(source + b"// newer\n")
    assert name() != original


def test_without_the_extension_the_default_is_vulkan(unextended, monkeypatch, recwarn):
    monkeypatch.delenv("HOSTRT_BACKEND", raising=False)
    assert (unextended.backend, hostrt.Device().backend, len(recwarn)) == ("kompute", "vulkan", 0)


def test_without_the_extension_there_is_one_warning():
    code = """if True:
        import hostrt
        hostrt.backends.kompute.extension.module_name = lambda: "hostrt_kp_stale"
        hostrt.Device("kompute").zeros(1).numpy()
        hostrt.default_device()
    """
    result = run_python("-c", code, env={"HOSTRT_BACKEND": "kompute"})
    assert (result.returncode, result.stderr.count("Warning"), "`hostrt setup kompute`" in result.stderr) == (
        0,
        1,
        True,
    )


def test_without_the_extension_programs_still_run(unextended):
    random_program(unextended, 0, steps=40)
    operators(unextended)
    empty = unextended.tensor(np.empty(0))
    with unextended.profile() as profile:
        add(unextended.tensor(words(8)), 1)
    assert ([event.kernel.name for event in profile.events], empty.numpy().size) == (["add"], 0)
    with pytest.warns(UserWarning, match="setup"), open_device("kompute", checked=True) as checked:
        assert_array_equal(mix(checked.tensor(words(8))), mix(words(8)))


def test_without_the_extension_a_kernel_that_needs_a_feature_is_refused(unextended):
    for kernel in ("square_longs", hostrt.compile(KERNELS).find("square_longs")):
        with pytest.raises(hostrt.DeviceError, match=r"square_longs.*it needs the SPIR-V capability Int64"):
            unextended.dispatch(kernel, 1, longs=unextended.empty(1, "i64"), factor=0)


def test_without_the_extension_kp_is_not_let_run_out_of_memory(unextended):
    adapter = inner(unextended)._adapter
    adapter.memory.memoryHeaps[adapter.device_heap].size = 2**27
    with pytest.raises(hostrt.OutOfMemoryError, match="also keeps a host copy"):
        unextended.empty(2**24)
    adapter.properties.limits.maxMemoryAllocationCount = 100
    with pytest.raises(hostrt.OutOfMemoryError, match="allows only 18 Kompute tensors"):
        _ = [unextended.empty(1) for _ in range(50)]


def test_a_miscompiled_kp_is_caught(unextended, monkeypatch):
    kp = extension.import_kp()

    class Manager(kp.Manager):
        def tensor_t(self, data):  # with an old pybind11, every element of an array is read as its first
            return super().tensor_t(np.full_like(data, data[0]))

    monkeypatch.setattr(unextended_module, "import_kp", lambda: types.SimpleNamespace(Manager=Manager))
    with pytest.warns(UserWarning, match="setup"), pytest.raises(hostrt.DeviceError, match="kp returns wrong data"):
        hostrt.Device("kompute")
