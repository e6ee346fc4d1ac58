"""TensorList, Optional, TensorArray and Stack ops, one after another with no loop."""

import numpy as np
import pytest
import tensorflow as tf

from differential import bfloat16, case, remote_session, sample

raw = tf.raw_ops
F32 = tf.float32
KINDS = [np.bool_, np.uint8, np.int64, np.float16, bfloat16, np.float32, np.float64, np.object_]
X = sample(np.random.default_rng(0), (3, 2))


def ints(*items):
    return np.array(items, np.int32)


def listed(x, shape=-1):
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def reserved(count, shape=-1, dtype=F32):
    return raw.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=dtype)


def empty(shape=-1, dtype=F32, most=-1):
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=most, element_dtype=dtype)


def stack(items, dtype=F32, shape=-1, count=-1):
    return raw.TensorListStack(
        input_handle=items, element_shape=shape, element_dtype=dtype, num_elements=count
    )


def get(items, index, dtype=F32, shape=-1):
    return raw.TensorListGetItem(
        input_handle=items, index=index, element_shape=shape, element_dtype=dtype
    )


def put(items, index, item, grows=False):
    return raw.TensorListSetItem(
        input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=grows
    )


def push(items, item):
    return raw.TensorListPushBack(input_handle=items, tensor=item)


def pop(items, dtype=F32, shape=-1):
    return raw.TensorListPopBack(input_handle=items, element_shape=shape, element_dtype=dtype)


def gather(items, indices, dtype=F32, shape=-1):
    return raw.TensorListGather(
        input_handle=items, indices=indices, element_shape=shape, element_dtype=dtype
    )


def concat(items, dtype=F32, shape=(-1, -1), leading=()):
    return raw.TensorListConcatV2(
        input_handle=items, element_shape=shape, leading_dims=leading, element_dtype=dtype
    )


def split(x, lengths, shape=-1):
    return raw.TensorListSplit(tensor=x, element_shape=shape, lengths=lengths)


def scatter(x, indices, count, shape=-1):
    return raw.TensorListScatterV2(
        tensor=x, indices=indices, element_shape=shape, num_elements=count
    )


def resize(items, size):
    return raw.TensorListResize(input_handle=items, size=size)


def edits(x, shape, seed):
    """Changes earlier versions of a list at random. Every version is read at the end."""
    rng, dtype = np.random.default_rng(seed), x.dtype
    versions, taken = [(listed(x, shape), 3)], []
    for _ in range(8):
        items, count = versions[-1 if rng.random() < 0.6 else rng.integers(len(versions))]
        row, at = x[int(rng.integers(3))], int(rng.integers(6))
        match rng.integers(5):
            case 0 if count:
                items, last = pop(items, dtype)
                versions.append((items, count - 1))
                taken.append(last)
            case 1:
                versions.append((put(items, at, row, at >= count), max(count, at + 1)))
            case 2:
                versions.append((resize(items, at), at))
            case 3:
                at = min(at, count)  # TensorFlow crashes on reading a gap that this op leaves
                items = raw.TensorListScatterIntoExistingList(
                    input_handle=items, tensor=x[:2], indices=[at + 1, at]
                )
                versions.append((items, max(count, at + 2)))
            case _:
                versions.append((push(items, row), count + 1))
    for items, count in versions[seed % 3 :: 2]:
        taken += [stack(items, dtype), raw.TensorListLength(input_handle=items)]
        taken += (
            [get(items, count - 1, dtype), gather(items, [count - 1, 0], dtype)] if count else []
        )
    return taken


def test_lists_are_values(check):
    rng = np.random.default_rng(1)
    shapes = [(), (2,), (0, 2), (2, 1, 3)]
    check(
        case(edits, sample(rng, (3, *shape), dtype), ints(*shape), seed)
        for seed, dtype in enumerate(KINDS * 2)
        for shape in [shapes[(seed + seed // 8) % 4]]
    )


def test_lists_and_tensors(check):
    def element_shape(shape, dtype):
        return raw.TensorListElementShape(input_handle=empty(shape), shape_type=dtype)

    def concat_v1(items, shape=None):
        return raw.TensorListConcat(input_handle=items, element_dtype=F32, element_shape=shape)

    def both(x):
        lists = {"input_a": listed(x), "input_b": resize(listed(-x), 4)}
        return stack(raw.TensorListConcatLists(**lists, element_dtype=F32))

    def scatter_v1(x, indices):
        return stack(raw.TensorListScatter(tensor=x, indices=indices, element_shape=-1))

    words = sample(np.random.default_rng(2), (4, 2), np.object_)
    check(
        [
            *(
                case(element_shape, s, t)
                for s in (np.int32(-1), ints(), ints(-1, 3), [2, -1])
                for t in (tf.int32, tf.int64)
            ),
            case(both, X),
            case(scatter_v1, X, ints(4, 0, 4)),
            case(lambda x, n: stack(scatter(x, [2, 0, 1], n)), X, np.int32(5)),
            case(lambda x: stack(scatter(x, [2, 0, 5], -1)), X),
            case(lambda x: stack(listed(x, [2])), X[:0]),
            case(lambda x: stack(listed(x), count=3), X),
            case(lambda s: stack(reserved(2, [-1, 3]), shape=s), ints(2, -1)),
            case(lambda x: get(put(reserved(2), 1, x), 0), X),
            case(lambda x, i: gather(listed(x, [2]), i), X, ints()),
            case(lambda x, n: concat(split(x, n)), X, np.array([2, 0, 1])),
            case(lambda x, n: concat(split(x, n), tf.string), words, np.array([1, 3])),
            case(lambda x, n: concat(put(reserved(3), 1, x), leading=n), X, np.array([1, 9, 2])),
            case(lambda x: concat(put(reserved(3), 1, x)), X),
            case(lambda: concat(empty([-1, 2]))),
            case(lambda x: concat_v1(split(x, [1, 2])), X),
            case(lambda: concat_v1(empty(), [None, 2])),
        ]
    )


def test_bad_uses_of_lists(check):
    def opaque(items):
        """Hides the element type from Python's checks."""
        return pop(push(empty(dtype=tf.variant), items), tf.variant)[1]

    one, any_shape = np.int32(1), np.int32(-1)
    check(
        [
            case(lambda x, i: get(listed(x), i), X, np.int32(3)).refused("no element 3"),
            case(lambda x, i: get(listed(x), i), X, -one).refused("no element -1"),
            case(lambda x: get(opaque(listed(x)), 0, tf.int32), X).refused("read as int32"),
            case(lambda x: stack(put(listed(x), 3, x[0])), X).refused("no element 3"),
            case(lambda x, s: stack(push(empty(s), x)), X, ints(2)).refused("incompatible"),
            case(lambda x: stack(push(push(empty(most=1), x), x)), X).refused("from 0 to 1"),
            case(lambda s: pop(empty(s))[1], any_shape).refused("empty list"),
            case(lambda s: stack(empty(s)), any_shape).refused("not fully defined"),
            case(lambda s: get(reserved(1, s), 0), any_shape).refused("not fully defined"),
            case(lambda s: stack(empty(s)), one).refused("must be -1"),
            case(lambda n: stack(reserved(n, [2])), -one).refused("length"),
            case(lambda x, n: stack(resize(listed(x), n)), X, -one).refused("length"),
            case(lambda x: stack(listed(x)), np.float32(1)).refused("at least a vector"),
            case(lambda x, s: stack(listed(x, s)), X, ints(3)).refused("incompatible"),
            case(lambda x: stack(listed(x), count=2), X).refused(),
            case(lambda x: stack(listed(x, [2]), count=2), X).refused(r"read as float32\[2,2\]"),
            case(lambda x: stack(push(listed(x), x)), X).refused("inconsistent shapes"),
            case(lambda x, i: gather(listed(x), i), X, ints(0, 3)).refused("no element 3"),
            case(lambda x, i: stack(scatter(x, i, 3)), X, ints(0, 1, 3)).refused("no element 3"),
            case(lambda x, i: stack(scatter(x, i, -1)), X, ints(0, -1, 3)).refused("index -1"),
            case(lambda x, i: stack(scatter(x, i, -1)), X, ints(0)).refused("1 indices for 3 rows"),
            *(
                case(lambda x, n: concat(split(x, n)), X, np.array(n)).refused("add up to 3")
                for n in ([1, 1], [4], [-1, 4])
            ),
            case(lambda x: concat(listed(x), shape=[-1]), X[0]).refused("at least a vector"),
            case(lambda x: concat(resize(split(x, [1, 2]), 3)), X).refused("length of element 2"),
            case(lambda x: stack(tf.add_n([listed(x), listed(x[1:])])), X).refused("cannot add"),
            case(lambda: raw.TensorListLength(input_handle=raw.OptionalNone())).refused(
                "needs a list"
            ),
        ]
    )


def optional_value(optional, *kinds):
    dtypes, shapes = zip(*kinds, strict=True)
    return raw.OptionalGetValue(optional=optional, output_types=dtypes, output_shapes=shapes)


def test_optionals_and_sums_of_variants(check):
    def sums(x):
        whole, sparse = listed(x), put(reserved(3, [2], x.dtype), 1, x[0])
        terms = [[whole, sparse, whole], [sparse, sparse], [raw.ZerosLike(x=whole), sparse]]
        return [stack(each, x.dtype) for each in [*map(tf.add_n, terms), whole]]

    def nested(x):
        outer = push(push(empty(dtype=tf.variant), listed(x)), listed(x[1:]))
        rest, last = pop(tf.add_n([outer, raw.ZerosLike(x=outer), outer]), tf.variant)
        return stack(last), stack(get(rest, 0, tf.variant))

    def optionals(x):
        some, none = raw.OptionalFromValue(components=[x, listed(x)]), raw.OptionalNone()
        total = tf.add_n([some, some, raw.ZerosLike(x=some)])
        value, items = optional_value(total, (F32, [None, 2]), (tf.variant, []))
        nothing = tf.add_n([none, raw.ZerosLike(x=none)])
        return value, stack(items), [raw.OptionalHasValue(optional=o) for o in (some, nothing)]

    def read(x, *kinds):
        return optional_value(raw.OptionalFromValue(components=[x]), *kinds)

    rng = np.random.default_rng(3)
    check(
        [
            *(case(sums, sample(rng, (3, 2), dtype)) for dtype in KINDS[2:-1]),
            case(nested, X),
            case(optionals, X),
            case(lambda: optional_value(raw.OptionalNone(), (F32, []))).refused("not have a value"),
            case(lambda x: read(x, (F32, [4, 2])), X).refused("read as"),
            case(lambda x: read(x, (F32, None), (F32, None)), X).refused("1 components"),
        ]
    )


def test_nesting_is_bounded(graphrund):
    with tf.Graph().as_default():
        lengths, items = [], empty(dtype=tf.variant)
        for _ in range(33):
            lengths.append(raw.TensorListLength(input_handle=items))
            items = push(empty(dtype=tf.variant), items)
        handle = raw.StackV2(max_size=-1, elem_type=tf.resource)
        cycle = raw.StackPushV2(handle=handle, elem=handle)
        with remote_session(graphrund) as session:
            assert session.run(lengths[31]) == 1
            with pytest.raises(tf.errors.InvalidArgumentError, match="over 32 deep"):
                session.run(lengths[32])
            with pytest.raises(tf.errors.UnimplementedError, match="a stack cannot be an element"):
                session.run(cycle.op)


class Array:
    """A TensorArrayV3 whose ops run in the order that they are called."""

    def __init__(self, size, dtype=F32, **attrs):
        self.handle, self.flow = raw.TensorArrayV3(size=size, dtype=dtype, **attrs)
        self.dtype = dtype

    def do(self, name, **operands):
        self.flow = getattr(raw, f"TensorArray{name}V3")(
            handle=self.handle, flow_in=self.flow, **operands
        )
        return self

    def ask(self, name, **operands):
        operands |= {} if name == "Size" else {"dtype": self.dtype}
        result = getattr(raw, f"TensorArray{name}V3")(
            handle=self.handle, flow_in=self.flow, **operands
        )
        return self.after(result)

    def after(self, result):
        with tf.control_dependencies(tf.nest.flatten(result)):
            self.flow = tf.identity(self.flow)
        return result

    def write(self, index, value):
        return self.do("Write", index=index, value=value)

    def read(self, index):
        return self.ask("Read", index=index)

    def gradient(self, source="g", **prefix):
        make = raw.TensorArrayGradWithShape if prefix else raw.TensorArrayGradV3
        other = object.__new__(Array)
        other.handle, other.flow = make(
            handle=self.handle, flow_in=self.flow, source=source, **prefix
        )
        other.dtype = self.dtype
        return other


def test_arrays(check):
    def round_trip(x):
        array = Array(1, x.dtype, dynamic_size=True, clear_after_read=False)
        array.do("Scatter", indices=[3, 0, 1], value=x).write(2, x[0])
        return array.read(3), array.ask("Gather", indices=[2, 3, 3]), array.ask("Size")

    def pieces(x, lengths):
        return Array(3).do("Split", value=x, lengths=lengths).ask("Concat")

    def gradients(x):
        array = Array(3).write(0, x).write(1, x[0]).write(2, x)
        first = array.gradient().write(0, x).write(0, x * x)
        array.after(first.flow)
        again, other = array.gradient().write(0, x), array.gradient("h")
        wide = array.gradient("wide", shape_to_prepend=[4])
        return again.read(0), again.read(1), other.read(0), wide.read(1), x

    rng = np.random.default_rng(4)
    check(
        [
            *(
                case(round_trip, sample(rng, (3, 2, 1, 0)[: 1 + i % 4], t))
                for i, t in enumerate(KINDS)
            ),
            case(pieces, X, np.array([2, 0, 1])),
            case(gradients, X),
            case(lambda: Array(2, element_shape=[2]).read(1)),
            case(lambda x: Array(2, identical_element_shapes=True).write(0, x).read(1), X),
            case(lambda: Array(2).ask("Gather", indices=[1, 0], element_shape=[3])),
            case(lambda i: Array(0).ask("Gather", indices=i, element_shape=[3]), ints()),
            case(lambda: Array(0).ask("Concat", element_shape_except0=[3])),
        ]
    )


def test_bad_uses_of_arrays(check):
    def twice(x):
        array = Array(1).write(0, x)
        return array.read(0), array.read(0)

    def late(x):
        array = Array(1, element_shape=[3, 2])
        return array.read(0), array.write(0, x).flow

    def closed():
        array = Array(1)
        array.after(raw.TensorArrayCloseV3(handle=array.handle))
        return array.ask("Size")

    def summed(x, y):
        return Array(1).write(0, x).gradient().write(0, y).write(0, y).gradient().read(0)

    check(
        [
            case(twice, X).refused("twice because it was cleared"),
            case(late, X).refused("already been read"),
            case(closed).refused("already been closed"),
            case(summed, X, X).refused("Unable to create a gradients"),
            case(summed, X, X[0]).refused("Could not aggregate"),
            case(lambda n: Array(n).ask("Size"), np.int32(-1)).refused("length"),
            case(lambda x: Array(1).write(0, x).write(0, x).flow, X).refused(
                "already been written"
            ),
            case(lambda x: Array(1).write(1, x).flow, X).refused("not resizeable and size is: 1"),
            case(lambda x: Array(1, tf.int32).write(0, x).flow, X).refused("Could not write"),
            case(
                lambda x: Array(2, identical_element_shapes=True).write(0, x).write(1, x[0]).flow, X
            ).refused("incompatible"),
            case(lambda: Array(1).read(1)).refused("Tried to read from index 1"),
            case(lambda: Array(1).read(0)).refused("Could not read from TensorArray index 0"),
            case(
                lambda x: Array(2).write(0, x).write(1, x[0]).ask("Gather", indices=[0, 1]), X
            ).refused("inconsistent"),
            case(lambda x: Array(3).do("Split", value=x, lengths=[1, 2]).flow, X).refused(
                "size of lengths"
            ),
        ]
    )


def test_stacks(check):
    def pushed_and_popped(x, pushes, pops, most=-1):
        handle = raw.StackV2(max_size=most, elem_type=x.dtype)
        results = []
        for i in range(pushes + pops):
            with tf.control_dependencies(results[-1:]):
                results.append(
                    raw.StackPushV2(handle=handle, elem=x[i:])
                    if i < pushes
                    else raw.StackPopV2(handle=handle, elem_type=x.dtype)
                )
        with tf.control_dependencies(results):
            closed = raw.StackCloseV2(handle=handle)
        with tf.control_dependencies([closed]):
            return [tf.identity(each) for each in results]

    rng = np.random.default_rng(5)
    check(
        [
            *(case(pushed_and_popped, sample(rng, (2, 2), dtype), 3, 3) for dtype in KINDS),
            case(pushed_and_popped, X, 1, 2).refused("empty"),
            case(pushed_and_popped, X, 2, 0, 1).refused("from 0 to 1"),
        ]
    )
