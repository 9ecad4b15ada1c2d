#!/bin/sh
# Runs the tests of hostrt.torch on the oldest PyTorch that pyproject.toml allows, which conda-forge has for the CPU.
set -eu
cd "$(dirname "$0")/.."

version=$(sed -n 's/^torch = \["torch>=\(.*\)"\]$/\1/p' pyproject.toml)
prefix=$PWD/.tools/torch-$version
if [ ! -f "$prefix/installed" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "this needs micromamba, mamba or conda"; exit 1; }
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
        python=3.11 pip "pytorch-cpu=$version" >/dev/null
    "$prefix/bin/pip" install --quiet --editable '.[demo,test]' hypothesis huggingface_hub
    touch "$prefix/installed"
fi
# That environment has no Kompute, and none of the packages that export to ONNX or load Mimi.
HOSTRT_BACKEND=vulkan "$prefix/bin/python" -m pytest -q tests/torch -k 'not (kompute or gloo or onnx or mimi)'
