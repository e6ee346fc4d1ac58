#!/usr/bin/env bash
# `./dev port clang`: builds everything with clang, and runs the unit tests.
set -euo pipefail
folder=build/clang
launcher=$(command -v ccache || true)

[[ -f $folder/build.ninja ]] ||
    CC="$launcher clang" CXX="$launcher clang++" meson setup $folder -Dwerror=true
meson compile -C $folder -j "${JOBS:-0}"
meson test -C $folder --no-rebuild --print-errorlogs
