"""The rows that train."""

import math
import statistics
from collections.abc import Iterator
from functools import partial

import tensorflow as tf

from bench import graph_rows, keras_training, networks, training
from bench.harness import Bench, Figure, Target

CHECKED_STEPS = 3
# Slow enough that the one batch is not learnt by heart, which would make the gradients denormal.
LEARNING_RATE = 1e-6

MODELS = [
    ("MLP 784-256-128-10, batch 64", partial(training.mlp, widths=[256, 128]), [64, 784]),
    ("MLP 300-1000-500-10, batch 200", partial(training.mlp, widths=[1000, 500]), [200, 300]),
    ("CNN 32-64 on 28x28, batch 32", partial(training.cnn, widths=[32, 64]), [32, 28, 28, 1]),
    (
        "CNN 24-48-96 with norms, batch 20",
        partial(training.cnn, widths=[24, 48, 96], normalised=True),
        [20, 40, 40, 3],
    ),
]


def step_s(bench: Bench, model: training.Training) -> list[float]:
    """On the daemon, and on TensorFlow's server."""
    connect = partial(
        tf.compat.v1.Session,
        graph=model.loss.graph,
        config=tf.compat.v1.ConfigProto(isolate_session_state=True),
    )
    with connect(bench.graphrund.target) as ours, connect(bench.tensorflow.target) as theirs:
        for session in (ours, theirs):
            session.run(model.initialize)
        calls = [partial(model.run_step, session) for session in (ours, theirs)]
        for _ in range(CHECKED_STEPS):
            got, want = (call() for call in calls)
            if not math.isclose(got, want, rel_tol=1e-5):
                raise RuntimeError(f"the daemon's loss is {got}, and TensorFlow's {want}")
        return bench.race(*calls)


def steps(bench: Bench) -> Iterator[Figure]:
    """steps of Adam, and frozen Keras networks at batch 1, from the stock client"""
    times = {}
    adam = partial(tf.compat.v1.train.AdamOptimizer, LEARNING_RATE)
    for work, network, shape in MODELS:
        if bench.wants(work):
            times[work] = step_s(bench, training.build(network, shape, adam()))
    for work, body, shape, words in keras_training.MODELS:
        if bench.wants(work):
            applied = keras_training.network(body, shape, "int64" if words else "float32")
            times[work] = step_s(bench, training.build(applied, shape, adam(), words=words))
    for name in filter(bench.wants, networks.NAMES):
        times[f"{name}, inference"] = [*graph_rows.network(name).steady_s(bench)]
    for work, (ours, theirs) in times.items():
        yield Figure(work, "ms", ours, theirs, Target("speedup", ">=", 1.2))
    if len(times) > 1:
        ours, theirs = map(statistics.geometric_mean, zip(*times.values(), strict=True))
        yield Figure("their geometric mean", "ms", ours, theirs, Target("speedup", ">=", 2))
