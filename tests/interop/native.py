"""The native protocol as a user of generated stubs meets it, with no help from our own client."""

import importlib
import math
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc_tools import protoc

from daemons import ROOT

with tempfile.TemporaryDirectory() as _folder:
    _outputs = [f"--python_out={_folder}", f"--grpc_python_out={_folder}"]
    assert protoc.main(["protoc", f"-I{ROOT / 'proto'}", *_outputs, "graphrun.proto"]) == 0
    sys.path.insert(0, _folder)
    pb: Any = importlib.import_module("graphrun_pb2")
    _stubs: Any = importlib.import_module("graphrun_pb2_grpc")
    sys.path.remove(_folder)

v1 = tf.compat.v1
MIB = 1 << 20


@dataclass(frozen=True)
class Keep:
    name: str


def dtype_number(array: np.ndarray) -> int:
    return pb.DType.Value("STRING" if array.dtype == object else array.dtype.name.upper())


def numpy_dtype(number: int) -> Any:
    return tf.as_dtype(pb.DType.Name(number).lower()).as_numpy_dtype


def to_message(array: np.ndarray) -> Any:
    elements = {"strings": array.flat} if array.dtype == object else {"data": array.tobytes()}
    return pb.Tensor(dtype=dtype_number(array), shape=array.shape, **elements)


def to_array(message: Any) -> np.ndarray:
    if message.dtype == pb.STRING:
        return np.array(list(message.strings), object).reshape(message.shape)
    return np.frombuffer(message.data, numpy_dtype(message.dtype)).reshape(message.shape)


def to_fetch(tree: Any) -> Any:
    if isinstance(tree, str):
        return pb.Fetch(name=tree)
    if isinstance(tree, Keep):
        return pb.Fetch(keep=tree.name)
    if isinstance(tree, dict):
        entries = [pb.Fetch.Entry(key=key, value=to_fetch(item)) for key, item in tree.items()]
        return pb.Fetch(dict=pb.Fetch.Dict(entries=entries))
    return pb.Fetch(**{type(tree).__name__: pb.Fetch.Sequence(items=map(to_fetch, tree))})


def to_tree(result: Any, tensors: Any) -> Any:
    """Arrays, handles and None, in lists, tuples and dicts."""
    match result.WhichOneof("kind"):
        case "tensor":
            return to_array(tensors[result.tensor])
        case "handle":
            return result.handle
        case "list":
            return [to_tree(item, tensors) for item in result.list.items]
        case "tuple":
            return tuple(to_tree(item, tensors) for item in result.tuple.items)
        case "dict":
            return {entry.key: to_tree(entry.value, tensors) for entry in result.dict.entries}
        case kind:
            assert kind == "op"
            return None


def to_feed(name: str, value: Any) -> Any:
    """From an array, a Tensor, a Handle, or a Feed's other fields."""
    if isinstance(value, dict):
        return pb.Feed(name=name, **value)
    if isinstance(value, pb.Handle):
        return pb.Feed(name=name, handle=value.id)
    return pb.Feed(name=name, tensor=value if isinstance(value, pb.Tensor) else to_message(value))


def run_request(session: str, fetch: Any, feeds: dict[str, Any], **fields: Any) -> Any:
    fed = [to_feed(name, value) for name, value in feeds.items()]
    return pb.RunRequest(session=session, fetch=to_fetch(fetch), feeds=fed, **fields)


def graph_def(build: Callable[[], Any]) -> Any:
    with tf.Graph().as_default() as graph:
        build()
    return graph.as_graph_def()


def _arithmetic() -> None:
    x = v1.placeholder(tf.float32, name="x")
    pair = v1.placeholder(tf.float32, [2], name="pair")
    plus = tf.add(x, 1.0, name="plus")
    tf.multiply(plus, plus, name="square")
    tf.reshape(plus, [-1, 1], name="column")
    tf.add(x, pair, name="sum")
    tf.group(plus, name="op")


ARITHMETIC = graph_def(_arithmetic)


class Client:
    """One connection."""

    def __init__(self, address: str) -> None:
        options = {"grpc.max_receive_message_length": -1, "grpc.use_local_subchannel_pool": 1}
        self.channel = grpc.insecure_channel(address, list(options.items()))
        self.stub = _stubs.GraphRunStub(self.channel)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def open(self, graph: Any = ARITHMETIC, **fields: Any) -> str:
        source = pb.Graph(data=graph.SerializeToString())
        return self.stub.CreateSession(pb.CreateSessionRequest(graph=source, **fields)).session

    def run(self, session: str, fetch: Any, feeds: dict[str, Any], **fields: Any) -> Any:
        reply = self.stub.Run(run_request(session, fetch, feeds, **fields))
        return to_tree(reply.result, reply.tensors)

    def assert_usable(self, session: str) -> None:
        """For a session on ARITHMETIC."""
        assert self.run(session, "plus", {"x": np.array(2, np.float32)}) == 3

    def put(self, array: np.ndarray, **fields: Any) -> Any:
        return self.stub.PutHandle(pb.PutHandleRequest(tensor=to_message(array), **fields))

    def read(self, handle: Any) -> np.ndarray:
        return to_array(self.stub.ReadHandle(pb.ReadHandleRequest(handle=handle.id)))

    def release(self, *handles: Any) -> None:
        self.stub.ReleaseHandles(pb.ReleaseHandlesRequest(handles=[h.id for h in handles]))

    def exists(self, handle: Any) -> bool:
        try:
            self.read(handle)
        except grpc.RpcError as error:
            assert error.code() == grpc.StatusCode.NOT_FOUND
            return False
        return True

    def upload_chunks(self, header: Any, chunks: Iterable[bytes], **fields: Any) -> Any:
        def requests() -> Iterator[Any]:
            yield pb.UploadRequest(header=header, **fields)
            yield from (pb.UploadRequest(chunk=chunk) for chunk in chunks)

        return self.stub.Upload(requests())

    def upload(self, array: np.ndarray, chunk_bytes: int = MIB, **fields: Any) -> Any:
        if array.dtype == object:
            data = np.array([len(s) for s in array.flat], "<u8").tobytes() + b"".join(array.flat)
        else:
            data = array.tobytes()
        header = pb.TensorHeader(dtype=dtype_number(array), shape=array.shape, size_bytes=len(data))
        chunks = (data[i : i + chunk_bytes] for i in range(0, len(data), chunk_bytes))
        return self.upload_chunks(header, chunks, **fields)

    def download(self, handle_id: str, release: bool = False) -> np.ndarray:
        first, *rest = self.stub.Download(pb.DownloadRequest(handle=handle_id, release=release))
        header, data = first.header, b"".join(reply.chunk for reply in rest)
        assert len(data) == header.size_bytes
        assert all(0 < len(reply.chunk) <= MIB for reply in rest)
        if header.dtype != pb.STRING:
            return np.frombuffer(data, numpy_dtype(header.dtype)).reshape(header.shape)
        lengths = np.frombuffer(data, "<i8", math.prod(header.shape))
        ends = lengths.nbytes + np.cumsum(lengths)
        strings = [data[end - length : end] for end, length in zip(ends, lengths, strict=True)]
        return np.array(strings, object).reshape(header.shape)


@contextmanager
def refused(code: str, fragment: str = "") -> Iterator[None]:
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert fragment in caught.value.details()
