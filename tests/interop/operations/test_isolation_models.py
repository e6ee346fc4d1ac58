"""Only an administrator changes a served model's state other than through its signatures."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2
from tritonclient.grpc import service_pb2

import principals
from native import Keep, graph_def, pb, refused
from principals import Principal
from serving_clients import signature

v1 = tf.compat.v1
ONE = np.ones(1, np.float32)
DENIED = "PERMISSION_DENIED", "only an administrator"


def build_ledger():
    """`add` adds twice its input to `total`. No signature makes the other writes."""
    total = v1.get_variable("total", initializer=[0.0], use_resource=True)
    old = v1.get_variable("old", initializer=[0.0], use_resource=False)
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0, checkpoint=False)
    key = tf.constant([1], tf.int64)
    x, y = (v1.placeholder(tf.float32, [1], name) for name in "xy")
    doubled = tf.multiply(x, 2.0, "doubled")
    with tf.control_dependencies([total.assign_add(doubled)]):
        added = tf.identity(total, "added")
    tf.negative(added, "after")
    state = tf.concat([total, old, table.lookup(key)], 0, "state")

    @tf.function
    def nested(x):
        for _ in tf.range(2):
            if x[0] > 0:
                total.assign_add(x)
        return x

    def step(sum_, _):
        with tf.control_dependencies([total.assign_add([1.0])]):
            return sum_ + 1

    writes = {
        "assign": total.assign(total + x),
        "reference": v1.assign_add(old, x),
        "table": table.insert(key, table.lookup(key) + x),
        "function": nested(x),
        "dataset": tf.data.Dataset.range(1).reduce(0, step),
    }
    for name, write in writes.items():
        with tf.control_dependencies([write]):
            tf.identity(x, f"write_{name}")
    tf.identity(total.handle, "resource")
    tf.raw_ops.OptionalFromValue(components=[total.handle], name="wrapped")
    tf.raw_ops.OptionalFromValue(components=[doubled], name="plain")
    tf.add(doubled, tf.random.uniform([1], seed=1), "noisy")
    array = tf.raw_ops.TensorArrayV3(size=1, dtype=tf.float32)
    flow = tf.raw_ops.TensorArrayWriteV3(handle=array[0], index=0, value=doubled, flow_in=array[1])
    tf.raw_ops.TensorArrayReadV3(
        handle=array[0], index=0, flow_in=flow, dtype=tf.float32, name="listed"
    )
    return {
        "serving_default": signature({"x": x}, {"state": state}),
        "add": signature({"x": x}, {"total": added}),
        "pair": signature({"x": x, "y": y}, {"sum": tf.add(x, y, "sum")}),
    }


def build_bare():
    v1.assign(
        v1.Variable([0.0], use_resource=False), v1.placeholder(tf.float32, [1], "x"), name="y"
    )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger")
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = build_ledger()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder / "ledger"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    (folder / "bare.pb").write_bytes(graph_def(build_bare).SerializeToString())
    models = f"--model=ledger={folder}/ledger", f"--model=bare={folder}/bare.pb"
    daemon = principals.start(folder, *models, "--enable_batching")
    with Principal(daemon, "alice") as alice, Principal(daemon, "root") as root:
        yield SimpleNamespace(
            alice=alice, root=root, state=lambda: natively(alice, "state:0", {}).tolist()
        )
    daemon.stop()


# ---- Every way to fetch a tensor of a served model


def natively(who, fetch, feeds, model="ledger"):
    return who.run(who.open_served(model), fetch, feeds)


def partially(who, fetch, feeds):
    session = who.open_served("ledger")
    return who.run(session, fetch, feeds, partial_run=who.open_partial(session, [*feeds], [fetch]))


def in_pipeline(who, fetch, feeds):
    feeds = {f"s/{name}": value for name, value in feeds.items()}
    return who.run("", f"s/{fetch}", feeds, pipeline=[{"name": "s", "model": "ledger"}])


def in_pipeline_by_session(who, fetch, feeds):
    step = {"name": "s", "session": who.open_served("ledger"), "signature": "add"}
    return who.run("", f"s/{fetch}", {f"s/{name}": x for name, x in feeds.items()}, pipeline=[step])


def by_session_run(who, fetch, feeds):
    return who.session_run("ledger", [fetch], feeds)


def by_predict(who, fetch, feeds):
    inputs = {name: tf.make_tensor_proto(value) for name, value in feeds.items()}
    spec = {"name": "ledger"}
    who.serving.Predict(
        predict_pb2.PredictRequest(model_spec=spec, inputs=inputs, output_filter=[fetch])
    )


def by_kserve(who, fetch, feeds):
    request = service_pb2.ModelInferRequest(
        model_name="ledger",
        inputs=[{"name": name, "datatype": "FP32", "shape": [1]} for name in feeds],
        raw_input_contents=[value.tobytes() for value in feeds.values()],
        outputs=[{"name": fetch}],
    )
    who.triton.ModelInfer(request)


GRPC_WAYS = [
    natively,
    partially,
    in_pipeline,
    in_pipeline_by_session,
    by_session_run,
    by_predict,
    by_kserve,
]
WRITES = ["assign", "reference", "table", "function", "dataset"]


@pytest.mark.parametrize("way", GRPC_WAYS)
@pytest.mark.parametrize("write", WRITES)
def test_only_an_administrator_makes_other_writes(world, way, write):
    before = world.state()
    way(world.root, f"write_{write}:0", {"x": ONE})
    after = world.state()
    assert after != before
    with refused(*DENIED):
        way(world.alice, f"write_{write}:0", {"x": ONE})
    assert world.state() == after


def test_http_is_held_to_the_same(world):
    def infer(prefix):
        x = {"name": f"{prefix}x", "datatype": "FP32", "shape": [1], "data": [1]}
        return {"inputs": [x], "outputs": [{"name": f"{prefix}write_assign:0"}]}

    for path, body in {
        "/v2/models/ledger/infer": infer(""),
        "/v2/pipeline": {"steps": [{"name": "s", "model": "ledger"}], **infer("s/")},
        "/v1/models/ledger:predict": {"inputs": {"x": [1]}, "output_filter": ["write_assign:0"]},
    }.items():
        before = world.state()[0]
        status, text = world.alice.http(path, body)
        assert status == 403 and DENIED[1] in text
        assert world.root.http(path, body)[0] == 200
        assert world.state()[0] == before + 1
    _, text = world.alice.http(
        "/v1/models/ledger:predict", {"signature_name": "add", "inputs": {"x": [1]}}
    )
    assert json.loads(text)["outputs"] == [before + 3]


@pytest.mark.parametrize("way", GRPC_WAYS)
@pytest.mark.parametrize("fetch", ["added:0", "after:0"])
def test_anyone_makes_a_signatures_writes(world, way, fetch):
    before = world.state()[0]
    way(world.alice, fetch, {"x": ONE})
    assert world.state()[0] == before + 2


@pytest.mark.parametrize(
    ("fetch", "feeds"),
    [
        ("added", ["doubled"]),
        ("added", ["x", "doubled"]),
        ("added", ["x", "y"]),
        (["added", "write_assign"], ["x"]),
        ("^init", []),
        ("^save/restore_all", []),
    ],
)
def test_a_signature_covers_nothing_more(world, fetch, feeds):
    before = world.state()
    with refused(*DENIED):
        natively(world.alice, fetch, dict.fromkeys(feeds, ONE))
    assert world.state() == before


def test_a_partial_run_cannot_bring_an_inner_value_to_a_write(world):
    alice, before = world.alice, world.state()
    session = alice.open_served("ledger")
    partial = alice.open_partial(session, ["doubled"], ["noisy", "added"])
    assert alice.run(session, "noisy", {"doubled": ONE}, partial_run=partial) >= 1
    with refused(*DENIED):
        alice.run(session, "added", {}, partial_run=partial)
    assert world.state() == before


def test_reads_random_numbers_and_arrays_are_free(world):
    state, noisy, listed = natively(world.alice, ["state:0", "noisy", "listed"], {"doubled": ONE})
    assert (state.tolist(), listed) == (world.state(), 1)
    assert 1 <= noisy <= 2


@pytest.mark.parametrize("way", [natively, partially])
@pytest.mark.parametrize("name", ["resource", "wrapped"])
def test_no_resource_leaves(world, way, name):
    for who in world.alice, world.root:
        session = who.open_served("ledger")
        partial = who.open_partial(session, [], [name]) if way is partially else ""
        with refused("PERMISSION_DENIED", "cannot enter or leave"):
            who.run(session, Keep(name), {}, partial_run=partial)


def test_no_resource_passes_between_steps_or_enters(world):
    alice = world.alice
    own = alice.open(
        graph_def(lambda: tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[1], name="v"))
    )
    link = {"name": "v", "source": "s/resource"}
    steps = [{"name": "s", "model": "ledger"}, {"name": "t", "session": own, "links": [link]}]
    with refused("PERMISSION_DENIED", "cannot enter or leave"):
        alice.run("", Keep("t/v"), {}, pipeline=steps)
    with refused("PERMISSION_DENIED", "cannot enter or leave"):
        natively(alice, "state:0", {"total": alice.run(own, Keep("v"), {})})
    assert natively(alice, Keep("plain"), {"x": ONE}).dtype == pb.VARIANT


def test_a_bare_graph_declares_no_writes(world):
    with refused(*DENIED):
        natively(world.alice, "y", {"x": ONE}, "bare")
    assert natively(world.root, "y", {"x": ONE}, "bare") == 1
