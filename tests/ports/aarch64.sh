#!/usr/bin/env bash
# `./dev port aarch64 [TEST...]`: cross-compiles both programs. Under qemu-user it runs the unit
# tests, or those named, and then compares the daemon's ops with the oracles'.
set -euo pipefail
folder=build/aarch64
sysroot=$PWD/build/ports/arm64
libraries=$sysroot/usr/lib/aarch64-linux-gnu
# OpenBLAS stays in a folder of its own, since no package script has made it the default.
blas=$libraries/openblas-pthread
emulator=(qemu-aarch64 -cpu cortex-a72 -L "$sysroot" -E "LD_LIBRARY_PATH=$blas")
(($#)) || set -- common kernels array math nn nn_serial server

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

describe_target() {
    cat <<END
[constants]
flags = ['--sysroot=$sysroot']
launcher = [$(command -v ccache >/dev/null && echo "'ccache'")]

[binaries]
c = launcher + ['aarch64-linux-gnu-gcc'] + flags
cpp = launcher + ['aarch64-linux-gnu-g++'] + flags
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
pkgconfig = 'pkg-config'
exe_wrapper = [$(printf "'%s', " "${emulator[@]}")]

[properties]
sys_root = '$sysroot'
pkg_config_libdir = ['$libraries/pkgconfig', '$blas/pkgconfig', '$sysroot/usr/lib/pkgconfig', '$sysroot/usr/share/pkgconfig']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
END
}

# A build folder for pytest, with the emulated daemon and this machine's own Python package.
make_stand_in() {
    mkdir -p "$1"/{client,server/api}
    ln -sfn "$PWD/build/release/client/python" "$1/client/python"
    printf '#!/usr/bin/env bash\nexec %s "$@"\n' \
        "${emulator[*]@Q} '$PWD/$folder/server/api/graphrund'" >"$1/server/api/graphrund"
    chmod +x "$1/server/api/graphrund"
}

[[ -d $sysroot ]] || make_sysroot
if [[ ! -f $folder/build.ninja ]]; then
    describe_target >"$sysroot.ini"
    meson setup $folder --cross-file "$sysroot.ini" -Dwerror=true -Dpython=false
fi
meson compile -C $folder -j "${JOBS:-0}" graphrund graphrun:executable "${@/#/test_}"
CK_TIMEOUT_MULTIPLIER=10 meson test -C $folder --no-rebuild --print-errorlogs -t 10 "$@"

make_stand_in build/ports/emulated
# The one left out asks for the instruction sets of the machine that pytest runs on.
GRAPHRUN_BUILD=$PWD/build/ports/emulated .venv/bin/pytest -q tests/interop/{tf_ops,onnx_ops} \
    -k 'not every_instruction_set_gives_the_same_stream'
