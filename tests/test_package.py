"""The wheel: what it holds, and that it works away from the checkout."""

import subprocess
import zipfile

import pytest

import hostrt
from hostrt.registry import store
from tests.environments import ROOT, run_python, run_script


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    result = run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", folder)
    assert result.returncode == 0, result.stdout + result.stderr
    with zipfile.ZipFile(folder / f"hostrt-{hostrt.__version__}-py3-none-any.whl") as archive:
        yield archive


def test_the_wheel_holds_the_package_the_registry_and_the_sources(wheel):
    code = [path for path in (ROOT / "hostrt").rglob("*") if path.suffix in (".py", ".in", ".cpp", ".cmake", ".slang")]
    expected = [
        "hostrt/py.typed",
        "hostrt/khronos.json",
        "hostrt/_builtin/registry.json",
        *{f"hostrt/_builtin/{store.describe(kernel)['file']}" for kernel in hostrt.Registry.builtin()},
        *(path.relative_to(ROOT).as_posix() for path in code),
        *(f"hostrt/{path.relative_to(ROOT).as_posix()}" for path in (ROOT / "shaders").rglob("*.slang*")),
    ]
    assert sorted(name for name in wheel.namelist() if ".dist-info/" not in name) == sorted(expected)
    entry_points = wheel.read(f"hostrt-{hostrt.__version__}.dist-info/entry_points.txt").decode()
    assert "hostrt = hostrt.cli:main" in entry_points
    assert "[pytest11]" in entry_points


UNPACKED = """
import sys
sys.modules["kp"] = None  # as if it were not installed

import hostrt
from hostrt.cli import main
from hostrt.compiler import SHADER_DIRECTORY

assert str(SHADER_DIRECTORY).startswith(sys.argv[1])
for words in ("doctor", "compile", "new scale", "compile scale.slang"):
    assert main(words.split()) == 0
with hostrt.Device(registry=hostrt.Registry.load("build")) as dev:
    result = dev.empty(2)
    dev.dispatch("scale", source=dev.tensor([1, 2], "f32"), result=result, count=2, factor=3)
    print(dev.backend, result.numpy())
"""


def test_the_wheel_works_unpacked_without_kp(wheel, tmp_path):
    site = tmp_path / "site"
    wheel.extractall(site)
    result = run_python("-c", UNPACKED, site, env={"PYTHONPATH": str(site), "HOSTRT_BACKEND": ""}, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{site / 'hostrt' / '_builtin'} (up to date)" in result.stdout
    assert result.stdout.endswith("vulkan [3. 6.]\n")


def test_nothing_heavy_is_loaded_before_it_is_needed():
    run_script(
        """
        import sys

        def loaded(*names):
            return [name for name in names if name in sys.modules]

        import hostrt
        from hostrt import cli, nn, vq
        assert not loaded("slangpy", "kp", "torch", "vulkan", "dask", "sklearn", "hostrt.compiler")
        assert not loaded("pyarrow", "numpy.ma")

        import numpy as np
        assert cli.main(["kernels"]) == 0
        assert not loaded("vulkan")
        assert nn.max_pool2d(np.float32([[[[1, 4], [3, 2]]]]), 2) == 4
        assert not loaded("slangpy", "kp", "torch", "hostrt.compiler")
        """,
        env={"HOSTRT_BACKEND": "vulkan"},
    )


def test_git_holds_no_spirv_but_that_of_stored_formats():
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    command = ["git", "ls-files", "*.spv", ":!tests/stored"]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout == b""
