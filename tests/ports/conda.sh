#!/usr/bin/env bash
# `./dev port conda [PYTEST_ARGUMENT...]`: builds against conda-forge's newest gRPC and protobuf-c,
# and runs the unit tests and those that depend most on the transport.
set -euo pipefail
folder=build/conda
grpc=$PWD/build/ports/libgrpc
protobuf=$PWD/build/ports/protobuf-c
(($#)) || set -- tests/interop/{operations/test_{daemon,metrics,tls},serving/test_grpc_transport}.py \
    tests/interop/{sessions/test_{hatch,native_runs,tf_session},clients/test_library}.py

command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH." >&2 && exit 1; }
# Each has a prefix of its own, or the older of their two protobufs would hold the other back.
for prefix in "$grpc" "$protobuf"; do
    [[ -d $prefix/lib/pkgconfig ]] ||
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "${prefix##*/}"
    basename "$prefix/conda-meta/${prefix##*/}"-[0-9]*.json .json
done

# gRPC needs the C++ library that came with it, which is newer than the compiler's.
describe_libraries() {
    cat <<END
[constants]
libraries = ['-L$grpc/lib', '-Wl,-rpath,$grpc/lib:$protobuf/lib']

[binaries]
protoc-c = '$protobuf/protoc-c'

[built-in options]
pkg_config_path = ['$grpc/lib/pkgconfig', '$protobuf/pkgconfig']
c_link_args = libraries
cpp_link_args = libraries
END
}

if [[ ! -f $folder/build.ninja ]]; then
    mkdir -p "$protobuf/pkgconfig"
    ln -sf ../lib/pkgconfig/libprotobuf-c.pc "$protobuf/pkgconfig"
    printf '#!/bin/sh\nPATH="%s/bin" exec protoc "$@"\n' "$protobuf" >"$protobuf/protoc-c"
    chmod +x "$protobuf/protoc-c"
    describe_libraries >build/ports/conda.ini
    meson setup $folder --native-file build/ports/conda.ini -Dwerror=true
fi
meson compile -C $folder -j "${JOBS:-0}"
meson test -C $folder --no-rebuild --print-errorlogs
# NumPy would load the system's C++ library first.
LD_PRELOAD=$grpc/lib/libstdc++.so.6 GRAPHRUN_BUILD=$PWD/$folder .venv/bin/pytest -q "$@"
