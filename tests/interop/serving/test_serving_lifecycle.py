"""What a deployment of TensorFlow Serving relies on: reloads, warm-up files, lenient shapes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    prediction_log_pb2,
)

from daemons import fails, until
from repositories import QUICKLY, config, put
from serving_clients import (
    CLASSIFY,
    REGRESS,
    Client,
    ask,
    assert_refused,
    predict_request,
    signature,
)

v1 = tf.compat.v1
Code = grpc.StatusCode


@pytest.fixture
def serve(start_daemon):
    clients = []

    def start(*flags):
        clients.append(Client(start_daemon(*QUICKLY, *flags)))
        return clients[-1]

    yield start
    for client in clients:
        client.channel.close()


# ---- Reloading the config


@pytest.fixture
def root(tmp_path):
    for folder, version in [("root/m", 1), ("root/m", 2), ("root/n", 5), ("rooted", 9)]:
        put(tmp_path / folder, version)
    put(tmp_path / "root/broken", 2, b"\x08")
    (tmp_path / "root/empty").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path / "rooted")
    return tmp_path / "root"


@pytest.fixture
def reloadable(serve, root):
    flags = ["--model_name=m", f"--model_base_path={root}/m", f"--model=fixed={root}/n"]
    return serve(*flags)


def test_a_daemon_with_no_config_takes_one_only_if_told_where(serve, root):
    models = config(m=(root / "n", ""))
    client = serve(f"--model=fixed={root}/m")
    assert_refused(Code.PERMISSION_DENIED, "--config-reload-root", client.reload, models)
    client = serve(f"--model=fixed={root}/m", f"--config-reload-root={root}/n")
    client.reload(models)
    assert client.adds() == 5


def test_reload_returns_once_the_models_serve(reloadable, root):
    client = reloadable
    label = 'version_labels { key: "old" value: 1 }'
    reply = client.reload(config(m=(root / "m", label), n=(root / "n", "")))
    assert reply.HasField("status")
    assert reply.status.error_code == 0
    assert [client.adds(), client.adds(version_label="old"), client.adds("n")] == [2, 1, 5]

    client.reload(config(m=(root / "n", "")))
    assert client.adds() == 5
    assert_refused(Code.NOT_FOUND, '"n"', client.adds, "n")
    put(root / "n", 6)
    until(lambda: client.adds() == 6)

    client.reload(config())
    assert_refused(Code.NOT_FOUND, '"m"', client.adds)
    assert client.adds("fixed") in (5, 6)


def test_a_bad_config_changes_nothing(reloadable, root):
    client, denied = reloadable, Code.PERMISSION_DENIED
    for code, words, models in [
        (denied, "not a folder within", {"x": (root / "../rooted", "")}),
        (denied, "not a folder within", {"x": (root / "link", "")}),
        (denied, "not a folder within", {"x": (root / "absent", "")}),
        (Code.NOT_FOUND, "no numbered versions", {"m": (root / "empty", "")}),
        (Code.UNKNOWN, "version 2 did not become available", {"m": (root / "broken", "")}),
        (Code.UNKNOWN, "version 7", {"m": (root / "m", 'version_labels { key: "a" value: 7 }')}),
        (Code.INVALID_ARGUMENT, "logging_config", {"m": (root / "m", "logging_config {}")}),
        (Code.INVALID_ARGUMENT, "--model", {"fixed": (root / "m", "")}),
    ]:
        assert_refused(code, words, client.reload, config(good=(root / "n", ""), **models))
        assert client.adds() == 2
        assert_refused(Code.NOT_FOUND, '"good"', client.adds, "good")
    assert_refused(Code.INVALID_ARGUMENT, "model_config_list", client.reload, "")


def test_reloads_at_once_fail_no_request(reloadable, root):
    def reload_and_ask(i):
        reloadable.reload(config(m=(root / "mn"[i % 2], "")))
        return reloadable.adds()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(reload_and_ask, range(40))) <= {2, 5}


# ---- Warm-up files, shapes and defaults


def build_signatures():
    x = v1.placeholder(tf.float32, [None, 1], "x")
    offset = v1.placeholder(tf.float32, [], "offset")
    count = v1.get_variable("count", initializer=0.0)
    examples = v1.placeholder(tf.string, [None])
    counted = count.assign_add(1.0, name="bump") + tf.zeros([tf.size(examples), 1])
    shifted = signature({"x": x, "offset": offset}, {"y": x + offset})
    shifted.defaults["offset"].CopyFrom(tf.make_tensor_proto(np.float32(10)))
    shape = tf.raw_ops.Shape(input=x)
    return {
        "serving_default": signature({"x": x}, {"y": x * 0.5 + 2}),
        "shape": signature({"x": x}, {"shape": shape, "flat": tf.reshape(x, [-1])}),
        "shifted": shifted,
        "count": signature({}, {"count": tf.identity(count)}),
        "predict": signature({"inputs": examples}, {"y": counted}),
        "classify": signature({"inputs": examples}, {"scores": counted}, CLASSIFY),
        "regress": signature({"inputs": examples}, {"outputs": counted}, REGRESS),
    }


@pytest.fixture(scope="module")
def half_plus_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half_plus_two") / "1"
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = build_signatures()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    return folder


def logs():
    """One of each kind, each of which adds 1 to the count."""
    given = {"example_list": {"examples": [{}]}}
    task = {"model_spec": {"signature_name": "regress"}, "method_name": REGRESS}
    requests = {
        "predict_log": predict_request({"inputs": [b""]}, "other", signature_name="predict"),
        "classify_log": {"model_spec": {"signature_name": "classify"}, "input": given},
        "regress_log": {"model_spec": {"signature_name": "regress"}, "input": given},
        "multi_inference_log": {"tasks": [task], "input": given},
        "session_run_log": {"target": ["bump"]},
    }
    return [log(kind, request) for kind, request in requests.items()]


def log(kind, request):
    return prediction_log_pb2.PredictionLog(**{kind: {"request": request}}).SerializeToString()


def with_warm_up(model, folder, records):
    path = shutil.copytree(model, folder) / "assets.extra/tf_serving_warmup_requests"
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize(
    ("flags", "count"),
    [([], 5), (["--num_request_iterations_for_warmup=3"], 15), (["--enable_model_warmup=0"], 0)],
)
def test_warm_up_file_is_replayed(serve, half_plus_two, tmp_path, flags, count):
    with_warm_up(half_plus_two, tmp_path / "1", logs())
    client = serve(f"--model=m={tmp_path}", *flags)
    assert client.predict({}, signature_name="count")["count"] == count


def test_a_bad_warm_up_file_fails_its_version(serve, half_plus_two, tmp_path):
    def make(name, records, change=bytes):
        path = with_warm_up(half_plus_two, tmp_path / name / "1", records)
        path.write_bytes(change(path.read_bytes()))

    make("most", logs() * 200)
    make("none", [])
    make("many", logs() * 200 + logs()[:1])
    make("cut", logs(), lambda data: data[:-1])
    make("flipped", logs(), lambda data: data[:14] + bytes([data[14] ^ 1]) + data[15:])
    make("bare", [], lambda _: logs()[0])
    make("garbage", [b"\x32\x7f"])
    make("wrong", [*logs(), log("predict_log", predict_request({}))])
    client = serve(f"--model-repository={tmp_path}")
    for name, code, words in [
        ("most", Code.OK, ""),
        ("none", Code.OK, ""),
        ("many", Code.INVALID_ARGUMENT, "more than 1000 records"),
        ("cut", Code.DATA_LOSS, "record 5"),
        ("flipped", Code.DATA_LOSS, "record 1: wrong checksum"),
        ("bare", Code.DATA_LOSS, "TFRecords"),
        ("garbage", Code.INVALID_ARGUMENT, "record 1"),
        ("wrong", Code.INVALID_ARGUMENT, 'record 6: input "x"'),
    ]:
        version = client.status(name)
        assert version.state == (version.AVAILABLE if code == Code.OK else version.END), name
        assert version.status.error_code == code.value[0], name
        assert words in version.status.error_message


def test_declared_shapes_are_not_enforced_or_folded(serve, half_plus_two):
    client = serve(f"--model=m={half_plus_two}", "--http", "127.0.0.1:0")
    body = json.dumps({"instances": [1.0, 2.0, 5.0]}).encode()
    reply = ask(client.daemon.http_address, "/v1/models/m:predict", body)
    assert reply == (200, {"predictions": [2.5, 3.0, 4.5]})
    for shape in [(3, 1), (3,), (), (3, 2), (4, 1), (2, 0), (2, 1, 3)]:
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        np.testing.assert_array_equal(client.predict({"x": x})["y"], x * 0.5 + 2, strict=True)
        got = client.predict({"x": x}, signature_name="shape")
        assert (tuple(got["shape"]), got["flat"].tolist()) == (shape, x.ravel().tolist())


def test_defaults_and_replies_as_content(serve, half_plus_two):
    client = serve(f"--model=m={half_plus_two}", "--enable_serialization_as_tensor_content")
    x = np.arange(5000, dtype=np.float32).reshape(-1, 1)
    for feeds, want in [({"x": x}, x + 10), ({"x": x, "offset": np.float32(1)}, x + 1)]:
        y = client.reply(feeds, signature_name="shifted")["y"]
        assert (y.tensor_content, len(y.float_val)) == (want.tobytes(), 0)
    assert_refused(Code.INVALID_ARGUMENT, 'input "x"', client.reply, {}, signature_name="shifted")


def test_sparse_and_ragged_inputs_go_by_their_parts(serve, tmp_path):
    specs = [tf.SparseTensorSpec([None, 3], tf.float32), tf.RaggedTensorSpec([None, None])]

    @tf.function(input_signature=specs, autograph=False)
    def total(s, r):
        return {"y": tf.sparse.to_dense(s) + r.to_tensor(shape=[None, 3])}

    tf.saved_model.save(tf.Module(), str(tmp_path), total)
    s = tf.sparse.from_dense([[0, 1.5, 0], [2, 0, 0]])
    r = tf.ragged.constant([[1.0], [2.0, 3.0]])
    parts = {"s": s.indices, "s_1": s.values, "s_2": s.dense_shape}
    parts |= {"r": r.values, "r_1": r.row_splits}
    got = serve(f"--model=m={tmp_path}").predict({k: v.numpy() for k, v in parts.items()})
    np.testing.assert_array_equal(got["y"], total(s, r)["y"])


# ---- Flags


def test_flags_that_change_no_answer_are_accepted(serve, root):
    flags = """--allow_version_labels_for_unavailable_models --enable_grpc_healthcheck_service=true
        --flush_filesystem_caches=false --num_load_threads=4 --max_num_load_retries=0
        --load_retry_interval_micros=60000000 --per_process_gpu_memory_fraction=0.5
        --saved_model_tags=serve"""
    assert serve(f"--model=m={root}/m", *flags.split()).adds() == 2


@pytest.mark.parametrize(
    "flag",
    [
        "--saved_model_tags=serve,gpu",
        "--num_load_threads=many",
        "--mixed_precision=bfloat16",
        "--config-reload-root=absent",
        "--grpc_max_threads=0",
        "--grpc_channel_arguments=grpc.max_connection_age_ms",
        "--grpc_channel_arguments=grpc.max_connection_age_ms=4000000000",
        "--grpc_channel_arguments=grpc.per_message_decompression=1",
    ],
)
def test_flags_are_refused_by_name(tmp_path, flag):
    assert flag.split("=")[0] in fails(flag, status=None, cwd=tmp_path)
