"""Random ops: TensorFlow's own numbers under a seed, and the right distributions otherwise."""

import math
import platform

import numpy as np
import pytest
import tensorflow as tf

import differential
from differential import (
    DTYPES,
    FLOATS,
    Const,
    assert_same,
    case,
    local_session,
    op,
    remote_session,
    sample,
)

SHAPES = [(), (1,), (7,), (2, 0, 3), (3, 5, 7), (30_001,)]
SEEDS = {"seed": 2**40 + 11, "seed2": -5}
SEED = np.array([3, -(2**35)], np.int64)
# The counter carries into its high half within the first vector.
KEYED = {
    "key": np.array([2**63 + 9], np.uint64),
    "counter": np.array([2**64 - 3, 2**32 - 1], np.uint64),
    "alg": 1,
}
FLOAT_OPS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
}


def forms(name, stateless, **kwargs):
    yield op(name, **kwargs, **SEEDS)
    yield op(stateless, **kwargs, seed=SEED)
    yield op(f"{stateless}V2", **kwargs, **KEYED)


@pytest.mark.parametrize("name", FLOAT_OPS)
def test_floats_equal_tensorflows(check, name):
    cases = [
        each
        for shape in SHAPES
        for dtype in FLOATS
        for each in forms(name, FLOAT_OPS[name], shape=np.int32(shape), dtype=dtype)
    ]
    cases += forms(name, FLOAT_OPS[name], shape=Const(np.int64([4, 3])), dtype=np.float32)
    check([each.within(0) for each in cases] if name == "RandomUniform" else cases)


def test_integers_equal_tensorflows(check):
    cases = []
    for shape in map(np.int64, SHAPES):
        for dtype in (np.int32, np.int64):
            for low, high in [(-3, 10), (np.iinfo(dtype).min, np.iinfo(dtype).max)]:
                bounds = {"minval": dtype(low), "maxval": dtype(high)}
                cases += forms(
                    "RandomUniformInt", "StatelessRandomUniformInt", shape=shape, **bounds
                )
        for dtype in (np.int32, np.uint32, np.int64, np.uint64):
            cases.append(op("StatelessRandomUniformFullInt", shape=shape, seed=SEED, dtype=dtype))
            cases.append(op("StatelessRandomUniformFullIntV2", shape=shape, **KEYED, dtype=dtype))
    check(cases)


def test_every_instruction_set_gives_the_same_stream(start_daemon):
    with_avx2 = ["avx2"] * (platform.machine() == "x86_64")
    for isa in ["portable", *with_avx2]:
        cases = [
            op("StatelessRandomUniformV2", shape=[count], **KEYED, dtype=dtype).within(0)
            for count in (1, 23, 97, 30_001)
            for dtype in (np.float32, np.float64)
        ]
        differential.check(start_daemon("--max-isa", isa, "--threads", "3"), cases)


def test_choices_equal_tensorflows(check):
    rng = np.random.default_rng(0)
    cases = []
    for shape, dtype in zip(SHAPES * 3, DTYPES, strict=False):
        x = sample(rng, shape, dtype)
        cases += [op("RandomShuffle", value=x, **SEEDS), op("StatelessShuffle", value=x, **KEYED)]
    masked = np.float32([[0, -np.inf, 1, np.nan], [-np.inf] * 4, [1e4, 1e4, -1e4, 0]])
    for logits in [masked, np.float16(masked), sample(rng, (2, 9), np.float64), masked[:0]]:
        for count, dtype in [(np.int32(5), np.int64), (np.int32(0), np.int32), (2, np.int32)]:
            given = {"logits": logits, "num_samples": count, "output_dtype": dtype}
            cases.append(op("Multinomial", **given, **SEEDS))
            cases.append(op("StatelessMultinomial", **given, seed=SEED))
    check(cases)


def test_the_library_calls(check):
    x = sample(np.random.default_rng(1), (6, 5))
    check([
        op("StatelessRandomGetAlg"),
        op("StatelessRandomGetKeyCounter", seed=np.int32([-1, 7])),
        op("StatelessRandomGetKeyCounterAlg", seed=SEED),
        case(tf.random.stateless_normal, [3, 4], SEED, 1.0, 2.0),
        case(tf.random.stateless_uniform, [9], SEED, 0, 5, tf.int32, alg="philox"),
        case(tf.random.split, SEED, 3),
        case(tf.random.fold_in, SEED, 3),
        case(tf.nn.experimental.stateless_dropout, x, 0.3, SEED),
        case(tf.nn.dropout, x, 0.3, seed=4),
    ])  # fmt: skip


def test_bad_arguments(check):
    def uniform(**changes):
        return op("StatelessRandomUniformV2", **{"shape": [2], **KEYED, **changes})

    three, logits = np.int32(3), np.zeros((2, 3), np.float32)
    check([
        op("RandomUniform", shape=np.int32([2, -1]), dtype=np.float32).refused("-1"),
        op("RandomUniform", shape=np.int32([[2]]), dtype=np.float32).refused("shape"),
        op("RandomUniformInt", shape=[2], minval=three, maxval=three).refused("not below"),
        op("RandomUniformInt", shape=[2], minval=np.int32([1]), maxval=three).refused("minimum"),
        op("StatelessRandomNormal", shape=[2], seed=np.int32([1, 2, 3])).refused("seed"),
        uniform(alg=np.int32(2)).refused("Philox"),
        uniform(key=np.uint64([1, 2])).refused("key"),
        uniform(counter=np.uint64([1])).refused(),
        op("Multinomial", logits=logits[0], num_samples=three).refused("logits"),
        op("Multinomial", logits=logits, num_samples=np.int32(-1)).refused("negative"),
        op("Multinomial", logits=logits[:, :0], num_samples=three).refused("no classes"),
    ])  # fmt: skip


def test_a_seeded_sequence_continues_across_fetches_and_restarts_with_the_session(graphrund):
    with tf.Graph().as_default():
        tf.compat.v1.set_random_seed(7)
        draws = [
            tf.random.uniform([5]),
            tf.random.normal([3], dtype=tf.float64),
            tf.random.truncated_normal([6]),
            tf.random.uniform([4], 0, 100, tf.int64),
            tf.random.shuffle(tf.range(10)),
            tf.random.categorical(tf.zeros([2, 50]), 3),
        ]

        def history(session):
            return tf.nest.flatten([session.run(draws[i:]) for i in (0, 0, 1, 3, 0)])

        with local_session() as session:
            wanted = history(session)
        for _ in range(2):
            with remote_session(graphrund) as session:
                for got, want in zip(history(session), wanted, strict=True):
                    assert_same(got, want)


def test_unseeded_ops_never_repeat(graphrund):
    with tf.Graph().as_default():
        twins = [tf.random.uniform([8]), tf.random.uniform([8])]
        seen = set()
        for _ in range(2):
            with remote_session(graphrund) as session:
                seen |= {x.tobytes() for _ in range(2) for x in session.run(twins)}
    assert len(seen) == 8


def test_a_generator_object_moves_on_as_in_tensorflow(graphrund):
    with tf.Graph().as_default():
        generator = tf.random.Generator.from_state([-300, 5, 9], alg="philox")
        draw = generator.normal([3])

        def history(session):
            session.run(generator.state.initializer)
            return [session.run(draw), session.run(draw), session.run(generator.state)]

        with local_session() as local, remote_session(graphrund) as remote:
            for got, want in zip(history(remote), history(local), strict=True):
                assert_same(got, want)


def distance(a, b):
    """The Kolmogorov-Smirnov statistic of two samples of one size."""
    a, b, both = np.sort(a), np.sort(b), np.concatenate([a, b])
    return np.abs(a.searchsorted(both, "right") - b.searchsorted(both, "right")).max() / len(a)


def test_gamma_and_poisson_have_tensorflows_distributions(graphrund):
    count, shapes, rates = 20_000, [0.2, 1.0, 2.5, 300.0], [0.0, 0.7, 9.9, 10.0, 120.0, 1e6]
    with tf.Graph().as_default():
        draws = [
            tf.random.gamma([count], shapes, seed=1),
            tf.random.stateless_gamma([count, 4], SEED, shapes, dtype=tf.float64),
            tf.raw_ops.StatelessRandomGammaV2(shape=[count, 4], seed=SEED, alpha=shapes),
            tf.random.poisson([count], rates, tf.int64, seed=1),
            tf.random.stateless_poisson([count, 6], SEED, rates, tf.float32),
        ]
        with local_session() as local, remote_session(graphrund) as remote:
            pairs = zip(remote.run(draws), local.run(draws), strict=True)
    for got, want in pairs:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        for ours, theirs in zip(got.T, want.T, strict=True):
            assert distance(ours, theirs) < 1.95 * math.sqrt(2 / count)  # p = 0.001
