"""Checks that the #includes of the named files point the way that docs/architecture.md says."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each layer may include, besides itself. A file is in the layer with the longest prefix.
ENGINE = ["server/graph/", "server/compile/", "kernels/", "common/"]
WIRE = ["common/rpc/", "proto/"]
MAY_INCLUDE = {
    "proto/": [],
    "common/": [],
    "common/rpc/": ["common/", "proto/"],
    "kernels/simd/": ["common/"],
    "kernels/": ["kernels/simd/", "common/"],
    "server/json": ["common/"],
    "server/graph/": ["common/"],
    "server/compile/": ENGINE,
    "server/dialects/": [*ENGINE, *WIRE, "server/json"],
    "server/runtime/": [*ENGINE, "server/dialects/", "server/json"],
    "server/api/": [*ENGINE, *WIRE, "kernels/simd/", "server/dialects/", "server/runtime/"],
    "client/": ["common/", *WIRE],
    "client/cli/": ["client/", "common/", "common/rpc/"],
    "client/python/": ["client/", "common/"],
    "client/examples/": [],
}
DIALECT = re.compile(r"server/dialects/(\w+)/")
# The folders of server/api/ that each may include, besides the files at its top.
API_PART = re.compile(r"server/api/(?:(\w+)/)?")
API_MAY_INCLUDE: dict[str | None, list[str]] = {
    "grpc": ["access"],
    "native": ["grpc"],
    "master": ["grpc"],
    "kserve": ["grpc"],
    "serving": ["grpc", "models"],
    "http": ["access", "kserve", "serving"],
    "operations": ["grpc", "http"],
}
INCLUDE = re.compile(r'#\s*include "((?:client|common|kernels|proto|server|tests)/.*)"')


def layer_of(path: str) -> str | None:
    return max((layer for layer in MAY_INCLUDE if path.startswith(layer)), key=len, default=None)


def fault_of(path: str, included: str) -> str | None:
    layer = layer_of(path)
    if layer is None:
        return "the file is in no layer"
    if layer_of(included) not in [layer, *MAY_INCLUDE[layer]]:
        return f"{layer} may not include {included}"
    ours, theirs = DIALECT.match(path), DIALECT.match(included)
    if ours and theirs and ours[1] != theirs[1]:
        return f"one dialect may not include another's {included}"
    ours, theirs = API_PART.match(path), API_PART.match(included)
    if ours and theirs and ours[1] != "daemon":
        allowed = [None, ours[1], *API_MAY_INCLUDE.get(ours[1], [])]
        return None if theirs[1] in allowed else f"{ours[0]} may not include {included}"
    return None


def faults_in(path: Path) -> Iterator[str]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if (included := INCLUDE.match(line)) and (fault := fault_of(str(path), included[1])):
            yield f"{path}:{number}: {fault}"


if __name__ == "__main__":
    paths = [path for path in map(Path, sys.argv[1:]) if path.parts[0] != "tests"]
    sys.exit("\n".join(fault for path in paths for fault in faults_in(path)) or None)
