"""Device features, the choice of variant that follows from them, and pipelines and their cache."""

import numpy as np
import pytest

import hostrt
from hostrt import cache
from hostrt.backends.vulkan import api, compiler
from hostrt.backends.vulkan.api import ffi, lib, vk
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


CODE = b"a header of 32 bytes, and then the code of a pipeline"


@pytest.fixture
def driver(monkeypatch):
    """One that fills its caches, as lavapipe does not. `given` are those that it was asked to load."""

    def load(device, request, *rest):
        own.given.append(ffi.buffer(request.pInitialData, request.initialDataSize)[:])
        if own.given[-1] and own.refuses == "cache":
            return vk.VK_ERROR_INITIALIZATION_FAILED
        request.initialDataSize = 0
        return lib.vkCreatePipelineCache(device, request, *rest)

    def compile(*arguments):
        is_refused = own.refuses == "all" or (own.given[-1] and own.refuses == "pipeline")
        return vk.VK_ERROR_INITIALIZATION_FAILED if is_refused else lib.vkCreateComputePipelines(*arguments)

    def store(device, cache, size, data):
        size[0] = len(own.code)
        if data:
            ffi.memmove(data, own.code, size[0])
        return 0

    own = Driver(vkCreatePipelineCache=load, vkCreateComputePipelines=compile, vkGetPipelineCacheData=store)
    own.given, own.refuses, own.code = [], None, CODE
    monkeypatch.setattr(compiler, "lib", own)
    monkeypatch.setattr(api, "lib", own)
    return own


@pytest.fixture
def session(monkeypatch, tmp_path, driver):
    """Opens a device with its cache in tmp_path, runs a kernel, and gives the caches that the driver was given."""

    def run(cache=tmp_path):
        monkeypatch.setenv("HOSTRT_CACHE", str(cache))
        driver.given.clear()
        with hostrt.Device("vulkan") as device:
            assert device.zeros(1).numpy() == 0
        return driver.given

    return run


def test_the_cache_is_kept_on_disk(session):
    assert session() == [b""]
    assert session() == [CODE]


def test_a_pipeline_loads_only_its_own_cache(vulkan, session, driver, tmp_path):
    session()
    source, result = vulkan.tensor(np.uint32([10])), vulkan.empty(1, "u32")
    for factor in (4, 5):
        vulkan.dispatch("mix", source=source, result=result, count=1, term=0, factor=factor)
    assert driver.given == [b""] * 3
    assert len(list((tmp_path / "pipelines").iterdir())) == 3


@pytest.mark.parametrize("what", ["cache", "pipeline"])
def test_a_cache_that_the_driver_refuses_is_replaced(session, driver, what):
    session()
    driver.refuses, driver.code = what, CODE.upper()
    assert session() == [CODE, b""]
    driver.refuses = None
    assert session() == [CODE.upper()]


def test_a_pipeline_that_failed_is_not_cached(session, driver):
    driver.refuses = "all"
    with pytest.raises(hostrt.DeviceError, match="compiling a pipeline"):
        session()
    driver.refuses = None
    assert session() == [b""]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:40] + b"?" + data[41:]]
)
def test_a_corrupt_cache_never_reaches_the_driver_and_is_replaced(session, tmp_path, damage):
    session()
    (path,) = (tmp_path / "pipelines").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert session() == [b""]
    assert session() == [CODE]


def test_writing_a_pipeline_makes_room_for_it(session, tmp_path, monkeypatch):
    session()
    (path,) = (tmp_path / "pipelines").iterdir()
    path.rename(path.with_name(f"{path.name[0]}0de-2335-{'0' * 32}.bin"))  # as version 0.1 names its one file
    monkeypatch.setattr(cache, "MAX_FOLDER_BYTES", 100)
    session()
    assert list(path.parent.iterdir()) == [path]


def test_a_cache_that_cannot_be_written_is_no_fault(session, tmp_path):
    (tmp_path / "file").write_text("not a folder")
    for _ in range(2):
        assert session(tmp_path / "file") == [b""]
