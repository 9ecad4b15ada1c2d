"""That the Kompute backend is made of Kompute's objects, and needs its extension."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hostrt
from hostrt import nn
from hostrt.backends.kompute import extension
from tests.runtime.support import counting, held_back, inner, mix, open_device, words


def test_buffers_pipelines_and_commands_are_kp_objects():
    kp = extension.import_kp()
    with open_device("kompute") as device, held_back(device):
        tensor = mix(device.tensor(words(8)))
        stream = inner(device)._stream
        memory, sequence = tensor.storage.buffer.slab.tensor, stream.open.commands._sequence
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


def test_without_the_extension_the_default_is_vulkan_and_kompute_is_refused(monkeypatch):
    monkeypatch.setattr(extension, "module_name", lambda: "hostrt_kp_stale")
    monkeypatch.delenv("HOSTRT_BACKEND", raising=False)
    with hostrt.Device() as device:
        assert device.backend == "vulkan"
    with pytest.raises(hostrt.DeviceError, match=r"extension.*`hostrt setup kompute`"):
        hostrt.Device("kompute")
    monkeypatch.setenv("HOSTRT_BACKEND", "kompute")
    with pytest.raises(hostrt.DeviceError, match="`hostrt setup kompute`"):
        hostrt.Device()
