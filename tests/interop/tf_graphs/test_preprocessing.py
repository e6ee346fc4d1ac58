"""Tables, the parsing of examples, and models that prepare their own input, against TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from differential import assert_same, case, local_session, op, remote_session, sample

io, raw, v1 = tf.io, tf.raw_ops, tf.compat.v1


def after(step, build):
    with tf.control_dependencies([step]):
        return build()


def static_table(keys, values, wanted, default, fill=True):
    table = raw.HashTableV2(key_dtype=keys.dtype, value_dtype=values.dtype)
    filled = (
        raw.InitializeTableV2(table_handle=table, keys=keys, values=values) if fill else tf.no_op()
    )
    return after(
        filled,
        lambda: [
            raw.LookupTableFindV2(table_handle=table, keys=wanted, default_value=default),
            raw.LookupTableSizeV2(table_handle=table),
        ],
    )


def mutable_table(keys, values, default, shape):
    table = (
        raw.AnonymousMutableHashTableOfTensors(
            key_dtype=keys.dtype, value_dtype=values.dtype, value_shape=shape
        )
        if shape
        else raw.AnonymousMutableHashTable(key_dtype=keys.dtype, value_dtype=values.dtype)
    )
    step = raw.LookupTableImportV2(table_handle=table, keys=keys[:3], values=values[:3])
    step = after(
        step, lambda: raw.LookupTableInsertV2(table_handle=table, keys=keys[2:4], values=values[3:])
    )
    step = after(step, lambda: raw.LookupTableRemoveV2(table_handle=table, keys=keys[:1]))
    found = after(
        step, lambda: raw.LookupTableFindV2(table_handle=table, keys=keys, default_value=default)
    )
    listed, held = after(
        step,
        lambda: raw.LookupTableExportV2(table_handle=table, Tkeys=keys.dtype, Tvalues=values.dtype),
    )
    again = raw.LookupTableFindV2(table_handle=table, keys=listed, default_value=default)
    return found, tf.shape(held), tf.reduce_all(tf.equal(again, held))


def test_tables(check):
    rng = np.random.default_rng(0)
    words, numbers = (
        np.array([b"a", b"", b"bc", b"d\0", b"d"], object),
        np.int64([5, -1, 0, 2**40, 7]),
    )
    cases = []
    for keys, dtype in (
        (words, np.int64),
        (words, np.float32),
        (numbers, np.object_),
        (numbers, np.int64),
    ):
        values, default = sample(rng, [3], dtype), sample(rng, [], dtype)
        cases += [
            case(static_table, keys[:3], values, wanted, default)
            for wanted in (keys[1:].reshape(2, 2), keys[:0])
        ]
        cases += [
            case(
                mutable_table, keys, sample(rng, [5, *each], dtype), sample(rng, each, dtype), each
            )
            for each in ([], [2])
        ]
    check(
        [
            *cases,
            case(static_table, words, numbers, words, np.int64(0), fill=False).refused(
                "not initialized"
            ),
            case(static_table, words[[0, 0]], numbers[:2], words, np.int64(0)).refused("same key"),
            case(static_table, words, numbers[:2], words, np.int64(0)).refused("shape"),
            case(static_table, words, numbers, numbers, np.int64(0)).refused("keys must be string"),
        ]
    )


def look_up_in(daemon, path, key=-2, value=-1, **options):
    with tf.Graph().as_default(), remote_session(daemon) as session:
        initializer = tf.lookup.TextFileInitializer(
            str(path), tf.string, key, tf.int64, value, **options
        )
        found = tf.lookup.StaticHashTable(initializer, -1).lookup(tf.constant(["the", "é b", "z"]))
        session.run(v1.tables_initializer())
        return session.run(found).tolist()


def test_vocabulary_files(start_daemon, tmp_path):
    daemon, path = start_daemon("--checkpoint-dir", str(tmp_path)), tmp_path / "words.txt"
    for saved in ("the\né b\nz\n", "the\r\né b\r\nz", "\ufeffthe\né b\nz\n\n", "the\ré b\rz\r"):
        path.write_bytes(saved.encode())
        assert look_up_in(daemon, path) == [0, 1, 2]
    assert look_up_in(daemon, path, vocab_size=2, value_index_offset=5) == [5, 6, -1]
    path.write_text("9,the\n 4,z\n")
    assert look_up_in(daemon, path, 1, 0, delimiter=",") == [9, -1, 4]
    for saved, options, cause in (
        (b"a\n\nb\n", {}, "line 2 is empty"),
        (b"", {}, "it is empty"),
        (b"a\n", {"vocab_size": 2}, "has 1 lines"),
        (b"a\tx\n", {"key": 0, "value": 1}, 'line 1: "x" is not a valid int64'),
        ("a\n".encode("utf-16"), {}, "UTF-16"),
    ):
        path.write_bytes(saved)
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"words.txt.*{cause}"):
            look_up_in(daemon, path, **options)


def feature(values):
    values = list(values)
    kind = (
        {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        if values
        else None
    )
    return tf.train.Feature(**{kind: {"value": values}}) if kind else tf.train.Feature()


def example(**features):
    return tf.train.Example(
        features={"feature": {k: feature(v) for k, v in features.items()}}
    ).SerializeToString()


def parts(parse, x, *specs, rank=1):
    return tf.nest.flatten(parse(tf.ensure_shape(x, [None] * rank), *specs), expand_composites=True)


def test_examples(check):
    batch = np.array(
        [
            example(a=[1, -2], b=[0.5], c=[b"x", b"", b"yz"], other=[1]),
            example(a=[3, 4], b=[]),
            example(a=[0, 0], c=[b"q"]) + example(a=[5, 6], b=[2.0]),
        ],
        object,
    )
    specs = [
        {
            "a": io.FixedLenFeature([2, 1], tf.int64),
            "b": io.FixedLenFeature([], tf.float32, 9),
            "c": io.VarLenFeature(tf.string),
        },
        {
            "a": io.VarLenFeature(tf.int64),
            "b": io.RaggedFeature(tf.float32),
            "c": io.FixedLenSequenceFeature([], tf.string, True, "pad"),
            "z": io.VarLenFeature(tf.float32),
        },
    ]
    cases = [
        case(lambda x, n, rank: parts(io.parse_example, x, specs[n], rank=rank), x, n, x.ndim)
        for n in (0, 1)
        for x in (batch, batch[:0], batch[:1].reshape(()))
    ]
    for spec, cause in (
        ({"b": io.FixedLenFeature([], tf.float32)}, "required"),
        ({"a": io.FixedLenFeature([3], tf.int64)}, "has 2 values"),
        ({"a": io.VarLenFeature(tf.string)}, "types don't match"),
        ({"c": io.FixedLenSequenceFeature([2], tf.string, True)}, "multiple of 2"),
    ):
        cases += [case(lambda x, spec=spec: parts(io.parse_example, x, spec), batch).refused(cause)]
    old = {"dense_keys": ["a"], "dense_defaults": [np.int64([])], "dense_shapes": [[2]]}
    steps = {
        "a": {"feature": [feature([1, 2]), feature([3, 4])]},
        "c": {"feature": [feature([b"x"]), feature([b"y", b"z"])]},
    }
    sequences = np.array(
        [
            tf.train.SequenceExample(
                context={"feature": {"b": feature([1.5])}}, feature_lists={"feature_list": lists}
            ).SerializeToString()
            for lists in (steps, {})
        ],
        object,
    )
    for kind in (io.VarLenFeature, io.RaggedFeature):
        lists = {"a": io.FixedLenSequenceFeature([2], tf.int64, True), "c": kind(tf.string)}
        for parse, x in (
            (io.parse_sequence_example, sequences),
            (io.parse_single_sequence_example, sequences[:1].reshape(())),
        ):
            cases += [
                case(
                    lambda x, parse=parse, lists=lists, rank=x.ndim: parts(
                        parse, x, {"b": io.VarLenFeature(tf.float32)}, lists, rank=rank
                    ),
                    x,
                )
            ]
    check(
        [
            *cases,
            op("ParseExample", serialized=batch, names=[], sparse_keys=[], sparse_types=[], **old),
            op(
                "ParseExample",
                serialized=batch,
                names=[],
                sparse_keys=["c"],
                sparse_types=[tf.string],
                **old,
            ),
            op(
                "ParseSingleExample",
                serialized=batch[0],
                num_sparse=1,
                sparse_keys=["c"],
                sparse_types=[tf.string],
                **old,
            ),
            case(
                lambda x: parts(io.parse_example, x, specs[0]), np.array([b"\n\x09cut"], object)
            ).refused("Could not parse"),
        ]
    )


SENTENCES = np.array([b"The cat, the HAT!", b"", "caf\u00e9 cat sat on the mat".encode()], object)
ROWS = np.array(
    [
        example(age=[31.0], city=[b"oslo"], tags=[b"a", b"b"], code=[7]),
        example(age=[64.5], city=[b"lima"], code=[3]),
        example(age=[18.0], city=[b"?"], tags=[b"c"], code=[99]),
    ],
    object,
)


def compare_sessions(daemon, fetches, feeds):
    """The daemon's variables are fed the values that TensorFlow's start with."""
    variables = v1.global_variables()
    start = [v1.variables_initializer(variables), v1.tables_initializer()]
    with local_session() as session:
        session.run(start)
        values, wanted = session.run([variables, fetches], feeds)
    with remote_session(daemon) as session:
        session.run(
            start,
            {x.initializer.inputs[1]: value for x, value in zip(variables, values, strict=True)},
        )
        given = session.run(fetches, feeds)
    for got, want in zip(given, wanted, strict=True):
        assert_same(got, want)


def test_feature_columns(graphrund):
    fc = tf.feature_column
    with tf.Graph().as_default():
        age = fc.bucketized_column(fc.numeric_column("age"), [20, 40, 60])
        city = fc.categorical_column_with_vocabulary_list(
            "city", ["oslo", "lima"], num_oov_buckets=2
        )
        tags = fc.categorical_column_with_hash_bucket("tags", 11)
        code = fc.categorical_column_with_identity("code", 10, default_value=0)
        crossed = fc.crossed_column([age, city], 13)
        ramp = v1.constant_initializer(np.linspace(-1, 1, 33))
        columns = [
            age,
            fc.embedding_column(tags, 3, initializer=ramp),
            *map(fc.indicator_column, (city, code, crossed)),
        ]
        rows = v1.placeholder(tf.string, [None])
        features = io.parse_example(rows, fc.make_parse_example_spec(columns))
        out = [
            v1.feature_column.input_layer(features, columns),
            v1.feature_column.linear_model(features, [tags, crossed]),
        ]
        compare_sessions(graphrund, out, {rows: ROWS})


def text_model():
    words = ["the", "cat", "the cat", "mat"]
    ids = keras.layers.TextVectorization(vocabulary=words, output_sequence_length=5)
    counts = keras.layers.TextVectorization(
        vocabulary=words, ngrams=2, output_mode="tf_idf", idf_weights=[0.5, 1, 2, 3]
    )
    embedding = keras.layers.Embedding(6, 4, keras.initializers.RandomNormal(seed=0))
    embedding.build()
    return [ids, counts, embedding], lambda x: [tf.reduce_mean(embedding(ids(x)), 1), counts(x)]


def tabular_model():
    spec = {
        "age": io.FixedLenFeature([1], tf.float32),
        "city": io.FixedLenFeature([1], tf.string),
        "code": io.FixedLenFeature([1], tf.int64),
    }
    make = keras.layers
    steps = [
        (make.Normalization(mean=40, variance=9), "age"),
        (make.Discretization([20.0, 60.0], output_mode="one_hot"), "age"),
        (
            make.StringLookup(
                vocabulary=["oslo", "lima"], num_oov_indices=2, output_mode="one_hot"
            ),
            "city",
        ),
        (make.IntegerLookup(vocabulary=[3, 7], output_mode="multi_hot"), "code"),
        (make.Hashing(8, salt=5, output_mode="count"), "city"),
        (make.Hashing(8), "code"),
        (make.CategoryEncoding(100, "count"), "code"),
    ]
    crossing = make.HashedCrossing(9, output_mode="one_hot")

    def call(x):
        row = io.parse_example(x, spec)
        return [*(layer(row[key]) for layer, key in steps), crossing((row["city"], row["code"]))]

    return [*(layer for layer, _ in steps), crossing], call


@pytest.fixture(
    scope="module", params=[(text_model, SENTENCES), (tabular_model, ROWS)], ids=["text", "tabular"]
)
def exported(request, tmp_path_factory):
    """A SavedModel's folder, an input, and the outputs that Keras gives."""
    model, rows = request.param
    layers, call = model()
    folder = tmp_path_factory.mktemp("model")
    wanted = {f"y{i}": y.numpy() for i, y in enumerate(call(tf.constant(rows)))}
    archive = keras.export.ExportArchive()
    for layer in layers:
        archive.track(layer)
    archive.add_endpoint(
        "serve",
        lambda x: dict(zip(wanted, call(x), strict=True)),
        [tf.TensorSpec([None], tf.string, "x")],
    )
    archive.write_out(str(folder), verbose=False)
    return folder, rows, wanted


def test_keras_layers_in_a_graph(graphrund, exported):
    folder, rows, _ = exported
    with tf.Graph().as_default():
        x, model = v1.placeholder(tf.string, [None]), tf.saved_model.load(str(folder))
        compare_sessions(graphrund, tf.nest.flatten(model.serve(x)), {x: rows})


def test_keras_layers_in_a_saved_model(client, exported):
    folder, rows, wanted = exported
    given = client.load(folder).run(list(wanted), {"x": rows})
    for got, want in zip(given, wanted.values(), strict=True):
        assert_same(got, want)
