"""Device features, the choice of variant that follows from them, and pipelines and their cache."""

import hashlib

import numpy as np
import pytest

import hostrt
from hostrt.backends.vulkan import compiler
from hostrt.backends.vulkan.api import ffi, vk
from tests.environments import newer_lavapipe, run_script, validation, validation_messages
from tests.runtime.support import Driver, add, counting, mix, words
from tests.runtime.workload import features


def test_features_are_enabled(fresh):
    features(fresh)


def test_the_best_variant_that_can_run_is_picked(plain):
    result = plain.zeros(1, "u32")
    plain.dispatch("pick", result=result)
    assert result.numpy() == (3 if "8x8x8" in plain.info.matrix_shapes else 2)


def test_features_and_variants_on_the_newer_lavapipe(tmp_path):
    code = """
        from tests.runtime.support import open_device
        from tests.runtime.workload import features, require_layer

        for backend in ("kompute", "vulkan"):
            device = open_device(backend)
            device.dispatch("pick", result=(result := device.zeros(1, "u32")))
            print(backend, result.numpy(), device.info.matrix_shapes)
            require_layer()
            features(device)
    """
    output = run_script(code, newer_lavapipe() | validation(tmp_path))
    assert validation_messages(output) == []
    assert output.splitlines() == ["kompute [3] ('8x8x8',)", "vulkan [3] ('8x8x8',)"]


def test_one_pipeline_for_each_kernel_and_specialization(fresh):
    fresh.zeros(1).numpy()
    with counting(fresh) as growth:
        for size in range(1, 200):
            mix(fresh.empty(size, "u32"), term=size)
    assert growth["pipelines_created"] == 1
    source, result = fresh.tensor(np.uint32([10])), fresh.empty(1, "u32")
    with counting(fresh) as growth:
        for factor in (3, 4, 5, 4):  # the first is the default
            fresh.dispatch("mix", source=source, result=result, count=1, term=0, factor=factor)
            assert result.numpy() == 10 * factor
    assert growth["pipelines_created"] == 2


def test_a_pipeline_that_the_driver_refuses_loses_no_other_work(vulkan, monkeypatch):
    result = mix(vulkan.tensor(words(8)))
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "lib", Driver(vkCreateComputePipelines=lambda *_: vk.VK_ERROR_INITIALIZATION_FAILED))
        with pytest.raises(hostrt.DeviceError, match="compiling a pipeline: VkErrorInitializationFailed"):
            add(result, 1)
    add(result, 2)
    assert result.numpy().tolist() == (mix(words(8)) + 2).tolist()


@pytest.fixture
def session(monkeypatch, tmp_path):
    """Opens a device with its cache in tmp_path, runs a kernel, and gives the cache that the driver was given."""
    given = []

    def create(kind, parent, real=compiler.create, **fields):
        if kind == "PipelineCache":
            given.append(ffi.buffer(fields["pInitialData"], fields["initialDataSize"])[:])
        return real(kind, parent, **fields)

    def run(cache=tmp_path):
        monkeypatch.setenv("HOSTRT_CACHE", str(cache))
        with hostrt.Device("vulkan") as device:
            assert device.zeros(1).numpy() == 0
        return given.pop()

    monkeypatch.setattr(compiler, "create", create)
    return run


def test_the_cache_is_kept_on_disk(session, tmp_path):
    assert session() == b""
    (path,) = (tmp_path / "pipelines").iterdir()
    stored = path.read_bytes()[32:]
    assert session() == stored != b""


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:40] + b"?" + data[41:]]
)
def test_a_corrupt_cache_never_reaches_the_driver_and_is_replaced(session, tmp_path, damage):
    session()
    (path,) = (tmp_path / "pipelines").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert session() == b""
    assert session() != b""


def test_an_oversized_cache_starts_afresh(session, tmp_path, monkeypatch):
    session()
    (path,) = (tmp_path / "pipelines").iterdir()
    path.write_bytes(hashlib.sha256(bytes(101)).digest() + bytes(101))
    monkeypatch.setattr(compiler, "MAX_CACHE_FILE_BYTES", 100)
    assert session() == b""


def test_a_cache_that_cannot_be_written_is_no_fault(session, tmp_path):
    (tmp_path / "file").write_text("not a folder")
    assert session(tmp_path / "file") == session(tmp_path / "file") == b""
