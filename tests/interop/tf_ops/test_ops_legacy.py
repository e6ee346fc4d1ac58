"""Forms of ops that today's Python seldom emits."""

import numpy as np
import pytest
import tensorflow as tf

from differential import assert_same, local_session, remote_session

v1, raw = tf.compat.v1, tf.raw_ops


def old_placeholder():
    """TensorFlow takes it only in a graph that says it is old."""
    old = v1.GraphDef(versions={"producer": 6})
    shape = {"shape": tf.TensorShape([2, 3]).as_proto()}
    old.node.add(name="x", op="PlaceholderV2", attr={"dtype": {"type": 1}, "shape": shape})
    tf.import_graph_def(old, name="")
    return [(-v1.get_default_graph().get_tensor_by_name("x:0"), {"x:0": [[1, 3, 2], [5, 5, -1]]})]


def references_round_a_loop():
    variable = raw.Variable(shape=[], dtype=tf.int32)
    merged = raw.RefMerge(inputs=[raw.RefEnter(data=variable, frame_name="f")] * 2).output
    limit, one = (raw.Enter(data=n, frame_name="f", is_constant=True) for n in (5, 1))
    done, going = raw.RefSwitch(data=merged, pred=raw.LoopCond(input=merged < limit))
    other = raw.RefEnter(data=variable, frame_name="f", is_constant=True)
    with tf.control_dependencies([tf.identity(going)]):
        again = raw.RefIdentity(input=raw.AssignAdd(ref=other, value=one))
    merged.op._update_input(1, raw.RefNextIteration(data=again))
    return [(raw.Assign(ref=variable, value=2), {}), (raw.RefExit(data=done) + 0, {})]


def stateful_case():
    total = v1.get_variable("total", initializer=1, use_resource=True)
    index = v1.placeholder(tf.int32, [])
    chosen = tf.switch_case(index, [lambda: total.assign_add(2), lambda: total.assign(total * 3)])
    return [(total.initializer, {}), *((chosen, {index: i}) for i in (0, 1, 7))]


def first_iterators():
    double = tf.function(lambda x: x * 2).get_concrete_function(tf.TensorSpec([], tf.int64))
    kinds = {"output_types": [tf.int64], "output_shapes": [[]]}
    numbers = tf.data.Dataset.range(5)._variant_tensor
    doubled = raw.ParallelMapDataset(
        input_dataset=numbers, other_arguments=[], num_parallel_calls=2, f=double, **kinds
    )
    iterator = raw.Iterator(shared_name="", container="", **kinds)
    name = raw.IteratorToStringHandle(resource_handle=iterator)
    found = raw.IteratorFromStringHandle(string_handle=name, **kinds)
    return [
        (raw.MakeIterator(dataset=doubled, iterator=iterator), {}),
        *[(raw.IteratorGetNext(iterator=found, **kinds), {})] * 3,
    ]


def named_tables():
    keys, kinds = tf.constant(["a", "b"]), {"key_dtype": tf.string, "value_dtype": tf.int64}
    fixed = raw.AnonymousHashTable(**kinds)
    numbers = tf.constant([[1, 2], [3, 4]], tf.int64)
    with tf.control_dependencies(
        [raw.LookupTableImportV2(table_handle=fixed, keys=keys, values=numbers[0])]
    ):
        found = raw.LookupTableFindV2(
            table_handle=fixed, keys=["b", "c"], default_value=numbers[1, 1]
        )
    steps = [found, raw.PrintV2(input=keys[0])]
    for values in (numbers[0], numbers):
        table = tf.lookup.experimental.MutableHashTable(**kinds, default_value=-values[0])
        look = table.lookup(tf.constant(["b", "c", "a"]))
        steps += [
            look,
            table.insert(keys, values),
            look,
            table.remove(keys[:1]),
            look,
            table.size(),
        ]
    return [(step, {}) for step in steps]


@pytest.mark.parametrize(
    "build",
    [old_placeholder, references_round_a_loop, stateful_case, first_iterators, named_tables],
)
def test_steps_agree(graphrund, build):
    with tf.Graph().as_default():
        steps = build()
        with local_session() as oracle, remote_session(graphrund) as session:
            for fetch, feeds in steps:
                got, want = (tf.nest.flatten(s.run(fetch, feeds)) for s in (session, oracle))
                for ours, theirs in zip(got, want, strict=True):
                    assert_same(np.array(ours), np.array(theirs))
