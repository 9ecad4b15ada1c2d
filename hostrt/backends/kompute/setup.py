"""Building the pinned kp and the extension together, with the system's headers rather than three git clones."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hostrt.backends.kompute import extension
from hostrt.errors import Error

KP = "kp==0.9.0"
# Built with an older pybind11, kp silently returns wrong data under NumPy 2.
BUILD_REQUIREMENTS = ("pybind11>=2.13", "setuptools>=68", "wheel")
SYSTEM_PACKAGES = "cmake g++ libvulkan-dev libfmt-dev python3-dev"
_CMAKE_OPTIONS = {
    "KOMPUTE_OPT_USE_BUILT_IN_VULKAN_HEADER": "OFF",
    "KOMPUTE_OPT_USE_BUILT_IN_FMT": "OFF",
    "KOMPUTE_OPT_USE_BUILT_IN_PYBIND11": "OFF",
    "KOMPUTE_OPT_INSTALL": "OFF",
    "KOMPUTE_OPT_DISABLE_VK_DEBUG_LAYERS": "ON",
}
_LOG_LINES = 30


def install_kp() -> None:
    """Build kp and the extension, and install them into the running interpreter's environment."""
    if not shutil.which("cmake") or not any(map(shutil.which, ("c++", "g++", "clang++", "cl"))):
        raise Error(f"building kp needs CMake and a C++ compiler: `apt install {SYSTEM_PACKAGES}`")
    if not importlib.util.find_spec("pip"):
        raise Error("building kp needs pip in this environment: `python -m ensurepip`")
    pip = [sys.executable, "-m", "pip", "install"]
    print(f"installing {', '.join(BUILD_REQUIREMENTS)}", flush=True)
    _run([*pip, *BUILD_REQUIREMENTS])
    # kp's setup.py passes neither the interpreter nor options to CMake, but a toolchain file gets through.
    variables = _CMAKE_OPTIONS | {
        "PYTHON_EXECUTABLE": Path(sys.executable).as_posix(),
        "pybind11_DIR": _run([sys.executable, "-m", "pybind11", "--cmakedir"]).strip().strip("'"),
        "CMAKE_PROJECT_kompute_INCLUDE": extension.SOURCE.with_suffix(".cmake").as_posix(),
        "HOSTRT_MODULE": extension.module_name(),
    }
    with tempfile.TemporaryDirectory() as folder:
        toolchain = Path(folder, "toolchain.cmake")
        toolchain.write_text(
            "".join(f'set({name} [==[{value}]==] CACHE STRING "")\n' for name, value in variables.items()), "utf-8"
        )
        print(f"building {KP} and hostrt's extension, which takes a minute or two", flush=True)
        # Without --no-deps, kp's pin would downgrade NumPy.
        flags = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--force-reinstall"]
        _run([*pip, *flags, KP], CMAKE_TOOLCHAIN_FILE=str(toolchain))


def _run(command: list[str], **environment: str) -> str:
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        log = "\n".join((result.stdout + result.stderr).splitlines()[-_LOG_LINES:])
        raise Error(
            f"`{' '.join(command)}` failed:\n{log}\nOn Debian and Ubuntu, kp needs `apt install {SYSTEM_PACKAGES}`."
        )
    return result.stdout
