"""The Python package: runs, handles, futures and model-style calls."""

import asyncio
import collections
import gc
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import graphrun
from graphrun import consume, keep
from native import graph_def, v1
from python_graphs import GRAPH, SLOW, loaded

__all__ = ["loaded"]  # fixtures


X = np.array([1, 2], np.float32)
Pair = collections.namedtuple("Pair", "left right")


def ids(client):
    return {handle.id for handle in client.handles()}


def test_answers_keep_the_structure_and_its_types(loaded):
    fetches = {
        "list": ["plus", ("op", "^plus"), [], (), {}],
        (1, None): Pair("square:0", keep("plus")),
        "ordered": collections.OrderedDict(b="plus", a="x"),
        "default": collections.defaultdict(list, a="x"),
    }
    out = loaded.run(fetches, {"x": X[:1]})
    assert out["list"] == [2, (None, None), [], (), {}]
    assert out[1, None].left == 4 and out[1, None].right.numpy() == 2
    assert list(out["ordered"].items()) == [("b", 2), ("a", 1)]
    assert out["default"] == {"a": 1} and out["default"].default_factory is list
    assert list(map(type, out.values())) == list(map(type, fetches.values()))
    assert fetches["default"] == {"a": "x"}


def test_objects_stand_for_names(loaded):
    x, plus = (type("T", (), {"__graphrun_name__": name})() for name in ("x:0", "plus"))
    value, handle = loaded.run([plus, keep(plus)], types.MappingProxyType({x: [1]}))
    assert value == handle.numpy() == loaded.execute({x: [1]}, plus) == 2


def circular():
    fetches = []
    fetches.append(fetches)
    return fetches


@pytest.mark.parametrize(
    ("fetches", "feeds", "words"),
    [
        (5, None, "5 is not a name"),
        ("pl\0us", None, "is not a name"),
        ("\ud800", None, "is not a name"),
        (keep(["plus"]), None, "is not a name"),  # type: ignore[arg-type]
        ({"x": X}, "plus", "the fetches come first"),
        (None, {"x": X}, "execute"),
        (circular(), None, "nest too deep"),
        ("plus", [X], "not a mapping"),
        ("plus", {None: X}, "None is not a name"),
        ("plus", {0: X}, "no name"),
        ("plus", {"x": consume(X)}, "only a handle"),  # type: ignore[arg-type]
        ("plus", None, '"x"'),
        ("sum", {"x": [1, 2, 3], "pair": X}, '"sum"'),
    ],
)
def test_bad_runs_are_refused(loaded, fetches, feeds, words):
    with pytest.raises(graphrun.InvalidArgumentError, match=words) as caught:
        loaded.run(fetches, feeds)
    assert caught.value.status == "INVALID_ARGUMENT"
    assert loaded.run("plus", {"x": 1}) == 2


@pytest.mark.parametrize("size", [2, 100_000])
def test_results_are_writable_and_apart(client, size):
    x = np.arange(size, dtype=np.float32)
    with client.load(GRAPH) as session:
        leaves = session.run(
            ["x", "float32_out", "plus", "plus:0", "column"], {"x": x, "float32": x}
        )
    client.close()
    for i, leaf in enumerate(leaves):
        leaf[...] = -i
    assert [set(leaf.flat) for leaf in leaves] == [{-i} for i in range(5)]
    assert_array_equal(x, np.arange(size))


def test_models_load_from_paths_and_bytes(client, tmp_path):
    path = tmp_path / "modèle.pb"
    path.write_bytes(GRAPH)
    grown = client.load(b"")
    grown.extend(GRAPH)
    for session in [grown, *map(client.load, [path, str(path), bytearray(GRAPH)])]:
        assert session.run("plus", {"x": 1}) == 2
    for bad, words in [(tmp_path / "absent.pb", "absent.pb"), (b"\xff", "."), (3, "not a path")]:
        with pytest.raises(graphrun.Error, match=words):
            client.load(bad)


def test_closed_things_say_so(client, loaded):
    other, handle = client.load(GRAPH), client.put(X)
    loaded.close()
    with pytest.raises(graphrun.FailedPreconditionError, match="session is closed"):
        loaded.run("op")
    client.close()
    for call in (client.status, handle.numpy, lambda: other.run("plus", {"x": X})):
        with pytest.raises(graphrun.FailedPreconditionError, match="closed"):
            call()


def test_nobody_listening(tmp_path):
    with pytest.raises(graphrun.UnavailableError):
        graphrun.connect(f"unix:{tmp_path}/socket")


def test_status_ops_and_profile(client, loaded):
    before = client.status()
    result, steps = loaded.profile({"y": "column"}, {"x": X})
    assert_array_equal(result["y"], [[2], [3]])
    assert ("plus", "AddV2") in [(step.node, step.op) for step in steps]
    assert client.status().runs == before.runs + 1
    assert before.version == graphrun.__version__ and before.threads > 0
    assert client.ops()["MatMul"] == ("MatMul", "T T -> T", False)


def test_a_handle_is_read_saved_and_released(client, graphrund):
    x = np.arange(6, dtype=np.int16).reshape(2, 3)
    with client.put(x) as handle:
        assert (handle.dtype, handle.shape, handle.nbytes) == (np.int16, (2, 3), 12)
        for read in (handle.numpy(), np.asarray(handle), np.from_dlpack(handle)):
            assert_array_equal(read, x, strict=True)
        with pytest.raises(ValueError, match="copy"):
            np.asarray(handle, copy=False)
        client.handle(handle.id)  # dropping what was borrowed releases nothing
        client.put(0)
        handle.save("größe")
    with pytest.raises(graphrun.NotFoundError):
        handle.numpy()
    client.close()
    with graphrun.connect(graphrund.address) as other:
        assert "größe" in [found.name for found in other.handles()]
        assert_array_equal(other.handle("größe"), x)
        other.delete("größe")
        with pytest.raises(graphrun.NotFoundError, match="größe"):
            other.handle("größe")


def test_dropped_handles_go_with_the_next_run(client, loaded):
    before, kept = ids(client), []
    state = np.zeros(10_000, np.float32)
    for _ in range(50):
        state, array = loaded.run([keep("plus"), "square"], {"x": state})
        kept.append(array)
    loaded.run([])
    assert ids(client) - before == {state.id}
    assert [array[-1] for array in kept] == [i * i for i in range(1, 51)]


def test_a_consumed_handle_survives_only_a_failure(client, loaded):
    handle = client.put([1, 2, 3], np.float32)
    with pytest.raises(graphrun.InvalidArgumentError):
        loaded.run("sum", {"x": consume(handle), "pair": X})
    assert_array_equal(loaded.run("plus", {"x": consume(handle)}), [2, 3, 4])
    with pytest.raises(graphrun.NotFoundError):
        handle.numpy()


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_timeouts(loaded, timeout):
    with pytest.raises(graphrun.DeadlineExceededError):
        loaded.run(*SLOW, timeout=timeout)
    with pytest.raises(graphrun.DeadlineExceededError):
        loaded.run_async(*SLOW, timeout=timeout).result()
    with pytest.raises(graphrun.InvalidArgumentError, match="seconds"):
        loaded.run("op", timeout=-1)


def test_a_future_holds_what_its_run_needs(client):
    future = client.load(GRAPH).run_async(Pair("plus", keep("x")), {"x": np.ones(9999, np.float32)})
    gc.collect()
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda _: future.result(), range(3)))
    assert future.done() and all(answer is answers[0] for answer in answers)
    assert answers[0].left.sum() == 2 * answers[0].right.numpy().sum() == 19998


def test_a_future_is_cancelled_or_dropped(loaded):
    future = loaded.run_async(*SLOW)
    assert not future.wait(0.01)
    with pytest.raises(TimeoutError):
        future.result(0)
    future.cancel()
    for _ in range(2):
        with pytest.raises(graphrun.CancelledError):
            future.result()
    loaded.run_async(*SLOW)
    assert loaded.run("plus", {"x": 1}) == 2


def test_futures_are_awaited(loaded):
    async def main():
        slow = loaded.run_async(*SLOW)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(slow, 0.02)
        with pytest.raises(graphrun.CancelledError):
            await slow
        return await asyncio.gather(*(loaded.run_async("plus", {"x": i}) for i in range(20)))

    assert asyncio.run(main()) == list(range(1, 21))


def test_threads_share_a_session_until_it_closes(loaded):
    def count(start):
        value = start
        for _ in range(200):
            value = loaded.run(keep("plus"), {"x": value})
        return value.numpy()

    def until_closed():
        while True:
            loaded.run("plus", {"x": X})

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [200, 201, 202, 203]
        loops = [pool.submit(until_closed) for _ in range(3)]
        count(0)
        loaded.close()
        assert {type(loop.exception()) for loop in loops} == {graphrun.FailedPreconditionError}


WEIGHTS = np.random.default_rng(0).standard_normal((6, 2), np.float32)


@pytest.fixture
def model(client):
    def build():
        image = v1.placeholder(tf.float32, [None, None, 3], name="image")
        offset = v1.placeholder(tf.int32, [], name="offset")
        flat = tf.reshape(image, [tf.shape(image)[0], -1], name="flat")
        tf.matmul(flat, WEIGHTS, name="dense")
        tf.add(offset, 1, name="next")

    return client.load(graph_def(build).SerializeToString())


def test_a_model_describes_itself(model):
    assert model.inputs == [("image", np.float32, (None, None, 3)), ("offset", np.int32, ())]
    assert model.outputs == [("dense", np.float32, (None, 2)), ("next", np.int32, ())]
    assert ("Shape:0", np.int32, (3,)) in model.tensors
    assert model.output_shapes([[5, 2, 3], []]) == [[5, 2], []]
    assert model.output_shapes([[None, 2, 3], None]) == [[None, 2], []]
    assert model.output_shapes({"image": (5, 2, 3)}, ["flat"]) == [[5, 6]]
    for shapes in ([[5, 2, 3]], [[5, 2, "3"], []], [5, []], [[5, 4, 3], []]):
        with pytest.raises(graphrun.InvalidArgumentError):
            model.output_shapes(shapes)


def test_a_model_executes(client, model):
    image = np.arange(12, dtype=np.float32).reshape(2, 2, 3)
    dense, following = model.execute([image.tolist(), 4])
    assert_allclose(dense, image.reshape(2, 6) @ WEIGHTS, rtol=1e-5)
    assert following == 5
    assert_array_equal(model.execute({"image": client.put(image)}, "flat"), image.reshape(2, 6))
    assert model.execute({"offset": 1}, ["next"]) == [2]
    single = graph_def(lambda: tf.negative(v1.placeholder(tf.float32, name="x"), name="y"))
    assert_array_equal(client.load(single.SerializeToString()).execute(X, "y"), -X)
    for inputs, outputs, words in [
        ([image, 4], [], "output"),
        (image, "dense", "offset"),
        ({"offset": 1}, "dense", "image"),
        ([image, 1.5], "next", "offset.*1.5"),
    ]:
        with pytest.raises(graphrun.InvalidArgumentError, match=words):
            model.execute(inputs, outputs)
