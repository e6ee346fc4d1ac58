"""A daemon with several principals, each of whom speaks every protocol."""

import http.client
import json
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow_serving.apis import (
    session_service_pb2,
)

import native
from daemons import PATIENCE_S, Daemon
from native import v1
from protocols import Caller

RIGHTS = {"alice": "call,graphs", "bob": "call,graphs", "root": "call,graphs,admin"}
TOKENS = {name: f"{name}-0123456789abcdef0123456789abcdef" for name in RIGHTS}


def start(folder: Path, *flags: str) -> Daemon:
    tokens = folder / "tokens"
    tokens.write_text("".join(f"{name} {TOKENS[name]} {RIGHTS[name]}\n" for name in RIGHTS))
    tokens.chmod(0o600)
    return Daemon("--tokens", str(tokens), "--http", "127.0.0.1:0", *flags)


class Principal(Caller):
    def __init__(self, daemon: Daemon, name: str) -> None:
        self.token, self.http_address = TOKENS[name], daemon.http_address
        super().__init__(daemon, self.token)
        self._session_run = self.channel.unary_unary(
            "/tensorflow.serving.SessionService/SessionRun",
            session_service_pb2.SessionRunRequest.SerializeToString,
            session_service_pb2.SessionRunResponse.FromString,
        )

    def open_served(self, model: str) -> str:
        return self.stub.CreateSession(native.pb.CreateSessionRequest(served_model=model)).session

    def open_partial(self, session: str, feeds: list[str], fetches: list[str]) -> str:
        request = native.pb.OpenPartialRunRequest(session=session, feeds=feeds, fetches=fetches)
        return self.stub.OpenPartialRun(request).partial_run

    def session_run(
        self, model: str, fetches: list[str], feeds: dict[str, Any], **fields: Any
    ) -> list[Any]:
        fed = [{"name": name, "tensor": tf.make_tensor_proto(x)} for name, x in feeds.items()]
        request = session_service_pb2.SessionRunRequest(
            model_spec={"name": model}, fetch=fetches, feed=fed, **fields
        )
        return [tf.make_ndarray(named.tensor) for named in self._session_run(request).tensor]

    def http(self, path: str, body: Any = None) -> tuple[int, str]:
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE_S)
        try:
            method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, path, data, {"Authorization": f"Bearer {self.token}"})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        finally:
            connection.close()


def _state() -> None:
    """A variable, a handle and a checkpoint, each with the nodes that write and read it."""
    with tf.Graph.container(v1.get_default_graph(), "box"):
        v = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[1, 2], shared_name="v")
    x, path = v1.placeholder(tf.float32, name="x"), v1.placeholder(tf.string, [], "path")
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=v, value=x)]):
        tf.identity(x, "set")
    tf.raw_ops.ReadVariableOp(resource=v, dtype=tf.float32, name="get")
    tf.raw_ops.VarIsInitializedOp(resource=v, name="is_set")
    tf.raw_ops.GetSessionHandle(value=x, name="keep")
    tf.raw_ops.GetSessionTensor(handle=path, dtype=tf.float32, name="kept")
    with tf.control_dependencies([tf.raw_ops.DeleteSessionTensor(handle=path)]):
        tf.constant(0, name="delete")
    keys = {"prefix": path, "tensor_names": ["x"], "shape_and_slices": [""]}
    with tf.control_dependencies([tf.raw_ops.SaveV2(**keys, tensors=[x])]):
        tf.identity(x, "save")
    tf.raw_ops.RestoreV2(**keys, dtypes=[tf.float32], name="restore")


STATE = native.graph_def(_state)
