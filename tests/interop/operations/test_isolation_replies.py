"""No reply holds a path of the server's, a token or recycled memory, and no upload a stray file."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import get_model_status_pb2, model_management_pb2
from tritonclient.grpc import service_pb2

import graphrun
import principals
from native import graph_def, pb, refused
from principals import STATE, TOKENS, Principal
from serving_clients import signature

v1 = tf.compat.v1
HIDDEN = "hidden-folder"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A SavedModel with a variable and a vocabulary."""
    folder = tmp_path_factory.mktemp("exported")
    (folder / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        path = tf.constant(str(folder / "words.txt"), name="asset")
        reader = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
        x = v1.placeholder(tf.string, [None], "x")
        y = tf.lookup.StaticHashTable(reader, -1).lookup(x) + v1.Variable(np.int64(1))
        noted = v1.Variable("", name="noted", collections=["local_variables"])
        init = tf.group(v1.tables_initializer(), noted.assign(path))
        tf.identity(noted, "where")
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder / "model"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature({"x": x}, {"y": y})},
            assets_collection=[path],
            main_op=init,
        )
        builder.save()
    return folder / "model"


def point(link: Path, target: Path) -> None:
    link.unlink()
    link.symlink_to(target)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


# For each way to spoil a version's folder: what callers are told.
DAMAGE = {
    "graph": (lambda at: write(at / "saved_model.pb", ""), "saved_model.pb"),
    "nothing": (lambda at: (at / "saved_model.pb").unlink(), "has no saved_model.pb"),
    "index": (lambda at: write(at / "variables/variables.index", "x"), "variables.index"),
    "asset": (lambda at: (at / "assets/words.txt").unlink(), "assets/words.txt"),
    "vocabulary": (lambda at: write(at / "assets/words.txt", "a\na\n"), "words.txt"),
    "link": (lambda at: point(at / "assets/words.txt", at.parents[2] / "tokens"), "outside"),
    "warm": (lambda at: write(at / "assets.extra/tf_serving_warmup_requests", "x"), "record 1"),
    "batching": (lambda at: write(at / "batching_params.pbtxt", "?"), "batching_params.pbtxt"),
}


@pytest.fixture(scope="module")
def world(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp(HIDDEN)
    for name in "good", *DAMAGE:
        shutil.copytree(model, folder / "models" / name / "1")
    for name, (spoil, _) in DAMAGE.items():
        spoil(folder / "models" / name / "1")
    (folder / "models/empty").mkdir()
    (folder / "saved").mkdir()
    daemon = principals.start(
        folder,
        f"--model-repository={folder}/models",
        f"--config-reload-root={folder}/models",
        f"--checkpoint-dir={folder}/saved",
        "--enable_batching",
        "--enable_per_model_batching_parameters",
    )
    with Principal(daemon, "root") as root:
        yield SimpleNamespace(daemon=daemon, root=root, folder=folder)
    daemon.stop()


def said(call, *arguments):
    """The reply or the error, as text that has been checked."""
    try:
        text = str(call(*arguments))
    except grpc.RpcError as error:
        text = error.details()
    assert not any(secret in text for secret in [HIDDEN, *TOKENS.values()]), text
    return text


@pytest.mark.parametrize("name", DAMAGE)
def test_only_the_log_says_where_a_model_failed(world, name):
    root, cause = world.root, DAMAGE[name][1]
    status = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
    assert cause in said(root.models.GetModelStatus, status)
    assert cause in said(root.open_served, name)
    assert cause in said(root.session_run, name, ["y"], {})
    assert cause in said(root.triton.ModelInfer, service_pb2.ModelInferRequest(model_name=name))
    assert cause in said(root.http, f"/v1/models/{name}")
    said(root.http, f"/v2/models/{name}/ready")
    assert f"{world.folder}/models/{name}/1: " in world.daemon.log


@pytest.mark.parametrize("name", ["empty", *DAMAGE])
def test_a_reload_does_not_say_where_its_path_led(world, tmp_path, name):
    (tmp_path / "alias").symlink_to(world.folder / "models" / name)
    listed = {"config": [{"name": "new", "base_path": str(tmp_path / "alias")}]}
    request = model_management_pb2.ReloadConfigRequest(config={"model_config_list": listed})
    cause = DAMAGE[name][1] if name in DAMAGE else "no numbered versions"
    assert cause in said(world.root.models.HandleReloadConfigRequest, request)


def test_descriptions_traces_and_assets_hold_no_path(world):
    root = world.root
    session = root.open_served("good")
    assert root.run(session, "where", {}) == b"assets/words.txt"
    feeds = [pb.Feed(name="x", tensor=pb.Tensor(dtype=pb.STRING, shape=[1], strings=[b"b"]))]
    run = pb.RunRequest(session=session, fetch={"name": "y"}, feeds=feeds, profile=True)
    assert "TableFind" in said(root.stub.Run, run)
    assert "no access to files" in said(root.run, session, "^save/restore_all", {})
    assert "asset" in said(root.stub.Describe, pb.DescribeRequest(session=session, nodes=True))
    assert "version" in said(root.stub.GetStatus, pb.GetStatusRequest())
    assert "good" in said(root.triton.RepositoryIndex, service_pb2.RepositoryIndexRequest())
    for path in "/v1/models/good/metadata", "/v2/models/good", "/v2", "/metrics":
        assert said(root.http, path).startswith("(200")


@pytest.mark.parametrize(
    ("fetch", "path"),
    [
        ("restore", "absent"),
        ("restore", "../up"),
        ("restore", "/"),
        ("save", "file/below"),
        ("save", "out/x"),
        ("save", "deep/" + "x" * 300),
    ],
)
def test_checkpoints_are_named_from_their_folder(world, fetch, path):
    own = world.folder / "saved/root"
    write(own / "file", "")
    if not (own / "out").is_symlink():
        (own / "out").symlink_to(world.folder)
    feeds = {"path": np.array(path.encode(), object), "x": np.ones((1, 2), np.float32)}
    assert f"{fetch}" in said(world.root.run, world.root.open(STATE), fetch, feeds).lower()


# ---- Recycled memory


def build_sparse_writers():
    """Ops that are given no value for most of their output."""
    n = v1.placeholder(tf.int32, [], "n")
    one, flow = tf.ones([1]), tf.TensorArray(tf.float32, 2, element_shape=None)
    reserved = tf.raw_ops.TensorListReserve(
        element_shape=[n], num_elements=1, element_dtype=tf.float32
    )
    outputs = [
        tf.raw_ops.Empty(shape=[n], dtype=tf.float32, init=False),
        tf.scatter_nd([[0]], 0 * one, [n]),
        tf.math.unsorted_segment_sum(0 * one, [0], n),
        tf.pad(0 * one, [[0, n - 1]]),
        tf.one_hot(-1, n),
        tf.raw_ops.DynamicStitch(indices=[[n - 1]], data=[0 * one]),
        tf.raw_ops.TensorListGetItem(
            input_handle=reserved, index=0, element_shape=[n], element_dtype=tf.float32
        ),
        flow.write(0, tf.zeros([n])).stack()[1],
    ]
    for number, output in enumerate(outputs):
        tf.identity(output, f"out{number}")
    tf.fill([n], 7.0, "dirt")


@pytest.mark.parametrize("size", [100, 600_000])
def test_what_no_op_writes_is_zero(stubs, size):
    session, n = stubs.open(graph_def(build_sparse_writers)), {"n": np.array(size, np.int32)}
    for number in range(8):
        assert stubs.run(session, "dirt", n).all()
        result = stubs.run(session, f"out{number}", n)
        assert result.shape == (size,) and not result.any(), number


def test_a_short_upload_makes_no_handle(stubs):
    header = pb.TensorHeader(dtype=pb.UINT8, shape=[1000], size_bytes=1000)
    with refused("INVALID_ARGUMENT"):
        stubs.upload_chunks(header, [b"x" * 999])


# ---- Uploads


def load(daemon, path):
    with graphrun.connect(daemon.address) as client:
        return client.load(path).execute({"x": np.array([b"b"], object)})


@pytest.mark.parametrize(
    "name",
    ["saved_model.pb", "variables", "variables/variables.index", "assets", "assets/words.txt"],
)
def test_a_saved_model_links_only_within_its_folder(graphrund, model, tmp_path, name):
    folder = Path(shutil.copytree(model, tmp_path / "model"))
    (folder / name).rename(folder / "moved")
    (folder / name).symlink_to(folder / "moved")
    assert load(graphrund, folder) == [2]
    (folder / "moved").rename(tmp_path / "moved")
    point(folder / name, tmp_path / "moved")
    with pytest.raises(graphrun.Error, match="leads outside the model's folder"):
        load(graphrund, folder)
