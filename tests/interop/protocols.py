"""One request to a served model from `x` to `y`, by each protocol."""

import http.client
import json
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import (
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)
from tritonclient.grpc import service_pb2, service_pb2_grpc

import native
from daemons import PATIENCE_S, Daemon
from faults import NoMemory
from master_wire import Master


class Caller(native.Client):
    """A connection to each of a daemon's ports."""

    def __init__(self, daemon: Daemon, token: str = "") -> None:
        super().__init__(daemon.address)
        self.headers = {"authorization": f"Bearer {token}"} if token else {}
        if token:
            self.channel = grpc.intercept_channel(self.channel, _Metadata(self.headers))
            self.stub = type(self.stub)(self.channel)
        self.master = Master(self.channel)
        self.serving = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)
        self.triton = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)
        self.web = http.client.HTTPConnection(daemon.http_address, timeout=PATIENCE_S)

    def __exit__(self, *_: object) -> None:
        self.web.close()
        super().__exit__()

    def ask(self, path: str, body: Any = None) -> bytes:
        data = body and json.dumps(body).encode()
        self.web.request("POST" if body else "GET", path, data, self.headers)
        reply = self.web.getresponse()
        text = reply.read()
        if reply.status == http.HTTPStatus.TOO_MANY_REQUESTS:
            raise NoMemory(json.loads(text)["error"])
        assert reply.status == http.HTTPStatus.OK, text
        return text

    def reload(self, config: str) -> None:
        request = model_management_pb2.ReloadConfigRequest()
        text_format.Parse(config, request.config)
        self.models.HandleReloadConfigRequest(request)

    def predict(self, model: str, x: np.ndarray) -> Any:
        inputs = {"x": tf.make_tensor_proto(x)}
        request = predict_pb2.PredictRequest(model_spec={"name": model}, inputs=inputs)
        return tf.make_ndarray(self.serving.Predict(request).outputs["y"])

    def rest(self, model: str, x: np.ndarray) -> Any:
        reply = self.ask(f"/v1/models/{model}:predict", {"instances": x.tolist()})
        return json.loads(reply)["predictions"]

    def kserve(self, model: str, x: np.ndarray) -> Any:
        request = service_pb2.ModelInferRequest(
            model_name=model,
            inputs=[{"name": "x", "datatype": "FP32", "shape": x.shape}],
            raw_input_contents=[x.tobytes()],
        )
        reply = self.triton.ModelInfer(request)
        return np.frombuffer(reply.raw_output_contents[0], "f4").reshape(reply.outputs[0].shape)

    def kserve_http(self, model: str, x: np.ndarray) -> Any:
        inputs = [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}]
        (y,) = json.loads(self.ask(f"/v2/models/{model}/infer", {"inputs": inputs}))["outputs"]
        return np.reshape(y["data"], y["shape"])

    def pipeline(self, model: str, x: np.ndarray) -> Any:
        """The second step passes on what the first gives it."""
        link = {"name": "x", "source": "first/y"}
        steps = [
            {"name": "first", "model": model},
            {"name": "then", "model": model, "links": [link]},
        ]
        return self.run("", "then/x", {"first/x": x}, pipeline=steps)


PROTOCOLS = [Caller.predict, Caller.rest, Caller.kserve, Caller.kserve_http, Caller.pipeline]


class _Metadata(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
):
    def __init__(self, headers: dict[str, str]) -> None:
        self._metadata = list(headers.items())

    def intercept_unary_unary(self, proceed: Any, details: Any, request: Any) -> Any:
        return proceed(details._replace(metadata=self._metadata), request)

    intercept_unary_stream = intercept_stream_unary = intercept_unary_unary
