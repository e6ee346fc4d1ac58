"""Elementwise ops, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from differential import (
    DTYPES,
    FLOATS,
    INTEGERS,
    NON_FINITE,
    SIGNED,
    Const,
    bfloat16,
    case,
    op,
    sample,
)

# TensorFlow flushes subnormal numbers to zero, so there are none here.
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2.5, 3, -7, 30, -30, 200, -200, *NON_FINITE]
REALS = INTEGERS + FLOATS

# The ops, and the types for which TensorFlow has kernels.
UNARY = {
    "Reciprocal Floor Ceil Sqrt Rsqrt Exp Expm1 Log Log1p Erfc IsNan IsInf IsFinite": FLOATS,
    "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh": FLOATS,
    "Sigmoid Softplus Softsign Elu Selu LeakyRelu": FLOATS,
    "Neg Abs Sign": SIGNED + FLOATS,
    "Square Relu Relu6": REALS,
    "Round": [np.int32, np.int64, *FLOATS],
    "Erf": [np.float16, bfloat16, np.float32],
    "Lgamma": [np.float16, np.float32, np.float64],
    "Inv Rint": [np.float32, np.float64],
    "Invert": INTEGERS,
    "LogicalNot": [np.bool_],
}
BINARY = {
    "AddV2 Sub Mul Div TruncateDiv FloorDiv FloorMod Maximum Minimum": REALS,
    "Less LessEqual Greater GreaterEqual": REALS,
    "RealDiv DivNoNan MulNoNan Xdivy Xlogy Xlog1py Atan2": FLOATS,
    "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift": INTEGERS,
    "Mod TruncateMod": [np.int32, np.int64, np.float32, np.float64],
    "Equal NotEqual": DTYPES,
    "LogicalAnd LogicalOr": [np.bool_],
    "Add": [*SIGNED, np.uint8, *FLOATS, np.object_],
    "Pow": SIGNED + FLOATS,
    "SquaredDifference": [np.int32, np.int64, *FLOATS],
}


def each(table):
    for names, dtypes in table.items():
        yield from itertools.product(names.split(), dtypes)


def edges(dtype):
    """The values at which an op is most likely to go wrong."""
    if dtype in FLOATS:
        return np.array(SPECIAL).astype(dtype)
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = [info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 7, info.bits, info.max]
        return np.array([value for value in values if value >= info.min], dtype)
    return np.array([False, True] if dtype is np.bool_ else [b"", b"a", b"a\0", b"ab"], dtype)


def positional(name, *operands, **attrs):
    """`tf.raw_ops` takes only keywords, and their names vary."""
    function = getattr(tf.raw_ops, name).__wrapped__

    def build(*args, **kwargs):
        return function(*args, **kwargs)

    build.__name__ = name
    return case(build, *operands, **attrs)


def test_unary_ops(check):
    rng = np.random.default_rng(1)
    cases = [
        positional(name, np.concatenate([edges(dtype), sample(rng, [21], dtype)]))
        for name, dtype in each(UNARY)
    ]
    # In float64, TensorFlow takes erf(inf) to be NaN.
    cases.append(op("Erf", x=edges(np.float64)).against(lambda x: 1 - tf.math.erfc(x)))
    check(cases)


def test_binary_ops_on_every_pair_of_edges(check):
    rng = np.random.default_rng(2)
    cases = []
    for name, dtype in each(BINARY):
        x, y = (np.concatenate([edges(dtype), sample(rng, [5], dtype)]) for _ in range(2))
        if dtype in INTEGERS and ("Div" in name or "Mod" in name):
            y = y[(y != 0) & (y != -1)]  # C++ leaves the lowest integer over -1 undefined
        if dtype in INTEGERS and name == "Pow":
            y = y[y >= 0]
        cases.append(positional(name, *(a.ravel() for a in np.meshgrid(x, y))))
    check(cases)


def broadcasting_shapes(rng, count):
    """Some are empty, and some lack leading dimensions."""
    full = rng.integers(rng.random() > 0.15, 5, rng.integers(6))
    return [np.where(rng.random(len(full)) < 0.3, 1, full)[rng.integers(3) :] for _ in range(count)]


def test_broadcasts(check):
    rng = np.random.default_rng(3)
    cases = []
    for _ in range(40):
        a, b, c = broadcasting_shapes(rng, 3)
        number, anything = rng.choice(REALS), rng.choice(DTYPES)
        cases += [
            op("Sub", x=sample(rng, a, number), y=sample(rng, b, number)),
            op("Less", x=sample(rng, a), y=sample(rng, b)),
            op("Add", x=sample(rng, a, np.object_), y=sample(rng, b, np.object_)),
            op(
                "SelectV2",
                condition=sample(rng, a, np.bool_),
                t=sample(rng, b, anything),
                e=sample(rng, c, anything),
            ),
        ]
    for other in [(), (3,), (70, 1), (90, 1, 1), (90, 1, 3), (2, 1, 70, 1)]:
        cases.append(op("Sub", x=sample(rng, other), y=sample(rng, (2, 90, 70, 3))).within(0))
    check(cases)


def test_fused_chains(check):
    def gelu(x):
        return 0.5 * x * (1 + tf.math.erf(x * 0.7071067811865476))

    def standardise(pixels, mean, deviation):
        return (tf.cast(pixels, tf.float32) / 255 - mean) / deviation

    def masked(x, keep):
        return tf.where(keep & (x > -1), tf.tanh(x), -1e9)

    rng = np.random.default_rng(4)
    x, pixels = sample(rng, (40, 999)), rng.integers(0, 256, (2, 99, 99, 3), np.uint8)
    check(
        [
            case(gelu, x),
            case(standardise, pixels, Const(sample(rng, [3])), sample(rng, [3]) + 5),
            case(masked, x, sample(rng, (40, 1), np.bool_)),
        ]
    )


@pytest.mark.parametrize("truncate", [False, True])
def test_cast(check, truncate):
    rng = np.random.default_rng(5)
    dtypes = FLOATS if truncate else [np.bool_, *REALS]
    cases = []
    for source, target in itertools.product(dtypes, dtypes):
        x = np.concatenate([edges(source), sample(rng, [40], source)])
        if source in FLOATS and target in INTEGERS:  # defined only within the target's range
            x = x[(x > (-128 if target in SIGNED else -1)) & (x < 128)]
        cases.append(op("Cast", x=x, DstT=tf.as_dtype(target), Truncate=truncate).within(0))
    check(cases)


def test_select(check):
    rng = np.random.default_rng(6)

    def select(condition, t, e, dtype=np.float32):
        condition = sample(rng, condition, np.bool_)
        return op("Select", condition=condition, x=sample(rng, t, dtype), y=sample(rng, e, dtype))

    shape = (3, 2, 3)
    check(
        [
            *(select(c, shape, shape, dtype) for c in [(), (3,), shape] for dtype in DTYPES),
            select((4,), (4,), (4,)),
            select((0,), (0, 2), (0, 2)),
            select((2,), shape, shape).refused("condition"),
            select((3, 2, 1), shape, shape).refused("condition"),
            select((3,), (), ()).refused("condition"),
            select((), shape, (3,)).refused("does not match"),
        ]
    )


def test_equality_of_shapes_that_may_not_broadcast(check):
    rng = np.random.default_rng(7)
    check(
        op(
            name,
            x=kind(sample(rng, a, dtype)),
            y=sample(rng, b, dtype),
            incompatible_shape_error=False,
        )
        for name in ["Equal", "NotEqual"]
        for a, b in [((2, 3), (3,)), ((2, 3), (2,)), ((), (4,)), ((0,), (2,)), ((0,), (1,))]
        for dtype, kind in [(np.int8, np.asarray), (np.object_, np.asarray), (np.float16, Const)]
    )


def test_attributes_and_lists(check):
    rng = np.random.default_rng(8)
    x = np.concatenate([edges(np.float32), sample(rng, [30])])
    near = np.float32([0, 0.25, 0.5, 1e-6, 1e-4, np.nan])
    cases = [op("LeakyRelu", features=x, alpha=alpha) for alpha in [0.0, 0.01, -1.0, 3.0]]
    cases += [op("Pow", x=x, y=exponent) for exponent in [2.0, 3.0, 2.5, -1.0]]
    cases += [op("ApproximateEqual", x=near, y=0 * near, tolerance=t) for t in [None, 0.25]]
    for dtype in [np.int32, np.uint8, np.float16, bfloat16, np.float32, np.float64]:
        t, low, high = (sample(rng, (4, 5), dtype) for _ in range(3))
        cases += [op("AddN", inputs=[t, low, high][:count]) for count in [1, 2, 3]]
        cases += [
            op("ClipByValue", t=t, clip_value_min=a, clip_value_max=b)
            for a in [low, low[0, 0]]
            for b in [high, high[0, 0]]
        ]
    check(cases)


def test_invalid_arguments(check):
    pair, triple = np.int32([4, 0]), np.int32([1, 2, 3])
    check(
        [
            *(
                op(name, x=pair, y=pair).refused("division by zero")
                for name in ["Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod"]
            ),
            *(
                op(name, x=pair, y=triple).refused(r"\[2\] and \[3\] do not broadcast")
                for name in ["AddV2", "Equal", "Less"]
            ),
            op("Pow", x=pair, y=-pair).refused("negative power"),
            op("AddN", inputs=[pair, pair[:1]]).refused("does not match"),
            op("ApproximateEqual", x=np.ones(2), y=np.ones(1)).refused("does not match"),
            op("ClipByValue", t=pair, clip_value_min=pair[:1], clip_value_max=pair).refused(
                "lower"
            ),
            op("Cast", x=np.array([b"1"], object), DstT=tf.int32).refused("cannot cast string"),
        ]
    )
