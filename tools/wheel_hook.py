"""Compiles the built-in kernels into the wheel, and adds their Slang sources."""

import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelsHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, self.root)
        from hostrt.compiler import SHADER_DIRECTORY, SourceTree, build
        from hostrt.registry.catalog import BUILTIN_DIRECTORY

        build(SourceTree(SHADER_DIRECTORY), BUILTIN_DIRECTORY)
        if version != "editable":
            for path in [*BUILTIN_DIRECTORY.glob("*.spv"), BUILTIN_DIRECTORY / "registry.json"]:
                build_data["force_include"][str(path)] = f"hostrt/_builtin/{path.name}"
            build_data["force_include"][str(SHADER_DIRECTORY)] = "hostrt/shaders"
