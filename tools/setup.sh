#!/bin/sh
# Installs what a checkout needs and lacks, on Debian or Ubuntu. Run it through `make setup`.
# With the argument `demo`, it installs only what `make demo` needs.
set -eu
cd "$(dirname "$0")/.."

PYTHON=${PYTHON:-python3}
extra=${1:-dev}
say() { echo "setup: $*"; }

system_packages() {
    command -v dpkg-query >/dev/null || { say "not Debian or Ubuntu: install these yourself: $*"; return; }
    missing=
    for package in "$@"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    say "installing system packages:$missing"
    sudo=; [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

# lavapipe, in mesa-vulkan-drivers, is the driver of a machine with no GPU.
for_tests=; [ "$extra" = demo ] || for_tests='spirv-tools vulkan-validationlayers'
# shellcheck disable=SC2086
system_packages libvulkan1 mesa-vulkan-drivers cmake g++ git libvulkan-dev libfmt-dev $for_tests
case $(command -v "$PYTHON" || echo /usr/bin/) in
    /usr/bin/* | /bin/*) system_packages python3 python3-venv python3-dev ;;
esac

if [ ! -x .venv/bin/pip ]; then
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        { say "hostrt needs Python 3.11 or newer: run make with PYTHON=/path/to/python"; exit 1; }
    say "creating .venv"
    "$PYTHON" -m venv .venv
fi

if ! cmp -s pyproject.toml .venv/installed-dev.toml && ! cmp -s pyproject.toml ".venv/installed-$extra.toml"; then
    say "compiling the kernels, and installing hostrt[$extra] into .venv"
    .venv/bin/pip install --quiet --editable ".[$extra]"
    cp pyproject.toml ".venv/installed-$extra.toml"
fi

if ! .venv/bin/python -c 'from hostrt.backends.kompute import extension; extension.import_extension()' 2>/dev/null; then
    say "installing kp and its extension, for the Kompute backend"
    .venv/bin/hostrt setup kompute
fi

# Only the tests use these: a lavapipe with cooperative matrices, and a current validation layer.
if [ "$extra" = dev ] && [ ! -f .tools/vulkan/installed ]; then
    if conda=$(command -v micromamba || command -v mamba || command -v conda); then
        say "installing conda-forge's lavapipe and validation layer into .tools/vulkan"
        rm -rf .tools/vulkan
        "$conda" create --quiet --yes --prefix "$PWD/.tools/vulkan" --override-channels --channel conda-forge \
            'mesa-lavapipe>=26' 'vulkan-validation-layers>=1.4.341' >/dev/null
        touch .tools/vulkan/installed
    else
        say "found no micromamba, mamba or conda, so the cooperative-matrix tests will be skipped"
    fi
fi
