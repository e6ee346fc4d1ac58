"""SavedModels and text graphs that TensorFlow wrote, uploaded and served."""

import os
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.saved_model import loader_impl

import command_line
import graphrun
from daemons import fails

v1 = tf.compat.v1
X = np.array([[1, -2, 3], [0.5, 5, -6]], np.float32)
WORDS = np.array([b"pear", b"fig", b"apple"], object)
DATA = "variables/variables.data-00000-of-00001"


def lookup(vocabulary):
    index = tf.lookup.TextFileIndex
    initializer = tf.lookup.TextFileInitializer(
        str(vocabulary), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    return tf.lookup.StaticHashTable(initializer, -1)


def export_module(path, vocabulary, scale):
    module = tf.Module()
    module.scale, module.calls = tf.Variable(scale), tf.Variable(0)
    module.table = lookup(vocabulary)

    def signature(body, **specs):
        return tf.function(body, autograph=False).get_concrete_function(**specs)

    rows = tf.TensorSpec([None, 3])
    signatures = {
        "serving_default": signature(
            lambda x, b: {"x": x * module.scale + b, "a": tf.reduce_sum(x, 1)}, x=rows, b=rows
        ),
        "count": signature(lambda: {"calls": module.calls.assign_add(1)}),
        "ids": signature(lambda w: {"id": module.table.lookup(w)}, w=tf.TensorSpec([3], tf.string)),
    }
    tf.saved_model.save(module, str(path), signatures)


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "words.txt"
    path.write_text("apple\npear\n")
    return path


@pytest.fixture(scope="module")
def versions(tmp_path_factory, vocabulary):
    folder = tmp_path_factory.mktemp("versions")
    export_module(folder / "9", vocabulary, 9.0)
    export_module(folder / "010", vocabulary, 10.0)
    return folder


@pytest.mark.parametrize(("path", "scale"), [("", 10), ("9", 9), ("9/saved_model.pb", 9)])
def test_signatures(client, versions, path, scale):
    session = client.load(versions / path)
    np.testing.assert_array_equal(session.run("x", {"x": X, "b": X + 1}), X * scale + X + 1)
    np.testing.assert_equal(session.execute([X + 1, X]), [X.sum(1), X * scale + X + 1])
    assert [list(shape) for shape in session.output_shapes([[5, 3], [5, 3]])] == [[5], [5, 3]]
    assert list(session.run("ids/id", {"ids/w": WORDS})) == [1, -1, 0]
    with pytest.raises(graphrun.Error, match='outputs: "a", "x"'):
        session.run("absent")


@pytest.mark.full
def test_upload_of_a_file_in_chunks(client, tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(np.arange(17 << 20, dtype=np.float32))
    last = tf.function(lambda: module.weights[-1], autograph=False).get_concrete_function()
    tf.saved_model.save(module, str(tmp_path), last)
    before = {handle.id for handle in client.handles()}
    assert client.load(tmp_path).run("output_0") == (17 << 20) - 1
    assert {handle.id for handle in client.handles()} <= before


def test_keras_export(client, tmp_path):
    keras.utils.set_random_seed(0)
    layers = [keras.Input([3], name="rows"), keras.layers.Dense(2000), keras.layers.Dense(4)]
    model = keras.Sequential(layers)
    model.export(tmp_path, verbose=False)
    got = client.load(tmp_path).run("output_0", {"rows": X})
    np.testing.assert_allclose(got, model(X), atol=1e-5)


@pytest.mark.parametrize("as_text", [False, True])
def test_version_1(client, tmp_path, vocabulary, as_text):
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        offset = v1.Variable(np.int64(100), name="ids", use_resource=False)
        ids = lookup(vocabulary).lookup(words) + offset
        session.run(offset.initializer)
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(
            ["serve"],
            {"only": v1.saved_model.predict_signature_def({"words": words}, {"ids": ids})},
            v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save(as_text)
    got = client.load(tmp_path / "model").run(["ids", "ids:0"], {"words": WORDS})
    np.testing.assert_equal(got, [[101, 99, 100], 100])


def test_served_model_is_shared(start_daemon, versions):
    daemon = start_daemon("--model", f"scaler={versions}")
    with graphrun.connect(daemon.address) as client:
        for calls in [1, 2]:
            with client.open("scaler") as session:
                assert session.run("count/calls") == calls
        session = client.open("scaler")
        with pytest.raises(graphrun.Error, match="served model"):
            session.extend(b"")
        with pytest.raises(graphrun.Error, match='did you mean "scaler"'):
            client.open("scalar")
    args = ["model:scaler", "--server", daemon.address, "--fetch", "count/calls"]
    assert "3" in command_line.graphrun("run", *args)
    assert "needs --server" in command_line.graphrun("run", "model:scaler", code=2)


def flip(path):
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("saved_model.pb", lambda path: os.truncate(path, 5000), "truncated"),
        ("saved_model.pb", os.remove, "has no"),
        ("variables/variables.index", os.remove, "missing"),
        ("variables/variables.index", flip, "truncated"),
        (DATA, os.remove, "No such file"),
        (DATA, lambda path: os.truncate(path, 2), "truncated"),
        (DATA, flip, "checksum"),
        ("assets/words.txt", os.remove, "missing"),
    ],
)
def test_broken_model_is_refused(client, versions, tmp_path, name, damage, cause):
    model = shutil.copytree(versions / "9", tmp_path / "model")
    damage(model / name)
    with pytest.raises(graphrun.Error) as refusal:
        client.load(model)
    for message in [str(refusal.value), fails(f"--model=m={model}")]:
        assert name in message
        assert cause in message


def test_files_are_out_of_reach_after_loading(start_daemon, versions):
    saver = loader_impl.parse_saved_model(str(versions / "9")).meta_graphs[0].saver_def
    with graphrun.connect(start_daemon("--model", f"m={versions}/9").address) as client:
        for session in [client.open("m"), client.load(versions / "9")]:
            with pytest.raises(graphrun.Error, match="no access to files"):
                session.run(
                    saver.restore_op_name, {saver.filename_tensor_name: b"variables/variables"}
                )


def test_waiting_for_a_pipe_obeys_the_timeout(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(graphrun.Error, match="deadline"):
        client.load(tmp_path / "pipe", timeout=0.05)


@pytest.mark.parametrize(
    ("encoding", "newline", "style"),
    [
        ("utf-8", "\n", {}),
        ("utf-8-sig", "\r\n", {"as_utf8": True, "use_short_repeated_primitives": True}),
        ("utf-16", "\r", {"pointy_brackets": True, "as_one_line": True}),
    ],
)
def test_text_graph(client, tmp_path, encoding, newline, style):
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        values = [np.float32("-inf"), np.nan, 1e-40, -(2**63), np.uint64(2**64 - 1), True]
        values += [np.float16(0.1), rng.normal(size=700), [bytes(range(256)), "é😀".encode()]]
        names = [tf.constant(value).name for value in values]
        names.append(tf.function(lambda: tf.range(3), autograph=False)().name)
        want = session.run(names)
    text = "# a comment\n" + text_format.MessageToString(graph.as_graph_def(True), **style)
    (tmp_path / "graph").write_text(text, encoding, newline=newline)
    np.testing.assert_equal(client.load(tmp_path / "graph").run(names), want)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('node {\n  name: "x\n}', "line 2, column 9: a string does not end"),
        ("node { attr { value { type: DT_NONE } } }", "line 1, column 29: .* not DT_NONE"),
        ('node { name: "x" name: "y" }', "column 18: .* twice"),
        ("node {", "the text ends"),
        ("a {" * 200, "nested too deeply"),
        ("item { id: 1 }", "not a GraphDef"),
    ],
)
def test_bad_text(client, tmp_path, text, message):
    (tmp_path / "graph.pbtxt").write_text(text)
    with pytest.raises(graphrun.Error, match=message):
        client.load(tmp_path / "graph.pbtxt")
