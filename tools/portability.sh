#!/bin/sh
# Tries the built-in kernels on other vendors' drivers and compilers, without their hardware. It needs Debian 12.
# Usage: [CHECKS=REGEX] [MODES=plain] sh tools/portability.sh [validate] [metal] [radv] [swiftshader] [subgroups] [floor]
set -eu
cd "$(dirname "$0")/.."

kit=$PWD/.tools/portability
if [ ! -f "$kit/installed" ]; then
    echo "portability: unpacking SwiftShader, SPIRV-Cross and a newer Mesa into .tools/portability"
    rm -rf "$kit"
    mkdir -p "$kit/apt/lists/partial" "$kit/apt/archives/partial"
    # The backports lie on the system's own mirror. apt keeps this list apart, so that the system stays as it is.
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | head -n 1)
    [ -n "$mirror" ] || { echo "portability: this needs the packages of Debian 12"; exit 1; }
    printf 'deb %s %s main\n' "$mirror" bookworm "$mirror" bookworm-backports > "$kit/apt/sources.list"
    apt() {
        apt-get -qq -y -o Dir::Etc::SourceList="$kit/apt/sources.list" -o Dir::Etc::SourceParts=- \
            -o Dir::State::Lists="$kit/apt/lists" -o Dir::Cache="$kit/apt" -o Debug::NoLocking=true "$@"
    }
    apt update
    apt install --download-only --reinstall --no-install-recommends -t bookworm-backports mesa-vulkan-drivers
    (cd "$kit/apt/archives" && apt download chromium-common spirv-cross)
    for package in "$kit"/apt/archives/*.deb; do dpkg --extract "$package" "$kit"; done
    rm -rf "$kit/apt"
    touch "$kit/installed"
fi

lavapipe=$(ls "$PWD"/.tools/vulkan/share/vulkan/icd.d/lvp_icd*.json)
radv=$(ls "$kit"/usr/share/vulkan/icd.d/radeon_icd*.json)
libraries=$(dirname "$(ls "$kit"/usr/lib/*/libvulkan_radeon.so)")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export HOSTRT_CACHE="$scratch" HOSTRT_BACKEND=vulkan
failed=

# Takes a title, then a command as `env` does. Shows its last line, or all of them if it fails.
attempt() {
    title=$1
    shift
    if env "$@" > "$scratch/output" 2>&1; then
        echo "$title: $(tail -n 1 "$scratch/output")"
    else
        cat "$scratch/output"
        echo "$title: FAILED"
        failed=1
    fi
}

tool=".venv/bin/python tools/portability.py"
[ $# -gt 0 ] || set -- validate metal radv swiftshader subgroups floor
for part; do
    # shellcheck disable=SC2086
    case $part in
    validate) attempt "SPIR-V" $tool validate .tools/vulkan/bin/spirv-val ;;
    metal) attempt "Metal" $tool metal "$kit/usr/bin/spirv-cross" ;;
    radv)
        attempt "lavapipe, listing pipelines" VK_ICD_FILENAMES="$lavapipe" $tool list "$scratch/listed.pickle"
        for family in navi21 navi31; do
            attempt "RADV for $family" VK_ICD_FILENAMES="$radv" LD_LIBRARY_PATH="$libraries" \
                RADV_FORCE_FAMILY=$family $tool compile "$scratch/listed.pickle"
        done ;;
    swiftshader) attempt "SwiftShader" VK_ICD_FILENAMES="$kit/usr/lib/chromium/vk_swiftshader_icd.json" $tool check ;;
    subgroups)
        for lanes in 4 16; do
            attempt "lavapipe, subgroups of $lanes" VK_ICD_FILENAMES="$lavapipe" \
                LP_NATIVE_VECTOR_WIDTH=$((32 * lanes)) $tool check
        done ;;
    floor) attempt "lavapipe, at the floor" VK_ICD_FILENAMES="$lavapipe" $tool check floor ;;
    *) echo "portability: the parts are validate, metal, radv, swiftshader, subgroups and floor, got $part"; exit 2 ;;
    esac
done
[ -z "$failed" ]
