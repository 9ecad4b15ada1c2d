"""Looking kernels up, and the stored form of a registry."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import hostrt
from hostrt import Registry
from hostrt.registry import store
from hostrt.registry.needs import required_subgroup_size, unsupported_reason
from tests.environments import ROOT
from tests.made_up import kernel_like, save
from tests.spirv_tools import assemble

VERSION_1 = ROOT / "tests" / "stored" / "registry_version_1"
VERSION_2 = ROOT / "tests" / "stored" / "registry_version_2"
VERSION_3 = ROOT / "tests" / "stored" / "registry_version_3"


def target(**changes):
    facts = {
        "kind": "software",
        "capabilities": {"Int64"},
        "spirv_version": (1, 3),
        "subgroup_sizes": (8, 16),
        "max_subgroups": 32,
        "matrix_shapes": ("8x8x8",),
        "max_push_bytes": 128,
        "max_bindings": 1,
        "max_resources": 128,
        "max_textures": (1, 1, 1),
        "max_shared_bytes": 1024,
        "max_workgroup": (256, 256, 4),
        "max_workgroup_threads": 256,
    }
    return SimpleNamespace(**facts | changes)


@pytest.fixture(scope="module")
def blur():
    return Registry(
        [
            kernel_like(name="blur", variant="plain", dtype="f16"),
            kernel_like(name="blur", variant="plain", dtype="f32"),
            kernel_like(name="blur", variant="matrix", dtype="f32", priority=9, requires=("matrix=16x16x16",)),
            kernel_like(name="blur", variant="tiled", dtype="f32", priority=1),
        ]
    )


def test_the_highest_priority_that_can_run_is_picked_and_the_rest_explained(blur):
    assert blur.find("blur").variant == "matrix"
    assert blur.find("blur", target=target()).variant == "tiled"
    assert blur.find("blur", "plain").label == "blur (plain, f32)"
    assert [(kernel.label, reason) for kernel, reason in blur.explain("blur", target=target())] == [
        ("blur (matrix, f32)", "it requires matrix=16x16x16"),
        ("blur (tiled, f32)", None),
        ("blur (plain, f16)", "its dtype is not f32"),
        ("blur (plain, f32)", "tiled comes first, with priority 1"),
    ]
    with pytest.raises(hostrt.DeviceError, match=r"can run no variant \(matrix, f32: it requires matrix=16x16x16"):
        blur.find("blur", "matrix", target=target())


@pytest.mark.parametrize("dtype", ["f16", "float16", np.float16, np.dtype("float16")])
def test_a_dtype_has_several_spellings(blur, dtype):
    assert blur.find("blur", dtype=dtype).dtype == "f16"


def test_a_kernel_without_a_dtype_serves_the_others(blur):
    registry = Registry([*blur, kernel_like(name="blur", dtype="any")])
    assert [registry.find("blur", dtype=dtype).dtype for dtype in ("u8", "f16")] == ["any", "f16"]


def test_a_kernel_without_a_dtype_is_the_last_resort():
    registry = Registry(
        [
            kernel_like(name="blur", variant="fast", dtype="f32", requires=("gpu",)),
            kernel_like(name="blur", variant="plain", dtype="any", priority=1),
        ]
    )
    assert registry.find("blur", dtype="f32", target=target()).variant == "plain"
    reasons = [reason for _, reason in registry.explain("blur", dtype="f32", target=target(kind="discrete"))]
    assert reasons == ["fast comes first, with dtype f32", None]
    with pytest.raises(hostrt.ArgumentError, match="blur: target must be a Device's info, got str"):
        registry.find("blur", target="gpu")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (["blurr"], "no kernel is named 'blurr'. Did you mean 'blur'?"),
        (["zzz"], "`hostrt kernels` lists them"),
        ([["blur"]], "no kernel is named ['blur']"),
        (["blur", "fast"], "blur has no variant 'fast'; it has matrix, plain, tiled"),
        (["blur", "tiled", "f16"], "blur has no dtype 'f16'; it has f32"),
    ],
)
def test_a_miss_offers_what_there_is(blur, query, message):
    with pytest.raises(hostrt.KernelNotFoundError) as caught:
        blur.find(*query)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"capabilities": ("Int64",), "requires": ("Int64", "subgroup_size>=9", "matrix=8x8x8")}, None),
        ({"push_size": 128, "shared_bytes": "4 * 256", "workgroup": ("64", "1", "4")}, None),
        ({"capabilities": ("Float16", "Int64")}, "it needs the SPIR-V capability Float16"),
        ({"spirv": b"\x03\x02\x23\x07\x00\x05\x01\x00"}, "it needs SPIR-V 1.5"),
        ({"requires": ("gpu",)}, "it requires gpu"),
        ({"requires": ("subgroup_size=12",)}, "it requires subgroup_size=12"),
        ({"requires": ("subgroup_size>=17",)}, "it requires subgroup_size>=17"),
        ({"push_size": 132}, "it needs 2 buffers, and the device's limit is 1"),
        ({"shared_bytes": "1025"}, "it needs 1,025 bytes of shared memory, and the device's limit is 1,024"),
        ({"workgroup": ("32", "16", "1")}, "it needs 512 threads in a workgroup, and the device's limit is 256"),
        ({"workgroup": ("1", "1", "5")}, "it needs 5 workgroup threads on z, and the device's limit is 4"),
    ],
)
def test_what_keeps_a_kernel_off_a_device(changes, reason):
    assert unsupported_reason(kernel_like(**changes), target()) == reason


def test_too_many_buffers_and_the_subgroup_size_to_ask_for():
    assert unsupported_reason(kernel_like("copy_words"), target()) == "it needs 2 buffers, and the device's limit is 1"
    assert required_subgroup_size(kernel_like(requires=("gpu", "subgroup_size>=9")), target()) == 16
    assert required_subgroup_size(kernel_like(), target()) is None


def test_dispatch_by_name_passes_over_what_the_device_cannot_run(backend):
    kernels = [
        kernel_like(name="fill", variant="exotic", priority=1, capabilities=("Geometry",)),
        kernel_like(name="fill"),
    ]
    with hostrt.Device(backend, registry=Registry(kernels)) as dev:
        result = dev.empty(2, "u32")
        dev.dispatch("fill", result=result, count=2, value=5)
        assert result.numpy().tolist() == [5, 5]
        with pytest.raises(hostrt.DeviceError, match="capability Geometry"):
            dev.dispatch(kernels[0], result=result, count=2, value=5)


def test_every_built_in_record_survives_storage_and_declares_its_sizes(tmp_path):
    kernels = list(Registry.builtin())
    assert list(Registry.load(save(tmp_path, kernels) / "registry.json")) == kernels
    for kernel in kernels:
        assert kernel.grid, kernel
        assert all(buffer.count or buffer.shape for buffer in kernel.bound_buffers), kernel


@pytest.fixture
def version_1(tmp_path):
    """A registry as the first release wrote it. Its files must never be edited."""
    (record,) = json.loads((VERSION_1 / "registry.json").read_text())["kernels"]
    (tmp_path / record["file"]).write_bytes(assemble(VERSION_1 / "stamp.spvasm"))
    shutil.copy(VERSION_1 / "registry.json", tmp_path)
    return tmp_path


def test_format_version_1_loads_and_runs(dev, version_1):
    kernel, result = Registry.load(version_1).find("stamp"), dev.empty(1, "u32")
    dev.dispatch(kernel, result=result, value=7)
    assert result.numpy() == 107
    dev.dispatch(kernel, result=result, value=7, bonus=1)
    assert result.numpy() == 8


@pytest.mark.parametrize("folder", [VERSION_2, VERSION_3], ids=["2", "3"])
def test_later_format_versions_load_and_run(backend, capsys, folder):
    kernel = Registry.load(folder).find("shade")
    assert kernel.arguments["result"].overwrites == (folder == VERSION_3)
    spots = np.array([([0, 0], 2.0), ([1, 0], 3.0)], kernel.dtype_of("spots"))
    with hostrt.Device(backend, checked=True) as device:
        picture, total = device.texture(np.float32([[5, 7]])), device.zeros(1)
        result = device.call(kernel, spots=spots, picture=picture, total=total, params={"gain": 10})
        assert (np.asarray(result).tolist(), total.item()) == ([100, 210], 2)
    assert capsys.readouterr().out == "2 spots\n"


def test_what_is_written_changes_only_with_the_version(tmp_path):
    store.write(tmp_path, store.read(VERSION_3))
    written, stored = (json.loads((each / "registry.json").read_text()) for each in (tmp_path, VERSION_3))
    for buffer in stored["kernels"][0]["buffers"]:  # the sample lacks these keys, so they have their defaults
        (buffer["texture"] or {}).update(kind="2d", channels=0, derives_level=False)
        buffer.update(is_differentiable=False, number=None)
    stored["kernels"][0].update(backward_kernels=[], arrays=[], listed=None)
    assert written | {"checksum": ""} == stored | {"checksum": ""} or written["version"] > 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "is corrupt"),
        (lambda text: text[:300], "is corrupt"),
        (lambda text: "[" * 100_000, "is corrupt"),
        (lambda text: "[]", "is not a hostrt registry"),
        (lambda text: text.replace('"push_size": 12', '"push_size": 4'), "checksum does not match"),
        (lambda text: text.replace('"kernels"', '"colonels"'), "it lacks 'kernels'"),
        (lambda text: text.replace('"version": 1', '"version": "one"'), "is corrupt"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "format version 99, newer .* upgrade hostrt"),
    ],
)
def test_a_damaged_or_newer_index_is_refused(version_1, damage, message):
    index = version_1 / "registry.json"
    index.write_text(damage(index.read_text()))
    with pytest.raises(hostrt.RegistryError, match=f"registry.json.*{message}"):
        Registry.load(version_1)


def test_an_index_whose_line_ends_were_converted_still_loads(version_1):
    index = version_1 / "registry.json"
    index.write_text(index.read_text(), "utf-8-sig", newline="\r\n")
    assert "stamp" in Registry.load(version_1)


def test_changed_or_missing_files_are_refused(version_1):
    (path,) = version_1.glob("*.spv")
    path.write_bytes(path.read_bytes().replace(b"\x64\0\0\0", b"\x65\0\0\0"))
    with pytest.raises(hostrt.RegistryError, match=f"{path.name} does not match its recorded hash"):
        Registry.load(version_1)
    path.unlink()
    with pytest.raises(hostrt.RegistryError, match=f"cannot read .*{path.name}"):
        Registry.load(version_1)
    with pytest.raises(hostrt.RegistryError, match="`hostrt compile SRC -o DIR` makes a registry"):
        Registry.load(version_1 / "nowhere")


def test_a_reader_overtaken_by_a_build_gets_the_new_registry(tmp_path, monkeypatch):
    read_index = store._read_index

    def read_then_rebuild(directory):
        text = read_index(directory)
        save(directory, [kernel_like("copy_words")])
        return text

    save(tmp_path, [kernel_like()])
    monkeypatch.setattr(store, "_read_index", read_then_rebuild)
    assert [kernel.name for kernel in Registry.load(tmp_path)] == ["copy_words"]


def test_registries_are_joined():
    first, second, tiled = (
        kernel_like(name="first"),
        kernel_like(name="second"),
        kernel_like(name="first", variant="tiled"),
    )
    assert list(Registry([first]) | Registry([second, tiled, first])) == list(Registry([first, second, tiled]))
    for clash in (kernel_like(name="first", priority=3), kernel_like(name="first", variant="tiled", scalars=())):
        with pytest.raises(hostrt.ArgumentError, match="different kernels named 'first'"):
            Registry([first]) | Registry([clash])
