"""The Khronos assembler and validator, which are independent of the tools that ship with Slang."""

import subprocess

from tests.environments import TOOLS


def assert_valid(kernel, spirv):
    """Validate `spirv`, which is the kernel's own or a rewrite of it, for the oldest Vulkan that could run it."""
    validator = TOOLS / "bin" / "spirv-val"
    if "CooperativeMatrixKHR" in kernel.capabilities and not validator.exists():
        return  # Debian 12's validator predates them
    target = "vulkan1.3" if spirv[5] > 3 else "vulkan1.1"
    command = [validator if validator.exists() else "spirv-val", "--target-env", target, "-"]
    outcome = subprocess.run(command, input=spirv, capture_output=True, check=False)
    assert outcome.returncode == 0, (kernel, outcome.stdout, outcome.stderr)


def assemble(path, version="1.3"):
    """SPIR-V from assembly, the same whichever release of the assembler made it."""
    command = ["spirv-as", "--target-env", f"spv{version}", "--preserve-numeric-ids", path, "-o", "-"]
    spirv = subprocess.run(command, capture_output=True, check=True).stdout
    return spirv[:8] + bytes(4) + spirv[12:]
