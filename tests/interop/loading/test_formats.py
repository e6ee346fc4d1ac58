"""Which files make up a model, and in what format, for an upload and for --model alike."""

import io
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphrun
from daemons import PATIENCE_S, fails
from onnx_models import Const, example, one

X = np.array([1, 2, 3], np.float32)
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"


@pytest.fixture
def results(client, start_daemon):
    """The first output of each model, which must be the same when it is served."""

    def run(*paths):
        daemon = start_daemon(*(f"--model=m{i}={path}" for i, path in enumerate(paths)))
        uploaded = [client.load(path).execute([X])[0].tolist() for path in paths]
        with graphrun.connect(daemon.address) as other:
            assert uploaded == [
                other.open(f"m{i}").execute([X])[0].tolist() for i in range(len(paths))
            ]
        return uploaded

    return run


@pytest.fixture
def refused(client):
    def check(path, *causes):
        with pytest.raises(graphrun.Error) as refusal:
            client.load(path, timeout=PATIENCE_S)
        complaint = fails(f"--model=m={path}")
        for cause in causes:
            assert cause in str(refusal.value)
            assert cause in complaint

    return check


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    return path


def scaler(factor):
    return one("Mul", X, Const(np.full(3, factor, np.float32))).model


def external(name, location, count=3, **entries):
    tensor = onnx.TensorProto(name=name, data_type=1, dims=[count], data_location=1)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def scaler_in(location, **entries):
    model = scaler(0)
    model.graph.initializer[0].CopyFrom(external("in1", location, **entries))
    return model


def test_names_and_folders(results, tmp_path):
    files = ["a.onnx", "B.ONNX", "plain", "wrong.pb", "wrong.pt", "wrong.json"]
    paths = [write(tmp_path / name, scaler(2)) for name in files]
    for chosen, *others in [
        ["usual/model.onnx", "usual/model_quantized.onnx", "usual/model.safetensors"],
        ["upper/MODEL.ONNX"],
        ["single/net.Onnx", "single/._net.Onnx"],
        ["versions/10/net.onnx", "versions/9/model.onnx"],
        ["repository/onnx/model.onnx", "repository/model.safetensors"],
    ]:
        write(tmp_path / chosen, scaler(2))
        for other in others:
            write(tmp_path / other, scaler(7))
        paths.append(tmp_path / chosen.split("/")[0])
    assert results(*paths) == [[2, 4, 6]] * len(paths)


def test_bytes_and_pipes(client, tmp_path):
    data = scaler(2).SerializeToString()
    assert client.load(data).execute([X])[0].tolist() == [2, 4, 6]
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        pool.submit((tmp_path / "pipe").write_bytes, data)
        assert client.load(tmp_path / "pipe").execute([X])[0].tolist() == [2, 4, 6]
    with pytest.raises(graphrun.Error, match="weights: No such file"):
        client.load(scaler_in("weights").SerializeToString())
    with pytest.raises(graphrun.Error, match="Git LFS"):
        client.load(POINTER)


def test_folders_without_one_model(refused, tmp_path):
    refused(tmp_path, "has no saved_model.pb, .onnx file or model.json")
    write(tmp_path / "model.safetensors", b"x")
    refused(tmp_path, "model.safetensors", "export")
    write(tmp_path / "3/notes", b"x")
    refused(tmp_path, "version 3", "has no")
    write(tmp_path / "encoder.onnx", scaler(1))
    write(tmp_path / "decoder.onnx", scaler(1))
    refused(tmp_path, "several", "encoder.onnx", "decoder.onnx")


def test_a_folder_at_the_wrong_level_points_to_the_right_one(refused, tmp_path):
    write(tmp_path / "models/digits/1/model.onnx", scaler(1))
    write(tmp_path / "models/a/notes", b"x")
    refused(tmp_path / "models", "a model in its subfolder digits")
    write(tmp_path / "variables/variables.index", b"x")
    refused(tmp_path / "variables", "give the folder above")
    write(tmp_path / "models--a--b/snapshots/f00d/onnx/model.onnx", scaler(1))
    refused(tmp_path / "models--a--b", "within snapshots/")
    refused(tmp_path / "models--a--b/snapshots", "subfolder f00d")


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("config.json", "{}")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "head", "causes"),
    [
        ("m.keras", zipped(), ["Keras archive", "model.export"]),
        ("m.H5", b"", ["HDF5", "model.export"]),
        ("m.onnx", b"\x89HDF\r\n\x1a\n", ["HDF5"]),
        ("m", b"\x1c\0\0\0TFL3", ["TensorFlow Lite", "tf2onnx"]),
        ("m.pt", zipped(), ["PyTorch", "torch.onnx.export"]),
        ("m.pth", b"\x80\x04", ["PyTorch"]),
        ("m.bin", b'\x08\x01\0\0\0\0\0\0{"w":', ["safetensors", "no graph"]),
        ("m", b"GGUF\3\0\0\0", ["GGUF"]),
        ("m.ort", b"\x14\0\0\0ORTM", ["ORT format", ".onnx"]),
        ("m.pb", zipped(), ["zip archive", "unpack"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named_without_being_read(refused, tmp_path, name, head, causes):
    os.truncate(write(tmp_path / name, head), 1 << 40)
    refused(tmp_path / name, *causes)


@pytest.mark.parametrize("name", ["model.onnx", "saved_model.pb", "model.json", "weights"])
def test_lfs_pointers(refused, tmp_path, name):
    write(tmp_path / "net.onnx", scaler_in("weights"))
    write(tmp_path / name, POINTER)
    refused(tmp_path, name, "Git LFS pointer", "git lfs pull")


def test_external_data_wherever_a_tensor_can_be(results, tmp_path):
    def constant(name):
        return helper.make_node("Constant", [], [name], value=external("", name))

    branch = helper.make_graph(
        [constant("deep"), helper.make_node("Add", ["deep", "inner"], ["both"])],
        "branch",
        [],
        [onnx.ValueInfoProto(name="both")],
        [external("inner", "sub/inner")],
    )
    opsets = [helper.make_opsetid("", 23)]
    function = helper.make_function("local", "F", [], ["body"], [constant("body")], opsets)
    nodes = [
        constant("attribute"),
        helper.make_node("If", ["yes"], ["chosen"], then_branch=branch, else_branch=branch),
        helper.make_node("F", [], ["called"], domain="local"),
        helper.make_node("Sum", ["x", "a", "b", "attribute", "chosen", "called"], ["y"]),
    ]
    model = example(nodes, {"x": X, "yes": Const(np.True_)}, ["y"], functions=[function]).model
    model.graph.initializer.append(external("a", "pair", length=12))
    model.graph.initializer.append(external("b", "./pair", offset=12))
    write(tmp_path / "1/model.onnx", model)
    write(tmp_path / "1/pair", np.float32([10] * 3 + [20] * 3).tobytes())
    for power, name in enumerate(["attribute", "deep", "sub/inner", "body"], 2):
        write(tmp_path / "1" / name, np.full(3, 10**power, np.float32).tobytes())
    os.truncate(write(tmp_path / "1/unrelated", b""), 1 << 40)
    (tmp_path / "current").symlink_to("1/model.onnx")
    paths = [tmp_path, tmp_path / "1", tmp_path / "1/model.onnx", tmp_path / "current"]
    assert results(*paths) == [[111131, 111132, 111133]] * 4


def test_a_file_for_each_tensor(results, tmp_path):
    weights = {f"w/{i}": Const(np.full(3, i, np.float32)) for i in range(300)}
    model = example([helper.make_node("Sum", ["x", *weights], ["y"])], {"x": X, **weights}, ["y"])
    options = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model.model, tmp_path / "model.onnx", save_as_external_data=True, **options)
    assert results(tmp_path) == [(X + sum(range(300))).tolist()]


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../secret", "outside"),
        ("sub/../../secret", "outside"),
        ("sub/../weights", '".."'),
        ("{root}/secret", "relative"),
        ("{root}/model/weights", "relative"),
        ("link", "outside"),
        ("absolute_link", "outside"),
        ("up/secret", "outside"),
        ("sibling", "outside"),
        ("sub", "not a regular file"),
        ("pipe", "not a regular file"),
        ("loop", "loop"),
        ("absent", "absent: No such file"),
        ("", "empty"),
    ],
)
def test_external_data_stays_in_its_folder(refused, tmp_path, location, cause):
    for name in ["secret", "model/weights", "model/sub/weights", "model2/weights"]:
        write(tmp_path / name, X.tobytes())
    links = {"link": "../secret", "absolute_link": tmp_path / "secret", "up": ".."}
    for name, target in {**links, "sibling": "../model2/weights", "loop": "loop"}.items():
        (tmp_path / "model" / name).symlink_to(target)
    os.mkfifo(tmp_path / "model/pipe")
    refused(write(tmp_path / "model/net.onnx", scaler_in(location.format(root=tmp_path))), cause)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"offset": 1}, "truncated"),
        ({"offset": 2**64 - 1}, "truncated"),
        ({"offset": -4}, "no number of bytes"),
        ({"length": 8}, "takes 12 bytes"),
        ({"count": 2**36}, "truncated"),
    ],
)
def test_external_data_must_fit_its_file(refused, tmp_path, entries, cause):
    write(tmp_path / "weights", X.tobytes())
    refused(write(tmp_path / "net.onnx", scaler_in("weights", **entries)), "in1", cause)


@pytest.mark.full
def test_a_daemon_gets_only_the_files_that_the_model_names(graphrund, tmp_path):
    from native import pb

    sent, wanted = [], []

    def create(request, context):
        sent.extend(file.path for file in pb.CreateSessionRequest.FromString(request).model.files)
        return pb.CreateSessionResponse(missing_files=wanted).SerializeToString()

    def forward(method, request, context):
        """A lease's stream never ends by itself, and would keep its worker."""
        call = channel.unary_stream(method)(request)
        if not context.add_callback(call.cancel):
            call.cancel()
        return call

    class Greedy(grpc.GenericRpcHandler):
        def service(self, details):
            if details.method.endswith("/CreateSession"):
                return grpc.unary_unary_rpc_method_handler(create)
            return grpc.unary_stream_rpc_method_handler(partial(forward, details.method))

    write(tmp_path / "model/net.onnx", scaler_in("../weights"))
    write(tmp_path / "model/private", b"x")
    write(tmp_path / "weights", b"x")
    with ThreadPoolExecutor(4) as pool, grpc.insecure_channel(graphrund.address) as channel:
        server = grpc.server(pool, [Greedy()])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            with graphrun.connect(f"127.0.0.1:{port}") as client:
                for name in ["private", "../weights", str(tmp_path / "weights")]:
                    wanted[:] = [name]
                    with pytest.raises(graphrun.Error, match="does not name|outside"):
                        client.load(tmp_path / "model", timeout=PATIENCE_S)
        finally:
            server.stop(0)
    assert sent == ["net.onnx"] * 3


def test_hugging_face_snapshot(results, refused, tmp_path):
    repository = tmp_path / "models--someone--net"
    snapshot = repository / "snapshots/0123abc"
    write(repository / "blobs/aa", scaler_in("model.onnx_data"))
    write(repository / "blobs/bb", X.tobytes())
    (snapshot / "onnx").mkdir(parents=True)
    (main := snapshot / "onnx/model.onnx").symlink_to("../../../blobs/aa")
    (data := snapshot / "onnx/model.onnx_data").symlink_to("../../../blobs/bb")
    assert results(snapshot, main.parent, main) == [[1, 4, 9]] * 3

    other = write(tmp_path / "models--someone--else/blobs/bb", X.tobytes())
    (repository / "blobs/link").symlink_to(other)
    for target in [other, write(repository / "refs/main", X.tobytes()), "../../../blobs/link"]:
        data.unlink()
        data.symlink_to(target)
        refused(main, "model.onnx_data")


def test_files_may_change_after_loading(client, start_daemon, tmp_path):
    weights = np.arange(1 << 18, dtype=np.float32)
    model = example(
        [helper.make_node("Add", ["inside", "outside"], ["y"])], {"inside": Const(weights)}, ["y"]
    ).model
    model.graph.initializer.append(external("outside", "weights", weights.size))
    files = [write(tmp_path / "net.onnx", model), write(tmp_path / "weights", weights.tobytes())]
    with graphrun.connect(start_daemon(f"--model=m={tmp_path}").address) as other:
        sessions = [client.load(tmp_path), other.open("m")]
        for harm, fetch, want in [
            (lambda path: path.write_bytes(bytes(path.stat().st_size)), "inside", weights),
            (lambda path: os.truncate(path, 0), "y", 2 * weights),
            (os.remove, "outside", weights),
        ]:
            for path in files:
                harm(path)
            for session in sessions:
                np.testing.assert_array_equal(session.run(fetch), want)


@pytest.mark.full
def test_bytes_too_many_for_a_message(client):
    model = scaler(2)
    model.graph.initializer.append(numpy_helper.from_array(np.ones(20 << 20, np.float32), "big"))
    assert client.load(model.SerializeToString()).execute([X])[0].tolist() == [2, 4, 6]


@pytest.mark.full
def test_model_over_2_gib(start_daemon, tmp_path):
    count = 2**29 + 2**20
    with (tmp_path / "weights").open("wb") as file:
        file.write(np.float32(5).tobytes())
        file.seek(4 * (count - 1))
        file.write(np.float32(7).tobytes())
    ends = np.int64([0, 1, count - 1])
    model = example([helper.make_node("Gather", ["w", "i"], ["y"])], {"i": ends}, ["y"]).model
    model.graph.initializer.append(external("w", "weights", count))
    write(tmp_path / "model.onnx", model)
    for flags in [[], [f"--model=m={tmp_path}"]]:
        daemon = start_daemon("--memory-limit=6G", *flags)
        with graphrun.connect(daemon.address) as client:
            session = client.open("m") if flags else client.load(tmp_path)
            assert session.execute([ends])[0].tolist() == [5, 0, 7]
        daemon.stop()
