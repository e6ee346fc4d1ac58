"""Prints docs/ops.md, from the ops that the daemon says it supports."""

import itertools
import textwrap
from collections.abc import Iterable

import graphrun

HEAD = """# Supported ops

`graphrund` runs {tensorflow} TensorFlow ops and {onnx} ONNX ops. `graphrun ops` prints the same
lists from a running daemon, and `graphrun ops --json` adds TensorFlow's signatures. Any other op
matters only to a run that needs it. The notes on [TensorFlow's ops](tensorflow-ops.md) and
[ONNX](onnx.md) list the differences. `./dev ops` writes this page from the registries.
"""


def section(title: str, ops: Iterable[str]) -> list[str]:
    names = sorted(ops, key=str.lower)
    return [f"## {title}\n"] + [
        textwrap.fill(f"**{letter}** " + ", ".join(f"`{name}`" for name in group), 120) + "\n"
        for letter, group in itertools.groupby(names, lambda name: name[0].upper())
    ]


def page(client: graphrun.Client) -> str:
    tensorflow, onnx = client.ops(), client.onnx_ops()
    head = HEAD.format(tensorflow=len(tensorflow), onnx=len(onnx))
    return "\n".join([head, *section("TensorFlow", tensorflow), *section("ONNX", onnx)])


if __name__ == "__main__":
    with graphrun.connect() as connected:
        print(page(connected), end="")
