#!/usr/bin/env bash
# `./dev port aarch64 [TEST...]`: cross-compiles the kernels, and runs their tests under qemu-user.
set -euo pipefail
folder=build/aarch64
sysroot=$PWD/build/ports/arm64
libraries=$sysroot/usr/lib/aarch64-linux-gnu
(($#)) || set -- kernels array math nn nn_serial

# apt gets a state of its own, so this machine's packages and architectures stay as they are.
make_sysroot() {
    local state=$sysroot.apt draft=$sysroot.draft package link wanted=()
    for package in $BUILD_PACKAGES; do
        [[ $package != @(lib*|check|rapidjson-dev) ]] || wanted+=("$package")
    done
    rm -rf "$draft"
    mkdir -p "$state"/{lists,archives}/partial "$draft"
    local apt=(
        apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
        -o APT::Sandbox::User="$(id -un)"
    )
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${wanted[@]}"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --extract "$package" "$draft"
    done
    find "$draft" -lname '/*' | while read -r link; do
        ln -sfn "$sysroot$(readlink "$link")" "$link"
    done
    mv "$draft" "$sysroot"
    rm -r "$state"
}

# OpenBLAS stays in a folder of its own, since no package script has made it the default.
describe_target() {
    cat <<END
[constants]
libraries = '$libraries'
blas = libraries / 'openblas-pthread'
flags = ['--sysroot=$sysroot']
launcher = [$(command -v ccache >/dev/null && echo "'ccache'")]

[binaries]
c = launcher + ['aarch64-linux-gnu-gcc'] + flags
cpp = launcher + ['aarch64-linux-gnu-g++'] + flags
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = ['qemu-aarch64', '-cpu', 'cortex-a72', '-L', '$sysroot', '-E', 'LD_LIBRARY_PATH=' + blas]

[properties]
sys_root = '$sysroot'
pkg_config_libdir = [libraries / 'pkgconfig', blas / 'pkgconfig', '$sysroot/usr/lib/pkgconfig', '$sysroot/usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
}

[[ -d $sysroot ]] || make_sysroot
if [[ ! -f $folder/build.ninja ]]; then
    describe_target >"$sysroot.ini"
    meson setup $folder --cross-file "$sysroot.ini" -Dwerror=true -Dpython=false
fi
meson compile -C $folder -j "${JOBS:-0}" "${@/#/test_}"
CK_TIMEOUT_MULTIPLIER=10 meson test -C $folder --no-rebuild --print-errorlogs -t 10 "$@"
