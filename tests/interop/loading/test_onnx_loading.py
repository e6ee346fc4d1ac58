"""ONNX models as graphs: their names, shapes and tensors, and those that are broken."""

import json
import random
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node

import graphrun
from daemons import BUILD, PATIENCE_S
from onnx_models import Const, assert_same, example, oracle

X = np.array([[1, -2, 3], [-4, 5, 6]], np.float32)
W = np.arange(12, dtype=np.float32).reshape(3, 4) - 5


@pytest.fixture
def load(client):
    return lambda model: client.load(model.SerializeToString())


def dense():
    nodes = [
        make_node("MatMul", ["x", "w"], ["/fc/MatMul_output_0"], "/fc/MatMul"),
        make_node("Add", ["/fc/MatMul_output_0", "b"], ["onnx::Relu_3"], "/fc/Add"),
        make_node("Relu", ["onnx::Relu_3"], ["y"], "/Relu"),
    ]
    model = example(nodes, {"x": X, "w": Const(W), "b": Const(W[0])}, ["y"]).model
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", 1, ["batch", 3]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", 1, ["batch", 4]))
    return model


NAMES = ["in:0", "a", "a:0", "a:1", "^a", "/b/c", "onnx::Add_7", "a/", "é ü", "7", "y"]


@pytest.mark.parametrize("node_names", [[""] * 10, ["same"] * 10, NAMES[:0:-1]])
def test_every_tensor_goes_by_its_own_name(load, node_names):
    nodes = [
        make_node("Add", [source, "one"], [result], name)
        for source, result, name in zip(NAMES, NAMES[1:], node_names, strict=False)
    ]
    session = load(example(nodes, {"in:0": X, "one": Const(np.float32(1))}, ["y"]).model)
    assert set(NAMES) <= {spec.name for spec in session.tensors}
    for start, fed in enumerate(NAMES):
        got = session.run(NAMES[start:], {fed: X})
        np.testing.assert_equal(got, [X + i for i in range(len(got))], fed)


def test_intermediates_match_an_edited_model(load):
    names, edited = ["/fc/MatMul_output_0", "onnx::Relu_3", "y"], dense()
    edited.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:2])
    np.testing.assert_equal(load(dense()).run(names, {"x": X}), oracle(edited).run(names, {"x": X}))


@pytest.mark.parametrize("also_an_input", [False, True])
def test_initialisers_are_fetched_and_overridden(load, also_an_input):
    model = dense()
    if also_an_input:
        model.graph.input.append(helper.make_tensor_value_info("w", 1, [3, 4]))
    session = load(model)
    assert [spec.name for spec in session.inputs] == ["x"]
    for feeds in [{}, {"w": -W}, {}]:
        w = feeds.get("w", W)
        got = session.run(["y", "w"], {"x": X, **feeds})
        np.testing.assert_equal(got, [np.maximum(X @ w + W[0], 0), w])
    with pytest.raises(graphrun.Error, match='"w".*float32'):
        session.run("y", {"x": X, "w": W.astype(np.int64)})


@pytest.mark.parametrize("external", [False, True])
def test_large_weights_outlive_their_files(client, tmp_path, external):
    """The file is streamed, and its weights lie at odd offsets and span parts of pages."""
    rng = np.random.default_rng(0)
    weights = {
        "odd": rng.integers(0, 256, 300_001, np.uint8),
        "table": rng.integers(-3, 4, (1501, 701)).astype(np.float32),
        "w": rng.integers(-3, 4, (701, 203)).astype(np.float32),
    }
    nodes = [make_node("Gather", ["table", "i"], ["r"]), make_node("MatMul", ["r", "w"], ["y"])]
    rows = np.array([0, 700, 1500])
    inputs = {"i": rows} | {name: Const(value) for name, value in weights.items()}
    path = tmp_path / "model.onnx"
    onnx.save(example(nodes, inputs, ["y"]).model, path, save_as_external_data=external)
    session = client.load(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    np.testing.assert_equal(session.run("y", {"i": rows}), weights["table"][rows] @ weights["w"])
    np.testing.assert_equal(session.run(list(weights)), list(weights.values()))


def test_symbolic_dimensions(load):
    session = load(dense())
    assert [(s.name, list(s.shape)) for s in session.inputs] == [("x", [None, 3])]
    assert session.output_shapes() == session.output_shapes([[None, 3]]) == [[None, 4]]
    assert session.output_shapes({"x": [5, 3]}, ["onnx::Relu_3", "w"]) == [[5, 4], [3, 4]]
    for batch in [0, 1, 7]:
        assert session.execute([np.ones((batch, 3), np.float32)])[0].shape == (batch, 4)
    with pytest.raises(graphrun.Error, match='"x"'):
        session.output_shapes([[5, 2]])


def test_lists_take_the_type_of_their_tensor(load):
    inputs = {"a": np.int64([1]), "a:0": np.float16([1]), "flag": np.array([True])}
    nodes = [make_node("Identity", [name], [f"{name}/out"]) for name in inputs]
    session = load(example(nodes, inputs, [f"{name}/out" for name in inputs]).model)
    lists = {name: value.tolist() for name, value in inputs.items()}
    for feeds in [lists, list(lists.values())]:
        for got, want in zip(session.execute(feeds), inputs.values(), strict=True):
            assert_same(got, want)
    assert session.run("a:0/out", {"a:0/out": [2]}).dtype == np.float16


@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "O", "bf16"]
)
def test_encodings(load, dtype):
    if dtype == "O":
        values = np.array([b"", "é".encode(), b"a\0b"], object)
    elif dtype == "bf16":
        values = np.array([-1.5, 0, 3e38], helper.tensor_dtype_to_np_dtype(16))
    elif dtype[0] in "iu":
        values = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max], dtype)
    else:
        values = np.array([-1.5, 0, np.inf]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    wanted = {"vector": values, "scalar": values[2:].reshape(()), "empty": values[:0, None]}
    model = example([], {}, []).model
    for name, value in wanted.items():
        listed = onnx.TensorProto(name=name, data_type=code, dims=value.shape, string_data=[])
        if dtype == "O":
            listed.string_data.extend(value.flat)
        else:
            listed = helper.make_tensor(name, code, value.shape, value.flatten())
            model.graph.initializer.append(numpy_helper.from_array(value, f"raw {name}"))
        model.graph.initializer.append(listed)
    session = load(model)
    for tensor in model.graph.initializer:
        assert_same(session.run(tensor.name), wanted[tensor.name.removeprefix("raw ")], 0, 0)


def sparse(indices):
    values = numpy_helper.from_array(np.float32([5, 7]), "s")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(load, indices):
    model = example([make_node("Constant", [], ["c"], sparse_value=sparse(indices))], {}, ["c"])
    model.model.graph.sparse_initializer.append(sparse(indices))
    np.testing.assert_equal(load(model.model).run(["s", "c"]), [[[0, 5, 0], [0, 0, 7]]] * 2)


def calls(name, callee):
    body = [make_node(callee, ["a"], ["b"], domain="local")]
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["a"], ["b"], body, opsets)


def recurse(model):
    model.functions.extend([calls("F", "G"), calls("G", "F")])
    model.opset_import.add(domain="local", version=1)
    model.graph.node[2].op_type, model.graph.node[2].domain = "F", "local"


def rewire(node, index, name):
    return lambda model: model.graph.node[node].input.__setitem__(index, name)


def weights(**fields):
    tensor = onnx.TensorProto(name="w", **{"data_type": 1, "dims": [3, 4], **fields})
    return lambda model: model.graph.initializer[0].CopyFrom(tensor)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (rewire(0, 0, "y"), "cycle"),
        (rewire(2, 0, "y"), "cycle"),
        (rewire(1, 1, "absent"), "/fc/Add.*absent"),
        (rewire(1, 1, "/fc/MatMul"), "/fc/Add.*/fc/MatMul"),
        (rewire(1, 1, "b:0"), "/fc/Add.*b:0"),
        (lambda m: m.graph.node.append(make_node("Relu", ["x"], ["y"])), '"y"'),
        (lambda m: m.graph.initializer.append(m.graph.initializer[0]), '"w"'),
        (lambda m: m.graph.output.add(name="absent"), "absent"),
        (lambda m: m.graph.output.add(name="/Relu"), "/Relu"),
        (lambda m: m.ClearField("graph"), "no graph"),
        (lambda m: m.ClearField("opset_import"), "opset"),
        (lambda m: setattr(m.opset_import[0], "version", 999), "opset 999"),
        (weights(raw_data=bytes(47)), '"w".*48 bytes'),
        (weights(float_data=[1]), '"w".*12 elements'),
        (weights(dims=[-3, -4], raw_data=bytes(48)), '"w"'),
        (weights(dims=[2**40, 2**40]), '"w"'),
        (weights(data_type=99), '"w".*99'),
        (weights(data_location=1), '"w".*location'),
        (lambda m: m.graph.sparse_initializer.append(sparse([1, 6])), '"s".*out of range'),
        (lambda m: m.graph.sparse_initializer.append(sparse([1])), '"s".*indices'),
    ],
)
def test_inconsistent_models_are_refused_when_loaded(load, damage, cause):
    damage(model := dense())
    with pytest.raises(graphrun.Error, match=cause):
        load(model)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (rewire(1, 1, ""), "/fc/Add"),
        (recurse, "itself|recurs"),
        (weights(dims=[4, 3], raw_data=bytes(48)), "/fc/MatMul.*3.*4"),
        (weights(data_type=6, raw_data=bytes(48)), "/fc/MatMul.*int32"),
        (lambda m: setattr(m.graph.node[2], "op_type", "Unheard"), "Unheard"),
    ],
)
def test_inconsistent_models_are_refused_when_run(load, damage, cause):
    damage(model := dense())
    with pytest.raises(graphrun.Error, match=cause):
        load(model).execute([X])


def varied():
    """A model with most kinds of message, and no op whose work a damaged number could blow up."""
    model = dense()
    result = [onnx.ValueInfoProto(name="r")]
    branch = helper.make_graph([make_node("Softmax", ["y"], ["r"], axis=0)], "", [], result)
    model.graph.node.extend(
        [
            make_node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True))),
            make_node("If", ["yes"], ["z"], then_branch=branch, else_branch=branch),
            make_node("F", ["z"], ["f"], domain="local"),
            make_node("Concat", ["f", "s"], ["joined"], axis=1),
            make_node("Transpose", ["joined"], ["out"], perm=[1, 0]),
        ]
    )
    body = [make_node("LeakyRelu", ["a"], ["b"], alpha=0.5)]
    model.functions.append(
        helper.make_function("local", "F", ["a"], ["b"], body, model.opset_import)
    )
    model.opset_import.add(domain="local", version=1)
    model.graph.sparse_initializer.append(sparse([1, 5]))
    model.graph.output.add(name="out")
    return model.SerializeToString()


def test_truncated_models(client, tmp_path):
    whole = varied()
    assert client.load(whole).execute([X])[1].shape == (7, 2)
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(graphrun.Error, match="empty|not a whole ONNX model|opset|local:F"):
            client.load(tmp_path / "cut.onnx").execute([X])


@pytest.mark.parametrize("count", [400, pytest.param(10_000, marks=pytest.mark.full)])
def test_damaged_models(client, count):
    rng, whole, ran = random.Random(count), varied(), 0
    for _ in range(count):
        data = bytearray(whole)
        for at in rng.sample(range(2, len(data)), rng.randint(1, 2)):
            data[at] = rng.choice([0, 1, 255, data[at] ^ 1 << rng.randrange(8), rng.choice(whole)])
        try:
            with client.load(data) as session:
                session.output_shapes()
                session.execute([X], timeout=PATIENCE_S)
                ran += 1
        except graphrun.Error as error:
            assert error.status not in {"INTERNAL", "UNAVAILABLE", "DEADLINE_EXCEEDED"}, data.hex()
    assert 0 < ran < count


def test_deep_nesting_is_refused(client):
    def field(number, contents):
        size = len(contents)
        return (
            bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + contents
        )

    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    with pytest.raises(graphrun.Error, match="deep"):
        client.load(onnx.ModelProto(ir_version=10).SerializeToString() + field(7, graph))


def test_command_line(graphrund, tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")

    def report(command, *args):
        words = [BUILD / "client/graphrun", command, tmp_path, "--server", graphrund.address]
        done = subprocess.run([*words, "--json", *args], capture_output=True, timeout=60)
        return json.loads(done.stdout)

    def shapes(specs):
        return {spec["name"]: spec["shape"] for spec in specs}

    feed = f"--feed=x={X.tolist()}"
    outputs = report("run", feed, "--fetch=onnx::Relu_3", "--fetch=w")["outputs"]
    assert [each["values"] for each in outputs] == [(X @ W + W[0]).tolist(), W.tolist()]
    assert report("run", "--feed=onnx::Relu_3=[[-1, 2, 3, 4]]")["outputs"][0]["values"] == [
        [0, 2, 3, 4]
    ]
    found = report("inspect", "--tensors")
    assert shapes(found["inputs"]) == {"x": [None, 3]}
    assert shapes(found["tensors"])["/fc/MatMul_output_0"] == [None, 4]
    assert shapes(report("shapes", "--shape=x=5,3")["outputs"]) == {"y": [5, 4]}
    assert "/fc/" in json.dumps(report("profile", "--shape=x=2,3"))
    message = report("run", "--feed=z=[1]")["error"]["message"]
    assert message.startswith('feed "z": ') and "fetch" not in message
    assert 'inputs: "x"' in message
