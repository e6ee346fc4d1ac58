"""TensorFlow Serving's signatures, and clients of its gRPC and REST APIs."""

import json
import urllib.error
import urllib.request

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import (
    get_model_status_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from daemons import PATIENCE_S

v1 = tf.compat.v1
CLASSIFY, REGRESS = "tensorflow/serving/classify", "tensorflow/serving/regress"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def signature(inputs, outputs, method="tensorflow/serving/predict"):
    def describe(tensors):
        return {alias: v1.saved_model.build_tensor_info(t) for alias, t in tensors.items()}

    return v1.saved_model.build_signature_def(describe(inputs), describe(outputs), method)


def predict_request(feeds, name="m", **spec):
    inputs = {alias: tf.make_tensor_proto(value) for alias, value in feeds.items()}
    return predict_pb2.PredictRequest(model_spec={"name": name, **spec}, inputs=inputs)


class Client:
    def __init__(self, daemon):
        self.daemon = daemon
        self.channel = grpc.insecure_channel(daemon.address)
        self.stub = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def reply(self, feeds, **spec):
        return self.stub.Predict(predict_request(feeds, **spec), timeout=PATIENCE_S).outputs

    def predict(self, feeds, **spec):
        return {alias: tf.make_ndarray(y) for alias, y in self.reply(feeds, **spec).items()}

    def adds(self, name="m", **spec):
        return int(self.predict({"x": np.zeros(1, np.float32)}, name=name, **spec)["y"][0])

    def reload(self, text):
        request = model_management_pb2.ReloadConfigRequest()
        text_format.Parse(text, request.config)
        return self.models.HandleReloadConfigRequest(request, timeout=PATIENCE_S)

    def status(self, name):
        request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
        return self.models.GetModelStatus(request, timeout=PATIENCE_S).model_version_status[0]


def ask(address, path, body=None, **headers):
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    try:
        reply = OPENER.open(
            urllib.request.Request(f"http://{address}{path}", data, headers), None, PATIENCE_S
        )
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        assert reply.headers["Content-Type"] == "application/json"
        return reply.status, json.load(reply)


def assert_refused(code, words, call, *args, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **options)
    assert caught.value.code() == code
    assert words in caught.value.details()
