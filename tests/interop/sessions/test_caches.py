"""A decoder's cache grows in place, and no handle can tell."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import graphrun
from graphrun import consume, keep

BATCH, HEADS, DEPTH = 2, 3, 32
MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 20]>
    step (float[?, ?, ?, ?] x, float[?, ?, ?, ?] past) => (float[?, ?, ?, ?] y) {
        present = Concat<axis = 2>(past, x)
        keys = Transpose<perm = [0, 1, 3, 2]>(present)
        scores = MatMul(x, keys)
        weights = Softmax(scores)
        y = MatMul(weights, present)
        size = Shape(past)
        negated = Neg(past)
        doubled = Add(present, present)
        flat = Flatten<axis = 2>(present)
    }
""").SerializeToString()


def tokens(count, seed, depth=DEPTH):
    return np.random.default_rng(seed).uniform(-1, 1, (BATCH, HEADS, count, depth)).astype("f")


def attend(x, cache):
    weights = np.exp(x.astype(float) @ cache.swapaxes(2, 3))
    return weights / weights.sum(3, keepdims=True) @ cache


def step(session, past, whole, x):
    """Returns the longer cache, and what it must hold."""
    y, present = session.run(["y", keep("present")], {"x": x, "past": past})
    whole = np.concatenate([whole, x], 2)
    np.testing.assert_allclose(y, attend(x, whole), atol=1e-5)
    return present, whole


@pytest.fixture
def session(client):
    with client.load(MODEL) as loaded:
        yield loaded


@pytest.fixture
def cache(session):
    """One that has room for 7 more tokens."""
    whole = tokens(64, 0)
    return step(session, whole, whole, tokens(1, 1))


@pytest.mark.parametrize("seed", range(4))
def test_every_handle_keeps_its_value_in_a_tree_of_steps(client, session, seed):
    random = np.random.default_rng(seed)
    whole = tokens([0, 19, 60, 127][seed], 0)
    made = [(client.put(whole), whole)]
    for i in range(60):
        past = made[-1] if random.random() < 0.7 else made[random.integers(len(made))]
        made.append(step(session, *past, tokens(random.choice([1, 1, 1, 2, 6, 0]), i)))
    for handle, whole in made:
        assert handle.shape == whole.shape
        np.testing.assert_array_equal(handle.numpy(), whole)


def test_steps_from_one_cache_at_once(session, cache):
    with ThreadPoolExecutor(6) as pool:
        branches = list(pool.map(lambda i: step(session, *cache, tokens(1, i)), range(6)))
    for handle, whole in [cache, *branches]:
        np.testing.assert_array_equal(handle.numpy(), whole)


def test_other_readers_see_a_dense_tensor(client, session, cache):
    past, whole = cache
    feeds = {"x": tokens(2, 2), "past": past}
    longer = np.concatenate([whole, feeds["x"]], 2)
    wants = {"size": whole.shape, "negated": -whole, "doubled": 2 * longer, "present": longer}
    wants |= {"past": whole, "flat": longer.reshape(BATCH * HEADS, -1)}
    for name, kept in itertools.product(wants, [[], [keep("present")]]):
        got, _, *handles = session.run([name, "y", *kept], feeds)
        np.testing.assert_array_equal(got, wants[name])
        assert all((handle.numpy() == longer).all() for handle in handles)
    np.testing.assert_array_equal(
        session.partial("negated", "past").run("negated", {"past": past}), -whole
    )
    past.save("a cache")
    np.testing.assert_array_equal(client.handle("a cache").numpy(), whole)
    client.delete("a cache")


def test_a_failed_step_leaves_the_cache(session, cache):
    past, whole = cache
    with pytest.raises(graphrun.Error, match="present"):
        step(session, consume(past), whole, tokens(1, 2, DEPTH + 1))
    present, whole = step(session, consume(past), whole, tokens(1, 3))
    np.testing.assert_array_equal(present.numpy(), whole)


@pytest.mark.parametrize("sharers", [1, 2])
def test_steps_share_memory(start_daemon, sharers):
    """Copies of the cache would take ten times the limit."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 23]>
        step (float[?, ?, ?, ?] q, float[?, ?, ?, ?] x, float[?, ?, ?, ?] a, float[?, ?, ?, ?] b)
            => (float[?, ?, ?, ?] y) { y, keys, values = Attention<scale = 1.0>(q, x, x, , a, b) }
    """)
    daemon = start_daemon("--memory-limit=128M")
    with (
        graphrun.connect(daemon.address) as client,
        client.load(model.SerializeToString()) as session,
    ):
        whole = tokens(8193, 0)
        caches = [[client.put(whole)] * 2]
        for i in range(100):
            x, (a, b) = tokens(1, i), caches[-1]
            feeds = {"q": x.repeat(sharers, 1), "x": x, "a": a, "b": b}
            y, *longer = session.run(["y", keep("keys"), keep("values")], feeds)
            caches.append(longer)
            whole = np.concatenate([whole, x], 2)
        np.testing.assert_allclose(y, attend(x, whole).repeat(sharers, 1), atol=1e-5)
        assert all((handle.numpy() == whole).all() for handle in caches[-1])
