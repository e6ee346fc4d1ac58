"""Ops that stop a run when its data is wrong, against TensorFlow."""

import numpy as np
import tensorflow as tf

from arrays import ramp
from differential import FLOATS, case, op


def guarded(condition, *details, summarize=3):
    check = tf.raw_ops.Assert(condition=condition, data=details, summarize=summarize)
    with tf.control_dependencies([check]):
        return tf.identity(condition)


def test_assert(check):
    check(
        [
            case(guarded, np.True_, ramp(2)),
            case(guarded, np.False_, "x is", ramp(5)).refused(r"failed: \[x is\] \[0 1 2\.\.\.\]"),
            case(guarded, False, ramp(5), summarize=-1).refused(r"\[0 1 2 3 4\]"),
            case(guarded, np.array([True, True]), "").refused("rank 0"),
        ]
    )


def test_check_numerics(check):
    def checked(name, dtype, *values):
        return op(name, tensor=np.array(values, dtype), message="100%s")

    for name in ("CheckNumerics", "CheckNumericsV2"):
        check(
            each
            for dtype in FLOATS
            for each in (
                checked(name, dtype),
                checked(name, dtype, 1, -2),
                checked(name, dtype, 1, np.nan).refused("100%s: the tensor has NaN"),
                checked(name, dtype, -np.inf, 1).refused("has Inf values"),
                checked(name, dtype, np.inf, np.nan).refused("has Inf and NaN"),
            )
        )
