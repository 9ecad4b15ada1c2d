import os
import tomllib

import numpy as np
import pytest

import hostrt
from hostrt.testing import assert_matches, check_kernel
from tests.environments import ROOT, run_python, run_script

VALUES = np.linspace(-3, 3, 10)


@pytest.fixture(scope="module")
def samples():
    return hostrt.compile(ROOT / "tests" / "kernels" / "workbench")


def twice(source):
    return 2 * source


def failure_of(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check_kernel(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(("source", "dtypes"), [(VALUES, ["f16", "f32"]), (np.arange(9), ["f16", "f32", "i32"])])
def test_every_variant_that_can_take_the_data_runs(device, samples, source, dtypes):
    ran = check_kernel(device, "twice", twice, {"source": source, "count": source.size}, registry=samples)
    assert sorted(kernel.dtype for kernel in ran) == dtypes


def test_the_reference_sees_the_rounded_input_in_float64(device, samples):
    def reference(source, **others):
        assert source.dtype == np.float64
        assert others == {"count": 10}
        source *= 2  # which must not reach the kernel
        return source

    arguments = {"source": VALUES, "count": 10}
    assert check_kernel(device, "twice", reference, arguments, registry=samples, dtype="f16", rtol=0, atol=0)


def test_a_constant_reaches_the_kernel_and_the_reference(device, samples):
    def reference(source, offset):
        return 2 * source + offset

    for constants in ({}, {"offset": 4.0}):
        arguments = {"source": VALUES, "count": 10} | constants
        assert check_kernel(device, "twice", reference, arguments, registry=samples, dtype="f32")


def test_a_failure_shows_each_variants_fault(device, samples):
    arguments = {"source": np.arange(10.0).reshape(2, 5), "count": 10}
    assert failure_of(device, "flawed", twice, arguments, registry=samples).splitlines() == [
        "flawed (lazy, f32): result: 1 of 10 elements were never written: result[1, 1]",
        "flawed (lazy, f32): result: 2 of 10 elements differ (rtol 1e-05, atol 1e-06); "
        "the worst is result[0, 3] = 11.0, expected 6.0",
        "flawed (unguarded, f32): thread (10, 0, 0) reads source[10], out of bounds: "
        "source has 10 float32 elements; 6 threads went out of bounds (storage.slang:16, near samples.slang:18)",
    ]


def test_an_unchecked_device_is_checked_all_the_same(samples):
    with hostrt.Device("vulkan", registry=samples, checked=False) as plain:
        message = failure_of(plain, "flawed", twice, {"source": VALUES, "count": 10}, variant="unguarded")
    assert "out of bounds" in message


def test_poison_is_neither_mistaken_for_a_result_nor_a_result_for_poison(device, samples):
    like_poison = device.empty(7, "uint8").numpy()
    assert check_kernel(
        device, "copy_bytes", lambda source: source, {"source": like_poison, "count": 7}, registry=samples
    )
    arguments = {"source": np.full(10, np.nan), "count": 10}
    assert "never written: result[6]" in failure_of(
        device, "flawed", twice, arguments, registry=samples, variant="lazy"
    )


def test_a_buffer_updated_in_place(device, samples):
    arguments = {"source": VALUES, "result": np.ones(10), "count": 10}
    assert check_kernel(device, "accumulate", lambda source, result: source + result, arguments, registry=samples)
    assert "differ" in failure_of(device, "accumulate", lambda source: source, arguments, registry=samples)


def test_several_outputs_and_explicit_threads(device, samples):
    def reference(source, line):
        return {"scaled": source * line[0] + line[1], "signs": np.sign(source).astype(int)}

    arguments = {"source": VALUES, "line": (2.0, 1.0), "flip": False}
    assert check_kernel(device, "split", reference, arguments, registry=samples, threads=10)
    assert "signs[0]" in failure_of(
        device, "split", reference, arguments | {"flip": True}, registry=samples, threads=10
    )
    with pytest.raises(hostrt.ArgumentError, match=r"must return a dict .*\(scaled, signs\), got ndarray"):
        check_kernel(device, "split", twice, arguments, registry=samples, threads=10)


def test_running_nothing_is_a_failure(device, samples):
    message = failure_of(device, "twice", twice, {"source": VALUES, "count": 10}, registry=samples, variant="wide")
    assert "no variant of twice could be run" in message
    assert "it requires subgroup_size=4096" in message


def test_a_misspelt_argument_is_named_before_the_reference_runs(device, samples):
    with pytest.raises(hostrt.ArgumentError, match=r"unknown argument 'sorce'.*Did you mean 'source'"):
        check_kernel(device, "twice", twice, {"sorce": VALUES, "count": 10}, registry=samples)


def test_the_plugin_opens_nothing_and_is_an_entry_point():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (module,) = project["entry-points"]["pytest11"].values()
    loaded = run_script(f"import sys, {module}; print(*sys.modules)").split()
    assert {"vulkan", "kp", "hostrt.compiler", "hostrt.testing.checks"}.isdisjoint(loaded)


@pytest.mark.parametrize(("chosen", "summary"), [("", "4 passed, 2 errors"), ("vulkan", "2 passed, 1 error")])
def test_the_fixture_covers_the_backends_and_blames_the_right_test(tmp_path, samples, chosen, summary):
    (tmp_path / "test_user.py").write_text(f"""
import hostrt

def test_careless(device):
    kernel = hostrt.compile({os.fspath(ROOT / "tests/kernels/workbench")!r}).find("flawed", "unguarded")
    device.dispatch(kernel, source=device.zeros(3), result=device.zeros(3), count=3)

def test_innocent(device):
    assert device.checked and hostrt.default_device() is device
    device.wait()
""")
    result = run_python(
        "-m", "pytest", "-q", "-p", "hostrt.testing.plugin", cwd=tmp_path, env={"HOSTRT_BACKEND": chosen}
    )
    assert summary in result.stdout
    assert "ERROR test_user.py::test_careless[vulkan]" in result.stdout


def test_structs_and_textures(dev):
    registry = hostrt.compile(ROOT / "tests" / "kernels" / "binding")
    particles = np.zeros(3, registry.find("move").dtype_of("particles"))
    particles["speed"] = [[1, 2], [3, 4], [5, 6]]

    def move(particles, count):
        particles["position"][:count, :2] += 2 * particles["speed"]
        return particles

    def dim(photo):
        return photo * [0.5, 0.5, 0.5, 1]

    arguments = {"particles": particles, "params": {"gain": 2, "turn": np.eye(2)}}
    check_kernel(dev, "move", move, arguments, registry=registry)
    with pytest.raises(AssertionError, match=r"moved.position: 6 of 9 elements differ"):
        check_kernel(dev, "move", lambda particles: particles, arguments, registry=registry)
    arguments = {"photo": np.ones((2, 3, 4)), "sampling": dev.sampler(), "gain": 0.5, "width": 3, "height": 2}
    check_kernel(dev, "dim", dim, arguments, registry=registry)
    with pytest.raises(AssertionError, match=r"picture: 8 of 24 elements were never written"):
        check_kernel(dev, "dim", dim, arguments | {"width": 2}, registry=registry)


def test_an_imaginary_part_counts():
    assert_matches(np.float32([1]), [1 + 0j])
    with pytest.raises(AssertionError, match="1 of 1 elements differ"):
        assert_matches(np.float32([1]), [1 + 1j])
