"""gRPC reflection, through clients that know nothing of the daemon's protocols."""

import json
import shutil
import subprocess

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from daemons import PATIENCE_S
from repositories import adder

REFLECTION = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]
SPEC = {"modelSpec": {"name": "m"}}
TWO = {"dtype": 1, "tensorShape": {"dim": [{"size": 1}]}, "floatVal": [2]}
# A request to each of the other services, and a part of its reply.
CALLS = {
    "graphrun.GraphRun/GetStatus": ({}, "memoryLimitBytes"),
    "grpc.health.v1.Health/Check": ({}, "SERVING"),
    "inference.GRPCInferenceService/ModelMetadata": ({"name": "m"}, "FP32"),
    "tensorflow.MasterService/ListDevices": ({}, "CPU:0"),
    "tensorflow.serving.ModelService/GetModelStatus": (SPEC, "AVAILABLE"),
    "tensorflow.serving.PredictionService/Predict": (
        {**SPEC, "inputs": [{"name": "x", "tensor": TWO}]},
        '"floatVal":[42',
    ),
    "tensorflow.serving.SessionService/SessionRun": (
        {**SPEC, "feed": [{"name": "x", "tensor": TWO}], "fetch": ["y"]},
        '"floatVal":[42',
    ),
}
SERVICES = sorted([*REFLECTION, *(name.split("/")[0] for name in CALLS)])


@pytest.fixture
def daemon(start_daemon, tmp_path):
    (tmp_path / "m.onnx").write_bytes(adder(40))
    return start_daemon(f"--model=m={tmp_path}/m.onnx")


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.address) as opened:
        yield opened


def test_every_service_can_be_called_from_its_description(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    pool = descriptor_pool.DescriptorPool(database)
    assert sorted(database.get_services()) == SERVICES
    for name, (fields, fragment) in CALLS.items():
        service, method = name.split("/")
        found = pool.FindServiceByName(service).methods_by_name[method]
        request, reply = map(message_factory.GetMessageClass, (found.input_type, found.output_type))
        sent = json_format.ParseDict(fields, request()).SerializeToString()
        got = reply.FromString(channel.unary_unary(f"/{name}")(sent))
        assert fragment in json_format.MessageToJson(got, indent=None).replace(" ", "")


def test_described_methods_are_served(channel):
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    described = set()
    for service in SERVICES:
        for method in pool.FindServiceByName(service).methods:
            described.add(method.name)
            call = channel.stream_stream(f"/{service}/{method.name}")(iter([]))
            assert call.details() == "the call has no request"
    assert {"Run", "RunStep", "Predict", "ModelStreamInfer", "Watch"} <= described


@pytest.mark.parametrize("service", REFLECTION)
def test_questions_on_one_stream(channel, service):
    known = [
        "graphrun.GraphRun.Run",
        "graphrun.Fetch.Dict.entries",
        "graphrun.DType",
        "graphrun.FLOAT32",
        "graphrun.Result.kind",
    ]
    unknown = [
        "",
        "graphrun",
        "graphrun.Run",
        "graphrun.Fetch.",
        "graphrun.Fetch.Dict.x",
        "x" * 9999,
    ]
    questions = [
        *({"file_containing_symbol": symbol} for symbol in unknown + known),
        {"file_by_filename": "proto/tensorflow/serving.proto", "host": "h"},
        {"all_extension_numbers_of_type": "graphrun.Fetch"},
        {"file_by_filename": "missing.proto"},
        {"file_containing_extension": {"containing_type": "graphrun.Fetch"}},
        {},
    ]
    requests = [reflection_pb2.ServerReflectionRequest(**fields) for fields in questions]
    call = channel.stream_stream(f"/{service}/ServerReflectionInfo")
    stream = call(iter(request.SerializeToString() for request in requests))
    replies = [reflection_pb2.ServerReflectionResponse.FromString(data) for data in stream]
    assert [reply.original_request for reply in replies] == requests
    codes = [reply.error_response.error_code for reply in replies]
    assert codes == [5] * len(unknown) + [0] * len(known) + [0, 0, 5, 5, 3]

    assert replies[-4].all_extension_numbers_response.base_type_name == "graphrun.Fetch"
    encoded = replies[-5].file_descriptor_response.file_descriptor_proto
    files = [descriptor_pb2.FileDescriptorProto.FromString(data) for data in encoded]
    assert (replies[-5].valid_host, files[0].package) == ("h", "tensorflow.serving")
    assert {file.name for file in files[1:]} == {name for f in files for name in f.dependency}


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("grpcurl"), reason="Debian does not package grpcurl")
def test_grpcurl(daemon):
    def grpcurl(*words, data=None):
        flags = ["-d", json.dumps(data)] if data is not None else []
        command = ["grpcurl", "-plaintext", *flags, daemon.address, *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE_S)

    assert grpcurl("list").split() == SERVICES
    assert grpcurl("describe").count("is a service") == len(SERVICES)
    assert "is a message" in grpcurl("describe", "graphrun.RunRequest")
    listing = ({"listServices": ""}, "graphrun.GraphRun")
    calls = CALLS | {f"{service}/ServerReflectionInfo": listing for service in REFLECTION}
    for name, (fields, fragment) in calls.items():
        assert fragment in "".join(grpcurl(name, data=fields).split())
