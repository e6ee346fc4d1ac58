"""Describe, temporary graphs, profiles, saved handles and status, through generated stubs."""

import numpy as np
import pytest
import tensorflow as tf

import native
from native import Keep, graph_def, pb, refused, v1


def shape_of(spec):
    return None if spec.unknown_rank else [None if d < 0 else d for d in spec.shape]


def describe(stubs, session, **fields):
    return stubs.stub.Describe(pb.DescribeRequest(session=session, **fields))


def status(stubs):
    return stubs.stub.GetStatus(pb.GetStatusRequest())


def model():
    image = v1.placeholder(tf.float32, [None, None, None, 3], "image")
    mask = v1.placeholder(tf.bool, None, "mask")
    scale = v1.placeholder_with_default(2.0, [], "scale")
    conv = tf.nn.conv2d(image, np.ones((3, 3, 3, 8), np.float32), 2, "SAME", name="conv") * scale
    size = tf.shape(conv)
    tf.reshape(conv, [size[0], size[1] * size[2], size[3] // 2, 2], "rows")
    odd = tf.raw_ops.MatrixSquareRoot(input=conv, name="odd")
    tf.cast(odd, tf.int32, "after")
    tf.matmul(tf.reshape(image, [-1, 3]), tf.reshape(tf.cast(mask, tf.float32), [-1, 2]), name="mm")


@pytest.fixture
def loaded(stubs):
    return stubs.open(graph_def(model))


def test_declared_inputs_and_outputs(stubs, loaded):
    reply = describe(stubs, loaded)
    assert [(s.name, s.dtype, shape_of(s)) for s in reply.inputs] == [
        ("image", pb.FLOAT32, [None, None, None, 3]),
        ("mask", pb.BOOL, None),
    ]
    assert [(s.name, s.dtype, shape_of(s)) for s in reply.outputs] == [
        ("rows", pb.FLOAT32, [None, None, 4, 2]),
        ("after", pb.INT32, None),
        ("mm", pb.FLOAT32, [None, 2]),
    ]


def test_shapes_pass_through_shape_arithmetic_and_nothing_runs(stubs, loaded):
    before = status(stubs).runs
    inputs = [pb.TensorSpec(shape=[-1, 10, 7, 3]), pb.TensorSpec(unknown_rank=True)]
    reply = describe(stubs, loaded, inputs=inputs, outputs=["rows", "conv:0"])
    assert list(map(shape_of, reply.outputs)) == [[None, 20, 4, 2], [None, 5, 4, 8]]
    inner = [pb.TensorSpec(name="conv", shape=[1, 2, 3, 4])]
    assert shape_of(describe(stubs, loaded, inputs=inner, outputs=["rows"]).outputs[0]) == [
        1,
        6,
        2,
        2,
    ]
    assert status(stubs).runs == before


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"inputs": [pb.TensorSpec()]}, "INVALID_ARGUMENT", 'has 2: "image", "mask"'),
        ({"inputs": [pb.TensorSpec(name="image", shape=[1])]}, "INVALID_ARGUMENT", 'feed "image"'),
        ({"inputs": [pb.TensorSpec(name="mask", shape=[-2])]}, "INVALID_ARGUMENT", "negative"),
        ({"inputs": [pb.TensorSpec(name="mask", shape=[8])]}, "INVALID_ARGUMENT", 'node "mm"'),
        ({"outputs": ["rowz"]}, "NOT_FOUND", '"rows"'),
    ],
)
def test_bad_questions(stubs, loaded, fields, code, cause):
    with refused(code, cause):
        describe(stubs, loaded, **fields)


def test_every_node_reports_for_itself(stubs, loaded):
    inputs = [pb.TensorSpec(name="mask", shape=[8]), pb.TensorSpec(name="conv", unknown_rank=True)]
    reply = describe(stubs, loaded, inputs=inputs, outputs=["rows"], nodes=True)
    nodes = {node.name: node for node in reply.nodes}
    assert nodes.keys() == {node.name for node in graph_def(model).node}
    assert [name for name, node in nodes.items() if not node.supported] == ["odd"]
    assert [name for name, node in nodes.items() if node.error] == ["mm"]
    assert [nodes[name].needed for name in ("rows", "scale", "conv", "mm")] == [1, 1, 0, 0]
    order = list(nodes)
    assert all(
        order.index(i.split(":")[0]) < order.index(n) for n in order for i in nodes[n].inputs
    )
    assert nodes["after"].inputs == ["odd:0"]
    assert nodes["after"].outputs[0].name == "after:0"


def test_an_empty_session_and_a_loop_can_be_described(stubs):
    assert describe(stubs, stubs.open(v1.GraphDef()), nodes=True) == pb.DescribeResponse()

    def loop():
        x = v1.placeholder(tf.float32, [None, 2], "x")
        tf.identity(
            tf.while_loop(lambda x: tf.size(x) < 9, lambda x: tf.concat([x, x], 0), [x])[0], "y"
        )

    reply = describe(stubs, stubs.open(graph_def(loop)), outputs=["y"], nodes=True)
    assert shape_of(reply.outputs[0]) == [None, 2]


def test_a_temporary_graph_finds_its_plan_and_leaves_the_session_alone(stubs, session):
    def graph(factor):
        return graph_def(lambda: tf.multiply(v1.placeholder(tf.float32, name="x"), factor, "plus"))

    def run(factor, x):
        data = graph(factor).SerializeToString(deterministic=True)
        return stubs.run(session, "plus", {"x": np.float32([x])}, temporary_graph=data)

    assert run(3.0, 2) == 6
    before = status(stubs)
    assert run(3.0, 5) == 15
    after = status(stubs)
    assert (after.program_hits, after.plan_hits) == (before.program_hits + 1, before.plan_hits + 1)
    assert run(4.0, 5) == 20
    with refused("INVALID_ARGUMENT"):
        stubs.run(session, "plus", {}, temporary_graph=b"\x0a\x7f")
    stubs.assert_usable(session)


def test_a_profile_has_the_users_names_in_order(stubs, loaded):
    feeds = {"image": np.ones((1, 4, 4, 3), np.float32), "mask": np.ones(6, bool)}
    request = native.run_request(loaded, ["conv", "mm"], feeds, profile=True)
    steps = stubs.stub.Run(request).steps
    assert {("conv", "Conv2D"), ("mm", "MatMul")} <= {(step.node, step.op) for step in steps}
    edges = [t for step in steps for t in (step.start_ns, step.start_ns + step.duration_ns)]
    assert edges == sorted(edges) and edges[0] >= 0
    request.profile = False
    assert not stubs.stub.Run(request).steps


def test_saved_handles(start_daemon):
    with native.Client(start_daemon("--memory-limit", "32M").address) as client:

        def save(handle, name):
            return client.stub.SaveHandle(pb.SaveHandleRequest(handle=handle.id, name=name))

        def listed():
            return client.stub.ListHandles(pb.ListHandlesRequest()).handles

        large = client.put(np.ones(3 << 20, np.float32))  # counted twice, it would not fit
        first = save(large, "wéights 1")
        assert (first.name, first.size_bytes) == ("wéights 1", 12 << 20)
        assert not first.HasField("lifetime")
        assert [handle.id for handle in listed()] == [first.id, large.id]
        client.release(large)
        assert client.exists(first)

        save(client.put(np.float32([4])), "wéights 1")
        assert not client.exists(first)
        kept = client.run(client.open(), Keep("plus"), {"x": {"handle": "wéights 1"}})
        assert client.read(kept) == 5
        assert (status(client).handles, status(client).sessions) == (3, 1)

        for name in ["", "a" * 201, "two\nlines", kept.id]:
            with refused("INVALID_ARGUMENT", "name"):
                save(kept, name)
        client.release(pb.Handle(id="wéights 1"))
        assert [handle.name for handle in listed()] == ["", ""]


def test_a_tray_carries_tensors_both_ways_and_is_checked(stubs, session):
    tray = stubs.stub.OpenTray(pb.OpenTrayRequest(size_bytes=1 << 16))
    memory = np.memmap(f"/proc/{tray.pid}/fd/{tray.fd}", np.float32)
    memory[16:8208] = np.arange(8192)

    def run(offset, dtype=pb.FLOAT32, name=tray.tray):
        x = pb.Tensor(dtype=dtype, shape=[8192], tray_offset=offset)
        return stubs.stub.Run(native.run_request(session, "plus", {"x": x}, tray=name)).tensors[0]

    answer = run(64)
    assert answer.HasField("tray_offset") and not answer.data
    np.testing.assert_array_equal(memory[answer.tray_offset // 4 :][:8192], np.arange(8192) + 1)
    for bad in [(32769,), (2**64 - 4,), (0, pb.STRING), (0, pb.FLOAT32, "")]:
        with refused("INVALID_ARGUMENT", "within the run's tray"):
            run(*bad)
    with refused("INVALID_ARGUMENT", "other than 0 or 1"):
        run(0, pb.BOOL)
    with refused("ABORTED", "no tray"):
        run(0, name=session)
    with refused("INVALID_ARGUMENT", "a tray has"):
        stubs.stub.OpenTray(pb.OpenTrayRequest(size_bytes=1 << 40))
