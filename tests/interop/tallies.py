"""A model that counts its runs, a cluster that serves it, and calls to both."""

import http.client
import json
from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf

import graphrun
import native
from daemons import PATIENCE_S
from proxies import Cluster

X = np.array([1, 2], np.float32)
KEY = "graphrun-replica"
SPIN = native.run_request(
    "", "a/count", {}, pipeline=[{"name": "a", "model": "m", "signature": "add_and_spin"}]
)
SPIN_JSON = json.dumps({"signature_name": "add_and_spin", "inputs": {}})


class Tally(tf.Module):
    def __init__(self):
        self.count = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "x")])
    def plus(self, x):
        return {"y": x + 1}

    @tf.function(input_signature=[])
    def read(self):
        return {"count": self.count + 0}

    @tf.function(input_signature=[])
    def add(self):
        return {"count": self.count.assign_add(1)}

    @tf.function(input_signature=[])
    def add_and_spin(self):
        """Counts, and then takes hours."""
        with tf.control_dependencies([self.count.assign_add(1)]):
            start = tf.cast(self.count, tf.int64)
        return {"count": tf.while_loop(lambda i: i < 1 << 40, lambda i: [i + 1], [start])[0]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The flags that serve a Tally as "m"."""
    folder, tally = tmp_path_factory.mktemp("tally"), Tally()
    signatures = {name: getattr(tally, name) for name in ("read", "add", "add_and_spin")}
    tf.saved_model.save(tally, folder, {"serving_default": tally.plus, **signatures})
    return "--model", f"m={folder}"


@pytest.fixture
def cluster(served):
    with Cluster(*served, "--leave-seconds", "0") as running:
        yield running


def count_on(daemon):
    with graphrun.connect(daemon.address) as client:
        return int(client.open("m").run("read/count"))


def connect_http(address):
    return closing(http.client.HTTPConnection(address, timeout=PATIENCE_S))


def infer(connection, x=None, key=None, **output):
    """Gives the status, the replica that answered, and the reply. `x` may be a handle's id."""
    given = (
        {"parameters": {"handle": x}} if x else {"datatype": "FP32", "shape": [2], "data": [1, 2]}
    )
    body = {"inputs": [{"name": "x", **given}], "outputs": [{"name": "y", "parameters": output}]}
    connection.request("POST", "/v2/models/m/infer", json.dumps(body), {KEY: key} if key else {})
    reply = connection.getresponse()
    return reply.status, reply.headers[KEY], json.load(reply)
