"""Slang sources to SPIR-V and kernel records. Needs no Vulkan device."""

from hostrt.compiler.build import Build, build, compile_cached
from hostrt.compiler.sources import SHADER_DIRECTORY

__all__ = ["SHADER_DIRECTORY", "Build", "build", "compile_cached"]
