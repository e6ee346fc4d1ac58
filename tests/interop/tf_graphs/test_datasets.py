"""tf.data pipelines give TensorFlow's elements and errors, in TensorFlow's order."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.ops import dataset_ops

from differential import DTYPES, Const, assert_same, case, local_session, remote_session, sample

v1, raw, Dataset = tf.compat.v1, tf.raw_ops, tf.data.Dataset
RNG = np.random.default_rng(0)
COLUMNS = tuple(sample(RNG, (5, 2, 3)[: 1 + i % 3], dtype) for i, dtype in enumerate(DTYPES))
INTEGERS = {"output_types": [tf.int64], "output_shapes": [None]}


def numbers(*bounds):
    return Dataset.range(*bounds)


def table():
    return Dataset.from_tensor_slices(COLUMNS)


def uneven():
    return numbers(7).map(lambda n: (tf.fill([n % 3, 2, n], n), tf.fill([n], "ab"), n))


def through(name, **kwargs):
    """An op that Python does not write in a graph."""
    kwargs |= {"output_types": [tf.int64], "output_shapes": [[]]}
    variant = getattr(raw, name)(input_dataset=numbers(9)._variant_tensor, **kwargs)
    return dataset_ops.from_variant(variant, tf.TensorSpec([], tf.int64))


def seeded(name, generator=None, **kwargs):
    if generator:
        kwargs["seed_generator"] = generator()
    return through(name, buffer_size=5, **kwargs).repeat(2)


def anonymous_seeds():
    return raw.AnonymousSeedGenerator(seed=3, seed2=4, reshuffle=True).handle


def first(dataset):
    return dataset.take(1).get_single_element()


def checked(n):
    with tf.control_dependencies([tf.Assert(n != 4, [n])]):
        return tf.identity(n)


def capturing():
    offset = tf.constant(3, tf.int64) * 2
    return numbers(9).map(lambda n: {"a": n + offset, "b": (n, "x")}).filter(lambda e: e["a"] > 8)


PIPELINES = {
    "slices": table,
    "empty slices": lambda: Dataset.from_tensor_slices(np.zeros((3, 0, 2))).batch(2).unbatch(),
    "no slices": lambda: Dataset.from_tensor_slices(np.zeros((0, 2))).shuffle(3).repeat(),
    "whole": lambda: Dataset.from_tensors(COLUMNS).repeat(2),
    "ranges": lambda: numbers(9, -4, -5).concatenate(numbers(3, 3)).concatenate(numbers(2, 7, 2)),
    "range at the edge": lambda: numbers(2**63 - 4, 2**63 - 2),
    "range of floats": lambda: Dataset.range(3, output_type=tf.float32),
    "enumerate": lambda: table().enumerate(5),
    "endless": lambda: numbers(3).repeat(),
    "never": lambda: numbers(3).repeat(0),
    "take and skip": lambda: numbers(4).repeat().skip(3).take(6).take(-1).skip(1),
    "skip all": lambda: numbers(4).skip(-1),
    "shard": lambda: numbers(11).shard(3, 1),
    "zip": lambda: Dataset.zip((table(), numbers(2).repeat(), numbers(4))),
    "batch": lambda: table().repeat(2).batch(4),
    "whole batches": lambda: table().batch(2, drop_remainder=True).batch(9),
    "parallel batch": lambda: numbers(7).batch(3, num_parallel_calls=2),
    "unbatch": lambda: table().batch(3).unbatch(),
    "shuffle": lambda: numbers(10).shuffle(4, seed=1).repeat(3),
    "shuffle all": lambda: table().shuffle(tf.data.UNKNOWN_CARDINALITY, seed=2).repeat(3),
    "shuffle once": lambda: numbers(6).shuffle(99, 3, reshuffle_each_iteration=False).repeat(),
    "shuffle across passes": lambda: numbers(6).repeat().shuffle(8, seed=4).batch(2),
    "shuffle and repeat": lambda: seeded("ShuffleAndRepeatDataset", seed=1, seed2=2, count=2),
    "shuffle 2": lambda: seeded("ShuffleDatasetV2", anonymous_seeds),
    "shuffle 3": lambda: seeded("ShuffleDatasetV3", raw.DummySeedGenerator, seed=1, seed2=2),
    "shuffle and repeat 2": lambda: seeded(
        "ShuffleAndRepeatDatasetV2", raw.DummySeedGenerator, seed=1, seed2=2, count=1
    ),
    "cache": lambda: numbers(6).shuffle(6, seed=5).cache().repeat(3),
    "unfinished cache": lambda: numbers(6).shuffle(6, seed=5).cache().take(3).repeat(3),
    "tuning": lambda: numbers(3).prefetch(2).with_options(tf.data.Options()),
    "threads": lambda: through("PrivateThreadPoolDataset", num_threads=1),
    "map and filter": capturing,
    "parallel map": lambda: table().map(lambda *x: x[::-1], tf.data.AUTOTUNE),
    "map and batch": lambda: numbers(7).apply(
        tf.data.experimental.map_and_batch(lambda n: n * n, 3)
    ),
    "flat map": lambda: numbers(5).flat_map(lambda n: numbers(n).map(lambda m: (n, m))),
    "scan": lambda: numbers(6).scan((np.int64(1), "a"), lambda was, n: ((was[0] + n, "b"), was)),
    "take while": lambda: numbers(9).take_while(lambda n: n != 4),
    "random map": lambda: numbers(3).map(lambda _: tf.random.uniform([2], seed=1)),
    "padded": lambda: uneven().padded_batch(3),
    "padded to size": lambda: uneven().padded_batch(
        2, ([None, 3, 6], [9], []), (np.int64(-1), "?", np.int64(0)), drop_remainder=True
    ),
    "uneven batch": lambda: uneven().batch(2),
    "failing map": lambda: Dataset.zip((numbers(7).map(checked), numbers(7))),
}


def outcome(session, fetches, feeds=None):
    try:
        return tf.nest.flatten(session.run(fetches, feeds))
    except tf.errors.OpError as error:
        return [error.error_code]


def assert_same_history(graphrund, history):
    with local_session() as local, remote_session(graphrund) as remote:
        for got, want in zip(history(remote), history(local), strict=True):
            for ours, theirs in zip(got, want, strict=True):
                assert_same(ours, theirs)


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(graphrund, name):
    with tf.Graph().as_default():
        dataset = PIPELINES[name]()
        iterator = v1.data.make_initializable_iterator(dataset)
        element = iterator.get_next()
        steps = [element, dataset.cardinality(), iterator.initializer, *[element] * 38]
        if "random" not in name:
            steps += [iterator.initializer, element, element]
        assert_same_history(graphrund, lambda session: [outcome(session, x) for x in steps])


def test_fed_data_and_feedable_iterators(graphrund):
    with tf.Graph().as_default():
        rows = v1.placeholder(tf.int64, [None])
        fed = v1.data.make_initializable_iterator(Dataset.from_tensor_slices(rows))
        fixed = v1.data.make_one_shot_iterator(numbers(3))
        handle = v1.placeholder(tf.string, [])
        element = v1.data.Iterator.from_string_handle(handle, tf.int64, []).get_next()
        wrong = v1.data.Iterator.from_string_handle(handle, tf.int32, []).get_next()
        handles = [fed.string_handle(), fixed.string_handle()]

        def history(session):
            names = session.run(handles)
            session.run(fed.initializer, {rows: [7, 8]})
            return [
                *(outcome(session, element, {handle: name}) for name in [*names * 4, b"other"]),
                outcome(session, fed.initializer, {rows: [9]})[:0],
                outcome(session, wrong, {handle: names[0]}),
            ]

        assert_same_history(graphrund, history)


def test_pipelines_within_a_run(check):
    def total(rows):
        dataset = Dataset.from_tensor_slices(rows)
        return dataset.reduce((0.0, 0), lambda was, row: (was[0] + row, was[1] + 1))

    @tf.function
    def looped(rows):
        last = 0.0
        for row in Dataset.from_tensor_slices(rows).shuffle(4, seed=1).cache():
            last = last * 2 + tf.reshape(row, [])
        return last

    @tf.function
    def stepped(count):
        iterator = iter(numbers(count))
        return next(iterator), next(iterator)

    def only(count):
        return numbers(count).get_single_element()

    def size(build, *args):
        return build(*args).cardinality()

    def sliced(*columns):
        return dataset_ops.from_variant(
            raw.TensorSliceDataset(components=columns, output_shapes=[None] * len(columns)),
            tf.TensorSpec(None, tf.float32),
        )

    rows, zero = sample(RNG, (6,)), np.int64(0)
    check([
        case(total, rows),
        case(total, rows[:0]),
        case(looped, rows),
        case(stepped, np.int64(2)),
        case(stepped, np.int64(1)).refused("End of sequence"),
        case(only, np.int64(1)),
        case(lambda: first(uneven().skip(3).padded_batch(2, ([9, 9, 3], [9], [])))).refused("fit"),
        case(only, zero).refused("empty"),
        case(only, np.int64(2)).refused("more than one"),
        case(size, sliced, rows, rows[1:]).refused("first dimension"),
        case(size, sliced, rows[0]).refused("scalar"),
        case(size, numbers, zero, zero, zero).refused("step"),
        case(size, lambda n: numbers(3).batch(n), zero).refused("batch size"),
        case(size, lambda n: numbers(3).shuffle(n), zero).refused("buffer size"),
        case(size, lambda n: numbers(3).shard(2, n), np.int64(2)).refused("no shard 2 of 2"),
        case(size, lambda n: numbers(3).take(n), np.int64([1, 2])).refused("scalar"),
    ])  # fmt: skip


def test_ops_that_python_rarely_writes(check):
    scalars = {"output_types": [tf.int64], "output_shapes": [[]]}

    def tuned(name, **kwargs):
        return first(through(name, **kwargs).skip(2))

    def untuned(name, **kwargs):
        """TensorFlow crashes on some of these ops when it has not placed them itself."""
        return first(numbers(9).skip(2))

    def anonymous(name):
        made = tf.nest.flatten(getattr(raw, name)(**scalars))
        with tf.control_dependencies([raw.MakeIterator(dataset=variant(), iterator=made[0])]):
            element = raw.IteratorGetNextSync(iterator=made[0], **scalars)
        with tf.control_dependencies(element):
            ends = [raw.DeleteIterator(handle=made[0], deleter=each) for each in made[1:]]
        with tf.control_dependencies(ends):
            return tf.identity(element[0])

    def variant():
        return numbers(5, 9)._variant_tensor

    none = Const(np.array([], object))
    lists = {f"optimizations_{kind}": none for kind in ("enabled", "disabled", "default")}
    check([
        case(tuned, "FinalizeDataset").against(untuned),
        case(tuned, "ModelDataset").against(untuned),
        case(tuned, "OptimizeDataset", optimizations=none).against(untuned),
        case(tuned, "OptimizeDatasetV2", **lists).against(untuned),
        case(tuned, "MaxIntraOpParallelismDataset", max_intra_op_parallelism=1),
        case(anonymous, "AnonymousIterator"),
        case(anonymous, "AnonymousIteratorV2"),
    ])  # fmt: skip


def test_optional_elements(graphrund):
    with tf.Graph().as_default():
        iterator = v1.data.make_initializable_iterator(table().take(2))
        maybe = iterator.get_next_as_optional()
        steps = [maybe.get_value(), iterator.initializer, maybe.get_value(), maybe.has_value()]
        steps += [maybe.has_value(), maybe.get_value()]
        assert_same_history(graphrund, lambda session: [outcome(session, x) for x in steps])


def test_unseeded_shuffles_differ(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        iterator = v1.data.make_initializable_iterator(numbers(50).shuffle(50).batch(50))
        element, orders = iterator.get_next(), []
        for _ in range(2):
            session.run(iterator.initializer)
            orders.append(session.run(element).tolist())
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(50))


def test_concurrent_runs_get_each_element_once(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        dataset = numbers(4000).map(lambda n: n + 1).shuffle(64).batch(20)
        element = v1.data.make_one_shot_iterator(dataset).get_next()
        with ThreadPoolExecutor(4) as pool:
            batches = list(pool.map(session.run, [element] * 200))
    assert sorted(np.concatenate(batches)) == list(range(1, 4001))


@pytest.mark.parametrize(
    "stall", [lambda d: d.skip(2**62), lambda d: d.filter(lambda n: n < 0)], ids=["skip", "filter"]
)
def test_an_endless_step_obeys_its_deadline(graphrund, stall):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        iterator = v1.data.make_initializable_iterator(stall(numbers(3).repeat()))
        element = iterator.get_next()
        session.run(iterator.initializer)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(element, options=v1.RunOptions(timeout_in_ms=100))
        session.run(iterator.initializer)  # waits until the step has ended


def test_a_pipeline_that_doubles_is_refused(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        dataset = numbers(1)._variant_tensor
        for _ in range(40):
            dataset = raw.ZipDataset(input_datasets=[dataset, dataset], **INTEGERS)
        with pytest.raises(tf.errors.InvalidArgumentError, match="over 1024 stages"):
            session.run(raw.DatasetCardinality(input_dataset=dataset))


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("TextLineDataset", lambda path: first(tf.data.TextLineDataset(path))),
        ("TFRecordDataset", lambda path: first(tf.data.TFRecordDataset(path))),
        ("cache in a file", lambda path: first(numbers(3).cache(path))),
        ("FIFOQueueV2", lambda _: tf.queue.FIFOQueue(1, tf.int32).size()),
        ("RandomShuffleQueueV2", lambda _: tf.queue.RandomShuffleQueue(2, 1, tf.int32).size()),
        ("PyFunc", lambda _: v1.py_func(lambda: 1, [], tf.int64)),
        ("EagerPyFunc", lambda _: tf.py_function(lambda: 1, [], tf.int32)),
        ("ReadFile", tf.io.read_file),
        ("WriteFile", lambda path: tf.io.write_file(path, "text")),
    ],
)
def test_files_queues_and_python_are_refused_by_name(graphrund, tmp_path, name, build):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        fetch = build(str(tmp_path / "file"))
        with pytest.raises(tf.errors.UnimplementedError, match=name):
            session.run(fetch)
    assert not list(tmp_path.iterdir())
