"""Tokens, certificates and a small model for daemons that authenticate."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from daemons import PATIENCE_S

RIGHTS = {"caller": "call", "author": "graphs", "keeper": "admin", "root": "call,graphs,admin"}
TOKENS = {name: f"{name[::-1]}+5ecret/0123456789abcdef==" for name in RIGHTS}
MODEL = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 18]> m (float[N] x) => (float[N] y) { y = Neg(x) }'
).SerializeToString()


def write_tokens(folder: Path) -> str:
    """Gives the flag. Besides those in RIGHTS, "notebook" has no token."""
    lines = [f"{name} {TOKENS[name]} {rights}\n" for name, rights in RIGHTS.items()]
    (folder / "tokens").write_text("".join(lines) + "notebook - call,graphs\n")
    return f"--tokens={folder}/tokens"


def serving_flags(folder: Path) -> tuple[str, ...]:
    """Serves MODEL as "m", on HTTP too."""
    (folder / "m.onnx").write_bytes(MODEL)
    return f"--model=m={folder}/m.onnx", "--http=127.0.0.1:0"


def bearer(name: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {TOKENS[name]}"} if name else {}


def curl(url: str, *flags: Any, token: str | None = None) -> tuple[int, str]:
    """The status, which is 0 if there was no reply, and the body."""
    headers = [f"-H{key}: {value}" for key, value in bearer(token).items()]
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", *headers, *flags, url]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S).stdout
    return int(printed[-3:]), printed[:-3]


def openssl(*args: Any) -> None:
    subprocess.run(["openssl", *args], capture_output=True, check=True, timeout=PATIENCE_S)


@dataclass(frozen=True)
class Identity:
    cert: Path
    key: Path


def certify(stem: Path, name: str, issuer: Identity | None = None, *extensions: str) -> Identity:
    """With no issuer, an authority."""
    made = Identity(stem.with_suffix(".crt"), stem.with_suffix(".key"))
    flags: list[Any] = ["-subj", f"/CN={name}", "-keyout", made.key, "-out", made.cert]
    if issuer:
        flags += ["-CA", issuer.cert, "-CAkey", issuer.key]
        extensions += ("basicConstraints=CA:FALSE",)
    flags += [word for extension in extensions for word in ("-addext", extension)]
    openssl("req", "-x509", "-noenc", "-newkey", "ec", "-pkeyopt", "group:P-256", *flags)
    return made
