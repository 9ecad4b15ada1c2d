"""Slang, HLSL and GLSL sources to SPIR-V."""
