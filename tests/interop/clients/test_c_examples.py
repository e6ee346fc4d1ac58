"""The programs in client/examples, run as a reader would run them."""

import subprocess

import numpy as np
import pytest

from daemons import BUILD

X = np.array([[1, -2], [3, 4]], np.float32)
Y = np.maximum(X @ X + 1, 0).sum(0)


def example(name, *arguments):
    command = [BUILD / "client/examples" / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=60).strip()


@pytest.mark.parametrize(("mode", "runs"), [("graph", 1), ("eager", 4), ("lazy", 1)])
def test_each_mode(mode, runs):
    assert example("modes", mode) == f"y = {Y[0]:g} {Y[1]:g}, runs = {runs}"


def test_tensorflow_runs_the_saved_graph(tmp_path):
    import tensorflow as tf

    example("modes", "graph", tmp_path / "saved.pb")
    saved = tf.compat.v1.GraphDef.FromString((tmp_path / "saved.pb").read_bytes())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(saved, name="")
        np.testing.assert_array_equal(session.run("Sum:0", {"x:0": X}), Y)


def test_a_state_loop():
    assert int(example("state_loop")) == sum(i * i for i in range(1001))


def test_two_processes_share_a_handle(graphrund):
    handle = example("shared_handle", graphrund.address)
    assert example("shared_handle", graphrund.address, handle) == "mean = 2.5"
