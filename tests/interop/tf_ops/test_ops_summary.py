"""Summaries parse to what TensorFlow's do."""

import time

import numpy as np
import tensorflow as tf

from differential import FLOATS, assert_same, local_session, op, remote_session, sample

summary = tf.compat.v1.summary


def parsed(graphrund, build):
    with tf.Graph().as_default():
        fetches = build()
        with local_session() as local, remote_session(graphrund) as remote:
            pairs = zip(remote.run(fetches), local.run(fetches), strict=True)
    return [tuple(map(tf.compat.v1.Summary.FromString, pair)) for pair in pairs]


def test_scalars_histograms_and_their_merger(graphrund):
    rng = np.random.default_rng(0)

    def build():
        for dtype in [*FLOATS, np.int32, np.int64, np.uint8]:
            summary.scalar("scalar", sample(rng, (), dtype))
            summary.histogram("histogram", sample(rng, (20, 30), dtype))
        summary.scalar("zero", 0.0)
        summary.histogram("none", np.zeros((0, 2), np.float32))
        summary.histogram("edges", np.float64([0, 1e-12, -1e-12, 1e-300, 9e19, 1e25, -1e25]))
        several = tf.raw_ops.ScalarSummary(tags=[["é", ""]], values=[[1.0, np.inf]])
        picture = tf.compat.v1.Summary(value=[{"tag": "picture", "image": {"height": 3}}])
        merged = summary.merge([summary.merge_all(), several, [picture.SerializeToString(), b""]])
        return [*tf.compat.v1.get_collection("summaries"), several, merged]

    for got, want in parsed(graphrund, build):
        assert got == want


def test_tensors_and_text(graphrund):
    def build():
        return [
            summary.text("text", tf.constant(["a", "<b>"])),
            summary.tensor_summary("large", sample(np.random.default_rng(0), (40, 50))),
            summary.tensor_summary("one", np.int64(3), summary_description="three"),
        ]

    for got, want in parsed(graphrund, build):
        (ours,), (theirs,) = got.value, want.value
        assert (ours.tag, ours.metadata) == (theirs.tag, theirs.metadata)
        assert_same(tf.make_ndarray(ours.tensor), tf.make_ndarray(theirs.tensor))


def test_bad_arguments(check):
    tags = np.array([b"a", b"b"], object)
    once = np.array(tf.compat.v1.Summary(value=[{"tag": "a"}]).SerializeToString(), object)
    check([
        op("ScalarSummary", tags=tags, values=np.float32([1])).refused(r"tags are \[2\]"),
        op("HistogramSummary", tag=tags, values=np.float32([1])).refused("tag"),
        op("HistogramSummary", tag="w", values=np.float32([1, np.nan])).refused('NaN in .*"w"'),
        op("HistogramSummary", tag="w", values=np.float32([-np.inf])).refused("infinity"),
        op("MergeSummary", inputs=[once, once]).refused('"a" occurs twice'),
        op("MergeSummary", inputs=[np.array(b"\x0a\x09", object)]).refused("not a summary"),
    ])  # fmt: skip


def test_timestamp_is_the_time_of_each_run(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        now = tf.timestamp()
        for _ in range(2):
            before = time.time()
            assert before <= session.run(now) <= time.time()
