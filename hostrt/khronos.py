"""What Khronos's registries say of compute kernels and devices. `tools/khronos_table.py` writes the table."""

import json
from pathlib import Path
from typing import Any

_TABLE = json.loads(Path(__file__).with_suffix(".json").read_bytes())

CAPABILITY_NUMBERS: dict[str, int] = _TABLE["capabilities"]
# Each need that a kernel can have, with the features, properties, extensions and versions of which a device must have
# one. A need is a SPIR-V capability, or a SPIR-V extension or a Vulkan feature that no capability stands for.
ENABLERS: dict[str, list[str]] = _TABLE["enablers"]
# The device extensions to enable, each with the minor versions of Vulkan at which to do so.
EXTENSIONS: dict[str, list[int]] = _TABLE["extensions"]
# The structs of features, the core's first. Each has its sType as `type`, the minor `versions` and the `extensions`
# that bring it, and its `members`, in which one that is to stay off is "".
FEATURE_STRUCTS: dict[str, dict[str, Any]] = _TABLE["structs"]
