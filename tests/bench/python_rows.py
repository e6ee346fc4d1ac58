"""The rows for graphrun's Python client."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import tensorflow as tf

import graphrun
from bench import servers
from bench.harness import Bench, Figure, Target

PACKAGE = servers.BUILD / "client/python"


def python_client(bench: Bench) -> Iterator[Figure]:
    """x + 1 on 4 floats and on 16 MiB, from the Python client, beside TensorFlow's two ends"""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None], "x")
        y = tf.add(x, 1.0, "y")
    with (
        graphrun.connect(bench.graphrund.address) as client,
        client.load(graph.as_graph_def().SerializeToString()) as session,
        tf.compat.v1.Session(bench.tensorflow.target, graph) as stock,
    ):
        for size, floats, unit, speedup in [("4 floats", 4, "us", 6), ("16 MiB", 4 << 20, "ms", 3)]:
            value = np.arange(floats, dtype=np.float32)
            calls = [partial(session.run, "y", {"x": value}), partial(stock.run, y, {x: value})]
            for call in calls:
                np.testing.assert_array_equal(call(), value + 1)
            ours, theirs = bench.race(*calls)
            target = Target("speedup", ">=", speedup)
            yield Figure(f"x + 1 on {size}, Python client", unit, ours, theirs, target)


def fed_handle(bench: Bench) -> Iterator[Figure]:
    """a slice of 4 floats from a handle of 256 MiB, beside one from a handle of 1 KiB"""
    with tf.Graph().as_default() as graph:
        tf.slice(tf.compat.v1.placeholder(tf.float32, [None], "x"), [1], [4], "y")
    with (
        graphrun.connect(bench.graphrund.address) as client,
        client.load(graph.as_graph_def().SerializeToString()) as session,
    ):
        handles = [client.put(np.arange(floats, dtype=np.float32)) for floats in (64 << 20, 256)]
        calls = [partial(session.run, "y", {"x": handle}) for handle in handles]
        for call in calls:
            np.testing.assert_array_equal(call(), [1, 2, 3, 4])
        large, small = bench.race(*calls)
    # "No more" allows for the noise between two medians of the same work.
    yield Figure("fed by a 256 MiB handle", "us", large, small, Target("cost", "<=", 1.05), "1 KiB")


def import_time(bench: Bench) -> Iterator[Figure]:
    """what `import graphrun` adds to `import numpy`"""
    script = """
from time import perf_counter as now
start = now(); import numpy; middle = now(); import graphrun; print(now() - middle, middle - start)
"""
    command = [sys.executable, "-c", script]
    # The first round compiles the bytecode, as installing does.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    rounds = [
        subprocess.check_output(command, cwd=PACKAGE, env=env).split()
        for _ in range(bench.repeats + 1)
    ]
    ours, numpy = (statistics.median(map(float, times[1:])) for times in zip(*rounds, strict=True))
    yield Figure(
        "import graphrun, after NumPy", "ms", ours, numpy, Target("value", "<", 20), "NumPy"
    )
