"""Running examples, and Python in another process, under the newer lavapipe or the validation layer."""

import io
import json
import os
import runpy
import subprocess
import sys
import textwrap
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parent.parent
# `make setup` installs conda-forge's lavapipe and validation layer here, if it finds a conda client.
TOOLS = ROOT / ".tools" / "vulkan"
# pytest takes seconds to load the plugins of other packages.
NO_OTHER_PLUGINS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def run_python(*arguments, env=None, cwd=ROOT, timeout=600):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True, timeout=timeout, check=False
    )


def run_script(code, env=None, timeout=300):
    """Run source text, assert that it exits cleanly, and give its standard output."""
    result = run_python("-c", textwrap.dedent(code), env=env, timeout=timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_example(name, *arguments):
    """Run an example in this process, which has imported PyTorch already, and give its standard output."""
    command = [str(ROOT / "examples" / name), *map(str, arguments)]
    with mock.patch.object(sys, "argv", command), redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                pytest.fail(f"{name} exited with {stop.code}:\n{output.getvalue()}")
    return output.getvalue()


def newer_lavapipe():
    """The environment that selects the lavapipe with cooperative matrices."""
    manifests = list(TOOLS.glob("share/vulkan/icd.d/lvp_icd*.json"))
    if not manifests:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs conda-forge's lavapipe: install micromamba, then `make setup`"
        )
    return {"VK_DRIVER_FILES": str(manifests[0]), "VK_ICD_FILENAMES": str(manifests[0])}


def validation(folder):
    """The environment that turns on synchronization validation. Its messages go to standard output."""
    env = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    manifest = TOOLS / "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
    if not manifest.exists():
        return env | {"VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"}
    # The manifest names its library without a path, which would find the system's older one.
    layer = json.loads(manifest.read_text())
    layer["layer"]["library_path"] = str(TOOLS / "lib" / "libVkLayer_khronos_validation.so")
    (folder / manifest.name).write_text(json.dumps(layer))
    return env | {
        # NumPy loads the system's older C++ library first, and the loader then skips the layer without a word.
        "LD_PRELOAD": str(TOOLS / "lib" / "libstdc++.so.6"),
        "VK_LAYER_PATH": str(folder),
        "VK_LAYER_REPORT_FLAGS": "error,warn",
        "VK_LAYER_VALIDATE_SYNC": "1",
        "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
    }


def validation_messages(output):
    return [
        line for line in output.splitlines() if any(mark in line for mark in ("Validation ", "VUID-", "SYNC-HAZARD"))
    ]
