"""The graph that the tests of the Python package run, and fixtures that load it."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import tensorflow as tf

from daemons import PATIENCE_S
from native import ARITHMETIC, graph_def, v1

NUMBERS = ["bool", "float16", "float32", "float64"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def _build():
    tf.import_graph_def(ARITHMETIC, name="")
    for dtype in [*NUMBERS, "bfloat16", "string"]:
        tf.identity(v1.placeholder(dtype, name=dtype), name=f"{dtype}_out")
    # Minutes of work, unless it is stopped.
    y = square = tf.fill([2000, 2000], v1.placeholder(tf.float32, [], name="seed"))
    for _ in range(500):
        y = tf.matmul(y, square)
    tf.reduce_sum(y, name="slow")


GRAPH = graph_def(_build).SerializeToString()
SLOW = ("slow", {"seed": np.zeros((), np.float32)})


@pytest.fixture
def loaded(client):
    with client.load(GRAPH) as session:
        yield session


@pytest.fixture
def spawn(graphrund, tmp_path):
    """Starts a script that has `graphrun`, `np`, ADDRESS, GRAPH and SLOW."""
    (tmp_path / "graph.pb").write_bytes(GRAPH)
    started = []

    def start(script, first="", **options):
        prelude = f"""{first}
import os, sys, time, numpy as np, graphrun
ADDRESS, GRAPH, SLOW = {graphrund.address!r}, "graph.pb", ("slow", {{"seed": 0}})
"""
        command = [sys.executable, "-u", "-X", "dev", "-c", prelude + textwrap.dedent(script)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def output_of(process):
    out, err = process.communicate(timeout=4 * PATIENCE_S)
    assert process.returncode == 0, err
    return out
