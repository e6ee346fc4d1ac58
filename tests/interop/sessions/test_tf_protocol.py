"""MasterService and GraphDef, with requests that TensorFlow's client would not send."""

import random

import numpy as np
import pytest
import tensorflow as tf

from differential import DTYPES, assert_same, sample
from master_wire import Refused, field, graph, node, tensor, varint

FLOAT, INT = "type: DT_FLOAT", "type: DT_INT32"
TWO = tf.make_tensor_proto(2.0)
NODES = [
    node("input", "Placeholder", dtype=FLOAT),
    node("pair", "Placeholder", dtype=FLOAT, shape="shape { dim { size: 2 } }"),
    node("square", "Mul", "input", "input", T=FLOAT),
    node("nothing", "NoOp"),
    node("opaque", "Mystery"),
]


@pytest.fixture
def session(master):
    """A session on NODES, which must still work when the test is over."""
    session = master.create(*NODES)
    yield session
    assert master.run(session, ["square:0"], {"input:0": TWO}) == {"square:0": 4}
    master.call("CloseSession", field(1, session))


def test_fetches_come_back_as_spelt(master, session):
    got = master.run(session, ["square", "square:0", "input"], {"input": TWO})
    assert got == {"square": 4, "square:0": 4, "input": 2}


@pytest.mark.parametrize("target", ["square", "^square", "square:0"])
def test_targets_run_and_give_nothing(master, session, target):
    assert master.run(session, [], {"input": TWO}, field(4, target)) == {}
    with pytest.raises(Refused, match="must feed"):
        master.run(session, [], {}, field(4, target))


@pytest.mark.parametrize(
    ("fetches", "feeds", "more", "error"),
    [
        ([], {}, b"", "INVALID_ARGUMENT: .*at least one fetch or target"),
        (["sqare:0"], {}, b"", 'NOT_FOUND: .*"sqare.*"square"'),
        (["square"], {"inptu:0": TWO}, b"", 'NOT_FOUND: .*"inptu.*"input"'),
        ([], {}, field(4, "nothign"), 'NOT_FOUND: .*"nothing"'),
        (["square:1"], {"input": TWO}, b"", "INVALID_ARGUMENT: .*no output 1"),
        (["square"], {"input:1": TWO}, b"", "INVALID_ARGUMENT: .*no output 1"),
        (["nothing"], {}, b"", "INVALID_ARGUMENT: .*no output 0"),
        (["^nothing"], {}, b"", "INVALID_ARGUMENT: .*not a tensor"),
        (["square"], {"input": TWO, "input:0": TWO}, b"", "INVALID_ARGUMENT: .*input"),
        (["square"], {}, b"", r"INVALID_ARGUMENT: .*must feed.* \[\[{{node input}}]]$"),
        (["square"], {}, field(2, field(1, "input")), 'INVALID_ARGUMENT: feed "input": has no'),
        (["square"], {"input": tf.make_tensor_proto(2)}, b"", "INVALID_ARGUMENT: .*int32.*float32"),
        (["square"], {"square": tf.make_tensor_proto(2)}, b"", "INVALID_ARG.*int32.*float32"),
        (["pair"], {"pair": TWO}, b"", r"INVALID_ARGUMENT: .*\[].*\[2]"),
        (["opaque"], {}, b"", "UNIMPLEMENTED: .*Mystery"),
        (["square"], {"input": TWO}, field(6, "0"), "INVALID_ARGUMENT: there is no partial run"),
    ],
)
def test_bad_steps(master, session, fetches, feeds, more, error):
    with pytest.raises(Refused, match=error):
        master.run(session, fetches, feeds, more)


def test_error_is_a_status_unless_asked_for_in_the_body(master, session):
    request = field(1, session) + field(3, "square")
    with pytest.raises(Refused, match="INVALID_ARGUMENT: .*must feed"):
        master.call("RunStep", request)
    assert master.call("RunStep", request, field(7, True))[3] == [3]


def test_long_error_keeps_its_tag(master):
    text = "tensor { dtype: DT_STRING string_val: '%s' }" % ("é" * 4000)
    session = master.create(
        node("no", "Const", value="tensor { dtype: DT_BOOL }"),
        node("why", "Const", value=text),
        node("check", "Assert", "no", "why", T="list { type: DT_STRING }"),
    )
    with pytest.raises(Refused, match=r"\[\[{{node check}}]]$"):
        master.run(session, [], {}, field(4, "check"))


def test_repeated_request_id(master, session):
    def run(request_id):
        return master.run(session, ["square"], {"input": TWO}, field(8, request_id))

    for request_id in (0, 0, -77, 77):
        assert run(request_id) == {"square": 4}
    with pytest.raises(Refused, match="ABORTED: request -77 was received twice"):
        run(-77)


@pytest.mark.full
def test_old_request_ids_are_forgotten(master, session):
    step = field(1, session) + field(4, "nothing")
    for request_id in [*range(1000, 11001), 1000]:
        master.call("RunStep", step, field(8, request_id))
    with pytest.raises(Refused, match="ABORTED"):
        master.call("RunStep", step, field(8, 1002))


def test_timeout_in_the_options_alone(master):
    nodes = [node("m0", "Placeholder", dtype=FLOAT)]
    nodes += [node(f"m{i + 1}", "MatMul", f"m{i}", "m0") for i in range(400)]
    zeros = tensor("dtype: DT_FLOAT tensor_shape { dim { size: 2048 } dim { size: 2048 } }")
    session = master.create(*nodes)
    with pytest.raises(Refused, match="DEADLINE_EXCEEDED: .*passed its deadline"):
        master.run(session, ["m400"], {"m0": zeros}, field(5, field(2, 100)))
    one = {"m0": tf.make_tensor_proto([[1.0]])}
    assert master.run(session, ["m400"], one, field(5, field(2, 2**63 - 1))) == {"m400": 1}


def test_versions(master, session):
    assert master.extend(session, 0, node("a", "Identity", "square")) == 1
    for wrong in (0, 2, -1):
        with pytest.raises(Refused, match="ABORTED: .*version"):
            master.extend(session, wrong, node("b", "Identity", "a"))
    assert master.extend(session, 1, node("c", "Identity", "b"), node("b", "Identity", "a")) == 2
    assert master.run(session, ["c"], {"input": TWO}) == {"c": 4}


@pytest.mark.parametrize(
    ("nodes", "error"),
    [
        ([node("square", "NoOp")], "INVALID_ARGUMENT: .*square"),
        ([node("a", "Identity", "b"), node("b", "Identity", "a")], "INVALID_ARGUMENT: .*cycle"),
        ([node("a", "Identity", "^a")], "INVALID_ARGUMENT: .*cycle"),
        ([node("a", "Identity", "sqare")], '"sqare.*"square"'),
        ([node("", "NoOp")], "INVALID_ARGUMENT: .*name"),
    ],
)
def test_bad_extend_adds_nothing(master, session, nodes, error):
    with pytest.raises(Refused, match=error):
        master.extend(session, 0, node("good", "NoOp"), *nodes)
    assert master.extend(session, 0, node("good", "NoOp")) == 1


def test_closed_session(master):
    session = master.create()
    master.call("CloseSession", field(1, session))
    for method in ("RunStep", "ExtendSession", "CloseSession"):
        with pytest.raises(Refused, match=f"ABORTED: .*{session}"):
            master.call(method, field(1, session))
    with pytest.raises(Refused, match=f"INVALID_ARGUMENT: .*{session}"):
        master.call("ListDevices", field(1, session))
    assert len(master.call("ListDevices")[1]) == 1


def test_unknown_method(master):
    with pytest.raises(Refused, match=r"UNIMPLEMENTED: .*Restart"):
        master.call("Restart")


def test_truncated_message(master, session):
    request = field(1, session) + field(2, graph([node("a", "Identity", "square", T=FLOAT)]))
    for end in range(len(field(1, session)) + 1, len(request)):
        with pytest.raises(Refused, match="INVALID_ARGUMENT: .*(truncated|cut short|ends)"):
            master.call("ExtendSession", request[:end])


def test_deeply_nested_attribute_is_refused(master, session):
    value = b""
    for _ in range(5000):  # AttrValue.func, NameAttrList.attr, and the entry's value
        value = field(10, field(2, field(1, "f") + field(2, value)))
    nested = field(1, "a") + field(2, "Identity") + field(3, "square")
    nested += field(5, field(1, "T") + field(2, value))
    with pytest.raises(Refused, match="INVALID_ARGUMENT: .*AttrValue.func is nested too deeply"):
        master.call("ExtendSession", field(1, session), field(2, field(1, nested)))
    assert master.run(session, ["square"], {"input": TWO})


def test_damaged_graphs_are_run_or_refused(master):
    with tf.Graph().as_default() as built:
        x = tf.compat.v1.placeholder(tf.float32, [1, 4, 4, 1], name="x")
        y = tf.nn.bias_add(tf.nn.conv2d(x, np.ones((2, 2, 1, 2), np.float32), 1, "SAME"), [1, 2])
        tf.identity_n([tf.nn.max_pool2d(y, 2, 2, "VALID"), tf.constant(["a", "b"])], name="y")
    sound = built.as_graph_def().SerializeToString()
    feeds = {"x": tf.make_tensor_proto(np.ones((1, 4, 4, 1), np.float32))}
    rng, outcomes = random.Random(0), []
    for _ in range(500):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 2, 3, 127, rng.randrange(256)])
        try:
            session = master.call("CreateSession", field(1, bytes(damaged)))[1][0].decode()
            master.run(session, ["y:0", "y:1"], feeds)
            outcomes.append("OK")
        except Refused as refusal:
            outcomes.append(str(refusal).split(":")[0])
    assert set(outcomes) == {"OK", "INVALID_ARGUMENT", "NOT_FOUND", "UNIMPLEMENTED"}


WINDOW = {"strides": "list { i: [1, 1, 1, 1] }", "padding": "s: 'SAME'"}


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (node("n", "Mul", "input", "input", T=INT), 'input 0 is float32, but attribute "T" says'),
        (node("n", "Mul", "input"), "has 1 inputs but takes 2"),
        (node("n", "Mul", T="list {}"), 'attribute "T" must be a type'),
        (node("n", "Identity", "input", T="type: 77"), "77 is not the number of a type"),
        (node("n", "Identity", "square:1"), "no output 1"),
        (node("n", "IdentityN", "input"), 'attribute "T" is missing'),
        (node("n", "IdentityN", "input", T="list { i: 1 }"), "must be a list of types"),
        (node("n", "AddN", N="i: 0"), 'attribute "N" is 0'),
        (node("n", "Unpack", "input", num="i: 4000000000"), 'attribute "num" is 4000000000'),
        (node("n", "GetSessionTensor", "input", dtype=INT), "is float32, but must be string"),
        (node("n", "Const", dtype=FLOAT), 'attribute "value" is missing'),
        (node("n", "Const", dtype=INT, value="tensor { dtype: DT_FLOAT }"), "float32.*int32"),
        (node("n", "MatMul", "input", "input", transpose_a="i: 1"), "must be a bool"),
        (node("n", "BiasAdd", "input", "input", data_format="s: 'NH'"), "one of: NHWC NCHW"),
        (node("n", "Conv2D", "input", "input", padding="s: 'SAME'"), '"strides" has 0 items'),
        (node("n", "Conv2D", "input", "input", strides=WINDOW["strides"]), '"padding" is missing'),
        (node("n", "MaxPool", "input", ksize="list { i: [2, 1, 1, 1] }", **WINDOW), "the batch"),
        (
            node("n", "Conv2D", "input", "input", explicit_paddings="list { i: 0 }", **WINDOW),
            "must be empty unless",
        ),
    ],
)
def test_bad_node_fails_only_the_runs_that_need_it(master, session, bad, error):
    master.extend(session, 0, bad)
    with pytest.raises(Refused, match=f'INVALID_ARGUMENT: node "n" .{bad.op}.: .*{error}'):
        master.run(session, ["n"], {"input": TWO})


def test_absent_attributes_take_their_defaults(master):
    session = master.create(node("a", "Placeholder"), node("product", "MatMul", "a", "a"))
    got = master.run(session, ["product"], {"a": tf.make_tensor_proto([[1.0, 2], [3, 4]])})
    assert got["product"].tolist() == [[7, 10], [15, 22]]


def test_empty_shape_was_unknown_in_old_graphs(master):
    x = node("x", "Placeholder", dtype=FLOAT, shape="shape {}")
    feeds = {"x": tf.make_tensor_proto([1.0, 2.0])}
    assert master.run(master.create(x, producer=21), ["x"], feeds)["x"].tolist() == [1, 2]
    with pytest.raises(Refused, match=r"has shape \[2]"):
        master.run(master.create(x, producer=22), ["x"], feeds)


def echo(master, proto):
    """What the daemon makes of a TensorProto, which must be the same as a feed and a constant."""
    constant = node("constant", "Const")
    constant.attr["value"].tensor.CopyFrom(proto)
    session = master.create(constant, node("fed", "Mystery"))
    got = master.run(session, ["constant", "fed"], {"fed": proto})
    assert_same(got["constant"], got["fed"], 0, 0)
    return got["fed"]


def listed(values, shape):
    """A TensorProto that has the values in its typed list, however many the shape asks for."""
    proto = tf.make_tensor_proto(values[:0], values.dtype)
    proto.tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    for i in range(len(values)):
        one = tf.make_tensor_proto(values[i : i + 1])
        one.ClearField("tensor_shape")
        proto.MergeFrom(one)
    return proto


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_encoding(master, dtype):
    rng = np.random.default_rng(2)
    values = sample(rng, (7,), dtype)
    if np.issubdtype(dtype, np.integer):
        values[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    for given, shape in [(0, (2, 3)), (1, ()), (1, (5,)), (3, (11, 7)), (6, (2, 3)), (7, (2, 3))]:
        proto = listed(values[:given], shape)
        assert not proto.tensor_content
        want = tf.io.parse_tensor(proto.SerializeToString(), tf.as_dtype(values.dtype)).numpy()
        assert_same(echo(master, proto), want, 0, 0)
    for shape in [(), (0,), (3, 0, 2), (2, 3), (50, 100), (1,) * 10]:
        array = sample(rng, shape, dtype)
        proto = tensor("")
        if dtype is np.object_:
            proto = listed(values[:0], shape)
            lengths = [varint(len(item)) for item in array.flat]
            proto.tensor_content = b"".join([*lengths, *array.flat])
        else:
            proto.ParseFromString(tf.io.serialize_tensor(array).numpy())
        assert_same(echo(master, proto), array, 0, 0)


def test_long_strings(master):
    items = np.array([b"\0\xff" * 5000, b"", b"x" * 128], object)
    assert_same(echo(master, tf.make_tensor_proto(items)), items)


def test_content_wins_over_the_list(master):
    assert echo(master, tensor(r"dtype: DT_UINT8 int_val: 1 tensor_content: '\x07'")) == 7


def shaped(dtype, *dims, rest=""):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in dims)
    return tensor(f"dtype: {dtype} tensor_shape {{ {sizes} }} {rest}")


@pytest.mark.parametrize(
    ("proto", "error"),
    [
        (tensor(""), "INVALID_ARGUMENT.*0 is not the number of a type"),
        (tensor("dtype: -5"), "INVALID_ARGUMENT.*-5 is not the number of a type"),
        (tensor("dtype: DT_QINT8"), "UNIMPLEMENTED.*qint8"),
        (tensor("dtype: DT_VARIANT"), "UNIMPLEMENTED.*variant"),
        (tensor("dtype: DT_FLOAT tensor_shape { unknown_rank: true }"), "must be known"),
        (shaped("DT_FLOAT", 2, -1), r"must be known, but is \[2,\?]"),
        (shaped("DT_FLOAT", 2, -2), "dimension 1 is negative"),
        (shaped("DT_FLOAT", *[1] * 11), "11 dimensions"),
        (shaped("DT_FLOAT", 2**32, 2**32), "INVALID_ARGUMENT.*elements"),
        (shaped("DT_FLOAT", 0, 2**62, 4), "INVALID_ARGUMENT.*elements"),
        (shaped("DT_FLOAT", 2**44, rest="float_val: 1"), "RESOURCE_EXHAUSTED.*17592186044416"),
        (shaped("DT_STRING", 2**44), "RESOURCE_EXHAUSTED"),
        (shaped("DT_FLOAT", 2, rest="tensor_content: 'abcd'"), "has 4 bytes, but .* takes 8"),
        (shaped("DT_FLOAT", 0, rest="tensor_content: 'abcd'"), "has 4 bytes, but .* takes 0"),
        (shaped("DT_BOOL", 2, rest=r"tensor_content: '\1\2'"), "neither 0 nor 1"),
        (shaped("DT_STRING", 2**44, rest=r"tensor_content: '\0'"), "too few"),
        (shaped("DT_STRING", 2, rest=r"tensor_content: '\0\x80'"), "no valid length for element 1"),
        (shaped("DT_STRING", rest=r"tensor_content: '\xff\xff\xff\xff\x7f'"), "no valid length"),
        (shaped("DT_STRING", 2, rest=r"tensor_content: '\1\2ab'"), "ends within element 1"),
        (shaped("DT_STRING", rest=r"tensor_content: '\1abc'"), "2 bytes after"),
    ],
)
def test_bad_tensors(master, session, proto, error):
    constant = node("constant", "Const")
    constant.attr["value"].tensor.CopyFrom(proto)
    master.extend(session, 0, constant)
    with pytest.raises(Refused, match=error) as refusal:
        master.run(session, ["constant"])
    assert 'node "constant" (Const): attribute "value"' in str(refusal.value)
    with pytest.raises(Refused, match=error) as refusal:
        master.run(session, ["opaque"], {"opaque": proto})
    assert 'feed "opaque"' in str(refusal.value)


def test_handle_in_the_resource_list(master, session):
    master.extend(session, 0, node("keep", "GetSessionHandle", "square"))
    name = master.run(session, ["keep"], {"input": TWO})["keep"].item().decode()
    resource = f"resource_handle_val {{ container: 'TensorHandle' name: '{name}' }}"
    got = master.run(session, ["input", "square"], {"input": shaped("DT_RESOURCE", rest=resource)})
    assert got == {"input": 4, "square": 16}


@pytest.mark.parametrize(
    ("proto", "error"),
    [
        (shaped("DT_RESOURCE"), "is empty"),
        (shaped("DT_RESOURCE", 2), "must be a scalar"),
        (shaped("DT_RESOURCE", rest=r"tensor_content: '\5ab'"), "ends within"),
        (shaped("DT_RESOURCE", rest=r"tensor_content: '\2\x1a\7'"), "name"),
        (shaped("DT_RESOURCE", rest="resource_handle_val { name: 'v' }"), "not a tensor handle"),
    ],
)
def test_bad_resources(master, session, proto, error):
    with pytest.raises(Refused, match=f'INVALID_ARGUMENT: feed "input": .*{error}'):
        master.run(session, ["square"], {"input": proto})
