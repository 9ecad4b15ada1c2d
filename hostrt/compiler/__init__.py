"""Slang, HLSL and GLSL sources to SPIR-V and kernel records. Needs no Vulkan device."""

from hostrt.compiler.build import Build, build, compile_cached
from hostrt.compiler.functions import FunctionSource
from hostrt.compiler.sources import SHADER_DIRECTORY, SourceTree
from hostrt.compiler.unit import compile_text

__all__ = ["SHADER_DIRECTORY", "Build", "FunctionSource", "SourceTree", "build", "compile_cached", "compile_text"]
