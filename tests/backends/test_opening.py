"""Choosing a backend and a device, and what is said when there is none."""

import dataclasses
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import hostrt
from hostrt import backends
from hostrt.backends.vulkan import instance
from hostrt.backends.vulkan.api import ffi, lib, vk
from hostrt.runtime import device as device_module
from tests.environments import run_script
from tests.runtime.support import Driver


@pytest.fixture(autouse=True)
def _no_defaults(monkeypatch):
    for name in ("HOSTRT_BACKEND", "HOSTRT_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(device_module, "_defaults", {})


def test_kompute_is_the_default_where_it_is_installed(monkeypatch):
    assert hostrt.Device().backend == "kompute"
    monkeypatch.setitem(sys.modules, "kp", None)
    assert hostrt.Device().backend == "vulkan"
    with pytest.raises(hostrt.DeviceError, match=r"needs the kp package.*`hostrt setup kompute`.*BACKEND=vulkan"):
        hostrt.Device("kompute")


def test_the_environment_sets_defaults_that_arguments_override(monkeypatch):
    first = backends.list_devices()[0]
    monkeypatch.setenv("HOSTRT_BACKEND", "vulkan")
    for wanted in ("0", first.name[1:8].upper()):
        monkeypatch.setenv("HOSTRT_DEVICE", wanted)
        assert repr(hostrt.Device(checked=False)) == f"<Device {first.name} on vulkan>"
    monkeypatch.setenv("HOSTRT_DEVICE", "abacus")
    with pytest.raises(hostrt.DeviceError, match="no Vulkan device matches 'abacus'"):
        hostrt.Device()
    assert hostrt.Device("kompute", 0).backend == "kompute"
    monkeypatch.setenv("HOSTRT_BACKEND", "cuda")
    with pytest.raises(hostrt.ArgumentError, match="HOSTRT_BACKEND must be 'kompute' or 'vulkan', got 'cuda'"):
        hostrt.Device()


def test_the_best_matching_device_is_chosen():
    real = backends.list_devices()[0]
    kinds = {"llvmpipe (LLVM)": "software", "Iris 640": "integrated", "Arc 770": "discrete", "Arc 380": "discrete"}
    devices = [dataclasses.replace(real, index=at, name=name, kind=kinds[name]) for at, name in enumerate(kinds)]
    for wanted, index in ((None, 2), (0, 0), ("1", 1), (np.int64(3), 3), ("ARC", 2), ("380", 3), ("lavapipe", 0)):
        assert backends.choose(devices, wanted).index == index
    assert backends.choose(devices[:2], None).index == 1


@pytest.mark.parametrize("wanted", [99, -1, "abacus"])
def test_no_such_device_lists_those_present(backend, wanted):
    with pytest.raises(hostrt.DeviceError, match=r"found device 0 .*install its vendor's Vulkan driver") as caught:
        hostrt.Device(backend, wanted)
    assert repr(wanted) in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "metal"}, "backend must be 'kompute' or 'vulkan', got 'metal'"),
        ({"device": 0.5}, "device must be an index or part of a name, got 0.5"),
        ({"registry": "build/"}, "registry must be a Registry, as hostrt.compile returns, got str"),
        ({"checked": "no"}, "checked must be True or False, or 'strict', got 'no'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(hostrt.ArgumentError, match=f"^Device: {message}$"):
        hostrt.Device(**options)


def test_no_driver_says_what_to_install(backend, monkeypatch, tmp_path):
    for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        monkeypatch.setenv(name, str(tmp_path / "absent.json"))
    with pytest.raises(hostrt.DeviceError, match=r"no Vulkan driver was found.*apt install .*mesa-vulkan-drivers"):
        hostrt.Device(backend)


def test_no_loader_says_what_to_install(tmp_path):
    (tmp_path / "vulkan.py").write_text("raise OSError('Cannot find Vulkan SDK version')")
    output = run_script(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import hostrt
        assert len(hostrt.Registry.builtin())
        try:
            hostrt.Device()
        except hostrt.DeviceError as error:
            print(error)
    """)
    assert "the Vulkan loader is not installed" in output
    assert "apt install libvulkan1" in output


def test_a_vulkan_1_0_device_is_passed_over(monkeypatch):
    def properties(physical, out):
        lib.vkGetPhysicalDeviceProperties(physical, out)
        out.apiVersion = vk.VK_MAKE_VERSION(1, 0, 0)

    monkeypatch.setattr(instance, "lib", Driver(vkGetPhysicalDeviceProperties=properties))
    with pytest.raises(hostrt.DeviceError, match=r"none supports Vulkan 1\.1"):
        hostrt.Device()


def test_portability_drivers_are_asked_for(monkeypatch):
    asked = []

    def create_instance(request, *rest):
        names = request.ppEnabledExtensionNames[0 : request.enabledExtensionCount]
        asked.append((request.flags, [ffi.string(name) for name in names]))
        return lib.vkCreateInstance(request, *rest)

    monkeypatch.setattr(instance, "lib", Driver(vkCreateInstance=create_instance))
    backends.list_devices()
    assert asked == [(vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR, [b"VK_KHR_portability_enumeration"])]


def test_a_portability_driver_opens_on_both_backends(tmp_path):
    manifest = json.loads(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")).read_text())
    manifest["file_format_version"], manifest["ICD"]["is_portability_driver"] = "1.0.1", True
    (tmp_path / "icd.json").write_text(json.dumps(manifest))
    code = """
        import hostrt
        print([hostrt.Device(backend).zeros(1).numpy().item() for backend in ("kompute", "vulkan")])
    """
    assert run_script(code, {"VK_DRIVER_FILES": str(tmp_path / "icd.json")}) == "[0.0, 0.0]\n"


def test_kp_leaves_logging_alone_and_prints_nothing():
    output = run_script("""
        import io, logging, os
        os.dup2(1, 2)
        import hostrt

        level = logging.root.level
        hostrt.Device("kompute").zeros(4).numpy()
        assert (logging.root.handlers, logging.root.level) == ([], level)
        logging.basicConfig(stream=(log := io.StringIO()), level=logging.INFO)
        hostrt.Device("kompute").zeros(4).numpy()
        logging.info("mine")
        print(log.getvalue(), end="")
    """)
    assert output == "INFO:root:mine\n"


def test_the_default_device_is_shared_until_it_is_closed(monkeypatch):
    first = hostrt.default_device()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(hostrt.default_device).result() is first
        with hostrt.Device() as mine, mine.as_default():
            assert hostrt.default_device() is mine
            assert other.submit(hostrt.default_device).result() is first
    assert hostrt.default_device() is first
    first.close()
    assert hostrt.default_device().zeros(1).numpy() == 0
    monkeypatch.setenv("HOSTRT_BACKEND", "vulkan")
    assert hostrt.default_device().backend == "vulkan"


@pytest.mark.parametrize(("version", "is_refused"), [("1.2.11", True), ("1.3.0", False), ("1.10.0", False)])
def test_an_old_moltenvk_is_refused_by_name(monkeypatch, version, is_refused):
    def describe(*arguments, real=instance.Adapter._describe):
        return dataclasses.replace(real(*arguments), driver=f"MoltenVK {version}")

    monkeypatch.setattr(instance.Adapter, "_describe", describe)
    with pytest.raises(hostrt.DeviceError, match=f"MoltenVK {version} .* 1.3.0") if is_refused else nullcontext():
        assert hostrt.Device("vulkan").info.driver.endswith(version)


@pytest.mark.parametrize("spare", [8, 150, 300])
def test_too_little_address_space(backend, spare):
    output = run_script(f"""
        import pathlib, resource, hostrt
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {spare} * 2**20, -1))
        try:
            hostrt.Device({backend!r})
        except hostrt.OutOfMemoryError as error:
            print(error)
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**33, -1))
        print(hostrt.Device({backend!r}).zeros(1).numpy())
    """)
    assert output.endswith("(ulimit -v)\n[0.]\n")
